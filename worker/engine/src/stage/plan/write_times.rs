//! The write time of each table, from what the ledgers list.

use bulkload_connector::sink::PlannedTable;
use bulkload_crds::protocol::Action;
use chrono::{DateTime, SubsecRound, Utc};

use crate::{
    ledger::{Entry, Ledger},
    staging::{Execution, TICK},
};

/// Moves the execution's write time and its tables' past the entries that they must follow. A `writeTime` stays.
pub fn follow_ledgers(
    action: Action,
    execution: &mut Execution,
    tables: &mut [PlannedTable],
    ledgers: &[Option<Ledger>],
) {
    let entries = ledgers.iter().flatten().flat_map(|ledger| &ledger.entries);
    execution.write_time = after_own_slot(execution, entries);

    // One time for them all, so that their versions have one name.
    let forward = tables
        .iter()
        .zip(ledgers)
        .filter(|(table, _)| table.is_forward());
    let entries = forward
        .flat_map(|(_, ledger)| ledger)
        .flat_map(|ledger| &ledger.entries);
    let forward_time = after_everything(action, execution, entries.collect());

    for (table, ledger) in tables.iter_mut().zip(ledgers) {
        table.write_time = match (table.spec.write_time, ledger) {
            (Some(fixed), _) => fixed,
            _ if table.is_forward() => forward_time,
            (_, Some(ledger)) => after_earlier_input(execution, &ledger.entries),
            (_, None) => execution.write_time,
        };
    }
}

/// An execution writes later than the other loads of its slot, under whatever name those ran.
fn after_own_slot<'a>(
    execution: &Execution,
    entries: impl Iterator<Item = &'a Entry>,
) -> DateTime<Utc> {
    entries
        .filter(|entry| entry.slot == execution.slot && !entry.is_forward())
        .map(|entry| entry.write_time + TICK)
        .fold(execution.write_time, Ord::max)
}

/// A sync, a rollback or a repair writes later than all that its tables' ledgers list.
fn after_everything(action: Action, execution: &Execution, entries: Vec<&Entry>) -> DateTime<Utc> {
    let earliest = match action {
        Action::Repair => execution.write_time.max(execution.started),
        // The first release's executions are in no ledger.
        _ if entries.is_empty() => execution.write_time,
        // An execution that loaded nothing does not move a version's name off its slot.
        _ => execution.as_of().trunc_subsecs(3),
    };
    entries
        .iter()
        .map(|entry| entry.latest_write(execution.started) + TICK)
        .fold(earliest, Ord::max)
}

/// Any other load writes at the execution's time, unless a repair or a sync of earlier input has written later than
/// that. The load then follows it, if it can do so and stay below the later slots.
fn after_earlier_input(execution: &Execution, entries: &[Entry]) -> DateTime<Utc> {
    let own = execution.write_time;
    let (earlier, later): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| entry.as_of() <= execution.as_of());
    let following = earlier
        .iter()
        .map(|entry| entry.write_time + TICK)
        .fold(own, Ord::max);
    let is_late = earlier
        .iter()
        .any(|entry| entry.is_forward() && entry.write_time >= own);
    if is_late && later.iter().all(|entry| entry.write_time > following) {
        following
    } else {
        own
    }
}
