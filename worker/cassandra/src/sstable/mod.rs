//! SSTables of the `big` format, version `nb`, which Cassandra 4.0, 4.1 and 5.0 all accept.

mod description;

pub use description::{Component, FORMAT, SsTable, VERSION};
