//! Sorts opaque records under a memory budget, and merges the sorted runs.

mod record;

pub use record::{Record, RecordBuffer, Records};
