//! How long it takes to choose 512 of 2,048 hosts, and what that gains.

use crate::measure;
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const HOSTS: u32 = 2048;

/// The share of the hosts that other jobs hold.
const BUSY: f64 = 0.4;

const LEAF_SPINE: &str = "--fabric leaf-spine --leaf-nodes 32 --oversubscription 4";
const THREE_TIERS: &str = "--fabric leaf-spine --leaf-nodes 16 --pod-nodes 256 --core-oversubscription 7";

pub fn table() -> anyhow::Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let busy = (0..HOSTS).filter(|_| random.random_bool(BUSY)).join(",");
    let slow = (0..40).map(|at| format!("--slow-nic node{}:{}=0.{}", 51 * at, at % 8, 1 + at % 9));
    let faults = slow.chain((0..10).map(|at| format!("--fail-nic node{}:{}", 7 + 199 * at, at % 8))).join(" ");

    println!("| Fabric | Job | By name, ms | Placed, ms | Candidates | CPU, s |\n|---|---|--:|--:|--:|--:|");
    for (fabric, flags) in [
        ("rails", String::new()),
        ("4:1 leaf-spine", LEAF_SPINE.to_owned()),
        ("4:1, 50 bad NICs", format!("{LEAF_SPINE} {faults}")),
        ("4:1, 50 bad NICs, ECMP", format!("{LEAF_SPINE} {faults} --routing ecmp")),
        ("three tiers, 7:1", THREE_TIERS.to_owned()),
    ] {
        for job in ["all-reduce", "all-to-all", "llama3-405b"] {
            let line = format!("place hosts dgx-h100 {job} --nodes {HOSTS} --count 512 --exclude {busy} {flags}");
            let run = measure::tacos(&line, &[], 1)?;
            let (baseline, placed) = (run.number("baseline_us")? / 1e3, run.number("predicted_us")? / 1e3);
            let (candidates, cpu) = (run.number("candidates")?, run.cpu.as_secs_f64());
            println!("| {fabric} | `{job}` | {baseline:.1} | {placed:.1} | {candidates} | {cpu:.1} |");
        }
    }
    Ok(())
}
