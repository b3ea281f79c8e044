//! The states of rows, from the live table and from a run's records. A partition's statics are a state of their own.

use std::sync::Arc;

use bulkload_base::{
    compute::{Feed, Prefetch},
    error::{Error, Result},
};
use bulkload_cassandra_client::cluster::scan::{Consistency, MAX_PAGE_ROWS, Page, ScanSettings};
use bulkload_connector::{
    record::{Record, RecordBuffer},
    sink::{Detail, LiveRows, LiveScan, PlannedTable, Resolver, RowState, Written},
};
use bulkload_crds::OnDuplicate;
use bulkload_sstable::{
    mutation,
    mutation::{Encoder, Merger, Values},
    schema::{Column, ColumnKind, quote},
    sstable::Header,
    token::Token,
    value::{display, elements},
};
use itertools::Itertools;

use super::{
    CassandraSink, Definition, binding::Binding, errors::write_error, layout,
    layout::CassandraLayout, timeline::partition_length, write::Uploads,
};

/// What a scan selects of a column that is no key.
#[derive(Clone, Copy)]
enum Selected {
    Value,
    /// The value of a column that is not compared.
    Other,
    WriteTime,
    Ttl,
    /// The value of a column whose TTL the server does not tell.
    Untimed,
}

struct PageReader {
    /// Of the keys alone.
    header: Header,
    selected: Vec<(Column, Selected)>,
    write_time: i64,
    /// Those of the latest partition and row.
    statics: RowState,
    row: RowState,
}

pub fn scan(sink: Arc<CassandraSink>, table: &PlannedTable, asked: LiveScan) -> Result<LiveRows> {
    let definition = table.definition::<Definition>()?;
    let token = |route: &[u8]| {
        route.first_chunk().map_or(Token::MIN, |route| {
            Token::from_be_bytes(*route) ^ Token::MIN
        })
    };
    let tokens = token(&asked.start)
        ..=asked
            .end
            .map_or(Token::MAX, |end| token(&end).saturating_sub(1));
    let (detail, zone) = (asked.detail, table.time_zone.parse().map_err(Error::spec)?);
    let only = asked
        .only
        .map(|select| Binding::new(&definition.schema, &select, zone))
        .transpose()?;
    let is_compared = only.map(|only| {
        only.columns()
            .iter()
            .map(|(column, _)| column.name.clone())
            .collect_vec()
    });
    let mut reader = PageReader {
        header: Header::new(&definition.schema, |_| false, layout::epoch(table, false)?),
        selected: Vec::new(),
        write_time: table.write_time.timestamp_micros(),
        statics: RowState::new(detail),
        row: RowState::new(detail),
    };
    Ok(Prefetch::start(async move |feed: Feed<_>| {
        if sink.is_still_missing(&definition).await? {
            return Ok(());
        }
        let (cluster, ring) = (sink.cluster().await?, sink.ring(&definition).await?);
        // The table may have gained columns since plan, and a row lives by those too.
        let schema = sink.unchanged_table(&definition, None).await?.schema;
        let mut selectors = reader
            .header
            .columns()
            .map(|column| quote(&column.name))
            .collect_vec();
        for column in schema.statics.iter().chain(&schema.regulars) {
            let (name, is_whole) = (quote(&column.name), !column.cql_type.is_multi_cell());
            let is_own = is_compared
                .as_ref()
                .is_none_or(|own| own.contains(&column.name));
            let has_time = is_own && detail != Detail::Shown;
            let has_ttl = is_whole || cluster.times_collections();
            let choices = [
                (
                    is_own && detail != Detail::Keys,
                    Selected::Value,
                    name.clone(),
                ),
                (
                    !is_own && detail == Detail::Values,
                    Selected::Other,
                    name.clone(),
                ),
                (
                    has_time && is_whole,
                    Selected::WriteTime,
                    format!("writetime({name})"),
                ),
                (
                    has_time && !is_whole && cluster.times_collections(),
                    Selected::WriteTime,
                    format!("maxwritetime({name})"),
                ),
                (
                    is_own && detail == Detail::Values,
                    if has_ttl {
                        Selected::Ttl
                    } else {
                        Selected::Untimed
                    },
                    if has_ttl {
                        format!("ttl({name})")
                    } else {
                        name.clone()
                    },
                ),
            ];
            for (_, selected, selector) in choices.into_iter().filter(|choice| choice.0) {
                selectors.push(selector);
                reader.selected.push((column.clone(), selected));
            }
        }
        // A row may have been written in any datacenter.
        let datacenters = ring.datacenters();
        let settings = ScanSettings {
            selectors,
            ttls: Vec::new(),
            consistency: if datacenters.len() == 1 {
                Consistency::LocalQuorum
            } else {
                Consistency::EachQuorum
            },
            datacenter: ring
                .datacenter_of(&sink.settings.contact_points)
                .await
                .unwrap_or(datacenters[0])
                .into(),
            most_page_rows: MAX_PAGE_ROWS,
            patience: sink.load.patience(),
        };
        let mut pages = cluster
            .prepare_scan(&schema, settings)
            .await?
            .pages(cluster, &ring, tokens);
        while let Some(page) = cluster.next_page(&mut pages).await? {
            feed.send(reader.read(&page)?).await?;
        }
        Ok(())
    }))
}

