//! The COLLECTIVE argument, and the flags that override it.

use super::find;
use crate::cli::args::Given;
use crate::cli::output;
use crate::formats::collective::{CollectiveFile, PRESETS};
use crate::formats::text::Preset;
use crate::model::collective::{Chunking, Collective, Job, JobError, Kind};
use crate::model::step::Pattern;
use crate::model::topology::Topology;
use crate::support::names::{self, UnknownName};
use crate::support::units::Bytes;
use crate::tools::compare::Sizes;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::Path;

/// A collective file and the flags that override it.
#[derive(Debug, clap::Args)]
pub struct CollectiveArgs {
    /// A collective file, a preset, or a kind such as all-reduce [default: a 1 GiB all-gather]
    #[arg(id = "collective_file", value_name = "COLLECTIVE")]
    pub file: Option<String>,
    /// all-gather, reduce-scatter, all-reduce, all-to-all, broadcast, reduce, gather, scatter, or send-recv from each rank to the next
    #[arg(long = "collective", id = "collective_kind", value_name = "KIND", value_parser = pattern, help_heading = "Collective")]
    kind: Option<Pattern>,
    /// The larger buffer of one rank, as nccl-tests counts it, such as 12MiB or 1GB
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true, help_heading = "Collective")]
    size: Option<Bytes>,
    /// Into how many pieces each rank's share is cut
    #[arg(long, value_name = "N|auto", allow_negative_numbers = true, help_heading = "Collective")]
    chunks: Option<Chunking>,
    /// The root of a broadcast, reduce, gather or scatter, as a position among the ranks
    #[arg(long, value_name = "RANK", allow_negative_numbers = true, value_parser = rank, help_heading = "Collective")]
    root: Option<u32>,
    /// The NPUs that take part, in rank order, such as 0-3,8, or by host: 'gpu[01-04]' or gpu01:0-3 [default: all healthy NPUs]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true, help_heading = "Collective")]
    ranks: Option<String>,
    /// Keep NPUs outside a group from forwarding its data
    #[arg(long, help_heading = "Collective")]
    no_relay: bool,
}

fn rank(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "a rank is a whole number from 0 up")
}

/// nccl-tests' name for what a step file calls a shift.
pub const SEND_RECV: &str = "send-recv";

pub fn kind_names() -> Vec<&'static str> {
    Kind::ALL.iter().map(|kind| kind.name()).chain([SEND_RECV]).collect()
}

pub fn pattern(name: &str) -> Result<Pattern, UnknownName> {
    match name.parse() {
        Ok(kind) => Ok(Pattern::Collective(kind)),
        Err(_) if names::same(name, SEND_RECV) || names::same(name, Pattern::Shift.name()) => Ok(Pattern::Shift),
        Err(_) => Err(UnknownName::new("collective", name, &kind_names())),
    }
}

/// A collective, and where its size comes from.
pub struct Loaded {
    pub collective: Collective,
    pub size: SizeFrom,
    /// Whether it is a custom one in which each rank sends its `size` to the next.
    pub is_shift: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizeFrom {
    /// The file, a flag, or the chunks of a custom collective.
    User,
    Default,
    /// The default, for a file that has none.
    DefaultForFile,
}

impl Loaded {
    /// For a command that runs at one size.
    pub fn at_one_size(self) -> Collective {
        if self.size == SizeFrom::DefaultForFile {
            let size = self.collective.size;
            output::note(format_args!("the collective gives no size, so it is {size}; set `size` or --size"));
        }
        self.collective
    }

    /// The sizes of a sweep: those of `--sizes` if it is typed, else none if the collective has its own.
    pub fn sweep<'a>(&self, given: &Given, sizes: &'a Sizes) -> Option<&'a Sizes> {
        (given.is_typed("sizes") || self.size != SizeFrom::User).then_some(sizes)
    }
}

