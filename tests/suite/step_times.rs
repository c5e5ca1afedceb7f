//! `tacos step`: what the library is predicted to take for a step, and what synthesized schedules would save.

use crate::{Sandbox, tacos};
use serde_json::{Value, json};

/// Four NPUs on which a megabyte takes a millisecond.
const SWITCH: &str = "kind = 'switch'\nnpus = 4\nbandwidth = '1 GB/s'\nlatency = 0\n";

const THIN_UPLINKS: &str = "dgx-h100 --nodes 4 --fabric leaf-spine --leaf-nodes 2 --oversubscription 4";

fn line(axis: &str, kind: &str, size: &str, rest: &str) -> String {
    format!("[[traffic]]\naxis = '{axis}'\nkind = '{kind}'\nsize = '{size}'\n{rest}\n")
}

fn with_step(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("switch.toml", SWITCH).write("s.toml", text);
    sandbox
}

fn step(topology: &str, text: &str) -> Value {
    with_step(text).run(&format!("step {topology} s.toml --effort quick --format json")).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_near(value: &Value, known: f64) {
    assert!((number(value) - known).abs() <= 1e-4 * known, "{value} is not {known}");
}

fn each(list: &Value, key: &str) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|entry| number(&entry[key])).collect()
}

#[test]
fn shares_windows_and_the_bubble_add_up_by_the_rules() {
    let (on_a, on_b) = (|rest| line("a", "shift", "4 MB", rest), |rest| line("b", "shift", "6 MB", rest));
    for (head, lines, [step_ms, a_ms, b_ms]) in [
        ("", [on_a(""), on_b("overlap = true")], [24.0, 4.0, 0.0]),
        ("", [on_a("overlap = 0.75"), on_b("overlap = '50%'")], [24.0, 1.0, 3.0]),
        ("", [on_a(""), on_b("overlap = true\nwindow = '1 ms'")], [29.0, 4.0, 5.0]),
        // One window holds both, on the same links.
        ("", [on_a("overlap = true\nwindow = '5 ms'"), on_b("overlap = true\nwindow = '5 ms'")], [25.0, 2.0, 3.0]),
        ("", [on_a("overlap = true\nwindow = '3 ms'"), on_b("overlap = true\nwindow = '4 ms'")], [23.0, 1.0, 2.0]),
        ("bubble = 0.5", [on_a(""), on_b("outside_pipeline = true")], [42.0, 6.0, 6.0]),
        // It hides behind the bubble too, but the other line takes 4 of those 36 ms on its links.
        ("bubble = 0.5", [on_a(""), on_b("count = 7\noverlap = true\noutside_pipeline = true")], [46.0, 6.0, 10.0]),
    ] {
        let report = step("switch.toml", &format!("axes = 'a=2,b=2'\ncompute = '20 ms'\n{head}\n{}", lines.concat()));
        assert_near(&report["step_us"], 1e3 * step_ms);
        assert_near(&report["synthesized_step_us"], 1e3 * step_ms);
        assert_near(&report["predicted_us"], 1e3 * (a_ms + b_ms));
        let exposed = each(&report["rows"], "exposed_us");
        assert!(
            (exposed[0] - 1e3 * a_ms).abs() < 1.0 && (exposed[1] - 1e3 * b_ms).abs() < 1.0,
            "{lines:?}: {exposed:?}"
        );
    }
}

