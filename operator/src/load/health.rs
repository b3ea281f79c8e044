//! A BulkLoad's conditions. A one-off is Ready once it is loaded; a schedule, while its spec holds and no slot is
//! missing.

use bulkload_crds::{FailedRun, RunRecord, Trigger};

use super::decide::Draft;
use crate::{
    conditions::{Health, OVERTAKEN, POD_PENDING, State},
    show,
};

const WAITING_FOR_DEPENDENCY: &str = "WaitingForDependency";

pub fn stalled_by(failed: &FailedRun) -> Health {
    let message = format!("{}: {}", failed.run.name, failed.message);
    Health::new(State::Stalled, &failed.reason, message)
}

impl Draft<'_> {
    pub fn health(&self) -> Health {
        let (status, is_one_off) = (&self.status, self.calendar.is_none());
        let (check, running) = (self.check_health(), self.running());
        if let Some(failed) = check.clone().filter(|check| check.state == State::Stalled) {
            return failed;
        }
        if self.load.spec.rollback_to.is_some() {
            return self
                .rollback_health()
                .or(running)
                .unwrap_or_else(|| self.waiting());
        }
        // Work that someone asked for is awaited like a one-off. The schedule's own runs are routine.
        let is_requested = |record: &RunRecord| {
            is_one_off || record.trigger != Trigger::Schedule || record.retries > 0
        };
        let requested = status.active.iter().any(is_requested)
            || status.next_backfill_time.is_some()
            || !status.requests.is_empty()
            || status.failed.iter().any(FailedRun::awaits_retry)
            || is_one_off && self.owes_one_off();
        if requested {
            return running.unwrap_or_else(|| self.waiting());
        }
        let pending = running
            .clone()
            .filter(|health| health.reason == POD_PENDING);
        let blocked = || {
            self.wait
                .as_ref()
                .filter(|wait| !wait.is_routine)
                .map(|_| self.waiting())
        };
        let trouble = pending
            .or_else(|| self.failure())
            .or(check.filter(|_| !self.load.spec.suspend))
            .or_else(blocked);
        trouble.unwrap_or_else(|| {
            if is_one_off {
                self.loaded()
            } else {
                self.on_schedule(running)
            }
        })
    }

    fn loaded(&self) -> Health {
        let run = self.status.last_finished_run.as_deref().unwrap_or_default();
        match self
            .status
            .history
            .iter()
            .rfind(|ended| ended.trigger.loads_slot())
            .filter(|ended| ended.reason == OVERTAKEN)
        {
            Some(_) => Health::new(
                State::Ready,
                OVERTAKEN,
                format!("later writes hide all of {run}"),
            ),
            None => Health::new(State::Ready, "Loaded", format!("{run} succeeded")),
        }
    }

    fn on_schedule(&self, running: Option<Health>) -> Health {
        let (reason, message) = match (running, &self.wait, self.status.next_schedule_time) {
            (Some(health), ..) => {
                return Health {
                    state: State::Ready,
                    ..health
                };
            }
            _ if self.load.spec.suspend => (
                "Suspended",
                "no run starts while spec.suspend is true".into(),
            ),
            (_, Some(wait), _) => (WAITING_FOR_DEPENDENCY, wait.message.clone()),
            (.., Some(slot)) => ("Scheduled", format!("the next slot is {}", show(slot))),
            _ => ("Scheduled", "no slot starts unless it is asked for".into()),
        };
        Health::new(State::Ready, reason, message)
    }

    /// The last run's failure, or else the slots that are missing.
    fn failure(&self) -> Option<Health> {
        let status = &self.status;
        let stalls = |failed: &&FailedRun| match failed.run.slot {
            Some(_) => Some(&failed.run.name) == status.last_finished_run.as_ref(),
            None => self.calendar.is_none(),
        };
        if let Some(failed) = status.failed.iter().find(stalls) {
            return Some(stalled_by(failed));
        }
        let ranges = status.dropped.iter().filter(|range| range.is_missing());
        let ranges = ranges.map(|range| format!("{} to {}", show(range.from), show(range.to)));
        let failed = status
            .failed
            .iter()
            .filter_map(|it| Some(format!("{} ({})", show(it.run.slot?), it.reason)));
        let missing = ranges.chain(failed).collect::<Vec<_>>().join(", ");
        let message =
            format!("these slots are not loaded; retry, backfill or waive them: {missing}");
        (!missing.is_empty()).then(|| Health::new(State::Stalled, "SlotsMissing", message))
    }

    /// What the latest active run says of itself.
    fn running(&self) -> Option<Health> {
        let (record, run) = self
            .status
            .active
            .iter()
            .rev()
            .find_map(|record| Some((record, self.run_of(record)?)))?;
        let health = run
            .status
            .as_ref()
            .and_then(|status| Health::of(&status.conditions));
        let health = health.filter(|health| health.state == State::Reconciling);
        let (reason, message) = health.map_or(("Running".into(), "starting".into()), |run| {
            (run.reason, run.message)
        });
        Some(Health::new(
            State::Reconciling,
            reason,
            format!("{}: {message}", record.name),
        ))
    }

    fn waiting(&self) -> Health {
        let retried = self
            .status
            .failed
            .iter()
            .filter_map(|failed| Some((failed.retry_time?, failed)));
        let (reason, message) = match (&self.wait, retried.min_by_key(|(time, _)| *time)) {
            _ if self.load.spec.suspend => {
                return Health::new(
                    State::Suspended,
                    "Suspended",
                    "a run is waiting for spec.suspend to be false",
                );
            }
            (_, Some((time, failed))) => {
                let (name, time) = (&failed.run.name, show(time));
                let cause = format!("{}: {}", failed.reason, failed.message);
                (
                    "Retrying",
                    format!("{name} is retried at {time}, after {cause}"),
                )
            }
            (Some(wait), _) => (WAITING_FOR_DEPENDENCY, wait.message.clone()),
            _ => ("Running", "a run is about to start".into()),
        };
        Health::new(State::Reconciling, reason, message)
    }
}
