//! Turns each table's SELECT into steps that a batch is pushed through, and runs them.
//!
//! ```text
//! SQL ─► syntax ─► allowed ─► exact ─► optimiser ─► query: feeds of steps, each ending in rows or a grouping
//! ```

mod adhoc;
mod allowed;
mod exact;
mod functions;
mod grouping;
mod join;
mod mapper;
mod query;
mod session;
mod size;
mod step;
mod syntax;

use arrow::{array::ArrayRef, record_batch::RecordBatch};

pub use self::{
    adhoc::query_error,
    mapper::{Mapper, Mapping},
    query::{Query, demand},
    session::{Catalog, Relation},
};
use crate::{
    shuffle::RecordBuffer,
    target::{BadValue, Layout},
};

/// The part of a [`Layout`] that turns rows into records.
pub trait Encoder: Send + Sync {
    fn route_columns(&self) -> Vec<usize>;
    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue>;
    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8];
    fn encode(&self, rows: &RecordBatch, ordinals: &[u64], records: &mut RecordBuffer) -> Result<(), BadValue>;
}

impl Encoder for std::sync::Arc<dyn Layout> {
    fn route_columns(&self) -> Vec<usize> {
        Layout::route_columns(&**self)
    }

    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue> {
        Layout::routes(&**self, columns, emit)
    }

    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8] {
        Layout::route_of(&**self, key)
    }

    fn encode(&self, rows: &RecordBatch, ordinals: &[u64], records: &mut RecordBuffer) -> Result<(), BadValue> {
        Layout::encode(&**self, rows, ordinals, records)
    }
}

/// A record's place in source order: the piece's number in the run, then the record's in the piece. The low bits are
/// left for the branch of a UNION ALL.
pub fn ordinal(piece: u64, record: u64) -> u64 {
    (piece << RECORD_BITS | record) << FEED_BITS
}

const FEED_BITS: u32 = 8;
const RECORD_BITS: u32 = 33;
pub const MAX_RECORDS_IN_PIECE: u64 = 1 << RECORD_BITS;
pub const MAX_PIECES: u64 = 1 << (u64::BITS - RECORD_BITS - FEED_BITS);

/// DataFusion's message, without its prefixes and backtrace.
fn describe(error: &datafusion::error::DataFusionError) -> String {
    use datafusion::error::DataFusionError::{ArrowError, SQL};
    match error.find_root() {
        ArrowError(error, _) => error.to_string(),
        SQL(error, _) => error.to_string(),
        root => {
            root.message().split(datafusion::error::DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default().into()
        }
    }
}
