//! Which column of a listing is which: by its heading, or without headings by what it holds.

use super::state;
use crate::formats::text::Span;
use crate::model::topology::HostNames;
use crate::support::host_list;
use itertools::Itertools;

/// A space stands for any white space.
const SEPARATORS: [char; 6] = ['|', ';', '\t', ' ', ',', ':'];

/// `%all` prints fewer.
const MOST_COLUMNS: usize = 64;

/// The states of a partition.
const AVAILS: [&str; 5] = ["up", "down", "drain", "inact", "inactive"];

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// Its offset in the source.
    pub start: usize,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    /// Empty lines, comments, rules, and the line that `sinfo -M` starts with.
    pub fn is_remark(&self) -> bool {
        !self.text.contains(char::is_alphanumeric)
            || ["#", "CLUSTER:"].iter().any(|it| self.text.trim_start().starts_with(it))
    }

    /// Of a part of its text.
    pub fn span(&self, part: &str) -> Span {
        let start = self.start + (part.as_ptr().addr() - self.text.as_ptr().addr());
        start..start + part.len()
    }

    /// A separator between brackets is part of a list of hosts.
    fn split(&self, separator: char) -> Vec<&'a str> {
        let mut depth = 0;
        let separates = |c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            if separator == ' ' { c.is_whitespace() } else { c == separator && (depth <= 0 || c != ',') }
        };
        let cells = self.text.split(separates).map(|cell| cell.trim().trim_matches('"'));
        cells.filter(|cell| separator != ' ' || !cell.is_empty()).collect()
    }
}

pub struct Columns {
    separator: char,
    hosts: usize,
    state: usize,
    partition: Option<usize>,
    avail: Option<usize>,
    /// `sinfo -l` leaves the column of reservations blank, so that the hosts are the last cell of a shorter line.
    may_lack_one: bool,
}

/// The columns of a listing without headings, under one separator.
struct Guess {
    columns: Columns,
    /// The line at which its table starts.
    first: usize,
    /// How many lines then have a state, and how many of those also a host of the fabric.
    stated: usize,
    known: usize,
}

pub struct Cells<'a> {
    pub hosts: &'a str,
    pub state: &'a str,
    pub partition: Option<&'a str>,
    pub avail: Option<&'a str>,
}

/// That of a partition without hosts.
fn is_no_state(cell: &str) -> bool {
    cell.eq_ignore_ascii_case("n/a")
}

fn is_state(cell: &str) -> bool {
    is_no_state(cell) || state::busy(cell).is_ok()
}

