//! Rounds for PyTorch and JAX. tests/python runs them.

use crate::{Sandbox, tacos};

#[test]
fn a_ring_takes_a_round_for_each_step_and_pays_for_each() {
    let sandbox = Sandbox::new();
    let links =
        "{from = 0, to = 1, duplex = false}, {from = 1, to = 2, duplex = false}, {from = 2, to = 0, duplex = false}";
    sandbox.write("ring.toml", format!("npus = 3\nbandwidth = '1 GB/s'\nlatency = '1 us'\nlink = [{links}]"));
    let line = "synth ring.toml all-reduce --size 3MB --for jax --round-cost 10us -o s.json --format json";
    assert_eq!(sandbox.run(line).fails(0, &["4 rounds"]).json()["time_us"], 4.0 * (1000.0 + 1.0 + 10.0));
    let file = sandbox.run("export s.json --to rounds -o -").json();
    assert_eq!((file["time_us"].as_f64(), file["rounds"].as_array().map(Vec::len)), (Some(4044.0), Some(4)));
    assert!(file["rounds"][0].as_array().unwrap().iter().all(|message| message["copies"] == serde_json::json!([])));
}

#[test]
fn the_exported_rounds_are_those_that_were_reported() {
    let sandbox = Sandbox::new();
    let search =
        sandbox.run("synth mesh-4x3 all-reduce --size 8MiB --for torch --round-cost 1ms -o s.json --format json");
    let rounds = |arguments: &str| sandbox.run(&format!("export {arguments} --to rounds -o -")).json();
    let file = rounds("s.json");
    let count = format!("of {} rounds", file["rounds"].as_array().unwrap().len());
    assert_eq!(search.fails(0, &[&count]).json()["time_us"], file["time_us"]);
    sandbox.run("sim s.json -o again.json").ok();
    assert_eq!(rounds("again.json"), file);

    let cheap = rounds("s.json --round-cost 2us");
    assert_ne!(cheap["rounds"], file["rounds"]);
    sandbox.write("plain.json", sandbox.read("s.json").replace("\"round_cost_us\": 1000,", ""));
    assert_eq!(rounds("plain.json"), cheap);
}

#[test]
fn rounds_lose_little_on_an_irregular_fabric() {
    let time = |flags| tacos(&format!("synth mesh-4x3 all-reduce --size 96MiB --format json {flags}")).json();
    let [free, rounds] = ["", "--for torch"].map(|flags| time(flags)["time_us"].as_f64().unwrap());
    assert!(rounds <= 1.15 * free, "{rounds} against {free}");
}

#[test]
fn what_has_no_process_is_refused_and_searched_around() {
    let sandbox = Sandbox::new();
    for (job, cause) in [("dgx-h100 all-reduce", "switch"), ("dgx1 --ranks 0-3 --fail-link 0-1", "NPU")] {
        sandbox.run(&format!("synth {job} --effort quick -o s.json")).ok();
        sandbox.run("export s.json --to rounds -o r.json").fails(2, &["s.json", cause, "no process", "--for torch"]);
        sandbox.run(&format!("synth {job} --effort quick --chunks 2 --for torch -o s.json")).ok();
        sandbox.run("export s.json --to rounds -o r.json").ok();
    }
    tacos("synth dgx1 broadcast --for torch").fails(2, &["not broadcast"]);
    tacos("synth dgx1 two-groups --for torch").fails(2, &["2 groups"]);
    tacos("synth ring-8 --round-cost 1us").fails(0, &["--round-cost changes nothing"]);
}
