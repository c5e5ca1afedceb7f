//! The readers of `nvidia-smi topo -m` and of NCCL's topology XML.

use super::common::import_gpu::{bridged, matrix, switched_dump, trays, xml};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tacos::formats::import::{self, Imported, gpu::ServerHints};
use tacos::formats::text::Source;

fn hints(gpu: &str) -> ServerHints {
    ServerHints { gpu: gpu.parse().ok(), ..ServerHints::default() }
}

/// Damaged copies of `text` are read or refused, and never panic.
fn mutate(text: &str) {
    let cases = std::env::var("TACOS_FUZZ_CASES").map_or(1000, |cases| cases.parse().unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut accepted = 0;
    for case in 0..cases {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let [at, from] = [(); 2].map(|()| random.random_range(0..bytes.len()));
            let piece = bytes[from..bytes.len().min(from + random.random_range(1..60))].to_vec();
            match random.random_range(0..4) {
                0 => bytes[at] = random.random(),
                1 => bytes[at] = random.random_range(b'0'..=b'9'),
                2 => drop(bytes.drain(from..from + piece.len())),
                _ => drop(bytes.splice(at..at, piece)),
            }
        }
        let source = Source::new("t", String::from_utf8_lossy(&bytes));
        match import::read(&source, &hints(["", "a100", "v100", "k80", "mi300x"][case % 5])) {
            Ok(_) => {
                accepted += 1;
                if let Ok(Imported::Server(server)) = import::open(&source, &hints("a100")) {
                    let _ = server.in_cluster(Some(1 + case as u32 % 4), "1GB/s".parse().ok());
                }
            }
            Err(error) => assert!(error.to_string().starts_with("t:")),
        }
    }
    assert!(0 < accepted && accepted < cases);
}

#[test]
fn mutated_matrices_never_panic() {
    mutate(&bridged());
    mutate(&matrix(3, 1, |_, b| if b < 3 { "NV12" } else { "PIX" }));
}

#[test]
fn mutated_xml_never_panics() {
    mutate(&switched_dump());
    mutate(&trays("100"));
    mutate(&xml(4, |_| String::new()));
}
