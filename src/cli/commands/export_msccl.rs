//! `tacos export --to msccl|rccl`.

use crate::cli::CheckFailed;
use crate::cli::output::{self, OutputFile, count, progress};
use crate::formats::export::confirm;
use crate::formats::msccl::{self, Dialect, Export, Misfit, Placement, Protocol, Settings};
use crate::model::schedule::Schedule;
use crate::support::units::Bytes;
use anyhow::anyhow;
use std::path::{self, Path};

/// A file's time draws a note if it is this much over or under the schedule's.
const NOTABLE_DIFFERENCE: f64 = 0.01;

#[derive(clap::Args)]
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
    /// The algorithm's name in MSCCL's log [default: tacos-COLLECTIVE-RANKS]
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

/// Refuses what is plainly too large, before the schedule is verified.
pub fn check_limits(schedule: &Schedule, dialect: Dialect) -> anyhow::Result<()> {
    msccl::check_limits(schedule, dialect).map_err(|misfit| refusal(&misfit, dialect))
}

pub fn run(args: &MscclArgs, dialect: Dialect, schedule: &Schedule, file: &OutputFile) -> anyhow::Result<()> {
    let export = progress::with_bar("Exporting", |_| msccl::export(schedule, dialect, &args.settings()));
    let export = export.map_err(|misfit| refusal(&misfit, dialect))?;
    let time = progress::with_bar("Checking", |_| confirm(&export, dialect, schedule));
    let time = time.map_err(|error| CheckFailed(error.to_string()))?;
    file.write(|out| out.write_all(export.xml.as_bytes()))?;
    describe(&export, args, schedule);
    export.caveats.iter().for_each(output::note);
    if time.0.abs_diff(schedule.time().0) as f64 > NOTABLE_DIFFERENCE * schedule.time().0 as f64 {
        output::note(format_args!(
            "the file's simulated time is {time} and the schedule's {}, as a file keeps no routes and no start times",
            schedule.time()
        ));
    }
    if dialect == Dialect::Rccl && args.name.is_some() {
        output::note("--name changes nothing: RCCL does not read the name");
    }
    if file.is_stdout() {
        let lines = environment(dialect, Path::new("/path/to/algo.xml"));
        output::note(format_args!("once the file is saved, {}\n{}", loader(dialect), lines.trim_end()));
        return Ok(());
    }
    let lines = environment(dialect, &path::absolute(file.path())?);
    output::print_data(|out| out.write_all(lines.as_bytes()))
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
        let hosts = schedule.topology().host_names();
        let npus: Vec<_> = job.groups[0].iter().map(|&npu| output::printable(&hosts.label(npu))).collect();
        output::note(format_args!("the ranks must run on NPUs {}, in that order", npus.join(", ")));
    }
}

fn loader(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Msccl => "MSCCL loads it with these settings, on every host:",
        Dialect::Rccl => {
            "RCCL before 2.28.3 loads it, and every other file in its folder, with these settings; Azure's MSCCL \
             executor reads MSCCL_ALGO_DIR too:"
        }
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
