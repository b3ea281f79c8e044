//! The SSTable format, the token ring and a Cassandra streaming client.

pub mod expected;
pub mod schema;
pub mod sstable;
pub mod token;
