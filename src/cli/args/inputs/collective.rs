//! The COLLECTIVE argument, and the flags that override it.

use super::find;
use crate::cli::args::Given;
use crate::cli::output;
use crate::formats::collective::{CollectiveFile, PRESETS};
use crate::formats::text::Preset;
use crate::model::collective::{Chunking, Collective, Job, JobError, Kind};
use crate::model::topology::{NodeId, Topology};
use crate::support::ranges;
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
    /// all-gather, reduce-scatter, all-reduce, all-to-all, broadcast, reduce, gather or scatter
    #[arg(long = "collective", id = "collective_kind", value_name = "KIND", help_heading = "Collective")]
    kind: Option<Kind>,
    /// The larger buffer of one rank, as nccl-tests counts it, such as 12MiB or 1GB
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true, help_heading = "Collective")]
    size: Option<Bytes>,
    /// Into how many pieces each rank's share is cut
    #[arg(long, value_name = "N|auto", allow_negative_numbers = true, help_heading = "Collective")]
    chunks: Option<Chunking>,
    /// The root of a broadcast, reduce, gather or scatter, as a position among the ranks
    #[arg(long, value_name = "RANK", allow_negative_numbers = true, value_parser = rank, help_heading = "Collective")]
    root: Option<u32>,
    /// The NPUs that take part, in rank order, such as 0-3,8 [default: all healthy NPUs]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true, help_heading = "Collective")]
    ranks: Option<String>,
    /// Keep NPUs outside a group from forwarding its data
    #[arg(long, help_heading = "Collective")]
    no_relay: bool,
}

fn rank(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "a rank is a whole number from 0 up")
}

/// A collective, and where its size comes from.
pub struct Loaded {
    pub collective: Collective,
    pub size: SizeFrom,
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
        let (mut collective, file) = self.base()?;
        self.override_in(&mut collective)?;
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
                Ok(Loaded { collective, size })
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

    /// The collective before the flags, and its file if it has one.
    fn base(&self) -> Result<(Collective, Option<CollectiveFile>)> {
        let mut collective = Collective::default();
        let Some(arg) = &self.file else { return Ok((collective, None)) };
        match (find(arg, PRESETS), arg.parse()) {
            (Ok(Some(source)), _) => {
                let file = CollectiveFile::read(&source)?;
                return Ok((file.collective.clone(), Some(file)));
            }
            (Ok(None), Ok(kind)) => collective.kind = kind,
            (Err(_), Ok(kind)) if Path::new(arg).is_dir() => collective.kind = kind,
            (Err(error), _) => return Err(error),
            (Ok(None), Err(_)) => {
                let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
                bail!(Preset::not_found("collective", arg, PRESETS, &kinds));
            }
        }
        Ok((collective, None))
    }

    fn override_in(&self, collective: &mut Collective) -> Result<()> {
        let kind = self.kind.unwrap_or(collective.kind);
        let rooted = "choose broadcast, reduce, gather or scatter with --collective";
        ensure!(kind.has_root() || self.root.is_none(), "--root: {kind} has no root; remove it, or {rooted}");
        ensure!(
            !kind.is_custom() || self.size.is_none(),
            "--size: each chunk of a custom collective has its own; remove it"
        );
        collective.kind = kind;
        collective.size = self.size.unwrap_or(collective.size);
        collective.chunks = self.chunks.unwrap_or(collective.chunks);
        collective.root = if kind.has_root() { self.root.unwrap_or(collective.root) } else { 0 };
        collective.relay &= !self.no_relay;
        if let Some(ranks) = &self.ranks {
            collective.groups = vec![ranges::parse(ranks).context("--ranks")?.into_iter().map(NodeId).collect()];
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
