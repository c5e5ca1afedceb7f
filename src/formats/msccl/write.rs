//! The text of the file. The runtimes' lexer takes no XML declaration, no tabs and no entities.

use super::buffers::Buffers;
use super::program::{Action, Buffer, Gpu, Location, Program, Role};
use super::settings::Header;
use super::{Dialect, Placement};
use std::fmt;

pub(super) struct Document<'a> {
    pub header: &'a Header,
    pub buffers: &'a Buffers,
    pub program: &'a Program,
}

impl fmt::Display for Document<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Header { dialect, name, collective, protocol, sizes } = self.header;
        let in_place = u8::from(self.buffers.placement == Placement::InPlace);
        writeln!(
            f,
            "<algo name=\"{name}\" proto=\"{}\" nchannels=\"{}\" nchunksperloop=\"{}\" ngpus=\"{}\" \
             coll=\"{collective}\" inplace=\"{in_place}\" outofplace=\"{}\" minBytes=\"{}\" maxBytes=\"{}\">",
            protocol.name(),
            self.program.channels(),
            self.buffers.division.length,
            self.program.gpus.len(),
            1 - in_place,
            sizes.start().0,
            // The upper bound is exclusive in MSCCL and inclusive in RCCL.
            sizes.end().0 + u64::from(*dialect == Dialect::Msccl),
        )?;
        let (input, output) = self.buffers.lengths();
        for (rank, gpu) in self.program.gpus.iter().enumerate() {
            writeln!(f, r#"  <gpu id="{rank}" i_chunks="{input}" o_chunks="{output}" s_chunks="{}">"#, gpu.scratch)?;
            write_blocks(gpu, f)?;
            writeln!(f, "  </gpu>")?;
        }
        writeln!(f, "</algo>")
    }
}

fn write_blocks(gpu: &Gpu, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let order = gpu.order();
    let mut ids = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&at, id)| ids[at] = id);
    for at in order {
        let block = &gpu.blocks[at];
        let (send, receive) = match block.role {
            Role::SendTo(peer) => (i64::from(peer), -1),
            Role::ReceiveFrom(peer) => (-1, i64::from(peer)),
            Role::Merge | Role::Finish => (-1, -1),
        };
        writeln!(f, r#"    <tb id="{}" send="{send}" recv="{receive}" chan="{}">"#, ids[at], block.channel)?;
        for (index, step) in block.steps.iter().enumerate() {
            let (from, to) = step.action.operands();
            let ((from_buffer, from), (to_buffer, to)) = (operand(from), operand(to));
            let (wait_block, wait_step) = step.wait.map_or((-1, -1), |id| (ids[id.block], id.step as i64));
            writeln!(
                f,
                "      <step s=\"{index}\" type=\"{}\" srcbuf=\"{from_buffer}\" srcoff=\"{from}\" \
                 dstbuf=\"{to_buffer}\" dstoff=\"{to}\" cnt=\"{}\" depid=\"{wait_block}\" deps=\"{wait_step}\" \
                 hasdep=\"{}\"/>",
                name(step.action),
                step.count,
                u8::from(step.awaited),
            )?;
        }
        writeln!(f, "    </tb>")?;
    }
    Ok(())
}

fn name(action: Action) -> &'static str {
    match action {
        Action::Send { .. } => "s",
        Action::Receive { .. } => "r",
        Action::ReceiveAdd { .. } => "rrc",
        Action::Copy { .. } => "cpy",
        Action::Add { .. } => "re",
        Action::Nop => "nop",
    }
}

/// An unused side still needs a buffer's name.
fn operand(place: Option<Location>) -> (char, i64) {
    let Some(Location { buffer, offset }) = place else { return ('i', -1) };
    let letter = match buffer {
        Buffer::Input => 'i',
        Buffer::Output => 'o',
        Buffer::Scratch => 's',
    };
    (letter, offset.into())
}
