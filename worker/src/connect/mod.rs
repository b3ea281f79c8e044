//! Turns a spec's connection settings into clients, and their failures into advice on those settings.

pub mod cassandra;
pub mod hbase;
pub mod tls;
