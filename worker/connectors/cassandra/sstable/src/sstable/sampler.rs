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
/// What a cell counts for besides its value.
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
    keep_within(&mut sample.statics, budget, sample.token as usize);
    if let Some(mut row) = row {
        let start = crc_fast::crc32_iscsi(row) as usize;
        let mut row = read_row(&mut row, header)?;
        keep_within(&mut row.cells, budget, start);
        sample.rows.push(row);
    }
    Ok(sample)
}

/// Prefers values to NULLs, and goes round from `start`, so that the samples of a wide table cover its columns.
fn keep_within(cells: &mut Vec<ExpectedCell>, mut budget: usize, start: usize) {
    let mut turns = Vec::from_iter(0..cells.len());
    turns.rotate_left(start % cells.len().max(1));
    turns.sort_by_key(|&at| cells[at].value.is_none());
    let mut fits = vec![false; cells.len()];
    for at in turns {
        let cost = CELL_COST + cells[at].value.as_ref().map_or(0, |value| value.0.len());
        if let Some(left) = budget.checked_sub(cost) {
            (budget, fits[at]) = (left, true);
        }
    }
    let mut fits = fits.into_iter();
    cells.retain(|_| fits.next() == Some(true));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expected::Value;

    #[test]
    fn a_wide_row_keeps_values_before_nulls_and_other_rows_keep_other_columns() {
        let cell = |at: usize| ExpectedCell {
            column: at.to_string(),
            value: (at >= 500).then(|| Value(vec![0; 8])),
            stamp: Default::default(),
        };
        let kept = |start| {
            let mut cells = Vec::from_iter((0..1000).map(cell));
            keep_within(&mut cells, 2 * (CELL_COST + 8), start);
            Vec::from_iter(cells.into_iter().map(|cell| cell.column))
        };
        assert_eq!([3, 1999].map(kept), [["500", "501"], ["500", "999"]]);
    }
}
