//! The write times of HBase's records, for the ledger.

use bulkload_base::error::Result;
use bulkload_connector::{
    escape::{escape, escaped_prefix},
    record::Record,
    sink::{Change, Timeline, Times, Traits},
};

use super::{layout::HBaseLayout, record, record::Stamp};

const TICK: i64 = 1000;

pub struct HBaseTimeline<'a> {
    layout: &'a HBaseLayout,
    times: Times,
    /// The names of a row record's columns.
    inline: Vec<Vec<u8>>,
}

impl<'a> HBaseTimeline<'a> {
    pub fn new(layout: &'a HBaseLayout) -> Self {
        let families = &layout.columns.families;
        let mut cell_times = families.iter().flat_map(|family| family.times.values());
        let times = Times::of(
            layout.columns.timestamp.is_some(),
            cell_times.any(|times| times.timestamp.is_some()),
        );
        let mut inline = Vec::new();
        for family in families.iter().filter(|family| !family.wide) {
            inline.extend(family.fixed.iter().map(|(qualifier, _)| {
                let mut name = format!("{}:", family.name).into_bytes();
                escape(qualifier, &mut name);
                name
            }));
        }
        Self {
            layout,
            times,
            inline,
        }
    }

    /// That of a cell record's column.
    fn name(&self, key: &[u8]) -> Option<Vec<u8>> {
        let (position, qualifier) = key[escaped_prefix(key).len()..].split_first_chunk()?;
        let family = &self.layout.columns.families[usize::from(u16::from_be_bytes(*position))].name;
        Some([family.as_bytes(), b":", escaped_prefix(qualifier)].concat())
    }
}

impl Timeline for HBaseTimeline<'_> {
    fn traits(&self) -> Traits {
        let may_delete = self.layout.nulls_delete || self.layout.columns.delete.is_some();
        Traits {
            tick: TICK,
            later_wins: true,
            times: self.times,
            may_delete,
        }
    }

    fn change(&self, record: &Record<'_>) -> Result<Change> {
        let (stamp, row) = (
            Stamp::take(&mut { record.value }),
            escaped_prefix(record.key).len(),
        );
        let is_row = row == record.key.len();
        Ok(Change {
            time: stamp.timestamp.unwrap_or(self.layout.write_time) * TICK,
            partition: row,
            row,
            deletes: is_row && stamp.delete,
            may_clear: if is_row {
                self.layout.nulls_delete
            } else {
                stamp.delete
            },
            is_counted: is_row,
        })
    }

    fn columns(&self, record: &Record<'_>, visit: &mut dyn FnMut(&[u8], bool)) -> Result<()> {
        let mut values = record.value;
        let stamp = Stamp::take(&mut values);
        match self.name(record.key) {
            Some(name) => visit(&name, stamp.delete),
            None if stamp.delete => {}
            None => {
                for (column, value) in record::writes(values, self.layout.nulls_delete) {
                    visit(&self.inline[column], value.is_none());
                }
            }
        }
        Ok(())
    }

    fn amend(
        &self,
        record: &Record<'_>,
        time: i64,
        hidden: &[Vec<u8>],
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let mut values = record.value;
        let stamp = Stamp::take(&mut values);
        Stamp {
            timestamp: Some(time / TICK),
            ..stamp
        }
        .put(out);
        if stamp.delete || self.name(record.key).is_some() {
            out.extend_from_slice(values);
            return Ok(hidden.is_empty());
        }
        let mut writes = record::writes(values, true).peekable();
        for (column, name) in self.inline.iter().enumerate() {
            match writes.next_if(|(own, _)| *own == column) {
                Some((_, value)) if !hidden.contains(name) => record::put_value(value, out),
                _ => out.extend_from_slice(record::UNSET),
            }
        }
        Ok(true)
    }
}
