//! Older writers spell a timestamp partition as local time, and neither the log nor the file says in which zone.
//! `spec.timeZone` is no guide: it is also the schedule's.

use arrow::datatypes::{DataType, TimeUnit};
use bulkload_base::error::{Error, Result};
use chrono::{DateTime, MappedLocalTime, NaiveDateTime};
use chrono_tz::Tz;

use crate::source::lake::{Bounds, Snapshot, schema::Shape};

/// Gives `zone` to each column with such values. Text is read in the zone of its column's type.
pub(super) fn place(mut snapshot: Snapshot, zone: Option<Tz>) -> Result<Snapshot> {
    for file in &mut snapshot.files {
        for (&position, text) in &file.content.partition {
            let column = &mut snapshot.columns[position];
            let (Shape::Leaf(DataType::Timestamp(_, Some(_))), Some(text)) = (&column.shape, text)
            else {
                continue;
            };
            if DateTime::parse_from_rfc3339(text).is_ok() {
                continue;
            }
            let Some(zone) = zone else {
                return Err(Error::spec(format!(
                    "the log has the partition `{}` as local time, and does not say in which zone; set \
                     `partitionTimeZone` to that of the writer's Spark session, or to UTC for delta-rs",
                    column.name
                )));
            };
            let local = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()));
            column.shape = Shape::Leaf(local);
            // A time that the clocks repeated can't be read, but a WHERE can still pass its file over.
            let time = NaiveDateTime::parse_from_str(text, "%F %T%.f");
            if let Ok(MappedLocalTime::Ambiguous(first, second)) =
                time.map(|time| time.and_local_timezone(zone))
            {
                file.bounds.push(Bounds {
                    column: position,
                    least: first.timestamp_micros(),
                    greatest: second.timestamp_micros(),
                });
            }
        }
    }
    Ok(snapshot)
}
