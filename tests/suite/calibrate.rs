//! `tacos calibrate` and its log reader, on logs made from known machines.

use crate::Sandbox;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tacos::calibrate::log;
use tacos::input::Source;
use tacos::{Bytes, Kind, Picos};

const MIB: u64 = 1 << 20;
const SIZES: [u64; 3] = [64 * MIB, 1024 * MIB, 8192 * MIB];

/// A log in the current layout, of a machine that takes `fixed` microseconds and then runs at `busbw`.
fn measured(kind: Kind, ranks: usize, fixed: f64, busbw: f64) -> String {
    let mut text = format!("# Collective test starting: {}_perf\n# nThread 1 nGpus 1\n", kind.name().replace('-', "_"));
    for rank in 0..ranks {
        text += &format!("#  Rank {rank} Group 0 Pid 7{rank} on node device {rank} [0x1{rank}] GPU\n");
    }
    text += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
    let (factor, redop) = (kind.bus_factor(ranks), if kind == Kind::AllGather { "none" } else { "sum" });
    for size in SIZES {
        let time = fixed + size as f64 * factor / busbw / 1e3;
        let algbw = size as f64 / time / 1e3;
        let result = format!("{time:.2} {algbw:.2} {:.2} 0", algbw * factor);
        text += &format!("{size} {} float {redop} -1 {result} {result}\n", size / 4);
    }
    text
}

fn with_log(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.log", text);
    sandbox
}

fn rows(text: &str) -> Vec<(Bytes, Picos)> {
    let (tables, _) = log::read(&Source::new("a.log", text)).unwrap();
    tables.iter().flat_map(|table| &table.rows).map(|row| (row.size, row.time)).collect()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() <= share, "{value} is not near {expected}");
}

#[test]
fn the_fit_recovers_the_machine_and_synth_agrees() {
    let sandbox = with_log(&measured(Kind::AllGather, 8, 40.0, 220.0));
    let report = sandbox.run("calibrate a100-1x8 a.log -o fit.toml --format json").json();
    assert_near(&report["link_classes"][0]["bandwidth_gb_per_s"], 220.0, 0.01);
    assert_near(&report["startup_us"], 35.0, 0.15);
    for row in report["rows"].as_array().unwrap() {
        assert_near(&row["predicted_us"], row["measured_us"].as_f64().unwrap(), 0.01);
        let synth = sandbox.run(&format!("synth fit.toml --size {}B --format json", row["size_bytes"])).json();
        assert_near(&row["predicted_us"], synth["time_us"].as_f64().unwrap(), 1e-6);
    }
    sandbox.write("b.log", measured(Kind::ReduceScatter, 8, 40.0, 110.0));
    let held = sandbox.run("calibrate fit.toml b.log --no-fit --format json").json();
    assert_near(&held["rows"][2]["error"], -0.5, 0.02);
}

#[test]
fn a_class_that_the_logs_do_not_constrain_stays() {
    let sandbox = with_log(&measured(Kind::AllGather, 2, 20.0, 8.0));
    let links = "{ from = 0, to = 's', bandwidth = '900 GB/s' }, { from = 1, to = 's', bandwidth = '10 GB/s' }";
    sandbox.write("t.toml", format!("npus = 2\nswitches = ['s']\nlatency = '1 us'\nlink = [{links}]"));
    let classes = &sandbox.run("calibrate t.toml a.log --format json").json()["link_classes"];
    assert_eq!(classes[0]["bandwidth_fitted"], false);
    assert_eq!(classes[0]["bandwidth_gb_per_s"], 900.0);
    assert_near(&classes[1]["bandwidth_gb_per_s"], 8.0, 0.01);
}

#[test]
fn in_switch_reduction_is_explained_and_not_fitted() {
    let gather = measured(Kind::AllGather, 8, 30.0, 360.0);
    let fitted = |text: &str| with_log(text).run("calibrate h100-1x8 a.log -o -").ok();
    let reduce = measured(Kind::AllReduce, 8, 0.0, 481.0);
    assert_eq!(fitted(&(reduce.clone() + &gather)), fitted(&gather));
    let report = with_log(&reduce).run("calibrate h100-1x8 a.log --effort quick").ok();
    for phrase in ["481 GB/s", "bound of 450", "in-switch reduction", "Nothing was fitted"] {
        assert!(report.contains(phrase), "{report}");
    }
    let report = with_log(&gather).run("calibrate a100-1x8 a.log --effort quick").ok();
    assert!(report.contains("faster links") && !report.contains("in-switch"), "{report}");
}

