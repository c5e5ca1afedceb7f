//! `tacos place vnpu`.

use crate::{Run, Sandbox, tacos};
use proptest::prelude::*;
use std::collections::BTreeSet;
use tacos::input::Source;
use tacos::place::vnpu::{self, Assumptions, Cluster, Job, KINDS, Load, Names, Plan, Score, Shape};
use yaml_rust2::YamlLoader;

const CLUSTER: &str = include_str!("../fixtures/vnpu/cluster.toml");
const JOBS: &str = include_str!("../fixtures/vnpu/jobs.toml");
const ONE_CHIP: &str = "node = [{chip = '310P', chips = 1}]";

fn place(jobs: &str, cluster: &str, flags: &str) -> Run {
    Sandbox::new()
        .write("j.toml", jobs)
        .write("c.toml", cluster)
        .run(&format!("place vnpu j.toml --cluster c.toml {flags}"))
}

fn read(jobs: &str, cluster: &str) -> (Cluster, Vec<Job>) {
    let cluster = vnpu::read_cluster(&Source::new("c", cluster), Assumptions::default(), Names::Any).unwrap();
    let (jobs, _) = vnpu::read_jobs(&Source::new("j", jobs), &cluster, Names::Any).unwrap();
    (cluster, jobs)
}

#[test]
fn every_row_of_the_template_table() {
    for (request, levels, template, degraded) in [
        ("1 --dvpp null", "low high other", Some("vir01"), None),
        ("2", "low other", Some("vir02_1c"), None),
        ("2", "high", Some("vir02"), Some("vir02_1c")),
        ("4 --dvpp yes", "low high other", Some("vir04_4c_dvpp"), None),
        ("4 --dvpp no", "low high other", Some("vir04_3c_ndvpp"), None),
        ("4", "low other", Some("vir04_3c"), None),
        ("4", "high", Some("vir04"), Some("vir04_3c")),
        ("16 --dvpp yes", "low high", None, None),
        ("12 --chip Ascend910b2", "high", Some("vir12_3c_32g"), None),
        ("10 --chip 910B4 --dvpp yes", "low", Some("vir10_4c_16g_m"), None),
    ] {
        for level in levels.split(' ') {
            let answer = tacos(&format!("place vnpu --cores {request} --level {level} --format json")).json();
            assert_eq!(
                (answer["template"].as_str(), answer["degrades_to"].as_str()),
                (template, degraded),
                "{request}"
            );
        }
    }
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
    let (mut legal, mut maximal, mut open) = (BTreeSet::new(), 0, vec![([0; 7], Load::IDLE)]);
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

/// Tries every seat for every pod.
fn brute_force(cluster: &mut Cluster, pods: &[&Job], score: Score, best: &mut Score) {
    let chips_used = cluster.nodes.iter().flat_map(|node| &node.chips).filter(|load| load.cores > 0).count();
    let score = Score { chips_used, ..score };
    if score >= *best {
        return;
    }
    let [job, rest @ ..] = pods else { return *best = score };
    for (shape, index) in job.demand.shapes().flat_map(|shape| (0..3).map(move |index| (shape, index))) {
        let Some(node) = cluster.nodes.get(index).filter(|node| node.kind.name == job.kind).cloned() else { continue };
        for mask in 1u32..1 << node.chips.len() {
            let chips = (0..node.chips.len()).filter(|chip| mask >> chip & 1 == 1).collect::<Vec<_>>();
            if seat(&mut cluster.nodes[index], &chips, shape).is_some() {
                let degraded = score.degraded + usize::from(shape != job.demand.shape);
                brute_force(cluster, rest, Score { degraded, ..score }, best);
            }
            cluster.nodes[index].chips.clone_from(&node.chips);
        }
    }
    brute_force(cluster, rest, Score { pending: score.pending + 1, ..score }, best);
}

fn seat(node: &mut vnpu::Node, chips: &[usize], shape: Shape) -> Option<()> {
    for &chip in chips {
        node.chips[chip] = match shape {
            Shape::Part(template) if chips.len() == 1 => node.kind.add(node.chips[chip], template)?,
            Shape::Whole(count) if chips.len() == count as usize && node.chips[chip].cores == 0 => node.kind.full(),
            _ => return None,
        };
    }
    Some(())
}

fn assert_legal(plan: &Plan, cluster: &Cluster, jobs: &[Job]) {
    let mut nodes = cluster.nodes.clone();
    for (job, given) in plan.pods.iter().filter_map(|pod| Some((&jobs[pod.job], pod.seat.as_ref()?))) {
        assert_eq!(Some(given.shape), if given.degraded { job.demand.fallback } else { Some(job.demand.shape) });
        assert_eq!(nodes[given.node].kind.name, job.kind);
        seat(&mut nodes[given.node], &given.chips, given.shape).unwrap();
    }
    assert!(nodes.iter().zip(&plan.after.nodes).all(|(replayed, planned)| replayed.chips == planned.chips));
}

const REQUESTS: [&str; 9] =
    ["1", "2", "2, level = 'high'", "4", "4, level = 'high'", "4, dvpp = 'yes'", "4, dvpp = 'no'", "8", "16"];
const USED: [&str; 7] = ["", "", "'0-vir01'", "'0-vir04'", "'0-vir04_4c_dvpp'", "'0-vir02', '0-vir02'", "'0-whole'"];

fn files(requests: impl Iterator<Item = usize>, nodes: impl Iterator<Item = (u32, usize)>) -> (Cluster, Vec<Job>) {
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

#[test]
fn volcano_takes_the_fullest_node_that_need_not_degrade() {
    let cluster = "chip = '310P'\nnode = [{chips = 2}, {chips = 1}, {chips = 1, used = '0-vir04'}]";
    let report = place("job = [{cores = 4, level = 'high'}, {cores = 1}]", cluster, "--format json").json();
    assert_eq!((&report["placements"][0]["node"], &report["degraded"]), (&"node-1".into(), &0.into()));
    let table = place("job = [{cores = 2, level = 'high', replicas = 4}]", ONE_CHIP, "").ok();
    assert!(table.contains("vir02_1c  vir02\n") && table.contains("1 degraded"), "{table}");
}

#[test]
fn pending_pods_get_a_reason() {
    for (job, reason) in [
        ("cores = 1, replicas = 8", "AI CPUs"),
        ("cores = 4, replicas = 3", "AI Cores"),
        ("cores = 4, dvpp = true}, {cores = 2", "DVPP"),
        ("cores = 16", "2 whole"),
        ("cores = 5, chip = '910B3'", "no 910B3"),
    ] {
        for policy in ["volcano", "pack"] {
            let run = place(&format!("job = [{{{job}}}]"), ONE_CHIP, &format!("--policy {policy}"));
            assert!(run.fails(1, &["1 pod left pending", reason]).stdout.contains(reason));
        }
    }
}

#[test]
fn pods_land_on_their_own_kind_in_a_mixed_cluster() {
    let cluster = "node = [{name = 'b3', chip = '910B3', chips = 1}, {name = 'b4', chip = '910B4', chips = 1}]";
    let jobs = "job = [{cores = 5, chip = '910B4'}, {cores = 5, chip = '910B3'}]";
    for policy in ["volcano", "pack"] {
        let report = place(jobs, cluster, &format!("--policy {policy} --format json")).json();
        let seat = |pod: usize| ["node", "template"].map(|key| report["placements"][pod][key].as_str().unwrap());
        assert_eq!([seat(0), seat(1)], [["b4", "vir05_1c_8g"], ["b3", "vir05_1c_16g"]]);
        assert!(report["assumptions"][0].as_str().unwrap().contains("unconfirmed"));
    }
    let manifests = YamlLoader::load_from_str(&place(jobs, cluster, "--emit k8s").ok()).unwrap();
    let affinity = &manifests[0]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    assert_eq!(terms[0]["matchExpressions"][0]["values"][0].as_str(), Some("b4"));
    place("job = [{cores = 5}]", cluster, "").fails(2, &["both 910B3 and 910B4"]);
    let media = "job = [{cores = 10, dvpp = 'yes', replicas = 2}]";
    place(media, cluster, "--ai-cpus 8").fails(1, &["DVPP is taken"]);
    place(media, cluster, "--shared-dvpp").fails(1, &["free AI CPUs"]);
    place(media, cluster, "--ai-cpus 8 --shared-dvpp").ok();
}

#[test]
fn deployments_parse_and_text_stays_text() {
    let text = place(&format!("image = \"a\\\"\\nb: #\"\n{JOBS}"), CLUSTER, "--emit k8s --policy pack").ok();
    assert!(text.contains("-presetVirtualDevice=false") && text.contains("volcano-scheduler.conf"));
    let manifests = YamlLoader::load_from_str(&text).unwrap();
    assert_eq!((manifests.len(), manifests[0]["spec"]["replicas"].as_i64()), (3, Some(3)));
    let pod = &manifests[0]["spec"]["template"];
    for (label, value) in [("vnpu-dvpp", "null"), ("vnpu-level", "high"), ("ring-controller.atlas", "ascend-310P")] {
        assert_eq!(pod["metadata"]["labels"][label].as_str(), Some(value));
    }
    assert_eq!(pod["spec"]["schedulerName"].as_str(), Some("volcano"));
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"].as_str(), Some("a\"\nb: #"));
    assert_eq!(container["resources"]["limits"]["huawei.com/npu-core"].as_i64(), Some(2));

    let odd = "job = [{name = \"=a\\\"\\nb\", cores = 1}]";
    place(odd, ONE_CHIP, "--emit k8s").fails(2, &["j.toml:1", "Kubernetes forbids"]);
    assert_eq!(place(odd, ONE_CHIP, "--format json").json()["placements"][0]["job"], "=a\"\nb");
    assert!(place(odd, ONE_CHIP, "--format csv").ok().contains("\"'=a\"\"\nb\",0,node-0,310P,0,vir01,,"));
}

