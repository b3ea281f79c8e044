//! An edit takes the place of a run that has touched no table and is waiting, since it may be what
//! the run needs.

use std::mem::take;

use bulkload_crds::{
    RunRecord, Trigger,
    protocol::{PARTIALLY_LOADED, Stage},
};
use chrono::TimeDelta;

use super::decide::Draft;
use crate::conditions::{Notice, POD_PENDING, QUEUED, WAITING_FOR_WINDOW, has_reason};

/// A plan that takes longer is waiting for something, such as a marker.
const PLAN_PATIENCE: TimeDelta = TimeDelta::minutes(1);

impl Draft<'_> {
    pub fn replace_stuck_runs(&mut self) {
        if self.load.spec.suspend {
            return;
        }
        for mut record in take(&mut self.status.active) {
            if record.revision.is_empty() {
                record.revision = self.revision.clone();
            }
            if record.revision != self.revision
                && !record.cancelled
                && !self.is_held(record.trigger)
                && self.is_stuck(&record)
                && self.may_replace(&record)
            {
                self.replace(record);
            } else {
                self.status.active.push(record);
            }
        }
        let mut failed = self.status.failed.iter();
        let outdated = failed.position(|it| {
            it.retry_time.is_some()
                && !self.is_held(it.run.trigger)
                && it.reason != PARTIALLY_LOADED
                && it.run.revision != self.revision
        });
        if let Some(index) = outdated.filter(|&index| {
            self.is_idle() && self.may_replace(&self.status.failed[index].run.clone())
        }) {
            let failed = self.status.failed.remove(index);
            self.replace(failed.run);
        }
    }

    /// The edit may have brought a dependency.
    fn may_replace(&mut self, record: &RunRecord) -> bool {
        !record.trigger.loads_slot() || self.dependencies_are_met(record.slot.unwrap_or(self.now))
    }

    fn is_stuck(&mut self, record: &RunRecord) -> bool {
        let Some(status) = self.run_of(record).and_then(|run| run.status.as_ref()) else {
            return false;
        };
        let planning_since = status
            .start_time
            .filter(|_| status.progress.stage == Some(Stage::Plan));
        let is_waiting = [POD_PENDING, QUEUED, WAITING_FOR_WINDOW]
            .iter()
            .any(|reason| has_reason(&status.conditions, reason))
            || planning_since.is_some_and(|since| self.has_come(since + PLAN_PATIENCE));
        is_waiting && status.retries == record.retries && !self.may_have_loaded(record)
    }

    pub fn may_have_loaded(&self, record: &RunRecord) -> bool {
        self.run_of(record)
            .and_then(|run| run.status.as_ref())
            .is_some_and(|status| {
                let awaits_window = has_reason(&status.conditions, WAITING_FOR_WINDOW);
                status.partially_loaded
                    || status.progress.stage >= Some(Stage::Load) && !awaits_window
            })
    }

    fn replace(
        &mut self,
        RunRecord {
            name,
            trigger,
            slot,
            mut request,
            ..
        }: RunRecord,
    ) {
        self.notices.push(Notice::normal(
            "RunReplaced",
            format!("{name} was waiting, and the spec has changed"),
        ));
        if trigger == Trigger::Rollback {
            self.handled.rollback_to = None;
            return;
        }
        if slot.is_none() && !trigger.compares() {
            // A schedule that was a one-off owes no such run.
            if self.calendar.is_some() {
                return;
            }
            let key = self.one_off_key();
            request = format!("{key}/{}", request.split_once('/').unwrap_or_default().1);
            self.handled.one_off = Some(key);
        }
        self.start(trigger, slot, request);
    }
}
