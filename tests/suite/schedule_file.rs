//! The schedule file: old files stay readable, and bad ones are explained.

use tacos::schedule::file;

pub const ALL_REDUCE: &str = include_str!("../fixtures/v1/all-reduce.json");
const CUSTOM: &str = include_str!("../fixtures/v1/custom.json");

fn rewritten(text: &str) -> String {
    let mut written = Vec::new();
    file::write(&file::parse(text).unwrap(), &mut written).unwrap();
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
fn a_file_cut_off_anywhere_says_so() {
    for end in 1..ALL_REDUCE.trim_end().len() {
        let fault = file::parse(&ALL_REDUCE[..end]).unwrap_err();
        assert!(fault.message.contains("cut off"), "at {end}: {fault}");
    }
}
