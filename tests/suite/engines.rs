//! Each engine alone, through `--engine`.

use crate::{Sandbox, tacos};

#[test]
fn each_engine_runs_alone_and_its_schedule_verifies() {
    let sandbox = Sandbox::new();
    for engine in [
        "replay",
        "groups",
        "symmetry",
        "matching",
        "ports",
        "gossip",
        "overlay",
        "routing",
        "ring",
        "dimension-by-dimension",
    ] {
        for kind in ["all-gather", "all-reduce"] {
            let line = format!("synth torus-4x4x4 {kind} --size 4MiB --effort quick --engine {engine} -o s.json");
            assert_eq!(sandbox.run(&format!("{line} --format json")).json()["search"]["engine"], engine);
            sandbox.run("verify s.json").ok();
        }
    }
}

#[test]
fn the_engines_for_large_jobs_come_near_the_bound_on_a_damaged_cluster() {
    let sandbox = Sandbox::new();
    let cluster = "h100-1x8 --nic 400Gbps --fabric rail --fail-nic 3 --size 8GiB --min-efficiency 0.9";
    for (engine, kind, nodes) in
        [("overlay", "all-gather", 8), ("overlay", "all-reduce", 8), ("shortest-paths", "all-to-all", 32)]
    {
        sandbox
            .run(&format!(
                "synth {cluster} --nodes {nodes} --collective {kind} --effort quick --engine {engine} -o s.json"
            ))
            .ok();
        sandbox.run("verify s.json").ok();
    }
}

#[test]
fn the_overlay_wastes_no_uplink_where_there_is_none_to_spare() {
    // One collision on an uplink, or one upper route within a leaf, costs that leaf an eighth of its bandwidth.
    for cluster in ["--nodes 32 --oversubscription 4", "--nodes 30 --oversubscription 2"] {
        let network = format!("{cluster} --nic 400Gbps --fabric leaf-spine --size 8GiB");
        tacos(&format!("synth h100-1x8 all-gather {network} --effort quick --engine overlay --min-efficiency 0.85"))
            .ok();
    }
}

#[test]
fn one_rank_in_each_server_borrows_the_nics_of_the_other_gpus() {
    let ranks = Vec::from_iter((0..32).map(|server| (8 * server).to_string())).join(",");
    let cluster = "h100-1x8 --nodes 32 --nic 400Gbps --fabric leaf-spine --size 8GiB";
    // Its own NIC alone would give an eighth.
    tacos(&format!("synth {cluster} --ranks {ranks} --effort quick --min-efficiency 0.8")).ok();
}

#[test]
fn an_engine_that_does_not_apply_says_why() {
    tacos("synth a100-1x8 --engine matching").fails(2, &["matching engine does not apply", "switches", "--engine"]);
    tacos("synth mesh-4x3 --engine symmetry").fails(2, &["does not look the same"]);
    tacos("synth mesh-4x3 --engine routng").fails(2, &["--engine", "did you mean \"routing\""]);
}

#[test]
fn routing_moves_the_root_of_a_custom_chunk_to_a_source() {
    // A root at the first destination, which has nothing to add, would take four transfers where three do.
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'switch'\nshape = [3]\nbandwidth = '10 GB/s'\nlatency = '0 us'\n");
    sandbox
        .write("c.toml", "kind = 'custom'\n[[chunk]]\nbytes = 96000000\nsources = [0, 1]\ndestinations = [2, 0, 1]\n");
    let summary = sandbox.run("synth t.toml c.toml --effort quick --engine routing --format json").json();
    assert!(summary["efficiency"].as_f64().unwrap() > 0.9, "{summary}");
}

#[test]
fn a_quick_search_of_a_tiny_job_is_as_good_as_a_normal_one() {
    let time = |effort: &str| {
        let report = tacos(&format!("synth dgx1 broadcast --size 64KB --effort {effort} --format json")).json();
        report["time_us"].as_f64().unwrap()
    };
    assert!(time("quick") <= 1.02 * time("normal"));
}

