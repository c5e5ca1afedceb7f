//! `tacos place` for TPU slices: the catalogue, the bundles, the emitted files and inventories.

use crate::{Run, Sandbox, tacos};
use serde_json::{Value, json};
use yaml_rust2::{Yaml, YamlLoader};

const AWKWARD: &str = "a\"b'\n# c: {d}\\ \u{2028}é";

fn plan(flags: &str) -> Value {
    tacos(&format!("place {flags} --collective all-gather --size 1MiB --chunks 1 --format json")).json()
}

fn column(plan: &Value, list: &str, key: &str) -> Value {
    plan[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// Runs `line` with one more flag, whose value may hold spaces.
fn with(line: &str, flag: &str, value: &str) -> Run {
    Sandbox::new().command(line).args([flag, value]).output().unwrap().into()
}

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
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
    let ranking = plan("--chips 256 --version v4");
    let time = |key: &str| ranking["shapes"][0]["collectives"][0][key].as_f64().unwrap();
    assert!(time("lower_bound_us") <= time("simulated_us"));
    let shapes = column(&ranking, "shapes", "topology");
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
        ("--pod-type v5p-4x4x6", "nearest shapes"),
        ("--pod-type v5p-4x4x8 --topology 8x4x4", "leave one of the two out"),
        ("--pod-type v6e-16 --emit gke --cpu 0", "500m"),
        ("--pod-type v6e-16 --emit gke --memory 64", "200Gi"),
        ("--pod-type v6e-16 --emit gke --namespace Team_A", "lower-case"),
        ("--pod-type v6e-16 --emit gke --queue a..b", "lower-case"),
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
fn a_pod_type_may_spell_its_shape_as_xpk_does() {
    for (name, shape, hosts) in [("v4-2x4x4", "2x4x4", 8), ("tpu7x-2x2x1", "2x2x1", 1), ("V5litepod-4X4", "4x4", 4)] {
        let plan = plan(&format!("--pod-type {name}"));
        assert_eq!((&plan["topology"], &plan["hosts"]), (&json!(shape), &json!(hosts)));
    }
}

#[test]
fn bundles_smaller_than_a_host_draw_a_warning() {
    let warnings = plan("--pod-type v4-8 --resources-per-bundle TPU=2")["warnings"].to_string();
    assert!(["isolates", "MEGASCALE_PORT", "TPU=4"].iter().all(|word| warnings.contains(word)), "{warnings}");
    assert_eq!(plan("--pod-type v4-8 --resources-per-bundle TPU=4")["warnings"], json!([]));
}

#[test]
fn a_flag_that_changes_nothing_draws_one_note() {
    for (line, idle) in [
        ("--pod-type v4-4x4x8 --emit gke", "--twisted;--latency 2us;--size 1MB;--all;--tpu-resource-per-chip 2"),
        ("--pod-type v4-32 --emit kuberay", "--wraparound z;--resources-per-bundle CPU=3;--seed 1;--max-moves 9"),
        ("--pod-type v4-16 --num-slices 2 --emit ray", "--dcn-latency 1us;--dcn-bandwidth 1GB/s;--image i;--cpu 2"),
        ("--pod-type v4-16 --emit topology", "--name n;--chips-per-vm 2;--effort quick;--gke-accelerator x"),
        ("--pod-type v4-16 --format csv", "--bandwidth 1GB/s;--collective reduce;--chunks 2;--threads 1;--all"),
        ("--pod-type v4-8 --chunks 1", "--all;--command c;--memory 1Gi;--namespace n;--queue q;--wraparound x"),
        ("--pod-type v4-8 --chunks 1 --schedule --format json", "--npu 0;--chunk 0;--all"),
        ("--pod-type v4-8 --chunks 1 -o -", "--name n;--format json;--mesh a=4"),
        ("--pod-type v4-256 --chunks 1", "--name n;--resources-per-bundle CPU=2"),
    ] {
        let notes = tacos(&format!("place {line} {}", idle.replace(';', " "))).fails(0, &[]).stderr;
        for flag in idle.split(';').map(|flag| flag.split(' ').next().unwrap()) {
            assert_eq!(notes.matches(&format!("{flag} changes nothing: ")).count(), 1, "{flag} in {line}: {notes}");
        }
        assert_eq!(notes.matches("changes nothing").count(), idle.split(';').count(), "{line}: {notes}");
    }
}

#[test]
fn manifests_take_only_names_that_their_controller_takes() {
    for (flags, longest) in [
        ("v6e-16 --emit gke", 47),
        ("v6e-64 --num-slices 11 --emit gke", 45),
        ("v6e-16 --emit kuberay", 53),
        ("v6e-16 --emit kuberay --command true", 47),
    ] {
        let named = |name: &str| with(&format!("place --pod-type {flags}"), "--name", name);
        assert_eq!(yaml(&named(&"n".repeat(longest)).ok())["metadata"]["name"].as_str().unwrap().len(), longest);
        named(&"n".repeat(longest + 1)).fails(2, &["--name", &format!("takes {longest}")]);
        for name in ["3d-model", "Model", "model-", "a.b", AWKWARD] {
            assert_eq!(named(name).fails(2, &["--name", "a letter first"]).stdout, "");
        }
    }
}

#[test]
fn manifests_carry_the_job_its_size_and_its_queue() {
    let line = "place --pod-type v7x-16 --num-slices 2 --cpu 1.5 --memory 96GiB --namespace lab --queue night";
    let command = format!("echo $$ && {AWKWARD}");
    let emit = |flags: &str| yaml(&with(&format!("{line} {flags}"), "--command", &command).ok());
    let (set, job) = (emit("--emit gke"), emit("--emit kuberay --tpu-resource-per-chip 2"));
    let cluster = &job["spec"]["rayClusterSpec"];
    let group = &cluster["workerGroupSpecs"][0];
    let pods = [&set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"], &group["template"]["spec"]];
    for (object, pod) in [&set, &job].into_iter().zip(pods) {
        assert_eq!(object["metadata"]["namespace"].as_str(), Some("lab"));
        assert_eq!(object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].as_str(), Some("night"));
        assert_eq!(pod["hostNetwork"].as_bool(), Some(true));
        assert_eq!(pod["dnsPolicy"].as_str(), Some("ClusterFirstWithHostNet"));
        assert_eq!(pod["tolerations"][0]["key"].as_str(), Some("google.com/tpu"));
        let (container, size) = (&pod["containers"][0], yaml("{google.com/tpu: 4, cpu: 1500m, memory: 96Gi}"));
        assert_eq!((&container["resources"]["requests"], &container["resources"]["limits"]), (&size, &size));
        assert!(container["env"].as_vec().unwrap().contains(&yaml("{name: MEGASCALE_NUM_SLICES, value: '2'}")));
    }
    assert_eq!(pods[0]["containers"][0]["command"][2].as_str(), Some(&*format!("echo $$$$ && {AWKWARD}")));
    assert_eq!((job["kind"].as_str(), job["spec"]["entrypoint"].as_str()), (Some("RayJob"), Some(&*command)));
    assert_eq!(group["rayStartParams"]["resources"].as_str(), Some("'{\"TPU\": 8}'"));
    let head = &cluster["headGroupSpec"]["template"]["spec"]["containers"][0];
    assert_eq!(head["resources"]["requests"], yaml("{cpu: '2', memory: 8Gi}"));
    assert!(!tacos("place --pod-type v7x-16 --emit gke").ok().contains("hostNetwork"));
}

#[test]
fn manifests_parse_and_count_slices_and_hosts_apart() {
    let set = yaml(&with("place --pod-type v5e-16 --num-slices 3 --emit gke", "--image", AWKWARD).ok());
    let jobs = &set["spec"]["replicatedJobs"][0];
    let job = &jobs["template"]["spec"];
    assert_eq!((jobs["replicas"].as_i64(), job["completions"].as_i64()), (Some(3), Some(4)));
    let pod = &job["template"]["spec"];
    assert_eq!(pod["nodeSelector"]["cloud.google.com/gke-tpu-accelerator"].as_str(), Some("tpu-v5-lite-podslice"));
    assert_eq!(pod["containers"][0]["resources"]["limits"]["google.com/tpu"].as_i64(), Some(4));
    assert_eq!(pod["containers"][0]["image"].as_str(), Some(AWKWARD));
    assert_eq!(pod["containers"][0]["env"][2]["value"].as_str(), Some("3"));

    let cluster = yaml(&tacos("place --pod-type tpu7x-32 --emit kuberay").ok());
    let group = &cluster["spec"]["workerGroupSpecs"][0];
    assert_eq!((group["replicas"].as_i64(), group["numOfHosts"].as_i64()), (Some(1), Some(4)));
}

/// Runs the script against a stand-in for Ray, and returns the placement groups that it made and removed.
fn run_script(kind: &str, flags: &str, mut cluster: Value) -> Value {
    let (accelerator, shape) = if kind == "v4-16" { ("TPU-V4", "2x2x2") } else { ("TPU-V6E", "2x4") };
    cluster["head"] = format!("TPU-{kind}-head").into();
    cluster["labels"] = json!({
        "ray.io/accelerator-type": accelerator,
        "ray.io/tpu-topology": shape,
        "ray.io/tpu-pod-type": kind,
    });
    let sandbox = Sandbox::new();
    sandbox.write("job.py", with(&format!("place --pod-type {kind} {flags} --emit ray"), "--name", AWKWARD).ok());
    let mut python = std::process::Command::new("python3");
    python.arg(crate::repo_path("tests/fixtures/fake_ray.py")).arg(sandbox.path("job.py")).arg(cluster.to_string());
    Run::from(python.output().expect("this test needs python3")).json()
}

#[test]
fn the_ray_script_takes_only_whole_idle_slices() {
    let slices = json!({"a": [0, 0], "b": [4, 2], "c": [4], "d": [4, 4]});
    let taken = |run: &Value| {
        assert_eq!(run.get("error"), Some(&Value::Null));
        let workers = run["groups"].as_array().unwrap().last().unwrap();
        column(workers, "bundle_label_selector", "ray.io/tpu-slice-name")
    };
    assert_eq!(taken(&run_script("v4-16", "", json!({"tpu": 4, "slices": slices}))), json!(["d", "d"]));
    for name in ["a", "new"] {
        let mut later = slices.clone();
        later[name] = json!([4, 4]);
        let run = run_script("v4-16", "--num-slices 2", json!({"tpu": 4, "slices": slices, "later": later}));
        assert_eq!(taken(&run), json!(["d", "d", name, name]));
    }
    let short = run_script("v4-16", "--num-slices 2", json!({"tpu": 4, "slices": slices}));
    assert!(short["error"].as_str().unwrap().starts_with("1 of 2 idle v4-16 slices"), "{short}");
    assert_eq!(short["events"], json!(["+0", "+1", "-0", "-1"]));
}

#[test]
fn the_ray_script_avoids_the_three_traps() {
    let run =
        run_script("v4-16", "--num-slices 2", json!({"tpu": 4, "slices": {"slice-0": [4, 4], "slice-1": [4, 4]}}));
    assert_eq!(run["groups"][0]["bundle_label_selector"][0]["ray.io/tpu-topology"], "2x2x2");
    assert_eq!(run["groups"][2]["name"], AWKWARD);
    let last = &run["groups"][2]["bundle_label_selector"][3];
    assert_eq!(*last, json!({"ray.io/tpu-slice-name": "slice-1", "ray.io/tpu-worker-id": "1"}));
    assert_eq!(run["events"], json!(["+0", "+1", "+2", "-0", "-1", "-2"]));
    assert_eq!(run["last_slice_id"], "1");

    let selector = json!([{"ray.io/accelerator-type": "TPU-V6E", "ray.io/tpu-topology": "2x4"}]);
    assert_eq!(
        run_script("v6e-8", "", json!({"tpu": 8, "slices": {"s": [8]}}))["groups"][0]["bundle_label_selector"],
        selector
    );
    let two_vms = run_script("v6e-8", "", json!({"tpu": 4, "slices": {"s": [4, 4]}}));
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

/// A node of the pool that its name's first letter names.
fn gke_node(name: &str, kind: &str, shape: &str, working: u32, taint: (&str, &str)) -> Value {
    let labels = json!({
        "cloud.google.com/gke-tpu-accelerator": kind,
        "cloud.google.com/gke-tpu-topology": shape,
        "cloud.google.com/gke-nodepool": &name[..1],
    });
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "google.com/tpu", "effect": "NoSchedule"}, {"key": taint.0, "effect": taint.1}]},
        "status": {"allocatable": {"google.com/tpu": working.to_string()}},
    })
}

