//! Topology files, faults, presets and `tacos topo`.

use super::repo_path;
use proptest::prelude::*;
use tacos::formats::text::{Preset, Source};
use tacos::model::topology::{Diameter, Fault, Faults, LinkModel, NodeId, Topology};
use tacos::support::units::{Bandwidth, Picos};

/// Reads `lines`, which `;` separates, and then default costs.
fn read(lines: &str) -> Result<Topology, String> {
    let defaults = [("bandwidth", "\nbandwidth = '1 GB/s'"), ("latency", "\nlatency = 1")];
    let missing = defaults.iter().filter(|(key, _)| !lines.contains(key)).map(|(_, line)| *line);
    let text = lines.replace("; ", "\n") + &missing.collect::<String>();
    tacos::formats::topology::read(&Source::new("t.toml", text)).map(|read| read.0).map_err(|error| error.to_string())
}

fn fixture(name: &str) -> Topology {
    tacos::formats::topology::read(&Source::read(repo_path(&format!("tests/fixtures/v1/{name}.toml"))).unwrap())
        .unwrap()
        .0
}

/// The speed in GB/s of each link from one node to another.
fn speeds(topology: &Topology, from: u32, to: u32) -> Vec<f64> {
    let links = topology.links().iter().filter(|link| (link.from.0, link.to.0) == (from, to));
    links.map(|link| link.bandwidth.bytes_per_second() / 1e9).collect()
}

fn reread(topology: &Topology) -> Topology {
    let mut text = Vec::new();
    tacos::formats::topology::write_toml(topology, &mut text).unwrap();
    tacos::formats::topology::read(&Source::decode("again", text).unwrap()).unwrap().0
}

/// Asserts that a table of presets holds exactly the files of `folder`, and that each names its source.
pub fn assert_presets_match(presets: &[Preset], folder: &str) {
    let entries = std::fs::read_dir(repo_path(folder)).unwrap().map(Result::unwrap).filter(|it| it.path().is_file());
    let mut files: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    let mut listed: Vec<_> = presets.iter().map(|preset| format!("{}.toml", preset.name)).collect();
    files.sort();
    listed.sort();
    assert_eq!(files, listed);
    assert!(presets.iter().all(|preset| preset.text.contains("\n# Figures: ")));
}

#[test]
fn each_kind_has_its_known_size_and_diameter() {
    for (text, npus, switches, links, diameter) in [
        ("kind = 'mesh'; shape = [4, 3]", 12, 0, 34, 5),
        ("kind = 'mesh'; shape = [200, 200]", 40_000, 0, 159_200, 398),
        ("kind = 'mesh'; shape = 1", 1, 0, 0, 0),
        ("kind = 'torus'; shape = [4, 2, 1, 3]", 24, 0, 120, 4),
        ("kind = 'torus'; shape = [200, 200]", 40_000, 0, 160_000, 200),
        ("kind = 'ring'; npus = 7", 7, 0, 14, 3),
        ("kind = 'ring'; shape = 7; duplex = false", 7, 0, 7, 6),
        ("kind = 'full'; shape = [5]", 5, 0, 20, 1),
        ("kind = 'switch'; shape = [5]", 5, 1, 10, 2),
        ("kind = 'hypercube'; shape = [16]", 16, 0, 64, 4),
        ("kind = 'dragonfly'; shape = [4, 5]", 20, 0, 80, 3),
        ("kind = 'dragonfly'; shape = [4, 3]; global_links = 2", 12, 0, 48, 3),
        ("kind = 'fat-tree'; shape = [4, 3]; spines = 2", 12, 5, 36, 4),
        ("kind = 'fat-tree'; shape = [2, 2, 4]", 16, 20, 96, 6),
        ("dim = [{kind = 'line', size = 2}, {kind = 'switch', size = 3}]", 6, 2, 18, 3),
        ("dim = [{kind = 'line', size = 2}, {kind = 'switch', size = 3, shared = true}]", 6, 1, 18, 2),
        ("npus = 4; link = [{from = '0-1', to = '2,3'}]", 4, 0, 8, 2),
        ("npus = 4; link = [{from = '0-2', to = '1-3', pairwise = true}]", 4, 0, 6, 3),
        ("kind = 'mesh'; shape = 5; switches = 's'; link = [{from = [0, 4], to = 's'}]", 5, 1, 12, 3),
    ] {
        let fabric = read(text).unwrap();
        let found = (fabric.npus(), fabric.switches().len(), fabric.links().len(), fabric.describe().diameter);
        assert_eq!(found, (npus, switches, links, Diameter::Exact(diameter)), "{text}");
    }
}

