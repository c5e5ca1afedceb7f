//! How much memory this process may use, so that a job can be refused before it allocates.

use crate::support::cgroup;
use crate::support::units::Bytes;
use std::fs::read_to_string;
use std::sync::LazyLock;

/// Assumed where the system does not say.
const FALLBACK: Bytes = Bytes(16 << 30);

/// A job this small is not worth asking about.
const SMALL: Bytes = Bytes(128 << 20);

/// Nor is a step this small.
const SMALL_STEP: Bytes = Bytes(512 << 10);

/// Left free for what no estimate counts: small tables, buffers and stacks.
const HEADROOM: Bytes = Bytes(16 << 20);

/// Each limit, with the line of `/proc/self/status` that counts against it.
static LIMITS: LazyLock<Vec<(Bytes, &str)>> = LazyLock::new(|| {
    let read = |path, label| number_after(&read_to_string(path).ok()?, label);
    let limits = [
        (Some(read("/proc/meminfo", "MemTotal:").map_or(FALLBACK, kibibytes).0), "VmRSS:"),
        (read("/proc/self/limits", "Max address space"), "VmSize:"),
        (read("/proc/self/limits", "Max data size"), "VmData:"),
        (cgroup::memory_limit(|path| read_to_string(path).ok()), "VmRSS:"),
    ];
    let mut limits: Vec<_> = limits.into_iter().filter_map(|(limit, used)| Some((Bytes(limit?), used))).collect();
    limits.sort_unstable();
    limits
});

/// Memory that a step would need, and does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("about {needed} of memory, but there is {limit}; use a larger machine, or fewer chunks")]
pub struct Shortage {
    /// With what the process holds already.
    pub needed: Bytes,
    pub limit: Bytes,
}

/// Passes if a job that takes `needed` in all fits; otherwise returns what there is.
pub fn check(needed: Bytes) -> Result<(), Bytes> {
    if needed <= SMALL || needed <= LIMITS[0].0 { Ok(()) } else { Err(LIMITS[0].0) }
}

/// Passes if `more` fits beside what the process holds now.
pub fn check_more(more: Bytes) -> Result<(), Shortage> {
    if more <= SMALL_STEP {
        return Ok(());
    }
    let status = read_to_string("/proc/self/status").unwrap_or_default();
    LIMITS.iter().try_for_each(|&(limit, used)| {
        let needed = kibibytes(number_after(&status, used).unwrap_or(0)) + more + HEADROOM;
        if needed <= limit { Ok(()) } else { Err(Shortage { needed, limit }) }
    })
}

fn kibibytes(count: u64) -> Bytes {
    Bytes(count) * 1024
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
