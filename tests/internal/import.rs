//! Recognition by content, and the readers of ASTRA-sim YAML, ns-3 link lists and CSV.

use super::common::import::{CSV, Fabric, NS3, SIMAI, YAML};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tacos::Topology;
use tacos::formats::import::{self, gpu::ServerHints};
use tacos::formats::text::Source;

fn read(text: &str) -> (Topology, String) {
    let (topology, notes) =
        import::read(&Source::new("f", text), &ServerHints::default()).unwrap_or_else(|e| panic!("{e}"));
    (topology, notes.iter().map(|note| format!("{note}\n")).collect())
}

/// Each link's ends, bytes per second and picoseconds.
fn links(topology: &Topology) -> Vec<(u32, u32, f64, u64)> {
    topology.links().iter().map(|l| (l.from.0, l.to.0, l.bandwidth.bytes_per_second(), l.latency.0)).collect()
}

#[test]
fn astra_counts_in_gib_and_varies_the_first_dimension_fastest() {
    let (topology, notes) = read(YAML);
    let (links, gib) = (links(&topology), f64::from(1 << 30));
    assert_eq!((topology.npus(), topology.switches().len(), links.len()), (6, 3, 24));
    assert!(links.contains(&(2, 0, 2.5 * gib, 700_000)) && links.contains(&(3, 6, gib, 20_500)));
    assert!(notes.starts_with("f:4: bandwidths are read as GiB/s"), "{notes}");
    assert!(read(&YAML.replace("3, 2", "2, 2")).1.contains("ring of 2"));
}

#[test]
fn link_lists_are_duplex_and_count_in_bits() {
    let topology = read(NS3).0;
    assert_eq!((topology.npus(), topology.links().len()), (3, 6));
    assert_eq!(links(&topology)[4..], [(3, 2, 5e9, 700_000), (2, 3, 5e9, 700_000)]);
    assert_eq!(read(SIMAI).0.switches(), ["nv2", "sw3"]);
    let (topology, notes) = read("3 1 2\n0\n1 0 8Gbps 1us 0.01\n2 0 8Gbps 1us 0\nThe end.\n");
    assert_eq!(links(&topology)[0], (0, 2, 1e9, 1_000_000));
    assert!(["renumbered", "error rates", "after the last link"].iter().all(|note| notes.contains(note)), "{notes}");
}

#[test]
fn csv_rows_are_directed() {
    let (topology, notes) = read(CSV);
    assert_eq!(links(&topology), [(0, 1, 12.5e9, 700_000), (1, 2, 25e9, 1_500_000), (2, 0, 25e9, 700_000)]);
    assert!(notes.contains("one direction"), "{notes}");
}

/// Hands mutations of `clean` to `read`, which says whether it took one.
fn mutate_for(clean: &str, read: impl Fn(Source) -> bool) {
    const PIECES: [&str; 24] = [
        "\n",
        " ",
        "\t",
        ",",
        ";",
        ".",
        "\"",
        "#",
        "[",
        "]",
        "{",
        ":",
        "- ",
        "&a ",
        "*a",
        "|",
        "(",
        "0",
        "7",
        "-1",
        "1e999",
        "4294967295",
        "µ",
        "\u{a0}",
    ];
    let cases = std::env::var("TACOS_FUZZ_CASES").map_or(2000, |cases| cases.parse().unwrap());
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    let mut below = |limit: usize| rng.random_range(0..limit);
    let mut accepted = 0;
    for _ in 0..cases {
        let mut text: Vec<char> = clean.chars().collect();
        for _ in 0..=below(4) {
            let start = below(text.len());
            let end = text.len().min(start + below(4));
            let insert = match below(3) {
                0 => Vec::new(),
                1 => PIECES[below(PIECES.len())].chars().collect(),
                _ => text.iter().skip(below(text.len())).take(below(30)).copied().collect(),
            };
            text.splice(start..end, insert);
        }
        accepted += usize::from(read(Source::new("f", String::from_iter(text))));
    }
    assert!(0 < accepted && accepted < cases);
}

fn survives_toml(topology: &Topology, source: &Source) -> bool {
    let is_small = topology.links().len() < 1000 && topology.nodes() < 1000;
    if is_small {
        let mut toml = Vec::new();
        tacos::formats::topology::write_toml(topology, &mut toml).unwrap();
        assert_eq!(links(&read(str::from_utf8(&toml).unwrap()).0), links(topology), "{}", source.text);
    }
    is_small
}

/// A mutated file is refused, or gives a fabric that survives the trip through TOML.
fn mutate(clean: &str) {
    mutate_for(clean, |source| match import::read(&source, &ServerHints::default()) {
        Ok((topology, _)) => survives_toml(&topology, &source),
        Err(error) => {
            assert!(error.to_string().starts_with("f:") && !error.message().is_empty());
            false
        }
    });
}

/// The same for a file that lists hosts. `earlier` is an earlier listing.
fn mutate_cluster(clean: &str, earlier: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let [path, old] = ["f", "old"].map(|name| folder.path().join(name));
    let earlier = earlier.map(|text| std::fs::write(&old, text).map(|()| old).unwrap());
    let options = tacos::ClusterOptions { server: Some("gb200-tray".into()), earlier, ..Default::default() };
    mutate_for(clean, |source| {
        std::fs::write(&path, &source.text).unwrap();
        let cluster = tacos::Cluster::open(path.to_str().unwrap(), &options, &mut Vec::new());
        cluster.is_ok_and(|cluster| survives_toml(&cluster.topology, &source))
    });
}

#[test]
fn mutated_listings_never_panic() {
    let earlier = Fabric::rails(3, 2, 2);
    let present = earlier.clone().remove("n2 mlx5_0").rate("s1:1", "2xHDR").clone();
    mutate_cluster(&present.ibnetdiscover(), Some(earlier.iblinkinfo()));
    mutate_cluster(&present.iblinkinfo(), None);
}

#[test]
fn mutated_files_of_schedulers_never_panic() {
    mutate_cluster(
        "SwitchName=a Level=0 Nodes=n[1-2]\nSwitchName=b Level=1 Nodes=n[1-2] Switches=a\nBlockName=r Nodes=n1\n",
        None,
    );
    mutate_cluster(
        "- topology: é\n  tree:\n    switches:\n    - {switch: a, nodes: 'n[1-2]'}\n    - switch: b\n      children: a\n",
        None,
    );
    let labels = "{fabric.topograph.run/tier-0: a, fabric.topograph.run/tier-1: b, nvidia.com/gpu.clique: c}";
    mutate_cluster(&format!("apiVersion: v1\nitems:\n- metadata: {{name: n, labels: {labels}}}\nkind: List\n"), None);
}

#[test]
fn mutated_yaml_never_panics() {
    mutate(YAML);
}

#[test]
fn mutated_link_lists_never_panic() {
    mutate(NS3);
    mutate(SIMAI);
}

#[test]
fn mutated_csv_never_panics() {
    mutate(CSV);
}
