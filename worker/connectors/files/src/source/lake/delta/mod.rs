//! Replays a Delta Lake table's log.

mod local_times;
mod log;
mod schema;

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::DataType;
use bulkload_base::error::{At, Error, Result};
use bulkload_storage::Location;
use chrono::{DateTime, NaiveDate};
use chrono_tz::Tz;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::log::{Action, File, Log, Metadata, Protocol, Vector};
use super::{
    Bounds, Choice, Content, DataFile, FETCHES_AT_ONCE, Snapshot, damaged, deletes::Delete, fetch,
    key_in, schema::Column, unsupported,
};

pub(super) async fn snapshot(
    table: Location,
    choice: Choice,
    zone: Option<Tz>,
) -> Result<Snapshot> {
    let log = Log::list(&table).await?;
    let version = log.choose(choice).await?;
    let (checkpoint, commits) = log.files_for(version)?;
    let mut state = State::default();
    // A checkpoint's parts are large.
    state.replay(checkpoint, 1).await?;
    let sidecars = std::mem::take(&mut state.sidecars).into_iter();
    let sidecars =
        sidecars.map(|path| Ok(table.at(key_of(&log.folder.child("_sidecars"), &path)?)));
    state.replay(sidecars.collect::<Result<_>>()?, 1).await?;
    state.replay(commits, FETCHES_AT_ONCE).await?;
    let snapshot = state.finish(&table, version);
    snapshot
        .and_then(|it| local_times::place(it, zone))
        .at(&table)
}

/// A path and a deletion vector, since one commit may add a path with a new vector and remove it with the old.
type Identity = (String, Option<(String, Option<u32>)>);

#[derive(Default)]
struct State {
    metadata: Option<Metadata>,
    protocol: Option<Protocol>,
    files: HashMap<Identity, Added>,
    sidecars: Vec<String>,
    /// A number for each column that has statistics, whose names would otherwise fill the memory.
    measured: HashMap<String, usize>,
}

struct Added {
    size: Option<u64>,
    time: Option<i64>,
    partition: Vec<(String, Option<String>)>,
    vector: Option<Vector>,
    rows: Option<u64>,
    /// Their `column` is its number in [`State::measured`].
    bounds: Vec<(Unit, Bounds)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    One,
    Day,
    Microsecond,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Statistics<'a> {
    num_records: Option<u64>,
    #[serde(borrow)]
    min_values: BTreeMap<&'a str, &'a RawValue>,
    max_values: BTreeMap<&'a str, &'a RawValue>,
}

impl State {
    async fn replay(&mut self, files: Vec<Location>, at_once: usize) -> Result<()> {
        let fetches = files
            .into_iter()
            .map(async |file| Ok::<_, Error>((fetch(&file).await?, file)));
        let mut fetched = stream::iter(Vec::from_iter(fetches)).buffered(at_once);
        while let Some((bytes, file)) = fetched.try_next().await? {
            log::read(&file, bytes, &mut |action| self.apply(action))?;
        }
        Ok(())
    }

    fn apply(&mut self, action: Action) {
        let identity = |file: &File| {
            let vector = file.deletion_vector.as_ref();
            // Writers do not all escape the same characters.
            let path = percent_decode_str(&file.path)
                .decode_utf8_lossy()
                .into_owned();
            (
                path,
                vector.map(|it| (it.path_or_inline_dv.clone(), it.offset)),
            )
        };
        self.metadata = action.meta_data.or(self.metadata.take());
        self.protocol = action.protocol.or(self.protocol.take());
        self.sidecars
            .extend(action.sidecar.map(|file| identity(&file).0));
        if let Some(file) = action.remove {
            self.files.remove(&identity(&file));
        }
        if let Some(file) = action.add {
            let identity = identity(&file);
            // They only serve to pass files over.
            let statistics = file
                .stats
                .as_deref()
                .and_then(|it| serde_json::from_str(it).ok());
            let statistics: Statistics = statistics.unwrap_or_default();
            let added = Added {
                size: file.size,
                time: file.modification_time,
                rows: statistics.num_records,
                bounds: self.bounds(&statistics),
                partition: file.partition_values.into_iter().flatten().collect(),
                vector: file.deletion_vector,
            };
            self.files.insert(identity, added);
        }
    }

    fn bounds(&mut self, statistics: &Statistics) -> Vec<(Unit, Bounds)> {
        let bounds = statistics.min_values.iter().filter_map(|(name, least)| {
            let (unit, least) = count(least)?;
            let (_, greatest) =
                count(statistics.max_values.get(name)?).filter(|it| it.0 == unit)?;
            let next = self.measured.len();
            let bounds = Bounds {
                column: *self.measured.entry((*name).into()).or_insert(next),
                least,
                // Times are cut to milliseconds.
                greatest: greatest + if unit == Unit::Microsecond { 999 } else { 0 },
            };
            Some((unit, bounds))
        });
        bounds.collect()
    }

