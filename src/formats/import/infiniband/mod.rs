//! An InfiniBand fabric as `ibnetdiscover` or `iblinkinfo` lists it: every switch, cable and NIC, with its speed.
//!
//! ```text
//!   lines ─► cables ─► listing ─► hosts ─► rails ─► rates of peers ─► the job's network
//!                         ▲
//!                  an earlier listing
//! ```

mod description;
mod earlier;
mod faults;
mod hosts;
pub(super) mod iblinkinfo;
pub(super) mod ibnetdiscover;
mod job;
mod listing;
mod matching;
mod paths;
mod peers;
mod ports;
mod rails;
mod rate;

pub use listing::Listing;
pub use rails::Wanted;

use crate::formats::text::{InputError, Source};

pub(super) fn read_ibnetdiscover(source: &Source) -> Result<Listing, InputError> {
    Listing::new(source, &ports::pair(source, &ibnetdiscover::ports(source)?, ibnetdiscover::TOOL)?)
}

pub(super) fn read_iblinkinfo(source: &Source) -> Result<Listing, InputError> {
    Listing::new(source, &ports::pair(source, &iblinkinfo::ports(source)?, iblinkinfo::TOOL)?)
}
