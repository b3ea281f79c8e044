//! Records that wait to be written, in bounded memory. Each is followed by its `_order`, which a stored record lacks.

use std::collections::VecDeque;

use bulkload_base::error::Result;
use bulkload_connector::record::Record;
use bulkload_shuffle::{Blocks, Scratch};
use bytes::Bytes;

const MOST_BYTES: usize = 1 << 20;
const ORDER_BYTES: usize = 8;

#[derive(Default)]
pub struct Spool {
    scratch: Scratch,
    /// What came before `bytes`.
    spills: VecDeque<Blocks>,
    bytes: Vec<u8>,
}

impl Spool {
    #[inline]
    pub fn holds_under(&self, bytes: usize) -> bool {
        self.spills.is_empty() && self.bytes.len() < bytes
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        if self.bytes.len() > MOST_BYTES {
            self.spill()?;
        }
        record.append_to(&mut self.bytes);
        self.bytes.extend_from_slice(&record.order.to_le_bytes());
        Ok(())
    }

    /// Leaves `other` empty.
    #[inline]
    pub fn append(&mut self, other: &mut Self) -> Result<()> {
        if !other.spills.is_empty() {
            self.spill()?;
            self.spills.append(&mut other.spills);
        }
        self.bytes.extend_from_slice(&other.bytes);
        other.clear();
        Ok(())
    }

    #[inline]
    pub fn clear(&mut self) {
        self.spills.clear();
        self.bytes.clear();
        self.scratch = Scratch::default();
    }

    /// Moves the earliest records into `block`, and says whether there were any.
    pub fn take(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        while let Some(spill) = self.spills.front_mut() {
            match spill.next() {
                Some(spilled) => {
                    *block = spilled?.into();
                    return Ok(true);
                }
                None => drop(self.spills.pop_front()),
            }
        }
        std::mem::swap(block, &mut self.bytes);
        self.clear();
        Ok(!block.is_empty())
    }

    /// The record at the start of a block's `bytes`, and how many it takes.
    #[inline]
    pub fn record_at(bytes: &[u8]) -> (Record<'_>, usize) {
        let record = Record::at(bytes);
        let order = bytes[record.size()..]
            .first_chunk()
            .expect("its order follows a record");
        (
            Record {
                order: u64::from_le_bytes(*order),
                ..record
            },
            record.size() + ORDER_BYTES,
        )
    }

    fn spill(&mut self) -> Result<()> {
        let block = Bytes::from(std::mem::take(&mut self.bytes));
        let blocks = Some(block)
            .filter(|block| !block.is_empty())
            .into_iter()
            .map(Ok);
        self.spills
            .push_back(self.scratch.spill(Blocks::new(blocks))?.blocks());
        Ok(())
    }
}