#[test]
fn overlapped_lines_wait_for_each_other_only_on_links_that_they_share() {
    let times = |topology: &str, axes: [&str; 2]| {
        let lines = axes.map(|axis| line(axis, "shift", "1 GiB", "overlap = true")).concat();
        let report = step(topology, &format!("axes = 'gpu=8,host=2,leaf=2'\n{lines}"));
        (number(&report["predicted_us"]), each(&report["rows"], "predicted_us"))
    };
    let (total, own) = times(THIN_UPLINKS, ["gpu", "leaf"]);
    assert_eq!(total, own[1]);
    // The uplinks are four times as slow as the NICs, which have time for both lines until one of them is slow too.
    let (total, own) = times(THIN_UPLINKS, ["host", "leaf"]);
    assert_eq!(total, own[1]);
    let (total, own) = times(&format!("{THIN_UPLINKS} --slow-nic node1:2=0.1"), ["host", "leaf"]);
    assert!(total > 0.99 * (own[0] + own[1]), "{total} us for {own:?}");
    for routing in ["adaptive", "ecmp"] {
        let (total, own) = times(&format!("{THIN_UPLINKS} --routing {routing}"), ["leaf,host", "leaf"]);
        assert!(total > 1.3 * own[0].max(own[1]) && total <= own[0] + own[1], "{routing}: {total} us for {own:?}");
    }
}

#[test]
fn place_hosts_gives_the_figure_of_step() {
    let lines = [
        line("tp", "all-gather", "64 MiB", "count = 50"),
        line("ep", "all-to-all", "256 MiB", "count = 9\noverlap = 0.6\nrouter = { experts = 64, per_token = 6 }"),
        line("dp", "all-reduce", "4 GiB", "overlap = true\noutside_pipeline = true"),
    ];
    let head = "axes = 'tp=4,dp=8'\nfold = { over = 'tp,dp', into = 'ep=32' }\ncompute = '30 ms'\nbubble = 0.1";
    let sandbox = with_step(&format!("{head}\n{}", lines.concat()));
    for flags in ["", "--routing ecmp", "--slow-nic node1:2=0.3"] {
        let timed = sandbox.run(&format!("step {THIN_UPLINKS} s.toml {flags} --effort quick --format json")).json();
        let placed = sandbox.run(&format!("place hosts {THIN_UPLINKS} s.toml {flags} --count 4 --format json")).json();
        assert_near(&placed["baseline_us"], number(&timed["predicted_us"]));
    }
}

#[test]
fn the_library_ranks_the_orders_and_the_best_can_be_typed_back() {
    for (job, split) in [
        ("--nodes 2 --model llama3-8b --batch 128", "dp=2,pp=8"),
        ("--nodes 4 --model mixtral-8x7b --batch 64", "pp=2,dp=4,cp=2,tp=2,ep=8,etp=1"),
        ("--nodes 4 --model qwen3-30b-a3b --batch 64", "dp=2,pp=2,ep=8"),
    ] {
        let run =
            |split: &str| tacos(&format!("step dgx-h100 {job} --parallel {split} --effort quick --format json")).json();
        let report = run(split);
        let (orders, best) = (each(&report["orders"], "predicted_us"), &report["orders"][0]);
        assert!(orders.is_sorted() && orders[0] < number(&report["predicted_us"]), "{split}: {orders:?}");
        let again = run(report["best"]["order"].as_str().unwrap());
        for key in ["predicted_us", "step_us", "communication_us"] {
            assert_near(&again[key], number(&best[key]));
        }
        assert_eq!((&again["orders"][0]["as_written"], &best["basis"]), (&json!(true), &json!("simulated")));
    }
}

#[test]
fn a_written_step_gives_the_times_of_its_model() {
    let (sandbox, fabric) = (Sandbox::new(), "step h800 --nodes 4 --effort quick --format json");
    let model = "--model qwen3-30b-a3b --batch 64 --parallel tp=2,dp=8,pp=2,ep=16,etp=1";
    let (derived, read) =
        (sandbox.run(&format!("{fabric} {model} -o s.toml")).json(), sandbox.run(&format!("{fabric} s.toml")).json());
    for key in ["axes", "rows", "orders", "step_us", "synthesized_step_us", "saving"] {
        assert_eq!(derived[key], read[key], "{key}");
    }
    let folded = read["axes"].as_array().unwrap().iter().filter(|axis| axis["folded"] == true);
    assert_eq!(Vec::from_iter(folded.map(|axis| axis["name"].as_str().unwrap())), ["etp", "ep", "edp"]);
}

