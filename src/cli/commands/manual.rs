//! `tacos completions` and `tacos man`, both made from the definition of the command line.

use crate::cli::{Cli, output};
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::{self, Write};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  tacos completions bash > ~/.local/share/bash-completion/completions/tacos
  tacos completions zsh > ~/.zfunc/_tacos
  tacos completions fish > ~/.config/fish/completions/tacos.fish";

pub const MAN_EXAMPLES: &str = "\
Examples:
  tacos man | man -l -
  tacos man > ~/.local/share/man/man1/tacos.1";

#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub struct CompletionsArgs {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn completions(args: &CompletionsArgs) -> anyhow::Result<()> {
    let mut command = Cli::command().bin_name("tacos");
    command.build();
    output::print_data(|out| args.shell.try_generate(&command, out))
}

/// One page, with a section for each command.
pub fn man() -> anyhow::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    output::print_data(|out| {
        let page = Man::new(command.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        page.render_description_section(out)?;
        write_closing(&command, out)?;
        page.render_options_section(out)?;
        command.get_subcommands().try_for_each(|command| write_section(command, out))
    })
}

fn write_section(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let name = command.get_bin_name().unwrap_or_default().to_uppercase();
    let about = command.get_about().unwrap_or_default().to_string();
    let usage = command.clone().render_usage().to_string();
    let mut opening = Roff::new();
    opening.control("SH", [name.as_str()]).text([roman(about)]);
    opening.to_writer(out)?;
    write_verbatim(&usage, out)?;
    write_closing(command, out)?;
    // Its groups of flags stand one level below those of a page of its own.
    let mut flags = Vec::new();
    Man::new(command.clone()).render_options_section(&mut flags)?;
    out.write_all(String::from_utf8_lossy(&flags).replace("\n.SH ", "\n.SS ").as_bytes())?;
    command.get_subcommands().try_for_each(|command| write_section(command, out))
}

/// The end of `--help`, with its examples.
fn write_closing(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    write_verbatim(&command.get_after_help().unwrap_or_default().to_string(), out)
}

fn write_verbatim(text: &str, out: &mut dyn Write) -> io::Result<()> {
    Roff::new().control("PP", []).control("nf", []).text([roman(text)]).control("fi", []).to_writer(out)
}
