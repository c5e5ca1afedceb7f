//! Which measurements differ only by noise. They are made equal, since symmetric fabrics get better schedules.

/// From these bytes per second on, one TCP flow is bound by the cores as much as by the link, and varies with their load.
pub const FAST: f64 = 150e6;

/// Waking a process takes anything up to these seconds.
pub const WAKING: f64 = 100e-6;

/// The ratio within which two speeds of up to `speed` are the same.
pub fn tolerance(speed: f64) -> f64 {
    if speed < FAST { 1.15 } else { 1.7 }
}

pub fn even_speeds(speeds: &[f64]) -> Vec<f64> {
    even(speeds, |low, high| high <= low * tolerance(high))
}

pub fn even_latencies(seconds: &[f64]) -> Vec<f64> {
    even(seconds, |low, high| high <= 1.5 * low + WAKING)
}

/// Gives each value the median of its class. The largest set of near values is a class, and so on with those on either side.
fn even(values: &[f64], are_near: impl Fn(f64, f64) -> bool) -> Vec<f64> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut evened, mut runs) = (values.to_vec(), vec![&order[..]]);
    while let Some(run) = runs.pop() {
        let class_up_to =
            |last: usize| run[..last].partition_point(|&first| !are_near(values[first], values[run[last]]))..last + 1;
        let Some(class) = (0..run.len()).map(class_up_to).max_by_key(ExactSizeIterator::len) else { continue };
        let median = values[run[class.start.midpoint(class.end)]];
        runs.extend([&run[..class.start], &run[class.end..]]);
        run[class].iter().for_each(|&index| evened[index] = median);
    }
    evened
}
