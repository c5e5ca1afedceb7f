//! Groups that share no link.

use crate::{Sandbox, tacos};

const RAILS: &str = "h100-1x8 --reducing-switches none --nodes 4 --nic 400Gbps --fabric rail --leaf-nodes 2 --effort quick --format json";

#[test]
fn groups_within_servers_take_the_time_of_one_server() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'all-reduce'\nsize = '96 MiB'\ngroups = ['0-7', '8-15', '16-23', '24-31']");
    let time = |line: &str| sandbox.run(line).json()["time_us"].as_f64().unwrap();
    let alone = time("synth h100-1x8 all-reduce --reducing-switches none --size 96MiB --effort quick --format json");
    assert_eq!(time(&format!("synth {RAILS} c.toml --engine groups")), alone);
    assert!(time(&format!("synth {RAILS} c.toml")) <= 1.02 * alone);
}

#[test]
fn a_part_keeps_its_reducing_switches() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'all-reduce'\nsize = '96 MiB'\ngroups = ['0-7', '8-15', '16-23', '24-31']");
    let time = |line: &str| sandbox.run(line).json()["time_us"].as_f64().unwrap();
    let reducing = time(&format!("synth {} c.toml --engine groups", RAILS.replace("--reducing-switches none", "")));
    assert_eq!(reducing, time("synth h100-1x8 all-reduce --size 96MiB --effort quick --format json"));
    assert!(reducing < 0.7 * time(&format!("synth {RAILS} c.toml --engine groups")));
}

#[test]
fn unlike_and_overlapping_groups_merge_into_a_valid_schedule_at_any_thread_count() {
    let sandbox = Sandbox::new();
    let groups = "groups = [[3, 1, 2], [9, 8, 10], '16-19', [0, 16], [8, 24], [31]]";
    for kind in ["all-gather", "reduce-scatter", "all-reduce", "all-to-all", "broadcast", "gather"] {
        sandbox.write("c.toml", format!("kind = '{kind}'\nsize = '3 MB'\n{groups}"));
        let schedule = |threads| {
            let line = format!("synth {RAILS} c.toml --engine groups --threads {threads} -o s.json");
            assert_eq!(sandbox.run(&line).json()["search"]["engine"], "groups");
            sandbox.read("s.json")
        };
        assert!(schedule(1) == schedule(3), "{kind}");
        sandbox.run("verify s.json").ok();
    }
}

#[test]
fn one_group_is_one_part_and_groups_that_share_links_are_refused() {
    let report = tacos("synth ring-8 --ranks 0,2,3 --size 1MB --effort quick --engine groups --format json").json();
    assert_eq!(report["search"]["engine"], "groups");
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'all-gather'\nsize = '1 MB'\ngroups = [[0, 2], [1, 3]]");
    sandbox.run("synth ring-8 c.toml --engine groups").fails(2, &["the groups share links"]);
}
