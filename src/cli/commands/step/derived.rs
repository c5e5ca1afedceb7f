//! The step of a model, for one split or the best.

use super::model::{ModelArgs, note_idle};
use crate::cli::CheckFailed;
use crate::cli::args::Given;
use crate::cli::output::{self, progress::with_bar};
use crate::model::gpu::Gpu;
use crate::model::kernels::Kernels;
use crate::model::step::{Split, SplitError, Step};
use crate::model::training::Training;
use crate::model::transformer::Transformer;
use crate::support::units::{Bytes, Picos};
use crate::tools::step::splits::{MARGIN, Open, Ranked, Search, SearchError};
use crate::tools::step::{Computer, Library, Parallel};
use anyhow::{Context, Result, bail, ensure};

const LESS_MEMORY: &str = "try --recompute, --sharding fsdp or more NPUs";
const TOO_MUCH_MEMORY: &str = "an NPU would need more than 1 PiB of memory; lower the micro-batch or the sequence";

/// Where a model is to be trained.
pub struct Site<'a, 'b> {
    pub library: &'a Library<'b>,
    pub ranks: u32,
    pub gpu: Option<Gpu>,
    pub compute: Option<Picos>,
    pub relay: bool,
}

pub struct Derived<'a> {
    pub parallel: Parallel<'a>,
    pub step: Step,
    pub computer: Computer,
    pub gpu: Option<Gpu>,
    /// The memory of one NPU, if it is known.
    pub capacity: Option<Bytes>,
    /// With `--parallel auto`, the fastest first.
    pub splits: Vec<Ranked<'a>>,
}

impl ModelArgs {
    pub fn derive<'a>(&self, model: &'a Transformer, site: &Site<'_, '_>, given: &Given) -> Result<Derived<'a>> {
        let text = self.parallel.as_ref().context("give a step file, or --model and --parallel")?;
        let split = || Split::new(&text.parse().map_err(SplitError::from)?, site.ranks);
        let split = (!text.trim().eq_ignore_ascii_case("auto")).then(split).transpose().context("--parallel")?;
        let training = self.training((model, site.gpu), split.as_ref(), site.ranks)?;
        ensure!(site.ranks > 1, "a single rank communicates with none; give a topology of two NPUs or more");
        let computer = Computer { kernels: site.gpu.and_then(Kernels::of), given: site.compute };
        let capacity = self.memory.or(site.gpu.and_then(Gpu::memory));
        let (parallel, splits) = match split {
            Some(split) => {
                // Experts that cannot be split as tp would split them stay whole. A typed etp fails here, as given twice.
                let whole = || Split::new(&format!("etp=1,{text}").parse().ok()?, site.ranks).ok();
                let parallel = Parallel::new(model, training, split)
                    .or_else(|error| whole().and_then(|it| Parallel::new(model, training, it).ok()).ok_or(error));
                (parallel.context("--parallel")?, Vec::new())
            }
            None => {
                let splits = search((model, training), (site, &computer, capacity), given)?;
                (splits[0].parallel.clone(), splits)
            }
        };
        note_idle(given, &Vec::from_iter(splits.iter().map(|it| &it.parallel).chain([&parallel])));
        let needed = parallel.memory(&computer.constants()).total();
        ensure!(needed <= Bytes::LIMIT, TOO_MUCH_MEMORY);
        if let Some(memory) = self.memory.filter(|&memory| needed > memory) {
            bail!(CheckFailed(format!(
                "this split needs about {needed} on each NPU, which is over --memory {memory}; {LESS_MEMORY}"
            )));
        }
        if let Some((kernels, time)) = computer.kernels.zip(computer.given)
            && parallel.utilization(&kernels, time) > 1.0
        {
            output::note(format_args!("--compute {time} is less than these GPUs need at their peak"));
        }
        let step = Step { relay: site.relay, ..parallel.step(&computer)? };
        Ok(Derived { parallel, step, computer, gpu: site.gpu, capacity, splits })
    }
}

/// Why a step has no computation.
pub fn unknown_peak(gpu: Option<Gpu>) -> String {
    match gpu {
        Some(gpu) => format!("the peak of the {} is not known; give --compute", gpu.name),
        None => "the topology names no GPU, so its peak is not known; set `gpu` there, or give --compute".into(),
    }
}

fn search<'a>(
    (model, training): (&'a Transformer, Training),
    (site, computer, capacity): (&Site<'_, '_>, &Computer, Option<Bytes>),
    given: &Given,
) -> Result<Vec<Ranked<'a>>> {
    let memory =
        capacity.context("--parallel auto needs an NPU's memory, which is not known; add --memory, such as 80GiB")?;
    ensure!(
        computer.kernels.is_some() || computer.given.is_some(),
        "--parallel auto ranks whole steps, but {}",
        unknown_peak(site.gpu)
    );
    // A given computation holds for one micro-batch and one kind of recomputation.
    let open = Open {
        micro_batch: !given.is_typed("micro_batch") && computer.given.is_none(),
        recompute: !given.is_typed("recompute") && computer.given.is_none(),
        virtual_stages: !given.is_typed("virtual_stages"),
        sharding: !given.is_typed("sharding"),
    };
    let search = Search { model, training, open, computer: *computer, ranks: site.ranks, memory, relay: site.relay };
    let ranked = match with_bar("Splitting", |done| search.rank(site.library, done)) {
        Err(SearchError::NoneFits(_, needed)) if needed > Bytes::LIMIT => bail!(TOO_MUCH_MEMORY),
        Err(SearchError::NoneFits(split, needed)) => {
            let is_tried = open.recompute && open.sharding;
            let fix = if is_tried { "try more NPUs, or a shorter --seq-len" } else { LESS_MEMORY };
            bail!(CheckFailed(format!(
                "no split fits {memory} with {:.0}% to spare: the smallest, {split}, needs about {needed}; {fix}",
                100.0 * MARGIN
            )))
        }
        other => other?,
    };
    ranked.iter().try_for_each(|it| it.total.checked(&it.step).map(drop))?;
    Ok(ranked)
}
