//! The readers of `nvidia-smi topo -m` and of NCCL's topology XML.

use crate::common::import_gpu::{bridged, matrix, switched_dump, trays, xml};
use crate::{Run, Sandbox};
use tacos::{NodeId, Topology};

fn read(text: &str, gpu: &str) -> Topology {
    fabric(text, &if gpu.is_empty() { String::new() } else { format!("--gpu {gpu}") })
}

fn run(text: &str, line: &str) -> Run {
    Sandbox::new().run_with_stdin(line, text)
}

/// The fabric that `tacos topo` makes of `text`.
fn fabric(text: &str, flags: &str) -> Topology {
    Sandbox::new().topology(&run(text, &format!("topo - {flags} --format json")).ok())
}

/// Where the links of a node lead, and their GB/s.
fn links(topology: &Topology, node: u32) -> String {
    let links = topology.links().iter().filter(|link| link.from == NodeId(node));
    let links = links.map(|link| format!("{}={}", topology.label(link.to), link.bandwidth.bytes_per_second() / 1e9));
    links.collect::<Vec<_>>().join(" ")
}

/// The bound on the bus bandwidth of a 1 GiB all-gather, in GB/s.
fn busbw_bound(text: &str, ranks: u32, flags: &str) -> f64 {
    let report = run(text, &format!("synth - all-gather --ranks 0-{} {flags} --format json", ranks - 1)).json();
    f64::from(1 << 30) * f64::from(ranks - 1) / f64::from(ranks) / report["lower_bound_us"].as_f64().unwrap() / 1e3
}

#[test]
fn eight_a100s_share_one_switch() {
    let text = matrix(8, 0, |_, _| "NV12");
    assert_eq!(links(&read(&text, ""), 7), "nvswitch=300");
    assert!((299.0..=300.001).contains(&busbw_bound(&text, 8, "")));
    run(&text, "topo -").fails(0, &["assuming --gpu a100", "NVSwitch"]);
}

#[test]
fn bridged_pairs_meet_only_over_pcie() {
    let text = bridged();
    assert_eq!(links(&read(&text, ""), 5), "4=300 cpu1=31.5");
    for flags in ["", "--nvlink-only", "--nodes 2 --nic 400Gbps"] {
        assert!((299.0..=300.001).contains(&busbw_bound(&text, 2, flags)), "{flags}");
    }
    assert!((31.0..=31.501).contains(&busbw_bound(&text, 2, "--fail-link 0-1")));
    // GPU 2 has its own slot, and that of its partner while the partner works.
    assert!((62.0..=63.001).contains(&busbw_bound(&text, 3, "")));
    assert!((31.0..=31.501).contains(&busbw_bound(&text, 3, "--fail-npu 3")));
    run(&text, "synth - --ranks 0-2 --nvlink-only").fails(2, &["cannot be reached"]);
}

#[test]
fn link_counts_tell_a_switch_from_direct_links_or_the_reader_asks() {
    assert_eq!(links(&read(&matrix(4, 0, |_, _| "NV4"), ""), 0), "1=100 2=100 3=100");
    let six = matrix(4, 0, |_, _| "NV6");
    assert_eq!(links(&read(&six, "H100"), 0), "1=150 2=150 3=150");
    assert_eq!(links(&read(&six, "v100"), 0), "nvswitch=150");
    run(&six, "topo -").fails(2, &["--gpu", "v100", "h100"]);
    let eighteen = matrix(8, 0, |_, _| "NV18");
    run(&eighteen, "topo -").fails(2, &["450 GB/s", "900 GB/s"]);
    run(&eighteen, "topo - --gpu a100").fails(2, &["check --gpu"]);
    let degraded = read(&matrix(8, 0, |_, b| if b == 7 { "NV10" } else { "NV12" }), "a100");
    assert_eq!([links(&degraded, 0), links(&degraded, 7)], ["nvswitch=300", "nvswitch=250"]);
}

