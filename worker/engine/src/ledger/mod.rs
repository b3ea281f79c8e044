//! What has been loaded into one table, by whichever BulkLoad of the namespace. It outlives them all, and holds no row.
//!
//! ```text
//! executions/<revision>.json   the whole ledger
//! deletes/<key>                the digests of what an execution deleted
//! puts/<key>                   those of its earliest rows, if they have write times of their own
//! ```

mod digest;
mod entry;
mod marks;
mod past;
mod reconcile;
mod revisions;
#[cfg(test)]
mod tests;

use bulkload_base::error::Result;
use bulkload_connector::sink::TableIdentity;
use bulkload_crds::protocol::Action;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::{
    digest::RowDigest,
    entry::{Deletes, Entry, Origin, Puts},
    marks::{MAX_DELETES, MAX_PUTS, MarkFile},
    past::Past,
    reconcile::{Changes, Reconciler, Span},
};
use crate::staging::Staging;

/// Older entries are folded into one, except the latest of each one-off.
const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub table: TableIdentity,
    pub revision: u64,
    /// When an execution last began to load.
    pub seen: DateTime<Utc>,
    /// In the order in which they began to load.
    pub entries: Vec<Entry>,
}

impl Ledger {
    /// Empty if the table has been made again or truncated since.
    pub async fn read(staging: &Staging, table: &TableIdentity) -> Result<Self> {
        Ok(Self::latest(&staging.ledger(&table.name))
            .await?
            .continued_by(table))
    }

    /// Enters an execution that is about to send files, or moves its entry up to the new revision.
    pub async fn begin(staging: &Staging, table: &TableIdentity, entry: &Entry) -> Result<()> {
        Self::update(&staging.ledger(&table.name), |ledger| {
            *ledger = std::mem::take(ledger).continued_by(table);
            ledger.enter(entry.clone(), Utc::now());
        })
        .await
    }

    pub async fn finish(staging: &Staging, table: &str, key: &str, is_outrun: bool) -> Result<()> {
        Self::update(&staging.ledger(table), |ledger| {
            for entry in ledger.entries.iter_mut().filter(|entry| entry.key == key) {
                entry.is_finished = true;
                entry.is_outrun |= is_outrun;
            }
        })
        .await
    }

    /// The finished executions that a request for `slot` may already have been met by. That is the BulkLoad's own
    /// latest. If it has none, as after a change of name, it is those of others that no load has followed.
    pub fn candidates(
        &self,
        bulk_load: &str,
        slot: Option<DateTime<Utc>>,
        request: &str,
    ) -> Vec<&Entry> {
        let own = self.entries.iter().rfind(|entry| {
            entry.slot == slot && entry.bulk_load == bulk_load && entry.action == Action::Load
        });
        let is_load = |entry: &Entry| entry.loads > 0 && (entry.slot == slot || entry.replaces);
        let latest = &self.entries[self.entries.iter().rposition(is_load).unwrap_or(0)..];
        let mut entries = own.map_or_else(|| latest.iter().collect(), |own| vec![own]);
        entries.retain(|entry| {
            (entry.slot, entry.action) == (slot, Action::Load)
                && entry.is_finished
                && entry.origin.request.starts_with(request)
        });
        entries
    }

    /// All entries but those that failed and were run again, which has repeated or withdrawn what they did.
    pub fn valid_entries(&self) -> impl Iterator<Item = &Entry> {
        let is_valid = |(at, entry): &(usize, &Entry)| {
            let is_rerun =
                |later: &Entry| (later.slot, &later.bulk_load) == (entry.slot, &entry.bulk_load);
            entry.is_finished
                || !self.entries[*at..]
                    .iter()
                    .any(|later| later.is_finished && is_rerun(later))
        };
        self.entries
            .iter()
            .enumerate()
            .filter(is_valid)
            .map(|(_, entry)| entry)
    }

    /// The finished `replace` that has overtaken one at `write_time`.
    pub fn later_replace(&self, write_time: DateTime<Utc>) -> Option<&Entry> {
        self.entries
            .iter()
            .rfind(|entry| entry.has_replaced() && entry.write_time > write_time)
    }

    /// The finished load of a whole table that has overtaken a `sync` of the input as of `time`.
    pub fn later_slot(&self, time: DateTime<Utc>) -> Option<&Entry> {
        let mut loads = self
            .entries
            .iter()
            .filter(|entry| entry.action == Action::Load || entry.slot.is_some());
        loads.rfind(|entry| entry.has_replaced() && entry.as_of() > time)
    }

    fn continued_by(self, table: &TableIdentity) -> Self {
        let is_same = self.revision > 0 && table.continues(Some(&self.table), self.seen);
        let made = if is_same {
            self.table.made.max(table.made)
        } else {
            table.made
        };
        let entries = if is_same { self.entries } else { Vec::new() };
        Self {
            table: TableIdentity {
                made,
                ..table.clone()
            },
            entries,
            ..self
        }
    }

    fn enter(&mut self, entry: Entry, now: DateTime<Utc>) {
        self.seen = now;
        match self.entries.iter_mut().find(|own| own.key == entry.key) {
            Some(own) => own.revision = self.revision,
            None => self.entries.push(Entry {
                revision: self.revision,
                ..entry
            }),
        }
        self.forget_oldest_deletes();
        self.fold_oldest_entries();
    }

    fn forget_oldest_deletes(&mut self) {
        let mut count = 0;
        for deletes in self
            .entries
            .iter_mut()
            .rev()
            .filter_map(|entry| entry.deletes.as_mut())
        {
            count += deletes.file.map_or(0, |file| file.count);
            deletes.file.take_if(|_| count > MAX_DELETES);
        }
    }

    /// The folded entry has no key. It spans all that its parts did, and so refuses all that they would have.
    fn fold_oldest_entries(&mut self) {
        while self.entries.len() > MAX_ENTRIES {
            let is_needed = |at: usize, entry: &Entry| {
                let is_later =
                    |later: &Entry| later.slot.is_none() && later.bulk_load == entry.bulk_load;
                entry.rows.is_some() && !self.entries[at + 1..].iter().any(is_later)
            };
            let mut oldest = self
                .entries
                .iter()
                .enumerate()
                .filter(|(at, entry)| !is_needed(*at, entry));
            let (first, second) = match (oldest.next(), oldest.next()) {
                (Some((first, _)), Some((second, _))) if second + 1 < self.entries.len() => {
                    (first, second)
                }
                _ => return,
            };
            let second = self.entries.remove(second);
            self.entries[first] = Entry::fold([&self.entries[first], &second]);
        }
    }
}
