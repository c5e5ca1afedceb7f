//! No flag is ignored in silence, and advice names only flags that the command has.

use crate::{Sandbox, tacos};

#[test]
fn a_flag_that_changes_nothing_draws_a_note() {
    for (line, flag) in [
        ("synth ring-8 --algorithm ring --seed 3", "--seed"),
        ("synth ring-8 --algorithm ring --effort quick", "--effort"),
        ("synth ring-8 --no-relay", "--no-relay"),
        ("synth ring-8 --max-moves 5", "--max-moves"),
        ("synth ring-8 --format csv --all", "--all"),
        ("synth ring-8 --format json -o -", "--format"),
        ("synth ring-8 --slow-link 0-1=1", "--slow-link 0-1=1"),
        ("compare ring-8 --sizes 1MB,2MB --factor 2 --effort quick", "--factor"),
    ] {
        tacos(line).fails(0, &[&format!("{flag} changes nothing")]);
    }
    let useful = tacos("synth ring-8 --seed 3 --effort quick --ranks 0-3 --no-relay --all --max-moves 1e6");
    assert!(!useful.fails(0, &[]).stderr.contains("changes nothing"));
}

#[test]
fn advice_names_only_the_flags_of_the_command() {
    let sandbox = Sandbox::new();
    sandbox.run("synth ring-8 -o s.json").ok();
    sandbox.run("synth ring-8 --max-moves 2 -o t.json").fails(2, &["(see --chunks and --ranks)"]);
    for line in ["sim s.json", "halo ring-8 --grid 64x64"] {
        let refused = sandbox.run(&format!("{line} --max-moves 2 -o t.json")).fails(2, &["raise --max-moves"]);
        assert!(!refused.stderr.contains("--chunks"), "{}", refused.stderr);
    }
}

#[test]
fn csv_escapes_names_as_tables_do() {
    let sandbox = Sandbox::new();
    let hub = "npus = 2\nswitches = [\"a\\u001b[2Jb\"]\nbandwidth = \"1 GB/s\"\nlatency = \"1 us\"\n\
               link = [{ from = \"0-1\", to = \"a\\u001b[2Jb\" }]";
    sandbox.write("hub.toml", hub);
    let csv = sandbox.run("synth hub.toml --format csv").ok();
    assert!(csv.contains("a\u{fffd}[2Jb") && !csv.contains('\u{1b}'), "{csv}");
}
