//! The inputs of the tests in both `interpreter.rs`.

/// A step from `type source destination count`, then `*` if it publishes and `block.step` if it waits.
pub fn step(number: usize, text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    let ((from, source), (to, destination)) = (words[1].split_at(1), words[2].split_at(1));
    let (block, awaited) = words.iter().find_map(|word| word.split_once('.')).unwrap_or(("-1", "-1"));
    let (kind, count, publishes) = (words[0], words[3], u8::from(words.contains(&"*")));
    format!(
        "<step s=\"{number}\" type=\"{kind}\" srcbuf=\"{from}\" srcoff=\"{source}\" dstbuf=\"{to}\" \
         dstoff=\"{destination}\" cnt=\"{count}\" depid=\"{block}\" deps=\"{awaited}\" hasdep=\"{publishes}\"/>\n"
    )
}

/// An in-place all-reduce. A block is its send peer, its recv peer and its steps, separated by commas.
pub fn all_reduce(ranks: i32, chunks: i32, blocks: impl Fn(i32) -> Vec<(i32, i32, String)>) -> String {
    let mut text = format!(
        "<algo name=\"t\" proto=\"Simple\" nchannels=\"1\" nchunksperloop=\"{chunks}\" ngpus=\"{ranks}\" \
         coll=\"allreduce\" inplace=\"1\" outofplace=\"0\" minBytes=\"0\" maxBytes=\"1073741824\">\n"
    );
    for rank in 0..ranks {
        text += &format!("<gpu id=\"{rank}\" i_chunks=\"{chunks}\" o_chunks=\"{chunks}\" s_chunks=\"4\">\n");
        for (id, (send, recv, steps)) in blocks(rank).into_iter().enumerate() {
            text += &format!("<tb id=\"{id}\" send=\"{send}\" recv=\"{recv}\" chan=\"0\">\n");
            text.extend(steps.split(',').enumerate().map(|(number, text)| step(number, text)));
            text += "</tb>\n";
        }
        text += "</gpu>\n";
    }
    text + "</algo>\n"
}

/// Two ranks that run the same block.
pub fn pair(chunks: i32, steps: &str) -> String {
    all_reduce(2, chunks, |rank| vec![(1 - rank, 1 - rank, steps.into())])
}

pub fn fused_ring() -> String {
    all_reduce(3, 3, |rank| {
        let [a, b, c] = [0, 2, 1].map(|shift| (rank + shift) % 3);
        let steps = format!("s i{a} i-1 1, rrs i{b} i-1 1, rrcs i{c} i{c} 1, rcs i-1 i{a} 1, r i-1 i{b} 1");
        vec![((rank + 1) % 3, (rank + 2) % 3, steps)]
    })
}

pub const SWAP: &str = "s i0 i-1 1, rrc i0 i0 1";
