//! The unique id: where the root listens, and the secret that admits a rank.

use super::gate::Secret;
use super::root;
use crate::runtime::RunError;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;
use twox_hash::XxHash64;

const PREFIX: &str = "tacos1-";

/// What ranks need to find each other. Print it, move it by any means, and parse it.
///
/// It works once, and only while the process that made it lives. Whoever knows it can join.
#[derive(Clone, PartialEq, Eq)]
pub struct UniqueId {
    pub(super) address: SocketAddr,
    pub(super) secret: Secret,
}

impl UniqueId {
    /// Makes an id, and starts the thread that introduces its ranks to each other.
    ///
    /// All ranks must be able to reach this host at `address`; on one host, use loopback. The id expires if no rank
    /// joins within `timeout`.
    pub fn new(address: IpAddr, timeout: Duration) -> Result<Self, RunError> {
        let address = address.to_canonical();
        if address.is_unspecified() || address.is_multicast() {
            return Err(RunError::Usage(format!(
                "other ranks cannot dial {address}; give one of this host's addresses"
            )));
        }
        let mut secret = Secret::default();
        getrandom::fill(&mut secret)
            .map_err(|error| RunError::system("draw a secret")(std::io::Error::other(error.to_string())))?;
        let address = root::start(SocketAddr::new(address, 0), secret, timeout)
            .map_err(RunError::system(format!("listen on {address}")))?;
        Ok(Self { address, secret })
    }

    /// The id of ranks that all know an address and a secret phrase already.
    pub(crate) fn agreed(address: SocketAddr, phrase: &str) -> Self {
        let halves = [0, 1].map(|seed| XxHash64::oneshot(seed, phrase.as_bytes()).to_le_bytes());
        Self { address, secret: bytemuck::cast(halves) }
    }

    /// Starts the thread that introduces the ranks of an agreed id, on its port at `host`.
    pub(crate) fn serve(&self, host: Option<IpAddr>, timeout: Duration) -> Result<Self, RunError> {
        let address = SocketAddr::new(host.unwrap_or(self.address.ip()), self.address.port());
        root::start(address, self.secret, timeout).map_err(RunError::system(format!("listen on {address}")))?;
        Ok(Self { address, secret: self.secret })
    }
}

/// An interface's address, IPv4 if it has one.
pub fn interface_address(name: &str) -> Result<IpAddr, RunError> {
    let all = if_addrs::get_if_addrs().map_err(RunError::system("list this host's interfaces"))?;
    let usable = || all.iter().filter(|each| each.ip().is_ipv4() || !each.is_link_local());
    usable().filter(|each| each.name == name).map(|each| each.ip()).min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        let known = Vec::from_iter(usable().map(|each| format!("{} ({})", each.name, each.ip()))).join(", ");
        RunError::Usage(format!("{name:?} is neither an IP address nor an interface with one; use one of {known}"))
    })
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (XxHash64::oneshot(0, bytes) as u32).to_be_bytes()
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.address.ip() {
            IpAddr::V4(host) => host.octets().to_vec(),
            IpAddr::V6(host) => host.octets().to_vec(),
        };
        let bytes = [&host[..], &self.address.port().to_be_bytes(), &self.secret].concat();
        write!(f, "{PREFIX}{}{}", hex::encode(&bytes), hex::encode(checksum(&bytes)))
    }
}

/// Leaves out the secret, since this ends up in logs.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UniqueId").field("address", &self.address).finish_non_exhaustive()
    }
}

impl FromStr for UniqueId {
    type Err = RunError;

    fn from_str(text: &str) -> Result<Self, RunError> {
        let text = text.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
        let Some(digits) = text.strip_prefix(PREFIX) else {
            return Err(RunError::Usage(format!("this is no id of this tacos: one starts with {PREFIX:?}")));
        };
        let id = hex::decode(digits).ok().and_then(|bytes| {
            let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(body))?;
            let (address, &secret) = body.split_last_chunk()?;
            let (host, &port) = address.split_last_chunk()?;
            let v4 = <[u8; 4]>::try_from(host).map(IpAddr::from);
            let host = v4.or_else(|_| <[u8; 16]>::try_from(host).map(IpAddr::from)).ok()?;
            Some(Self { address: SocketAddr::new(host, u16::from_be_bytes(port)), secret })
        });
        id.ok_or_else(|| RunError::Usage("the id is damaged; copy all of it again".to_owned()))
    }
}
