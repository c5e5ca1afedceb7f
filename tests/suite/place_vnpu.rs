//! `tacos place vnpu`.

use crate::{Run, Sandbox, tacos};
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
        let spot = |pod: usize| ["node", "template"].map(|key| report["placements"][pod][key].as_str().unwrap());
        assert_eq!([spot(0), spot(1)], [["b4", "vir05_1c_8g"], ["b3", "vir05_1c_16g"]]);
        assert!(report["assumptions"][0].as_str().unwrap().contains("one template table"));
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
fn every_910b_and_a3_has_six_ai_cpus() {
    for chip in ["910B1", "910B2", "910B2C", "910B3", "910B4", "910B4-1", "A3-24", "A3-20"] {
        let run =
            place("job = [{memory_gb = 1}]", &format!("node = [{{chip = '{chip}', chips = 2}}]"), "--format json");
        assert_eq!(run.stderr, "");
        assert_eq!(run.json()["leftover"][1]["ai_cpus"], 6);
    }
    let jobs = "job = [{cores = 10, dvpp = 'no'}, {cores = 10, dvpp = 'yes'}]";
    for policy in ["--policy volcano", "--policy pack"] {
        place(jobs, "node = [{chip = '910B4', chips = 1}]", policy).fails(1, &["1 pod left pending", "AI CPUs"]);
    }
}

#[test]
fn labels_that_volcano_rejects_are_left_out() {
    for (chip, cores, level, dvpp, kept) in [
        ("910B2", 6, "high", "null", false),
        ("A3-20", 40, "low", "no", false),
        ("910B4", 5, "high", "null", false),
        ("910B4-1", 10, "high", "null", false),
        ("910B4", 10, "high", "yes", true),
        ("310P", 8, "high", "yes", true),
    ] {
        let one = tacos(&format!("place vnpu --chip {chip} --cores {cores} --level {level} --dvpp {dvpp} --emit k8s"));
        let jobs = format!("job = [{{cores = {cores}, level = '{level}', dvpp = '{dvpp}'}}]");
        for run in [one, place(&jobs, &format!("node = [{{chip = '{chip}', chips = 2}}]"), "--emit k8s")] {
            assert_eq!(run.stderr.contains("Volcano rejects"), !kept, "{chip}: {}", run.stderr);
            let manifest = run.ok();
            assert_eq!(["vnpu-level", "vnpu-dvpp"].map(|label| manifest.contains(label)), [kept; 2], "{manifest}");
        }
    }
}

#[test]
fn a_request_by_memory_gets_the_smallest_template_that_has_it() {
    for (flags, template, memory_gb, whole_chips) in [
        ("--chip 910B3 --memory-gb 9", Some("vir05_1c_16g"), Some(16.0), 0),
        ("--chip 910B4 --memory-gb 9", Some("vir10_3c_16g"), Some(16.0), 0),
        ("--chip 910B2 --memory-gb 8", Some("vir06_1c_16g"), Some(16.0), 0),
        ("--chip 910B4 --memory-gb 2 --dvpp yes", Some("vir10_4c_16g_m"), Some(16.0), 0),
        ("--chip 910B4 --memory-gb 33", None, None, 2),
        ("--memory-gb 4", Some("vir02_1c"), Some(6.0), 0),
        ("--chip 910B3 --cores 10 --memory-gb 20", Some("vir10_3c_32g"), Some(32.0), 0),
        ("--cores 2 --memory-gb 48", Some("vir02_1c"), Some(12.0), 0),
        ("--chip Ascend910C --cores 10", Some("vir10_3c_32g"), Some(32.0), 0),
        ("--chip 910c --cores 12", Some("vir12_3c_32g"), Some(32.0), 0),
    ] {
        let answer = tacos(&format!("place vnpu {flags} --format json")).json();
        assert_eq!((answer["template"].as_str(), answer["memory_gb"].as_f64()), (template, memory_gb), "{flags}");
        assert_eq!(answer["whole_chips"], whole_chips, "{flags}");
    }
    let run = place("job = [{memory_gb = 20, chip = '910C'}]", "node = [{chip = '910C', chips = 1}]", "");
    assert!(run.stderr.contains("assuming A3-24") && run.ok().contains("vir12_3c_32g"));
    place("job = [{memory_gb = 3, cores = 1}]", ONE_CHIP, "").fails(2, &["j.toml:1:", "keep one"]);
}

#[test]
fn deployments_carry_what_a_cluster_asks_for() {
    let flags = "--image serve:2 --cpu 500m --memory 8Gi --namespace team --queue night --host-arch aarch64";
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&format!("place vnpu --cores 2 --emit k8s --fault-scheduling off {flags}"));
    let run = Run::from(command.args(["--command", "serve --id \"$(hostname)\" # $HOME"]).output().unwrap());
    assert_eq!(run.stderr, "");
    let manifest = &YamlLoader::load_from_str(&run.ok()).unwrap()[0];
    let pod = &manifest["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    for (value, expected) in [
        (&manifest["metadata"]["namespace"], "team"),
        (&pod["metadata"]["labels"]["fault-scheduling"], "off"),
        (&pod["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"], "night"),
        (&pod["spec"]["nodeSelector"]["host-arch"], "huawei-arm"),
        (&container["image"], "serve:2"),
        (&container["command"][2], "serve --id \"$$(hostname)\" # $HOME"),
        (&container["resources"]["requests"]["cpu"], "500m"),
        (&container["resources"]["limits"]["memory"], "8Gi"),
    ] {
        assert_eq!(value.as_str(), Some(expected));
    }
    for flag in ["--cpu many", "--memory 8", "--namespace a.b", "--queue Night", "--host-arch mips"] {
        tacos(&format!("place vnpu --cores 2 --emit k8s {flag}")).fails(2, &[flag.split(' ').next().unwrap()]);
    }
}

#[test]
fn flags_that_change_nothing_draw_a_note() {
    let check = |run: Run, flags: &str| {
        let flag = flags.split(' ').next().unwrap();
        assert!(run.stderr.contains(&format!("{flag} changes nothing: ")), "{flags}: {}", run.stderr);
        run.ok();
    };
    for flags in [
        "--ai-cpus 8 --cores 5 --chip 910B3",
        "--policy pack --memory-gb 3",
        "--level high --cores 1",
        "--dvpp yes --cores 8",
        "--memory-gb 20 --cores 5 --chip 910B3",
        "--memory-gb 48 --cores 2 --emit k8s",
        "--ring-controller x --cores 2 --emit k8s",
        "--cpu 2 --cores 2",
    ] {
        check(tacos(&format!("place vnpu {flags}")), flags);
    }
    for flags in ["--search-steps 5", "--ai-cpus 8", "--shared-dvpp", "--queue q", "--image b --emit k8s"] {
        check(place("job = [{cores = 1, image = 'a'}]", ONE_CHIP, flags), flags);
    }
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
