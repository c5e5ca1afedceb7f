//! `tacos export --to msccl|rccl` and `tacos synth --for`.

use crate::{Sandbox, tacos};

/// A folder with the schedule for `job` in `s.json`.
fn with_schedule(job: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("synth {job} --effort quick -o s.json")).ok();
    sandbox
}

fn values<'a>(xml: &'a str, attribute: &str) -> Vec<&'a str> {
    xml.split(&format!(" {attribute}=\"")).skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

fn number(xml: &str, attribute: &str) -> u64 {
    values(xml, attribute)[0].parse().unwrap()
}

#[test]
fn the_size_range_holds_the_schedule_strictly_inside() {
    let sandbox = with_schedule("dgx1 reduce-scatter --size 1GiB --chunks 2");
    for (dialect, name, exclusive) in [("msccl", "reduce_scatter", 1), ("rccl", "reducescatter", 0)] {
        let xml = sandbox.run(&format!("export s.json --to {dialect} -o -")).ok();
        assert!(number(&xml, "minBytes") < 1 << 30 && number(&xml, "maxBytes") > 1 << 30);
        assert_eq!((number(&xml, "inplace"), number(&xml, "outofplace")), (0, 1));
        assert_eq!(values(&xml, "coll"), [name]);
        assert_eq!([number(&xml, "nchunksperloop"), number(&xml, "i_chunks"), number(&xml, "o_chunks")], [16, 16, 2]);
        assert!(xml.starts_with("<algo ") && !xml.contains('\t'));

        let flags = "--in-place --min-size 0 --max-size 1GiB --protocol LL128 --name mine";
        let xml = sandbox.run(&format!("export s.json --to {dialect} {flags} -o -")).ok();
        assert_eq!((number(&xml, "minBytes"), number(&xml, "maxBytes")), (0, (1 << 30) + exclusive));
        assert_eq!((values(&xml, "proto"), values(&xml, "name")), (vec!["LL128"], vec!["mine"]));
        assert_eq!((number(&xml, "inplace"), number(&xml, "outofplace")), (1, 0));
    }
}

#[test]
fn every_collective_exports_in_both_dialects_and_placements() {
    let jobs = ["all-gather", "reduce-scatter", "all-reduce", "all-to-all", "broadcast --root 2", "reduce --root 3"];
    // Small messages merge chunks and swap partial sums; large ones are pipelined.
    for (fabric, size) in [("dgx1", "8KiB"), ("dgx1", "1GiB"), ("a100-2x8", "1MiB"), ("mesh-4x3", "9MiB")] {
        for job in jobs {
            let sandbox = with_schedule(&format!("{fabric} {job} --size {size} --chunks 4"));
            for flags in ["msccl", "msccl --in-place", "rccl", "rccl --in-place"] {
                let run = sandbox.run(&format!("export s.json --to {flags} -o -"));
                if (job, flags) == ("all-to-all", "msccl --in-place") {
                    run.fails(2, &["leave --in-place out"]);
                    continue;
                }
                let xml = run.ok();
                let count = |kind| values(&xml, "type").into_iter().filter(|&other| other == kind).count();
                let checked = sandbox.write("a.xml", &xml).run("verify a.xml --format json").json();
                assert_eq!(checked["collective"], job.split(' ').next().unwrap());
                assert_eq!(checked["in_place"], flags.ends_with("--in-place"));
                assert!(checked.get("hangs_from_bytes").unwrap().is_null());
                assert_eq!(checked["transfers"], count("s"), "{fabric} {job} {flags}");
                assert!(flags.starts_with("msccl") || count("rrc") == 0);
            }
        }
    }
}

#[test]
fn swapped_partial_sums_wait_in_scratch() {
    let sandbox = with_schedule("a100-1x8 all-reduce --size 1KiB --chunks 1 --ranks 0-1");
    let xml = sandbox.run("export s.json --to msccl --in-place -o -").ok();
    assert_eq!(values(&xml, "s_chunks"), ["2", "2"]);
}

#[test]
fn a_long_connection_is_spread_over_channels() {
    let sandbox = with_schedule("ring-8 broadcast --size 64GiB --chunks 1024");
    for (dialect, limit) in [("msccl", 256), ("rccl", 64)] {
        let xml = sandbox.run(&format!("export s.json --to {dialect} -o -")).ok();
        assert!(number(&xml, "nchannels") > 1);
        assert!(values(&xml, "s").iter().all(|step| step.parse::<u32>().unwrap() < limit));
    }
}

#[test]
fn it_prints_the_environment_and_what_the_file_cannot_say() {
    let sandbox = with_schedule("dgx1 broadcast --root 1 --ranks 3,2,1,0 --for msccl");
    let run = sandbox.run("export s.json --to msccl -o it's.xml").fails(0, &["only for root 1", "NPUs 3, 2, 1, 0"]);
    assert!(run.stdout.starts_with("export MSCCL_XML_FILES='/"), "{}", run.stdout);
    assert!(run.stdout.ends_with("/it'\\''s.xml'\nexport NCCL_ALGO=MSCCL,RING,TREE\n"), "{}", run.stdout);
    assert!(sandbox.run("export s.json --to rccl -o a.xml").ok().starts_with("export MSCCL_ALGO_DIR='/"));

    let sandbox = with_schedule("fat-tree-8x4 all-to-all --chunks 4 --engine routing");
    sandbox.run("export s.json --to msccl -o a.xml").fails(0, &["cannot name a route"]);
}

