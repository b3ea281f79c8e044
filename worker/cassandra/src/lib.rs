//! The SSTable format, the token ring and a Cassandra streaming client.

pub mod bytes;
pub mod expected;
pub mod mutation;
pub mod schema;
pub mod sstable;
pub mod token;
pub mod value;
