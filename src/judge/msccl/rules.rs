//! Static checks of the runtime's rules and limits, including those that the runtime does not check itself.

use super::program::{Block, Buffer, Contract, Gpu, Program, Step};
use super::{CheckError, Dialect, ErrorKind};
use crate::model::collective::Kind;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;

const MAX_RANKS: usize = 1024;
const MAX_CHANNELS: usize = 32;
const MAX_PEERS_PER_CHANNEL: usize = 32;
const MAX_ELEMENTS: usize = 4095;
const MAX_COUNT: usize = 71;
const MAX_OFFSET: usize = i16::MAX as usize;
const MAX_AWAITED_ID: usize = i8::MAX as usize;
const MAX_MERGED_REDUCTIONS: usize = 16;
const MSCCL_DEFAULT_MAX_BYTES: u64 = 128 << 20;

macro_rules! require {
    ($holds:expr, $place:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($place.error(ErrorKind::Rule, format!($($message)+)));
        }
    };
}

/// The dialects that the header could be meant for, the likelier first.
pub fn dialects(program: &Program) -> Vec<Dialect> {
    let complete = program.out_of_place.is_some() && program.min_bytes.is_some() && program.max_bytes.is_some();
    let both_placements = program.in_place && program.out_of_place == Some(true);
    match [Dialect::Msccl, Dialect::Rccl].map(|dialect| kind(&program.collective, dialect).is_some()) {
        [false, true] => vec![Dialect::Rccl],
        [true, true] if complete && (program.max_bytes == Some(0) || both_placements) => vec![Dialect::Rccl],
        [true, true] if complete => vec![Dialect::Msccl, Dialect::Rccl],
        _ => vec![Dialect::Msccl],
    }
}

fn kind(name: &str, dialect: Dialect) -> Option<Kind> {
    Some(match (name, dialect) {
        ("allgather", _) => Kind::AllGather,
        ("allreduce", _) => Kind::AllReduce,
        ("alltoall", _) => Kind::AllToAll,
        ("broadcast", _) => Kind::Broadcast,
        ("reduce", _) => Kind::Reduce,
        ("reduce_scatter", Dialect::Msccl) | ("reducescatter", Dialect::Rccl) => Kind::ReduceScatter,
        ("gather", Dialect::Rccl) => Kind::Gather,
        ("scatter", Dialect::Rccl) => Kind::Scatter,
        ("custom", Dialect::Msccl) | ("send" | "recv" | "alltoallv", Dialect::Rccl) => Kind::Custom,
        _ => return None,
    })
}

pub fn check(program: &Program, dialect: Dialect) -> Result<Contract, CheckError> {
    if let Some((place, what)) = program.unreadable {
        return Err(place.error(ErrorKind::Rule, format!("the runtime's parser cannot read {what}")));
    }
    let contract = contract(program, dialect)?;
    for gpu in &program.gpus {
        check_gpu(program, &contract, gpu)?;
    }
    Ok(contract)
}

fn contract(program: &Program, dialect: Dialect) -> Result<Contract, CheckError> {
    let (place, ranks, chunks, name) = (program.place, program.gpus.len(), program.loop_chunks, &program.collective);
    let Some(kind) = kind(name, dialect) else {
        let own =
            if dialect == Dialect::Msccl { "reduce_scatter or custom" } else { "reducescatter, gather or scatter" };
        let message =
            format!("{dialect} has no coll {name:?}; give allgather, allreduce, alltoall, broadcast, reduce, {own}");
        return Err(place.error(ErrorKind::Rule, message));
    };
    require!(ranks <= MAX_RANKS, place, "{ranks} ranks are over the limit of {MAX_RANKS}");
    require!(program.channels <= MAX_CHANNELS, place, "nchannels is over the limit of {MAX_CHANNELS}; use fewer");
    require!(
        chunks <= MAX_OFFSET + MAX_COUNT,
        place,
        "offsets end at {MAX_OFFSET}, too few for {chunks} chunks; use fewer"
    );
    let shared = matches!(kind, Kind::AllGather | Kind::ReduceScatter | Kind::AllToAll);
    require!(!shared || chunks.is_multiple_of(ranks), place, "nchunksperloop must be a multiple of the {ranks} ranks");
    let (input, output) = match kind {
        Kind::AllGather => (chunks / ranks, chunks),
        Kind::ReduceScatter => (chunks, chunks / ranks),
        Kind::Gather => (chunks, chunks * ranks),
        Kind::Scatter => (chunks * ranks, chunks),
        _ => (chunks, chunks),
    };
    let (in_place, least) = (program.in_place, program.min_bytes.unwrap_or(0));
    let (out_of_place, most) = match (dialect, program.out_of_place, program.min_bytes.and(program.max_bytes)) {
        (Dialect::Msccl, ..) => {
            require!(program.name.is_some(), place, "MSCCL needs a name on <algo>; add one");
            require!(program.threads.unwrap_or(0).is_multiple_of(32), place, "nthreads must be a multiple of 32");
            if kind == Kind::AllToAll {
                require!(!in_place, place, "MSCCL runs no all-to-all in place; write it out of place");
                require!(
                    program.name.as_deref() != Some("2D"),
                    place,
                    "MSCCL runs its own all-to-all for the name 2D; rename it"
                );
            }
            (!in_place, program.max_bytes.unwrap_or(MSCCL_DEFAULT_MAX_BYTES).saturating_sub(1))
        }
        (Dialect::Rccl, Some(out_of_place), Some(most)) => (out_of_place, if most == 0 { u64::MAX } else { most }),
        _ => {
            return Err(
                place.error(ErrorKind::Rule, "RCCL needs outofplace, minBytes and maxBytes on <algo>; add them")
            );
        }
    };
    require!(in_place || out_of_place, place, "inplace and outofplace are both 0, so no call matches; set one");
    require!(most >= least.max(1), place, "under {dialect} no size lies between minBytes and maxBytes; raise maxBytes");
    // RCCL compares one rank's share of a gather or scatter, where tacos counts the larger buffer.
    let size = |bytes| (Bytes(bytes) * (input.max(output) / chunks) as u64).min(Bytes::LIMIT);
    Ok(Contract { dialect, kind, input, output, in_place, out_of_place, sizes: size(least)..=size(most) })
}

