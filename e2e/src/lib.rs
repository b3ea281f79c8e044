//! End-to-end tests and benchmarks against the real servers.

pub mod cassandra;
pub mod hbase;
mod jvm;
