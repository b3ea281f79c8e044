//! Cassandra as a target.

mod binding;
mod convert;
pub mod inspect;
pub mod layout;
