//! Remembers a file's first and last rows and some random ones, for verification.

use std::io;

use bulkload_values::Reservoir;

use super::{
    Header,
    reader::{read_head, read_row},
};
use crate::expected::{ExpectedCell, ExpectedPartition};

/// A sample is a row and those that follow it in its partition, so that a slice has something to get wrong.
const ROWS_PER_SAMPLE: usize = 3;
/// The most bytes that are kept of a row. The file's first and last may keep more.
const ROW_BUDGET: usize = 4 << 10;
const EDGE_ROW_BUDGET: usize = 512 << 10;
/// What a cell counts for besides its value, so that a row of thousands is not kept whole.
const CELL_COST: usize = 32;

pub(super) struct Sampler {
    samples: Reservoir<ExpectedPartition>,
    /// The sample that the partition's next row continues.
    growing: Option<usize>,
}

impl Sampler {
    pub fn new(capacity: usize, seed: u64) -> Self {
        Self {
            samples: Reservoir::new(capacity, seed),
            growing: None,
        }
    }

    /// Sees a serialised partition head, and one of its rows unless it has none.
    #[inline]
    pub fn offer(&mut self, header: &Header, head: &[u8], row: Option<&[u8]>) -> io::Result<()> {
        if let Some(slot) = self.growing.take() {
            let rows = &mut self.samples.items[slot].rows;
            rows.extend(decode(header, head, row, ROW_BUDGET)?.rows);
            self.growing = (rows.len() < ROWS_PER_SAMPLE).then_some(slot);
        } else if let Some(slot) = self.samples.draw() {
            let is_first = slot == 0;
            self.samples.items[slot] = decode(
                header,
                head,
                row,
                if is_first {
                    EDGE_ROW_BUDGET
                } else {
                    ROW_BUDGET
                },
            )?;
            self.growing = (!is_first).then_some(slot);
        }
        Ok(())
    }

    #[inline]
    pub fn end_partition(&mut self) {
        self.growing = None;
    }

    /// Takes what was offered last.
    pub fn finish(
        self,
        header: &Header,
        head: &[u8],
        row: Option<&[u8]>,
    ) -> io::Result<Vec<ExpectedPartition>> {
        let last = decode(header, head, row, EDGE_ROW_BUDGET)?;
        let mut samples = self.samples.items;
        if !samples.contains(&last) {
            samples.push(last);
        }
        Ok(samples)
    }
}

fn decode(
    header: &Header,
    mut head: &[u8],
    row: Option<&[u8]>,
    budget: usize,
) -> io::Result<ExpectedPartition> {
    let mut sample = read_head(&mut head, header)?;
    keep_within(&mut sample.statics, budget);
    if let Some(mut row) = row {
        let mut row = read_row(&mut row, header)?;
        keep_within(&mut row.cells, budget);
        sample.rows.push(row);
    }
    Ok(sample)
}

fn keep_within(cells: &mut Vec<ExpectedCell>, mut budget: usize) {
    cells.retain(|cell| {
        let left =
            budget.checked_sub(CELL_COST + cell.value.as_ref().map_or(0, |value| value.0.len()));
        left.inspect(|left| budget = *left).is_some()
    });
}
