//! The HTML pages, as text and in a browser.

use crate::{Run, Sandbox};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use tacos::{Bandwidth, Bytes, Collective, Effort, Kind, NodeId, Options, Picos, Topology, TopologyBuilder};

fn page(parts: TopologyBuilder, kind: Kind) -> String {
    let mut options = Options::default();
    options.effort = Effort::Quick;
    let found = tacos::synthesize(&parts.build().unwrap(), &Collective::new(kind, Bytes(1 << 20)), &options).unwrap();
    let mut page = Vec::new();
    found.schedule.write_html(&mut page).unwrap();
    String::from_utf8(page).unwrap()
}

/// NPUs in groups, each under a switch called `name` and a number, with one more switch above those.
fn tree(npus: u32, group: u32, name: &str) -> TopologyBuilder {
    let (mut parts, speed) = (Topology::builder(npus), Bandwidth::new(1e9).unwrap());
    parts.name = name.to_owned();
    let top = parts.switch("top");
    for first in (0..npus).step_by(group as usize) {
        let leaf = parts.switch(format!("{name}{first}"));
        parts.duplex(leaf, top, speed, Picos::ZERO);
        (first..first + group).for_each(|npu| parts.duplex(NodeId(npu), leaf, speed, Picos::ZERO));
    }
    parts
}

fn export(sandbox: &Sandbox, job: &str, flags: &str) -> String {
    sandbox.run(&format!("synth {job} --size 12MiB --effort quick -o s.json")).ok();
    sandbox.run(&format!("export s.json --to html -o page.html {flags}")).ok();
    sandbox.read("page.html")
}

