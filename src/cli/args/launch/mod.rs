//! Which ranks this process runs, and how they find the others.

mod id_file;
mod launcher;
mod master;

use crate::cli::{CheckFailed, output};
use crate::runtime::{Communicator, Rank, RunError, UniqueId, local};
use crate::support::units::Picos;
use anyhow::{Context, bail, ensure};
use id_file::IdFile;
use launcher::Hosts;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Ranks")]
pub struct LaunchArgs {
    /// Run this one rank. By default it comes from TACOS_RANK or the launcher, and without those all ranks run here
    #[arg(long, value_name = "RANK", allow_hyphen_values = true)]
    rank: Option<u32>,
    /// The file to which rank 0 writes the id, and for which the others wait. TACOS_ID may hold the id instead
    #[arg(long, value_name = "PATH")]
    id_file: Option<PathBuf>,
    /// The address or interface at which other hosts reach rank 0 [default: loopback]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    bind: Option<Address>,
    /// The longest wait without progress, such as 90s or 10min; a bare number is seconds [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = timeout, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

#[derive(Clone)]
enum Address {
    Host(IpAddr),
    /// Looked up by rank 0 alone, since other hosts may name theirs differently.
    Interface(String),
}

enum Role {
    All,
    One(Rank, IdSource),
}

enum IdSource {
    File(IdFile),
    Given(UniqueId),
    /// By `MASTER_ADDR` and the user's secret.
    Agreed(UniqueId),
}

impl LaunchArgs {
    /// The first flag given that only the built-in transport uses.
    pub fn tcp_flag(&self) -> Option<&'static str> {
        let flags =
            [("--rank", self.rank.is_some()), ("--id-file", self.id_file.is_some()), ("--bind", self.bind.is_some())];
        flags.into_iter().find(|flag| flag.1).map(|flag| flag.0)
    }

