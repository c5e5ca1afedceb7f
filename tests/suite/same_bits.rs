//! Every rank ends with the same bits.

use crate::{Sandbox, repo_path, tacos};

#[test]
fn small_all_reduces_add_in_one_order_on_any_number_of_ranks() {
    let sandbox = Sandbox::new();
    let switch = |npus| format!("kind = 'switch'\nnpus = {npus}\nbandwidth = '50 GB/s'\nlatency = '1 us'");
    (3..=7).for_each(|npus| _ = sandbox.write(&format!("{npus}.toml"), switch(npus)));
    for fabric in ["3.toml", "4.toml", "5.toml", "6.toml", "7.toml", "dgx1", "mi300x", "a100-2x8 --ranks 0-10"] {
        sandbox.run(&format!("synth {fabric} all-reduce --size 1KiB --effort quick -o s.json")).ok();
        assert_eq!(sandbox.run("verify s.json --format json").json()["same_bits"], true, "{fabric}");
        assert_eq!(sandbox.run("run s.json --iterations 1 --format json").json()["correct"], true, "{fabric}");
    }
}

#[test]
fn a_stored_schedule_with_an_order_for_each_rank_is_valid_and_right_only_for_integers() {
    let sandbox = Sandbox::new();
    sandbox.write("old.json", std::fs::read(repo_path("tests/fixtures/v1/own-orders.json")).unwrap());
    let verdict = sandbox.run("verify old.json --format json").json();
    assert_eq!((&verdict["valid"], &verdict["same_bits"]), (&true.into(), &false.into()));
    assert!(sandbox.run("verify old.json").ok().contains("valid, but the ranks add in different orders"));
    for line in ["sim old.json --format json", "export old.json --to rounds -o -"] {
        assert_eq!(sandbox.run(line).json()["same_bits"], false, "{line}");
    }
    sandbox.run("export old.json --to msccl -o old.xml").fails(0, &["only for integers"]);
    assert_eq!(sandbox.run("verify old.xml --format json").json()["same_bits"], false);

    sandbox.run("run old.json --iterations 1").fails(1, &["last bits", "synthesize it anew"]);
    for flags in ["--dtype i32", "--op max"] {
        sandbox.run(&format!("run old.json --iterations 1 {flags}")).ok();
    }
}

#[test]
fn run_compares_the_bits_of_each_group_and_each_custom_chunk_apart() {
    let sandbox = Sandbox::new();
    let chunks = "{ bytes = 64, sources = '0-2', destinations = '1-3' },".repeat(150);
    sandbox.write("sums.toml", format!("kind = 'custom'\nchunk = [{chunks}]"));
    sandbox.write("groups.toml", "kind = 'all-reduce'\nsize = '1 KiB'\ngroups = [[0, 1, 2], [2, 3, 4]]");
    for job in ["sums.toml", "groups.toml"] {
        sandbox.run(&format!("synth mi300x {job} --effort quick -o s.json")).ok();
        assert_eq!(sandbox.run("run s.json --iterations 1 --format json").json()["correct"], true, "{job}");
    }
}

#[test]
fn a_job_that_is_too_large_for_rounds_is_refused_before_the_search() {
    // Under this limit, a search would end for want of memory.
    let line = "synth dgx-h100 all-reduce --nodes 256 --size 256MiB --for torch --threads 1";
    crate::Run::from(Sandbox::new().command_after("ulimit -d 200000", line).output().unwrap())
        .fails(2, &["too many for rounds"]);
    tacos("synth ring-8 --chunks 100000 --for jax").fails(2, &["too many for rounds"]);
}
