//! The schedule file: old files stay readable, and bad ones are explained.

use tacos::formats::schedule;

pub const ALL_REDUCE: &str = include_str!("../fixtures/v1/all-reduce.json");
const CUSTOM: &str = include_str!("../fixtures/v1/custom.json");

fn rewritten(text: &str) -> String {
    let mut written = Vec::new();
    schedule::write(&schedule::parse(text).unwrap(), &mut written).unwrap();
    String::from_utf8(written).unwrap()
}

#[test]
fn version_1_files_survive_a_round_trip() {
    for text in [ALL_REDUCE, CUSTOM] {
        assert_eq!(rewritten(text), text);
    }
}

#[test]
fn keys_may_come_in_any_order() {
    for text in [ALL_REDUCE, CUSTOM] {
        let sorted: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(rewritten(&sorted.to_string()), text);
    }
}

#[test]
fn numbers_and_names_may_be_spelled_other_ways() {
    let spellings = [("1000,", "1e3,"), ("[0, 1]", "[0.0, 1.0]"), ("\"all\"", "\" All\""), ("all-reduce", "AllReduce")];
    let text = spellings.iter().fold(ALL_REDUCE.to_owned(), |text, (plain, other)| text.replace(plain, other));
    assert_eq!(rewritten(&text), ALL_REDUCE);
}

#[test]
fn a_file_cut_off_anywhere_says_so() {
    for end in 1..ALL_REDUCE.trim_end().len() {
        let fault = schedule::parse(&ALL_REDUCE[..end]).unwrap_err();
        assert!(fault.to_string().contains("cut off"), "at {end}: {fault}");
    }
}

#[test]
fn transfers_keep_the_order_of_the_file() {
    let mut file: serde_json::Value = serde_json::from_str(ALL_REDUCE).unwrap();
    file["transfers"].as_array_mut().unwrap().reverse();
    let schedule = schedule::parse(&file.to_string()).unwrap();
    assert_eq!(schedule.transfers().iter().map(|transfer| transfer.op.name()).collect::<Vec<_>>(), ["copy", "reduce"]);
    assert_eq!(rewritten(&file.to_string()), ALL_REDUCE);
}
