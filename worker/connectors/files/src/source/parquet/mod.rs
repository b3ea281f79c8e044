//! Parquet. A split owns the row groups that start in its range, and fetches only the columns that are wanted.

mod footer;
mod pages;
mod prune;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex},
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array},
    datatypes::{DataType, Field, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType},
};
use bulkload_base::error::Result;
use bulkload_connector::source::{Demand, Extent};
use bulkload_storage::Object;
use bulkload_values::{column::typed::bytes_in, types};
use itertools::Itertools;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
        },
    },
    basic::Type as Physical,
    file::metadata::{ColumnChunkMetaData, RowGroupMetaData},
};

use self::{footer::Footer, pages::Pages};
use super::{
    FileSplit, corrupt, limits,
    reader::{Block, Reading, Records, guarded, show_record},
    stored::Stored,
    unreadable,
};

/// Of a larger object, it pays to ask for only the columns and groups that are needed.
const SMALL_OBJECT_BYTES: u64 = 1 << 20;

/// How much of an object's end to fetch while earlier ones are read.
pub fn bytes_ahead(object: &Object) -> u64 {
    match object.size {
        ..=SMALL_OBJECT_BYTES => object.size,
        _ => footer::TAIL_BYTES,
    }
}

pub fn columns(stored: &Stored) -> Result<Vec<Field>> {
    // Plan reads many footers at once, and a large one takes much memory.
    static LARGE_FOOTER: Mutex<()> = Mutex::new(());
    let (tail, length) = footer::tail(stored)?;
    let _alone = (length > limits::BATCH_BYTES as u64).then(|| LARGE_FOOTER.lock());
    Ok(Footer::ending_in(tail, length, stored)?.columns())
}

/// Some columns of the file, and the types to read them in.
struct Projection {
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
}

impl Projection {
    fn new(metadata: ArrowReaderMetadata, columns: impl IntoIterator<Item = usize>) -> Self {
        Self {
            mask: ProjectionMask::roots(metadata.parquet_schema(), columns),
            metadata,
        }
    }

    fn chunks(&self, group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let chunks = self
            .metadata
            .metadata()
            .row_group(group)
            .columns()
            .iter()
            .enumerate();
        chunks
            .filter(|(leaf, _)| self.mask.leaf_included(*leaf))
            .map(|(_, chunk)| chunk)
    }

    fn read(
        &self,
        pages: &Pages,
        groups: &[usize],
        rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            pages.clone(),
            self.metadata.clone(),
        );
        let builder = builder
            .with_projection(self.mask.clone())
            .with_row_groups(groups.to_vec());
        builder
            .with_batch_size(rows)
            .build()
            .map_err(|error| pages.explain(error))
    }
}

/// Row groups in a row that are read together.
struct Stretch {
    pages: Pages,
    batches: ParquetRecordBatchReader,
    int96: Option<(Pages, ParquetRecordBatchReader)>,
    rows_left: u64,
}

pub struct Parquet {
    reading: Arc<Reading>,
    footer: Footer,
    wanted: Projection,
    /// The wanted columns that hold INT96, in the other unit. The library converts INT96 without a check: to
    /// microseconds it rounds, and to nanoseconds it wraps. A value was kept if both readings agree.
    int96: Option<Projection>,
    /// Each wanted column's place in a batch, if the object has it.
    places: Vec<Option<usize>>,
    /// For a table's file: which of the table's columns each place that is read holds.
    table_columns: BTreeMap<usize, usize>,
    /// The position in the file of the split's first row.
    first_row: u64,
    /// The split's row groups that have not been started, and whether each may hold a row that is needed.
    groups: VecDeque<(usize, bool)>,
    stretch: Option<Stretch>,
    /// The next one's, if it is small.
    ahead: Option<Pages>,
    /// The part of the library's latest batch that has not been handed on.
    pending: Option<RecordBatch>,
    latest: RecordBatch,
    /// How many of the split's rows come before it, and which rows it kept if some were deleted.
    before_latest: u64,
    kept: Option<Vec<usize>>,
    lines_before: u64,
    extent: Extent,
}