#[test]
fn files_of_the_first_version_keep_their_meaning() {
    let mesh = fixture("shape");
    assert_eq!((speeds(&mesh, 1, 2), speeds(&mesh, 4, 0)), (vec![53.6870912], vec![80.5306368]));
    assert_eq!((speeds(&mesh, 1, 0), mesh.failed_npus(), mesh.links().len()), (vec![], &[NodeId(5)][..], 24));
    let product = fixture("dimensions");
    assert_eq!((speeds(&product, 5, 13), speeds(&product, 1, 9)), (vec![300.0], vec![25.0]));
    assert_eq!((product.link_model(), product.startup()), (LinkModel::Pipelined, Picos(3_000_000)));
    let graph = fixture("graph");
    assert_eq!([(0, 1), (1, 0), (3, 2)].map(|(a, b)| speeds(&graph, a, b)), [vec![10.0; 2], vec![], vec![100.0]]);
    for fabric in [mesh, product, graph] {
        assert_eq!(reread(&fabric), fabric);
    }
}

#[test]
fn spelling_does_not_change_the_fabric() {
    let plain = read("kind = 'fat-tree'; shape = [4, 3]; link_model = 'alpha-beta'").unwrap();
    for text in [
        "Kind = 'FatTree'; shape = '4X3'",
        "kind = 'fat_tree'; SHAPE = ' 4 × 3'",
        "kind = 'Fat Tree'; shape = ['4', 3.0]",
    ] {
        assert_eq!(read(&format!("{text}; link-model = 'AlphaBeta'")).as_ref(), Ok(&plain));
    }
}

#[test]
fn bad_files_name_the_line_and_the_fix() {
    for (text, place, phrase) in [
        ("npus = 2; bandwith = 1", "2:1", "did you mean \"bandwidth\"?"),
        ("kind = 'tours'", "1:8", "did you mean \"torus\"?"),
        ("npus = 2; bandwidth = 50 GB/s", "2:13", "in quotes"),
        ("npus = 2; bandwidth = '50 gb/s'", "2:13", "GB/s for bytes or Gb/s for bits"),
        ("npus = 2; bandwidth = 0", "2:13", "is zero"),
        ("npus = 2; latency = -1", "2:11", "negative"),
        ("npus = 2; latency = nan", "2:11", "finite"),
        ("npus = 2; NPUs = 3", "2:1", "given twice"),
        ("npus = 0", "1:8", "from 1 up"),
        ("npus = 4000000000", "1:8", "limit"),
        ("npus = 2; shape = [2]", "2:1", "does not apply"),
        ("kind = 'mesh'; shape = [2, 2]; spines = 2", "3:1", "does not apply"),
        ("kind = 'mesh'; shape = [4, 0]", "2:13", "from 1 up"),
        ("kind = 'mesh'; shape = [99999, 99999, 99999, 99999, 99999]", "2:9", "limit"),
        ("kind = 'full'; shape = 1000000", "2:9", "limit"),
        ("kind = 'dragonfly'; shape = [1, 999999]; global_links = 4000000000", "2:9", "limit"),
        ("kind = 'fat-tree'; shape = [2, 2, 2]; cores = 4000000000", "2:9", "limit"),
        ("kind = 'hypercube'; shape = 3", "2:9", "power of two"),
        ("kind = 'mesh'; shape = [2, 2]; latency = [1, 2, 3]", "3:11", "each of the 2 axes"),
        ("npus = 2; link = [{from = 0, to = 2}]", "2:25", "NPU 2 does not exist"),
        ("npus = 2; link = [{from = 1, to = '0-1'}]", "2:9", "node 1 to itself"),
        ("npus = 2; switches = ['leaf']; link = [{from = 0, to = 'laef'}]", "3:25", "did you mean \"leaf\"?"),
        ("npus = 999999; link = [{from = '0-9999', to = '10000-99999'}]", "2:9", "limit"),
        ("npus = 2; switches = ['a', 'a']", "2:18", "already"),
        ("npus = 2; switches = 2", "2:12", "names"),
        ("kind = 'ring'; npus = 4; failed_links = [[0, 2]]", "3:17", "0 has links to 1, 3"),
        ("kind = 'ring'; npus = 4; failed_links = [0, 1]", "3:17", "pairs"),
        ("npus = 2; failed_npus = '0-1'", "2:15", "no working NPU"),
        ("[[dim]]; kind = 'ring'; size = 2; name = 'x'", "4:1", "above the first [[dim]]"),
        ("# no latency; npus = 2; link = [{from = 0, to = 1}]", "3:9", "`latency` is missing"),
    ] {
        let message = read(text).expect_err(text);
        assert!(message.starts_with(&format!("t.toml:{place}: ")) && message.contains(phrase), "{message}");
    }
}

