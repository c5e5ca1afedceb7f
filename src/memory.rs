//! How much memory this process may use, so that a job can be refused before it allocates.

use crate::units::Bytes;
use std::fs::read_to_string;

/// Assumed where the system does not say.
const FALLBACK: Bytes = Bytes(16 << 30);

/// Anything this small is not worth asking about.
const SMALL: Bytes = Bytes(128 << 20);

/// Passes if `needed` fits; otherwise returns what there is.
pub fn check(needed: Bytes) -> Result<(), Bytes> {
    if needed <= SMALL {
        return Ok(());
    }
    let limits = [
        number_after("/proc/meminfo", "MemTotal:").map(|kib| kib.saturating_mul(1024)),
        number_after("/proc/self/limits", "Max address space"),
        number_after("/proc/self/limits", "Max data size"),
        number_after("/sys/fs/cgroup/memory.max", ""),
        number_after("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""),
    ];
    let limit = limits.into_iter().flatten().min().map_or(FALLBACK, Bytes);
    if needed <= limit { Ok(()) } else { Err(limit) }
}

fn number_after(path: &str, label: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
