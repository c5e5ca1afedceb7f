//! The frameworks' lines in the report for people.

use super::code::Code;
use super::{Fallback, Layout};
use crate::cli::output::words::time;
use crate::cli::output::{HEADING, LABEL, WIDTH, field, printable};
use std::io::{self, Write};

/// That of the statements in a Python function.
const BODY: usize = 4;

impl Layout {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_megatron(out)?;
        self.write_torchtitan(out)?;
        let meshes = [
            ("PyTorch", Some(&self.pytorch)),
            ("PyTorch, experts", self.pytorch_experts.as_ref()),
            ("JAX", Some(&self.jax)),
            ("JAX, experts", self.jax_experts.as_ref()),
        ];
        meshes.into_iter().try_for_each(|(label, code)| code.map_or(Ok(()), |code| write_code(out, label, code)))?;
        if self.pytorch_experts.is_some() && self.jax_experts.is_none() {
            field(out, "JAX, experts", "no line: one computation cannot have its devices in two orders")?;
        }
        Ok(())
    }

    fn write_megatron(&self, out: &mut dyn Write) -> io::Result<()> {
        let parts = [self.megatron.megatron.as_deref().unwrap_or("no line")].into_iter();
        field(out, "Megatron", printable(&Vec::from_iter(parts.chain(self.megatron_caveat.as_deref())).join(": ")))?;
        self.megatron_fallback.iter().try_for_each(|it| it.write(out, "Megatron's fastest"))?;
        let lines = self.megatron_fallback.as_ref().map_or(&self.megatron, |it| &it.lines);
        lines.megatron_flags.iter().try_for_each(|flags| write_code(out, "Megatron's flags", flags))?;
        lines.megatron_environment.iter().try_for_each(|variable| field(out, "Its environment", variable))
    }

    fn write_torchtitan(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.torchtitan_caveat {
            Some(caveat) => field(out, "torchtitan", format_args!("no line: {}", printable(caveat)))?,
            None => field(out, "torchtitan", "in the function of a recipe:")?,
        }
        self.torchtitan_fallback.iter().try_for_each(|it| it.write(out, "torchtitan's fastest"))?;
        let lines = self.torchtitan_fallback.as_ref().map_or(&self.torchtitan, |it| &it.lines);
        lines.torchtitan.iter().try_for_each(|code| writeln!(out, "{:BODY$}{}", "", code.wrapped(BODY, WIDTH)))
    }
}

impl<Lines> Fallback<Lines> {
    fn write(&self, out: &mut dyn Write, label: &str) -> io::Result<()> {
        let cost =
            if self.extra_us > 0.0 { format!("{} more in each step", time(self.extra_us)) } else { "as fast".into() };
        field(out, label, format_args!("{}: {cost}", printable(&self.order)))
    }
}

/// As [`field`], which would break the lines where the code cannot.
fn write_code(out: &mut dyn Write, label: &str, code: &Code) -> io::Result<()> {
    writeln!(out, "{HEADING}{label:LABEL$}{HEADING:#} {}", code.wrapped(LABEL + 1, WIDTH))
}