fn check_gpu(program: &Program, contract: &Contract, gpu: &Gpu) -> Result<(), CheckError> {
    let (dialect, ranks, count) = (contract.dialect, program.gpus.len(), gpu.blocks.len());
    let (max_blocks, max_steps) = if dialect == Dialect::Msccl { (216, 256) } else { (64, 64) };
    let blocks = || gpu.blocks.iter().map(|&block| &program.blocks[block]);
    require!(
        count <= max_blocks,
        gpu.place,
        "{count} blocks are over {dialect}'s limit of {max_blocks}; use fewer channels or peers"
    );
    let elements = 1 + ranks + count + blocks().map(|block| block.steps.len()).sum::<usize>();
    require!(
        elements <= MAX_ELEMENTS,
        gpu.place,
        "this rank keeps {elements} elements, over the limit of {MAX_ELEMENTS}; use fewer chunks"
    );
    for (key, given, needed) in
        [("i_chunks", gpu.lengths[0], contract.input), ("o_chunks", gpu.lengths[1], contract.output)]
    {
        let fits = dialect == Dialect::Rccl || given == 0 || given == needed;
        require!(fits, gpu.place, "{key} is {given}, but the collective and nchunksperloop make it {needed}");
    }
    let mut peers = [[0; 2]; MAX_CHANNELS];
    for block in blocks() {
        let (place, channel, steps) = (block.place, block.channel, block.steps.len());
        require!(
            steps <= max_steps,
            place,
            "{steps} steps are over {dialect}'s limit of {max_steps} in a block; use more channels"
        );
        require!(channel < program.channels, place, "channel {channel} is never connected; raise nchannels");
        for (peer, used) in [block.send, block.recv].into_iter().zip(&mut peers[channel]) {
            let Some(peer) = peer else { continue };
            require!(peer < ranks && peer != gpu.rank, place, "peer {peer} is not another rank; name one, or -1");
            *used += 1;
            require!(
                *used <= MAX_PEERS_PER_CHANNEL,
                place,
                "channel {channel} is over the limit of {MAX_PEERS_PER_CHANNEL} peers; use more channels"
            );
        }
        check_steps(program, contract, gpu, block)?;
    }
    Ok(())
}

