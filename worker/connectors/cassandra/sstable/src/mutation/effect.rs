//! A record's value, seen column by column, and rewritten.

use std::io;

use super::{IS_FURTHER, Kind, Mutation, state::copy_column};
use crate::{
    expected::Stamp,
    schema::Column,
    sstable::{
        Epoch, Header,
        row::{Tally, put_subset, read_subset},
    },
};

pub struct Effect<'a> {
    epoch: &'a Epoch,
    columns: &'a [Column],
    mutation: Mutation<'a>,
    further: u8,
    /// Whether it is a statement of its own, and so is counted.
    pub is_statement: bool,
}

impl<'a> Effect<'a> {
    /// `is_for_partition` says that the record's key has no clustering.
    #[inline]
    pub fn of(header: &'a Header, value: &'a [u8], is_for_partition: bool) -> io::Result<Self> {
        let (mutation, further) = (
            Mutation::parse(value, &header.epoch)?,
            value[0] & IS_FURTHER,
        );
        let is_head = is_for_partition && !header.clustering.is_empty();
        let columns = if is_head {
            &header.statics
        } else {
            &header.regulars
        };
        let is_statement = further == 0 && mutation.kind != Kind::Notice;
        Ok(Self {
            epoch: &header.epoch,
            columns,
            mutation,
            further,
            is_statement,
        })
    }

    pub fn write_time(&self) -> i64 {
        self.mutation.tally.stamp.write_time
    }

    pub fn is_delete(&self) -> bool {
        self.mutation.kind == Kind::Delete
    }

    /// Whether it deletes what any column held: by a tombstone, or by writing an unfrozen column whole.
    pub fn clears_columns(&self) -> bool {
        clears(&self.mutation.tally)
    }

    /// Gives `visit` each column that it writes, and whether it deletes what that one held.
    pub fn columns(&self, mut visit: impl FnMut(&Column, bool)) -> io::Result<()> {
        self.each_column(|index, _, tally| {
            visit(&self.columns[index], clears(&tally));
            Ok(())
        })
    }

    /// Appends the value at another write time, and without the columns that are left out.
    pub fn amend(
        &self,
        write_time: i64,
        is_left_out: impl Fn(&Column) -> bool,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let stamp = Stamp {
            write_time,
            ..self.mutation.tally.stamp
        };
        let (mut total, mut present) = (
            Tally {
                stamp,
                ..Tally::default()
            },
            Vec::new(),
        );
        let (mut cells, mut columns) = (Vec::new(), Vec::new());
        self.each_column(|index, mut bytes, tally| {
            if is_left_out(&self.columns[index]) {
                return Ok(());
            }
            // Cells take their write time from the row. Only an unfrozen column's deletion spells it out.
            if tally.unfrozen > 0 {
                self.epoch.read_deletion(&mut bytes)?;
                self.epoch.put_deletion(&mut cells, write_time - 1);
            }
            cells.extend_from_slice(bytes);
            present.push(index);
            total.columns += 1;
            total.live_cells += tally.live_cells;
            total.tombstones += tally.tombstones;
            total.unfrozen += tally.unfrozen;
            Ok(())
        })?;
        if !self.is_delete() {
            put_subset(&mut columns, &present, self.columns.len());
            columns.append(&mut cells);
        }
        let start = out.len();
        Mutation {
            tally: total,
            columns: &columns,
            ..self.mutation
        }
        .put(out, self.epoch);
        out[start] |= self.further;
        Ok(())
    }

    fn each_column(
        &self,
        mut visit: impl FnMut(usize, &[u8], Tally) -> io::Result<()>,
    ) -> io::Result<()> {
        let Mutation {
            tally,
            columns: mut input,
            ..
        } = self.mutation;
        if tally.columns == 0 {
            return Ok(());
        }
        let mut present = Vec::new();
        read_subset(
            &mut input,
            self.columns.len(),
            tally.columns == self.columns.len() as u64,
            &mut present,
        )?;
        for index in (0..present.len()).filter(|&index| present[index]) {
            let start = input;
            let own = copy_column(
                &mut input,
                self.epoch,
                &self.columns[index],
                tally.stamp,
                None,
            )?;
            visit(index, &start[..start.len() - input.len()], own)?;
        }
        Ok(())
    }
}

fn clears(tally: &Tally) -> bool {
    tally.tombstones + tally.unfrozen > 0
}
