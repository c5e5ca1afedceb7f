//! Topology files, faults, presets and `tacos topo`.

use crate::{Sandbox, tacos};

#[test]
fn topo_lists_and_describes() {
    let list = tacos("topo").ok();
    assert!(list.contains("dgx1") && list.contains("two-groups"), "{list}");
    assert_eq!(tacos("topo --format json").json()["presets"][0]["npus"], 12);
    let words = tacos("topo Mesh-4x3 --fail-npu 5").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        "NPUs 12 Failed NPUs 5 Faults NPU 5, down Switches 0",
        "2 to 3 out",
        "Diameter 5 links",
        "NPU-NPU 26 50 GiB/s 500 ns",
    ] {
        assert!(words.contains(phrase), "{words}");
    }
    assert!(tacos("topo ring-8 --fail-link 0-1 --fail-link 1-2").ok().contains("cannot reach"));
}

#[test]
fn topo_converts() {
    let sandbox = Sandbox::new();
    sandbox.run("topo a100-2x8 --slow-link 0-sw0=0.3 -o slow.toml").ok();
    let json = sandbox.run_with_stdin("topo - --format json", sandbox.read("slow.toml")).json();
    assert_eq!((json["npus"].as_u64(), json["links"][0]["bytes_per_second"].as_f64()), (Some(16), Some(90e9)));
    assert_eq!(sandbox.run("topo slow.toml --format csv").ok().lines().nth(1), Some("0,0,16,90000000000,0.35,16"));
    sandbox.run("topo slow.toml -o slow.toml").fails(2, &["overwrite"]);
    sandbox
        .write("odd.toml", "npus = 1\nswitches = ['a\"];\\']\nlink = [{from = 0, to = 1, bandwidth = 1, latency = 1}]");
    let run = sandbox.run("topo odd.toml --format dot");
    assert!(run.stderr.contains("odd.toml:3: a bandwidth without a unit"), "{}", run.stderr);
    assert!(run.stdout.contains(r#"label="a\"];\\"];"#) && run.stdout.contains("0 -> 1 ["), "{}", run.stdout);
}

#[test]
fn a_file_wins_over_a_preset_and_mistakes_exit_with_2() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.write("dgx1", "npus = 3").run("topo dgx1 --format json").json()["npus"], 3);
    tacos("topo mesh-4x4").fails(2, &["\"mesh-4x3\""]);
    tacos("topo .").fails(2, &["directory"]);
    tacos("topo --format dot").fails(2, &["no topology"]);
    tacos("topo mesh-4x3 --fail-link 0-5").fails(2, &["--fail-link 0-5", "0 has links to 1, 4"]);
    tacos("topo mesh-4x3 --fail-npu 12").fails(2, &["0 to 11"]);
    tacos("topo mesh-4x3 --fail-npu -1").fails(2, &["from 0 up"]);
    for share in ["", "=0", "=2", "=nan"] {
        tacos(&format!("topo mesh-4x3 --slow-link 0-1{share}")).fails(2, &["halves a link"]);
    }
}
