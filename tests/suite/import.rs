//! Recognition by content, and the readers of ASTRA-sim YAML, ns-3 link lists and CSV.

use crate::common::import::{CSV, NS3, SIMAI, YAML};
use crate::{Sandbox, tacos};

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (clean, saved) in [
        (YAML, "---\nLatency: [0.7 µs, 20.5]\nTopology:\n- ring\n- SWITCH\nnpus-count: [3, '2']\nbandwidth: [2.5, 1]"),
        (NS3, &format!("Our lab\n\n{}", NS3.replace(' ', "\t").replace("Gbps", " Gb/s").replace('\n', " # x\n\n"))),
        (CSV, &format!("sep=;\nOur lab;;;\n;;;\n{}", CSV.replace(',', ";").replace('.', ",").replace('\n', ";\n;;\n"))),
        (CSV, "bw_Gbps,FROM,to,\"delay [µs]\"\n100,0,1,0.7\n200,1.0E+00,2,\"1,5\"\n25 GB/s,2.0,0,700 ns\n"),
        (CSV, "src,dst,latency_ns,bandwidth_gb_per_s\n0,1,700,12.5\n1,2,1500,25\n2,0,700,25\n"),
        (
            CSV,
            "|**Src**|Dest|Delay (ns)|bw_gbit_per_s|\n|:-|--:|-|-|\n| 0 | 1 | 700 | 100 |\n|1|2|1500|200|\n|2|0|700|200|",
        ),
        (
            CSV,
            "Src,Dest,\"Delay\n(ns)\",bw GB/s,Why\n0,1,700,12.5,\"a\n# b\n\n5,6\"\n# c,\"d\n1,2,1500,25\n2,0,700,25,\"e\n",
        ),
    ] {
        assert_eq!(Sandbox::new().topology(saved), Sandbox::new().topology(clean), "{saved}");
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
        (format!("{NS3}3 9 1Gbps 1us 0"), "f:1", "counts 3 links, but the file lists 4"),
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
    assert_eq!(sandbox.topology(&sandbox.read("s.json")), sandbox.topology(CSV));
    assert_eq!(sandbox.topology(&sandbox.run("topo ring --format csv").ok()), sandbox.topology(CSV));
    assert_eq!(sandbox.topology("name = '''\ntopology: [ Ring ]\n'''\nnpus = 2").npus(), 2);
}

#[test]
fn the_csv_of_a_fabric_reads_back_with_its_switches() {
    let sandbox = Sandbox::new();
    let csv = sandbox.run("topo a100-2x8 --format csv").ok();
    let (source, copy) = (sandbox.topology(&sandbox.run("topo a100-2x8 --format json").ok()), sandbox.topology(&csv));
    assert_eq!((copy.npus(), copy.nodes(), copy.links()), (16, source.nodes(), source.links()));
    sandbox.run_with_stdin("topo -", csv.replacen(",16\n", ",15\n", 1)).fails(2, &[":3:", "same count"]);
}

#[test]
fn simais_nvswitch_reduces_if_that_of_its_gpu_does() {
    let reducing = |gpu| Sandbox::new().topology(&SIMAI.replace("H800", gpu)).reducing_switches().to_vec();
    assert_eq!(["H800", "A100"].map(reducing), [vec![tacos::NodeId(2)], vec![]]);
}
