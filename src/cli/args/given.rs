//! Which flags were typed, so that commands can note or refuse those that do not apply.

use crate::cli::output;
use crate::formats::text::Note;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

/// The command line as typed, which tells what groups of flags were used. It adds no flag.
///
/// It must be the first field of its struct, because each later field takes its values out of the matches.
pub struct Given(pub ArgMatches);

impl Given {
    /// `id` is the name of the flag's field.
    pub fn is_typed(&self, id: &str) -> bool {
        self.0.value_source(id) == Some(ValueSource::CommandLine)
    }

    /// Says that a flag changes nothing, if it was typed.
    pub fn note_idle(&self, id: &str, reason: &str) {
        if self.is_typed(id) {
            output::note(Note::idle(&format!("--{}", id.replace('_', "-")), reason));
        }
    }

    /// The flags of the group `A` that were typed.
    pub fn flags<A: clap::Args>(&self) -> Vec<String> {
        let group = A::augment_args(Command::new("group"));
        let typed = group.get_arguments().filter(|arg| self.is_typed(arg.get_id().as_str()));
        typed.filter_map(|arg| Some(format!("--{}", arg.get_long()?))).collect()
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
