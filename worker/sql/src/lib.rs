//! Turns each table's SELECT into steps that a batch is pushed through, and rounds where rows meet by key, and runs them.
//!
//! ```text
//! SQL ─► syntax, spark ─► allowed ─► text_casts ─► exact ─► rewrite ─► compiler ─► query ─► dataflow ─► mapper
//! ```
//!
//! It knows no source, store or stage.

mod adhoc;
mod allowed;
mod calendar;
mod compiler;
mod condition;
mod dataflow;
mod decimals;
mod exact;
mod failure;
mod frames;
mod functions;
mod grouping;
mod mapper;
mod mapping;
mod mistake;
mod number_text;
mod places;
mod pool;
mod query;
mod rewrite;
mod round;
mod session;
mod sift;
mod size;
mod spark;
mod spark_functions;
mod step;
mod syntax;
mod text_casts;
mod totals;
mod using;

use arrow::{array::ArrayRef, record_batch::RecordBatch};
use bulkload_connector::{record::RecordBuffer, sink::BadValue};

pub use self::{
    condition::Condition,
    dataflow::{Dataflow, MAX_ROUNDS, Node},
    failure::{BadRows, query_error},
    functions::with_one_nan,
    mapper::{Mapper, Output, TableOutput},
    mapping::Mapping,
    query::Query,
    round::{Input, Part},
    session::{Relation, Relations},
    syntax::quote,
};

/// The part of a [`bulkload_connector::sink::Layout`] that turns rows into records.
pub trait Encoder: Send + Sync {
    fn route_columns(&self) -> Vec<usize>;
    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue>;
    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8];
    fn is_keyed_by_ordinal(&self) -> bool {
        false
    }
    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue>;
}

/// A record's place in source order: the split's number in the run, then the record's in the split. The low bits are
/// left for the branch of a UNION ALL.
pub fn ordinal(split: u64, record: u64) -> u64 {
    (split << RECORD_BITS | record) << FEED_BITS
}

const FEED_BITS: u32 = 8;
const RECORD_BITS: u32 = 33;
pub const MAX_RECORDS_IN_SPLIT: u64 = 1 << RECORD_BITS;
pub const MAX_SPLITS: u64 = 1 << (u64::BITS - RECORD_BITS - FEED_BITS);
