//! Groups values by a small integer key, in two flat arrays.

/// A counting sort: where each key's values start, and the values.
pub fn group<T: Copy, I: Iterator<Item = (usize, T)>>(keys: usize, pairs: impl Fn() -> I) -> (Vec<usize>, Vec<T>) {
    let mut starts = vec![0; keys + 2];
    pairs().for_each(|(key, _)| starts[key + 2] += 1);
    for key in 2..starts.len() {
        starts[key] += starts[key - 1];
    }
    let mut values = pairs().next().map_or_else(Vec::new, |(_, filler)| vec![filler; starts[keys + 1]]);
    pairs().for_each(|(key, value)| {
        values[starts[key + 1]] = value;
        starts[key + 1] += 1;
    });
    starts.pop();
    (starts, values)
}
