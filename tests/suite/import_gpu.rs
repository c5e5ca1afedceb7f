//! The readers of `nvidia-smi topo -m` and of NCCL's topology XML.

use crate::{Run, Sandbox};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tacos::import::{self, Hints};
use tacos::input::Source;
use tacos::{NodeId, Topology};

fn matrix(gpus: usize, nics: usize, cell: impl Fn(usize, usize) -> &'static str) -> String {
    let name = |device| if device < gpus { format!("GPU{device}") } else { format!("mlx5_{}", device - gpus) };
    let names: Vec<_> = (0..gpus + nics).map(name).collect();
    let mut text = format!("\t\x1b[4m{}\tCPU Affinity\tNUMA Affinity\x1b[0m\n", names.join("\t"));
    for (a, name) in names.iter().enumerate() {
        let cells: Vec<_> = (0..names.len()).map(|b| if a == b { " X " } else { cell(a.min(b), a.max(b)) }).collect();
        text += &format!("{name}\t{}\t0-15\t0\n", cells.join("\t"));
    }
    text + "\nLegend:\n\n  X = Self\n  NV# = Bonded links\n"
}

fn bridged() -> String {
    matrix(8, 0, |a, b| [["SYS", "NODE"][usize::from(a / 4 == b / 4)], "NV12"][usize::from(a / 2 == b / 2)])
}

/// Two GPUs and a NIC to each PCIe switch, each switch under its own CPU.
fn xml(gpus: usize, inside: impl Fn(usize) -> String) -> String {
    let speed = r#"link_speed="16.0 GT/s PCIe" link_width="16""#;
    let gpu = |gpu| format!("<pci busid=\"0000:1{gpu}:00.0\" class=\"0x030200\" {speed}>{}</pci>\n", inside(gpu));
    let cpu = |cpu| {
        let devices = format!("{}{}<pci class=\"0x020700\"/>", gpu(2 * cpu), gpu(2 * cpu + 1));
        format!("<cpu numaid=\"{cpu}\"><pci class=\"0x060400\" {speed}>\n{devices}</pci></cpu>\n")
    };
    format!("<!-- a server -->\n<system version=\"1\">\n{}</system>\n", (0..gpus / 2).map(cpu).collect::<String>())
}

fn switched_dump() -> String {
    let link = |(switch, count)| format!(r#"<nvlink target="0000:c{switch}:00.0" count="{count}" tclass="0x068000"/>"#);
    xml(4, |gpu| format!(r#"<gpu dev="{gpu}" sm="90">{}</gpu>"#, [(0, 10), (1, 8)].map(link).concat()))
}

fn hints(gpu: &str) -> Hints {
    let mut hints = Hints::default();
    hints.server.gpu = gpu.parse().ok();
    hints
}

fn read(text: &str, gpu: &str) -> Topology {
    import::read(&Source::new("t", text), &hints(gpu)).unwrap().0
}

/// Where the links of a node lead, and their GB/s.
fn links(topology: &Topology, node: u32) -> String {
    let links = topology.outgoing(NodeId(node)).iter().map(|&id| topology.link(id));
    let links = links.map(|link| format!("{}={}", topology.label(link.to), link.bandwidth.bytes_per_second() / 1e9));
    links.collect::<Vec<_>>().join(" ")
}

fn run(text: &str, line: &str) -> Run {
    Sandbox::new().run_with_stdin(line, text)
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
    assert!((299.0..=300.001).contains(&busbw_bound(&text, 2, "--nvlink-only")));
    assert!((330.0..=331.501).contains(&busbw_bound(&text, 2, "")));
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
fn pcie_paths_are_a_tree_and_nics_keep_their_switch() {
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
    assert_eq!(read(&text, "").switches(), ["nvswitch", "pcie0", "pcie1"]);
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
    assert_eq!(links(&read(&switched_dump(), ""), 3), "nvswitch0=250 nvswitch1=200 pcie1=31.5");
    let peer = |target: usize| format!(r#"<xgmi target="0000:1{target}:00.0" count="1"/>"#);
    let amd = xml(2, |gpu| format!(r#"<gpu dev="{gpu}" sm="90" gcn="gfx942">{}</gpu>"#, peer(1 - gpu)));
    assert_eq!(links(&read(&amd, ""), 0), "1=64 pcie0=31.5");
    let own = xml(2, |gpu| format!(r#"<gpu dev="{gpu}" sm="80">{}</gpu>"#, peer(gpu).replace("xgmi", "nvlink")));
    assert_eq!(links(&read(&own, ""), 0), "pcie0=31.5");
    run(&own, "topo -").fails(0, &["their own GPU"]);
}

#[test]
fn a_vendors_file_needs_the_gpu_and_other_xml_is_refused() {
    let text = xml(8, |_| String::new());
    run(&text, "topo -").fails(2, &["no NVLink data", "--gpu"]);
    assert_eq!(links(&read(&text, "a100"), 0), "nvswitch=300 pcie0=31.5");
    assert_eq!(links(&read(&text, "v100"), 0), "1=25 2=25 3=50 4=50 pcie0=31.5");
    let slow = text
        .replace(r#"400" link_speed="16.0 GT/s PCIe" link_width="16""#, r#"400" link_speed="2.5 GT/s" link_width="1""#);
    assert_ne!(slow, text);
    assert_eq!(read(&slow, "l4"), read(&text, "l4"));
    run(&text.replace("</system>", ""), "topo - --gpu a100").fails(2, &["cut short"]);
    run("<graphs><graph><gpu dev=\"0\"/></graph></graphs>", "topo -").fails(2, &["not a topology"]);
}

/// Damaged copies of `text` are read or refused, and never panic.
fn mutate(text: &str) {
    let cases = std::env::var("TACOS_FUZZ_CASES").map_or(1000, |cases| cases.parse().unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut accepted = 0;
    for case in 0..cases {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let [at, from] = [(); 2].map(|()| random.random_range(0..bytes.len()));
            let piece = bytes[from..bytes.len().min(from + random.random_range(1..60))].to_vec();
            match random.random_range(0..4) {
                0 => bytes[at] = random.random(),
                1 => bytes[at] = random.random_range(b'0'..=b'9'),
                2 => drop(bytes.drain(from..from + piece.len())),
                _ => drop(bytes.splice(at..at, piece)),
            }
        }
        let source = Source::new("t", String::from_utf8_lossy(&bytes));
        match import::read(&source, &hints(["", "a100", "v100", "k80", "mi300x"][case % 5])) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.to_string().starts_with("t:")),
        }
    }
    assert!(0 < accepted && accepted < cases);
}

#[test]
fn mutated_matrices_never_panic() {
    mutate(&bridged());
    mutate(&matrix(3, 1, |_, b| if b < 3 { "NV12" } else { "PIX" }));
}

#[test]
fn mutated_xml_never_panics() {
    mutate(&switched_dump());
    mutate(&xml(4, |_| String::new()));
}