fn check_steps(program: &Program, contract: &Contract, gpu: &Gpu, block: &Block) -> Result<(), CheckError> {
    let (mut before, mut merged): (Option<&Step>, usize) = (None, 1);
    for (number, step) in program.steps[block.steps.clone()].iter().enumerate() {
        let (place, action, count) = (step.place, step.action, step.count);
        require!(step.number == number, place, "steps run in the order written, so give this one s=\"{number}\"");
        let previous = before.replace(step);
        if action.is_nop() || previous.is_some_and(|previous| previous.action.is_nop()) {
            require!(
                step.dependency.is_some(),
                place,
                "a nop, and the step after one, must wait; move a wait here or drop the nop"
            );
        }
        if action.is_nop() {
            continue;
        }
        require!((1..=MAX_COUNT).contains(&count), place, "cnt is {count}, outside the limit of 1 to {MAX_COUNT}");
        require!(!action.sends || block.send.is_some(), place, "this step sends, but its <tb> has no send peer");
        require!(!action.receives || block.recv.is_some(), place, "this step receives, but its <tb> has no recv peer");
        for (_, operand) in
            [(action.reads, step.source), (action.writes, step.destination)].into_iter().filter(|side| side.0)
        {
            let length = gpu.lengths[operand.buffer as usize].min(match operand.buffer {
                Buffer::Input => contract.input,
                Buffer::Output => contract.output,
                Buffer::Scratch => usize::MAX,
            });
            let inside = operand.offset >= 0 && operand.offset as usize + count <= length;
            require!(inside, place, "{operand} with cnt {count} lies outside the buffer's {length} chunks");
            require!(
                operand.offset as usize <= MAX_OFFSET,
                place,
                "{operand} is over the offset limit of {MAX_OFFSET}"
            );
        }
        if action.reads && action.writes && step.source.buffer == step.destination.buffer {
            let shift = step.source.offset.abs_diff(step.destination.offset) as usize;
            require!(shift == 0 || shift >= count, place, "the source and the destination partly overlap; move one");
        }
        let merges_with = previous.filter(|previous| {
            let alike = previous.destination == step.destination && previous.source.buffer == step.source.buffer;
            alike
                && previous.action.accumulates
                && action.accumulates
                && !previous.publishes
                && step.dependency.is_none()
        });
        merged = merges_with.map_or(1, |_| merged + 1);
        require!(
            merges_with.is_none_or(|previous| previous.count == count),
            place,
            "the runtime merges this re with the one before; give both the same cnt"
        );
        require!(
            merged <= MAX_MERGED_REDUCTIONS,
            place,
            "the runtime merges this run of re steps past its limit of {MAX_MERGED_REDUCTIONS}; break it with hasdep=\"1\""
        );
    }
    Ok(())
}

/// Finds each wait's step and each receive's send. Returns the number of messages.
pub fn connect(program: &mut Program) -> Result<usize, CheckError> {
    for index in 0..program.blocks.len() {
        // The runtime discards the nops that end a block.
        let steps = &mut program.blocks[index].steps;
        steps.end -= program.steps[steps.clone()].iter().rev().take_while(|step| step.action.is_nop()).count();
    }
    let mut ends: FxHashMap<_, [Option<usize>; 2]> = FxHashMap::default();
    let mut connections = Vec::new();
    for (index, block) in program.blocks.iter().enumerate() {
        for step in block.steps.clone() {
            program.steps[step].waits_for = awaited(program, &program.steps[step])?;
        }
        let pairs = [block.send.map(|to| (block.rank, to)), block.recv.map(|from| (from, block.rank))];
        for (side, pair) in pairs.into_iter().enumerate() {
            let Some((from, to)) = pair else { continue };
            let owners = ends.entry((from, to, block.channel)).or_insert_with(|| {
                connections.push((from, to, block.channel));
                [None; 2]
            });
            require!(
                owners[side].replace(index).is_none(),
                block.place,
                "another block of this gpu owns the connection from {from} to {to} on this channel; change chan"
            );
        }
    }
    let mut messages = 0;
    for key @ (from, to, channel) in connections {
        let [sender, receiver] = ends[&key];
        let steps = |block: Option<usize>| block.map_or(0..0, |block| program.blocks[block].steps.clone());
        let sends: Vec<_> = steps(sender).filter(|&step| program.steps[step].action.sends).collect();
        let receives: Vec<_> = steps(receiver).filter(|&step| program.steps[step].action.receives).collect();
        if let Some(&extra) = sends.get(receives.len()).or(receives.get(sends.len())) {
            let counts = format!("gpu {from} sends {} and gpu {to} receives {} messages", sends.len(), receives.len());
            return Err(program.steps[extra]
                .place
                .error(ErrorKind::Rule, format!("this step has no partner: on channel {channel}, {counts}")));
        }
        messages += sends.len();
        for (send, receive) in sends.into_iter().zip(receives) {
            let (sent, taken) = (&program.steps[send], &program.steps[receive]);
            require!(
                sent.count == taken.count,
                taken.place,
                "cnt is {}, but its send on line {} has {}; make them equal",
                taken.count,
                sent.place.line,
                sent.count
            );
            program.steps[receive].fed_by = Some(send);
        }
        if let Some((sender, receiver)) = sender.zip(receiver) {
            program.blocks[sender].receiver = Some(receiver);
            program.blocks[receiver].sender = Some(sender);
        }
    }
    Ok(messages)
}

fn awaited(program: &Program, step: &Step) -> Result<Option<usize>, CheckError> {
    let Some((id, number)) = step.dependency else { return Ok(None) };
    require!(
        id <= MAX_AWAITED_ID,
        step.place,
        "depid is over the limit of {MAX_AWAITED_ID}; give awaited blocks the low ids"
    );
    let block = program.gpus[program.blocks[step.block].rank].blocks.get(id);
    let target = block.and_then(|&block| program.blocks[block].steps.clone().nth(number));
    let publishes =
        target.is_some_and(|target| program.steps[target].publishes && !program.steps[target].action.is_nop());
    require!(
        publishes,
        step.place,
        "it waits for tb {id} step {number}, which must exist, be no nop and have hasdep=\"1\""
    );
    Ok(target)
}
