//! A source as one of DataFusion's tables.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
};
use bulkload_base::error::{Error, Result};
use bulkload_connector::source::{Demand, Split};
use bulkload_crds::BadRecords;
use bulkload_engine::stage::{
    checks::Sources,
    read::Batch,
    rejects::{Rejected, most_allowed},
};
use datafusion::{
    catalog::{Session, TableProvider},
    common::{DFSchema, Result as SqlResult},
    error::DataFusionError,
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{
        Expr, TableProviderFilterPushDown, TableType, expr_rewriter::unnormalize_col,
        utils::conjunction,
    },
    physical_plan::{
        ExecutionPlan,
        stream::RecordBatchReceiverStreamBuilder,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use itertools::Itertools;

/// A reader mostly waits for its server.
const READERS_PER_THREAD: usize = 2;

/// What the readers of one query have found.
pub struct Books {
    limits: BadRecords,
    /// The records that were read, and the bad ones.
    found: Mutex<(u64, Rejected)>,
}

impl Books {
    pub fn new(limits: BadRecords) -> Self {
        Self {
            limits,
            found: Mutex::default(),
        }
    }

    fn add(&self, read: u64, bad: Rejected) -> Result<()> {
        let (total, rejected) = &mut *self.found.lock().expect("no holder panics");
        *total += read;
        rejected.add(bad);
        rejected.check(&self.limits, None, None)
    }

    pub fn close(&self) -> Result<()> {
        let (read, rejected) = &*self.found.lock().expect("no holder panics");
        rejected.check(&self.limits, Some(*read), None)?;
        if let Some(first) = rejected.first.first() {
            eprintln!(
                "note: bad records left out: {}; the first is {first}",
                rejected.count
            );
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct SourceTable {
    sources: Arc<Sources>,
    source: usize,
    /// Positions in the source's schema.
    columns: Vec<usize>,
    schema: SchemaRef,
    books: Arc<Books>,
    readers: usize,
}

impl fmt::Debug for SourceTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.sources.catalog.relations[self.source].name)
    }
}

impl SourceTable {
    pub fn provider(
        sources: &Arc<Sources>,
        source: usize,
        columns: Vec<usize>,
        books: &Arc<Books>,
        threads: usize,
    ) -> SqlResult<Arc<dyn TableProvider>> {
        let schema = Arc::new(sources.pinned[source].schema.project(&columns)?);
        let readers = READERS_PER_THREAD * threads;
        Ok(Arc::new(Self {
            sources: sources.clone(),
            source,
            columns,
            schema,
            books: books.clone(),
            readers,
        }))
    }
}

#[async_trait::async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> SqlResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let whole = &self.sources.pinned[self.source].schema;
        let columns = projection.map_or_else(
            || self.columns.clone(),
            |kept| kept.iter().map(|&at| self.columns[at]).collect(),
        );
        let table = Self {
            schema: Arc::new(whole.project(&columns)?),
            columns,
            ..self.clone()
        };
        let whole = DFSchema::try_from(whole.clone())?;
        let filter = conjunction(filters.iter().cloned().map(unnormalize_col));
        // The filter only spares work, so one that can't be used here is left out.
        let filter = filter.and_then(|filter| state.create_physical_expr(filter, &whole).ok());
        let demand = Demand {
            columns: table.columns.iter().copied().sorted().dedup().collect(),
            filter,
            wildcard: false,
        };
        let splits = self.sources.splits(self.source, &demand, u64::MAX).await;
        let splits = splits.map_err(|error| DataFusionError::External(error.into()))?;
        let reader = |number| {
            let splits = splits
                .iter()
                .skip(number)
                .step_by(self.readers)
                .cloned()
                .collect();
            Arc::new(Reader {
                table: table.clone(),
                demand: demand.clone(),
                splits,
            }) as Arc<dyn PartitionStream>
        };
        let readers = (0..self.readers.min(splits.len()).max(1))
            .map(reader)
            .collect();
        Ok(Arc::new(StreamingTableExec::try_new(
            table.schema,
            readers,
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// Reads every so many of a source's splits.
#[derive(Clone, Debug)]
struct Reader {
    table: SourceTable,
    demand: Demand,
    splits: Vec<Split>,
}

impl Reader {
    /// Blocks. Stops once `send` gives false.
    fn read(&self, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let SourceTable {
            sources,
            source,
            columns,
            schema,
            books,
            ..
        } = &self.table;
        let (mut reader, most) = (
            sources.reader(*source, self.demand.clone()),
            most_allowed(&books.limits),
        );
        for split in reader.fetched_ahead(&self.splits, self.table.readers) {
            let whole = reader.read(&split?, most, |Batch { rows, bad, .. }| {
                let array = |column: &usize| {
                    rows.column(self.demand.columns.partition_point(|other| other < column))
                        .clone()
                };
                let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
                let batch = RecordBatch::try_new_with_options(
                    schema.clone(),
                    columns.iter().map(array).collect(),
                    &options,
                );
                Ok(*bad <= most && send(batch.map_err(Error::internal)?))
            })?;
            if whole.is_none() {
                break;
            }
        }
        books.add(reader.counts.read, reader.log.finish()?)
    }
}

impl PartitionStream for Reader {
    fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.table.schema.clone(), 1);
        let (reader, batches) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let result = reader.read(|batch| batches.blocking_send(Ok(batch)).is_ok());
            result.map_err(|error| DataFusionError::External(error.into()))
        });
        stream.build()
    }
}