impl CollectiveArgs {
    /// The collective that the file and the flags ask for, checked against `topology`.
    pub fn load(&self, topology: &Topology) -> Result<Loaded> {
        let (mut collective, file, named) = self.base()?;
        let pattern = self.kind.clone().or(named);
        let is_shift = pattern == Some(Pattern::Shift);
        collective.kind = match pattern {
            Some(Pattern::Collective(kind)) => kind,
            // Its ranks and its size are checked as those of the nearest kind.
            Some(_) => Kind::AllToAll,
            None => collective.kind,
        };
        self.override_in(if is_shift { SEND_RECV } else { collective.kind.name() }, &mut collective, topology)?;
        let size = match &file {
            _ if collective.kind.is_custom() || self.size.is_some() => SizeFrom::User,
            Some(file) if file.has_size => SizeFrom::User,
            Some(_) => SizeFrom::DefaultForFile,
            None => SizeFrom::Default,
        };
        match Job::new(&collective, topology) {
            Ok(job) => {
                if self.no_relay && job.groups.iter().all(|ranks| ranks.len() == topology.healthy_npus().count()) {
                    output::note("--no-relay changes nothing: every healthy NPU is a rank");
                }
                if is_shift {
                    let is_even = job.groups.iter().all(|ranks| ranks.len() == job.groups[0].len() && ranks.len() > 1);
                    ensure!(
                        is_even,
                        "{SEND_RECV} needs two ranks or more, and as many in each group; change the ranks"
                    );
                    let Collective { size, chunks, relay, .. } = collective;
                    collective = Collective { size, chunks, relay, ..Pattern::Shift.on(topology, job.groups, size) };
                }
                Ok(Loaded { collective, size, is_shift })
            }
            Err(error) => Err(match (self.flag_behind(&error), file) {
                (Some(flag), _) => anyhow!("{flag}: {error}"),
                (None, Some(file)) => file.locate(&error).into(),
                (None, None) => error.into(),
            }),
        }
    }

    pub fn names_kind(&self) -> bool {
        self.file.is_some() || self.kind.is_some()
    }

    /// The collective before the flags, and its file or else the kind that it was named by.
    fn base(&self) -> Result<(Collective, Option<CollectiveFile>, Option<Pattern>)> {
        let Some(arg) = &self.file else { return Ok(Default::default()) };
        match (find(arg, PRESETS), pattern(arg)) {
            (Ok(Some(source)), _) => {
                let file = CollectiveFile::read(&source)?;
                Ok((file.collective.clone(), Some(file), None))
            }
            (Ok(None), Ok(kind)) => Ok((Collective::default(), None, Some(kind))),
            (Err(_), Ok(kind)) if Path::new(arg).is_dir() => Ok((Collective::default(), None, Some(kind))),
            (Err(error), _) => Err(error),
            (Ok(None), Err(_)) => bail!(Preset::not_found("collective", arg, PRESETS, &kind_names())),
        }
    }

    fn override_in(&self, name: &str, collective: &mut Collective, topology: &Topology) -> Result<()> {
        let kind = collective.kind;
        let rooted = "choose broadcast, reduce, gather or scatter with --collective";
        ensure!(kind.has_root() || self.root.is_none(), "--root: {name} has no root; remove it, or {rooted}");
        ensure!(
            !kind.is_custom() || self.size.is_none(),
            "--size: each chunk of a custom collective has its own; remove it"
        );
        collective.size = self.size.unwrap_or(collective.size);
        collective.chunks = self.chunks.unwrap_or(collective.chunks);
        collective.root = if kind.has_root() { self.root.unwrap_or(collective.root) } else { 0 };
        collective.relay &= !self.no_relay;
        if let Some(ranks) = &self.ranks {
            collective.groups = vec![topology.host_names().npus(ranks).context("--ranks")?];
        }
        Ok(())
    }

    /// The flag that caused `error`, unless the file did.
    fn flag_behind(&self, error: &JobError) -> Option<&'static str> {
        match error {
            JobError::UnknownNpu { .. } | JobError::FailedNpu { .. } | JobError::RepeatedRank { .. } => {
                self.ranks.as_ref().map(|_| "--ranks")
            }
            JobError::Root { .. } => self.root.map(|_| "--root"),
            _ => None,
        }
    }
}
