//! A Parquet file's footer, and the types in which its columns are read.
//!
//! ```text
//! file = "PAR1", row groups, metadata, the metadata's length (u32, little-endian), "PAR1"
//! ```

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use bulkload_base::error::Result;
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    basic::{ConvertedType, LogicalType, Type as Physical},
    file::metadata::ParquetMetaDataReader,
    schema::types::{ColumnDescPtr, ColumnDescriptor},
};

use super::pages::Window;
use crate::source::{columns, corrupt, limits, reader::guarded, stored::Stored, unreadable};

/// The footer of most files, and the whole of a small one.
pub const TAIL_BYTES: u64 = 16 << 10;

pub struct Footer {
    /// With Parquet's own types. What Arrow's writers add says only how they held the data.
    pub plain: ArrowReaderMetadata,
    pub tail: Window,
}

/// The end of an object, and the length of its footer.
pub fn tail(stored: &Stored) -> Result<(Window, u64)> {
    let size = stored.object.size;
    let start = size.saturating_sub(TAIL_BYTES);
    let tail = Window {
        start,
        bytes: if size == 0 {
            Default::default()
        } else {
            stored.fetch(start..size)?
        },
    };
    let length = match tail.bytes[..] {
        [.., a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [.., b'P', b'A', b'R', b'E'] => {
            return Err(unreadable("encrypted Parquet is not supported"));
        }
        _ => {
            return Err(corrupt(
                "it does not end as Parquet does; if it is something else, set `format`",
            ));
        }
    };
    Ok((tail, length))
}

impl Footer {
    pub fn ending_in(mut tail: Window, length: u64, stored: &Stored) -> Result<Self> {
        let start = (stored.object.size - 8)
            .checked_sub(length)
            .ok_or_else(|| corrupt("its footer is longer than it is"))?;
        if length > limits::FOOTER_BYTES as u64 {
            let limit = limits::in_mib(limits::FOOTER_BYTES);
            return Err(unreadable(format!(
                "its footer is larger than the limit of {limit}; write larger row groups"
            )));
        }
        if start < tail.start {
            tail = Window {
                start,
                bytes: [stored.fetch(start..tail.start)?, tail.bytes]
                    .concat()
                    .into(),
            };
        }
        let encoded = &tail.bytes[(start - tail.start) as usize..tail.bytes.len() - 8];
        let plain = guarded(|| {
            let metadata = ParquetMetaDataReader::decode_metadata(encoded).map_err(corrupt)?;
            let leaves = metadata.file_metadata().schema_descr().columns();
            // A list or a map takes two levels.
            if leaves
                .iter()
                .any(|leaf| leaf.path().parts().len() > 2 * limits::NESTING + 1)
            {
                return Err(columns::too_deep());
            }
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(corrupt)
        })?;
        Ok(Self { plain, tail })
    }

    /// The columns, with Parquet's logical types taken into account.
    pub fn columns(&self) -> Vec<Field> {
        self.retype(|_, leaf, plain| match leaf.logical_type_ref() {
            Some(LogicalType::Uuid) => DataType::Utf8,
            _ if leaf.converted_type() == ConvertedType::ENUM => DataType::Utf8,
            _ if leaf.physical_type() == Physical::INT96 => instant(TimeUnit::Microsecond),
            _ => plain.clone(),
        })
    }

    /// For reading. Text stays in its pages, so that a long value which a dictionary repeats is not copied for each
    /// row of a batch at once. `int96` gives the unit for the INT96 timestamps under each column.
    pub fn for_reading(&self, int96: impl Fn(usize) -> TimeUnit) -> Result<ArrowReaderMetadata> {
        let fields = self.retype(|column, leaf, plain| match plain {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            _ if leaf.physical_type() == Physical::INT96 => instant(int96(column)),
            _ => plain.clone(),
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(self.plain.metadata().clone(), options).map_err(corrupt)
    }

    /// The columns with a new type for each leaf.
    fn retype(
        &self,
        choose: impl Fn(usize, &ColumnDescriptor, &DataType) -> DataType,
    ) -> Vec<Field> {
        let mut leaves = self.plain.parquet_schema().columns().iter();
        let columns = self.plain.schema().fields().iter().enumerate();
        columns
            .map(|(index, field)| {
                retype(field, &mut leaves, &|leaf, plain| {
                    choose(index, leaf, plain)
                })
            })
            .collect()
    }
}

/// INT96 is in UTC by the convention of Spark and Hive.
fn instant(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("UTC".into()))
}

fn retype(
    field: &Field,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
    choose: &dyn Fn(&ColumnDescriptor, &DataType) -> DataType,
) -> Field {
    let mut inner = |field: &FieldRef| Arc::new(retype(field, leaves, choose));
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        plain => leaves
            .next()
            .map_or_else(|| plain.clone(), |leaf| choose(leaf, plain)),
    };
    field.clone().with_data_type(data_type)
}
