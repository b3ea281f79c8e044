//! Reads loaded cells back. A sample is read by Get, because a wrong bloom filter or index hides a row only from Get.
//!
//! A put that a reader does not see must have expired, or be hidden by a later version or by a marker. A marker must
//! leave nothing visible at or before its timestamp.

use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeSet,
    ops::Bound,
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::sink::{FileSet, Verified, files_to_verify};
use bulkload_crds::Verify;
use bulkload_hbase_client::{Cells, Get, Scan, Scanner, Selection};
use bulkload_hfile::{Cell, Escaped, Kind};
use bulkload_storage::Location;
use bulkload_values::private;
use chrono::Utc;
use itertools::Itertools;
use tokio::sync::mpsc;

use super::{
    file::{Contents, Details},
    read::read_cells,
    sample::{ExpectedCell, ExpectedRow},
};
use crate::{
    connect::cluster_error,
    definition::{Definition, Family},
    gauge::PacedTable,
};

const ROWS_PER_BATCH: usize = 250;
/// Bounds a Get's reply in a family that keeps very many versions.
const VERSIONS_PER_GET: u32 = 32;
/// How far a server's clock may be ahead of ours, in milliseconds.
const CLOCK_SKEW: i64 = 2000;

pub async fn verify(table: &PacedTable, file_set: &FileSet<'_>, depth: Verify) -> Result<Verified> {
    let definition = file_set.table.definition::<Definition>()?;
    let files = file_set
        .files
        .iter()
        .map(|file| Ok((file, file.details()?)));
    let files: Vec<(_, Details)> = files.collect::<Result<_>>()?;
    let (mut verified, mut rows_read) = (Verified::default(), Vec::new());
    for (name, family) in &definition.families {
        let files: Vec<_> = files
            .iter()
            .filter(|(_, details)| details.contents.family == *name)
            .collect();
        let files = files_to_verify(&files, depth);
        let checker = Checker {
            table,
            name,
            family,
        };
        let samples: Vec<_> = files
            .iter()
            .flat_map(|(_, details)| details.samples.iter().cloned())
            .collect();
        // A full check meets the sampled cells again, and counts them then.
        let mut uncounted = Verified::default();
        for batch in samples.chunks(ROWS_PER_BATCH) {
            checker
                .by_get(
                    batch,
                    if depth == Verify::Full {
                        &mut uncounted
                    } else {
                        &mut verified
                    },
                )
                .await?;
        }
        rows_read.extend(samples.into_iter().map(|row| row.key));
        if depth == Verify::Full {
            for (file, details) in files {
                checker
                    .by_scan(
                        file_set.root.child(&file.path),
                        file.bytes,
                        &details.contents,
                        &mut verified,
                    )
                    .await?;
            }
        }
    }
    let regions = table.regions().await.map_err(cluster_error)?;
    let servers = rows_read.iter().map(|row| &regions.holding(row).server);
    verified.nodes = servers
        .collect::<BTreeSet<_>>()
        .into_iter()
        .cloned()
        .collect();
    Ok(verified)
}

/// Checks one family's cells.
struct Checker<'a> {
    table: &'a PacedTable,
    name: &'a str,
    family: &'a Family,
}

/// A put that has not been accounted for, with its row.
type Doubt<'a> = (&'a [u8], &'a ExpectedCell);

