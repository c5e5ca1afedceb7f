//! The job to place: a collective, a step, or the step of a model.

use crate::cli::args::{Given, inputs};
use crate::cli::commands::step::derived::{Derived, Site};
use crate::cli::commands::step::model::{ModelArgs, chosen_flags};
use crate::cli::output;
use crate::formats::collective::{self, CollectiveFile};
use crate::formats::step;
use crate::formats::text::toml::Document;
use crate::formats::text::{Preset, Source};
use crate::model::collective::{Chunking, Collective, JobError, Kind};
use crate::model::gpu::Gpu;
use crate::model::step::Pattern;
use crate::model::transformer::Transformer;
use crate::support::units::{Bytes, Picos};
use crate::tools::place::hosts::Job;
use crate::tools::step::Library;
use anyhow::{Result, bail, ensure};
use std::path::Path;

#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
pub struct JobArgs {
    /// A kind such as all-to-all, or the file or preset of a collective or a step [default: a 1 GiB all-reduce]
    #[arg(value_name = "COLLECTIVE|STEP", conflicts_with = "model", help_heading = None)]
    job: Option<String>,
    /// The larger buffer of one rank in a collective, as nccl-tests counts it, such as 12MiB or 1GB
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true)]
    size: Option<Bytes>,
    /// The root of a broadcast, reduce, gather or scatter, as a position among the ranks
    #[arg(long, value_name = "RANK", allow_negative_numbers = true)]
    root: Option<u32>,
    /// The computation of one step, behind which overlapped lines hide; it replaces the file's
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    compute: Option<Picos>,
    #[command(flatten)]
    model: ModelArgs,
}

/// A job before its ranks are known.
pub enum Request {
    Collective { pattern: Pattern, size: Bytes, root: u32 },
    Step(Source),
    Model(Transformer),
}

/// What a report calls the job.
#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Label {
    Collective {
        collective: &'static str,
        size_bytes: u64,
    },
    /// `flags` has the settings of a model.
    Step {
        axes: String,
        flags: Option<String>,
    },
}

impl JobArgs {
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.job.iter().chain(&self.model.model)
    }

    /// Refuses the flags of another kind of job.
    pub fn read(&self, given: &Given) -> Result<Request> {
        let request = self.model.read()?.map_or_else(|| self.named(), |model| Ok(Request::Model(model)))?;
        if let Some(flag) = given.flags::<ModelArgs>().first().filter(|_| self.model.model.is_none()) {
            bail!("{flag} is for a step that --model derives; add --model, or remove it");
        }
        let Request::Collective { pattern, size, root } = request else {
            ensure!(self.size.is_none(), "--size: each line of a step has its own; remove it");
            ensure!(self.root.is_none(), "--root is for a collective, and this is a step; remove it");
            return Ok(request);
        };
        ensure!(self.compute.is_none(), "--compute is for a step, and this is a collective; remove it");
        let has_root = matches!(pattern, Pattern::Collective(kind) if kind.has_root());
        ensure!(has_root || self.root.is_none(), "--root: {} has no root; remove it", name(&pattern));
        Ok(Request::Collective { pattern, size: self.size.unwrap_or(size), root: self.root.unwrap_or(root) })
    }

    fn named(&self) -> Result<Request> {
        let plain = |pattern| Ok(Request::Collective { pattern, size: Collective::default().size, root: 0 });
        let Some(arg) = &self.job else { return plain(Pattern::Collective(Kind::AllReduce)) };
        let presets = [collective::PRESETS, step::PRESETS].concat();
        let source = match inputs::pattern(arg) {
            Ok(Pattern::Collective(kind)) if kind.is_custom() => bail!("{arg}: {NAMES_NPUS}"),
            Ok(pattern) if !Path::new(arg).is_file() => return plain(pattern),
            _ => inputs::find(arg, &presets)?,
        };
        let source =
            source.ok_or_else(|| Preset::not_found("collective or step", arg, &presets, &inputs::kind_names()))?;
        if Document::parse(&source).map(|document| document.has("axes") || document.has("traffic"))? {
            return Ok(Request::Step(source));
        }
        let CollectiveFile { collective, has_size, .. } = CollectiveFile::read(&source)?;
        ensure!(collective.groups.is_empty() && !collective.kind.is_custom(), source.error(NAMES_NPUS));
        if !has_size && self.size.is_none() {
            output::note(format_args!(
                "the collective gives no size, so it is {}; set `size` or --size",
                collective.size
            ));
        }
        if collective.chunks != Chunking::Auto {
            output::note("the collective's `chunks` changes nothing: the library cuts its buffers itself");
        }
        Ok(Request::Collective {
            pattern: Pattern::Collective(collective.kind),
            size: collective.size,
            root: collective.root,
        })
    }

    /// The job on so many `ranks`. `--parallel auto` ranks its splits on the NPUs of `library`.
    pub fn on(
        &self,
        request: Request,
        given: &Given,
        (library, gpu): (&Library<'_>, Option<Gpu>),
        ranks: u32,
    ) -> Result<(Job, Label)> {
        let mut flags = None;
        let step = match request {
            Request::Collective { pattern, size, root } => {
                ensure!((Bytes(1)..=Bytes::LIMIT).contains(&size), JobError::Size(size));
                ensure!(root < ranks, "root {root} is none of the job's ranks; give --root from 0 to {}", ranks - 1);
                let label = Label::Collective { collective: name(&pattern), size_bytes: size.0 };
                return Ok((Job::collective(pattern, size, ranks, root as usize), label));
            }
            Request::Step(source) => {
                step::read(&source, |axes| axes.on(ranks, "ranks on --count hosts"))?.computing(self.compute)
            }
            Request::Model(model) => {
                let site = Site { library, ranks, gpu, compute: self.compute, relay: true };
                let Derived { parallel, step, computer, capacity, .. } = self.model.derive(&model, &site, given)?;
                let needed = parallel.memory(&computer.constants()).total();
                if let Some(capacity) = capacity.filter(|&capacity| needed > capacity) {
                    output::note(format_args!(
                        "this split needs about {needed} on an NPU of {capacity}; try --parallel auto"
                    ));
                }
                flags = Some(chosen_flags(&parallel));
                step
            }
        };
        let label = Label::Step { axes: step.spelled(), flags };
        Ok((Job { step, root: 0 }, label))
    }
}

const NAMES_NPUS: &str = "this collective names its NPUs, which are yet to be chosen; give a kind without ranks, or a \
                          step with axes for its groups";

fn name(pattern: &Pattern) -> &'static str {
    if *pattern == Pattern::Shift { inputs::SEND_RECV } else { pattern.name() }
}
