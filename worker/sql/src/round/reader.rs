//! Reads an operator's sorted input as batches, and hands those to DataFusion.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use arrow::{
    array::{ArrayRef, AsArray, BinaryArray, BinaryBuilder, UInt64Array},
    datatypes::{DataType, Field, Schema, SchemaRef},
    record_batch::RecordBatch,
};
use bulkload_base::error::{Error, Result};
use bulkload_connector::record::{Record, RecordBuffer, Records};
use bulkload_shuffle::{Blocks, Merge};
use datafusion::{
    common::{self, DataFusionError},
    execution::{SendableRecordBatchStream, TaskContext, runtime_env::RuntimeEnvBuilder},
    physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr, expressions::Column},
    physical_plan::{
        ExecutionPlan,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{executor::block_on_stream, stream};
use itertools::Itertools;

use super::Keying;
use crate::{failure::query_error, places::Places};

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// The columns that follow a batch's own: the row's key, its place, and its number among the rows with that key.
pub const HIDDEN: [(&str, DataType); 4] = [
    ("__key", DataType::Binary),
    ("__ordinal", DataType::UInt64),
    ("__tie", DataType::Binary),
    ("__rank", DataType::UInt64),
];

/// A key range of a lane.
pub struct Input {
    /// Gives the sorted runs. A join may ask more than once.
    pub open: Box<dyn Fn() -> Vec<Blocks> + Send + Sync>,
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl Input {
    pub fn whole(open: impl Fn() -> Vec<Blocks> + Send + Sync + 'static) -> Self {
        Self {
            open: Box::new(open),
            start: Vec::new(),
            end: None,
        }
    }
}

/// An input's records.
pub struct Cursor {
    merge: Merge,
    end: Option<Vec<u8>>,
    pub count: u64,
}

impl Cursor {
    /// `memory` is the task's.
    pub fn new(input: &Input, memory: usize) -> Result<Self> {
        Self::with(input, &RecordBuffer::default(), memory)
    }

    /// With some more sorted records.
    pub fn with(input: &Input, more: &RecordBuffer, memory: usize) -> Result<Self> {
        let mut streams = (input.open)();
        if more.count > 0 {
            streams.push(Blocks::new(std::iter::once(Ok(more.bytes.clone().into()))));
        }
        Ok(Self {
            merge: Merge::new(streams, &input.start, memory / 4)?,
            end: input.end.clone(),
            count: 0,
        })
    }
}

impl Records for Cursor {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let record = self.merge.next_below(self.end.as_deref())?;
        self.count += u64::from(record.is_some());
        Ok(record)
    }
}

/// An input's batches. DataFusion's streams pull them, so it is shared.
pub struct Reader {
    pub keying: Arc<Keying>,
    pub input: Input,
    pub schema: SchemaRef,
    memory: usize,
    reading: Mutex<Option<Reading>>,
}

struct Reading {
    records: Cursor,
    key: Vec<u8>,
    /// How many records have had that key.
    seen: u64,
}

/// The hidden columns of one input, in a batch that an operator has made.
pub struct Hidden<'a> {
    pub keys: &'a BinaryArray,
    pub ordinals: &'a UInt64Array,
    pub ties: &'a BinaryArray,
    pub ranks: &'a UInt64Array,
}

impl<'a> Hidden<'a> {
    pub fn at(batch: &'a RecordBatch, first: usize) -> Self {
        let columns = &batch.columns()[first..];
        Self {
            keys: columns[0].as_binary(),
            ordinals: columns[1].as_primitive(),
            ties: columns[2].as_binary(),
            ranks: columns[3].as_primitive(),
        }
    }

    pub fn places(&self) -> Places {
        Places {
            ordinals: self.ordinals.clone(),
            ties: (!self.ties.value_data().is_empty()).then(|| self.ties.clone()),
        }
    }
}

impl Reader {
    pub fn new(keying: &Arc<Keying>, input: Input, memory: usize) -> Arc<Self> {
        let own = keying.values.types.iter().enumerate();
        let own = own.map(|(index, found)| Field::new(index.to_string(), found.clone(), true));
        let hidden = HIDDEN.map(|(name, found)| Field::new(name, found, true));
        let schema = Arc::new(Schema::new(own.chain(hidden).collect_vec()));
        Arc::new(Self {
            keying: keying.clone(),
            input,
            schema,
            memory,
            reading: Mutex::default(),
        })
    }

