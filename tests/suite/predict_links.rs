//! `predict` on damaged, crowded and unusual fabrics, against answers worked out by hand.

use crate::{Run, Sandbox, tacos};
use serde_json::{Value, json};

/// Two leaves of four hosts each.
const TWO_LEAVES: &str = "SwitchName=a Nodes=h[1-4]\nSwitchName=b Nodes=h[5-8]\nSwitchName=top Switches=a,b";

/// Servers of no known GPU, whose links run at their nominal speeds.
const PLAIN: &str =
    "kind = 'switch'\nnpus = 4\nbandwidth = '1000 GB/s'\nlatency = 0\n[network]\nnic = '10 GB/s'\nlatency = 0";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plain.toml", PLAIN).write("two.conf", TWO_LEAVES);
    sandbox
}

fn report(line: &str) -> Value {
    sandbox().run(&format!("predict {line} --format json")).json()
}

fn row(line: &str) -> Value {
    report(line)["rows"][0].take()
}

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

#[track_caller]
fn assert_near(value: f64, right: f64, share: f64) {
    assert!((value / right - 1.0).abs() <= share, "{value} is not near {right}");
}

/// The seconds of 40 GB, which four NICs of `plain.toml` pass in one.
#[track_caller]
fn assert_takes(job: &str, seconds: f64, limit: &str) {
    let row = row(&format!("plain.toml {job} --size 40GB"));
    assert_near(number(&row, "time_us") / 1e6, seconds, 1e-6);
    assert!(row["limit"].as_str().unwrap().starts_with(limit), "{row}");
}

#[test]
fn channels_get_equal_bytes_so_the_slowest_nic_sets_the_pace() {
    assert_takes("all-gather --nodes 2", 7.0 / 8.0, "NIC 0 of node0 at 10 GB/s, and others alike");
    assert_takes("all-gather --nodes 2 --slow-link 6-net0=0.01", 87.5, "NIC 2 of node1, slowed to 0.1 of 10 GB/s");
    assert_takes("all-gather --nodes 2 --fail-nic 6", 7.0 / 6.0, "3 of 4 channels, since NIC 2 of node1 is down");
    // Without spines only the rails that all hosts have are left. With them each host takes its next NIC.
    assert_takes("all-gather --nodes 2 --fabric rail --fail-nic 0,5", 7.0 / 4.0, "2 of 4 channels");
    assert_takes("all-gather --nodes 2 --fabric rail --spines 1 --fail-nic 0,5", 7.0 / 6.0, "3 of 4 channels");
    assert_takes("all-gather --nodes 2 --ranks 0-4", 4.0 * 0.8, "1 of 4 channels, since the ranks of node1 have 1 NIC");
}

#[test]
fn the_library_does_not_see_a_slow_link_when_it_chooses() {
    // A tree would pass half as much through the first host.
    let slow = row("dgx-h100 all-reduce --nodes 16 --size 8GiB --slow-link 3-leaf3=0.1");
    assert_eq!(slow["algorithm"], "ring");
    assert_near(number(&slow, "busbw_gb_per_s"), 40.0 * 0.93, 0.01);
}

#[test]
fn faults_come_with_the_healthy_time_and_the_loss() {
    let job = "dgx-h100 all-reduce --nodes 16 --size 8GiB";
    let (healthy, damaged) = (row(job), row(&format!("{job} --fail-nic 3")));
    assert_eq!((&healthy["healthy_time_us"], &damaged["healthy_time_us"]), (&Value::Null, &healthy["time_us"]));
    assert_near(number(&damaged, "loss_percent"), 100.0 / 7.0, 0.04);
    let smaller = report(&format!("{job} --fail-node 2"));
    assert_eq!((&smaller["ranks"], &smaller["healthy_ranks"]), (&json!(120), &json!(128)));
    assert_eq!(smaller["rows"][0]["healthy_time_us"], healthy["time_us"]);
    assert!(tacos(&format!("predict {job} --fail-nic 3")).ok().contains("\nLoss                 14% more than the "));
}

