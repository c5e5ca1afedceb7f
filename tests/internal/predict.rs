//! The model against published times, and the derivation of its constants from them.

use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use tacos::model::collective::Job;
use tacos::model::library::{Constants, SPECS};
use tacos::support::ranges;
use tacos::support::units::{Bytes, Picos};
use tacos::tools::predict::{Cut, Series, Workload, fit};
use tacos::{Cluster, ClusterOptions, Collective, NodeId};

const GENERATIONS: [&str; 4] = ["ampere", "hopper", "blackwell", "cdna3"];

struct Published {
    machine: String,
    source: String,
    set: usize,
    workload: Workload,
    times: Vec<(Bytes, Picos)>,
    bounds: Vec<Picos>,
}

impl Published {
    fn all() -> Vec<Self> {
        let text = include_str!("../fixtures/published-times.csv").as_bytes();
        let records = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(text).into_deserialize();
        let read = |(machine, collective, source, times): (String, String, String, String)| {
            let (mut words, mut options) = (machine.split(' '), ClusterOptions::default());
            let mut collective = Collective { kind: collective.parse().unwrap(), ..Collective::default() };
            let preset = words.next().unwrap();
            for (flag, value) in words.tuples() {
                match flag {
                    "--nodes" => options.nodes = Some(value.parse().unwrap()),
                    "--nic" => options.nic = Some(value.parse().unwrap()),
                    "--ranks" => {
                        collective.groups.push(ranges::parse(value).unwrap().into_iter().map(NodeId).collect())
                    }
                    _ => panic!("{flag} is not read"),
                }
            }
            let cluster = Cluster::open(preset, &options, &mut Vec::new()).unwrap();
            let (topology, generation) = (&cluster.topology, cluster.machine.gpu.unwrap().generation);
            let job = Job::new(&collective, topology).unwrap();
            let pairs = times.split(' ').filter_map(|pair| pair.split_once(':'));
            let times: Vec<_> = pairs
                .map(|(size, time)| (Bytes(size.parse().unwrap()), Picos::from_micros(time.parse().unwrap())))
                .collect();
            let sizes: Vec<_> = times.iter().map(|time| time.0).collect();
            let workload = Workload::new(topology, &job).unwrap();
            let nodes = if workload.view.nodes > 1 { ", several nodes" } else { "" };
            Self {
                machine: format!("{preset}{nodes}"),
                set: GENERATIONS.iter().position(|&name| Some(name) == generation).unwrap(),
                bounds: Cut::of(topology, &job, job.size).bounds(topology, &job, &sizes),
                source,
                workload,
                times,
            }
        };
        records.map(|record| read(record.unwrap())).collect()
    }

    fn series(&self) -> Series<'_> {
        Series { set: self.set, workload: &self.workload, times: self.times.clone() }
    }

    fn errors(&self, sets: &[Constants]) -> Vec<f64> {
        self.series().ratios(&sets[self.set]).map(|ratio| (ratio - 1.0).abs()).collect()
    }
}

/// The median, and the share within 25%.
fn summary(mut errors: Vec<f64>) -> (f64, f64) {
    errors.sort_by(f64::total_cmp);
    (errors[errors.len() / 2], errors.partition_point(|&error| error <= 0.25) as f64 / errors.len() as f64)
}

#[test]
fn published_times_are_near_the_prediction_and_never_under_the_bound() {
    let (all, sets) = (Published::all(), GENERATIONS.map(Constants::of));
    let (median, near) = summary(all.iter().flat_map(|published| published.errors(&sets)).collect());
    assert!(median <= 0.10 && near >= 0.85, "{median} {near}");
    for Published { machine, times, bounds, .. } in &all {
        assert!(times.iter().zip(bounds).all(|((_, time), bound)| time >= bound), "{machine}");
    }
}

/// Prints src/model/library.toml, and the errors of docs/guide/predict.md.
#[test]
#[ignore = "a benchmark: cargo test --lib derive_constants -- --ignored --nocapture"]
fn derive_constants() {
    let all = Published::all();
    let without = |source: &str| {
        let series: Vec<_> = all.iter().filter(|published| published.source != source).map(Published::series).collect();
        fit(&[Constants::prior(); GENERATIONS.len()], &series)
    };
    let sets = without("");
    println!("# Derived from published times by `cargo test --lib derive_constants -- --ignored --nocapture`.");
    for (name, constants) in GENERATIONS.into_iter().zip(&sets).chain([("shared", &sets[0])]) {
        println!("\n[{name}]");
        let own = SPECS.iter().zip(constants.0).filter(|(spec, _)| spec.is_shared == (name == "shared"));
        own.for_each(|(spec, value)| println!("{} = {value:?}", spec.name));
    }
    let mut cells = BTreeMap::<_, [Vec<f64>; 4]>::new();
    for source in BTreeSet::from_iter(all.iter().map(|published| &published.source)) {
        let others = without(source);
        for published in all.iter().filter(|published| published.source == *source) {
            for name in [&published.machine[..], "~all"] {
                let row = cells.entry(name).or_default();
                for ((size, _), error) in published.times.iter().zip(published.errors(&sets)) {
                    row[usize::from(size.0 >= 1_000_000) + usize::from(size.0 >= 250_000_000)].push(error);
                }
                row[3].extend(published.errors(&others));
            }
        }
    }
    println!(
        "\n| Machine | Under 1 MiB | To 128 MiB | From 256 MiB | All sizes, source left out |\n|---|--:|--:|--:|--:|"
    );
    for (name, row) in cells {
        let cell = |errors: Vec<f64>| {
            (!errors.is_empty())
                .then(|| summary(errors))
                .map(|(median, near)| format!("{:.0}% ({:.0}%)", 100.0 * median, 100.0 * near))
        };
        println!(
            "| {} | {} |",
            name.trim_start_matches('~'),
            row.map(|errors| cell(errors).unwrap_or_default()).join(" | ")
        );
    }
}
