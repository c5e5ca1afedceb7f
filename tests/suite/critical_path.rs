//! `sim --critical-path` on schedules whose chain is known.

use crate::Sandbox;
use crate::common::critical_path::{Row, triangle};
use serde_json::{Value, json};
use tacos::{Bytes, Collective, Kind};

/// A folder whose `s.json` broadcasts chunks of 1000 bytes on the triangle.
fn saved(chunks: u32, rows: &[Row<'_>]) -> Sandbox {
    let (topology, mut collective) = (triangle(), Collective::new(Kind::Broadcast, Bytes(1000 * u64::from(chunks))));
    collective.chunks = tacos::Chunking::Fixed(chunks.try_into().unwrap());
    let mut file = Vec::new();
    tacos::synthesize(&topology, &collective, &tacos::Options::default()).unwrap().schedule.write(&mut file).unwrap();
    let (mut file, mut rows) = (serde_json::from_slice::<Value>(&file).unwrap(), rows.to_vec());
    rows.sort_by(|a, b| a.2.total_cmp(&b.2));
    let link = |ends: &[u32]| topology.links().iter().position(|link| [link.from.0, link.to.0] == ends).unwrap();
    let transfer = |&(chunk, route, start): &Row<'_>| {
        let hops: Value = route.windows(2).map(|ends| json!({"link": link(ends), "start_us": start})).collect();
        json!({"chunks": [chunk], "op": "copy", "hops": hops})
    };
    file["transfers"] = rows.iter().map(transfer).collect();
    file["time_us"] = json!(rows[rows.len() - 1].2 + 1.0);
    let sandbox = Sandbox::new();
    sandbox.write("s.json", file.to_string());
    sandbox
}

#[test]
fn the_chain_follows_a_busy_link_and_then_the_data() {
    let rows: [Row<'_>; 4] = [(0, &[0, 3, 1], 0.0), (1, &[0, 3, 1], 1.0), (1, &[1, 2], 2.0), (0, &[0, 2], 0.0)];
    let sandbox = saved(2, &rows);
    assert_eq!(
        sandbox.run("sim s.json --critical-path --format csv").ok(),
        "transfer,start_us,arrival_us,from,to,bytes,link,cause,waited_for\n\
         0,0.0,1.0,0,1,1000,6,start,\n2,1.0,2.0,0,1,1000,6,link,0\n3,2.0,3.0,1,2,1000,4,data,2\n"
    );
    let json = sandbox.run("sim s.json --critical-path --format json").json();
    assert_eq!([&json["critical_path"][2]["arrival_us"], &json["time_us"]], [3.0, 3.0]);
    let table = sandbox.run("sim s.json --critical-path --max-time 2us").fails(1, &["--max-time"]).stdout;
    assert!(table.contains("link 0->sw, busy with transfer 0") && table.contains("data from transfer 2"), "{table}");
    assert!(sandbox.run("sim s.json --critical-path -o t.json").ok().contains("Critical path of"));
    sandbox.run("verify t.json").ok();
    sandbox.run("sim s.json --critical-path -o -").fails(2, &["--critical-path", "standard output"]);
    sandbox.run("sim s.json --critical-path --npu 0").fails(2, &["--critical-path", "--npu"]);
}

#[test]
fn a_long_chain_is_cut_to_a_screen() {
    let sent = |chunk| [(chunk, &[0, 1][..], f64::from(chunk)), (chunk, &[0, 2][..], f64::from(chunk))];
    let rows: Vec<_> = (0..30).flat_map(sent).collect();
    let sandbox = saved(30, &rows);
    let waits = |flags| sandbox.run(&format!("sim s.json --critical-path {flags}")).ok().matches("busy with").count();
    assert_eq!((waits(""), waits("--all")), (15, 29));
}
