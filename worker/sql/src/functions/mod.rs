//! The SQL functions that we add to DataFusion's.

mod bytes;
mod canonical;
mod checked;
mod guard;
mod rounded;
mod sliding;
mod timeuuid;
mod to_json;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use datafusion::{
    logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf},
    scalar::ScalarValue,
};

pub use self::{
    bytes::binary_concatenation,
    canonical::{Canonical, with_one_nan},
    checked::Checked,
    guard::Guard,
    rounded::{Rounded, per_second, scale},
    sliding::Sliding,
};

/// The function that `$slot` stands for.
pub const SLOT: &str = "slot";

pub fn added() -> Vec<ScalarUDF> {
    vec![
        bytes::to_bytes(),
        bytes::crc32(),
        timeuuid::function(),
        to_json::function(),
    ]
}

pub fn slot(slot: DateTime<Utc>, time_zone: Tz) -> ScalarUDF {
    let slot = ScalarValue::TimestampMicrosecond(
        Some(slot.timestamp_micros()),
        Some(time_zone.name().into()),
    );
    let slot_type = slot.data_type();
    let slot = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(slot.clone())));
    create_udf(SLOT, vec![], slot_type, Volatility::Immutable, slot)
}