impl Parquet {
    pub fn open(reading: Arc<Reading>, split: &FileSplit, demand: &Demand) -> Result<Self> {
        let (tail, length) = footer::tail(&reading.stored)?;
        let footer = Footer::ending_in(tail, length, &reading.stored)?;
        let (file, size) = (&footer.plain, reading.stored.object.size);
        let (fields, indexes) = (
            file.schema().fields(),
            reading.selection.wanted.iter().map(|it| it.index),
        );
        let (places, table_columns) = match &reading.table {
            Some(table) => {
                let places = indexes.clone().map(|column| table.place(column, fields));
                (
                    places.collect::<Result<_>>()?,
                    table.to_read(indexes, fields)?,
                )
            }
            None => {
                let names = fields.iter().map(|field| field.name().as_str());
                (reading.selection.places_if_any(names)?, BTreeMap::new())
            }
        };
        let starts = file
            .metadata()
            .row_groups()
            .iter()
            .map(|group| start_of(group, size));
        // Starts are made to rise, so that the splits keep the file's order of rows wherever its groups lie.
        let starts = starts
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .scan(0, |latest, start| {
                *latest = start.max(*latest);
                Some(*latest)
            });
        let groups: Vec<_> = starts
            .positions(|start| (split.start..split.end).contains(&start))
            .collect();
        let needed = demand
            .filter
            .as_ref()
            .and_then(|filter| prune::may_match(filter, &reading, file, &places, &groups));
        let needed = needed.unwrap_or_else(|| vec![true; groups.len()]);

        let wanted = reading.selection.wanted.iter().zip(&places);
        let in_nanos = wanted
            .filter(|(column, _)| types::name(column.field.data_type()).contains("timestamp(9)"));
        let in_nanos: Vec<usize> = in_nanos.filter_map(|(_, &place)| place).collect();
        let unit = |nanos| {
            if nanos {
                TimeUnit::Nanosecond
            } else {
                TimeUnit::Microsecond
            }
        };
        let in_order = places.iter().flatten().chain(table_columns.keys());
        let in_order: Vec<_> = in_order.copied().sorted().dedup().collect();
        let earlier = &file.metadata().row_groups()[..groups.first().copied().unwrap_or(0)];
        let leaves = file.parquet_schema();
        let int96 = leaves
            .columns()
            .iter()
            .positions(|leaf| leaf.physical_type() == Physical::INT96);
        let int96: Vec<_> = int96
            .map(|leaf| leaves.get_column_root_idx(leaf))
            .filter(|c| in_order.contains(c))
            .collect();
        let int96 = match int96.is_empty() {
            true => None,
            false => Some(Projection::new(
                footer.for_reading(|column| unit(!in_nanos.contains(&column)))?,
                int96,
            )),
        };
        let wanted = Projection::new(
            footer.for_reading(|column| unit(in_nanos.contains(&column)))?,
            in_order.clone(),
        );
        Ok(Self {
            places: places
                .iter()
                .map(|place| in_order.binary_search(place.as_ref()?).ok())
                .collect(),
            table_columns,
            first_row: earlier.iter().map(|group| group.num_rows() as u64).sum(),
            before_latest: 0,
            kept: None,
            groups: groups.into_iter().zip(needed).collect(),
            latest: RecordBatch::new_empty(file.schema().clone()),
            lines_before: split.lines_before,
            extent: Extent {
                start: split.start,
                end: split.end,
                lines: 0,
            },
            stretch: None,
            ahead: None,
            pending: None,
            reading,
            footer,
            wanted,
            int96,
        })
    }

    fn rows_in(&self, group: usize) -> u64 {
        self.footer.plain.metadata().row_group(group).num_rows() as u64
    }

    /// The next row groups that are needed, as many as are read at once, and their size.
    fn next_groups(&self) -> (Vec<usize>, u64) {
        let (mut groups, mut held) = (Vec::new(), 0);
        for &(group, _) in self.groups.iter().take_while(|(_, is_needed)| *is_needed) {
            let chunks = self.wanted.chunks(group);
            let own: u64 = chunks.map(|chunk| chunk.compressed_size() as u64).sum();
            if held + own > pages::HELD_BYTES / 2 && !groups.is_empty() {
                break;
            }
            groups.push(group);
            held += own;
        }
        (groups, held)
    }