impl Checker<'_> {
    async fn by_get(&self, rows: &[ExpectedRow], verified: &mut Verified) -> Result<()> {
        let cells = rows
            .iter()
            .flat_map(|row| row.cells.iter().map(|cell| (row.key.as_slice(), cell)));
        let (puts, markers): (Vec<Doubt<'_>>, Vec<_>) =
            cells.partition(|(_, cell)| cell.kind == Kind::Put);
        self.check_markers(&markers, verified).await?;

        // First what a reader sees of each row, then each version by itself, then what hides the rest.
        let by_row: Vec<_> = puts
            .chunk_by(|one, other| one.0 == other.0)
            .flat_map(|row| row.chunks(64))
            .collect();
        let doubts = self.account_for(&by_row, i64::MAX, verified).await?;
        let doubts = self
            .account_for(&doubts.chunks(1).collect_vec(), 1, verified)
            .await?;
        let by_row: Vec<_> = doubts.chunk_by(|one, other| one.0 == other.0).collect();
        for row in by_row {
            self.find_what_hides(row).await?;
            verified.superseded += row.len() as u64;
        }
        Ok(())
    }

    /// Sends a Get for each group of one row's puts, over `span` milliseconds from the earliest. Returns the puts that
    /// the replies do not explain.
    async fn account_for<'a>(
        &self,
        groups: &[&[Doubt<'a>]],
        span: i64,
        verified: &mut Verified,
    ) -> Result<Vec<Doubt<'a>>> {
        let gets = groups.iter().map(|puts| {
            let earliest = earliest(puts);
            let selection = Selection {
                qualifiers: puts
                    .iter()
                    .map(|(_, put)| put.qualifier.clone())
                    .dedup()
                    .collect(),
                time: earliest..earliest.saturating_add(span),
                versions: self.family.versions.min(VERSIONS_PER_GET),
                ..Selection::family(self.name)
            };
            Get {
                row: puts[0].0.to_vec(),
                selection,
                limit: None,
            }
        });
        let replies = self.get(gets.collect()).await?;
        let now = Utc::now().timestamp_millis() + CLOCK_SKEW;
        let mut doubts = Vec::new();
        for (puts, reply) in groups.iter().zip(&replies) {
            for &(row, put) in *puts {
                let versions = || reply.iter().filter(|cell| cell.qualifier == put.qualifier);
                let same = versions().find(|cell| cell.timestamp == put.timestamp);
                let newer = versions()
                    .filter(|cell| cell.timestamp > put.timestamp)
                    .count();
                if same.is_some_and(|cell| put.has_value(cell.value)) {
                    verified.matched += 1;
                } else if self
                    .family
                    .expiry(put.timestamp, put.ttl)
                    .is_some_and(|expiry| expiry < now)
                {
                    verified.expired += 1;
                } else if same.is_some() {
                    return Err(self.failure(row, put, "has another value in the table"));
                } else if newer >= self.family.versions as usize {
                    verified.superseded += 1;
                } else {
                    doubts.push((row, put));
                }
            }
        }
        Ok(doubts)
    }

    /// Fails unless each of one row's puts is behind a marker, or behind as many versions as the family keeps.
    async fn find_what_hides(&self, puts: &[Doubt<'_>]) -> Result<()> {
        let row = puts[0].0;
        let earliest = earliest(puts);
        let selection = Selection {
            time: earliest..i64::MAX,
            versions: i32::MAX as u32,
            ..Selection::family(self.name)
        };
        let mut scanner = self.table.scan(Scan {
            start: row.into(),
            stop: Bound::Included(row.into()),
            selection,
            raw: true,
        });
        let mut room = vec![self.family.versions; puts.len()];
        while let Some(cells) = scanner.next().await.map_err(cluster_error)? {
            for cell in cells.iter() {
                for ((_, put), room) in puts.iter().zip(&mut room) {
                    if cell.hides(&put.qualifier, put.timestamp) {
                        *room = 0;
                    } else if cell.kind == Kind::Put
                        && cell.qualifier == put.qualifier
                        && cell.timestamp > put.timestamp
                    {
                        *room = room.saturating_sub(1);
                    }
                }
            }
        }
        match puts.iter().zip(room).find(|&(_, room)| room > 0) {
            Some(((_, put), _)) => {
                Err(self.failure(row, put, "is missing: a Get does not find it"))
            }
            None => Ok(()),
        }
    }

    async fn check_markers(&self, markers: &[Doubt<'_>], verified: &mut Verified) -> Result<()> {
        let gets = markers.iter().map(|(row, marker)| {
            let qualifiers = Vec::from_iter(
                (marker.kind == Kind::DeleteColumn).then(|| marker.qualifier.clone()),
            );
            let selection = Selection {
                qualifiers,
                time: 0..marker.timestamp + 1,
                ..Selection::family(self.name)
            };
            Get {
                row: row.to_vec(),
                selection,
                limit: Some(1),
            }
        });
        for ((row, marker), reply) in markers.iter().zip(self.get(gets.collect()).await?) {
            if let Some(visible) = reply.first() {
                return Err(self.failure(
                    row,
                    marker,
                    &format!(
                        "is missing: it is a delete, and {} still shows",
                        private(visible)
                    ),
                ));
            }
        }
        verified.matched += markers.len() as u64;
        Ok(())
    }

    /// Walks the file and the table side by side, and leaves to [`Self::by_get`] whatever does not simply match.
    async fn by_scan(
        &self,
        location: Location,
        size: u64,
        contents: &Contents,
        verified: &mut Verified,
    ) -> Result<()> {
        let (sender, mut batches) = mpsc::channel(2);
        let reading = tokio::task::spawn_blocking(move || read_batches(&location, size, &sender));
        let scanner = self.table.scan(Scan {
            start: contents.first_row.clone(),
            stop: Bound::Included(contents.last_row.clone()),
            selection: Selection {
                versions: self.family.versions,
                ..Selection::family(self.name)
            },
            raw: false,
        });
        let mut cursor = Cursor {
            table: self.table,
            scanner: scanner.with_rows_per_reply(self.family.rows_per_reply()),
            cells: Cells::default(),
        };
        while let Some(mut rows) = batches.recv().await {
            for row in &mut rows {
                for cell in std::mem::take(&mut row.cells) {
                    if cell.kind == Kind::Put && cursor.advance_to(&row.key, &cell).await? {
                        verified.matched += 1;
                    } else {
                        row.cells.push(cell);
                    }
                }
            }
            self.by_get(&rows, verified).await?;
        }
        // The server closes a scanner that has reached its end.
        while cursor
            .scanner
            .next()
            .await
            .map_err(cluster_error)?
            .is_some()
        {}
        reading.await.map_err(Error::internal)?
    }

    async fn get(&self, gets: Vec<Get>) -> Result<Vec<Cells>> {
        let mut replies = Vec::with_capacity(gets.len());
        for batch in gets.chunks(ROWS_PER_BATCH) {
            // A file set's rows are on one server, unless regions have moved.
            let regions = self.table.regions().await.map_err(cluster_error)?;
            let pacer = self.table.pacer(regions.holding(&batch[0].row));
            pacer.look_up(batch.len()).await;
            replies.extend(self.table.get(batch).await.map_err(cluster_error)?);
        }
        Ok(replies)
    }

    fn failure(&self, row: &[u8], cell: &ExpectedCell, fault: &str) -> Error {
        let (row, qualifier) = (private(Escaped(row)), private(Escaped(&cell.qualifier)));
        let message = format!(
            "the cell {}:{qualifier} of the row {row} at {} {fault}",
            self.name, cell.timestamp
        );
        Error::new(Reason::VerificationFailed, message)
    }
}

/// A place in a scan.
struct Cursor<'a> {
    table: &'a PacedTable,
    scanner: Scanner<'a>,
    cells: Cells,
}

impl Cursor<'_> {
    /// Passes the cells before `put`, and says whether the next is that one.
    async fn advance_to(&mut self, row: &[u8], put: &ExpectedCell) -> Result<bool> {
        loop {
            let Some(Cell {
                row: found,
                qualifier,
                timestamp,
                value,
                ..
            }) = self.cells.first()
            else {
                match self.scanner.next().await.map_err(cluster_error)? {
                    Some(cells) => self.cells = cells,
                    None => return Ok(false),
                }
                let rows = self
                    .cells
                    .iter()
                    .dedup_by(|one, next| one.row == next.row)
                    .count();
                self.table
                    .scanned(self.scanner.region(), rows as u64, self.cells.size())
                    .await;
                continue;
            };
            match (found, qualifier, Reverse(timestamp)).cmp(&(
                row,
                &put.qualifier,
                Reverse(put.timestamp),
            )) {
                Ordering::Less => drop(self.cells.split_front(1)),
                order => return Ok(order.is_eq() && put.has_value(value)),
            }
        }
    }
}

/// Sends a file's cells. A wide row comes in several parts.
fn read_batches(
    location: &Location,
    size: u64,
    batches: &mpsc::Sender<Vec<ExpectedRow>>,
) -> Result<()> {
    let send = |rows| {
        batches
            .blocking_send(rows)
            .map_err(|_| Error::internal("the comparison has ended"))
    };
    let mut rows: Vec<ExpectedRow> = Vec::new();
    read_cells(location, size, |cell| {
        if rows
            .last()
            .is_none_or(|row| row.key != cell.row || row.is_full())
        {
            if rows.len() == ROWS_PER_BATCH {
                send(std::mem::take(&mut rows))?;
            }
            rows.push(ExpectedRow::new(cell.row));
        }
        rows.last_mut()
            .expect("a row was started")
            .cells
            .push(ExpectedCell::new(cell));
        Ok(())
    })?;
    send(rows)
}

fn earliest(puts: &[Doubt<'_>]) -> i64 {
    let times = puts.iter().map(|(_, put)| put.timestamp);
    times.min().unwrap_or_default()
}