#[test]
fn pcie_paths_are_a_tree_and_add_nothing_beside_nvlink() {
    let text = matrix(4, 0, |a, b| {
        if b == 1 {
            "PIX"
        } else if a < 2 && b == 2 {
            "PXB"
        } else {
            "SYS"
        }
    });
    run(&text, "topo -").fails(2, &["--pcie"]);
    let tree = read(&text, "k80");
    assert_eq!([0, 2, 3].map(|gpu| links(&tree, gpu)), ["pcie1=15.75", "pcie0=15.75", "sys0=15.75"]);
    let text = matrix(4, 2, |a, b| {
        if b < 4 {
            "NV12"
        } else if a / 2 + 4 == b {
            "PXB"
        } else {
            "SYS"
        }
    });
    assert_eq!(read(&text, "").switches(), ["nvswitch"]);
    run(&text, "topo -").fails(0, &["2 NICs"]);
}

#[test]
fn pasted_matrices_read_like_captured_ones_and_damaged_ones_fail() {
    let text = bridged();
    let pasted = [
        format!("me@box:~$ nvidia-smi topo -m\n{}me@box:~$", text.replace('\t', "  ")),
        text.replace('\x1b', "").trim_start().replace('\n', "\r\n\r\n"),
        text.replace("\t0-15", "0-15").replace("\tCPU", "CPU"),
        text.to_lowercase().replace('\t', "\u{a0}"),
    ];
    for pasted in pasted {
        assert_eq!(read(&pasted, ""), read(&text, ""));
    }
    run(&text.lines().take(3).collect::<Vec<_>>().join("\n"), "topo -").fails(2, &["8 columns but 2 rows"]);
    run(&text.replacen("NV12", "NV4", 1), "topo -").fails(2, &[":3:", "not symmetric"]);
    run(&text.replace("NV12", "NV120"), "topo -").fails(2, &["NV120"]);
    run(&text.repeat(2), "topo -").fails(2, &["second matrix"]);
}

