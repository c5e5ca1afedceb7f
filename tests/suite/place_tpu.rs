//! `tacos place` for TPU slices: the catalogue, the bundles, the emitted files and inventories.

use crate::{Run, Sandbox, tacos};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use tacos::place::tpu::{Network, Slice, Version};
use tacos::place::wiring::coordinates;
use yaml_rust2::{Yaml, YamlLoader};

const AWKWARD: &str = "a\"b'\n# c: {d}\\ \u{2028}é";

fn plan(flags: &str) -> Value {
    tacos(&format!("place {flags} --collective all-gather --size 1MiB --chunks 1 --format json")).json()
}

fn column(plan: &Value, list: &str, key: &str) -> Value {
    plan[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn slice(version: &str, shape: &str) -> Slice {
    Slice::new(version.parse().unwrap(), shape.parse().unwrap()).unwrap()
}

fn named(line: &str) -> String {
    Run::from(Sandbox::new().command(line).args(["--name", AWKWARD]).output().unwrap()).ok()
}

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
}

#[test]
fn the_rules_give_rays_shapes() {
    assert_eq!(Version::ALL.map(|version| version.ray_shapes().len()), [5, 8, 40, 8, 100, 8, 148]);
    for (version, shape, hosts, pod_type, accepted) in [
        ("v2", "4x4", 4, "v2-32", true),
        ("v3", "16x32", 128, "v3-1024", true),
        ("v4", "2x2x2", 2, "v4-16", true),
        ("TPU-V5E", "2x4", 1, "v5litepod-8", true),
        ("v5p", "16x16x24", 1536, "v5p-12288", true),
        ("Trillium", "4X4", 4, "v6e-16", true),
        ("tpuv6e", "1x1", 1, "v6e-1", true),
        ("tpu7x", "16x24x4", 384, "v7x-3072", true),
        ("v2", "2x2", 1, "v2-8", false),
        ("v4", "12x12x24", 864, "v4-6912", false),
        ("v5p", "16x20x28", 2240, "v5p-17920", false),
        ("v7x", "1x1x1", 1, "v7x-2", false),
    ] {
        let slice = slice(version, shape);
        assert_eq!((slice.hosts(), slice.ray_accepts()), (hosts, accepted), "{slice}");
        assert_eq!(slice.head_resource(), format!("TPU-{pod_type}-head"));
    }
}

#[test]
fn hosts_cover_each_chip_once() {
    for slice in Version::ALL.into_iter().flat_map(Slice::all).filter(|slice| slice.chips() <= 256) {
        for slice in [1, 2, 4, 8].into_iter().filter_map(|chips| slice.clone().in_vms_of(chips).ok()) {
            let mut chips: Vec<_> = (0..slice.hosts()).flat_map(|worker| slice.chips_of(worker)).collect();
            chips.sort();
            let all: BTreeSet<_> = (0..slice.chips()).map(|chip| coordinates(slice.shape().axes(), chip)).collect();
            assert!(chips.iter().eq(&all), "{slice}");
        }
    }
}

#[test]
fn only_full_axes_and_whole_cubes_wrap() {
    let wraps = |version, shape| Network::of(&slice(version, shape), false).unwrap().wraparound.value;
    assert_eq!(wraps("v6e", "4x4"), [false, false]);
    assert_eq!(wraps("v5e", "8x16"), [false, true]);
    assert_eq!(wraps("v4", "2x4x4"), [false; 3]);
    assert_eq!(wraps("v5p", "4x4x8"), [true; 3]);
}

#[test]
fn bundles_are_pinned_slice_by_slice() {
    let plan = plan("--pod-type v4-16 --num-slices 2 --resources-per-bundle tpu=2,CPU=0.5");
    assert_eq!(column(&plan, "bundles", "slice"), json!([0, 0, 0, 0, 1, 1, 1, 1]));
    assert_eq!(column(&plan, "bundles", "worker"), json!([0, 0, 1, 1, 0, 0, 1, 1]));
    let last = &plan["bundles"][7];
    assert_eq!(last["chips"], json!([[0, 1, 1], [1, 1, 1]]));
    assert_eq!(last["resources"], json!({"CPU": 0.5, "TPU": 2}));
    assert_eq!(last["env"]["MEGASCALE_SLICE_ID"], "1");
    assert_eq!(plan["heads"][1]["label_selector"]["ray.io/tpu-topology"], "2x2x2");
}

#[test]
fn a_2x4_is_one_vm_or_two() {
    let one = plan("--pod-type v6e-8");
    assert_eq!((&one["heads"], &one["bundles"][0]["env"]), (&json!([]), &json!({})));
    assert_eq!(one["bundles"][0]["label_selector"]["ray.io/accelerator-type"], "TPU-V6E");
    assert!(one["warnings"][0].as_str().unwrap().contains("--chips-per-vm 4"));
    let two = plan("--pod-type v6e-8 --chips-per-vm 4");
    assert_eq!(column(&two, "bundles", "resources"), json!([{"CPU": 1, "TPU": 4}, {"CPU": 1, "TPU": 4}]));
    assert!(two["slice_placement_group"].as_str().unwrap().contains("chips_per_vm=4"));
}

#[test]
fn several_shapes_are_ranked_and_never_guessed() {
    let shapes = column(&plan("--chips 256 --version v4"), "shapes", "topology");
    assert_eq!(shapes, json!(["4x8x8", "8x4x8", "8x8x4", "4x4x16"]));
    tacos("place --pod-type v7x-2048 --emit ray").fails(2, &["4x4x64", "4x8x32", "8x8x16", "--topology"]);
    tacos("place --topology 4x4x28 --version v5p --emit gke").fails(0, &["warning", "refuses"]);
}

#[test]
fn all_lists_the_bundles_and_only_the_transfers_asked_for() {
    let line = "place --pod-type v6e-32 --resources-per-bundle TPU=1 --collective all-gather --chunks 1";
    assert!(tacos(line).ok().contains("16 of 32 bundles"));
    let all = tacos(&format!("{line} --all")).ok();
    assert!(all.contains("(3,7)") && !all.contains("transfers"), "{all}");
    assert!(tacos(&format!("{line} --all --schedule")).ok().ends_with("\n992 transfers.\n"));
}

#[test]
fn bad_requests_name_the_fix() {
    for (flags, phrase) in [
        ("--topology 4x4 --version v5", "v5p"),
        ("--topology 4x2 --version v6e", "nearest shapes are 2x4"),
        ("--topology 4x4x1 --version v6e", "2 axes, and 4x4x1 has 3; the nearest shapes are 4x4"),
        ("--topology 4x0 --version v6e", "no shape"),
        ("--topology 4x4", "--version"),
        ("--pod-type v4-17", "v4-16"),
        ("--pod-type v6e-16 --topology 4x8", "v6e-32"),
        ("--chips 15 --version v6e", "4x4 (16 chips)"),
        ("--pod-type v6e-16 --chips-per-vm 3", "or 4"),
        ("--pod-type v6e-16 --resources-per-bundle TPU=8", "or 4"),
        ("--pod-type v6e-16 --resources-per-bundle CPU=nan", "amount"),
        ("--pod-type v6e-16 --wraparound z", "x,y"),
        ("--pod-type v4-128 --twisted", "4x4x8"),
        ("--pod-type v2-32 --emit gke", "--gke-accelerator"),
    ] {
        tacos(&format!("place {flags}")).fails(2, &[phrase]);
    }
}

#[test]
fn the_emitted_topology_reads_back_with_the_given_figures() {
    let text = tacos("place --pod-type v6e-16 --wraparound x --bandwidth 7GB/s --emit topology").ok();
    let topology = Sandbox::new().write("t.toml", text).run("topo t.toml --format json").json();
    assert_eq!(column(&topology, "links", "bytes_per_second"), json!(vec![7_000_000_000_u64; 2 * (16 + 12)]));
}

#[test]
fn manifests_parse_and_count_slices_and_hosts_apart() {
    let set = yaml(&named("place --pod-type v5e-16 --num-slices 3 --emit gke"));
    assert_eq!(set["metadata"]["name"].as_str(), Some(AWKWARD));
    let jobs = &set["spec"]["replicatedJobs"][0];
    let job = &jobs["template"]["spec"];
    assert_eq!((jobs["replicas"].as_i64(), job["completions"].as_i64()), (Some(3), Some(4)));
    let pod = &job["template"]["spec"];
    assert_eq!(pod["nodeSelector"]["cloud.google.com/gke-tpu-accelerator"].as_str(), Some("tpu-v5-lite-podslice"));
    assert_eq!(pod["containers"][0]["resources"]["limits"]["google.com/tpu"].as_i64(), Some(4));
    assert_eq!(pod["containers"][0]["env"][2]["value"].as_str(), Some("3"));

    let cluster = yaml(&named("place --pod-type tpu7x-32 --emit kuberay"));
    let group = &cluster["spec"]["workerGroupSpecs"][0];
    assert_eq!((group["replicas"].as_i64(), group["numOfHosts"].as_i64()), (Some(1), Some(4)));
}

/// Runs the script against a stand-in for Ray, and returns the placement groups that it made and removed.
fn run_script(flags: &str, tpu_per_node: u32) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("job.py", named(&format!("place {flags} --emit ray")));
    let mut python = std::process::Command::new("python3");
    python
        .arg(crate::repo_path("tests/fixtures/fake_ray.py"))
        .arg(sandbox.path("job.py"))
        .arg(tpu_per_node.to_string());
    Run::from(python.output().expect("this test needs python3")).json()
}

