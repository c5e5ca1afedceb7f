//! What a copy from a terminal or a chat adds to a command's output.

use crate::formats::text::Source;

/// `source` with its prompts and code fences blanked, so that all else keeps its place.
pub fn without_prompts(source: &Source) -> Source {
    let mut text = String::with_capacity(source.text.len());
    for line in source.text.split_inclusive('\n') {
        let own = line.trim_end_matches('\n');
        match own.starts_with("```") || is_prompt(own) {
            true => text.extend([" ".repeat(own.len()).as_str(), &line[own.len()..]]),
            false => text.push_str(line),
        }
    }
    Source { name: source.name.clone(), text, note: None }
}

/// Such as `$ ibnetdiscover`, `[root@head ~]# cat x` or `bash-5.1$`.
fn is_prompt(line: &str) -> bool {
    let is_indented = line.starts_with([' ', '\t']);
    let Some(at) = (!is_indented).then(|| line.find(['$', '#', '%', '>', '=', '"'])).flatten() else { return false };
    let (before, mark, after) = (&line[..at], &line[at..=at], &line[at + 1..]);
    let is_place = before.contains(['@', '~']) || before.starts_with("PS ") || before.contains("sh-");
    let is_start = if before.is_empty() { "$%".contains(mark) } else { is_place && !before.contains(": ") };
    is_start && !"=\"".contains(mark) && (after.is_empty() || after.starts_with(' '))
}

#[cfg(test)]
mod tests {
    use super::is_prompt;

    #[test]
    fn prompts_are_told_from_data() {
        for line in
            ["$ sinfo", "[root@head ~]# scontrol show topology", "(base) me@a:~/x$", "PS C:\\> type x", "sh-5$ x"]
        {
            assert!(is_prompt(line), "{line}");
        }
        for line in ["# a comment", "SwitchName=a@b # c", "owner: me@a # c", "CA: a@b mlx5_0:", "Ca 1 \"H-1\" # \"a\""]
        {
            assert!(!is_prompt(line), "{line}");
        }
    }
}
