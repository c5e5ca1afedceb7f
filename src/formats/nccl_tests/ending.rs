//! How a run of nccl-tests ended.

use super::row::number;

/// What nccl-tests, a shell, the drivers and the launchers print when a process dies.
const CRASHES: &[&str] = &[
    "test failure",
    "test timeout",
    "segmentation fault",
    "bus error",
    "core dumped",
    "terminate called",
    "memory access fault",
    "caught signal",
    "received signal",
    "exited on signal",
    "exited with non-zero status",
    "exited with exit code",
    "non-zero exit code",
    "bad termination",
    "mpi_abort was invoked",
    "cancelled at",
    "job step aborted",
    "oom-kill event",
    "oom_kill event",
    "childfailederror",
    "invalid number of gpus",
];

pub(super) const UNDER_MINIMUM: &str = "the test failed its own NCCL_TESTS_MIN_BW";

/// Where the report of a crash starts in a line in lower case.
pub(super) fn crash(line: &str) -> Option<usize> {
    let phrase = CRASHES.iter().filter_map(|phrase| line.find(phrase)).min();
    // `Test NCCL failure`, and likewise for CUDA and HIP.
    let names_library = |&at: &usize| line[at..].split_whitespace().nth(2) == Some("failure");
    let library = line.match_indices("test ").map(|(at, _)| at).find(names_library);
    let is_signal = |word: &str| ["killed", "aborted", "terminated"].iter().any(|signal| word.ends_with(signal));
    let signal = line.split_whitespace().last().filter(|word| is_signal(word)).and_then(|word| line.rfind(word));
    // Bash puts the command after the signal: `job.sh: line 4: 811 Killed ./all_reduce_perf`.
    let is_report = |words: &[&str]| words[0] == "line" && number(words[2]).is_some() && is_signal(words[3]);
    let shell = Vec::from_iter(line.split_whitespace()).windows(4).any(is_report).then(|| line.find("line ")).flatten();
    library.or(phrase).or(signal).or(shell)
}

/// The sizes that a run's banner announces.
#[derive(Clone, Copy)]
pub(super) struct SizeRange {
    pub largest: f64,
    factor: f64,
    increment: f64,
}

impl SizeRange {
    /// From the words after `maxBytes` and `step`, such as `1024` and `2(factor)`.
    pub fn new(largest: &str, step: &str) -> Option<Self> {
        let (step, unit) = step.split_once('(')?;
        let (factor, increment) = if unit.starts_with("factor") { (number(step)?, 0.0) } else { (1.0, number(step)?) };
        Some(Self { largest: number(largest)?, factor, increment })
    }

    /// Whether another size was due after `last`.
    pub fn goes_past(self, last: f64) -> bool {
        let next = last * self.factor + self.increment;
        last < next && next <= self.largest
    }
}
