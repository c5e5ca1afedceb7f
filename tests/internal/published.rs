//! The model against published times, and the derivation of its constants from them.

use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use tacos::model::collective::Job;
use tacos::model::library::{Constants, Key, SPECS, Scope, Spec};
use tacos::model::step::Pattern;
use tacos::support::ranges;
use tacos::tools::predict::{Fit, Predictor, Series, Settings, Task, Workload, bounds};
use tacos::{Bytes, Cluster, ClusterOptions, Interconnect, NodeId, Picos};

const TABLES: [&str; 5] = ["ampere", "hopper", "blackwell", "cdna3", "pcie"];

/// The constants that e1203b8 lacked. A stored `[library]` table holds only what differs from that release's others.
const NEW: [Key; 10] = {
    use Key::*;
    [TreeChannel, SendPairShare, SendChannel, PatNetHop, CollNetHop, CollNetShare, PatBase, PatRank, Pat, Borrowed]
};

/// A preset and its flags, as on the command line.
pub struct Machine<'a> {
    preset: &'a str,
    options: ClusterOptions,
    pub cluster: Cluster,
    pub ranks: Vec<NodeId>,
    settings: Settings,
}

impl<'a> Machine<'a> {
    pub fn read(machine: &'a str) -> Self {
        let (mut words, mut options) = (machine.split(' '), ClusterOptions::default());
        let (preset, mut ranks, mut settings) = (words.next().unwrap(), None, Settings::default());
        for (flag, value) in words.tuples() {
            match flag {
                "--nodes" => options.nodes = Some(value.parse().unwrap()),
                "--nic" => options.nic = Some(value.parse().unwrap()),
                "--nics" => options.nics = Some(value.parse().unwrap()),
                "--fabric" => options.fabric = Some(value.parse().unwrap()),
                "--interconnect" => options.interconnect = Some(value.parse().unwrap()),
                "--reducing-switches" => options.reducing_switches = Some(vec![value.into()]),
                "--algorithm" => settings.algorithms = Some(value.parse().unwrap()),
                "--ranks" => ranks = Some(ranges::parse(value).unwrap().into_iter().map(NodeId).collect()),
                _ => panic!("{flag} is not read"),
            }
        }
        let cluster = Cluster::open(preset, &options, &mut Vec::new()).unwrap();
        let ranks = ranks.unwrap_or_else(|| cluster.topology.healthy_npus().collect());
        Self { preset, options, cluster, ranks, settings }
    }
}

struct Published {
    /// Its row in the table of errors.
    group: String,
    source: String,
    cluster: Cluster,
    pattern: Pattern,
    ranks: Vec<NodeId>,
    settings: Settings,
    times: Vec<(Bytes, Picos)>,
}

impl Published {
    fn all() -> Vec<Self> {
        let text = include_str!("../fixtures/published-times.csv").as_bytes();
        let records = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(text).into_deserialize();
        records.map(|record| Self::read(record.unwrap())).collect()
    }

    fn read((machine, collective, source, times): (String, String, String, String)) -> Self {
        let Machine { preset, options, cluster, ranks, settings } = Machine::read(&machine);
        let pattern = collective.parse().map_or(Pattern::Shift, Pattern::Collective);
        let group = match cluster.machine.interconnect {
            Some(interconnect) => format!("over {}", interconnect.name()),
            None if pattern == Pattern::Shift => "send-recv".into(),
            None if settings.algorithms.is_some() => "with trees".into(),
            None if options.reducing_switches.is_some() => "with SHARP".into(),
            None => format!("{preset}{}", if options.nodes.is_some() { ", several nodes" } else { "" }),
        };
        let pairs = times.split(' ').filter_map(|pair| pair.split_once(':'));
        let times = pairs.map(|(size, time)| (Bytes(size.parse().unwrap()), Picos::from_micros(time.parse().unwrap())));
        Self { group, source, cluster, pattern, ranks, settings, times: times.collect() }
    }

    fn interconnect(&self) -> Interconnect {
        self.cluster.machine.interconnect.unwrap_or_default()
    }

    fn workload<'a>(&self, predictor: &'a Predictor<'a>) -> Workload<'a> {
        let task = Task::of_pattern(&self.pattern, vec![self.ranks.clone()], Bytes(1));
        Workload::new(&predictor.fabric, &task, &self.settings).unwrap()
    }

    fn series<'a>(&self, workload: &'a Workload<'a>) -> Series<'a> {
        let set = TABLES.iter().position(|&name| Some(name) == self.cluster.machine.gpu.unwrap().constants()).unwrap();
        Series { set, workload, times: self.times.clone() }
    }
}

fn errors(series: &Series<'_>, constants: &Constants) -> Vec<f64> {
    series.ratios(constants).map(|ratio| (ratio - 1.0).abs()).collect()
}

/// The median, and the share within 25%.
pub fn summary(mut errors: Vec<f64>) -> (f64, f64) {
    errors.sort_by(f64::total_cmp);
    (errors[errors.len() / 2], errors.partition_point(|&error| error <= 0.25) as f64 / errors.len() as f64)
}

