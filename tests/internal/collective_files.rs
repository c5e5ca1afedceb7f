//! Collective files and presets.

use super::repo_path;
use super::topology::assert_presets_match;
use tacos::formats::collective::CollectiveFile;
use tacos::formats::text::{InputError, Source};
use tacos::model::collective::{Collective, Job, Kind, Party};
use tacos::model::topology::{NodeId, Topology};
use tacos::support::units::Bytes;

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
    assert_presets_match(&[tacos::formats::collective::PRESETS, tacos::formats::step::PRESETS].concat(), "collectives");
    for preset in tacos::formats::collective::PRESETS {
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