#[test]
fn gke_nodes_that_are_tainted_broken_or_unknown_are_passed_over() {
    let soft = ("spare", "PreferNoSchedule");
    let node = |name, working, taint| gke_node(name, "tpu7x", "2x2x2", working, taint);
    let list = json!({"items": [
        node("k0", 4, soft), node("k1", 4, ("repair", "NoExecute")),
        node("l0", 2, soft), node("l1", 4, soft),
        node("m0", 4, soft), node("m1", 4, soft),
        gke_node("n0", "tpu-v9-slice", "2x2", 4, soft),
        gke_node("o0", "tpu7x", "2x2x1", 2, soft), gke_node("o1", "tpu7x", "2x2x1", 3, soft),
    ]})
    .to_string();
    for flags in ["--emit gke", "--emit kuberay --tpu-resource-per-chip 2"] {
        let run = reserve(&list, &format!("--pod-type v7x-16 {flags}")).fails(0, &["skipped", "n0", "tpu-v9-slice"]);
        assert!(run.stdout.contains("values: [\"m\"]") && !run.stderr.contains("not pinned"), "{run:?}");
    }
    reserve(&list, "--pod-type v7x-16 --num-slices 2")
        .fails(1, &["\"k1\" has the taint \"repair\"", "slice \"l\": \"l0\" has 2 of 4 chips\n"]);
    reserve(&list, "--pod-type v7x-8").fails(1, &["\"o0\" has 2 of 4 chips\n", "\"o1\" has 3 of 4 chips\n"]);
    reserve(&list, "--pod-type v7x-16 --emit ray").fails(0, &["not pinned", "ray.io/tpu-slice-name"]);
}

#[test]
fn a_file_is_pinned_where_the_inventory_has_its_label() {
    let hosts = |rest| [host("s", 0, rest), host("s", 1, rest)].concat();
    let loose = reserve(&hosts(""), "--pod-type v4-16 --emit gke").fails(0, &["not pinned", "gke-nodepool"]);
    assert!(!loose.stdout.contains("affinity"));
    let both = hosts("labels = { 'cloud.google.com/gke-nodepool' = 'p' }");
    for (target, pin) in [("gke", "values: [\"p\"]"), ("kuberay", "values: [\"p\"]"), ("ray", "NAMES = [\"s\"]")] {
        let run = reserve(&both, &format!("--pod-type v4-16 --emit {target}"));
        assert!(run.stdout.contains(pin) && !run.stderr.contains("not pinned"), "{run:?}");
    }
    let by_address = "[[host]]\nname = '10.1.2.3'\npod_type = 'v4-8'";
    reserve(by_address, "--pod-type v4-8 --emit gke").fails(0, &["not pinned", "kubernetes.io/hostname"]);
}