#[test]
fn published_times_are_near_the_prediction_and_never_under_the_bound() {
    let mut by_network = BTreeMap::<_, Vec<f64>>::new();
    for published in Published::all() {
        let Published { cluster: Cluster { topology, machine, .. }, pattern, ranks, times, .. } = &published;
        let predictor = published.cluster.predictor();
        let own = errors(&published.series(&published.workload(&predictor)), &machine.constants().unwrap());
        by_network.entry(published.interconnect().name()).or_default().extend(own);

        let (sizes, unit) = (times.iter().map(|time| time.0).collect_vec(), Bytes(1 << 20));
        let job = Job::new(&pattern.on(topology, vec![ranks.clone()], unit), topology).unwrap();
        let bounds = bounds(topology, &job, unit, &sizes);
        assert!(times.iter().zip(bounds).all(|(time, bound)| time.1 >= bound), "{}", published.group);
    }
    let (median, near) = summary(by_network.remove("infiniband").unwrap());
    assert!(median <= 0.06 && near >= 0.9, "{median} {near}");
    for (network, errors) in by_network {
        assert!(summary(errors).0 <= 0.2, "{network}");
    }
}

/// By the name of its table for the network: a set of constants for each of [`TABLES`]. With `keeps_released`, those
/// of e1203b8 stay.
fn derive(all: &[(Interconnect, Series<'_>)], keeps_released: bool) -> BTreeMap<String, Vec<Constants>> {
    let is_new = |spec: &Spec| NEW.iter().any(|&key| SPECS[key as usize].name == spec.name);
    let is_free = |set: usize, spec: &Spec| {
        !keeps_released || is_new(spec) || TABLES[set] == "pcie" && spec.scope == Scope::Generation
    };
    let mut start = [0, 1, 2, 3, 4].map(|set| {
        let released = Constants::of(Some(TABLES[set]), Interconnect::Infiniband);
        Constants(std::array::from_fn(|at| if is_free(set, &SPECS[at]) { SPECS[at].prior } else { released.0[at] }))
    });
    // LL128 needs NVLink.
    start[4][Key::Ll128Share] = 0.01;
    let over = |kind| all.iter().filter(|it| it.0 == kind).map(|it| it.1.clone()).collect_vec();
    let series = over(Interconnect::Infiniband);
    let usual = Fit { start: &start, series: &series, pull: Fit::KNOWN, is_free: &is_free }.best_of(4, 0);

    let fit_network = |start: &[Constants], series: &[Series<'_>]| {
        Fit { start, series, pull: Fit::KNOWN, is_free: &|_, spec| spec.scope == Scope::Network }.best_of(4, 0)
    };
    let mut tables = BTreeMap::from([("infiniband".to_owned(), usual.clone())]);
    for &kind in &Interconnect::ALL[1..] {
        let sets = fit_network(&usual.iter().map(|it| it.moved_to(kind)).collect_vec(), &over(kind));
        for (set, series) in over(kind).into_iter().filter(|_| kind == Interconnect::Efa).into_group_map_by(|it| it.set)
        {
            tables.insert(format!("efa-{}", TABLES[set]), fit_network(&sets, &series));
        }
        tables.insert(kind.name().to_owned(), sets);
    }
    tables
}

/// Prints src/model/library.toml, and the errors of docs/guide/predict.md.
#[test]
#[ignore = "a benchmark: cargo test --lib derive_constants -- --ignored --nocapture"]
fn derive_constants() {
    let all = Published::all();
    let predictors = all.iter().map(|published| published.cluster.predictor()).collect_vec();
    let workloads = all.iter().zip(&predictors).map(|(it, predictor)| it.workload(predictor)).collect_vec();
    let series =
        all.iter().zip(&workloads).map(|(it, workload)| (it.interconnect(), it.series(workload))).collect_vec();
    let sets = derive(&series, true);

    println!("# Derived from published times by `cargo test --lib derive_constants -- --ignored --nocapture`.");
    let generations = TABLES.into_iter().zip(&sets["infiniband"]).map(|(name, it)| (name, it, Scope::Generation));
    let networks = sets.iter().map(|(name, it)| (&name[..], &it[0], Scope::Network));
    for (name, constants, scope) in
        generations.chain(networks).chain([("shared", &sets["infiniband"][0], Scope::Shared)])
    {
        println!("\n[{name}]");
        let own = SPECS.iter().zip(constants.0).filter(|(spec, _)| spec.scope == scope);
        own.for_each(|(spec, value)| println!("{} = {:?}", spec.name, format!("{value:.3e}").parse::<f64>().unwrap()));
    }
    let mut cells = BTreeMap::<_, [Vec<f64>; 4]>::new();
    for source in BTreeSet::from_iter(all.iter().map(|published| &published.source)) {
        let (own, others): (Vec<_>, Vec<_>) = all.iter().zip(&series).partition(|it| it.0.source == *source);
        let others = derive(&others.into_iter().map(|it| it.1.clone()).collect_vec(), false);
        for (published, (interconnect, series)) in own {
            let by = |sets: &BTreeMap<String, Vec<Constants>>| {
                let own = sets.get(&format!("{}-{}", interconnect.name(), TABLES[series.set]));
                errors(series, &own.unwrap_or(&sets[interconnect.name()])[series.set])
            };
            for name in [&published.group[..], "~all"] {
                let row = cells.entry(name).or_default();
                for ((size, _), error) in published.times.iter().zip(by(&sets)) {
                    row[usize::from(size.0 >= 1_000_000) + usize::from(size.0 >= 250_000_000)].push(error);
                }
                row[3].extend(by(&others));
            }
        }
    }
    println!(
        "\n| Runs | Under 1 MiB | To 128 MiB | From 256 MiB | All sizes, source left out |\n|---|--:|--:|--:|--:|"
    );
    for (name, row) in cells {
        let cell = |errors: Vec<f64>| {
            let figures = (!errors.is_empty()).then(|| summary(errors));
            figures.map(|(median, near)| format!("{:.0}% ({:.0}%)", 100.0 * median, 100.0 * near)).unwrap_or_default()
        };
        println!("| {} | {} |", name.trim_start_matches('~'), row.map(cell).join(" | "));
    }
}