#[test]
fn a_gpu_without_a_nic_borrows_one() {
    let lone = row("dgx-h100 all-reduce --nodes 4 --size 8GiB --ranks 3,11,19,27 --fail-nic 3");
    assert_near(number(&lone, "busbw_gb_per_s"), 40.0, 0.001);
    assert_eq!(lone["limit"], "NIC 2 of node0, borrowed through the CPU");
    assert!(
        number(&row("dgx-a100 all-reduce --nodes 4 --size 8GiB --ranks 3,11,19,27 --fail-nic 3"), "loss_percent")
            < 0.01
    );
    assert_takes("all-to-all --nodes 2", 2.0, "NIC 0 of node0");
    assert_takes("all-to-all --nodes 2 --fail-nic 1", 4.0, "NIC 0 of node0 at 10 GB/s, while NIC 1 of node0 is down");
    assert_takes("all-to-all --nodes 2 --nics 2", 4.0, "NIC 0 of node0");
}

#[test]
fn rings_follow_the_rank_order() {
    let on = |hosts: &str| {
        format!("two.conf all-gather --server plain.toml --oversubscription 4 --nodelist {hosts} --size 40GB")
    };
    let (sorted, dealt) = (report(&on("h[1-8]")), report(&on("h1,h5,h2,h6,h3,h7,h4,h8")));
    assert_near(number(&dealt["rows"][0], "time_us"), 4.0 * number(&sorted["rows"][0], "time_us"), 1e-9);
    assert_eq!(dealt["rows"][0]["limit"], "uplink a->top at 40 GB/s, crossed by 4 ring hops");
    assert_eq!(dealt["rows"][0]["best_order_us"], sorted["rows"][0]["time_us"]);
    assert_eq!(dealt["best_order"], json!(["h1", "h2", "h3", "h4", "h5", "h6", "h7", "h8"]));
    assert_eq!(sorted["best_order"], Value::Null);
    assert!(sandbox().run(&format!("predict {}", on("h1,h5,h2,h6"))).ok().contains("leaf by leaf: h[1-2,5-6]"));
}

#[test]
fn trees_pat_and_sharp_load_the_nics_as_their_shapes_say() {
    for (nodes, seconds) in [(2, 1.0), (3, 1.5), (4, 2.0), (13, 2.0)] {
        assert_takes(&format!("all-reduce --nodes {nodes} --algorithm tree"), seconds, "NIC 0 of node");
    }
    assert_takes("all-gather --nodes 5 --ranks 0,4,8,12,16 --algorithm pat", 4.0 * 0.8 / 0.75, "NIC 0 of node");
    // A leaf sends one sum up for each of four channels, over a quarter of its hosts' 80 GB/s.
    let sharp = "all-reduce --nodes 8 --fabric leaf-spine --leaf-nodes 2 --reducing-switches all --algorithm collnet";
    assert_takes(sharp, 1.0, "NIC 0 of node0");
    assert_takes(&format!("{sharp} --oversubscription 4"), 2.0, "uplink leaf0->spine0");
    assert_takes(&format!("{sharp} --oversubscription 4").replace("switches all", "switches spine"), 4.0, "uplink");

    let ranks = (0..128).map(|host| (8 * host).to_string()).collect::<Vec<_>>().join(",");
    let pat = row(&format!("dgx-h100 all-gather --nodes 128 --size 1MiB --ranks {ranks}"));
    assert!(pat["algorithm"] == "pat" && (400.0..450.0).contains(&number(&pat, "time_us")), "{pat}");
}

#[test]
fn sends_follow_pxn_and_take_no_detour() {
    // With PXN nothing changes rail. RCCL has none, so three quarters of what leaves a host cross the spines.
    let rails = "all-to-all --nodes 2 --fabric rail --oversubscription 8";
    assert_takes(rails, 2.0, "NIC 0 of node0");
    let sandbox = sandbox();
    sandbox.write("amd.toml", format!("gpu = 'mi250'\n{PLAIN}"));
    let amd = sandbox.run(&format!("predict amd.toml {rails} --size 40GB --format json")).json();
    assert_near(number(&amd["rows"][0], "time_us"), 2e6 * 0.75 * 8.0, 1e-6);

    let pair = row("mi300x all-to-all --size 8GiB --slow-link 0-1=0.01");
    assert!(number(&pair, "time_us") > 1.67e6 && pair["limit"] == "link 0->1, slowed to 0.64 of 64 GB/s", "{pair}");
    assert_takes("gather --nodes 2", 2.0, "NIC 0 of node0");
    assert_takes("send-recv --nodes 3", 4.0, "NIC 0 of node0");
}