#[test]
fn a_router_spares_the_network_in_every_figure() {
    let row = |rest| step("h800 --nodes 4", &format!("axes = 'ep=32'\n{}", line("ep", "all-to-all", "256 MiB", rest)));
    let (plain, routed) = (row(""), row("router = { experts = 256, per_token = 8, groups = 4, groups_per_token = 2 }"));
    // A token crosses to 2 servers, not to 8 experts, and both counts include its own server.
    let bound = |report: &Value| number(&report["lower_bound_us"]);
    assert!((0.24..0.3).contains(&(bound(&routed) / bound(&plain))), "{} us", bound(&routed));
    for key in ["predicted_us", "communication_us"] {
        assert!((bound(&routed)..0.4 * number(&plain[key])).contains(&number(&routed[key])), "{key}: {}", routed[key]);
    }
}

#[test]
fn the_saving_is_that_of_compare() {
    let fabric = "dgx-h100 --nodes 2 --slow-nic node1:2=0.2";
    let sandbox =
        with_step(&format!("axes = 'dp=16'\ncompute = '1 s'\n{}", line("dp", "all-gather", "1 GiB", "count = 10")));
    let report = sandbox.run(&format!("step {fabric} s.toml --effort quick --format json")).json();
    let compared = tacos(&format!("compare {fabric} all-gather --sizes 1GiB --effort quick --format json")).json();
    let charged =
        compared["rows"].as_array().unwrap().iter().find(|row| row["algorithm"] == "synthesized-at-library-costs");
    let saved = number(&report["predicted_us"]) - 10.0 * number(&charged.unwrap()["time_us"]);
    assert!((number(&report["saving"]["time_us"]) / saved - 1.0).abs() < 0.02, "{} for {saved} us", report["saving"]);
    assert!(number(&report["saving"]["time_us"]) < number(&report["step_us"]) - number(&report["synthesized_step_us"]));

    let text = sandbox.run(&format!("step {fabric} s.toml --effort quick")).ok();
    let labels = Vec::from_iter(text.lines().take(3).map(|line| line[..20].trim()));
    assert_eq!(labels, ["Predicted step", "Synthesis", "Best order"]);
    assert!(text.contains("simulated at NCCL's costs"), "{text}");
    let between = (number(&report["step_us"]) + number(&report["synthesized_step_us"])) / 2.0;
    sandbox.run(&format!("step {fabric} s.toml --effort quick --max-time {between}us")).fails(1, &["predicted time"]);
}

#[test]
fn ranks_that_meet_only_through_other_npus_are_relayed_or_have_no_prediction() {
    let sandbox = with_step(&format!("axes = 'a=2,b=4'\n{}", line("b", "all-gather", "8 MiB", "")));
    let report = sandbox.run("step ring-8 s.toml --effort quick --format json").json();
    assert!(report["rows"][0]["relayed"] == true && number(&report["predicted_us"]) > 0.0, "{report}");
    assert!(sandbox.run("step ring-8 s.toml --effort quick").ok().contains("which no library does"));

    sandbox.write("s.toml", format!("axes = 'b=4,a=2'\n{}", line("b", "all-gather", "8 MiB", "")));
    let orders = &sandbox.run("step ring-8 s.toml --no-relay --effort quick --format json").json()["orders"];
    assert_eq!((&orders[0]["as_written"], &orders[1]["predicted_us"]), (&json!(true), &Value::Null));
}

