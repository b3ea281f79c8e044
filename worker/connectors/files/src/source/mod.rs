//! Finds a source's objects, cuts them into byte ranges and reads those as Arrow batches.

mod avro;
mod codec;
mod columns;
mod csv;
mod find;
mod hadoop;
mod json;
mod lake;
mod limits;
mod objects;
mod parquet;
mod reader;
mod sample;
mod settings;
mod stored;
mod stores;
mod table_formats;
#[cfg(test)]
mod testing;
mod text;

use std::fmt::Display;

use bulkload_base::error::{Error, Reason};
use bulkload_connector::source::Extent;
use bulkload_storage::Object;
use serde::{Deserialize, Serialize};

pub use self::objects::open;

/// An object, or the records of one that start in a range of its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSplit {
    pub object: Object,
    pub start: u64,
    pub end: u64,
    /// See [`bulkload_connector::source::Split::guesses_start`].
    pub guess_start: bool,
    /// Added to every line number that the reader reports. Zero while the start is a guess.
    pub lines_before: u64,
}

impl FileSplit {
    /// A later split needs only the header from its object's start.
    fn end_of_first_read(&self) -> u64 {
        if self.start == 0 { self.end } else { 0 }
    }

    /// An object in equal ranges of up to about `bytes`.
    fn cut(object: &Object, bytes: u64) -> impl Iterator<Item = Self> {
        let count = object.size.div_ceil(bytes.max(1)).max(1);
        let offset = move |index: u64| {
            (u128::from(object.size) * u128::from(index) / u128::from(count)) as u64
        };
        (0..count).map(move |index| Self {
            object: object.clone(),
            start: offset(index),
            end: offset(index + 1),
            guess_start: index > 0,
            lines_before: 0,
        })
    }

    /// See [`bulkload_connector::source::Split::after`].
    fn following(mut self, before: Option<Extent>) -> Self {
        if let Some(before) = before {
            (self.guess_start, self.start, self.lines_before) = (false, before.end, before.lines);
        }
        self
    }
}

/// A fault that makes a whole object unreadable, whatever `badRecords` allows.
fn unreadable(cause: impl Display) -> Error {
    Error::new(Reason::BadInput, cause)
}

/// The library's own words for damage that it met.
fn corrupt(cause: impl Display) -> Error {
    unreadable(format!("the object is truncated or corrupt: {cause}"))
}