#[test]
fn the_sends_of_a_file_or_a_matrix_share_their_links() {
    let sandbox = sandbox();
    let chunk = |from, to| format!("{{ bytes = '10 GB', sources = [{from}], destinations = [{to}] }}");
    sandbox.write("kv.toml", format!("kind = 'custom'\nchunk = [{}, {}]", chunk(0, 4), chunk(1, 4)));
    sandbox.write("kv.csv", "0,0,10GB\n0,0,10GB\n0,0,0");
    for job in ["kv.toml", "--matrix kv.csv --ranks 0,1,4"] {
        let report = sandbox.run(&format!("predict plain.toml {job} --nodes 2 --format json")).json();
        assert_near(number(&report["rows"][0], "time_us"), 2e6, 1e-6);
    }
    sandbox.run("predict plain.toml kv.toml --nodes 2 --sizes 1KiB").fails(2, &["each chunk"]);
}

#[test]
fn groups_that_run_at_once_share_the_links() {
    let sandbox = sandbox();
    let time = |groups: &str| {
        sandbox.write("job.toml", format!("kind = 'all-gather'\nsize = '40 GB'\ngroups = [{groups}]"));
        let line = "predict two.conf job.toml --server plain.toml --oversubscription 4 --format json";
        number(&sandbox.run(line).json()["rows"][0], "time_us")
    };
    assert_near(time("'0-3,16-19', '4-7,20-23', '8-11,24-27'"), 3.0 * time("'0-3,16-19'"), 1e-9);
    assert_near(time("'0-3,16-19', '4-11'"), time("'0-3,16-19'"), 1e-9);

    // The sixteen groups of a step's axis all leave their leaf.
    sandbox
        .write("step.toml", "axes = 'tp=4,pp=4,dp=2'\n[[traffic]]\naxis = 'dp'\nkind = 'all-gather'\nsize = '40 GB'");
    let line = "step two.conf step.toml --server plain.toml --oversubscription 4 --effort quick --format json";
    assert_near(number(&sandbox.run(line).json()["rows"][0], "predicted_us"), 16.0 * 20e9 / 40e9 * 1e6, 1e-3);
}

#[test]
fn oversubscription_counts_at_any_size_of_cluster() {
    let pods = "all-to-all --nodes 4096 --fabric leaf-spine --leaf-nodes 4 --pod-nodes 512 --core-oversubscription 7";
    assert_takes(pods, 4.0 * 7.0 * 7.0 / 8.0, "uplink spine0->core0");
}

#[test]
fn each_hop_pays_the_latency_of_its_links_and_of_its_interconnect() {
    let time = |flags: &str| number(&row(&format!("dgx-h100 all-reduce --nodes 16 --size 1KiB {flags}")), "time_us");
    // Up and down a tree of four levels, over two links each.
    assert_near(time("--nic-latency 11.3us") - time(""), 2.0 * 4.0 * 2.0 * 10.0, 1e-6);
    assert_near(time("--interconnect roce") - time(""), 2.0 * 4.0 * 0.8, 1e-6);
    assert!(time("--interconnect efa") > 2.0 * time(""));

    let sandbox = Sandbox::new();
    sandbox.run("topo aws-p5 --nodes 2 -o p5.toml").ok();
    assert_eq!(sandbox.run("predict p5.toml --format json").json()["interconnect"], "efa");
    tacos("synth dgx1 --size 1KiB --interconnect efa").fails(0, &["--interconnect changes nothing"]);
}

