//! Compares a run's rows with a *baseline*, which is the live table or its last version, and sends what differs.
//!
//! `replace`, `sync`, rollback, `diff` and its repair are all this one merge. A row that is gone or has changed gets a
//! *sweep*: a delete as of one tick before the run's write time. That reaches the table in the same file as the cells
//! that take its place, so a kept row is never missing, and what is written later outlives it.

mod difference;
mod spool;
mod walk;

use bulkload_connector::sink::Detail;
use bulkload_crds::{Mode, protocol::Action};
use serde::{Deserialize, Serialize};

pub use self::{
    difference::{Difference, SHOWN_DIFFERENCES},
    walk::{Walk, live_states},
};

/// How one table's rows are compared.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub detail: Detail,
    pub sends: Sends,
    /// Whether the table may have columns that are not the SELECT's, and are left out of it.
    pub is_partial: bool,
    /// Whether the rows that the SELECT lacks stay.
    pub keeps_others: bool,
    /// Whether the last version may stand for the live table.
    pub reads_version: bool,
    pub writes_version: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sends {
    Everything,
    Differences,
    Nothing,
}

impl Comparison {
    pub fn of(action: Action, mode: Mode) -> Option<Self> {
        let (detail, sends) = match (action, mode) {
            (Action::Load, Mode::Upsert) => return None,
            (Action::Load, Mode::Replace) => (Detail::Keys, Sends::Everything),
            (Action::Diff, _) => (Detail::Shown, Sends::Nothing),
            (Action::DryRun, _) => (Detail::Values, Sends::Nothing),
            _ => (Detail::Values, Sends::Differences),
        };
        Some(Self {
            detail,
            sends,
            is_partial: mode == Mode::Upsert,
            keeps_others: mode == Mode::Upsert && action == Action::DryRun,
            reads_version: mode == Mode::Sync && !matches!(action, Action::Diff | Action::Repair),
            writes_version: mode == Mode::Sync && matches!(action, Action::Load | Action::Repair),
        })
    }
}

/// Rows, by what the run does to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Those of the baseline.
    #[serde(rename = "standing")]
    pub existing: u64,
    pub added: u64,
    pub changed: u64,
    pub deleted: u64,
    pub unchanged: u64,
    /// Those with a write that is later than the run.
    pub newer: u64,
    /// Those of them that differ, and so will go on differing.
    pub outrun: u64,
}

impl Tally {
    /// The rows that the run's records leave.
    pub fn rows(&self) -> u64 {
        self.added + self.changed + self.unchanged
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.existing += other.existing;
        self.added += other.added;
        self.changed += other.changed;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.newer += other.newer;
        self.outrun += other.outrun;
    }
}
