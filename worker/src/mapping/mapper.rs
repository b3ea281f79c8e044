//! Pushes a source's batches through every table, under one memory budget.
//!
//! A table's records go into *lanes*, each sorted apart: lane 0 holds finished rows, and each grouping has another.

use std::sync::Arc;

use arrow::{array::UInt64Array, record_batch::RecordBatch, util::display::array_value_to_string};
use itertools::Itertools;

use super::{
    Encoder, FEED_BITS, Query,
    grouping::{Combiner, Prepared, Router},
    step::{Fault, Rows, Step},
};
use crate::{
    error::{At, Error, Reason, Result},
    shuffle::{RecordBuffer, Records, Sorter},
};

/// A table's query, bound to its encoding.
pub struct Mapping {
    pub name: String,
    pub query: Query,
    encoder: Arc<dyn Encoder>,
    /// One for each grouping.
    routers: Vec<Router>,
}

impl Mapping {
    pub fn new(name: &str, query: Query, encoder: Arc<dyn Encoder>) -> Result<Self> {
        let route_columns = encoder.route_columns();
        let routers = query.groupings.iter().map(|grouping| grouping.router(&route_columns, &query.schema));
        let routers = routers.try_collect().map_err(|column| {
            Error::spec(format!(
                "the key column `{}` must be made only of the GROUP BY columns, because groups are shuffled by key",
                query.schema.field(column).name()
            ))
        })?;
        Ok(Self { name: name.to_owned(), query, encoder, routers })
    }

    pub fn lanes(&self) -> usize {
        1 + self.routers.len()
    }

    /// Finishes the groups of a lane above 0, gives `emit` their rows' records, and returns the number of rows.
    pub fn finish_groups(
        &self,
        lane: usize,
        records: &mut dyn Records,
        emit: &mut dyn FnMut(RecordBuffer) -> Result<()>,
    ) -> Result<u64> {
        let grouping = &self.query.groupings[lane - 1];
        let mut mapped = 0;
        grouping.finish(records, self.encoder.as_ref(), &mut |groups| {
            let attempt = |start, count| {
                let slice =
                    Rows { batch: groups.batch.slice(start, count), ordinals: groups.ordinals.slice(start, count) };
                Step::run_all(&grouping.after, slice)?.map(|rows| self.encode(&rows, 0)).transpose()
            };
            bisect(0, groups.len(), &attempt, &mut |start, outcome| match outcome {
                Ok(None) => Ok(()),
                Ok(Some((records, rows))) => {
                    mapped += rows;
                    emit(records)
                }
                Err(Fault { column, cause }) => {
                    let values = groups.batch.columns().iter().map(|values| array_value_to_string(values, start));
                    let group = format!("{:.200}", values.flatten().join(", "));
                    let column = column.map(|column| format!(", column {column}")).unwrap_or_default();
                    Err(Error::new(Reason::BadInput, format!("the group ({group}){column}: {cause}")))
                }
            })
        })?;
        Ok(mapped)
    }

    fn encode(&self, rows: &Rows, bytes_per_row: usize) -> Result<(RecordBuffer, u64), Fault> {
        let mut records = RecordBuffer::with_capacity(rows.len() * bytes_per_row);
        self.encoder.encode(&rows.batch, rows.ordinals.values(), &mut records)?;
        Ok((records, rows.len() as u64))
    }
}

/// Tries `count` rows from `start`, and halves them while they fail. `settle` gets each part's first row and outcome,
/// in order; a failure that reaches it is one row's.
fn bisect<T>(
    start: usize,
    count: usize,
    attempt: &dyn Fn(usize, usize) -> Result<T, Fault>,
    settle: &mut dyn FnMut(usize, Result<T, Fault>) -> Result<()>,
) -> Result<()> {
    match attempt(start, count) {
        Err(_) if count > 1 => {
            bisect(start, count / 2, attempt, settle)?;
            bisect(start + count / 2, count - count / 2, attempt, settle)
        }
        outcome => settle(start, outcome),
    }
}

/// What a scan task has made of one table.
#[derive(Default)]
pub struct TableOutput {
    /// The rows in lane 0.
    pub mapped: u64,
    pub lanes: Vec<Sorter>,
    /// By lane.
    combiners: Vec<Option<Combiner>>,
    bytes_per_row: usize,
}

pub struct Mapper<'a> {
    mappings: Vec<&'a Mapping>,
    outputs: Vec<TableOutput>,
    memory: usize,
}

enum Product {
    Rows(RecordBuffer, u64),
    Groups(usize, Prepared),
}

impl<'a> Mapper<'a> {
    pub fn new(mappings: Vec<&'a Mapping>, memory: usize) -> Self {
        let output = |mapping: &&Mapping| TableOutput {
            lanes: (0..mapping.lanes()).map(|_| Sorter::default()).collect(),
            combiners: (0..mapping.lanes()).map(|_| None).collect(),
            ..TableOutput::default()
        };
        Self { outputs: mappings.iter().map(output).collect(), mappings, memory }
    }

    pub fn mapped(&self, table: usize) -> u64 {
        self.outputs[table].mapped
    }

