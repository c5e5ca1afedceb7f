//! The checks that a framework makes around each collective.

use super::Communicator;
use super::share::split;
use crate::model::collective::ChunkId;
use crate::runtime::exchange::Exchange;
use crate::runtime::memory::Memory;
use crate::runtime::program::{Origin, Program};
use crate::runtime::sites::Sites;
use crate::runtime::{ElementType, Merge, Rank, Reduction, RunError};
use bytemuck::cast_slice_mut;
use std::time::Duration;
use twox_hash::XxHash64;

/// A rank hears from one less than so many others in each hop.
const RADIX: usize = 8;
const STAMP: u64 = u64::from_be_bytes(*b"compare\0");
/// Of a text that differs, the other ranks see so many bytes.
const SHOWN: usize = 2000;

/// A digest, its complement and the flags. Over all ranks, the first two share a bit only if some digests differ.
type Token = [u64; 3];

/// A program that gives every rank the OR of all tokens, by dissemination. An OR may take a token twice.
pub struct Spread {
    program: Program,
    sites: Sites,
    scratch: Vec<u64>,
}

impl Spread {
    pub fn new(rank: Rank, size: usize) -> Self {
        let (mut program, at) = (Program::default(), |offset: usize| Rank(((rank.index() + offset) % size) as u32));
        let mut held = program.add(ChunkId(0), Origin::Input, 1, size);
        for stride in std::iter::successors(Some(1), |stride| Some(stride * RADIX)).take_while(|&stride| stride < size)
        {
            let sent = held;
            for distance in (stride..size).step_by(stride).take(RADIX - 1) {
                held = program.add(ChunkId(0), Origin::Merges(held), 1, size);
                program.peers.entry(at(distance)).or_default().sends.push(sent);
                program.peers.entry(at(size - distance)).or_default().receives.push(held);
            }
        }
        program.values[held.index()].is_output = true;
        let sites = Sites::of_one_chunk(&program, size_of::<Token>());
        Self { scratch: vec![0; sites.scratch / size_of::<u64>()], program, sites }
    }
}

impl Communicator {
    /// Returns the OR of all ranks' flags, and every rank's text if those differ. A difference is no fault.
    pub(crate) fn compare(&mut self, text: &str, flags: u32) -> Result<(u32, Option<Vec<String>>), RunError> {
        let digest = XxHash64::oneshot(0, text.as_bytes());
        let (mut own, mut all): (Token, Token) = ([digest, !digest, flags.into()], Token::default());
        let Spread { program, sites, scratch } = &mut self.spread;
        // SAFETY: both tokens outlive the exchange, and are not touched before it ends.
        let memory = unsafe {
            Memory::new(cast_slice_mut::<_, u8>(&mut own), cast_slice_mut::<_, u8>(&mut all), cast_slice_mut(scratch))
        };
        let mut exchange = Exchange::new(program, sites, memory, Merge::new(ElementType::I64, Reduction::BitOr)?);
        self.link.call(|transport| transport.exchange(&mut exchange, STAMP))?;
        exchange.finish();
        let shown = || match split(text, SHOWN) {
            (whole, "") => whole.to_owned(),
            (start, _) => format!("{start}... ({} bytes with digest {digest:016x})", text.len()),
        };
        let texts = if all[0] & all[1] == 0 { None } else { Some(self.share(&shown())?) };
        Ok((all[2] as u32, texts))
    }

    /// Fails, naming them, if some ranks are gone or do not call this within `wait`.
    pub(crate) fn roll_call(&mut self, wait: Duration) -> Result<(), RunError> {
        let usual = self.set_timeout(wait)?;
        self.link.call(|transport| transport.gather(String::new()))?;
        self.set_timeout(usual).map(drop)
    }

    /// Returns the one that held until now.
    pub(crate) fn set_timeout(&mut self, timeout: Duration) -> Result<Duration, RunError> {
        self.link.call(|transport| Ok(transport.set_timeout(timeout)))
    }
}
