//! The inputs of the tests in both `calibrate.rs`.

use tacos::Kind;

pub const MIB: u64 = 1 << 20;
pub const SIZES: [u64; 3] = [64 * MIB, 1024 * MIB, 8192 * MIB];

/// A log in the current layout, of a machine that takes `fixed` microseconds and then runs at `busbw`.
pub fn measured(kind: Kind, ranks: usize, fixed: f64, busbw: f64) -> String {
    let devices: Vec<_> = (0..ranks).map(|rank| ("node", rank)).collect();
    measured_on(kind, &devices, &SIZES, fixed, busbw)
}

pub fn measured_on(kind: Kind, devices: &[(&str, usize)], sizes: &[u64], fixed: f64, busbw: f64) -> String {
    let mut text = format!("# Collective test starting: {}_perf\n# nThread 1 nGpus 1\n", kind.name().replace('-', "_"));
    let ranks = devices.len();
    for (rank, (host, device)) in devices.iter().enumerate() {
        text += &format!("#  Rank {rank} Group 0 Pid 7{rank} on {host} device {device} [0x1{rank}] GPU\n");
    }
    text += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
    let (factor, redop) = (kind.bus_factor(ranks), if kind == Kind::AllGather { "none" } else { "sum" });
    for &size in sizes {
        let time = fixed + size as f64 * factor / busbw / 1e3;
        let algbw = size as f64 / time / 1e3;
        let result = format!("{time:.2} {algbw:.2} {:.2} 0", algbw * factor);
        text += &format!("{size} {} float {redop} -1 {result} {result}\n", size / 4);
    }
    text
}