impl PageReader {
    fn read(&mut self, page: &Page) -> Result<RecordBuffer> {
        let (mut encoder, values) = (
            Encoder::new(&self.header, false, false),
            page.values().collect_vec(),
        );
        let (mut states, key_length) = (RecordBuffer::default(), self.header.columns().count());
        for values in values.chunks(page.width) {
            let (key, values) = values.split_at(key_length);
            let (key, clustering) = encoder.locate(&mut Key(key)).map_err(Error::internal)?;
            let partition = &key[..partition_length(key)];
            let is_first = partition != self.statics.key;
            if is_first {
                self.statics.start(partition);
            }
            self.row.start(key);
            for ((column, selected), value) in self.selected.iter().zip(values) {
                let state = match column.kind {
                    ColumnKind::Static if is_first => &mut self.statics,
                    ColumnKind::Static => continue,
                    _ => &mut self.row,
                };
                match (selected, value) {
                    (_, None) => {}
                    (Selected::Value, Some(value)) => {
                        state.add_cell(&[], column.name.as_bytes(), value)
                    }
                    (Selected::Other, _) => state.has_other_columns = true,
                    (Selected::Ttl, Some(ttls)) if column.cql_type.is_multi_cell() => {
                        state.expires |= elements(ttls).next().is_some()
                    }
                    (Selected::Ttl | Selected::Untimed, _) => state.expires = true,
                    (Selected::WriteTime, Some(time)) => {
                        state.exists = true;
                        state.is_newer |= time.first_chunk().copied().map(i64::from_be_bytes)
                            >= Some(self.write_time);
                    }
                }
            }
            // A partition with nothing but statics reads as one row without a clustering.
            let is_bare = clustering.is_none()
                && !self
                    .selected
                    .iter()
                    .any(|(_, it)| matches!(it, Selected::Value));
            self.statics.exists |= is_bare;
            if is_first && self.statics.exists {
                self.statics.is_shared = true;
                states.push_record(&self.statics.record());
            }
            if let Some(clustering) = clustering {
                clustering.clone_into(&mut self.row.handle);
                // Without a cell it lives by the mark of its insert, whose TTL can't be read.
                self.row.expires |= !std::mem::replace(&mut self.row.exists, true);
                self.row.has_other_columns |= self.statics.has_other_columns;
                states.push_record(&self.row.record());
            }
        }
        Ok(states)
    }
}

/// A primary key's values.
struct Key<'a>(&'a [Option<&'a [u8]>]);

impl Values for Key<'_> {
    fn put(&mut self, index: usize, out: &mut Vec<u8>) -> Result<bool, String> {
        Ok(self.0[index]
            .map(|value| out.extend_from_slice(value))
            .is_some())
    }
}

pub struct CassandraResolver<'a> {
    layout: &'a CassandraLayout,
    merger: Merger<'a, Uploads<'a>>,
}

impl<'a> CassandraResolver<'a> {
    pub fn new(layout: &'a CassandraLayout) -> Self {
        let merger =
            Merger::without_files(&layout.header, layout.on_duplicate == OnDuplicate::Fail);
        Self { layout, merger }
    }
}

impl Resolver for CassandraResolver<'_> {
    fn lengths(&self, key: &[u8]) -> (usize, usize) {
        (partition_length(key), key.len())
    }

    fn push(&mut self, record: &Record<'_>) -> Result<()> {
        self.merger
            .push(record.key, record.place(), record.value)
            .map_err(write_error)
    }

    fn resolve(&mut self, state: &mut RowState) -> Result<()> {
        let resolved = self
            .merger
            .resolve(|column, value| state.add_cell(&[], column.name.as_bytes(), value))?;
        state.exists |= resolved.is_inserted;
        (state.is_shared, state.expires, state.deletes) =
            (resolved.is_static, resolved.expires, resolved.deletes);
        resolved.clustering.clone_into(&mut state.handle);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Written> {
        let merged = self.merger.finish().map_err(write_error)?;
        Ok(Written {
            rows: merged.rows,
            merged: merged.merged,
            ..Written::default()
        })
    }

    fn sweep(&self, clustering: &[u8], out: &mut Vec<u8>) {
        mutation::put_delete(
            out,
            &self.layout.header.epoch,
            self.layout.write_time - 1,
            clustering,
        );
    }

    fn show_key(&self, state: &RowState) -> String {
        mutation::show_key(&self.layout.header, &state.key, &state.handle)
    }

    fn show_cell(&self, _: &[u8], name: &[u8], value: &[u8]) -> (String, String) {
        let column = self
            .layout
            .table
            .columns()
            .find(|column| column.name.as_bytes() == name);
        let value = column.map_or_else(
            || format!("0x{}", hex::encode(value)),
            |it| display(&it.cql_type, value),
        );
        (String::from_utf8_lossy(name).into(), value)
    }
}
