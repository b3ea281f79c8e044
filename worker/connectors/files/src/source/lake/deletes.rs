//! The rows that a table has deleted from a file without rewriting it.

use std::{collections::BTreeMap, ops::Range};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Int64Type},
    row::{RowConverter, Rows, SortField},
};
use bulkload_base::error::{Error, Result};
use bulkload_storage::{Location, Object};
use hashbrown::HashSet;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{damaged, open_parquet, schema::Column, unreadable};
use crate::source::{corrupt, limits, reader::guarded};

/// What a bitmap starts with, in both formats.
const MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
/// What a key takes in a hash set, besides its bytes.
const KEY_OVERHEAD: usize = 40;

#[derive(Clone, Serialize, Deserialize)]
pub enum Delete {
    /// These bytes of a file are a bitmap's length, the bitmap, and its CRC-32.
    Vector { key: String, bytes: Range<u64> },
    /// A bitmap in Z85.
    Inline { text: String },
    /// A Parquet file of paths and positions, in which the data file is `path`.
    Positions {
        key: String,
        size: u64,
        path: String,
    },
    /// A Parquet file of values of the `columns` with these positions.
    Equal {
        key: String,
        size: u64,
        columns: Vec<usize>,
    },
}

#[derive(Default)]
pub struct Deleted {
    pub positions: RoaringTreemap,
    /// By the columns that are compared.
    keys: BTreeMap<Vec<usize>, HashSet<Box<[u8]>>>,
    key_bytes: usize,
}

impl Deleted {
    /// Blocks.
    pub fn read(store: &Location, deletes: &[Delete], table: &[Column]) -> Result<Self> {
        let mut deleted = Self::default();
        for delete in deletes {
            let (key, bytes) = match delete {
                Delete::Inline { text } => {
                    deleted.positions |= bitmap(&z85::decode(text).map_err(damaged)?)?;
                    continue;
                }
                Delete::Vector { key, bytes } => (key, bytes.clone()),
                Delete::Positions { key, size, .. } | Delete::Equal { key, size, .. } => {
                    (key, 0..*size)
                }
            };
            let file = store.at(key);
            if bytes.end.saturating_sub(bytes.start) > limits::DELETE_BYTES as u64 {
                return Err(too_many().at(file));
            }
            let bytes = file.block_on(file.get_range(bytes, Some(Object::ANY_VERSION)))?;
            guarded(|| deleted.add(delete, bytes, table)).map_err(|error| error.at(file))?;
        }
        Ok(deleted)
    }

    fn add(&mut self, delete: &Delete, bytes: bytes::Bytes, table: &[Column]) -> Result<()> {
        if let Delete::Vector { .. } = delete {
            let parts = bytes.get(4..).and_then(<[u8]>::split_last_chunk);
            let (content, checksum) = parts.ok_or_else(|| corrupt("a deletion vector is empty"))?;
            let mut crc = flate2::Crc::new();
            crc.update(content);
            if crc.sum() != u32::from_be_bytes(*checksum) {
                return Err(corrupt("a deletion vector's checksum is wrong"));
            }
            self.positions |= bitmap(content)?;
            return Ok(());
        }
        let file = open_parquet(bytes)?;
        let fields = file.schema().fields().clone();
        for batch in file.build().map_err(damaged)? {
            let batch = batch.map_err(damaged)?;
            match delete {
                Delete::Equal { columns, .. } => {
                    let values = |column: usize| {
                        let Column { name, shape, .. } = &table[column];
                        let place = table[column].find(&fields)?;
                        let place =
                            place.ok_or_else(|| unreadable(format!("it lacks `{name}`")))?;
                        shape.adapt(batch.column(place), fields[place].data_type())
                    };
                    let keys = self.keys.entry(columns.clone()).or_default();
                    for key in &encode(columns, table, values)? {
                        self.key_bytes += key.data().len() + KEY_OVERHEAD;
                        keys.insert(key.data().into());
                    }
                    if self.key_bytes > limits::DELETE_BYTES {
                        return Err(too_many());
                    }
                }
                Delete::Positions { path, .. } => {
                    let positions = positions_in(&batch, path);
                    self.positions
                        .extend(positions.ok_or_else(|| corrupt("it has no positions"))?);
                }
                _ => unreachable!("a bitmap is not Parquet"),
            }
        }
        Ok(())
    }

    pub fn compared_columns(&self) -> impl Iterator<Item = usize> {
        self.keys.keys().flatten().copied()
    }

    /// Whether each of these rows is live, unless all are sure to be. `values` gives a column's values in them.
    pub fn spares(
        &self,
        rows: Range<u64>,
        table: &[Column],
        values: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Option<Vec<bool>>> {
        if self.keys.is_empty() && self.positions.range_cardinality(rows.clone()) == 0 {
            return Ok(None);
        }
        let mut is_live: Vec<_> = rows.map(|row| !self.positions.contains(row)).collect();
        for (columns, keys) in &self.keys {
            for (is_live, key) in is_live.iter_mut().zip(&encode(columns, table, &values)?) {
                *is_live &= !keys.contains(key.data());
            }
        }
        Ok(Some(is_live))
    }
}

/// Rows as bytes that are equal if the values are, in whichever types two files hold them. NULL equals NULL.
fn encode(
    columns: &[usize],
    table: &[Column],
    values: impl Fn(usize) -> Result<ArrayRef>,
) -> Result<Rows> {
    let exact = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let typed = columns.iter().map(|&column| {
        let values = values(column)?;
        let to = match (values.data_type(), table[column].shape.data_type()) {
            // A UUID has the same bytes in every file.
            (DataType::FixedSizeBinary(_), _) | (_, DataType::Utf8) => DataType::Binary,
            (_, to) => to,
        };
        cast_with_options(&values, &to, &exact).map_err(damaged)
    });
    let typed = typed.collect::<Result<Vec<_>>>()?;
    let fields = typed
        .iter()
        .map(|it| SortField::new(it.data_type().clone()));
    RowConverter::new(fields.collect())
        .and_then(|converter| converter.convert_columns(&typed))
        .map_err(damaged)
}

fn positions_in(batch: &RecordBatch, path: &str) -> Option<Vec<u64>> {
    let paths = batch.column_by_name("file_path")?.as_string_opt::<i32>()?;
    let positions = batch
        .column_by_name("pos")?
        .as_primitive_opt::<Int64Type>()?;
    let own = paths
        .iter()
        .zip(positions)
        .filter(|(own, _)| *own == Some(path));
    own.map(|(_, position)| position?.try_into().ok()).collect()
}

fn bitmap(bytes: &[u8]) -> Result<RoaringTreemap> {
    let bytes = bytes.strip_prefix(&MAGIC);
    let bytes = bytes.ok_or_else(|| corrupt("a deletion vector is not in the portable format"))?;
    RoaringTreemap::deserialize_from(bytes).map_err(damaged)
}

fn too_many() -> Error {
    unreadable(format!(
        "the deletes for one data file are larger than the limit of {}; compact the table",
        limits::in_mib(limits::DELETE_BYTES)
    ))
}
