//! Reads input once, derives tables with SQL, and loads native store files.

pub mod access;
pub mod error;
pub mod shuffle;
pub mod source;
pub mod storage;
pub mod target;