#[test]
fn a_multicast_on_a_one_way_ring_of_switches_goes_round_once() {
    // NPU 1 is the nearest to the source, but whatever it passes on crosses the link from a to b again.
    let ring = [("0", "'a'"), ("'a'", "'b'"), ("'b'", "'c'"), ("'c'", "'a'"), ("'b'", "1"), ("1", "'a'"), ("'c'", "2")];
    let links = ring.iter().chain(&[("2", "'b'"), ("'a'", "0")]);
    let links: String = links.map(|(from, to)| format!("{{ from = {from}, to = {to}, duplex = false }},")).collect();
    let fabric =
        format!("npus = 3\nswitches = ['a', 'b', 'c']\nbandwidth = '10 GB/s'\nlatency = '1 us'\nlink = [{links}]");
    let run =
        Sandbox::new().write("t.toml", &fabric).run("synth t.toml broadcast --size 1GB --engine routing --format json");
    let time = run.json()["time_us"].as_f64().unwrap();
    assert!((100_000.0..110_000.0).contains(&time), "{time}");
}

#[test]
fn a_whole_chunk_avoids_a_fast_link_between_two_slow_ones() {
    // Over `fast` the last hop cannot start until the first has nearly ended, which takes 1,990 us.
    let fabric = "npus = 2\nswitches = ['a', 'b', 'fast', 'even']\nbandwidth = '1 GB/s'\nlatency = '0 us'\nlink = [\n\
                  { from = 0, to = 'a' }, { from = 'b', to = 1 }, { from = 'even', to = ['a', 'b'] },\n\
                  { from = 'fast', to = ['a', 'b'], bandwidth = '100 GB/s' }]";
    let run = Sandbox::new().write("t.toml", fabric).run("synth t.toml broadcast --size 1MB --chunks 1 --format json");
    assert_eq!(run.json()["time_us"], 1000.0);
}

#[test]
fn verbose_lists_each_candidate_and_why_an_engine_was_skipped() {
    let line = "synth a100-1x8 all-reduce --size 1GB --slow-link 0-sw0=0.5 --effort quick --format json";
    let (quiet, verbose) = (tacos(line), tacos(&format!("{line} --verbose")));
    assert!(!quiet.stderr.contains("search:") && quiet.stdout == verbose.stdout);
    let verbose =
        verbose.fails(0, &["matching skipped: it uses no switches", "gossip skipped: it is for small", "stopped"]);
    let candidates = verbose.stderr.lines().filter(|line| line.contains(", faults: ") && line.contains(": work "));
    let candidates = Vec::from_iter(candidates.map(str::to_owned));
    let search = &verbose.json()["search"];
    assert_eq!(search["candidates"], candidates.len());
    let winner = candidates.iter().rfind(|line| line.ends_with("best so far")).unwrap();
    assert!(winner.contains(&format!(": {}: ", search["engine"].as_str().unwrap())), "{winner}");
}

#[test]
fn small_all_gathers_on_a_dgx1_take_the_best_known_times() {
    for (size, micros) in [("64KB", 1.88), ("1MB", 8.11)] {
        tacos(&format!("synth dgx1 all-gather --size {size} --max-time {micros}us")).ok();
    }
}

#[test]
fn a_root_serves_its_farthest_rank_first() {
    // NPU 3 is four links from the others, which are served while its message travels.
    let fabric = "npus = 4\nswitches = ['near', 'middle', 'far']\nbandwidth = '1000 GB/s'\nlatency = '1 us'\nlink = [\n\
                  { from = 'near', to = [0, 1, 2, 'middle'] }, { from = 'far', to = ['middle', 3] }]";
    for kind in ["broadcast", "reduce", "scatter", "gather"] {
        Sandbox::new().write("t.toml", fabric).run(&format!("synth t.toml {kind} --size 1KB --max-time 4.1us")).ok();
    }
}