#[test]
fn a_slow_machine_fails_the_threshold() {
    let sandbox = with_log(&measured(Kind::AllGather, 8, 30.0, 195.0));
    let run = |least| sandbox.run(&format!("calibrate a100-1x8 a.log --format csv --min-efficiency {least}"));
    assert_eq!(run("60%").ok().lines().count(), 1 + SIZES.len());
    run("0.7").fails(1, &["all-gather in a.log measures 0.649"]);
}

#[test]
fn logs_that_do_not_fit_the_request_are_refused() {
    let whole = measured(Kind::AllReduce, 8, 30.0, 200.0);
    let unnamed = whole.split_once('\n').unwrap().1;
    for (text, flags, cause) in [
        (whole.split("67108864").next().unwrap(), "", "no data rows"),
        (&measured(Kind::AllReduce, 4, 30.0, 200.0), "", "4 ranks, but the topology has 8"),
        (unnamed, "", "--collective"),
        (unnamed, "--collective all-gather", "ratio is 0.875"),
        (&whole, "--collective all-gather", "not among them"),
        (&whole.replace("67108864", "6710886"), "", "but algbw is"),
        (&whole.replace("all_reduce", "sendrecv"), "", "only sendrecv"),
        (&whole.replace("7 Group 0", "7 Group 1"), "", "split into groups"),
        (&whole, "-o a.log", "would overwrite"),
    ] {
        with_log(text).run(&format!("calibrate a100-1x8 a.log {flags}")).fails(2, &[cause]);
    }
}

const TORN: &str = "\
[1,0]<stdout>:# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
[1,0]<stdout>: 0 0 float none -1 0.2 0.00 0.00 0 0.2 0.00 0.00 0
[1,0]<stdout>: 4000 500 float none -1gpu7:41:41 [0] NCCL INFO comm ready
[1,1]<stdout>:3 rings
[1,0]<stdout>:gpu7:41:52 [0] NCCL INFO Connected all rings
[1,0]<stdout>: 8.00 0.50 0.25 0gpu7:41:41 [0] NCCL INFO done
[1,0]<stdout>: 4.00 1.00 0.50 0
[1,0]<stdout>: 8000 1000 float none -1 9.00 0.8";

#[test]
fn every_layout_gives_the_same_row() {
    for text in [
        TORN,
        "# size count type time algbw busbw error\n4000 500 float 8.00 0.50 0.25 N/A",
        "# size count type redop time algbw busbw error\n4000 500 float 8.00 0.50 0.25 0e+00",
        " 0: # size count type redop root time algbw busbw #wrong\n 0: 4000 500 half sum 0 8,00 0,50 0,25 0",
        "\x1b[1m#\tSIZE\tCOUNT\tTYPE\tTIME\tALGBW\tBUSBW\x1b[0m\r\n\r\n4000\t500\tFLOAT\t8.00\t0.50\t0.25\r\n",
        "# size count type time i_min algbw busbw #wrong timestamp\n4000 500 int8 8.00 7.1 0.50 0.25 0 2025-01-02 10:00",
    ] {
        assert_eq!(rows(text), [(Bytes(4000), Picos::from_micros(8.0))], "{text}");
    }
}

/// `TACOS_FUZZ_CASES` raises the number of cases.
#[test]
fn mutated_logs_never_panic() {
    let cases = std::env::var("TACOS_FUZZ_CASES").map_or(3000, |cases| cases.parse::<u64>().unwrap());
    let seeds = [measured(Kind::AllReduce, 2, 30.0, 200.0), TORN.to_owned()];
    let pieces = ["", " ", "\n", "-", "é", "\x1b", ":", "0", "1e308", "nan", "99999999999", " NCCL INFO ", " time "];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..cases {
        let mut bytes = seeds[rng.random_range(0..seeds.len())].clone().into_bytes();
        for _ in 0..rng.random_range(1..6) {
            let at = rng.random_range(0..=bytes.len());
            let end = bytes.len().min(at + rng.random_range(0..12));
            bytes.splice(at..end, pieces[rng.random_range(0..pieces.len())].bytes());
        }
        match log::read(&Source::new("a.log", String::from_utf8_lossy(&bytes))) {
            Ok((tables, _)) => {
                let mut rows = tables.iter().flat_map(|table| &table.rows);
                assert!(rows.all(|row| row.size.0 > 0 && row.time > Picos::ZERO && row.busbw.is_finite()));
            }
            Err(error) => assert!(error.to_string().starts_with("a.log")),
        }
    }
}