#[test]
fn what_a_runtime_would_skip_is_refused_and_the_old_file_stays() {
    let cases = [
        ("dgx1 all-gather --size 1GiB --chunks 3", "msccl", "multiple of 24 bytes"),
        ("dgx1 all-gather --size 96 --chunks 1", "rccl", "multiple of 64 bytes"),
        ("dgx1 gather", "msccl", "use all-gather"),
        ("dgx1 two-groups", "msccl", "2 groups"),
        ("ring-8 all-gather --ranks 0,4 --chunks 1", "rccl", "is no rank"),
        ("dgx1 broadcast --size 64GiB --chunks 2048", "msccl", "4095 XML elements"),
        ("dgx1 all-gather --chunks 1", "msccl --max-size 1MiB", "raise --max-size"),
        ("dgx1 all-gather --chunks 1", "msccl --max-size 32GiB --protocol ll", "lower --max-size"),
        ("dgx1 all-gather --chunks 1", "msccl --name a&b", "--name"),
        ("dgx1 all-to-all --chunks 1", "msccl --name 2D", "another --name"),
        ("dgx1 all-gather --chunks 1", "perfetto --in-place", "--in-place is only for --to msccl"),
    ];
    for (job, flags, phrase) in cases {
        let sandbox = with_schedule(job);
        sandbox.write("a.xml", "old").run(&format!("export s.json --to {flags} -o a.xml")).fails(2, &[phrase]);
        assert_eq!(sandbox.read("a.xml"), "old");
    }
}

/// What `sim` gives for the export of `s.json`.
fn file_time(sandbox: &Sandbox, dialect: &str, fabric_and_size: &str) -> f64 {
    sandbox.run(&format!("export s.json --to {dialect} -o a.xml")).ok();
    sandbox.run(&format!("sim a.xml --topology {fabric_and_size} --format json")).json()["time_us"].as_f64().unwrap()
}

#[test]
fn the_search_reports_its_files_time_and_no_exported_ring_is_faster() {
    let cases = [
        ("a100-2x8 --size 256MiB", "all-reduce", "msccl"),
        ("dgx1 --size 96MiB", "all-gather", "rccl"),
        ("dgx1 --size 64KiB --ranks 3,1,0,2", "all-to-all", "msccl"),
        ("ring-8 --size 8MiB", "broadcast", "rccl"),
    ];
    for (fabric, kind, dialect) in cases {
        let (sandbox, job) = (Sandbox::new(), format!("synth {fabric} --collective {kind} --effort quick -o s.json"));
        let report = sandbox.run(&format!("{job} --for {dialect} --format json")).json();
        let time = file_time(&sandbox, dialect, fabric);
        assert_eq!(report["time_us"], time, "{job}");
        for chunks in [1, 4, 16] {
            sandbox.run(&format!("{job} --algorithm ring --chunks {chunks}")).ok();
            assert!(time <= file_time(&sandbox, dialect, fabric), "{job}, against {chunks} chunks");
        }
    }
}

#[test]
fn rccl_gets_at_most_64_thread_blocks() {
    let sandbox = Sandbox::new();
    sandbox.write("f.toml", "kind = 'full'\nshape = [33]\nbandwidth = '40 GB/s'\nlatency = '1 us'");
    let job = "synth f.toml --size 1089MiB --chunks 1 --effort quick -o s.json";
    sandbox.run(job).ok();
    sandbox.run("export s.json --to rccl -o a.xml").fails(2, &["64 thread blocks", "--for rccl"]);
    sandbox.run("export s.json --to msccl -o a.xml").fails(0, &["65 thread blocks"]);
    sandbox.run("verify a.xml --dialect rccl").fails(1, &["65 blocks", "limit of 64"]);

    sandbox.run(&format!("{job} --for rccl")).ok();
    let xml = sandbox.run("export s.json --to rccl -o -").ok();
    assert!(xml.split("<gpu ").all(|gpu| gpu.matches("<tb ").count() <= 64));
}

#[test]
fn a_schedule_past_the_limits_is_refused_before_it_is_verified() {
    let sandbox = Sandbox::new();
    sandbox.write("f.toml", "kind = 'full'\nshape = [36]\nbandwidth = '40 GB/s'\nlatency = '1 us'");
    sandbox.run("synth f.toml --size 1296MiB --chunks 1 --algorithm direct -o s.json").ok();
    let mut schedule: serde_json::Value = sandbox.read("s.json").parse().unwrap();
    schedule["transfers"].as_array_mut().unwrap().pop();
    sandbox.write("s.json", schedule.to_string()).run("verify s.json").fails(1, &[]);
    sandbox.run("export s.json --to rccl -o a.xml").fails(2, &["64 thread blocks"]);
}

#[test]
fn notes_name_the_flags_that_change_nothing() {
    let sandbox = with_schedule("dgx1 --chunks 1");
    let run = sandbox.run("export s.json --to msccl --name mine -o a.xml").fails(0, &["the file serves"]);
    assert!(!run.stderr.contains("changes nothing"));
    sandbox.run("export s.json --to rccl --name mine -o a.xml").fails(0, &["--name changes nothing"]);
    tacos("synth dgx1 --ranks 0-3 --chunks 1 --no-relay --for msccl").fails(0, &["--no-relay changes nothing"]);
}

#[test]
fn the_search_avoids_outside_relays_and_names_a_size_that_divides() {
    with_schedule("dgx1 all-reduce --ranks 0-3 --for rccl").run("export s.json --to rccl -o a.xml").ok();
    let refusal = tacos("synth mesh-4x3 all-reduce --size 1GiB --for rccl").fails(2, &["multiple of 12 bytes"]).stderr;
    let size = refusal.split_whitespace().last().unwrap();
    with_schedule(&format!("mesh-4x3 all-reduce --size {size} --for rccl"))
        .run("export s.json --to rccl -o a.xml")
        .ok();
}