    /// Maps a batch that has a source's `columns` and whose first record has the ordinal `first`. A record that any
    /// table refuses reaches none: `reject` gets its row, column and cause. Returns how many were taken.
    pub fn push(
        &mut self,
        source: usize,
        columns: &[usize],
        batch: &RecordBatch,
        first: u64,
        reject: &mut dyn FnMut(usize, Option<String>, String),
    ) -> Result<u64> {
        let sizes = self.outputs.iter().map(|output| output.bytes_per_row).collect_vec();
        let mappings = self.mappings.clone();
        let attempt = |start: usize, count| {
            let (batch, first) = (batch.slice(start, count), first + ((start as u64) << FEED_BITS));
            let products = mappings.iter().zip(&sizes).map(|(mapping, &bytes_per_row)| {
                let named =
                    |fault: Fault| Fault { cause: format!("{} (table {})", fault.cause, mapping.name), ..fault };
                map(mapping, source, columns, &batch, first, bytes_per_row).map_err(named)
            });
            Ok((count as u64, products.try_collect()?))
        };
        let mut taken = 0;
        bisect(0, batch.num_rows(), &attempt, &mut |row, outcome| match outcome {
            Ok((count, products)) => self.commit(products).inspect(|()| taken += count),
            Err(fault) => {
                reject(row, fault.column, fault.cause);
                Ok(())
            }
        })?;
        Ok(taken)
    }

    pub fn finish(mut self) -> Result<Vec<TableOutput>> {
        for (mapping, output) in self.mappings.iter().zip(&mut self.outputs) {
            for (index, grouping) in mapping.query.groupings.iter().enumerate() {
                output.flush(mapping, index + 1)?;
                let group = grouping.empty_group(&mapping.routers[index], mapping.encoder.as_ref());
                output.lanes[index + 1].add(group.map_err(|fault| Error::spec(fault.cause)).at(&mapping.name)?);
            }
        }
        Ok(self.outputs)
    }

    fn commit(&mut self, products: Vec<Vec<Product>>) -> Result<()> {
        let combiner_memory = self.memory / 8 / self.mappings.iter().map(|mapping| mapping.lanes()).sum::<usize>();
        for ((mapping, output), products) in self.mappings.iter().zip(&mut self.outputs).zip(products) {
            for product in products {
                output.take(mapping, product, combiner_memory)?;
            }
        }
        // Flushing a combiner takes a few times its size, which is what the last quarter is kept for.
        loop {
            let sorters = self.outputs.iter_mut().flat_map(|output| &mut output.lanes).collect_vec();
            let used: usize = sorters.iter().map(|sorter| sorter.memory()).sum();
            match sorters.into_iter().max_by_key(|sorter| sorter.memory()) {
                Some(largest) if used > self.memory / 4 * 3 => largest.spill()?,
                _ => return Ok(()),
            }
        }
    }
}

fn map(
    mapping: &Mapping,
    source: usize,
    columns: &[usize],
    batch: &RecordBatch,
    first: u64,
    bytes_per_row: usize,
) -> Result<Vec<Product>, Fault> {
    let mut products = Vec::new();
    for (number, feed) in mapping.query.feeds.iter().enumerate().filter(|(_, feed)| feed.source == source) {
        let positions = feed.columns.iter().map(|column| columns.partition_point(|other| other < column)).collect_vec();
        let ordinals = (0..batch.num_rows() as u64).map(|row| first + (row << FEED_BITS) + number as u64);
        let rows = Rows { batch: batch.project(&positions)?, ordinals: UInt64Array::from_iter_values(ordinals) };
        let Some(rows) = Step::run_all(&feed.steps, rows)? else { continue };
        products.push(match feed.grouping {
            None => mapping.encode(&rows, bytes_per_row).map(|(records, rows)| Product::Rows(records, rows))?,
            Some(index) => {
                let (grouping, router) = (&mapping.query.groupings[index], &mapping.routers[index]);
                Product::Groups(index + 1, grouping.prepare(&rows, router, mapping.encoder.as_ref())?)
            }
        });
    }
    Ok(products)
}

impl TableOutput {
    fn take(&mut self, mapping: &Mapping, product: Product, combiner_memory: usize) -> Result<()> {
        /// A guess from one batch of large rows must not reserve that much for each row of the next.
        const MAX_GUESS: usize = 2048;
        match product {
            Product::Rows(records, rows) => {
                let average = records.size() / rows as usize;
                self.bytes_per_row = MAX_GUESS.min(average + average / 32 + 1);
                self.mapped += rows;
                self.lanes[0].add(records);
            }
            Product::Groups(lane, Prepared::ToShip(records)) => self.lanes[lane].add(records),
            Product::Groups(lane, Prepared::ToCombine { keys, inputs, ordinals }) => {
                let grouping = &mapping.query.groupings[lane - 1];
                let combiner = match &mut self.combiners[lane] {
                    Some(combiner) => combiner,
                    empty => empty.insert(Combiner::new(grouping).map_err(combining(mapping))?),
                };
                combiner.add(grouping, &keys, &inputs, ordinals.values()).map_err(combining(mapping))?;
                if combiner.memory() > combiner_memory {
                    self.flush(mapping, lane)?;
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self, mapping: &Mapping, lane: usize) -> Result<()> {
        if let Some(combiner) = self.combiners[lane].take() {
            let (grouping, router) = (&mapping.query.groupings[lane - 1], &mapping.routers[lane - 1]);
            self.lanes[lane]
                .add(combiner.flush(grouping, router, mapping.encoder.as_ref()).map_err(combining(mapping))?);
        }
        Ok(())
    }
}

fn combining(mapping: &Mapping) -> impl Fn(Fault) -> Error {
    |fault| Error::new(Reason::BadInput, fault.cause).at(format!("combining the groups of {}", mapping.name))
}
