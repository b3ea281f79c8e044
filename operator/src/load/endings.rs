//! What follows the end of a run: its entry in the history, and its retry.

use std::mem::take;

use bulkload_crds::{
    BulkLoadRun, BulkLoadRunStatus, DropReason, EndedRun, FailedRun, Phase, RunRecord, Trigger,
};
use chrono::TimeDelta;

use super::decide::{Draft, MAX_LISTED, has_ended};
use crate::{
    conditions::{Health, Notice, OVERTAKEN, clipped},
    from_kubernetes, show,
};

const DEFAULT_RETRIES: u32 = 3;
const MAX_HISTORY: usize = 30;
const MAX_FAILURE_BYTES: usize = 1_500;

/// Before a new try, after that many earlier ones: 15 seconds, 1, 4 and 16 minutes, and then an hour.
pub fn pause(earlier: u32) -> TimeDelta {
    TimeDelta::seconds(15 * 4_i64.pow(earlier.min(4))).min(TimeDelta::hours(1))
}

impl Draft<'_> {
    pub fn record_ended_runs(&mut self) {
        for record in take(&mut self.status.active) {
            let ended = self
                .run_of(&record)
                .filter(|run| has_ended(run))
                .and_then(|run| {
                    let status = run
                        .status
                        .as_ref()
                        .filter(|status| status.retries == record.retries)?;
                    Some((run, status, Health::of(&status.conditions)?))
                });
            let Some((run, status, health)) = ended else {
                self.status.active.push(record);
                continue;
            };
            self.add_to_history(&record, run, status, &health);
            if status.phase == Some(Phase::Succeeded) {
                self.record_success(&record, status, &health);
            } else {
                self.record_failure(record, health, status.transient);
            }
        }
    }

    fn add_to_history(
        &mut self,
        record: &RunRecord,
        run: &BulkLoadRun,
        status: &BulkLoadRunStatus,
        health: &Health,
    ) {
        let totals = status.progress.totals.clone().unwrap_or_default();
        let completion_time = status.completion_time.unwrap_or(self.now);
        let created = run
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(completion_time, from_kubernetes);
        let history = &mut self.status.history;
        history.retain(|earlier| earlier.number != record.number);
        history.push(EndedRun {
            name: record.name.clone(),
            number: record.number,
            trigger: record.trigger,
            slot: record.slot,
            retries: record.retries,
            succeeded: status.phase == Some(Phase::Succeeded),
            reason: health.reason.clone(),
            rows: totals.written,
            bytes: totals.file_bytes,
            rejected: totals.rejected,
            seconds: (completion_time - created).num_seconds(),
            completion_time,
        });
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
    }

    fn record_success(&mut self, record: &RunRecord, run: &BulkLoadRunStatus, health: &Health) {
        let reason = if health.reason == OVERTAKEN {
            "RunOvertaken"
        } else {
            "RunSucceeded"
        };
        self.notices.push(Notice::normal(
            reason,
            format!("{}: {}", record.name, health.message),
        ));
        self.forget_failures_like(record);
        if !run.versions.is_empty() {
            self.status.versions = run.versions.clone();
        }
        if !record.trigger.loads_slot() || self.is_partial(record) {
            return;
        }
        self.status.last_finished_run = Some(record.name.clone());
        self.status.last_successful_time = run.completion_time;
        self.status.last_loaded_slot = self.status.last_loaded_slot.max(record.slot);
        if let Some(slot) = record.slot {
            self.undrop(slot);
        }
        self.repeat_failed_check();
    }

    /// A repair leaves a `files` target as it is, so the slot may still be owed.
    fn is_partial(&self, record: &RunRecord) -> bool {
        record.trigger == Trigger::Repair
            && self
                .load
                .spec
                .targets
                .iter()
                .any(|target| target.files.is_some())
    }

    fn forget_failures_like(&mut self, record: &RunRecord) {
        let is_partial = self.is_partial(record);
        self.status.failed.retain(|it| {
            !it.run.does_same_as(record) || is_partial && it.run.trigger != Trigger::Repair
        });
    }

    pub fn record_failure(&mut self, run: RunRecord, health: Health, transient: bool) {
        let limit = self.load.spec.retry.limit.unwrap_or(DEFAULT_RETRIES);
        let is_owed = run.trigger.writes();
        let is_retried = is_owed && transient && !run.cancelled && run.automatic_retries < limit;
        let retry_time = is_retried.then(|| self.now + pause(run.automatic_retries));
        let next = retry_time
            .map(|time| format!(", and is retried at {}", show(time)))
            .unwrap_or_default();
        self.notices.push(Notice::warning(
            "RunFailed",
            format!("{} failed{next}: {}", run.name, health.message),
        ));

        if !is_owed {
            return;
        }
        if run.trigger.loads_slot() {
            self.status.last_finished_run = Some(run.name.clone());
        }
        self.forget_failures_like(&run);
        self.status.failed.push(FailedRun {
            run,
            reason: health.reason,
            message: clipped(&health.message, MAX_FAILURE_BYTES),
            retry_requested: false,
            retry_time,
        });
        if self.status.failed.len() > MAX_LISTED
            && let Some(oldest) = self
                .status
                .failed
                .iter()
                .position(|failed| failed.run.slot.is_some())
            && let Some(slot) = self.status.failed.remove(oldest).run.slot
        {
            self.drop_slot(slot, DropReason::Failed);
        }
    }

    /// A retry that a person asks for earns the run its automatic ones anew.
    pub fn start_retry(&mut self) {
        let due = (0..self.status.failed.len()).find(|&index| {
            let FailedRun {
                retry_requested,
                retry_time,
                ..
            } = self.status.failed[index];
            !self.is_held(self.status.failed[index].run.trigger)
                && (retry_requested || retry_time.is_some_and(|time| self.has_come(time)))
        });
        if let Some(index) = due.filter(|_| self.is_idle()) {
            let FailedRun {
                run: mut record,
                retry_requested,
                ..
            } = self.status.failed.remove(index);
            record.retries += 1;
            record.automatic_retries = if retry_requested {
                0
            } else {
                record.automatic_retries + 1
            };
            self.notices.push(Notice::normal(
                "RunRetried",
                format!("retrying {}", record.name),
            ));
            self.activate(record);
        }
    }
}
