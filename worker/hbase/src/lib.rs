//! The HFile format and an HBase RPC client.

mod cell;
pub mod client;
pub mod hfile;
mod input;
mod proto;

pub use cell::{Cell, Escaped, Kind, MAX_ROW_BYTES, unescape};
pub use input::Malformed;