    /// The first flag given.
    pub fn any_flag(&self) -> Option<&'static str> {
        self.tcp_flag().or(self.timeout.map(|_| "--timeout"))
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT)
    }

    /// A launcher joins the output of all ranks, and a script wants to find one report in it. A rank that was
    /// started by hand has a standard output to itself.
    pub fn reports(&self, rank: Rank) -> bool {
        rank == Rank(0) || self.rank.is_some()
    }

    /// How many processes a launcher has started, if one has.
    pub fn launched_size(&self) -> anyhow::Result<Option<u32>> {
        Ok(launcher::detect(self.id_file.is_some())?.map(|launched| launched.size))
    }

    /// The ranks of `size` that run in this process.
    pub fn own_ranks(&self, size: usize) -> anyhow::Result<Vec<Rank>> {
        Ok(match self.role(size)? {
            Role::All => (0..size as u32).map(Rank).collect(),
            Role::One(rank, _) => vec![rank],
        })
    }

    /// Runs `work` for each rank of this process, and returns the first of them with its value.
    pub fn first_rank<T: Send>(
        &self,
        size: usize,
        work: impl Fn(&mut Communicator) -> Result<T, RunError> + Sync,
    ) -> anyhow::Result<(Rank, T)> {
        // Each rank takes a few descriptors and one for each peer. If this fails, small runs still work.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let Role::One(rank, source) = self.role(size)? else {
            let values = local::on_threads(&self.new_id()?, size, self.timeout(), work).map_err(failure)?;
            return Ok((Rank(0), values.into_iter().next().context("there are no ranks")?));
        };
        // A launcher hands all ranks the same flags, so there only rank 0 can tell that one is of no use.
        let by_hand = self.rank.is_some() || launcher::variable("TACOS_RANK").is_some();
        match source {
            _ if self.bind.is_none() || !(by_hand || rank == Rank(0)) => {}
            IdSource::Given(_) => output::note("--bind changes nothing: the id in TACOS_ID holds the address"),
            _ if rank == Rank(0) => {}
            _ => output::note("--bind changes nothing: only rank 0 uses it"),
        }
        let (id, written) = match &source {
            IdSource::Given(id) => (id.clone(), None),
            IdSource::Agreed(id) if rank == Rank(0) => {
                (id.serve(self.bound_host()?, self.timeout()).map_err(failure)?, None)
            }
            IdSource::Agreed(id) => (master::wait(id, self.timeout()).map(|()| id.clone())?, None),
            IdSource::File(file) if rank == Rank(0) => (file.publish(self.timeout(), || self.new_id())?, Some(file)),
            IdSource::File(file) => (file.wait(self.timeout())?, None),
        };
        let work = |communicator: &mut Communicator| {
            work(communicator).inspect(|_| written.into_iter().for_each(IdFile::remove))
        };
        Ok((rank, local::as_rank(&id, rank, size, self.timeout(), work).map_err(failure)?))
    }

    fn role(&self, size: usize) -> anyhow::Result<Role> {
        let source = match (&self.id_file, launcher::variable("TACOS_ID")) {
            (Some(path), _) => Some(IdSource::File(IdFile::at(path)?)),
            (None, Some(id)) => Some(IdSource::Given(id.parse().context("TACOS_ID")?)),
            (None, None) => master::id()?.map(IdSource::Agreed),
        };
        let given = if self.rank.is_some() { self.rank } else { launcher::number("TACOS_RANK")? };
        let launched = if given.is_some() { None } else { launcher::detect(source.is_some())? };
        let (rank, source) = match (given, launched, source) {
            (None, None, None) => return Ok(Role::All),
            (None, None, Some(_)) => {
                bail!(
                    "--id-file, TACOS_ID or TACOS_SECRET is set, but no rank; add --rank, or leave both out to run all ranks here"
                )
            }
            (Some(rank), _, None) => {
                bail!("rank {rank} needs the id to find the others; add --id-file, or set TACOS_ID")
            }
            (Some(rank), _, Some(source)) => (rank, source),
            (None, Some(launcher::Launched { by, rank, size: started, hosts, job }), source) => {
                ensure!(
                    started as usize == size,
                    "{by} started {started} processes, but the job has {size} ranks; start {size}"
                );
                let across = "add --id-file with a path that all can read, and --bind, or set TACOS_SECRET";
                match hosts {
                    Hosts::Several if source.is_none() => bail!("{by} started ranks on several hosts; {across}"),
                    Hosts::Unknown(name) if source.is_none() => bail!(
                        "{name} is not set, so the ranks may be on several hosts; set it if they share one, or {across}"
                    ),
                    _ => {}
                }
                let stranded = hosts == Hosts::Several && rank == 0 && self.bind.is_none() && self.id_file.is_some();
                ensure!(!stranded, "{by} started ranks on several hosts, which loopback cannot join; add --bind");
                (rank, source.unwrap_or_else(|| IdSource::File(IdFile::of_job(&job))))
            }
        };
        ensure!(
            (rank as usize) < size,
            "there is no rank {rank}: the job has {size} ranks; give one from 0 to {}",
            size - 1
        );
        Ok(Role::One(Rank(rank), source))
    }

    fn bound_host(&self) -> anyhow::Result<Option<IpAddr>> {
        match &self.bind {
            None => Ok(None),
            Some(Address::Host(host)) => Ok(Some(*host)),
            Some(Address::Interface(name)) => {
                crate::runtime::interface_address(name).map(Some).map_err(|error| match error {
                    RunError::Usage(_) => anyhow::anyhow!("--bind {error}"),
                    _ => error.into(),
                })
            }
        }
    }

    fn new_id(&self) -> anyhow::Result<UniqueId> {
        let host = self.bound_host()?.unwrap_or(Ipv4Addr::LOCALHOST.into());
        UniqueId::new(host, self.timeout()).map_err(|error| match (&self.bind, error) {
            (Some(_), error @ RunError::System { .. }) => {
                anyhow::anyhow!("{error}; give --bind one of this host's addresses")
            }
            (_, error) => failure(error),
        })
    }
}

/// Bad input exits with 2, and a failed run with 1.
pub fn failure(error: RunError) -> anyhow::Error {
    match error {
        RunError::Usage(_) => error.into(),
        _ => CheckFailed(error.to_string()).into(),
    }
}

fn address(text: &str) -> Result<Address, &'static str> {
    let text = text.trim();
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(host) if host.to_canonical().is_unspecified() => {
            Err("other ranks cannot dial that; give one of this host's addresses")
        }
        Ok(host) => Ok(Address::Host(host)),
        Err(_) if text.parse::<std::net::SocketAddr>().is_ok() => {
            Err("the port is chosen freely and travels in the id; leave it out")
        }
        Err(_) if text == "localhost" => Ok(Address::Host(Ipv4Addr::LOCALHOST.into())),
        Err(_) => Ok(Address::Interface(text.to_owned())),
    }
}

/// A bare number is seconds here, although it is microseconds in other flags.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let in_seconds = [("", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds));
    let seconds = in_seconds.or_else(|| text.parse().ok().map(Picos::seconds));
    let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).ok_or("give a time above zero, such as 90s or 10min")
}
