//! A snapshot's list of manifests, and the files in each. Both are Avro.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, StructArray},
    datatypes::{DataType, Date32Type, Int32Type, Int64Type, TimeUnit},
};
use bulkload_base::error::{Error, Result};
use bulkload_storage::{Location, Object};
use bulkload_values::column::typed::show;

use super::metadata::Version;
use crate::source::{
    avro::Blocks,
    corrupt,
    lake::{Bounds, Content, DataFile, key_in, schema::Shape, unchanging, unsupported},
    reader::{guarded, name_object},
    stored::Stored,
};

const ADDED: i64 = 1;
const DELETED: i64 = 2;
/// The id of the column in which a file of positions has its data files' paths.
const FILE_PATH: i64 = 2_147_483_546;
/// Only so many of a file's columns keep their bounds, which would otherwise fill the memory.
const MOST_BOUNDS: usize = 32;

pub struct Manifest {
    path: String,
    size: u64,
    spec: i64,
    sequence: i64,
}

pub struct Entry {
    /// As the table spells it.
    pub path: String,
    pub sequence: i64,
    /// The spec's id and the values. `None` if the spec has no fields.
    pub partition: Option<String>,
    pub kind: Kind,
    pub(in crate::source::lake) file: DataFile,
}

/// `of` is a data file's path.
pub enum Kind {
    Data,
    Vector { of: String, bytes: Range<u64> },
    Positions { of: Option<String> },
    Equal { columns: Vec<usize> },
}

pub fn list(store: &Location, file: &Object) -> Result<Vec<Manifest>> {
    records(store, file, |record| {
        Ok(Some(Manifest {
            path: record.needed("manifest_path", Record::text)?.into(),
            size: record.needed("manifest_length", Record::size)?,
            spec: record.needed("partition_spec_id", Record::number)?,
            sequence: record.number("sequence_number").unwrap_or(0),
        }))
    })
}

/// The files that are live.
pub fn entries(store: &Location, manifest: &Manifest, version: &Version) -> Result<Vec<Entry>> {
    let file = unchanging(&key_in(store, &manifest.path)?, manifest.size);
    records(store, &file, |record| {
        let status = record.needed("status", Record::number)?;
        if status == DELETED {
            return Ok(None);
        }
        let inherited = (status == ADDED || manifest.sequence == 0).then_some(manifest.sequence);
        let sequence = record.number("sequence_number").or(inherited);
        let file = record.needed("data_file", Record::record)?;
        let path = file.needed("file_path", Record::text)?;
        let kind = kind(file, version)?;
        let mut content = Content::default();
        Ok(Some(Entry {
            path: path.into(),
            sequence: sequence.ok_or_else(|| corrupt("a file has no sequence number"))?,
            partition: partition(file, manifest.spec, version, &mut content)?,
            kind,
            file: DataFile {
                key: key_in(store, path)?,
                size: file.needed("file_size_in_bytes", Record::size)?,
                rows: file.size("record_count"),
                content,
                bounds: bounds(file, version),
            },
        }))
    })
}

fn kind(file: Record, version: &Version) -> Result<Kind> {
    let format = file.needed("file_format", Record::text)?.to_uppercase();
    let of = file.text("referenced_data_file").map(String::from);
    Ok(
        match (file.number("content").unwrap_or(0), format.as_str()) {
            (0, "PARQUET") => Kind::Data,
            (1, "PARQUET") => {
                let [least, greatest] =
                    ["lower_bounds", "upper_bounds"].map(|it| file.bound(it, FILE_PATH));
                let only = least.filter(|_| least == greatest);
                let only = only.and_then(|path| String::from_utf8(path.into()).ok());
                Kind::Positions { of: of.or(only) }
            }
            (1, "PUFFIN") => {
                let start = file.needed("content_offset", Record::size)?;
                Kind::Vector {
                    of: of.ok_or_else(|| corrupt("a deletion vector names no data file"))?,
                    bytes: start..start + file.needed("content_size_in_bytes", Record::size)?,
                }
            }
            (2, "PARQUET") => {
                let ids = file
                    .items("equality_ids")
                    .filter(|(_, rows)| !rows.is_empty());
                let (ids, rows) =
                    ids.ok_or_else(|| corrupt("a file of deletes compares no column"))?;
                let columns = rows.map(|row| {
                    let position = version.position(number(ids, row)?)?;
                    matches!(version.columns[position].shape, Shape::Leaf(_)).then_some(position)
                });
                let columns = Option::from_iter(columns);
                Kind::Equal {
                    columns: columns
                        .ok_or_else(|| unsupported("deletes that compare a nested field"))?,
                }
            }
            (0..=2, _) => return Err(unsupported(format!("{format} files"))),
            (other, _) => return Err(unsupported(format!("files with the content {other}"))),
        },
    )
}

