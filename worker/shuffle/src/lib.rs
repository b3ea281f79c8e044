//! Sorts opaque records under a memory budget, and merges the sorted runs.
//!
//! Sorted records travel as [`Blocks`], whether they come from a [`Sorter`], a [`Merge`] or a [`RunStore`].
//!
//! It does not know what a record holds.

mod frame;
mod merge;
mod run;
mod scratch;
mod sorter;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;

use bulkload_base::error::Result;
use bytes::Bytes;

pub use self::{
    merge::Merge,
    run::{Mark, Run, RunStore, RunWriter, Slice},
    scratch::Scratch,
    sorter::{Limit, Sorted, Sorter},
};

/// Sorted records, in blocks that are never empty and end between two records.
pub struct Blocks {
    rest: LazyCell<Rest, Box<dyn FnOnce() -> Rest + Send>>,
    /// See [`Run::oversize`].
    oversize: usize,
}

type Rest = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

impl Blocks {
    pub fn new(blocks: impl Iterator<Item = Result<Bytes>> + Send + 'static) -> Self {
        Self::fetched(|| Box::new(blocks), 0)
    }

    /// `request` starts the transfer, and does not wait for it.
    fn fetched(request: impl FnOnce() -> Rest + Send + 'static, oversize: usize) -> Self {
        Self {
            rest: LazyCell::new(Box::new(request)),
            oversize,
        }
    }

    fn request(&self) {
        LazyCell::force(&self.rest);
    }
}

impl Iterator for Blocks {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest.next()
    }
}

/// A block closes once it holds this much.
const BLOCK_BYTES: usize = 60 << 10;
/// Room for the record that closes a block.
const BLOCK_CAPACITY: usize = 64 << 10;

/// By how much a long record has made a block larger than usual.
fn oversize(block: &[u8]) -> usize {
    block.len().saturating_sub(BLOCK_CAPACITY)
}
