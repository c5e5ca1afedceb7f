//! `tacos calibrate` and its log reader, on logs made from known machines.

use super::common::calibrate::{SIZES, measured, measured_on};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tacos::formats::nccl_tests::{self, Table};
use tacos::formats::text::Source;
use tacos::{Bytes, Kind, Picos};

fn rows(text: &str) -> Vec<(Bytes, Picos)> {
    let tables = nccl_tests::read(&Source::new("a.log", text)).tables.unwrap();
    tables.iter().flat_map(|table| &table.rows).map(|row| (row.size, row.time)).collect()
}

#[test]
fn a_program_may_have_a_suffix() {
    let log = measured(Kind::AllReduce, 2, 30.0, 200.0);
    for first in
        ["# Collective test starting: all_reduce_perf_mpi", "+ srun -J my_perf_job ./all_reduce_perf-cu12 -b 8"]
    {
        let text = format!("{first}\n{}", log.split_once('\n').unwrap().1);
        assert_eq!(nccl_tests::read(&Source::new("a.log", text)).tables.unwrap()[0].kind, Some(Kind::AllReduce));
    }
}

#[test]
fn a_time_of_two_digits_is_taken_from_algbw() {
    let log = |algbw| format!("# size count type time algbw busbw\n25000000000 1 float 1.2e+07 {algbw} 1.00");
    assert_eq!(rows(&log("2.00")), [(Bytes(25_000_000_000), Picos::from_micros(12.5e6))]);
    assert!(nccl_tests::read(&Source::new("a.log", log("1.50"))).tables.is_err());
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

/// A launcher tags every piece of output, and may put another rank's message between two pieces of a line.
#[test]
fn a_tag_may_tear_a_line_anywhere() {
    let devices = [("gpu10", 0), ("gpu10", 1), ("gpu20", 0), ("gpu20", 1)];
    let log = measured_on(Kind::AllReduce, &devices, &SIZES, 30.0, 200.0) + "# Out of bounds values : 0 OK\n";
    let read = |text: String| {
        let log = nccl_tests::read(&Source::new("a.log", text));
        let tables = log.tables.map(|tables| Vec::from_iter(tables.into_iter().map(|it| Table { span: 0..0, ..it })));
        (tables, log.failures, log.notes)
    };
    let whole = read(log.clone());
    for (own, other) in [
        ("[1,0]<stdout>:", "[1,3]<stderr>:"),
        ("[job-gpu10-7@1,0]<stdout>: ", "[job-gpu10-7@1,3]<stdout>: "),
        ("Mon Mar  3 10:00:01 2025[1,0]<stdout>:", "Mon Mar  3 10:00:02 2025[1,3]<stdout>:"),
        ("[default0]:", "[default3]:"),
        ("0: ", "3: "),
        (" 0: ", "13: "),
        ("[0] ", "[13] "),
    ] {
        for tear in [own.to_owned(), format!("{other}gpu20:7:7 [1] NCCL INFO Trees [0] 2/-1\n{own}")] {
            for at in (1..log.len()).filter(|&at| !log[..at].ends_with('\n')) {
                let [before, after] = [&log[..at], &log[at..]].map(|part| part.replace('\n', &format!("\n{own}")));
                let torn = format!("{own}{before}{tear}{after}");
                assert_eq!(read(torn.clone()), whole, "{torn}");
            }
        }
    }
}

/// `TACOS_FUZZ_CASES` raises the number of cases.
#[test]
fn mutated_logs_never_panic() {
    let cases = std::env::var("TACOS_FUZZ_CASES").map_or(3000, |cases| cases.parse::<u64>().unwrap());
    let seeds = [measured(Kind::AllReduce, 2, 30.0, 200.0), TORN.to_owned(), TORN.replace("[1,0]<stdout>:", " 0: ")];
    let pieces = [
        "",
        " ",
        "\n",
        "-",
        "é",
        "\x1b",
        ":",
        "0",
        "1e308",
        "nan",
        "99999999999",
        " NCCL INFO ",
        " time ",
        "]:",
        "0: ",
        "[0] ",
    ];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..cases {
        let mut bytes = seeds[rng.random_range(0..seeds.len())].clone().into_bytes();
        for _ in 0..rng.random_range(1..6) {
            let at = rng.random_range(0..=bytes.len());
            let end = bytes.len().min(at + rng.random_range(0..12));
            bytes.splice(at..end, pieces[rng.random_range(0..pieces.len())].bytes());
        }
        match nccl_tests::read(&Source::new("a.log", String::from_utf8_lossy(&bytes))).tables {
            Ok(tables) => {
                let mut rows = tables.iter().flat_map(|table| &table.rows);
                assert!(
                    rows.all(|row| row.size.0 > 0 && row.time > Picos::ZERO && row.busbw.is_some_and(f64::is_finite))
                );
            }
            Err(error) => assert!(error.to_string().starts_with("a.log")),
        }
    }
}
