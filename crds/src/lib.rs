//! The BulkLoad and BulkLoadRun resource types. Their doc comments are the field reference.

mod duration;
mod fingerprint;
mod load;
pub mod protocol;
mod source;
mod target;
mod workers;

pub use duration::*;
pub use load::*;
pub use source::*;
pub use target::*;
pub use workers::*;

/// Fields at their default are never serialised, so adding a field leaves every fingerprint as it was.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
