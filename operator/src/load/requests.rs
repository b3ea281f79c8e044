//! What people ask for by annotation. Each request moves into status at once, so that the next may take its place.

use std::mem::take;

use bulkload_crds::{DropReason, RunRequest, Trigger, digest};
use chrono::SubsecRound;
use kube::ResourceExt;

use super::decide::Draft;
use crate::{
    Time,
    conditions::{CANCELLED, Health, Notice, State},
    names::{self, subject},
};

const MAX_REQUESTS: usize = 100;

impl Draft<'_> {
    pub fn take_requests(&mut self) {
        let load = self.load;
        let new = |annotation, handled: &mut Option<String>| {
            let value = load.annotations().get(annotation)?;
            (handled.replace(value.clone()).as_ref() != Some(value)).then_some(value.as_str())
        };
        if let Some(request) = new(names::CANCEL, &mut self.handled.cancel) {
            self.cancel(subject(request));
        }
        if let Some(request) = new(names::WAIVE, &mut self.handled.waive) {
            match subject(request)
                .map(|slot| load.spec.parse_slot(slot))
                .transpose()
            {
                Ok(slot) => self.waive(slot),
                Err(error) => self.notices.push(Notice::warning(
                    "RequestRefused",
                    format!("{}: {error}", names::WAIVE),
                )),
            }
        }
        if let Some(request) = new(names::RETRY, &mut self.handled.retry) {
            let (ignores_expect, run) = names::strip_word(request, names::RETRY_WORD);
            self.queue_retries(run, ignores_expect);
        }
        if let Some(request) = new(names::RUN, &mut self.handled.run) {
            let worded = names::RUN_WORDS.into_iter().find_map(|(word, trigger)| {
                let (has_word, slot) = names::strip_word(request, word);
                has_word.then_some((Some(trigger), slot))
            });
            let (trigger, slot) = worded.unwrap_or((None, subject(request)));
            // Any other value with an `@`, such as an address, is only a token.
            let slot = slot.and_then(|slot| load.spec.parse_slot(slot).ok());
            self.queue_run(trigger, slot.map(|slot| slot.trunc_subsecs(0)), request);
        }
    }

    pub fn queue_run(&mut self, trigger: Option<Trigger>, slot: Option<Time>, token: &str) {
        let requests = &mut self.status.requests;
        if requests.len() >= MAX_REQUESTS {
            self.notices.push(Notice::warning(
                "RequestRefused",
                format!("{MAX_REQUESTS} runs are waiting already"),
            ));
        } else if requests
            .iter()
            .all(|waiting| (waiting.trigger, waiting.slot) != (trigger, slot))
        {
            requests.push(RunRequest {
                slot,
                token: digest(token),
                trigger,
            });
        }
    }

    fn latest_slot(&self) -> Option<Time> {
        Some(self.calendar?.latest(&self.status, self.now))
    }

    /// Starts the oldest diff or repair that may start.
    pub fn start_comparison(&mut self) {
        for index in 0..self.status.requests.len() {
            if let Some(trigger) = self.status.requests[index].trigger
                && self.may_start_as(trigger)
            {
                let RunRequest { slot, token, .. } = self.status.requests.remove(index);
                let slot = slot.or(self.latest_slot());
                return self.start(
                    trigger,
                    slot,
                    format!("compare-{token}-{}/", self.status.run_count),
                );
            }
        }
    }

    /// Starts the oldest request for a slot whose dependencies are met.
    pub fn start_requested_slot(&mut self) {
        for index in 0..self.status.requests.len() {
            if let Some(slot) = self.status.requests[index]
                .slot
                .or_else(|| self.latest_slot())
                && self.status.requests[index].trigger.is_none()
                && self.may_start()
                && self.dependencies_are_met(slot)
            {
                // With the run's number, a token that returns to an earlier value still loads again.
                let request = format!(
                    "{}/{}",
                    self.status.requests.remove(index).token,
                    self.status.run_count
                );
                return self.start(
                    Trigger::Rerun,
                    Some(slot),
                    format!("rerun-{}/", digest(&request)),
                );
            }
        }
    }

    fn queue_retries(&mut self, only: Option<&str>, ignores_expect: bool) {
        for failed in &mut self.status.failed {
            // A newer run of the slot is under way, and the old one would undo it.
            let superseded = self
                .status
                .active
                .iter()
                .any(|active| active.does_same_as(&failed.run));
            if !superseded && only.is_none_or(|name| name == failed.run.name) {
                (failed.retry_requested, failed.run.ignores_expect) = (true, ignores_expect);
            }
        }
        self.repeat_failed_check();
    }

    fn cancel(&mut self, only: Option<&str>) {
        let is_meant = |name: &str| only.is_none_or(|only| only == name);
        for failed in self
            .status
            .failed
            .iter_mut()
            .filter(|failed| is_meant(&failed.run.name))
        {
            (failed.retry_requested, failed.retry_time) = (false, None);
        }
        self.status.requests.retain(|_| only.is_some());
        for mut record in take(&mut self.status.active) {
            record.cancelled |= is_meant(&record.name);
            if record.cancelled && self.run_of(&record).is_none() {
                let message =
                    "it was cancelled before its BulkLoadRun was made, or after that was deleted";
                self.record_failure(
                    record,
                    Health::new(State::Stalled, CANCELLED, message),
                    false,
                );
            } else {
                self.status.active.push(record);
            }
        }
    }

    fn waive(&mut self, only: Option<Time>) {
        let is_meant = |slot: &Time| only.is_none_or(|only| only == *slot);
        let mut slots: Vec<_> = self
            .status
            .failed
            .iter()
            .filter_map(|failed| failed.run.slot)
            .filter(is_meant)
            .collect();
        self.status
            .failed
            .retain(|failed| !failed.run.slot.as_ref().is_some_and(is_meant));
        for range in self
            .status
            .dropped
            .iter_mut()
            .filter(|range| range.is_missing())
        {
            match only {
                None => range.reason = DropReason::Waived,
                Some(slot) if range.contains(slot) => slots = vec![slot],
                Some(_) => {}
            }
        }
        for slot in slots {
            self.undrop(slot);
            self.drop_slot(slot, DropReason::Waived);
        }
    }
}