    fn finish(self, table: &Location, version: i64) -> Result<Snapshot> {
        let (Some(metadata), Some(protocol)) = (self.metadata, self.protocol) else {
            return Err(damaged("the log has no schema or no protocol"));
        };
        let columns = schema::columns(&metadata, &protocol)?;
        let partitioned = metadata.partition_columns.iter().map(|name| {
            let position = columns
                .iter()
                .position(|it| it.name.eq_ignore_ascii_case(name));
            let position = position.ok_or_else(|| damaged("a partition is not a column"))?;
            match columns[position].shape.data_type() {
                // Writers disagree on how the log spells its values.
                DataType::Binary => Err(unsupported(format!("the binary partition `{name}`"))),
                _ => Ok(position),
            }
        });
        let partitioned = partitioned.collect::<Result<Vec<_>>>()?;
        let measured = columns.iter().enumerate().filter_map(|(position, column)| {
            let unit = match column.shape.data_type() {
                DataType::Date32 => Unit::Day,
                DataType::Timestamp(_, Some(_)) => Unit::Microsecond,
                other => other.is_integer().then_some(Unit::One)?,
            };
            Some((*self.measured.get(stored_name(column))?, (unit, position)))
        });
        let measured: HashMap<_, _> = measured.collect();
        if self
            .files
            .keys()
            .map(|(path, _)| path)
            .duplicates()
            .next()
            .is_some()
        {
            return Err(damaged("the log has a file twice"));
        }
        let file = |((path, _), added): (Identity, Added)| {
            let value = |&position: &usize| {
                let (name, mut values) = (stored_name(&columns[position]), added.partition.iter());
                let value = values.find(|(own, _)| own.eq_ignore_ascii_case(name));
                let value = value.and_then(|(_, value)| value.clone());
                (position, value.filter(|value| !value.is_empty()))
            };
            let bounds = added.bounds.into_iter().filter_map(|(unit, bounds)| {
                let &(_, column) = measured.get(&bounds.column).filter(|it| it.0 == unit)?;
                Some(Bounds { column, ..bounds })
            });
            let deleted = added.vector.as_ref().map_or(0, |it| it.cardinality);
            let deletes = added.vector.iter().map(|vector| delete(table, vector));
            Ok(DataFile {
                key: key_of(table, &path)?,
                size: added.size.ok_or_else(|| damaged("a file has no size"))?,
                rows: added.rows.map(|rows| rows.saturating_sub(deleted)),
                content: Content {
                    partition: partitioned.iter().map(value).collect(),
                    deletes: deletes.collect::<Result<_>>()?,
                },
                bounds: bounds.collect(),
            })
        };
        let files = self.files.into_iter();
        let files = files.sorted_by(|(a, one), (b, other)| (one.time, a).cmp(&(other.time, b)));
        Ok(Snapshot {
            place: table.clone(),
            identity: format!("{version} of {}", metadata.id),
            files: files.map(file).collect::<Result<_>>()?,
            visible: columns.len(),
            columns,
        })
    }
}

fn stored_name(column: &Column) -> &str {
    let mut names = column.stored_names.iter().flatten();
    names.next().unwrap_or(&column.name)
}

/// A bound in the statistics. Those of text may be cut short, and those of decimals rounded, so they are not used.
fn count(json: &RawValue) -> Option<(Unit, i64)> {
    /// Before 1973, a zone's offset may have seconds, which the text leaves out.
    const EARLIEST_MICROS: i64 = 100_000_000_000_000;
    let Some(text) = json
        .get()
        .strip_prefix('"')
        .and_then(|it| it.strip_suffix('"'))
    else {
        return Some((Unit::One, json.get().parse().ok()?));
    };
    if let Ok(day) = text.parse::<NaiveDate>() {
        return Some((Unit::Day, day.to_epoch_days().into()));
    }
    let micros = DateTime::parse_from_rfc3339(text).ok()?.timestamp_micros();
    (micros > EARLIEST_MICROS).then_some((Unit::Microsecond, micros))
}

/// `path` is a URI, or starts from `folder`. Its escapes have been undone.
fn key_of(folder: &Location, path: &str) -> Result<String> {
    let top = path.split('/').next().unwrap_or_default();
    let scheme = top
        .strip_suffix(':')
        .filter(|it| it.chars().all(char::is_alphanumeric));
    match top.is_empty() || scheme.is_some() {
        true => key_in(folder, path),
        false => Ok(folder.child(path).key().into()),
    }
}

fn delete(table: &Location, vector: &Vector) -> Result<Delete> {
    const UUID_CHARACTERS: usize = 20;
    let text = &vector.path_or_inline_dv;
    let path = match vector.storage_type.as_str() {
        "i" => return Ok(Delete::Inline { text: text.clone() }),
        "p" => percent_decode_str(text).decode_utf8_lossy().into_owned(),
        "u" => {
            let name = || {
                let (folder, id) =
                    text.split_at_checked(text.len().checked_sub(UUID_CHARACTERS)?)?;
                let id = uuid::Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
                let slash = if folder.is_empty() { "" } else { "/" };
                Some(format!("{folder}{slash}deletion_vector_{id}.bin"))
            };
            name().ok_or_else(|| damaged("a deletion vector has no name"))?
        }
        other => {
            return Err(unsupported(format!(
                "deletion vectors of the kind `{other}`"
            )));
        }
    };
    // The file's first byte is its version, and a bitmap has four bytes on each side.
    let start = u64::from(vector.offset.unwrap_or(1));
    Ok(Delete::Vector {
        key: key_of(table, &path)?,
        bytes: start..start + u64::from(vector.size_in_bytes) + 8,
    })
}
