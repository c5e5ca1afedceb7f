//! `tacos export --to msccl|rccl`.

use super::output::{self, count};
use super::output_file::OutputFile;
use super::{CheckFailed, progress};
use anyhow::anyhow;
use std::path::{self, Path};
use tacos::export::interpreter;
use tacos::export::msccl::{self, Dialect, Export, Misfit, Placement, Protocol, Settings};
use tacos::schedule::Schedule;
use tacos::units::Bytes;

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "MSCCL and RCCL")]
pub struct MscclArgs {
    /// Serve calls whose input and output share memory
    #[arg(long, conflicts_with = "out_of_place")]
    in_place: bool,
    /// Serve calls with separate input and output [default]
    #[arg(long)]
    out_of_place: bool,
    /// The smallest call to serve [default: half the schedule's size]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero, allow_hyphen_values = true)]
    min_size: Option<Bytes>,
    /// The largest call to serve [default: twice the schedule's size]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    max_size: Option<Bytes>,
    /// The runtime's wire protocol [default: simple]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    protocol: Option<ProtocolName>,
    /// The algorithm's name in the runtime's log [default: tacos-COLLECTIVE-RANKS]
    #[arg(long)]
    name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ProtocolName {
    Simple,
    Ll,
    Ll128,
}

fn size_or_zero(text: &str) -> anyhow::Result<Bytes> {
    Bytes::parse_offset(text).or_else(|_| Ok(text.parse()?))
}

impl MscclArgs {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    fn settings(&self) -> Settings {
        Settings {
            placement: if self.in_place { Placement::InPlace } else { Placement::OutOfPlace },
            protocol: match self.protocol {
                None | Some(ProtocolName::Simple) => Protocol::Simple,
                Some(ProtocolName::Ll) => Protocol::Ll,
                Some(ProtocolName::Ll128) => Protocol::Ll128,
            },
            name: self.name.clone(),
            min_size: self.min_size,
            max_size: self.max_size,
        }
    }
}

pub fn run(args: &MscclArgs, dialect: Dialect, schedule: &Schedule, file: &OutputFile) -> anyhow::Result<()> {
    let export = progress::with_bar("Exporting", |_| msccl::export(schedule, dialect, &args.settings()));
    let export = export.map_err(|misfit| refusal(&misfit, dialect))?;
    progress::with_bar("Checking", |_| check(&export, dialect, schedule))?;
    file.write(|out| out.write_all(export.xml.as_bytes()))?;
    describe(&export, args, schedule);
    export.caveats.iter().for_each(output::note);
    if file.is_stdout() {
        let lines = environment(dialect, Path::new("/path/to/algo.xml"));
        output::note(format_args!("once the file is saved, {dialect} loads it with:\n{}", lines.trim_end()));
        return Ok(());
    }
    let lines = environment(dialect, &path::absolute(file.path())?);
    output::note(match dialect {
        Dialect::Msccl => "MSCCL loads it with these settings, on every host:",
        Dialect::Rccl => "RCCL before 2.28.3 loads it, and every other file in its folder, with these settings:",
    });
    output::print_data(|out| out.write_all(lines.as_bytes()))
}

/// Has the interpreter, which shares no logic with the exporter, confirm that the file does the schedule's job.
fn check(export: &Export, dialect: Dialect, schedule: &Schedule) -> Result<(), CheckFailed> {
    let bug =
        |what| CheckFailed(format!("tacos made a wrong file, which is a bug; please report it with the input: {what}"));
    let dialect = match dialect {
        Dialect::Msccl => interpreter::Dialect::Msccl,
        Dialect::Rccl => interpreter::Dialect::Rccl,
    };
    let checked = interpreter::check(&export.xml, Some(dialect)).map_err(|error| bug(error.to_string()))?;
    let job = &schedule.layout.job;
    let wanted = (job.kind, job.groups[0].len(), job.kind.has_root().then_some(job.root));
    if (checked.kind, checked.ranks, checked.root) != wanted || !checked.sizes.contains(&job.size) {
        return Err(bug("it serves another job".into()));
    }
    Ok(())
}

fn refusal(misfit: &Misfit, dialect: Dialect) -> anyhow::Error {
    let remedy = match misfit.blames_schedule() {
        true => format!("; make the schedule with `tacos synth --for {}`", dialect.name()),
        false => String::new(),
    };
    anyhow!("cannot export to {dialect}: {misfit}{remedy}")
}

fn describe(export: &Export, args: &MscclArgs, schedule: &Schedule) {
    let (job, placement) = (&schedule.layout.job, if args.in_place { "in-place" } else { "out-of-place" });
    output::note(format_args!(
        "the file serves {placement} {} calls on {} ranks, from {} to {}, whose larger buffer holds a multiple of {}",
        job.kind.name(),
        job.groups[0].len(),
        export.sizes.start(),
        export.sizes.end(),
        count(export.count_multiple, "element"),
    ));
    output::note(format_args!(
        "a GPU needs up to {}, {}, {} and {} of scratch",
        count(export.channels, "channel"),
        count(export.blocks, "thread block"),
        count(export.steps, "step"),
        export.scratch,
    ));
    if job.groups[0].iter().enumerate().any(|(rank, npu)| npu.index() != rank) {
        let npus: Vec<_> = job.groups[0].iter().map(ToString::to_string).collect();
        output::note(format_args!("the ranks must run on NPUs {}, in that order", npus.join(", ")));
    }
}

/// Shell lines that make the runtime load the file at the absolute `path`.
fn environment(dialect: Dialect, path: &Path) -> String {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    match dialect {
        Dialect::Msccl => format!("export MSCCL_XML_FILES={}\nexport NCCL_ALGO=MSCCL,RING,TREE\n", quoted(path)),
        Dialect::Rccl => {
            format!(
                "export MSCCL_ALGO_DIR={}\nexport RCCL_MSCCL_FORCE_ENABLE=1\n",
                quoted(path.parent().unwrap_or(path))
            )
        }
    }
}