#[test]
fn the_ray_script_avoids_the_three_traps() {
    let run = run_script("--topology 2x2x2 --version v4 --num-slices 2", 4);
    assert_eq!(run["groups"][0]["bundle_label_selector"][0]["ray.io/tpu-topology"], "2x2x2");
    assert_eq!(run["groups"][2]["name"], AWKWARD);
    let last = &run["groups"][2]["bundle_label_selector"][3];
    assert_eq!(*last, json!({"ray.io/tpu-slice-name": "slice-1", "ray.io/tpu-worker-id": "1"}));
    assert_eq!(run["events"], json!(["+0", "+1", "+2", "-0", "-1", "-2"]));
    assert_eq!(run["last_slice_id"], "1");

    let selector = json!([{"ray.io/accelerator-type": "TPU-V6E", "ray.io/tpu-topology": "2x4"}]);
    assert_eq!(run_script("--pod-type v6e-8", 8)["groups"][0]["bundle_label_selector"], selector);
    let two_vms = run_script("--pod-type v6e-8", 4);
    assert_eq!(two_vms["groups"][1]["bundles"], json!([{"CPU": 1, "TPU": 4}, {"CPU": 1, "TPU": 4}]));
}

fn host(slice: &str, worker: u32, rest: &str) -> String {
    format!("[[host]]\nname = '{slice}{worker}'\npod_type = 'v4-16'\nslice = '{slice}'\nworker = {worker}\n{rest}\n")
}

