//! A BulkLoad with no schedule: one run for each change of its data, and for each request.

use std::mem::take;

use bulkload_crds::{DropReason, Trigger, digest};

use super::decide::Draft;

impl Draft<'_> {
    /// Stands for what a one-off should have loaded.
    pub fn one_off_key(&self) -> String {
        let spec = &self.load.spec;
        digest(&format!(
            "{}/{}",
            spec.fingerprint(),
            spec.rerun_token.as_deref().unwrap_or_default()
        ))
    }

    /// Whether a one-off has yet to start the run that its spec or a person asks for.
    pub fn owes_one_off(&self) -> bool {
        self.handled.one_off != Some(self.one_off_key())
            || self
                .status
                .requests
                .iter()
                .any(|it| it.slot.is_none() && it.trigger.is_none())
    }

    pub fn advance_one_off(&mut self) {
        if let Some(due) = self.due_slot() {
            self.drop_slots(due, self.now, DropReason::ScheduleChanged, None);
        }
        self.status.next_schedule_time = None;
        self.status.next_backfill_time = None;
        (self.handled.schedule, self.handled.backfill) = (None, None);
        self.handled.rerun_token = self.load.spec.rerun_token.clone();

        let key = self.one_off_key();
        if self.handled.one_off.as_ref() != Some(&key) {
            // A run of an older spec can't be made again once it is deleted: its snapshot went with it.
            for record in take(&mut self.status.active) {
                match self.run_of(&record) {
                    Some(_) => self.status.active.push(record),
                    None => self.handled.one_off = None,
                }
            }
        }
        if self.owes_one_off() && self.may_start() && self.dependencies_are_met(self.now) {
            let manual = self
                .status
                .requests
                .iter()
                .position(|request| request.slot.is_none() && request.trigger.is_none());
            // A manual run's request extends the spec's, so its receipt also satisfies a rebuilt cluster.
            let (trigger, request) = match manual.map(|index| self.status.requests.remove(index)) {
                Some(manual) => (Trigger::Rerun, format!("{key}/{}/", manual.token)),
                None => (Trigger::Spec, format!("{key}/")),
            };
            self.handled.one_off = Some(key);
            self.status
                .failed
                .retain(|failed| failed.run.slot.is_some());
            self.start(trigger, None, request);
        }
        self.start_retry();
        self.start_requested_slot();
    }
}
