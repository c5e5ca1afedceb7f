//! The ports engine, for clusters. It treats a server as one node with several ports: in each round every port sends
//! one message to some other server, while the links within the servers spread what has come.
//!
//! ```text
//!   NICs     │ own │  the server's data  │  shrinking  │ … │·│
//!   NVLink   │gather│ spread │      spread        │ spread │·│·│
//! ```
//!
//! A reduction is a flood on the transposed fabric, run backwards. An all-reduce is one after the other, or the trees
//! of both on the scheduler.

mod bookings;
mod domains;
pub mod engine;
mod fabric;
mod flood;
mod messages;
mod overlap;
mod owners;
mod rounds;
mod search;
mod sets;
