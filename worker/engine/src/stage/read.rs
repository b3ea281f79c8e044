//! The one loop that reads a source, for a load, a lookup, `preview`, `query` and the estimate.

use std::collections::VecDeque;

use arrow::record_batch::RecordBatch;
use bulkload_base::{
    compute::Prefetch,
    error::{Error, Reason, Result},
};
use bulkload_connector::source::{Demand, Extent, Pinned, Reject, Source, Split, SplitReader};
use bulkload_sql as sql;
use bulkload_sql::{MAX_RECORDS_IN_SPLIT, Mapper};
use futures::future::BoxFuture;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rejects::{BadRecord, RejectLog};

/// How far small splits are fetched ahead. A request takes as long as reading some MB.
const SPLITS_AHEAD: usize = 64;
const BYTES_AHEAD: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub accepted: u64,
}

/// Reads one source's splits, and keeps its books.
pub struct Reader<'a> {
    name: &'a str,
    input: (&'a dyn Source, &'a Pinned),
    demand: Demand,
    pub log: RejectLog,
    pub counts: Counts,
}

/// A split's next good records.
pub struct Batch<'a> {
    pub rows: RecordBatch,
    /// How many records of the source have been read, and how many of them did not parse, these included.
    pub read: u64,
    pub bad: u64,
    pub reader: &'a dyn SplitReader,
    /// The first row's place in its split.
    position: u64,
    columns: &'a [usize],
    rejects: Vec<Reject>,
    accepted: u64,
}

impl Batch<'_> {
    /// Pushes the rows through every table. `split` is the split's number in the run.
    pub fn map(&mut self, mapper: &mut Mapper<'_>, source: usize, split: u64) -> Result<()> {
        let first = sql::ordinal(split, self.position);
        self.accepted = mapper.push(
            source,
            self.columns,
            &self.rows,
            first,
            &mut |row, column, cause| {
                let (line, raw) = self.reader.locate(row);
                self.rejects.push(Reject {
                    line,
                    column,
                    cause,
                    raw,
                });
            },
        )?;
        Ok(())
    }
}

impl<'a> Reader<'a> {
    pub fn new(
        name: &'a str,
        input: (&'a dyn Source, &'a Pinned),
        demand: Demand,
        log: RejectLog,
    ) -> Self {
        Self {
            name,
            input,
            demand,
            log,
            counts: Counts::default(),
        }
    }

    /// The splits in order, each with what its source fetches ahead. So many `readers` share the limits. Blocks.
    pub fn fetched_ahead(
        &self,
        splits: &'a [Split],
        readers: usize,
    ) -> impl Iterator<Item = Result<Split>> + use<'a> {
        let (input, pinned) = self.input;
        let (mut waiting, mut started, mut bytes) = (splits.iter(), VecDeque::new(), 0);
        std::iter::from_fn(move || {
            while started.len() < SPLITS_AHEAD.div_ceil(readers)
                && bytes < BYTES_AHEAD / readers as u64
                && let Some(split) = waiting.next()
            {
                let (size, fetch) = input.fetch(pinned, split).unzip();
                let start = |fetch: BoxFuture<'static, _>| {
                    Prefetch::start(async move |feed| feed.send(fetch.await?).await)
                };
                bytes += size.unwrap_or(0);
                started.push_back((split, size, fetch.map(start)));
            }
            let (split, size, fetch) = started.pop_front()?;
            bytes -= size.unwrap_or(0);
            let content = fetch.map_or(Ok(None), |mut fetch| fetch.receive());
            let mut split = split.clone();
            Some(content.map(|content| {
                split.content = content;
                split
            }))
        })
    }

    /// Gives `take` each batch until it says false, or there are more than `most_bad` bad records. The result is then
    /// `None`. Blocks.
    pub fn read(
        &mut self,
        split: &Split,
        most_bad: u64,
        mut take: impl FnMut(&mut Batch<'_>) -> Result<bool>,
    ) -> Result<Option<Extent>> {
        let (input, pinned) = self.input;
        let (mut reader, uri, mut position) = (
            input.read(pinned, split, &self.demand)?,
            input.uri(split)?,
            0,
        );
        while let Some(chunk) = reader.next()? {
            let (rows, unparsed) = (chunk.rows.num_rows() as u64, chunk.rejects.len() as u64);
            if position + rows > MAX_RECORDS_IN_SPLIT {
                let cause =
                    format!("it can't be split, and has more than {MAX_RECORDS_IN_SPLIT} records");
                return Err(Error::new(Reason::BadInput, cause).at(uri));
            }
            self.counts.read += rows + chunk.skipped + unparsed;
            let mut batch = Batch {
                rows: sql::with_one_nan(chunk.rows),
                read: self.counts.read,
                bad: self.log.count() + unparsed,
                reader: &*reader,
                position,
                columns: &self.demand.columns,
                rejects: chunk.rejects,
                accepted: rows,
            };
            let wants_more = take(&mut batch)?;
            self.counts.accepted += batch.accepted + chunk.skipped;
            position += rows;
            for reject in batch
                .rejects
                .into_iter()
                .sorted_by_key(|reject| reject.line)
            {
                self.log
                    .push(BadRecord::new(self.name, uri.clone(), reject))?;
            }
            if !wants_more || self.log.count() > most_bad {
                return Ok(None);
            }
        }
        Ok(Some(reader.extent()))
    }
}
