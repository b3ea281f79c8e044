//! The stages of a load, what they keep in staging, and the ledger.
//!
//! It knows no connector: it gets them through [`stage::Connectors`].

mod compare;
mod guards;
mod ledger;
mod order;
pub mod report;
pub mod stage;
pub mod staging;
#[cfg(test)]
mod tests;
mod version;
