//! How the lines of a step add up. docs/reference/step-file.md has the rules.

use super::Busy;
use crate::model::step::{Step, Traffic};
use crate::support::units::Picos;
use itertools::Itertools;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Total {
    /// What the step takes beyond [`Step::without_communication`].
    pub communication: Picos,
    /// The lines' own times: the part that cannot hide, and the part that may.
    pub blocking: Picos,
    pub overlapped: Picos,
    /// Whether every line has a schedule.
    pub is_simulated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the step would take more than 11 days; check its sizes and counts, and the units of the bandwidths")]
pub struct TooLong;

/// A line, the time of one run, and how long that holds each link.
struct Timed<'a> {
    line: &'a Traffic,
    time: Picos,
    busy: Option<&'a Busy>,
}

impl Timed<'_> {
    fn all(&self) -> Picos {
        self.time * u64::from(self.line.count)
    }

    fn overlapped(&self) -> Picos {
        self.all().scaled(self.line.hidden_share())
    }
}

impl Total {
    /// Each of `lines` is the time of one run, and how long that holds each link if it has a schedule.
    pub fn of<'a>(step: &'a Step, lines: impl IntoIterator<Item = (Picos, Option<&'a Busy>)>) -> Self {
        Self::by_line(step, lines).0
    }

    /// Also each line's part of the communication.
    pub fn by_line<'a>(
        step: &'a Step,
        lines: impl IntoIterator<Item = (Picos, Option<&'a Busy>)>,
    ) -> (Self, Vec<Picos>) {
        let mut is_simulated = true;
        let lines = step.traffic.iter().zip(lines).map(|(line, (time, busy))| {
            is_simulated &= busy.is_some();
            Timed { line, time, busy }
        });
        let lines = lines.collect_vec();
        let those = |takes: &dyn Fn(&Traffic) -> bool| lines.iter().positions(|it| takes(it.line)).collect_vec();
        let mut exposed = lines.iter().map(|it| it.all() - it.overlapped()).collect_vec();
        let blocking = exposed.iter().copied().sum();

        for window in step.traffic.iter().filter_map(Traffic::window).unique() {
            let beside = those(&|line| line.window() == Some(window));
            let need = longest(&lines, &beside, Traffic::hidden_share);
            expose(&lines, &beside, need - window, &mut exposed);
        }
        // What is left of `beside` once the computation and their exposed parts are over.
        let left = |beside: &[usize], computing: Picos, exposed: &[Picos]| {
            let passed = computing + beside.iter().map(|&at| exposed[at]).sum();
            let fits_in_turn = beside.iter().map(|&at| lines[at].all()).sum::<Picos>() <= passed;
            if fits_in_turn { Picos::ZERO } else { longest(&lines, beside, |_| 1.0) - passed }
        };
        let inside = those(&|line| !line.outside_pipeline);
        expose(&lines, &inside, left(&inside, step.compute.unwrap_or_default(), &exposed), &mut exposed);
        inside.iter().for_each(|&at| exposed[at] = exposed[at] + exposed[at].scaled(step.bubble));
        if inside.len() < lines.len() {
            let all = those(&|_| true);
            expose(&lines, &all, left(&all, step.without_communication(), &exposed), &mut exposed);
        }
        let (communication, overlapped) = (exposed.iter().copied().sum(), lines.iter().map(Timed::overlapped).sum());
        (Self { communication, blocking, overlapped, is_simulated }, exposed)
    }

    /// The whole step.
    pub fn time(&self, step: &Step) -> Picos {
        step.without_communication() + self.communication
    }

    /// Sums saturate, so only a total that passes this may be reported.
    pub fn checked(self, step: &Step) -> Result<Self, TooLong> {
        let all = self.blocking + self.overlapped + step.compute.unwrap_or_default();
        if all.max(self.time(step)) > Picos::LIMIT { Err(TooLong) } else { Ok(self) }
    }

    pub fn basis(&self) -> &'static str {
        if self.is_simulated { "simulated" } else { "estimated" }
    }
}

/// The least time in which a `share` of each of `those` lines can run side by side: the overlapped lines of one
/// communicator run one after another, and no link carries two messages at once.
fn longest(lines: &[Timed<'_>], those: &[usize], share: impl Fn(&Traffic) -> f64) -> Picos {
    let those = those.iter().map(|&at| &lines[at]);
    let mut streams = FxHashMap::<_, Picos>::default();
    for timed in those.clone().filter(|it| it.line.overlap.is_some()) {
        let axes = timed.line.axes.iter().fold(0u64, |set, axis| set | 1 << axis);
        *streams.entry(axes).or_default() += timed.all().scaled(share(timed.line));
    }
    let link = Busy::most(those.filter_map(|it| Some((it.busy?, f64::from(it.line.count) * share(it.line)))));
    streams.into_values().fold(link, Picos::max)
}

/// Deals `excess` among `those` lines, by how much of each still hides.
fn expose(lines: &[Timed<'_>], those: &[usize], mut excess: Picos, exposed: &mut [Picos]) {
    let hidden = those.iter().map(|&at| lines[at].all() - exposed[at].min(lines[at].all())).collect_vec();
    let mut all: u128 = hidden.iter().map(|time| u128::from(time.0)).sum();
    for (&at, own) in those.iter().zip(hidden) {
        let part = (u128::from(excess.0) * u128::from(own.0)).checked_div(all).map_or(excess, |it| Picos(it as u64));
        (exposed[at], excess, all) = (exposed[at] + part, excess - part, all - u128::from(own.0));
    }
}
