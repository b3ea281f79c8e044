//! The BulkLoad and BulkLoadRun resource types. Their doc comments are the field reference.

mod connection;
mod definitions;
mod duration;
mod fingerprint;
mod live;
mod load;
pub mod protocol;
mod run;
mod source;
mod status;
mod target;
mod workers;

pub use connection::*;
pub use definitions::*;
pub use duration::*;
pub use fingerprint::digest;
pub use live::*;
pub use load::*;
pub use run::*;
pub use source::*;
pub use status::*;
pub use target::*;
pub use workers::*;

/// Fields at their default are never serialised, so adding a field leaves every fingerprint as it was.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
