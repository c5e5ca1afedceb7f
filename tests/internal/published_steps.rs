//! Whole steps against published training runs, and the derivation of the kernels' constants from them.

use super::published::{Machine, summary};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use std::collections::BTreeMap;
use tacos::formats::model_config;
use tacos::formats::text::Preset;
use tacos::model::gpu::Gpu;
use tacos::model::kernels::{Constants, Kernels};
use tacos::model::step::Split;
use tacos::model::training::{Precision, Recompute, Sharding, Training};
use tacos::model::transformer::Transformer;
use tacos::tools::predict::Routing;
use tacos::tools::step::{Computer, Library, Parallel};

const PUBLISHED: &str = include_str!("../fixtures/published-steps.csv");

/// Where a fit starts, and is pulled to. The efficiencies are about those of single large kernels. The published runs
/// on Ampere do not overlap their tensor-parallel traffic.
const PRIORS: &str = "\
ampere,0.85,0.8,0.55,0.8,0.6,200,0,0.6,0.85,1.35,4
hopper,0.72,0.7,0.5,0.8,0.8,130,0.6,0.6,0.85,1.2,6
blackwell,0.7,0.65,0.45,0.8,0.8,100,0.6,0.6,0.85,1.2,6
blackwell-ultra,0.7,0.7,0.55,0.8,0.8,100,0.6,0.6,0.85,1.2,6
other,0.6,0.55,0.4,0.7,0.6,150,0,0.6,0.85,1.35,4";

/// The cost of moving a constant by a factor of e, in relative errors times the root of the runs, and the share by which like runs differ. Far larger errors come from runs that were disturbed, and weigh little.
const PULL: f64 = 0.8;
const NOISE: f64 = 0.1;

type Constant = fn(&mut Constants) -> &mut f64;

/// The constants of time, each with the most that it may be.
const FREE: [(Constant, f64); 8] = [
    (|it| &mut it.matrix_efficiency, 0.95),
    (|it| &mut it.fp8_efficiency, 0.95),
    (|it| &mut it.attention_efficiency, 0.8),
    (|it| &mut it.memory_efficiency, 0.95),
    (|it| &mut it.elementwise_efficiency, 0.95),
    (|it| &mut it.launch_us, 1e4),
    (|it| &mut it.tensor_overlap, 0.9),
    (|it| &mut it.expert_overlap, 0.9),
];

#[derive(serde::Deserialize)]
struct Row {
    source: String,
    machine: String,
    model: String,
    parallel: String,
    batch: u64,
    micro_batch: u64,
    sequence: u64,
    virtual_stages: u64,
    settings: String,
    seconds: Option<f64>,
    fits: Option<bool>,
}

struct Run<'a> {
    row: &'a Row,
    gpu: Gpu,
    parallel: Parallel<'a>,
    library: &'a Library<'a>,
}

impl Row {
    fn training(&self) -> Training {
        let has = |word| self.settings.split(' ').contains(&word);
        let sharded = if has("fsdp") { Sharding::Fsdp } else { Sharding::Zero1 };
        Training {
            batch: self.batch,
            micro_batch: self.micro_batch,
            sequence: self.sequence,
            sharding: if has("unsharded") { Sharding::None } else { sharded },
            precision: if has("fp8") { Precision::Fp8 } else { Precision::Bf16 },
            recompute: if has("recompute") { Recompute::Full } else { Recompute::None },
            sequence_parallel: !has("no-sp"),
            flash_attention: !has("no-flash"),
            fp32_gradients: false,
            virtual_stages: self.virtual_stages,
            uneven_stages: has("uneven"),
        }
    }

    fn transformer(&self) -> Transformer {
        model_config::read(&Preset::or_file(model_config::PRESETS, &self.model).unwrap().unwrap()).unwrap()
    }
}

impl Run<'_> {
    /// The predicted time over the measured one.
    fn ratio(&self, constants: Constants) -> f64 {
        let kernels = Some(Kernels { constants, ..Kernels::of(self.gpu).unwrap() });
        let step = self.parallel.step(&Computer { kernels, given: None }).unwrap();
        self.library.total(&step).unwrap().time(&step).seconds() / self.row.seconds.unwrap()
    }

    fn shipped(&self) -> Constants {
        Constants::of(Some(self.gpu))
    }

    fn is_judged_right(&self, constants: &Constants) -> bool {
        Some(self.parallel.memory(constants).total() <= self.gpu.memory().unwrap()) == self.row.fits
    }
}