#[test]
fn ports_floods_every_kind_on_a_damaged_cluster() {
    let sandbox = Sandbox::new();
    let cluster = "dgx-h100 --nodes 5 --fabric leaf-spine --leaf-nodes 2 --oversubscription 2 --size 64MiB";
    for trouble in ["--fail-nic 3", "--fail-npu 9", "--ranks 0-5,8,17-33"] {
        for kind in ["all-gather", "reduce-scatter", "all-reduce", "broadcast", "reduce"] {
            let line = format!("synth {cluster} {trouble} --collective {kind} --effort quick --engine ports");
            sandbox.run(&format!("{line} --min-efficiency 0.5 -o s.json")).ok();
            sandbox.run("verify s.json").ok();
        }
    }
}

#[test]
fn middle_sizes_on_a_cluster_take_the_best_known_times() {
    for (job, micros) in
        [("all-gather --nodes 16", 77.2), ("all-reduce --nodes 16", 154.3), ("all-reduce --nodes 2", 88.6)]
    {
        tacos(&format!("synth dgx-h100 {job} --size 25MiB --max-time {micros}us")).ok();
    }
}

#[test]
fn ports_overlaps_the_phases_where_the_switch_in_a_server_holds_them_back() {
    // In turn, each phase would take the whole bound.
    tacos("synth h800 all-reduce --nodes 6 --size 1GiB --effort quick --engine ports --min-efficiency 0.65").ok();
}

#[test]
fn the_overlay_fills_a_port_from_several_slower_uplinks() {
    // Each uplink carries a third of a NIC.
    let cluster = "dgx-h100 --nodes 6 --fabric rail --leaf-nodes 1 --spines 3 --oversubscription 1 --size 8GiB";
    tacos(&format!("synth {cluster} --effort quick --engine overlay --min-efficiency 0.75")).ok();
}

#[test]
fn resizing_gains_on_the_winner_and_keeps_every_byte() {
    let (sandbox, line) =
        (Sandbox::new(), "synth dgx1 all-gather --fail-link 0-1 --size 25MiB --verbose --format json");
    let run = sandbox.run(&format!("{line} -o s.json"));
    let best = run.stderr.lines().rfind(|line| line.ends_with("us, best so far")).unwrap();
    let before: f64 = best.rsplit(' ').nth(4).unwrap().parse().unwrap();
    assert!(run.json()["time_us"].as_f64().unwrap() < 0.998 * before);
    sandbox.run("verify s.json").ok();
}

#[test]
fn idle_npus_add_partial_sums() {
    // Among themselves, three ranks each send 4/3 of the size. With three idle NPUs to add, each sends it once.
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'switch'\nshape = [6]\nbandwidth = '10 GB/s'\nlatency = '1 us'\n");
    sandbox.run("synth t.toml all-reduce --ranks 0-2 --size 1GB --max-time 110ms").ok();
}

#[test]
fn a_pipelines_sends_keep_to_one_path_each() {
    let sandbox = Sandbox::new();
    let send = |from| format!("{{ bytes = '16 MiB', sources = [{from}], destinations = [{}] }},", (from + 256) % 1024);
    sandbox.write("c.toml", format!("kind = 'custom'\nchunk = [{}]", String::from_iter((0..1024).map(send))));
    sandbox.run("synth dgx-h100 c.toml --nodes 128 --min-efficiency 0.8").ok();
}

#[test]
fn a_mesh_overlaps_the_phases_of_an_all_reduce_in_slots() {
    // Its two phases in turn would take 1.8 times the bound.
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'mesh'\nshape = '16x16'\nbandwidth = '90 GB/s'\nlatency = '1 us'\n");
    for chunks in ["auto", "2"] {
        let flags = "--size 8GiB --effort quick --engine overlay --min-efficiency 0.85 -o s.json";
        sandbox.run(&format!("synth t.toml all-reduce --chunks {chunks} {flags}")).ok();
        sandbox.run("verify s.json").ok();
    }
}