#[test]
fn pcie_machines_go_at_the_pace_of_their_shared_links() {
    let busbw = |line: &str| number(&row(&format!("{line} --size 1GiB")), "busbw_gb_per_s");
    assert_near(busbw("rtx-pro-6000 all-reduce"), 46.4, 0.05);
    // A ring enters and leaves by PCIe in any case, so the NICs add no load.
    assert_near(busbw("rtx-pro-6000 all-reduce --nodes 2"), 46.4, 0.05);
    // Sixteen pairs of GPUs share the link between the switches, against seven peers on a GPU's own.
    assert_near(busbw("rtx-pro-6000 all-to-all"), 63.0 * 0.78 * 7.0 / 16.0, 0.1);
    assert!(busbw("h100-nvl all-reduce --ranks 0,1") > 3.5 * busbw("h100-nvl all-reduce --ranks 0-2"));
}

#[test]
fn a_grid_of_switches_is_one_node() {
    let dim = |speed| format!("[[dim]]\nkind = 'switch'\nsize = 2\nbandwidth = '{speed} GB/s'\nlatency = '1 us'\n");
    let sandbox = Sandbox::new();
    sandbox.write("grid.toml", [100, 10, 10].map(dim).concat());
    for kind in ["all-reduce", "all-to-all"] {
        assert_eq!(sandbox.run(&format!("predict grid.toml {kind} --format json")).json()["nodes"], 1);
    }
}

#[test]
fn hosts_that_hang_on_another_hosts_switch_are_one_node() {
    let links = [("0", "a"), ("1", "a"), ("a", "b"), ("b", "net"), ("2", "net")];
    let links = links.map(|(from, to)| format!("{{ from = '{from}', to = '{to}' }}")).join(", ");
    let hosts = "{ name = 'x', npus = 0, switches = ['a', 'b'] }, { name = 'y', npus = 1 }, { name = 'z', npus = 2 }";
    let costs = "bandwidth = '10 GB/s'\nlatency = 0";
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.toml",
        format!("npus = 3\nswitches = ['a', 'b', 'net']\n{costs}\nlink = [{links}]\nhosts = [{hosts}]"),
    );
    let report = sandbox.run("predict t.toml all-gather --size 30GB --format json").json();
    assert_near(number(&report["rows"][0], "time_us"), 2e6, 1e-6);
}

#[test]
fn ecmp_gives_a_median_and_a_95th_percentile() {
    let job = "plain.toml all-gather --nodes 2 --fabric leaf-spine --size 40GB";
    let (even, hashed) = (row(job), row(&format!("{job} --routing ecmp")));
    // Four connections fall on four cables, in each direction. Two on a cable are the most with a chance of 64%, and
    // three with 97%.
    assert_near(number(&hashed, "time_us"), 2.0 * number(&even, "time_us"), 1e-9);
    assert_near(number(&hashed, "p95_us"), 3.0 * number(&even, "time_us"), 1e-9);
    assert!(
        even["p95_us"].is_null() && hashed["limit"].as_str().unwrap().ends_with("2 connections hashed onto one cable")
    );

    // Thousands of connections on each cable even out.
    let crowded = "plain.toml all-to-all --nodes 512 --fabric leaf-spine --oversubscription 2 --size 40GB";
    let ratio = number(&row(&format!("{crowded} --routing ecmp")), "time_us") / number(&row(crowded), "time_us");
    assert!((1.01..1.1).contains(&ratio), "{ratio}");

    let at = |threads: &str| {
        let line = "predict dgx-h100 --nodes 16 --fabric leaf-spine --routing ecmp --seed 9";
        Run::from(sandbox().command(line).env("RAYON_NUM_THREADS", threads).output().unwrap()).ok()
    };
    assert_eq!(at("1"), at("4"));
    tacos("predict dgx-h100 --routing ecmp").fails(0, &["--routing changes nothing"]);
    tacos("predict dgx-h100 --seed 1").fails(0, &["--seed changes nothing"]);
}

#[test]
fn max_time_fails_after_the_report() {
    tacos("predict dgx-h100 all-reduce --size 1GiB --max-time 5ms").ok();
    let late = tacos("predict dgx-h100 all-reduce --max-time 5ms").fails(1, &["at 2 GiB", "over --max-time 5 ms"]);
    assert!(late.stdout.contains("8 GiB"));
}