fn reserve(inventory: &str, flags: &str) -> Run {
    Sandbox::new().write("hosts", inventory).run(&format!("place --inventory hosts {flags}"))
}

#[test]
fn only_whole_free_slices_are_reserved() {
    let labelled = "[[host]]\nname = 'c0'\n[host.labels]\n'ray.io/tpu-pod-type' = 'v4-16'\n\
                    'ray.io/tpu-slice-name' = 'c'\n'ray.io/tpu-worker-id' = 0\nzone = 'b'\n";
    let hosts = [host("a", 0, ""), host("a", 1, "busy = true"), host("b", 1, ""), host("c", 1, "")].concat() + labelled;
    let plan = reserve(&hosts, "--pod-type v4-16 --format json").json();
    assert_eq!(column(&plan, "bundles", "host"), json!(["c0", "c1"]));
    assert_eq!(plan["heads"][0]["label_selector"]["ray.io/tpu-slice-name"], "c");
    let short = reserve(&hosts, "--pod-type v4-16 --num-slices 2");
    assert_eq!(short.fails(1, &["1 missing", "busy: \"a1\"", "no worker 0"]).stdout, "");
    reserve(&hosts, "--pod-type v6e-16").fails(1, &["3 of v4 2x2x2"]);
    reserve(&host("a", 0, "").repeat(2), "--pod-type v4-16").fails(2, &["hosts:8", "twice"]);
    reserve(&host("a", 0, "bussy = true"), "--pod-type v4-16").fails(2, &["hosts:6", "busy"]);
    reserve(&host("a", 0, "labels = { ray.io = 1 }"), "--pod-type v4-16").fails(2, &["hosts:6", "keys in quotes"]);
    reserve(&hosts, "--pod-type v4-16 -o hosts").fails(2, &["would overwrite the input hosts"]);
}

#[test]
fn the_node_lists_of_ray_and_kubectl_are_inventories() {
    let ray_node = |(name, worker, state)| {
        let labels =
            json!({"ray.io/tpu-pod-type": "v6e-8", "ray.io/tpu-slice-name": "s", "ray.io/tpu-worker-id": worker});
        json!({"node_id": name, "node_name": name, "state": state, "resources_total": {"TPU": 4.0}, "labels": labels})
    };
    let nodes = json!([("old", "0", "DEAD"), ("b", "1", "ALIVE"), ("new", "0", "ALIVE")].map(ray_node));
    let plan = reserve(&nodes.to_string(), "--pod-type v6e-8 --format json").json();
    assert_eq!(column(&plan, "bundles", "host"), json!(["new", "b"]));

    let node = |name: &str| {
        let labels = json!({
            "cloud.google.com/gke-tpu-accelerator": "tpu-v4-podslice",
            "cloud.google.com/gke-tpu-topology": "2x2x2",
            "cloud.google.com/gke-nodepool": &name[..1],
        });
        json!({"kind": "Node", "metadata": {"name": name, "labels": labels}})
    };
    let containers = json!([{"resources": {"limits": {"google.com/tpu": "4"}}}]);
    let pod = json!({"kind": "Pod", "spec": {"nodeName": "p1", "containers": containers}});
    let list = json!({"items": [node("p0"), node("p1"), node("q0"), node("q1"), pod]}).to_string();
    let manifest = reserve(&list, "--pod-type v4-16 --emit gke").ok();
    assert!(manifest.contains("values: [\"q\"]") && !yaml(&manifest).is_badvalue(), "{manifest}");
}
