//! Recognition by content, and the readers of ASTRA-sim YAML, ns-3 link lists and CSV.

use crate::{Sandbox, tacos};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tacos::Topology;
use tacos::import::{self, Hints};
use tacos::input::Source;

const YAML: &str =
    "# é\ntopology: [ Ring, Switch ]\nnpus_count: [ 3, 2 ]\nbandwidth: [ 2.5, 1 ]\nlatency: [ 700, 20.5 ]\n";
const NS3: &str = "4 1 3\n3\n0 3 100Gbps 0.002ms 0\n1 3 100Gbps 0.002ms 0\n3 2 40Gbps 700ns 0\n";
const SIMAI: &str = "4 2 1 1 3 H800\n2 3\n0 2 1600Gbps 25ns 0\n1 2 1600Gbps 25ns 0\n1 3 100Gbps 1us 0\n";
const CSV: &str = "3\nSrc,Dest,Latency (ns),Bandwidth (GB/s)\n0,1,700,12.5\n1,2,1500,25\n2,0,700,25\n";

fn read(text: &str) -> (Topology, String) {
    let (topology, notes) = import::read(&Source::new("f", text), &Hints::default()).unwrap_or_else(|e| panic!("{e}"));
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

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (clean, saved) in [
        (YAML, "---\nLatency: [0.7 µs, 20.5]\nTopology:\n- ring\n- SWITCH\nnpus-count: [3, '2']\nbandwidth: [2.5, 1]"),
        (NS3, &format!("Our lab\n\n{}", NS3.replace(' ', "\t").replace("Gbps", " Gb/s").replace('\n', " # x\n\n"))),
        (CSV, &format!("sep=;\nOur lab;;;\n;;;\n{}", CSV.replace(',', ";").replace('.', ",").replace('\n', ";\n;;\n"))),
        (CSV, "bw_Gbps,FROM,to,\"delay [µs]\"\n100,0,1,0.7\n200,1.0E+00,2,\"1,5\"\n25 GB/s,2.0,0,700 ns\n"),
    ] {
        assert_eq!(read(saved).0, read(clean).0, "{saved}");
    }
    for text in [YAML, NS3, CSV] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let piped = |bytes: Vec<u8>| Sandbox::new().run_with_stdin("topo - --format json", bytes).ok();
        assert_eq!(piped(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()), piped(text.into()));
    }
}

#[test]
fn damaged_files_are_refused_with_the_place_and_the_cause() {
    for (text, place, cause) in [
        (YAML.replace("2.5", "tbd"), "f:4:14", "\"tbd\""),
        (YAML.replace("2.5", "2,5"), "f:4", "length 3"),
        (YAML.replace("Ring", "Rign"), "f:2", "\"Ring\"?"),
        (YAML.replace("3, 2", "9999, 9999"), "f:3", "limit"),
        (YAML.replace("latency", "#"), "f:", "`latency` is missing"),
        (format!("{YAML}latency: [1, 1]"), "f:6", "twice"),
        (NS3.replace("4 1 3", "4 1 4"), "f:1", "counts 4 links"),
        (NS3.replace("4 1 3", "4 1 2"), "f:1", "lists 3"),
        (NS3.replace("4 1 3", "4 2 3"), "f:1", "counts 2 switches"),
        (NS3.replace("4 1 3", "4 1 3 0 0 0 0"), "f:1", "seven"),
        (NS3.replace("4 1 3", "4000000000 1 3"), "f:1", "limit"),
        (NS3.replace("700ns", "700"), "f:5", "no unit"),
        (NS3.replace("3 2", "3 4"), "f:5:3", "node 4 does not exist"),
        (CSV.replace("12.5", "12,5"), "f:3", "more cells"),
        (CSV.replace("1500", "\"1,500\""), "f:4", "thousands"),
        (CSV.replace(',', ";").replace('.', ",").replace("1500", "1.500"), "f:4", "thousands"),
        (CSV.replace(" (ns)", ""), "f:3", "no unit"),
        (CSV.replace("GB/s", "gb/s"), "f:3", "ambiguous"),
        (CSV.replace("2,0", "#REF!,0"), "f:5", "not a node number"),
        (CSV.replace("2,0", "2,2"), "f:5", "itself"),
        (CSV.replace("3\n", "4\n"), "f:", "NPU 3 of 4"),
        ("kind = mesh\n".to_owned(), "f:1", "invalid TOML"),
        ("{\"npus\": 2,".to_owned(), "f:", "invalid JSON"),
        ("Dear all,\n".to_owned(), "f:", "ASTRA-sim network YAML"),
    ] {
        Sandbox::new().write("f", text).run("topo f").fails(2, &[place, cause]);
    }
}

#[test]
fn our_own_output_reads_back() {
    let sandbox = Sandbox::new();
    let fabric = tacos("topo a100-2x8 --fail-npu 0 --format json").ok();
    assert_eq!(sandbox.run_with_stdin("topo - --format json", fabric.clone()).ok(), fabric);
    sandbox.write("ring", CSV).run("synth ring --effort quick -o s.json").ok();
    assert_eq!(read(&sandbox.read("s.json")).0, read(CSV).0);
    assert_eq!(read(&sandbox.run("topo ring --format csv").ok()).0, read(CSV).0);
    assert_eq!(read("name = '''\ntopology: [ Ring ]\n'''\nnpus = 2").0.npus(), 2);
}

/// A mutated file is refused, or gives a fabric that survives the trip through TOML.
fn mutate(clean: &str) {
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
        let source = Source::new("f", String::from_iter(text));
        match import::read(&source, &Hints::default()) {
            Ok((topology, _)) if topology.links().len() < 1000 && topology.nodes() < 1000 => {
                let mut toml = Vec::new();
                tacos::topology::write_toml(&topology, &mut toml).unwrap();
                assert_eq!(links(&read(str::from_utf8(&toml).unwrap()).0), links(&topology), "{}", source.text);
                accepted += 1;
            }
            Ok(_) => {}
            Err(error) => assert!(error.to_string().starts_with("f:") && !error.message().is_empty()),
        }
    }
    assert!(0 < accepted && accepted < cases);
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