    /// How many columns are the rows' own.
    pub fn width(&self) -> usize {
        self.keying.values.types.len()
    }

    pub fn key(&self) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(HIDDEN[0].0, self.width()))
    }

    pub fn rewind(&self) {
        *self.reading.lock().expect("no holder panics") = None;
    }

    fn with<T>(&self, work: impl FnOnce(&mut Reading) -> Result<T>) -> Result<T> {
        match &mut *self.reading.lock().expect("no holder panics") {
            Some(reading) => work(reading),
            none => work(none.insert(Reading {
                records: Cursor::new(&self.input, self.memory)?,
                key: Vec::new(),
                seen: 0,
            })),
        }
    }

    pub fn next(&self) -> Result<Option<RecordBatch>> {
        let (codec, most) = (&self.keying.values, self.keying.most.unwrap_or(u64::MAX));
        let (parser, mut values, mut bytes) = (
            codec.converter.parser(),
            codec.converter.empty_rows(BATCH_ROWS, 0),
            0,
        );
        let (mut keys, mut ties) = (BinaryBuilder::new(), BinaryBuilder::new());
        let (mut ordinals, mut ranks) = (
            Vec::with_capacity(BATCH_ROWS),
            Vec::with_capacity(BATCH_ROWS),
        );
        self.with(|Reading { records, key, seen }| {
            while ordinals.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(record) = records.next()?
            {
                let own = self.keying.group_of(record.key);
                if own != key {
                    own.clone_into(key);
                    *seen = 0;
                }
                if *seen < most {
                    values.push(parser.parse(record.value));
                    keys.append_value(own);
                    ordinals.push(record.ordinal);
                    ties.append_value(record.tie);
                    ranks.push(*seen);
                    bytes += record.size();
                }
                *seen += 1;
            }
            Ok(())
        })?;
        if ordinals.is_empty() {
            return Ok(None);
        }
        let hidden: [ArrayRef; 4] = [
            Arc::new(keys.finish()),
            Arc::new(UInt64Array::from(ordinals)),
            Arc::new(ties.finish()),
            Arc::new(UInt64Array::from(ranks)),
        ];
        let columns = codec
            .decode(&values)
            .map_err(Error::internal)?
            .into_iter()
            .chain(hidden);
        RecordBatch::try_new(self.schema.clone(), columns.collect())
            .map(Some)
            .map_err(Error::internal)
    }

    /// Reads what the operator had no use for, and returns how many records there were.
    pub fn finish(&self) -> Result<u64> {
        self.with(|reading| {
            while reading.records.next()?.is_some() {}
            Ok(reading.records.count)
        })
    }

    /// A plan whose batches are like this reader's, in the order of their keys.
    pub fn plan(
        &self,
        open: impl Fn() -> Batches + Send + Sync + 'static,
    ) -> common::Result<Arc<dyn ExecutionPlan>> {
        let order = LexOrdering::new([PhysicalSortExpr::new_default(self.key())]);
        let source = Arc::new(Source(self.schema.clone(), Box::new(open)));
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![source],
            None,
            order,
            false,
            None,
        )?))
    }
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Its stream blocks, so it is only for [`execute`].
struct Source(SchemaRef, Box<dyn Fn() -> Batches + Send + Sync>);

impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a lane")
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches =
            self.1().map(|batch| batch.map_err(|error| DataFusionError::External(error.into())));
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.clone(),
            stream::iter(batches),
        ))
    }
}

/// What a task's operator may hold before it spills.
pub fn context(memory: usize) -> Result<Arc<TaskContext>> {
    /// Room for a few batches, however small the task's share.
    const LEAST: usize = 16 << 20;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit((memory / 4).max(LEAST), 1.0);
    Ok(Arc::new(TaskContext::default().with_runtime(
        runtime.build_arc().map_err(Error::internal)?,
    )))
}

/// Runs a plan on this thread.
pub fn execute(
    plan: common::Result<Arc<dyn ExecutionPlan>>,
    context: &Arc<TaskContext>,
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let batches = plan.and_then(|plan| plan.execute(0, context.clone()));
    let mut batches = block_on_stream(batches.map_err(|error| query_error(&error))?);
    batches.try_for_each(|batch| take(batch.map_err(|error| query_error(&error))?))
}