/// Also gives `content` the values of the columns that the file is partitioned by as they are.
fn partition(
    file: Record,
    id: i64,
    version: &Version,
    content: &mut Content,
) -> Result<Option<String>> {
    let spec = version
        .specs
        .get(&id)
        .ok_or_else(|| corrupt("its partition spec is unknown"))?;
    if spec.iter().all(|field| field.transform == "void") {
        return Ok(None);
    }
    let Record(values, row) = file.needed("partition", Record::record)?;
    if values.num_columns() != spec.len() {
        return Err(corrupt("a partition does not fit its spec"));
    }
    let mut partition = Vec::new();
    for (field, values) in spec.iter().zip(values.columns()) {
        let text = values.is_valid(row).then(|| show(values, row));
        // Writers give a day as a date or as a number.
        let days = values
            .as_primitive_opt::<Date32Type>()
            .filter(|_| text.is_some());
        partition.push(
            days.map(|days| days.value(row).to_string())
                .or(text.clone()),
        );
        let source = field.source_id.filter(|_| field.transform == "identity");
        if let Some(position) = source.and_then(|id| version.position(id)) {
            let spelled = |text: String| match (
                values.data_type(),
                version.columns[position].shape.data_type(),
            ) {
                (_, DataType::Binary) => format!("0x{text}"),
                (DataType::FixedSizeBinary(16), DataType::Utf8) => {
                    text.parse().map_or(text, |id: uuid::Uuid| id.to_string())
                }
                _ => text,
            };
            content.partition.insert(position, text.map(spelled));
        }
    }
    Ok(Some(format!("{id} {partition:?}")))
}

fn bounds(file: Record, version: &Version) -> Vec<Bounds> {
    let columns = version.columns[..version.visible].iter().enumerate();
    let bounds = columns.filter_map(|(position, column)| {
        let may_be_short = match column.shape {
            Shape::Leaf(DataType::Int32 | DataType::Int64 | DataType::Date32) => true,
            Shape::Leaf(DataType::Timestamp(TimeUnit::Microsecond, _)) => false,
            _ => return None,
        };
        let count = |name| {
            let bytes = file.bound(name, column.id?)?;
            let short = bytes.try_into().ok().filter(|_| may_be_short);
            let short = short.map(|bytes| i32::from_le_bytes(bytes).into());
            short.or(bytes.try_into().ok().map(i64::from_le_bytes))
        };
        Some(Bounds {
            column: position,
            least: count("lower_bounds")?,
            greatest: count("upper_bounds")?,
        })
    });
    bounds.take(MOST_BOUNDS).collect()
}

fn records<T>(
    store: &Location,
    file: &Object,
    read: impl Fn(Record) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let stored = Stored::new(std::slice::from_ref(store), file);
    let all = || {
        let (mut blocks, mut all) = (Blocks::whole(&stored)?, Vec::new());
        while let Some(batch) = blocks.decode()? {
            let batch = StructArray::from(batch);
            for row in 0..batch.len() {
                all.extend(read(Record(&batch, row))?);
            }
        }
        Ok(all)
    };
    guarded(all).map_err(|error: Error| name_object(error, &stored))
}

/// A row of a struct. Each method gives `None` for a field that is absent or null.
#[derive(Clone, Copy)]
struct Record<'a>(&'a StructArray, usize);

impl<'a> Record<'a> {
    fn needed<T>(self, name: &str, read: fn(Self, &str) -> Option<T>) -> Result<T> {
        read(self, name).ok_or_else(|| corrupt(format!("a record has no {name}")))
    }

    fn field(self, name: &str) -> Option<&'a ArrayRef> {
        self.0
            .column_by_name(name)
            .filter(|values| values.is_valid(self.1))
    }

    fn number(self, name: &str) -> Option<i64> {
        number(self.field(name)?, self.1)
    }

    fn size(self, name: &str) -> Option<u64> {
        self.number(name)?.try_into().ok()
    }

    fn text(self, name: &str) -> Option<&'a str> {
        Some(self.field(name)?.as_string_opt::<i32>()?.value(self.1))
    }

    fn record(self, name: &str) -> Option<Self> {
        Some(Self(self.field(name)?.as_struct_opt()?, self.1))
    }

    /// All of a list's items, and which are this record's.
    fn items(self, name: &str) -> Option<(&'a ArrayRef, Range<usize>)> {
        let lists = self.field(name)?.as_list_opt::<i32>()?;
        let [start, end] = [self.1, self.1 + 1].map(|row| lists.offsets()[row] as usize);
        Some((lists.values(), start..end))
    }

    fn bound(self, name: &str, id: i64) -> Option<&'a [u8]> {
        let (pairs, mut rows) = self.items(name)?;
        let [ids, values] = pairs.as_struct_opt()?.columns() else {
            return None;
        };
        let row = rows.find(|&row| number(ids, row) == Some(id))?;
        Some(values.as_binary_opt::<i32>()?.value(row))
    }
}

fn number(values: &ArrayRef, row: usize) -> Option<i64> {
    match values.as_primitive_opt::<Int32Type>() {
        Some(values) => Some(values.value(row).into()),
        None => Some(values.as_primitive_opt::<Int64Type>()?.value(row)),
    }
}