    fn fetch(&self, columns: &Projection, groups: &[usize]) -> Pages {
        let chunks = groups.iter().flat_map(|&group| columns.chunks(group));
        let chunks = chunks.map(range_of).collect();
        Pages::new(&self.reading.stored, chunks, &self.footer.tail)
    }

    fn start_stretch(&mut self) -> Result<Stretch> {
        let ((groups, own_size), mut row_bytes) = (self.next_groups(), 1);
        self.groups.drain(..groups.len());
        for &group in &groups {
            // Runs of equal values take next to nothing in a page, but each takes its place in a batch.
            let decoded = self.wanted.chunks(group).map(|chunk| {
                (chunk.uncompressed_size() as u64)
                    .max((chunk.num_values() as u64).saturating_mul(8))
            });
            row_bytes =
                row_bytes.max(decoded.fold(0, u64::saturating_add) / self.rows_in(group).max(1));
        }
        if row_bytes > 2 * limits::RECORD_BYTES as u64 {
            return Err(limits::long_record(
                self.lines_before + self.extent.lines + 1,
            ));
        }
        let rows = (limits::BATCH_BYTES / row_bytes as usize)
            .clamp(1, limits::batch_rows(self.places.len()));
        let pages = self
            .ahead
            .take()
            .unwrap_or_else(|| self.fetch(&self.wanted, &groups));
        let (next, size) = self.next_groups();
        self.ahead = (!next.is_empty() && size <= pages::HELD_BYTES / 2)
            .then(|| self.fetch(&self.wanted, &next));
        let read_again = |int96: &Projection| {
            // Where only a part is held, two readers would move it back and forth.
            let pages = match own_size <= pages::HELD_BYTES {
                true => pages.clone(),
                false => self.fetch(int96, &groups),
            };
            int96
                .read(&pages, &groups, rows)
                .map(|batches| (pages, batches))
        };
        Ok(Stretch {
            batches: self.wanted.read(&pages, &groups, rows)?,
            int96: self.int96.as_ref().map(read_again).transpose()?,
            rows_left: groups.iter().map(|&group| self.rows_in(group)).sum(),
            pages,
        })
    }

    /// Hands on as many of a batch's first rows as make a batch once their text is copied.
    fn hand_on(&mut self, batch: RecordBatch) -> Result<Block> {
        let bytes = |rows| {
            batch
                .columns()
                .iter()
                .map(|column| bytes_in(column, 0..rows))
                .sum::<usize>()
        };
        let mut rows = batch.num_rows();
        while rows > 1 && bytes(rows) > 2 * limits::BATCH_BYTES {
            rows /= 2;
        }
        if rows == 1 && bytes(1) > limits::RECORD_BYTES {
            return Err(limits::long_record(
                self.lines_before + self.extent.lines + 1,
            ));
        }
        self.pending =
            (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        (self.latest, self.before_latest) = (batch.slice(0, rows), self.extent.lines);
        if let Some(table) = &self.reading.table {
            let (first, fields) = (
                self.first_row + self.extent.lines,
                self.footer.plain.schema().fields(),
            );
            let live = table.live_rows(&self.latest, first, &self.table_columns, fields)?;
            (self.latest, self.kept) = (live.rows, live.kept);
        }
        self.extent.lines += rows as u64;
        self.reading.conform(&self.latest, &self.places)
    }

    fn read(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some(batch) = self.pending.take() {
                return self.hand_on(batch).map(Some);
            }
            if let Some(stretch) = &mut self.stretch {
                self.pending = stretch.next()?;
                self.stretch.take_if(|_| self.pending.is_none());
                continue;
            }
            match self.groups.front() {
                None => return Ok(None),
                Some(&(_, true)) => self.stretch = Some(self.start_stretch()?),
                Some(&(group, false)) => {
                    self.groups.pop_front();
                    let (first, rows) = (self.first_row + self.extent.lines, self.rows_in(group));
                    let table = self.reading.table.as_ref();
                    let skipped =
                        rows - table.map_or(0, |table| table.deleted_in(first..first + rows));
                    self.extent.lines += rows;
                    let wanted = self.reading.selection.wanted.iter();
                    let columns = wanted
                        .map(|column| new_empty_array(column.field.data_type()).into())
                        .collect();
                    return Ok(Some(Block {
                        columns,
                        skipped,
                        ..Block::default()
                    }));
                }
            }
        }
    }
}