#[test]
fn on_many_npus_the_lines_share_a_budget_and_their_bounds_hold() {
    let lines = [
        line("tp", "all-gather", "128 MiB", "count = 60"),
        line("tp", "reduce-scatter", "64 MiB", "count = 40"),
        line("pp", "shift", "16 MiB", "count = 8"),
    ];
    let sandbox = with_step(&format!("axes = 'tp=8,dp=3,pp=3'\n{}", lines.concat()));
    let run = |flags: &str| sandbox.run(&format!("step dgx-h100 --nodes 9 s.toml --format json {flags}")).json();
    let (shared, whole) = (run("--threads 1"), run("--effort normal --routing adaptive"));
    assert_eq!(shared, run("--threads 3 --effort quick"));
    assert_eq!(shared["predicted_us"], whole["predicted_us"]);
    for (bound, time) in each(&shared["rows"], "lower_bound_us").into_iter().zip(each(&whole["rows"], "time_us")) {
        assert!((0.7 * time..=time).contains(&bound), "a bound of {bound} us for {time}");
    }
    assert!((0.99..1.15).contains(&(number(&shared["communication_us"]) / number(&whole["communication_us"]))));
}

#[test]
fn bad_folds_shares_and_routers_are_refused_with_their_place() {
    let (plain, tokens) = (line("a", "shift", "1 MB", ""), |rest| line("b", "all-to-all", "1 MB", rest));
    let fold = "fold = { over = 'a,b', into = 'e=4,f=-1' }";
    for (head, lines, phrases) in [
        ("bubble = -0.1", &*plain, ["s.toml:2", "0.12"]),
        ("bubble = nan", &plain, ["s.toml:2", "`bubble`"]),
        ("fold = 'a,b'", &plain, ["s.toml:2", "over = "]),
        ("fold = { over = 'a,b' }", &plain, ["s.toml:2", "`into` is missing"]),
        ("fold = { over = 'c', into = 'e=2' }", &plain, ["s.toml:2", "no axis \"c\""]),
        ("fold = { over = 'a,a', into = 'e=4' }", &plain, ["s.toml:2", "twice"]),
        ("fold = { over = 'b', into = 'e=8' }", &plain, ["s.toml:2", "4 ranks"]),
        ("fold = { over = 'b', into = 'a=4' }", &plain, ["s.toml:2", "its own name"]),
        (fold, &line("a,e", "shift", "1 MB", ""), ["s.toml:4", "folded over \"a\""]),
        ("", &line("a", "shift", "0", ""), ["s.toml:6", "is zero"]),
        ("", &tokens("overlap = 60"), ["s.toml:7", "from 0 to 1"]),
        ("", &tokens("window = '1 ms'"), ["s.toml:7", "without `overlap`"]),
        ("", &tokens("overlap = true\nwindow = '1 GB'"), ["s.toml:8", "1 GB"]),
        ("", &tokens("outside_pipeline = 2"), ["s.toml:7", "true or false"]),
        (
            "",
            &line("b", "all-gather", "1 MB", "router = { experts = 8, per_token = 2 }"),
            ["s.toml:7", "no all-to-all"],
        ),
        ("", &tokens("router = 8"), ["s.toml:7", "experts = 256"]),
        ("", &tokens("router = { experts = 8, top_k = 2 }"), ["s.toml:7", "top_k"]),
        ("", &tokens("router = { experts = 6, per_token = 2 }"), ["s.toml:7", "4 ranks"]),
        ("", &tokens("router = { experts = 8, per_token = 9 }"), ["s.toml:7", "up to 8"]),
        ("", &tokens("router = { experts = 8, per_token = 2, groups = 4 }"), ["s.toml:7", "`groups_per_token`"]),
        (
            "",
            &tokens("router = { experts = 8, per_token = 2, groups = 3, groups_per_token = 1 }"),
            ["s.toml:7", "divide"],
        ),
        (
            "",
            &tokens("router = { experts = 8, per_token = 3, groups = 4, groups_per_token = 1 }"),
            ["s.toml:7", "up to 2"],
        ),
    ] {
        with_step(&format!("axes = 'a=2,b=4'\n{head}\n{lines}")).run("step dgx1 s.toml").fails(2, &phrases);
    }
}