fn with_runs(texts: &[&str], work: impl FnOnce(&[Run<'_>])) {
    let read = |text: &&str| {
        let records = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(text.as_bytes()).into_deserialize();
        records.map(Result::unwrap).collect_vec()
    };
    let rows: Vec<Row> = texts.iter().flat_map(read).collect();
    let (names, models) =
        (rows.iter().map(|row| &row.machine).unique().collect_vec(), rows.iter().map(Row::transformer).collect_vec());
    let machines = names.iter().map(|name| Machine::read(name)).collect_vec();
    let predictors = machines.iter().map(|machine| machine.cluster.predictor()).collect_vec();
    let libraries =
        predictors.iter().zip(&machines).map(|(it, on)| Library::new(it, Routing::Adaptive, &on.ranks)).collect_vec();
    let runs = rows.iter().zip(&models).map(|(row, model)| {
        let at = names.iter().position(|&name| *name == row.machine).unwrap();
        let split = Split::new(&row.parallel.parse().unwrap(), machines[at].ranks.len() as u32).unwrap();
        let parallel = Parallel::new(model, row.training(), split).unwrap();
        Run { row, gpu: machines[at].cluster.machine.gpu.unwrap(), parallel, library: &libraries[at] }
    });
    work(&runs.collect_vec());
}

#[test]
fn published_steps_are_near_the_prediction() {
    with_runs(&[PUBLISHED], |runs| {
        let errors = runs.iter().map(|run| (&run.row.source[..], (run.ratio(run.shipped()) - 1.0).abs()));
        let medians =
            BTreeMap::from_iter(errors.into_group_map().into_iter().map(|(source, it)| (source, summary(it).0)));
        assert!(medians["vtrain"] <= 0.1 && medians["nvidia"] <= 0.1, "{medians:?}");
    });
}

/// A pattern search over the constants of time, on the `runs` of that generation.
fn fit(mut prior: Constants, runs: &[&Run<'_>]) -> Constants {
    let runs = runs.iter().filter(|run| run.shipped().name == prior.name).collect_vec();
    let priors = FREE.map(|(field, _)| *field(&mut prior));
    let cost = |mut constants: Constants| {
        let errors: Vec<_> =
            runs.par_iter().map(|run| NOISE * (run.ratio(constants).ln() / NOISE).powi(2).ln_1p()).collect();
        let moved =
            FREE.iter().zip(priors).filter(|it| it.1 > 0.0).map(|((field, _), prior)| *field(&mut constants) / prior);
        errors.iter().sum::<f64>()
            + PULL * (runs.len().max(1) as f64).sqrt() * moved.map(|ratio| ratio.ln().powi(2)).sum::<f64>()
    };
    let mut best = (cost(prior), prior);
    for step in [0.2_f64, 0.1, 0.05, 0.02, 0.01] {
        for (_, (field, most), sign) in iproduct!(0..4, FREE, [1.0, -1.0]) {
            let mut tried = best.1;
            let value = (*field(&mut tried) * (sign * step).exp()).min(most);
            *field(&mut tried) = format!("{value:.2e}").parse().unwrap();
            best = [best, (cost(tried), tried)].into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        }
    }
    best.1
}

/// Prints the rows of src/model/kernels.csv, and the errors of docs/guide/step.md. `MORE_RUNS` may name another file
/// of the same columns. Its times join the fit, and its column `fits` scores the two constants of memory.
#[test]
#[ignore = "a benchmark: cargo test --lib derive_kernels -- --ignored --nocapture"]
fn derive_kernels() {
    let more = std::env::var("MORE_RUNS").map(|path| std::fs::read_to_string(path).unwrap()).unwrap_or_default();
    let header = include_str!("../../src/model/kernels.csv").lines().find(|line| !line.starts_with('#')).unwrap();
    let priors: Vec<Constants> = tacos::support::table::built_in(&format!("{header}\n{PRIORS}"));
    with_runs(&[PUBLISHED, &more], |runs| {
        let timed = runs.iter().filter(|run| run.row.seconds.is_some()).collect_vec();
        let mut out = csv::Writer::from_writer(std::io::stdout());
        let fitted =
            priors.iter().map(|&prior| fit(prior, &timed)).inspect(|it| out.serialize(it).unwrap()).collect_vec();
        out.flush().unwrap();

        println!(
            "\n| Source | Runs | Median error | Within 25% | With the run's model left out |\n|---|--:|--:|--:|--:|"
        );
        let of = |all: &[Constants], run: &Run<'_>| *all.iter().find(|it| it.name == run.shipped().name).unwrap();
        let mut without = BTreeMap::new();
        for (source, own) in BTreeMap::from_iter(timed.iter().into_group_map_by(|run| &run.row.source)) {
            let (median, near) = summary(own.iter().map(|run| (run.ratio(of(&fitted, run)) - 1.0).abs()).collect());
            let unseen = own.iter().map(|run| {
                let others = timed.iter().copied().filter(|it| it.row.model != run.row.model).collect_vec();
                let key = (timed.len() > others.len()).then_some((&run.row.model, run.shipped().name));
                let constants = key.map(|key| *without.entry(key).or_insert_with(|| fit(of(&priors, run), &others)));
                (run.ratio(constants.unwrap_or(of(&fitted, run))) - 1.0).abs()
            });
            let [median, near, unseen] = [median, near, summary(unseen.collect()).0].map(|it| 100.0 * it);
            println!("| {source} | {} | {median:.1}% | {near:.0}% | {unseen:.1}% |", own.len());
        }

        let judged = runs.iter().filter(|run| run.row.fits.is_some()).collect_vec();
        for activation_factor in [1.0, 1.2, 1.35, 1.5].into_iter().filter(|_| !judged.is_empty()) {
            let right = [2.0, 4.0, 6.0, 10.0].map(|reserve_gib| {
                let constants = Constants { activation_factor, reserve_gib, ..priors[0] };
                format!("{reserve_gib} GiB: {}", judged.iter().filter(|run| run.is_judged_right(&constants)).count())
            });
            println!(
                "right of {} verdicts with a factor of {activation_factor} and {}",
                judged.len(),
                right.join(", ")
            );
        }
    });
}
