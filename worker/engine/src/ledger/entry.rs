//! What a ledger knows of one execution.

use bulkload_crds::protocol::Action;
use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::{MarkFile, Span};

/// One execution. It is entered before its first file is sent, because a part of it may arrive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    pub key: String,
    pub bulk_load: String,
    pub slot: Option<DateTime<Utc>>,
    pub started: DateTime<Utc>,
    pub write_time: DateTime<Utc>,
    pub origin: Origin,
    /// The revision at which it last began to load.
    pub revision: u64,
    pub is_finished: bool,
    pub replaces: bool,
    /// A digest of its rows, for a one-off of the operator's.
    pub rows: Option<String>,
    /// Its rows' write times.
    pub span: Option<Span>,
    /// How many loads at those times it stands for. One that repeats the load before it stands for none.
    pub loads: u32,
    pub deletes: Option<Deletes>,
    pub puts: Option<Puts>,
    /// Whether it left out bad records. Which those are depends on the other tables' SELECTs too.
    pub has_rejects: bool,
    pub action: Action,
    /// How many rows it gave, for `previous_rows`.
    pub row_count: Option<u64>,
    /// Whether its SELECT gave TTLs.
    pub has_ttls: bool,
    /// The key of the version that it loads.
    pub version: Option<String>,
    /// Whether later writes are known to keep the table from being as that version says.
    pub is_outrun: bool,
}

/// Why a table is loaded, and from what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The tokens that asked for it. A request is met by any that starts with it.
    pub request: String,
    /// A digest of the fields that make the table's rows.
    pub spec: String,
    /// A digest of the SELECTs of all tables.
    pub selects: String,
    /// A digest of the input's listing. A live source has none.
    pub input: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deletes {
    /// The write time of the latest, in microseconds.
    pub latest: i64,
    /// Absent if the ledger knows only that there were some.
    pub file: Option<MarkFile>,
    /// [`bulkload_connector::sink::TableIdentity::grace_seconds`] when they were loaded.
    pub grace_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Puts {
    /// The write time of the latest that is listed.
    pub latest: i64,
    pub file: MarkFile,
    pub has_order: bool,
}

impl Entry {
    /// The time that its input is of.
    pub fn as_of(&self) -> DateTime<Utc> {
        self.slot.unwrap_or(self.started)
    }

    /// Whether it has decided all of the table's rows.
    pub fn has_replaced(&self) -> bool {
        self.replaces && self.is_finished
    }

    /// Whether the two may have written at one time.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.span
            .zip(other.span)
            .is_some_and(|(own, other)| own.overlaps(&other))
    }

    /// Whether it writes later than all before it, whatever its slot, and sends only differences.
    pub fn is_forward(&self) -> bool {
        self.version.is_some() || self.action == Action::Repair
    }

    /// In whole milliseconds. Rows with times of their own after `now` are not followed there.
    pub fn latest_write(&self, now: DateTime<Utc>) -> DateTime<Utc> {
        let last = self
            .span
            .and_then(|span| DateTime::from_timestamp_micros(span.last));
        self.write_time
            .max(last.unwrap_or_default().min(now).trunc_subsecs(3))
    }

    /// Below the ledger's folder.
    pub fn deletes_path(&self) -> String {
        format!("deletes/{}", self.key)
    }

    pub fn puts_path(&self) -> String {
        format!("puts/{}", self.key)
    }

    pub(super) fn has_same_rows_as(&self, other: &Self) -> bool {
        let (one, two) = (&self.origin, &other.origin);
        self.slot == other.slot
            && one.spec == two.spec
            && one.input.is_some()
            && one.input == two.input
    }

    pub(super) fn fold(parts: [&Self; 2]) -> Self {
        let [one, other] = parts;
        let replaces = parts.iter().filter(|part| part.has_replaced());
        let replaced = replaces.map(|part| part.write_time).max();
        let deletes = parts
            .iter()
            .filter_map(|part| part.deletes)
            .max_by_key(|deletes| deletes.latest);
        Self {
            bulk_load: "earlier loads".into(),
            started: one.started.min(other.started),
            write_time: replaced.unwrap_or_default(),
            revision: one.revision.max(other.revision),
            is_finished: true,
            replaces: replaced.is_some(),
            span: Span::union(one.span, other.span).map(|span| Span {
                is_fine: false,
                ..span
            }),
            loads: if one.overlaps(other) {
                one.loads + other.loads
            } else {
                one.loads.max(other.loads)
            },
            deletes: deletes.map(|deletes| Deletes {
                file: None,
                ..deletes
            }),
            ..Self::default()
        }
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.slot {
            _ if self.key.is_empty() => out.write_str(&self.bulk_load),
            _ if self.action.is_rollback() => {
                write!(out, "{}'s rollback of {:?}", self.bulk_load, self.started)
            }
            _ if self.action == Action::Repair => {
                write!(out, "{}'s repair of {:?}", self.bulk_load, self.started)
            }
            Some(slot) => write!(out, "{}'s slot {slot:?}", self.bulk_load),
            None => write!(out, "{}'s run of {:?}", self.bulk_load, self.started),
        }
    }
}
