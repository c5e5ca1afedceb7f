//! The page of a diagnosis: the verdict, the suspects, a heat map of pairs, and the fabric.

pub use super::heat_map::{Outcome, Pair};
use super::marks::{self, Mark, State};
use super::markup::{self, fabric_name, text};
use super::{fabric, heat_map};
use crate::model::topology::{HostNames, LinkId, NodeId, Topology};
use crate::support::host_list;
use std::io::{self, Write};

/// The most suspects, and the most tests, that the page lists.
const MAX_LISTED: usize = 200;
const MAX_LETTERS: usize = 1000;

/// All texts are plain; the page escapes them.
pub struct Diagnosis<'a> {
    /// Sentences, the main one first.
    pub verdict: Vec<String>,
    /// Worst first.
    pub suspects: Vec<Suspect>,
    /// In the order of the heat map. Elsewhere a host is its position here.
    pub hosts: Vec<String>,
    pub pairs: Vec<Pair>,
    pub next_tests: Vec<Vec<usize>>,
    pub topology: Option<&'a Topology>,
}

/// The fabric shows its `switch`; failing that its `links`; and failing those its `hosts`, found by their names.
pub struct Suspect {
    /// Such as `host` or `nic`.
    pub kind: &'static str,
    pub name: String,
    /// `None` if it crashes its runs.
    pub slowdown_percent: Option<f64>,
    pub certain: bool,
    pub evidence: String,
    pub hosts: Vec<usize>,
    /// In the intact fabric.
    pub links: Vec<LinkId>,
    pub switch: Option<NodeId>,
}

impl Suspect {
    fn effect(&self) -> String {
        self.slowdown_percent.map_or("crashes".to_owned(), |percent| format!("{percent:.0}% slower"))
    }
}

impl Diagnosis<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let subject = self.topology.map_or_else(|| format!("{} hosts", self.hosts.len()), fabric_name);
        markup::page(&format!("Diagnosis of {subject}"), out, |out| {
            for (index, sentence) in self.verdict.iter().enumerate() {
                let class = if index == 0 { " class='verdict'" } else { "" };
                writeln!(out, "<p{class}>{}</p>", text(sentence, MAX_LETTERS))?;
            }
            self.write_suspects(out)?;
            self.write_next_tests(out)?;
            if !self.pairs.is_empty() {
                // A switch or a group would turn a whole block of names red.
                let single = self.suspects.iter().filter(|suspect| suspect.hosts.len() <= 2);
                heat_map::write(&self.hosts, &self.pairs, &single.flat_map(|it| it.hosts.clone()).collect(), out)?;
            }
            let Some(topology) = self.topology else { return Ok(()) };
            let hosts = topology.host_names();
            let mut marks: Vec<_> = self.suspects.iter().map(|suspect| self.mark(suspect, &hosts)).collect();
            marks.extend(Mark::faults(topology));
            fabric::write(&*fabric::picture(topology, &hosts, None), &marks, false, out)?;
            marks::write_list(&marks[self.suspects.len()..], out)
        })
    }

    fn list(&self, hosts: &[usize]) -> String {
        text(&host_list::compress(hosts.iter().map(|&host| &self.hosts[host])), MAX_LETTERS)
    }

    fn write_suspects(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.suspects.is_empty() {
            return Ok(());
        }
        writeln!(
            out,
            "<h2>Suspects</h2><table class='prose'><tr><th>Kind<th>Part<th>Effect<th>Certain<th>Hosts<th>Evidence"
        )?;
        for suspect in self.suspects.iter().take(MAX_LISTED) {
            let [name, evidence] = [&suspect.name, &suspect.evidence].map(|raw| text(raw, MAX_LETTERS));
            let (kind, effect, hosts) = (suspect.kind, suspect.effect(), self.list(&suspect.hosts));
            let certain = if suspect.certain { "yes" } else { "no" };
            writeln!(out, "<tr><td>{kind}<td><b>{name}</b><td>{effect}<td>{certain}<td>{hosts}<td>{evidence}")?;
        }
        writeln!(out, "</table>{}", left_out(self.suspects.len()))
    }

    fn write_next_tests(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.next_tests.is_empty() {
            return Ok(());
        }
        writeln!(out, "<h2>Next tests</h2><ul class='faults'>")?;
        for test in self.next_tests.iter().take(MAX_LISTED) {
            writeln!(out, "<li><code>{}</code>", self.list(test))?;
        }
        writeln!(out, "</ul>{}", left_out(self.next_tests.len()))
    }

    fn mark(&self, suspect: &Suspect, names: &HostNames<'_>) -> Mark {
        let hosts = suspect.hosts.iter().filter_map(|&host| names.get(&self.hosts[host]));
        let (nodes, links) = match (suspect.switch, &suspect.links[..]) {
            (Some(switch), _) => (vec![switch], Vec::new()),
            (None, []) => (hosts.flat_map(|host| names[host].npus.clone()).collect(), Vec::new()),
            (None, links) => (Vec::new(), links.to_vec()),
        };
        Mark {
            state: State::Suspect,
            words: format!("{}: {}", text(&suspect.name, 200), suspect.effect()),
            nodes,
            links,
        }
    }
}

fn left_out(count: usize) -> String {
    if count > MAX_LISTED { format!("<p>{} more are not listed.</p>", count - MAX_LISTED) } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    /// Host 70 is the suspect, and its pairs reach half of the 400 GB/s.
    fn page(hosts: usize, pairs: impl Iterator<Item = (usize, usize)>) -> String {
        let pair = |(a, b)| {
            let share = if a == 70 || b == 70 { 0.5 } else { 1.0 };
            Pair {
                hosts: [a, b],
                outcome: if a == 0 { Outcome::Crashed } else { Outcome::Measured { busbw: share * 4e11, share } },
            }
        };
        let (name, evidence, links) = ("<i>".to_owned(), "<i>".to_owned(), Vec::new());
        let (slowdown_percent, certain) = (Some(50.0), true);
        let suspect =
            Suspect { kind: "host", name, slowdown_percent, certain, evidence, hosts: vec![70], links, switch: None };
        let diagnosis = Diagnosis {
            verdict: vec!["<i>".into()],
            suspects: vec![suspect],
            hosts: (0..hosts).map(|host| format!("<i>{host}")).collect(),
            pairs: pairs.map(pair).collect(),
            next_tests: vec![vec![70, 71]],
            topology: None,
        };
        let mut page = Vec::new();
        diagnosis.write(&mut page).unwrap();
        let page = String::from_utf8(page).unwrap();
        assert!(!page.contains("<i>"));
        page.replace("&#60;i&#62;", "n")
    }

    #[test]
    fn each_pair_has_a_cell_and_the_suspect_a_name() {
        let page = page(128, (0..128).tuple_combinations());
        assert_eq!((page.matches("GB/s, 50% of expected").count(), page.matches(": crashed<").count()), (126, 127));
        assert!(page.contains("<title>n3 and n70: 200.00 GB/s, 50% of expected</title>"));
        assert!(page.lines().any(|line| line.contains("'end limiting'") && line.ends_with(">n70</text>")));
    }

    #[test]
    fn many_hosts_share_cells_that_show_their_worst_pair() {
        let page = page(2048, (0..2048).tuples().chain((1..1024).map(|host| (host, host + 1024))));
        assert!(page.len() < 100_000, "{} bytes", page.len());
        assert!(page.contains("<title>n70 and n71: 200.00 GB/s, 50% of expected; the worst of 6</title>"));
    }
}
