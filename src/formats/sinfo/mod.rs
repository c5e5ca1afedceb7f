//! What Slurm's `sinfo` prints, in any layout that shows hosts and their states.

mod columns;
mod state;

use super::text::{InputError, Source, Span};
use crate::model::topology::{HostId, HostNames};
use crate::support::host_list;
use crate::support::names::UnknownName;
use columns::{Columns, Line, TooFew};
use itertools::Itertools;

/// The layout that errors advise.
const ADVICE: &str = "save the output of sinfo -h -N -o '%N|%P|%T'";

/// The lines about the hosts of one fabric. A cluster's other hosts, such as its login nodes, are left out.
#[derive(Debug)]
pub struct Sinfo {
    pub rows: Vec<Row>,
    /// The partition of a job that names none.
    default: Option<String>,
}

/// One host in one partition.
#[derive(Debug)]
pub struct Row {
    pub host: HostId,
    /// `None` if the listing shows none.
    pub partition: Option<String>,
    /// Why a job cannot start on it now, such as `drained`.
    pub busy: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("the listing shows no partitions; {ADVICE}")]
    NotShown,
    #[error("no host of the fabric is in partition {name:?}; its hosts are in {}", known.join(", "))]
    Unknown { name: String, known: Vec<String> },
    #[error("a job runs in one partition, and the idle hosts are in {}; choose one with --partition", .0.join(", "))]
    Several(Vec<String>),
}

pub fn read(source: &Source, names: &HostNames<'_>) -> Result<Sinfo, InputError> {
    let mut start = 0;
    let lines = source.text.split_inclusive('\n').map(|text| {
        start += text.len();
        Line { start: start - text.len(), text: text.trim_end_matches('\n') }
    });
    let lines = lines.filter(|line| !line.is_remark()).collect_vec();
    let (columns, table) = Columns::find(&lines, names).ok_or_else(|| {
        let cause = if lines.is_empty() { "is empty" } else { "shows no hosts with their states" };
        source.error(format!("{cause}; {ADVICE}"))
    })?;
    let (mut sinfo, mut stranger) = (Sinfo { rows: Vec::new(), default: None }, None);
    for line in table {
        let refuse = |cell: &str, cause: String| source.error_at(line.span(cell), cause);
        let cut_short =
            |TooFew| refuse(line.text, format!("this line lacks columns, as if it were cut short; {ADVICE}"));
        let Some(cells) = columns.cells(line).map_err(cut_short)? else { continue };
        let busy = state::busy(cells.state).map_err(|state::Unknown| {
            refuse(cells.state, format!("{:?} is no state of a host, such as idle or drained; {ADVICE}", cells.state))
        })?;
        let busy =
            busy.or(cells.avail.filter(|it| !it.eq_ignore_ascii_case("up")).map(|_| "in a closed partition".into()));
        let partition = cells.partition.map(|name| name.trim_end_matches('*').to_owned());
        if let Some(cell) = cells.partition.filter(|name| name.ends_with('*'))
            && let Some(other) =
                std::mem::replace(&mut sinfo.default, partition.clone()).filter(|it| Some(it) != partition.as_ref())
        {
            return Err(refuse(
                cell,
                format!("{other:?} is the default partition already; give the listing of one cluster"),
            ));
        }
        for name in host_list::expand(cells.hosts).map_err(|error| refuse(cells.hosts, error.to_string()))? {
            match names.get(&name) {
                Some(host) => sinfo.rows.push(Row { host, partition: partition.clone(), busy: busy.clone() }),
                None => _ = stranger.get_or_insert((line.span(cells.hosts), name)),
            }
        }
    }
    if sinfo.rows.is_empty() { Err(foreign(source, names, stranger)) } else { Ok(sinfo) }
}

fn foreign(source: &Source, names: &HostNames<'_>, first: Option<(Span, String)>) -> InputError {
    let Some((span, name)) = first else { return source.error(format!("lists no host; {ADVICE}")) };
    let unknown = UnknownName::among_hosts(&name, &names.all().iter().map(|host| host.name.as_str()).collect_vec());
    source.error_at(span, format!("no host of this listing is in the fabric, so it is another cluster's: {unknown}"))
}

impl Sinfo {
    /// The partition of a job that asks for `wanted`. As in Slurm that is else the default one, if it has hosts of the
    /// fabric, or else the one that has all idle hosts. `None` if the listing shows none.
    pub fn partition(&self, wanted: Option<&str>) -> Result<Option<String>, PartitionError> {
        let known = self.rows.iter().filter_map(|row| row.partition.clone()).unique().collect_vec();
        match wanted {
            None if known.is_empty() => return Ok(None),
            Some(_) if known.is_empty() => return Err(PartitionError::NotShown),
            Some(name) if known.iter().any(|it| it == name) => return Ok(Some(name.to_owned())),
            Some(name) => return Err(PartitionError::Unknown { name: name.to_owned(), known }),
            None if self.default.as_ref().is_some_and(|name| known.contains(name)) => return Ok(self.default.clone()),
            None => {}
        }
        let idle = || self.rows.iter().filter(|row| row.busy.is_none());
        let count_in =
            |name: &String| idle().filter(|row| row.partition.as_ref() == Some(name)).unique_by(|row| row.host).count();
        let all = idle().unique_by(|row| row.host).count();
        match known.iter().find(|name| count_in(name) == all) {
            Some(name) => Ok(Some(name.clone())),
            None => Err(PartitionError::Several(known.into_iter().filter(|name| count_in(name) > 0).collect())),
        }
    }
}
