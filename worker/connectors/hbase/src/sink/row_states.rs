//! The states of rows, from the live table and from a run's records.

use bulkload_base::{
    compute::{Feed, Prefetch},
    error::Result,
};
use bulkload_connector::{
    record::{Record, RecordBuffer},
    sink::{Detail, LiveRows, LiveScan, PlannedTable, Resolver, RowState, Written},
};
use bulkload_hbase_client::{Content, RowScan};
use bulkload_hfile::Escaped;

use super::{
    columns::Columns,
    layout::HBaseLayout,
    merge::{Families, Merger, Row},
    record,
};
use crate::{connect::read_error, definition::Definition, gauge::PacedTable};

pub fn scan(live: PacedTable, table: &PlannedTable, asked: LiveScan) -> Result<LiveRows> {
    let (definition, write_time) = (
        table.definition::<Definition>()?,
        table.write_time.timestamp_millis(),
    );
    let mut scan = RowScan::new(
        row_of(&asked.start),
        asked.end.as_deref().map(row_of),
        Content::Keys,
    );
    if asked.detail != Detail::Keys {
        let limits = definition
            .families
            .values()
            .map(|family| family.rows_per_reply());
        (scan.content, scan.rows_per_reply) =
            (Content::All, limits.fold(scan.rows_per_reply, u32::min));
    }
    let may_be_missing = definition.is_missing;
    let only = asked
        .only
        .map(|select| Columns::new(definition, &select, false))
        .transpose()?;
    Ok(Prefetch::start(async move |feed: Feed<_>| {
        if may_be_missing
            && matches!(
                live.boundaries().await,
                Err(bulkload_hbase_client::Error::NoTable(_))
            )
        {
            return Ok(());
        }
        // Cell by cell, since a row may have any number.
        let (mut scanner, mut row, mut state) =
            (live.cells(scan), Vec::new(), RowState::new(asked.detail));
        let end_row = |state: &mut RowState, states: &mut RecordBuffer| {
            if state.exists {
                states.push_record(&state.record());
            }
            state.start(&[]);
        };
        while let Some(cells) = scanner.next().await.map_err(read_error)? {
            let mut states = RecordBuffer::default();
            for cell in cells.iter() {
                if cell.row != row {
                    end_row(&mut state, &mut states);
                    cell.row.clone_into(&mut row);
                    record::escape(cell.row, &mut state.key);
                }
                if only
                    .as_ref()
                    .is_some_and(|only| !only.has(cell.family, cell.qualifier))
                {
                    state.has_other_columns = true;
                    continue;
                }
                state.add_cell(cell.family, cell.qualifier, cell.value);
                state.expires |= asked.detail == Detail::Values && cell.ttl.is_some();
                state.is_newer |= asked.detail != Detail::Shown && cell.timestamp >= write_time;
            }
            live.scanned(scanner.region(), states.count as u64, cells.size())
                .await;
            feed.send(states).await?;
        }
        let mut last = RecordBuffer::default();
        end_row(&mut state, &mut last);
        feed.send(last).await
    }))
}

fn row_of(route: &[u8]) -> Vec<u8> {
    let mut row = Vec::new();
    if !route.is_empty() {
        record::unescape(route, &mut row);
    }
    row
}

/// Takes a row's cells in place of the files.
pub struct Seen<'a> {
    layout: &'a HBaseLayout,
    state: RowState,
    /// The wide family's column that was put last. A reader gets only its first version.
    column: (Option<usize>, Vec<u8>),
}

impl<'a> Seen<'a> {
    pub fn new(layout: &'a HBaseLayout, detail: Detail) -> Self {
        Self {
            layout,
            state: RowState::new(detail),
            column: Default::default(),
        }
    }
}

impl Families for Seen<'_> {
    #[inline]
    fn put(
        &mut self,
        family: usize,
        _: &Row,
        qualifier: &[u8],
        timestamp: i64,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()> {
        let target = &self.layout.columns.families[family];
        let expiry = target.family.expiry(timestamp, ttl);
        self.state.expires |= expiry.is_some();
        let is_older = self.column.0 == Some(family) && self.column.1 == qualifier;
        if is_older || expiry.is_some_and(|expiry| expiry < self.layout.started) {
            return Ok(());
        }
        if target.wide {
            self.column.0 = Some(family);
            qualifier.clone_into(&mut self.column.1);
        }
        self.state
            .add_cell(target.name.as_bytes(), qualifier, value);
        Ok(())
    }

    fn delete_column(&mut self, _: usize, _: &Row, _: &[u8], _: i64) -> Result<()> {
        Ok(())
    }

    fn delete_row(&mut self, _: &Row) -> Result<()> {
        self.state.deletes = true;
        Ok(())
    }
}

impl Resolver for Merger<'_, Seen<'_>> {
    #[inline]
    fn lengths(&self, key: &[u8]) -> (usize, usize) {
        let row = record::escaped_prefix(key).len();
        (row, row)
    }

    fn push(&mut self, record: &Record<'_>) -> Result<()> {
        self.add(record)
    }

    fn resolve(&mut self, state: &mut RowState) -> Result<()> {
        self.end_row()?;
        let seen = &mut self.families;
        std::mem::swap(&mut state.key, &mut seen.state.key);
        std::mem::swap(state, &mut seen.state);
        seen.state.start(&[]);
        seen.column.0 = None;
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Written> {
        Ok(self.written)
    }

    fn sweep(&self, _: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(record::SWEEP);
    }

    fn show_key(&self, state: &RowState) -> String {
        Escaped(&row_of(&state.key)).to_string()
    }

    fn show_cell(&self, family: &[u8], qualifier: &[u8], value: &[u8]) -> (String, String) {
        (
            format!("{}:{}", Escaped(family), Escaped(qualifier)),
            Escaped(value).to_string(),
        )
    }
}
