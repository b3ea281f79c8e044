//! What a read should find once an SSTable is loaded. Values are serialised as in the CQL protocol.

use serde::{Deserialize, Serialize};

use crate::token::Token;

/// A partition, or a run of adjacent rows from a wide one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExpectedPartition {
    pub token: Token,
    /// One value for each column of the partition key.
    pub key: Vec<Value>,
    /// The write time of the partition's tombstone.
    pub deleted_at: Option<i64>,
    pub statics: Vec<ExpectedCell>,
    /// In clustering order. The file has no other row between the first and the last.
    pub rows: Vec<ExpectedRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedRow {
    /// One value for each clustering column.
    pub clustering: Vec<Value>,
    /// The write time of the row's tombstone.
    pub deleted_at: Option<i64>,
    /// The mark that an INSERT leaves, which keeps a row without cells alive. A row that is only deleted has none.
    pub inserted: Option<Stamp>,
    /// The columns that were set. A sample leaves out those with large values, and most of a very wide row's.
    pub cells: Vec<ExpectedCell>,
}

/// The whole value of one column, however many cells store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedCell {
    pub column: String,
    /// `None` reads as null: a tombstone, or an unfrozen collection or user type without elements.
    /// A user type has all of its fields, with nulls for those that are missing.
    pub value: Option<Value>,
    pub stamp: Stamp,
}

/// When something was written and when it expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Microseconds since 1970, as `WRITETIME` gives them.
    pub write_time: i64,
    pub expiry: Option<Expiry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    /// Seconds to live, at least 1.
    pub ttl: i32,
    /// Seconds since 1970. `TTL` gives this less the time of the read.
    pub at: i32,
}

/// Bytes that appear in JSON as hexadecimal text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value(#[serde(with = "hex")] pub Vec<u8>);