impl Stretch {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let read = |pages: &Pages, batches: &mut ParquetRecordBatchReader| {
            pages.start_batch();
            batches
                .next()
                .transpose()
                .map_err(|error| pages.explain(error))
        };
        let batch = read(&self.pages, &mut self.batches)?;
        self.rows_left = match &batch {
            Some(batch) => self.rows_left.checked_sub(batch.num_rows() as u64),
            None => (self.rows_left == 0).then_some(0),
        }
        .ok_or_else(|| {
            corrupt("its pages do not hold the number of rows that its footer states")
        })?;
        let again = self
            .int96
            .as_mut()
            .map(|(pages, batches)| read(pages, batches));
        if let (Some(batch), Some(again)) = (&batch, again.transpose()?.flatten()) {
            for (field, values) in again.schema_ref().fields().iter().zip(again.columns()) {
                if batch
                    .column_by_name(field.name())
                    .is_some_and(|first| !same_instants(first, values))
                {
                    return Err(unreadable(format!(
                        "column `{}` has a timestamp that its type can't hold; in `columns`, timestamp keeps \
                         microseconds of any year, and timestamp(9) nanoseconds of the years 1678 to 2261",
                        field.name()
                    )));
                }
            }
        }
        Ok(batch)
    }
}

/// Whether the timestamps in `kept` lost nothing, judging by the same ones in the other unit.
fn same_instants(kept: &ArrayRef, other: &ArrayRef) -> bool {
    let micros = |array: &ArrayRef| array.as_primitive::<TimestampMicrosecondType>().clone();
    let nanos = |array: &ArrayRef| array.as_primitive::<TimestampNanosecondType>().clone();
    match kept.data_type() {
        same if same == other.data_type() => true,
        DataType::List(_) => same_instants(
            kept.as_list::<i32>().values(),
            other.as_list::<i32>().values(),
        ),
        DataType::Map(..) => same_instants(kept.as_map().values(), other.as_map().values()),
        DataType::Struct(_) => kept
            .as_struct()
            .columns()
            .iter()
            .zip(other.as_struct().columns())
            .all(|(a, b)| same_instants(a, b)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => micros(kept)
            .iter()
            .map(|value| value.map(|micros| micros.wrapping_mul(1000)))
            .eq(nanos(other).iter()),
        _ => nanos(kept)
            .iter()
            .map(|value| value.map(|nanos| nanos.div_euclid(1000)))
            .eq(micros(other).iter()),
    }
}

fn range_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

/// Where a row group starts. Checks that it lies within the object.
fn start_of(group: &RowGroupMetaData, size: u64) -> Result<u64> {
    let is_inside = |chunk: &ColumnChunkMetaData| {
        let start = chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset());
        start >= 0 && chunk.compressed_size() >= 0 && range_of(chunk).end < size
    };
    if group.num_rows() < 0 || !group.columns().iter().all(is_inside) {
        return Err(corrupt("its footer places a row group outside it"));
    }
    Ok(group
        .columns()
        .iter()
        .map(|chunk| range_of(chunk).start)
        .min()
        .unwrap_or(0))
}

impl Records for Parquet {
    fn next(&mut self) -> Result<Option<Block>> {
        guarded(|| self.read())
    }

    fn locate(&self, row: usize) -> (u64, String) {
        let own = self.kept.as_ref().map_or(row, |kept| kept[row]) as u64;
        (
            self.lines_before + self.before_latest + own + 1,
            show_record(&self.latest, row),
        )
    }

    fn share_read(&self) -> Option<f64> {
        Some(
            self.extent.lines as f64
                / self
                    .footer
                    .plain
                    .metadata()
                    .file_metadata()
                    .num_rows()
                    .max(1) as f64,
        )
    }

    fn extent(&self) -> Extent {
        self.extent
    }
}
