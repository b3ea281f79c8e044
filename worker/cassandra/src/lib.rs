//! The SSTable format, the token ring and a Cassandra streaming client.

pub mod bytes;
pub mod cluster;
pub mod expected;
pub mod mutation;
pub mod ring;
pub mod schema;
pub mod sstable;
pub mod stream;
pub mod token;
pub mod value;
pub mod verify;