impl Columns {
    /// Also the lines of the table, without what comes before it, such as the date that `-l` prints.
    pub fn find<'a>(lines: &'a [Line<'a>], names: &HostNames<'_>) -> Option<(Self, &'a [Line<'a>])> {
        let headed = lines.iter().enumerate().find_map(|(at, line)| {
            Some((SEPARATORS.into_iter().find_map(|it| Self::by_heading(line, it))?, &lines[at + 1..]))
        });
        let by_content = |separator| Self::by_content(lines, separator, names);
        // A reason such as "link down" can make another separator seem right, but not for as many hosts.
        let guess = || SEPARATORS.into_iter().rev().filter_map(by_content).max_by_key(|it| (it.known, it.stated));
        // A heading without a state is that of `sinfo -R`, whose reasons may hold any word.
        let has_heading =
            lines.iter().any(|line| SEPARATORS.into_iter().any(|it| line.split(it).contains(&"NODELIST")));
        headed.or_else(|| guess().filter(|_| !has_heading).map(|it| (it.columns, &lines[it.first..])))
    }

    fn by_heading(line: &Line<'_>, separator: char) -> Option<Self> {
        let cells = line.split(separator);
        let column =
            |names: &[&str]| names.iter().find_map(|name| cells.iter().position(|it| it.eq_ignore_ascii_case(name)));
        let hosts = column(&["NODELIST", "HOSTNAMES"])?;
        Some(Self {
            separator,
            hosts,
            state: column(&["STATECOMPLETE", "STATE"])?,
            partition: column(&["PARTITION"]),
            avail: column(&["AVAIL"]),
            may_lack_one: separator == ' ' && column(&["RESERVATION"]).is_some_and(|at| at + 1 == hosts),
        })
    }

    fn by_content(lines: &[Line<'_>], separator: char, names: &HostNames<'_>) -> Option<Guess> {
        let is_known =
            |cell: &str| host_list::expand(cell).is_ok_and(|list| list.iter().any(|it| names.get(it).is_some()));
        let all = lines.iter().map(|line| line.split(separator)).collect_vec();
        let first =
            all.iter().position(|cells| cells.len() > 1 && cells.iter().any(|it| is_state(it) || is_known(it)))?;
        let rows = &all[first..];
        let width = rows.iter().map(Vec::len).max()?.min(MOST_COLUMNS);
        let column = |at: usize| rows.iter().filter_map(move |cells| cells.get(at).copied());
        let count = |at: usize, test: &dyn Fn(&str) -> bool| column(at).filter(|cell| test(cell)).count();

        let is_avail = |at: usize| column(at).all(|cell| AVAILS.contains(&cell));
        // A partition that is down, or one called `cloud`, comes before the state of its hosts.
        let state = (0..width).max_by_key(|&at| (count(at, &is_state), column(at).any(|cell| cell == "idle")))?;
        let is_name = |cell: &str| cell.starts_with(char::is_alphabetic) && !cell.contains([':', '/', ' ']);
        let is_numbered = |cell: &str| is_name(cell) && cell.ends_with(|c: char| c.is_ascii_digit() || c == ']');
        let others = || (0..width).filter(|&at| at != state);
        let hosts = others().rev().max_by_key(|&at| (count(at, &is_known), count(at, &is_numbered)))?;
        let avail = others().find(|&at| at != hosts && is_avail(at) && count(at, &|_| true) == rows.len());
        let words =
            others().filter(|&at| at != hosts && Some(at) != avail && count(at, &is_name) == rows.len()).collect_vec();
        // The default partition has a star. Features and reasons are words too, but come later in every usual layout.
        let starred = words.iter().copied().find(|&at| column(at).any(|cell| cell.ends_with('*') && !is_state(cell)));
        let partition = starred.or(words.first().copied().filter(|&at| at < state));

        let stated = rows.iter().filter(|cells| cells.get(state).is_some_and(|cell| is_state(cell)));
        let known = stated.clone().filter(|cells| cells.get(hosts).is_some_and(|cell| is_known(cell))).count();
        let columns = Self { separator, hosts, state, partition, avail, may_lack_one: false };
        Some(Guess { columns, first, known, stated: stated.count() }).filter(|guess| guess.stated > 0)
    }

    /// `None` for a repeated heading, and for a partition without hosts.
    pub fn cells<'a>(&self, line: &Line<'a>) -> Result<Option<Cells<'a>>, TooFew> {
        let cells = line.split(self.separator);
        let cell = |at: usize| cells.get(at).copied().ok_or(TooFew);
        let is_blank_first = self.separator == ' ' && self.hosts < self.state && !cell(self.state).is_ok_and(is_state);
        if is_blank_first && cell(self.state - 1).is_ok_and(is_no_state) {
            return Ok(None);
        }
        let state = cell(self.state)?;
        if is_no_state(state) || Self::by_heading(line, self.separator).is_some() {
            return Ok(None);
        }
        Ok(Some(Cells {
            hosts: cell(self.hosts - usize::from(self.may_lack_one && cells.len() == self.hosts))?,
            state,
            partition: self.partition.map(cell).transpose()?,
            avail: self.avail.map(cell).transpose()?,
        }))
    }
}

/// A line ends before a column that is needed.
pub struct TooFew;
