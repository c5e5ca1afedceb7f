//! Collective files and presets.

use crate::topology::assert_presets_match;
use crate::{Sandbox, repo_path, tacos};
use tacos::collective::{self, Collective, CollectiveFile, Job, Kind, Party};
use tacos::input::{InputError, Source};
use tacos::topology::{NodeId, Topology};
use tacos::units::Bytes;

/// Reads a collective and checks it against eight NPUs.
fn check(source: &Source) -> Result<Collective, InputError> {
    let file = CollectiveFile::read(source)?;
    Job::new(&file.collective, &Topology::builder(8).build().unwrap()).map_err(|error| file.locate(&error))?;
    Ok(file.collective)
}

fn fixture(name: &str) -> Collective {
    check(&Source::read(repo_path(&format!("tests/fixtures/v1/{name}.toml"))).unwrap()).unwrap()
}

#[test]
fn a_file_of_the_first_version_keeps_its_meaning() {
    let mut expected = Collective::new(Kind::Broadcast, Bytes(3_000_000));
    expected.chunks = "2".parse().unwrap();
    expected.root = 1;
    expected.groups = vec![[3, 1].map(NodeId).into(), [4, 5, 6].map(NodeId).into()];
    expected.relay = false;
    assert_eq!(fixture("collective"), expected);
}

#[test]
fn custom_chunks_pack_into_each_buffer() {
    let chunks = fixture("custom").custom;
    let offsets: Vec<_> = chunks.iter().map(|chunk| (chunk.source_offset.0, chunk.destination_offset.0)).collect();
    assert_eq!(offsets, [(0, 0), (100, 0), (0, 100), (0, 1024)]);
    assert_eq!((&chunks[1].sources, &chunks[2].destinations), (&Party::of(&[NodeId(0), NodeId(1)]), &Party::All));
}

#[test]
fn presets_match_their_folder_and_fit_eight_npus() {
    assert_presets_match(collective::PRESETS, "collectives");
    for preset in collective::PRESETS {
        assert_eq!(check(&preset.source()).err(), None);
    }
}

#[test]
fn bad_files_name_the_line_and_the_fix() {
    let chunk = "[[chunk]]; bytes = 8; sources = 0; destinations";
    for (text, line, phrase) in [
        ("kind = 'alreduce'", 1, "did you mean \"all-reduce\"?"),
        ("kind = 'AllReduce'; szie = 1", 2, "did you mean \"size\"?"),
        ("kind = 'all_reduce'; size = 0", 2, "is zero"),
        ("kind = 'all-reduce'; size = '1 Gb'", 2, "ambiguous"),
        ("kind = 'all-reduce'; chunks = 0", 2, "\"auto\""),
        ("kind = 'all-reduce'; root = 1", 2, "does not apply"),
        ("kind = 'reduce'; ranks = [4, 5]; root = 4", 3, "from 0 to 1"),
        ("kind = 'reduce'; root = -1", 2, "from 0 up"),
        ("kind = 'reduce'; ranks = '0-8'", 2, "NPU 8 does not exist"),
        ("kind = 'reduce'; ranks = []", 2, "no ranks"),
        ("kind = 'reduce'; groups = [; [0, 1],; [2, 2],; ]", 4, "listed twice"),
        ("kind = 'reduce'; groups = [0, 1]", 2, "a list of groups"),
        ("kind = 'reduce'; groups = [[0]]; ranks = [0]", 3, "does not apply"),
        ("kind = 'custom'; size = 1", 2, "does not apply"),
        ("kind = 'custom'; [[chunk]]; bytes = 8; destinations = 1", 2, "`sources` is missing"),
        ("kind = 'custom'; [[chunk]]; bytes = 8; sources = []; destinations = 1", 2, "has no source"),
        (&format!("kind = 'custom'; {chunk} = 1; {chunk} = 9"), 6, "NPU 9"),
        (&format!("kind = 'custom'; {chunk} = 1; group = 1"), 2, "groups are 0 to 0"),
        (&format!("kind = 'custom'; {chunk} = 'all'; {chunk} = 1; destination_offset = 7"), 6, "overlaps chunk 0"),
    ] {
        let error = check(&Source::new("c.toml", text.replace("; ", "\n"))).expect_err(text);
        assert!(error.line() == Some(line) && error.message().contains(phrase), "{error}");
    }
}

#[test]
fn flags_override_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'all-reduce'\nsize = '1 MiB'\nchunks = 4\nranks = '0-7'");
    sandbox
        .run("synth ring-8 c.toml --collective Broadcast --size 800 --chunks 1 --ranks 5,0-1 --root 2 -o s.json")
        .ok();
    let schedule: serde_json::Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    assert_eq!(schedule["collective"]["groups"], serde_json::json!([[5, 0, 1]]));
    let chunks = serde_json::json!([{ "bytes": 800, "sources": [1], "destinations": "all" }]);
    assert_eq!(schedule["collective"]["chunks"], chunks);
    assert_eq!(tacos("synth ring-8 all-reduce").ok(), tacos("synth ring-8 --collective all-reduce").ok());
}

#[test]
fn bad_flags_are_named() {
    for (flags, phrase) in [
        ("--size -1GB", "is negative"),
        ("--chunks -1", "no chunk count"),
        ("--root 1", "--root: all-gather has no root"),
        ("reduce --root -1", "from 0 up"),
        ("reduce --root 8", "--root: root 8 is outside"),
        ("--ranks 0-3,2", "--ranks: NPU 2 is listed twice"),
        ("--ranks 0-3 --fail-npu 1", "--ranks: NPU 1 has failed"),
        ("two-groups --fail-npu 1", "two-groups:5:11: NPU 1 has failed"),
        ("custom-shift --size 1", "--size: each chunk"),
        ("all-redcue", "Did you mean \"all-reduce\"?"),
    ] {
        tacos(&format!("synth ring-8 {flags}")).fails(2, &[phrase]);
    }
}
