//! What is left of one row, or of one partition's statics, after the statements so far.

use std::io;

use super::{Kind, Mutation};
use crate::{
    bytes::{Input, put_vint},
    expected::Stamp,
    schema::Column,
    sstable::{
        Epoch,
        row::{Cell, Row, Tally, put_subset, read_subset},
    },
};

pub(super) struct State<'a> {
    epoch: &'a Epoch,
    columns: &'a [Column],
    clustering: Vec<u8>,
    inserted: Option<Stamp>,
    deleted_at: Option<i64>,
    /// Whether an insert with the write time of the deletion has come after it.
    revived: bool,
    /// For each column, the winning write's tally and its bytes.
    winners: Vec<(Option<Tally>, Vec<u8>)>,
    present: Vec<bool>,
    /// The columns that have a winner.
    won: Vec<usize>,
    tallies: Vec<Tally>,
    bytes: Vec<u8>,
}

impl<'a> State<'a> {
    pub fn new(epoch: &'a Epoch, columns: &'a [Column]) -> Self {
        Self {
            epoch,
            columns,
            clustering: Vec::new(),
            inserted: None,
            deleted_at: None,
            revived: false,
            winners: vec![Default::default(); columns.len()],
            present: Vec::new(),
            won: Vec::new(),
            tallies: Vec::new(),
            bytes: Vec::new(),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.inserted, self.deleted_at) = (None, None);
        self.winners.iter_mut().for_each(|(tally, _)| *tally = None);
    }

    /// The write time of the latest delete.
    #[inline]
    pub fn deleted_at(&self) -> Option<i64> {
        self.deleted_at
    }

    /// Applies the next statement in source order.
    pub fn apply(&mut self, mutation: &Mutation<'_>) -> io::Result<()> {
        let stamp = mutation.tally.stamp;
        if Some(stamp.write_time) < self.deleted_at {
            return Ok(());
        }
        let is_replaced = |earlier: Stamp| earlier.write_time <= stamp.write_time;
        if mutation.kind != Kind::Notice {
            mutation.clustering.clone_into(&mut self.clustering);
        }
        if mutation.kind == Kind::Delete {
            (self.deleted_at, self.revived) = (Some(stamp.write_time), false);
            self.inserted.take_if(|inserted| is_replaced(*inserted));
            for (winner, _) in &mut self.winners {
                winner.take_if(|winner| is_replaced(winner.stamp));
            }
            return Ok(());
        }
        self.revived |= Some(stamp.write_time) == self.deleted_at;
        if self.inserted.is_none_or(is_replaced) {
            self.inserted = Some(stamp);
        }

        let mut input = mutation.columns;
        let has_all = mutation.tally.columns == self.columns.len() as u64;
        read_subset(&mut input, self.columns.len(), has_all, &mut self.present)?;
        for index in (0..self.columns.len()).filter(|&index| self.present[index]) {
            let start = input;
            let tally = copy_column(&mut input, self.epoch, &self.columns[index], stamp, None)?;
            let (winner, bytes) = &mut self.winners[index];
            if winner.is_none_or(|winner| is_replaced(winner.stamp)) {
                *winner = Some(tally);
                start[..start.len() - input.len()].clone_into(bytes);
            }
        }
        Ok(())
    }

    /// A static row has no mark of its insert, so its cells carry their own stamps.
    pub fn row(&mut self, is_static: bool) -> io::Result<Row<'_>> {
        let inserted = self.inserted.filter(|_| !is_static);
        let columns = self.winners.len();
        self.won.clear();
        self.won
            .extend((0..columns).filter(|&at| self.winners[at].0.is_some()));
        self.tallies.clear();
        self.bytes.clear();
        put_subset(&mut self.bytes, &self.won, columns);
        for ((winner, bytes), column) in self.winners.iter().zip(self.columns) {
            let Some(winner) = winner else { continue };
            self.tallies.push(*winner);
            if Some(winner.stamp) == inserted {
                self.bytes.extend_from_slice(bytes);
            } else {
                copy_column(
                    &mut bytes.as_slice(),
                    self.epoch,
                    column,
                    winner.stamp,
                    Some((&mut self.bytes, inserted)),
                )?;
            }
        }
        // A tombstone would hide cells of its own write time, so it steps back for those that followed it.
        let deleted_at = self.deleted_at.map(|time| time - i64::from(self.revived));
        Ok(Row {
            clustering: &self.clustering,
            inserted,
            deleted_at,
            columns: &self.bytes,
            tallies: &self.tallies,
        })
    }
}

/// Reads a column of a row that has `stamp`. With a `destination`, appends it there for a row with that other stamp.
pub(super) fn copy_column(
    input: &mut &[u8],
    epoch: &Epoch,
    column: &Column,
    stamp: Stamp,
    mut destination: Option<(&mut Vec<u8>, Option<Stamp>)>,
) -> io::Result<Tally> {
    let mut tally = Tally {
        stamp,
        columns: 1,
        ..Tally::default()
    };
    let mut count = 1;
    if column.cql_type.is_multi_cell() {
        let deleted_at = epoch.read_deletion(input)?;
        (count, tally.unfrozen) = (input.vint()?, 1);
        if let Some((out, _)) = &mut destination {
            epoch.put_deletion(out, deleted_at);
            put_vint(out, count);
        }
    }
    for _ in 0..count {
        let cell = Cell::read(input, epoch, &column.cql_type, stamp)?;
        *(if cell.value.is_some() {
            &mut tally.live_cells
        } else {
            &mut tally.tombstones
        }) += 1;
        if let Some((out, row)) = &mut destination {
            cell.put(out, epoch, &column.cql_type, *row);
        }
    }
    Ok(tally)
}
