//! What the engine and the connectors share: the traits of a [`source`] and a [`sink`], and the types that pass between them.
//!
//! It knows neither the engine nor any connector. CONTRIBUTING.md says how to add one.

pub mod budget;
pub mod live;
pub mod number_text;
pub mod pace;
pub mod record;
pub mod reserved;
pub mod sink;
pub mod source;
pub mod sparse;
pub mod template;

pub use bulkload_values::escape;