#[test]
fn bad_input_is_refused() {
    for (flags, phrase) in [
        ("--cores 3", "1, 2, 4 or a multiple of 8"),
        ("--cores 0", "1, 2, 4"),
        ("--cores 3 --chip 910B2", "6, 12"),
        ("--cores 1 --dvpp yes", "ask for 4 cores"),
        ("--cores 2 --dvpp no", "ask for 4 cores"),
        ("--cores 4 --dvpp maybe", "unknown dvpp"),
        ("--cores 4 --chip H100", "unknown chip kind"),
        ("--cores 4 --collective all-reduce", "does not support distributed jobs"),
        ("", "--cores"),
    ] {
        tacos(&format!("place vnpu {flags}")).fails(2, &[phrase]);
    }
    for (job, phrase) in [
        ("cores = 3", "no template"),
        ("cores = 1, replicas = 4000000000", "pods"),
        ("collective = 'x'", "distributed"),
    ] {
        place(&format!("job = [{{{job}}}]"), ONE_CHIP, "").fails(2, &["j.toml:1:", phrase]);
    }
    for (node, phrase) in [
        ("used = '1-vir01'", "no chip 1"),
        ("used = ['0-vir04', '0-vir04']", "does not fit"),
        ("count = 4000000000", "nodes"),
    ] {
        place(JOBS, &format!("node = [{{chip = '310P', chips = 1, {node}}}]"), "").fails(2, &["c.toml:1:", phrase]);
    }
}
