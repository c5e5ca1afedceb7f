//! Meeting at torchrun's `MASTER_ADDR`, with no shared folder.
//!
//! torchrun's own store admits anyone, so it carries nothing here. The secret comes from the user, in `TACOS_SECRET`.

use super::launcher::{number, variable};
use crate::cli::CheckFailed;
use crate::runtime::{Deadline, UniqueId};
use anyhow::{Context, bail, ensure};
use std::net::ToSocketAddrs;
use std::time::Duration;

const SHORTEST_SECRET: usize = 8;
const POLL: Duration = Duration::from_millis(50);

/// The id that the variables give, if there is a secret. The port is the one after torchrun's own.
pub fn id() -> anyhow::Result<Option<UniqueId>> {
    let Some(secret) = variable("TACOS_SECRET") else { return Ok(None) };
    ensure!(
        secret.len() >= SHORTEST_SECRET,
        "TACOS_SECRET is easily guessed; give it {SHORTEST_SECRET} characters or more"
    );
    let host =
        variable("MASTER_ADDR").context("TACOS_SECRET is set, but MASTER_ADDR is not; set it to the host of rank 0")?;
    let port = number("TACOS_PORT")?.or(number("MASTER_PORT")?.map(|port| port.saturating_add(1)));
    let port = port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port > 0);
    let port = port.context("TACOS_SECRET needs a port; set MASTER_PORT, or TACOS_PORT to one from 1 to 65535")?;
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs().ok();
    let address =
        found.and_then(|all| all.min_by_key(|address| address.is_ipv6())).filter(|it| !it.ip().is_unspecified());
    let address =
        address.with_context(|| format!("MASTER_ADDR {host:?} names no host; set it to the address of rank 0"))?;
    Ok(Some(UniqueId::agreed(address, &secret)))
}

/// Waits until rank 0 listens, since it may start last.
pub fn wait(id: &UniqueId, timeout: Duration) -> anyhow::Result<()> {
    let deadline = Deadline::after(timeout);
    while let Err(error) = id.check_live(timeout) {
        if deadline.has_passed() {
            bail!(CheckFailed(format!(
                "rank 0 did not answer within {timeout:?}; give all ranks the same TACOS_SECRET and MASTER_ADDR: {error}"
            )));
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}
