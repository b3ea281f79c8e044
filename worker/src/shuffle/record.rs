//! The unit of the shuffle.
//!
//! ```text
//! key length (4) | value length (4) | ordinal (8) | key | value        integers little-endian
//! ```

use crate::error::Result;

pub(super) const HEADER_BYTES: usize = 16;

/// Records sort by `key` as unsigned bytes, then by `ordinal`, then in the order in which they were pushed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    /// The row's place in source order, comparable across keys. Only rows of one `unnest` or join share one.
    pub ordinal: u64,
    pub value: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`, which this process wrote or has checksummed.
    #[inline]
    pub(super) fn at(bytes: &'a [u8]) -> Self {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>().expect("a record starts with its header");
        let header = u128::from_le_bytes(*header);
        let (key, rest) = rest.split_at(header as u32 as usize);
        Self { key, ordinal: (header >> 64) as u64, value: &rest[..(header >> 32) as u32 as usize] }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value.len()
    }

    #[inline]
    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        let header = self.key.len() as u128 | (self.value.len() as u128) << 32 | u128::from(self.ordinal) << 64;
        bytes.reserve(self.size());
        bytes.extend_from_slice(&header.to_le_bytes());
        bytes.extend_from_slice(self.key);
        bytes.extend_from_slice(self.value);
    }
}

/// Records in sorted order. Each is valid until the next is asked for.
pub trait Records {
    fn next(&mut self) -> Result<Option<Record<'_>>>;
}

/// Records in the order in which they were pushed.
#[derive(Default)]
pub struct RecordBuffer {
    pub(super) bytes: Vec<u8>,
}

impl RecordBuffer {
    #[inline]
    pub fn push(&mut self, key: &[u8], ordinal: u64, value: &[u8]) {
        Record { key, ordinal, value }.append_to(&mut self.bytes);
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || {
            let record = (!rest.is_empty()).then(|| Record::at(rest))?;
            rest = &rest[record.size()..];
            Some(record)
        })
    }
}
