//! `tacos place vnpu`.

use proptest::prelude::*;
use std::collections::BTreeSet;
use tacos::formats::text::Source;
use tacos::tools::place::vnpu::{
    self, Allocation, Assumptions, ChipLoad, Job, KINDS, Names, Score, VnpuCluster, VnpuPlan,
};

fn read(jobs: &str, cluster: &str) -> (VnpuCluster, Vec<Job>) {
    let (cluster, _) = vnpu::read_cluster(&Source::new("c", cluster), Assumptions::default(), Names::Any).unwrap();
    let (jobs, _) = vnpu::read_jobs(&Source::new("j", jobs), &cluster, Names::Any).unwrap();
    (cluster, jobs)
}

#[test]
fn the_legal_sets_are_the_95_that_the_hardware_columns_allow() {
    // AI Core, AI CPU, GB, VPC, VDEC, JPEGD, VENC, JPEGE.
    const CHIP: [u32; 8] = [8, 7, 24, 12, 12, 16, 3, 8];
    const COLUMNS: [[u32; 8]; 7] = [
        [1, 1, 3, 1, 1, 2, 0, 1],
        [2, 2, 6, 3, 3, 4, 1, 2],
        [2, 1, 6, 3, 3, 4, 0, 2],
        [4, 4, 12, 6, 6, 8, 2, 4],
        [4, 3, 12, 6, 6, 8, 1, 4],
        [4, 3, 12, 0, 0, 0, 0, 0],
        [4, 4, 12, 12, 12, 16, 3, 8],
    ];
    let within = |set: [u32; 7]| (0..8).all(|c| (0..7).map(|t| set[t] * COLUMNS[t][c]).sum::<u32>() <= CHIP[c]);
    let (mut legal, mut maximal, mut open) = (BTreeSet::new(), 0, vec![([0; 7], ChipLoad::IDLE)]);
    while let Some((set, load)) = open.pop() {
        let mut full = true;
        for (index, template) in KINDS[0].templates.iter().enumerate() {
            let (mut more, sum) = (set, KINDS[0].add(load, template));
            more[index] += 1;
            assert_eq!(sum.is_some(), within(more), "{more:?}");
            full &= sum.is_none();
            open.extend(sum.filter(|_| legal.insert(more)).map(|sum| (more, sum)));
        }
        maximal += u32::from(full);
    }
    assert_eq!((legal.len(), maximal), (95, 37));
}

/// Tries every assignment for every pod.
fn brute_force(cluster: &mut VnpuCluster, pods: &[&Job], score: Score, best: &mut Score) {
    let chips_used = cluster.nodes.iter().flat_map(|node| &node.chips).filter(|load| load.cores > 0).count();
    let score = Score { chips_used, ..score };
    if score >= *best {
        return;
    }
    let [job, rest @ ..] = pods else { return *best = score };
    for (shape, index) in job.demand.shapes().flat_map(|shape| (0..3).map(move |index| (shape, index))) {
        let Some(node) = cluster.nodes.get(index).filter(|node| node.kind.name == job.kind.name).cloned() else {
            continue;
        };
        for mask in 1u32..1 << node.chips.len() {
            let chips = (0..node.chips.len()).filter(|chip| mask >> chip & 1 == 1).collect::<Vec<_>>();
            if assign(&mut cluster.nodes[index], &chips, shape).is_some() {
                let degraded = score.degraded + usize::from(shape != job.demand.shape);
                brute_force(cluster, rest, Score { degraded, ..score }, best);
            }
            cluster.nodes[index].chips.clone_from(&node.chips);
        }
    }
    brute_force(cluster, rest, Score { pending: score.pending + 1, ..score }, best);
}

fn assign(node: &mut vnpu::Node, chips: &[usize], shape: Allocation) -> Option<()> {
    for &chip in chips {
        node.chips[chip] = match shape {
            Allocation::Part(template) if chips.len() == 1 => node.kind.add(node.chips[chip], template)?,
            Allocation::Whole(count) if chips.len() == count as usize && node.chips[chip].cores == 0 => {
                node.kind.full()
            }
            _ => return None,
        };
    }
    Some(())
}

fn assert_legal(plan: &VnpuPlan, cluster: &VnpuCluster, jobs: &[Job]) {
    let mut nodes = cluster.nodes.clone();
    for (job, given) in plan.pods.iter().filter_map(|pod| Some((&jobs[pod.job], pod.assignment.as_ref()?))) {
        assert_eq!(Some(given.shape), if given.degraded { job.demand.fallback } else { Some(job.demand.shape) });
        assert_eq!(nodes[given.node].kind.name, job.kind.name);
        assign(&mut nodes[given.node], &given.chips, given.shape).unwrap();
    }
    assert!(nodes.iter().zip(&plan.after.nodes).all(|(replayed, planned)| replayed.chips == planned.chips));
}

const REQUESTS: [&str; 9] =
    ["1", "2", "2, level = 'high'", "4", "4, level = 'high'", "4, dvpp = 'yes'", "4, dvpp = 'no'", "8", "16"];
const USED: [&str; 7] = ["", "", "'0-vir01'", "'0-vir04'", "'0-vir04_4c_dvpp'", "'0-vir02', '0-vir02'", "'0-whole'"];

fn files(requests: impl Iterator<Item = usize>, nodes: impl Iterator<Item = (u32, usize)>) -> (VnpuCluster, Vec<Job>) {
    let jobs: String = requests.map(|index| format!("{{cores = {}}},", REQUESTS[index])).collect();
    let nodes: String = nodes.map(|(chips, used)| format!("{{chips = {chips}, used = [{}]}},", USED[used])).collect();
    read(&format!("job = [{jobs}]"), &format!("chip = '310P'\nnode = [{nodes}]"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
    #[test]
    fn pack_equals_brute_force(
        requests in prop::collection::vec(0..9usize, 1..8),
        nodes in prop::collection::vec((1..4u32, 0..7usize), 1..4),
    ) {
        let (cluster, jobs) = files(requests.into_iter(), nodes.into_iter());
        let (start, pods) = (Score { pending: 0, chips_used: 0, degraded: 0 }, jobs.iter().collect::<Vec<_>>());
        let mut best = Score { pending: usize::MAX, ..start };
        brute_force(&mut cluster.clone(), &pods, start, &mut best);
        let plan = vnpu::pack(&cluster, &jobs, vnpu::SEARCH_STEPS);
        assert_eq!((plan.score(), plan.proven_optimal), (best, true));
        assert_legal(&plan, &cluster, &jobs);
        assert_legal(&vnpu::volcano(&cluster, &jobs), &cluster, &jobs);
    }
}

#[test]
fn ten_thousand_jobs_on_a_thousand_nodes() {
    let (cluster, jobs) = files((0..10_000).map(|job| job % 9), (0..1000).map(|node| (8, node % 7)));
    let predicted = vnpu::volcano(&cluster, &jobs);
    let (packed, hurried) = (vnpu::pack(&cluster, &jobs, vnpu::SEARCH_STEPS), vnpu::pack(&cluster, &jobs, 0));
    assert!(packed.proven_optimal && packed.score() < predicted.score() && hurried.score() <= predicted.score());
    assert!(!hurried.proven_optimal || hurried.score() == packed.score());
    [predicted, packed, hurried].iter().for_each(|plan| assert_legal(plan, &cluster, &jobs));
}