#[test]
fn deep_nesting_is_an_error() {
    let dotted = format!("{{{} = ", ["a"; 79].join("."));
    for text in ["[".repeat(100_000), "{a = ".repeat(100_000), dotted.repeat(79) + "1" + &"}".repeat(79)] {
        assert!(read(&format!("npus = {text}")).is_err());
    }
}

#[test]
fn faults_take_switch_names_directions_and_parallel_links() {
    let intact = fixture("graph");
    let with = |list: &[Fault<'_>]| {
        let mut faults = Faults::new(&intact);
        list.iter().for_each(|&fault| faults.add(fault).unwrap());
        faults.finish().unwrap()
    };
    let broken = with(&[Fault::Link("HUB-A-2"), Fault::Link("1>hub-a"), Fault::Slow("1-0=0.5")]);
    let found = [(2, 3), (3, 2), (1, 3), (3, 1), (0, 1)].map(|(from, to)| speeds(&broken, from, to));
    assert_eq!(found, [vec![], vec![], vec![], vec![100.0], vec![5.0; 2]]);
    let broken = with(&[Fault::Npu("0"), Fault::Link("0-1")]);
    assert_eq!((broken.npus(), broken.links().len()), (3, 4));
}

#[test]
fn presets_match_their_folder_and_their_hardware() {
    assert_presets_match(tacos::formats::topology::PRESETS, "topologies");
    let egress = [("dgx1", 150e9), ("a100-4x8", 325e9), ("h100-4x8", 500e9), ("mi250-1x16", 350e9)];
    for preset in tacos::formats::topology::PRESETS {
        let (fabric, notes) = tacos::formats::topology::read(&preset.source()).unwrap();
        assert_eq!((fabric.name(), notes, &reread(&fabric)), (preset.name, vec![], &fabric));
        assert!(matches!(fabric.describe().diameter, Diameter::Exact(_)));
        for (_, expected) in egress.iter().filter(|(name, _)| *name == preset.name) {
            let sum =
                |npu| fabric.outgoing(npu).iter().map(|&id| fabric.link(id).bandwidth.bytes_per_second()).sum::<f64>();
            assert!(fabric.healthy_npus().all(|npu| sum(npu) == *expected), "{}", preset.name);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn any_graph_converts_exactly_and_has_the_brute_force_diameter(
        npus in 2..13u32,
        switches in 0..3u32,
        ring: bool,
        name in ".{0,8}",
        links in prop::collection::vec((0..99u32, 0..99u32, 1.0..1e12f64, 0..9_999_999u64, any::<bool>()), 0..30),
    ) {
        let mut parts = Topology::builder(npus);
        parts.switches = (0..switches).map(|index| format!("s{index}{name}")).collect();
        parts.name = name;
        let nodes = npus + switches;
        let ring = (0..npus).filter(|_| ring).map(|npu| (npu, (npu + 1) % npus, 1e9, 0, false));
        let mut hops = vec![vec![99; nodes as usize]; nodes as usize];
        for (a, b, speed, latency, duplex) in ring.chain(links) {
            let (a, b) = (a % nodes, b % nodes);
            for (from, to) in [(a, b), (b, a)].into_iter().take(1 + usize::from(duplex)).filter(|_| a != b) {
                parts.link(NodeId(from), NodeId(to), Bandwidth::new(speed).unwrap(), Picos(latency));
                hops[from as usize][to as usize] = 1;
            }
        }
        let fabric = parts.build().unwrap();
        prop_assert_eq!(&reread(&fabric), &fabric);

        let pairs = |count: u32| (0..count as usize).flat_map(move |a| (0..count as usize).map(move |b| (a, b)));
        for via in 0..nodes as usize {
            pairs(nodes).for_each(|(a, b)| hops[a][b] = hops[a][b].min(hops[a][via] + hops[via][b]));
        }
        let longest = pairs(npus).filter(|(a, b)| a != b).map(|(a, b)| hops[a][b]).max().unwrap();
        match fabric.describe().diameter {
            Diameter::Disconnected { from, to } => prop_assert_eq!(hops[from.index()][to.index()], 99),
            found => prop_assert_eq!(found, Diameter::Exact(longest)),
        }
    }
}
