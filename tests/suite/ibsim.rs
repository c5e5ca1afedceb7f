//! The listings that the real ibnetdiscover and iblinkinfo print of a fabric that ibsim simulates.

use crate::{Run, Sandbox, confined};
use std::collections::BTreeMap;

/// Six hosts of two NICs on three leaves, each with two cables to each of two spines. Two cables are degraded.
fn net_file() -> String {
    // The tools run on the first node, which must stay plugged in.
    let mut nodes = BTreeMap::<_, String>::new();
    let mut cable = |a: (String, u32), b: (String, u32), rate: &str| {
        for (own, far) in [(&a, &b), (&b, &a)] {
            let line = format!("[{}]\t\"{}\"[{}]\t\t# \"{1}\" lid 0 {rate}\n", own.1, far.0, far.1);
            nodes.entry((own.0 != "dgx7 mlx5_0", own.0.clone())).or_default().push_str(&line);
        }
    };
    for (host, nic) in (0..6).flat_map(|host| [(host, 0), (host, 1)]) {
        let rate = if (host, nic) == (3, 1) { "4xEDR" } else { "4xHDR" };
        cable((format!("dgx{} mlx5_{nic}", host + 7), 1), (format!("tor{}", host / 2), 1 + host % 2 * 2 + nic), rate);
    }
    for (leaf, uplink) in (0..3).flat_map(|leaf| (0..4).map(move |uplink| (leaf, uplink))) {
        let rate = if (leaf, uplink) == (1, 2) { "1xHDR" } else { "4xHDR" };
        cable((format!("tor{leaf}"), 9 + uplink), (format!("top{}", uplink / 2), 1 + leaf * 2 + uplink % 2), rate);
    }
    let paragraph = |((_, name), ports): ((bool, String), String)| {
        format!("{} \"{name}\"\n{ports}\n", if name.contains(' ') { "Hca\t1" } else { "Switch\t12" })
    };
    nodes.into_iter().map(paragraph).collect()
}

/// Lists the fabric, pulls the cables of a trunk, a NIC and a whole host, and lists it again in every form.
const SCRIPT: &str = r#"
    export LD_LIBRARY_PATH=$(dirname $(find /usr/lib -name libumad2sim.so)) OSM_TMP_DIR=$PWD OSM_CACHE_DIR=$PWD
    sim() { timeout -k 5 60 env LD_PRELOAD=libumad2sim.so "$@"; }
    await() { timeout 60 sh -c "until grep -q '$1' ibsim.log; do sleep 0.1; done"; }
    mkfifo console
    timeout -k 5 120 stdbuf -oL ibsim -s fabric.net <console >ibsim.log 2>&1 &
    trap "kill $!" EXIT
    exec 3>console
    await 'simulator ready'
    sim opensm -o -f opensm.log
    sim ibnetdiscover >before
    printf 'Unlink "%s"[%s]\n' tor0 10 tor0 4 tor2 3 tor2 4 >&3
    echo 'Dump "tor2"' >&3
    await 'Net status'
    sim opensm -o -f opensm.log
    sim ibnetdiscover >discover
    sim ibnetdiscover --ports >ports
    sim ibnetdiscover --grouping --full >grouped
    sim iblinkinfo >linkinfo
    sim iblinkinfo --line --additional >lines
    sim iblinkinfo --switches-only >switches
"#;

#[test]
#[ignore = "needs ibsim-utils, opensm, infiniband-diags and network namespaces"]
fn the_listings_of_a_damaged_fabric_read_right() {
    let sandbox = Sandbox::new();
    sandbox.write("fabric.net", net_file());
    Run::from(confined::shell(SCRIPT).current_dir(sandbox.path("")).output().unwrap()).ok();

    let convert = |listing: &str| {
        sandbox.run(&format!("topo {listing} --server dgx-a100 --nics 2 --earlier before --format json"))
    };
    let notes = [
        "host dgx12 is down or gone",
        "NIC mlx5_1 of dgx8 is down or missing",
        "NIC mlx5_1 of dgx10, on tor1 port 4, runs at 4xEDR and not at 4xHDR",
        "the cable from top0 port 2 to tor0 port 10 is down or gone",
        "the cable from top1 port 3 to tor1 port 11 runs at 1xHDR and not at 4xHDR",
    ];
    let run = convert("discover").fails(0, &notes);
    assert_eq!(run.stderr.lines().count(), notes.len(), "{}", run.stderr);
    let (stderr, fabric) = (run.stderr.clone(), run.json());
    assert_eq!(fabric["failed_npus"], serde_json::json!(Vec::from_iter(40..48)));
    // Of 24 cables, four are pulled and two are slow; five NVSwitches have eight GPUs each.
    let speeds = fabric["links"].as_array().unwrap().iter().map(|link| link["bytes_per_second"].as_f64().unwrap());
    let count = |speed: f64| speeds.clone().filter(|&own| own == speed).count() / 2;
    assert_eq!([25e9, 12.5e9, 6.25e9, 300e9].map(count), [18, 1, 1, 40]);

    for listing in ["ports", "grouped", "linkinfo", "lines"] {
        let run = convert(listing);
        assert_eq!(run.stderr, stderr, "{listing}");
        assert_eq!(run.json(), fabric, "{listing}");
    }
    convert("switches").fails(2, &["cut short"]);
}
