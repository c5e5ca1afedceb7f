//! The interpreter of MSCCL and RCCL XML, on small programs written for these tests.

use crate::Sandbox;
use crate::common::interpreter::{SWAP, fused_ring, pair};

#[test]
fn the_commands_know_xml_by_its_content() {
    let (sandbox, ring) = (Sandbox::new(), fused_ring());
    sandbox.write("ring", &ring).write("cut", &ring[..ring.find("type=\"rrs\"").unwrap()]);
    sandbox.write("twice", pair(1, &format!("{SWAP}, {SWAP}")));
    assert_eq!(sandbox.run_with_stdin("verify - --format json", ring).json()["transfers"], 12);
    sandbox.run("verify cut").fails(2, &["cut:5:"]);
    assert!(sandbox.run("verify twice --format json").fails(1, &["twice:", "reduces"]).stdout.contains("\"data\""));

    let sim = "sim ring --topology mesh-4x3 --size 3MiB";
    let timed = sandbox.run(&format!("{sim} --ranks 0-2 --format json")).json();
    sandbox.run("synth mesh-4x3 --chunks 1 -o s.json").ok();
    let usual = sandbox.run("sim s.json --format json").json();
    assert!(usual.as_object().unwrap().keys().all(|key| timed.get(key).is_some()), "{timed}");
    sandbox.run(&format!("{sim} --ranks 0-2 --max-time 1us")).fails(1, &["--max-time"]);
    sandbox.run(&format!("{sim} --ranks 0-2 -o x")).fails(2, &["--output"]);
    sandbox.run(sim).fails(2, &["3 ranks", "--ranks"]);
    sandbox.run("sim ring").fails(2, &["--topology", "--size"]);
    sandbox.run("sim s.json --size 1MiB").fails(2, &["--size is for XML"]);
    sandbox.run("sim s.json --gpu a100").fails(2, &["--gpu", "--topology"]);
    sandbox.run("sim s.json --nodes 2 --nic 400Gbps").fails(2, &["--nodes", "--topology"]);
}