#[test]
fn a_dump_states_its_links() {
    assert_eq!(links(&read(&switched_dump(), ""), 3), "nvswitch=450");
    let peer = |target: usize| format!(r#"<xgmi target="0000:1{target}:00.0" count="1"/>"#);
    let amd = xml(2, |gpu| format!(r#"<gpu dev="{gpu}" sm="90" gcn="gfx942">{}</gpu>"#, peer(1 - gpu)));
    assert_eq!(links(&read(&amd, ""), 0), "1=64");
    let own = xml(2, |gpu| format!(r#"<gpu dev="{gpu}" sm="80">{}</gpu>"#, peer(gpu).replace("xgmi", "nvlink")));
    assert_eq!(links(&read(&own, ""), 0), "pcie0=31.5");
    run(&own, "topo -").fails(0, &["their own GPU"]);
}

#[test]
fn a_vendors_file_needs_the_gpu_and_other_xml_is_refused() {
    let text = xml(8, |_| String::new());
    run(&text, "topo -").fails(2, &["no NVLink data", "--gpu"]);
    assert_eq!(links(&read(&text, "a100"), 0), "nvswitch=300");
    assert_eq!(links(&read(&text, "v100"), 0), "1=25 2=25 3=50 4=50");
    let slow = text
        .replace(r#"400" link_speed="16.0 GT/s PCIe" link_width="16""#, r#"400" link_speed="2.5 GT/s" link_width="1""#);
    assert_ne!(slow, text);
    assert_eq!(read(&slow, "l4"), read(&text, "l4"));
    run(&text.replace("</system>", ""), "topo - --gpu a100").fails(2, &["cut short"]);
    run("<graphs><graph><gpu dev=\"0\"/></graph></graphs>", "topo -").fails(2, &["not a topology"]);
}

/// The simulated bus bandwidth at 1 GiB, in GB/s.
fn busbw(text: &str, job: &str) -> f64 {
    run(text, &format!("synth - {job} --effort quick --format json")).json()["busbw_gb_per_s"].as_f64().unwrap()
}

/// Four A100s, a NIC for each pair, and one at the first pair's CPU.
fn three_nics() -> String {
    matrix(4, 3, |a, b| match (a, b) {
        (_, 0..=3) => "NV12",
        (0 | 1, 5) | (2 | 3, 6) => "PXB",
        (0 | 1, 4) | (4, 5) => "NODE",
        _ => "SYS",
    })
}

#[test]
fn a_cluster_has_the_files_nics_where_the_file_puts_them() {
    let text = three_nics();
    let all = fabric(&text, "--nodes 2 --nic 100Gbps --nics 3");
    let net = all.nodes() as u32 - 1;
    let ends = all.links().iter().map(|link| [link.from.0, link.to.0]);
    assert_eq!([0, 1].map(|end| ends.clone().filter(|ends| ends[end] == net).count()), [6, 6]);
    let near = fabric(&text, "--nodes 2 --nic 100Gbps --nics 2");
    assert_eq!(fabric(&text, "--nodes 2 --nic 100Gbps"), near);
    let ends = "node0.pcie0.in=12.5 node0.pcie1.in=12.5 node1.pcie0.in=12.5 node1.pcie1.in=12.5";
    assert_eq!(links(&near, near.nodes() as u32 - 1), ends);
    assert_eq!(links(&near, 6), "node1.nvswitch=300 node1.pcie1.out=31.5");
    // Half of the data enters a server through 37.5 GB/s.
    assert!((58.0..=65.63).contains(&busbw(&text, "all-gather --nodes 2 --nic 100Gbps --nics 3")));
    assert_eq!(fabric(&text, "--nodes 2 --nic 100Gbps --nics 5 --fabric rail").switches().last().unwrap(), "rail4");
    run(&text, "topo - --nodes 2").fails(2, &["--nic 400Gbps"]);
}

#[test]
fn nic_traffic_crosses_the_gpus_pcie_port() {
    let listed = matrix(2, 2, |a, b| if a + 2 == b { "PIX" } else { "SYS" });
    for text in [listed, matrix(2, 0, |_, _| "PHB")] {
        assert!((14.0..=15.75).contains(&busbw(&text, "all-gather --gpu t4 --nodes 2 --nic 400Gbps")));
    }
    let linked = fabric(&matrix(8, 0, |_, _| "NV12"), "--nodes 2 --nic 800Gbps");
    assert_eq!(links(&linked, 0), "node0.nvswitch=300 net0=31.5");
}

#[test]
fn a_dump_gives_the_speed_of_each_port_and_ports_share_their_card() {
    let card = |speeds: &[u32]| {
        let ports: String = speeds.iter().map(|speed| format!("<net speed=\"{speed}\"/>")).collect();
        format!(r#"<pci busid="9" class="0x020700" link_speed="16 GT/s" link_width="8"><nic>{ports}</nic></pci>"#)
    };
    let bare = "<pci class=\"0x020700\"/>";
    let text = switched_dump().replacen(bare, &card(&[100_000, 100_000]), 1).replace(bare, &card(&[50_000]));
    let cluster = fabric(&text, "--nodes 2");
    let net = links(&cluster, cluster.nodes() as u32 - 1);
    assert!(net.starts_with("node0.pcie1.in=12.5 node0.pcie1.in=12.5 node0.pcie2.in=6.25 node1"), "{net}");
    assert!((busbw_bound(&text, 8, "--nodes 2") - (15.75 + 6.25) * 7.0 / 4.0).abs() < 0.1);
    run(&text, "topo - --nodes 2 --nic 10Gbps").fails(0, &["--nic is used"]);
}

#[test]
fn trays_are_one_nvlink_domain_numbered_by_rank() {
    for sm in ["100", "103", "110", "120"] {
        let domain = read(&trays(sm), "");
        assert_eq!([0, 2, 5].map(|gpu| links(&domain, gpu)), ["nvswitch=900", "nvswitch=900", "nvswitch=850"]);
    }
    assert_eq!(links(&fabric(&trays("100"), "--nodes 2"), 0), "node0.nvswitch=900 node0.cpu2.out=200");
    run(&trays("100").replace("0x71", "0x70"), "topo -").fails(2, &["busid"]);
    run(&trays("100").replace("nvlink", "other"), "topo -").fails(2, &["several hosts"]);
    let peer = |gpu: usize| {
        format!(r#"<gpu dev="{gpu}" gcn="gfx941"><xgmi target="0000:1{}:00.0" count="1"/></gpu>"#, 1 - gpu)
    };
    assert_eq!(links(&read(&xml(2, peer), ""), 0), "1=64");
}

#[test]
fn geforce_cards_on_one_switch_share_its_uplink() {
    let four = matrix(4, 0, |a, b| if a / 2 == b / 2 { "PXB" } else { "NODE" });
    let dump = xml(2, |_| "<gpu sm=\"89\"/>".into()).replace("0x030200\"", "0x030200\" device=\"0x2684\"");
    for (text, job, expected) in [
        (&four, "--gpu rtx5090 --ranks 0,1", 31.5),
        (&four, "--gpu rtx5090 --ranks 1,2", 63.0),
        (&four, "--gpu l40s --ranks 0,1", 31.5),
        (&matrix(2, 0, |_, _| "PHB"), "--gpu rtx4090", 31.5),
        (&dump, "", 15.75),
    ] {
        let found = busbw(text, &format!("all-reduce --no-relay {job}"));
        assert!((0.9 * expected..=expected).contains(&found), "{job}: {found}");
    }
}

#[test]
fn line_prefixes_are_skipped() {
    let text = three_nics() + "  SYS = Connection between NUMA nodes\n  NODE = Within a NUMA node\n  NIC0: mlx5_0\n";
    for prefix in
        ["gpu7: ", "[3] ", "3:", "[1,0]<stdout>:", "2031-04-05T06:07:08.9Z ", "Apr 5 06:07:08 node sh[4]: ", "gpu2 | "]
    {
        let marked: String = text.lines().map(|line| format!("{prefix}{line}\n")).collect();
        assert_eq!(fabric(&marked, "--nodes 2 --nic 1Gbps"), fabric(&text, "--nodes 2 --nic 1Gbps"), "{prefix}");
    }
}

#[test]
fn flags_that_change_nothing_draw_a_note() {
    let (linked, plain, ring) =
        (three_nics(), matrix(2, 0, |_, _| "PHB"), "kind='ring'\nnpus=3\nbandwidth='1GB/s'\nlatency=1");
    for (text, flags, idle) in [
        (ring, "- --gpu b200 --pcie 4 --nvlink mesh", "--gpu --pcie --nvlink"),
        (ring, "- --nvlink-only --nodes 2 --nic 1Gbps --oversubscription 1", "--nvlink-only --oversubscription"),
        (ring, "--gpu b200 --nodes 2", "--gpu --nodes"),
        (&linked, "- --gpu a100 --nvlink-only", "--nvlink-only"),
        (&linked, "- --pcie 3 --nodes 1 --nic 1Gbps", "--nodes --nic --pcie"),
        (&linked, "- --pcie 3 --nodes 2 --nic 1Gbps --fabric rail --oversubscription 2", ""),
        (&plain, "- --gpu l4 --pcie 3", "--gpu"),
        (&plain, "- --gpu l4", ""),
    ] {
        let notes = run(text, &format!("topo {flags}")).fails(0, &[]).stderr;
        let noted = notes.lines().filter_map(|line| line.strip_prefix("note: ")?.split_once(" changes nothing: "));
        assert_eq!(noted.map(|note| note.0).collect::<Vec<_>>().join(" "), idle, "{flags}");
    }
}

/// The GB/s of each NIC of one server, in a cluster of two.
fn nics(text: &str, flags: &str) -> Vec<f64> {
    let cluster = fabric(text, &format!("--nodes 2 {flags}"));
    let down = cluster.links().iter().filter(|link| link.from.index() == cluster.nodes() - 1);
    let speeds: Vec<_> = down.map(|link| link.bandwidth.bytes_per_second() / 1e9).collect();
    speeds[..speeds.len() / 2].to_vec()
}

/// Four GPUs, two to a CPU, and a NIC at each of `places`: 0 to 3 on that GPU's switch, and 4 and 5 at a CPU.
fn with_nics(link: impl Fn(usize, usize) -> bool, places: &[usize]) -> String {
    let place = |device: usize| device.checked_sub(4).map_or(device, |nic| places[nic]);
    let cpu = |device| if place(device) < 4 { place(device) / 2 } else { place(device) - 4 };
    matrix(4, places.len(), |a, b| match () {
        () if b < 4 && link(a, b) => "NV18",
        () if place(a) == place(b) && place(a) < 4 => "PIX",
        () if cpu(a) == cpu(b) => "NODE",
        () => "SYS",
    })
}

#[test]
fn only_the_nics_nearest_to_the_gpus_are_in_the_fabric() {
    for (places, used) in [
        (&[4, 0, 1, 5, 5, 2, 3][..], 4),
        // A GPU whose NIC is gone borrows another's, and takes no storage port.
        (&[0, 1, 2, 4, 5], 3),
        (&[0, 1, 5], 2),
        // Spare ports that are as near as the others.
        (&[0, 0, 0, 1, 2, 3], 4),
        (&[4, 4, 4, 5, 5, 5], 4),
        (&[0, 0, 1, 1, 2, 2, 3, 3, 4], 8),
        (&[4], 1),
    ] {
        let text = with_nics(|_, _| true, places);
        assert_eq!(nics(&text, "--gpu h100 --nic 200Gbps"), vec![25.0; used], "{places:?}");
    }
    // Without NVLink, the GPUs of the second CPU cannot borrow.
    assert_eq!(nics(&with_nics(|_, _| false, &[0, 4, 5]), "--gpu l40s --nic 200Gbps").len(), 2);
    let spare = with_nics(|_, _| true, &[0, 1, 2, 3, 4, 5]);
    let job = "predict - all-reduce --gpu h100 --nodes 4 --nic 100Gbps --algorithm ring --size 8GiB --format json";
    let report = run(&spare, job).fails(0, &["4 of the file's 6 NICs"]).json();
    assert!((45.0..=50.0).contains(&report["rows"][0]["busbw_gb_per_s"].as_f64().unwrap()), "{report}");
}

#[test]
fn a_dumps_storage_and_management_ports_are_left_out() {
    let port = |speed: u32| format!("<nic><net speed=\"{speed}\"/></nic>");
    let card = |speed| format!("<pci class=\"0x020700\">{}</pci>", port(speed));
    let dump = |switches: [String; 2], cpu: String| {
        let bare = "<pci class=\"0x020700\"/>";
        let text = switched_dump().replacen(bare, &switches[0], 1).replace(bare, &switches[1]);
        nics(&text.replacen("</cpu>", &(cpu + "</cpu>"), 1), "")
    };
    assert_eq!(dump([card(100_000), card(100_000)], card(200_000)), [12.5; 2]);
    assert_eq!(dump([card(200_000) + &card(100_000), card(200_000)], port(25_000)), [25.0; 2]);
    assert_eq!(dump([card(10_000), String::new()], card(200_000)), [25.0]);
}

#[test]
fn a_gpu_that_has_lost_links_is_named() {
    let lost = with_nics(|a, b| a != 2 && b != 2, &[0, 1, 2, 3]);
    run(&lost, "topo - --gpu h200").fails(0, &["GPU2 has no NVLinks, where others have 18"]);
    let server = read(&lost, "h200");
    assert!(links(&server, 0).starts_with("nvswitch=450 ") && links(&server, 2) == "cpu1=63", "{}", links(&server, 2));
    assert!((62.0..=63.001).contains(&busbw_bound(&lost, 4, "--gpu h200")));
    assert!((449.0..=450.001).contains(&busbw_bound(&lost, 2, "--gpu h200")));
    // The buffer enters GPU2 at least once, and an all-reduce of four counts it 1.5 times.
    assert!((60.0..=94.5).contains(&busbw(&lost, "all-reduce --gpu h200")));

    let fewer = matrix(8, 0, |a, b| if a == 1 || b == 1 { "NV16" } else { "NV18" });
    run(&fewer, "topo - --gpu h100").fails(0, &["GPU1 has only 16 of the 18 NVLinks"]);
    run(&switched_dump().replacen("count=\"8\"", "count=\"7\"", 1), "topo -")
        .fails(0, &["GPU 0 (0000:10:00.0) has only 17"]);
    assert!(!run(&bridged(), "topo -").stderr.contains("others have"));
}

#[test]
fn cells_and_names_that_have_run_together_are_parted() {
    let (text, flags) = (with_nics(|_, _| true, &[0, 1, 2, 3, 4]), "--gpu h100 --nodes 2 --nic 1Gbps --nics 5");
    for text in [text.replace("mlx5_", "NIC"), text] {
        let (clean, text) = (fabric(&text, flags), text.replace(" X ", "X"));
        for column in 0..10 {
            let glue = |line: &str| {
                let mut line = line.to_owned();
                line.match_indices('\t').nth(column).map(|tab| tab.0).map(|at| line.remove(at));
                line + "\n"
            };
            assert_eq!(fabric(&text.lines().map(glue).collect::<String>(), flags), clean, "{column}");
        }
    }
}

const P2P: &str =
    " \tGPU0\tGPU1\tGPU2\n GPU0\tX\tOK\tCNS\n GPU1\tOK\tX\tCNS\n GPU2\tCNS\tCNS\tX\n\nLegend:\n X = Self\n";

/// What `topo -mp` prints for four GPUs.
fn pcie_only() -> String {
    with_nics(|_, _| false, &[]).replace("NV# = Bonded links", "PIX = One bridge")
}

#[test]
fn other_output_may_stand_before_and_after_a_server() {
    let others = [
        P2P,
        "GPU 0: Some GPU (UUID: GPU-12ab)\n\t Link 0: <inactive>\n",
        "\tNVMe0\tNVMe1\nGPU0\tSYS\tPIX\nGPU1\tSYS\tSYS\n",
        "$ numactl -H && echo <done>\nthis node is slow\nNCCL_DEBUG=INFO\nGPU0 affinity is 0-15\n",
    ];
    let linked = with_nics(|_, _| true, &[]);
    for server in [&linked, &switched_dump()] {
        for other in others {
            assert_eq!(read(&format!("{other}{server}{other}"), "h100"), read(server, "h100"), "{other}");
        }
    }
    let graphs = "<graphs>\n<graph id=\"0\"><gpu dev=\"0\"/></graph>\n</graphs>\n";
    assert_eq!(read(&format!("{graphs}{}{graphs}", switched_dump()), ""), read(&switched_dump(), ""));
    for both in [linked.clone() + &pcie_only(), pcie_only() + &linked] {
        assert_eq!(read(&both, "h100"), read(&linked, "h100"));
    }
    run(P2P, "topo - --gpu l4").fails(2, &["topo -p2p", "topo -m"]);
    run(&switched_dump().repeat(2), "topo -").fails(2, &["second <system>"]);
}

#[test]
fn a_matrix_that_hides_nvlink_is_not_taken_for_a_pcie_server() {
    let (hidden, without) = (pcie_only(), with_nics(|_, _| false, &[]));
    let bare = without.split("Legend").next().unwrap();
    for text in [&hidden, bare] {
        run(text, "topo - --gpu h100").fails(2, &["topo -mp", "--gpu h100-pcie", "--nvlink switch"]);
        assert_eq!(links(&fabric(text, "--gpu h100 --nvlink switch"), 0), "nvswitch=450");
        assert_eq!(links(&fabric(text, "--gpu h100 --nvlink none"), 0), "cpu0=63");
    }
    run(&hidden, "topo - --gpu h100-pcie").fails(0, &["assuming no bridges"]);
    assert!(!run(&hidden, "topo - --gpu l40s").fails(0, &[]).stderr.contains("-mp"));
    for text in [&without, &format!("$ nvidia-smi topo -m\n{bare}")] {
        run(text, "topo - --gpu h100").fails(0, &["none of the 18 NVLinks"]);
        assert_eq!(links(&read(text, "h100"), 0), "cpu0=63");
    }
}

#[test]
fn an_imported_nvswitch_reduces_if_the_real_one_does() {
    let reducing = |text: &str, flags| fabric(text, flags).reducing_switches().len();
    let (eighteen, eight) = (matrix(8, 0, |_, _| "NV18"), matrix(8, 0, |_, _| "NV8"));
    for (text, flags, count) in [
        (&eighteen, "--gpu h100", 1),
        (&eighteen, "--gpu b200 --nodes 3 --nic 400Gbps", 3),
        (&eighteen, "--gpu h100 --reducing-switches none", 0),
        (&eight, "--gpu h800", 1),
        (&eight, "--gpu a800", 0),
        (&matrix(8, 0, |_, _| "NV6"), "--gpu v100", 0),
        (&bridged(), "--gpu h100-nvl", 0),
        (&switched_dump(), "", 1),
        (&switched_dump().replace("sm=\"90\"", "sm=\"80\""), "", 0),
        (&xml(8, |_| String::new()), "--gpu h200", 1),
        (&xml(4, |_| String::new()), "--gpu gb200", 1),
    ] {
        assert_eq!(reducing(text, flags), count, "{flags}");
    }
    run(&eight, "topo -").fails(2, &["a800", "h800 (an NVSwitch that reduces"]);
}