#[test]
fn a_broadcast_over_one_cable_holds_one_direction_throughout() {
    let mut parts = Topology::builder(2);
    parts.duplex(NodeId(0), NodeId(1), Bandwidth::new(1e9).unwrap(), Picos::ZERO);
    let page = page(parts, Kind::Broadcast);
    for part in [
        "<dd>1.049 ms</dd>",
        "<title>0 → 1: 100.0%</title>",
        "<title>1 → 0: 0.0%</title>",
        "<path stroke='#440154' d='M0 0h270'/>",
        "<path stroke='#dde1e6' d='M0 0h270'/>",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    let limiting: Vec<_> = page.lines().filter(|line| line.contains("'end limiting'")).collect();
    assert!(matches!(limiting[..], [line] if line.contains("0 → 1")), "{limiting:?}");
}

#[test]
fn a_mesh_is_drawn_as_its_grid() {
    let page = export(&Sandbox::new(), "mesh-4x3", "");
    let distinct = |field: usize| {
        let nodes = page.lines().filter(|line| line.starts_with("<rect"));
        nodes.map(|line| line.split('\'').nth(field)).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!((distinct(1), distinct(3)), (4, 3));
}

#[test]
fn names_stay_text() {
    let page = page(tree(4, 2, "<b id='x'>&"), Kind::AllGather);
    assert!(page.contains("&#60;b id=&#39;x&#39;&#62;&#38;2") && !page.contains("<b id"));
}

#[test]
fn a_large_fabric_with_long_names_is_aggregated() {
    let page = page(tree(2400, 8, &"&".repeat(300)), Kind::Scatter);
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
    assert!(page.contains("nodes are merged") && page.contains("the mean of up to 22 links"));
}

#[test]
fn any_chunk_can_be_chosen() {
    let sandbox = Sandbox::new();
    let page = export(&sandbox, "mesh-4x3 --chunks 12", "--chunk 143");
    assert!(page.contains("id='c143' checked") && page.contains("of 144 chunks"));
    let account = page.split("<p>Chunk 143 ").nth(1).unwrap();
    assert_eq!(account.matches("<td>copy").count(), 11);
    sandbox.run("export s.json --to html -o page.html --chunk 144").fails(2, &["--chunk", "0 to 143"]);
    assert_eq!(sandbox.read("page.html"), page);
}

#[test]
fn the_plot_has_every_figure_of_the_comparison() {
    let sandbox = Sandbox::new();
    let report = sandbox.run("compare ring-8 --sizes 4KB,1MB --effort quick --format json --html plot.html").json();
    let page = sandbox.read("plot.html");
    for row in report["rows"].as_array().unwrap() {
        let number = |key: &str| row[key].as_f64().unwrap();
        let (size, busbw) = (Bytes(number("size_bytes") as u64), number("busbw_gb_per_s"));
        let bound = busbw * number("time_us") / number("lower_bound_us");
        for (name, value) in [(row["algorithm"].as_str().unwrap(), busbw), ("bound", bound)] {
            assert!(page.contains(&format!("<title>{name} at {size}: {value:.3} GB/s")), "{name} at {size}");
        }
    }
    assert!(sandbox.run("compare ring-8 --size 4KB --effort quick --html -").ok().ends_with("</html>\n"));
    sandbox.run("compare ring-8 --html none/plot.html").fails(2, &["does not exist"]);
    sandbox.run("compare ring-8 --html plot.html --each-link-failure").fails(2, &["--html"]);
}

#[test]
fn a_schedules_page_shows_the_faults_of_its_file() {
    let job = "a100-2x8 --chunks 1 --fail-npu node0:3 --fail-nic node1:2 --slow-nic node1:5=0.5";
    let page = export(&Sandbox::new(), job, "");
    for part in [
        "dead</b> NPU 3 of node0, down",
        "slow</b> NIC 5 of node1, at 50% of its speed",
        "class='dead'><title>node0:3 (dead)</title>",
        ">node1</text>",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    // One line for each direction.
    assert_eq!((page.matches("'marked dead'").count(), page.matches("'marked slow'").count()), (2, 2));
}

#[test]
fn a_large_cluster_is_drawn_by_hosts_and_bundles() {
    let faults = "--fail-node node7 --fail-switch spine3 --fail-npu node99:1 --slow-nic node77:5=0.5";
    // Each leaf's frame is joined to that of its hosts and to that of the spines.
    for (fabric, bundles) in [("rail --leaf-nodes 32", 2 * 4), ("leaf-spine --leaf-nodes 4", 2 * 32)] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("topo dgx-h100 --nodes 128 --fabric {fabric} {faults} -o page.html")).ok();
        let page = sandbox.read("page.html");
        let class = |name: &str| {
            let tile = page.split("<g><title>").find(|tile| tile.contains(&format!(">{name}</text>"))).unwrap();
            tile.split("class='").nth(1).unwrap().split('\'').next().unwrap()
        };
        let classes = ["node7", "spine3", "node99", "node77", "node78"].map(class);
        assert_eq!(classes, ["dead", "dead", "npu part-dead", "npu part-slow", "npu"]);
        assert_eq!((page.matches(" ↔ ").count(), page.matches("'marked ").count()), (bundles, 1));
        assert_eq!(page.matches("<g><title>node").count(), 128);
    }
}

#[test]
fn a_large_timeline_has_a_row_for_each_host_by_its_short_name() {
    let mut parts = tree(128, 16, "leaf");
    for host in 0..64 {
        parts.host(
            format!("ip-10-200-131-{host}.us-west-2.compute.internal"),
            vec![NodeId(2 * host), NodeId(2 * host + 1)],
            Vec::new(),
        );
    }
    let page = page(parts, Kind::Scatter);
    let rows: Vec<_> = page.lines().filter(|line| line.contains(" x='174' ")).collect();
    assert_eq!(rows.len(), 64 + 8 + 1);
    assert!(rows[7].ends_with(">ip-10-200-131-7</text>") && rows[72].ends_with(">leaf112</text>"), "{rows:?}");
}

#[test]
fn the_names_of_hosts_stay_text() {
    for hosts in [2, 8] {
        let mut parts = tree(hosts, 2, "leaf");
        (0..hosts).for_each(|npu| parts.host(format!("<b id='x'>{npu}"), vec![NodeId(npu)], Vec::new()));
        let page = page(parts, Kind::AllGather);
        assert!(page.contains("&#60;b id=&#39;x&#39;&#62;1</text>") && !page.contains("<b id"));
    }
}

/// The PNG of `page` in headless Chromium.
fn screenshot(page: &str) -> Vec<u8> {
    let sandbox = Sandbox::new();
    sandbox.write("page.html", page);
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--window-size=1050,3000"]);
    // Chromium does not start as root with its sandbox on.
    if sandbox.path("page.html").metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    for (flag, name) in [("--user-data-dir=", "profile"), ("--screenshot=", "shot.png"), ("file://", "page.html")] {
        chromium.arg(format!("{flag}{}", sandbox.path(name).display()));
    }
    let output = chromium.arg("--enable-logging=stderr").output().expect("install chromium, or set CHROMIUM");
    let run = Run::from(output).fails(0, &[]);
    assert!(!run.stderr.contains(":CONSOLE"), "the browser complains: {}", run.stderr);
    std::fs::read(sandbox.path("shot.png")).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_only_the_chosen_chunk() {
    let page = export(&Sandbox::new(), "mesh-4x3 --chunks 1", "--chunk 5");
    let without = |chunk: u32| screenshot(&page.replace(&format!("wires chunk c{chunk}'"), "chunk'"));
    let whole = screenshot(&page);
    assert!(whole != without(5), "the chosen chunk's path is not drawn");
    assert!(whole == without(6), "another chunk's path is drawn");
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_the_plot() {
    let page = crate::tacos("compare ring-8 --sizes 4KB,1MB --effort quick --html -").ok();
    assert!(screenshot(&page) != screenshot(&page.replace("stroke='#0059b3'", "")), "the line is not drawn");
}
