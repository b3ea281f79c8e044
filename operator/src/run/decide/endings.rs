//! How a run ends: in success, in failure, or because someone cancelled it.

use bulkload_crds::{
    Cancellation, Phase, Trigger,
    protocol::{PARTIALLY_LOADED, Stage, Totals},
};
use chrono::TimeDelta;

use super::{Decision, POD_NOT_STARTED, POLL, Progression, Step, stages::rate};
use crate::{
    conditions::{CANCELLED, DIFFERENT, Health, Notice, OVERTAKEN, ROLLED_BACK, State},
    run::observe::{Observed, WORKER_FAILED},
};

/// The failures that need no person: what caused them may have gone by the next try.
const TRANSIENT: [&str; 7] = [
    "Unavailable",
    "Unreachable",
    "CorruptStaging",
    "TableChanged",
    "LoadFailed",
    WORKER_FAILED,
    POD_NOT_STARTED,
];
/// How long a cancellation waits for pods to stop, and then for the tally.
const CANCEL_PATIENCE: TimeDelta = TimeDelta::minutes(1);

impl Progression<'_> {
    pub fn succeed(mut self, overtaken: bool, already_loaded: bool) -> Decision {
        let Totals {
            read,
            rejected,
            written,
            added,
            changed,
            deleted,
            unchanged,
            superseded,
            input_bytes,
            ..
        } = self.status.progress.totals.clone().unwrap_or_default();
        let mut counts = format!("read {read} records, rejected {rejected}, wrote {written} rows");
        let fates =
            format!("{added} added, {changed} changed, {deleted} deleted, {unchanged} unchanged");
        if changed + unchanged > 0 {
            counts += &format!(": {fates}");
        }
        if superseded > 0 {
            counts += &format!("; later writes hide {superseded} cells");
        }
        let differences = format!(
            "{added} rows are missing, {deleted} extra, {changed} different, {unchanged} the same"
        );
        let (reason, message) = match self.run.spec.trigger {
            Trigger::Diff if added + changed + deleted > 0 => (DIFFERENT, differences),
            Trigger::Diff => ("Same", differences),
            _ if overtaken => (
                OVERTAKEN,
                "later writes overtook the run, so nothing of it shows in the tables".into(),
            ),
            Trigger::Rollback => (ROLLED_BACK, format!("rows: {fates}")),
            _ if already_loaded => (
                "AlreadyLoaded",
                "an earlier run loaded these rows, so this one loaded nothing".into(),
            ),
            _ if self.stage() == Stage::Plan => (
                "AlreadyLoaded",
                format!("staging has the receipt of a run that {counts}"),
            ),
            _ => {
                let started = self.status.start_time.filter(|_| self.status.retries == 0);
                let seconds = started.map(|started| (self.now - started).as_seconds_f64().max(1.0));
                self.status.progress.rate =
                    seconds.map(|seconds| rate(input_bytes as f64, seconds));
                ("Loaded", counts)
            }
        };
        self.end(
            Phase::Succeeded,
            Health::new(State::Ready, reason, message),
            None,
        )
    }

    /// Stops the pods and, if they may have touched a table, asks staging what they loaded.
    pub fn cancel(mut self, observed: Observed) -> Decision {
        let is_overdue = self
            .status
            .pending_since
            .is_some_and(|since| self.now - since >= CANCEL_PATIENCE);
        let (phase, step) = match (self.status.cancellation, observed) {
            (None, observed) => {
                self.status.loading |= self.stage() == Stage::Load && observed != Observed::Missing;
                (Cancellation::Stopping, Some(Step::DeleteJob))
            }
            (Some(Cancellation::Stopping), observed)
                if observed != Observed::Missing && !is_overdue =>
            {
                (Cancellation::Stopping, None)
            }
            (Some(Cancellation::Stopping), _)
                if self.status.loading || self.stage() > Stage::Load =>
            {
                (Cancellation::Tallying, None)
            }
            (Some(Cancellation::Stopping), _) => return self.end_cancelled(None, None),
            (Some(Cancellation::Tallying), Observed::Succeeded(Some(mut outcome))) => {
                self.status.loading &= !outcome.untouched;
                return self.end_cancelled(outcome.notes.pop(), None);
            }
            (Some(Cancellation::Tallying), observed)
                if is_overdue || matches!(observed, Observed::Failed { .. }) =>
            {
                let unknown = "staging could not be asked which files are in";
                return self.end_cancelled(Some(unknown.into()), Some(Step::DeleteJob));
            }
            (Some(Cancellation::Tallying), observed) => (
                Cancellation::Tallying,
                (observed == Observed::Missing).then_some(Step::CreateJob),
            ),
        };
        if self.status.cancellation.replace(phase) != Some(phase) {
            self.status.pending_since = Some(self.now);
        }
        let health = Health::new(
            State::Reconciling,
            "Cancelling",
            format!("{} is being stopped", self.stage()),
        );
        let poll = self.now + POLL;
        self.conclude(health, None, step, Some(poll))
    }

    fn end_cancelled(self, tally: Option<String>, step: Option<Step>) -> Decision {
        let untouched = if self.status.partially_loaded {
            "this try loaded no more"
        } else {
            "nothing was loaded"
        };
        self.fail(
            CANCELLED,
            format!(
                "it was cancelled; {}",
                tally.as_deref().unwrap_or(untouched)
            ),
            step,
        )
    }

    pub fn fail(mut self, reason: &str, message: String, step: Option<Step>) -> Decision {
        self.status.transient = TRANSIENT.contains(&reason);
        let stage = self.stage();
        let ended = if reason == CANCELLED {
            "stopped"
        } else {
            "failed"
        };
        let has_begun = stage == Stage::Verify || stage == Stage::Load && self.status.loading;
        let health = if has_begun || self.status.partially_loaded && stage != Stage::Clean {
            let tasks = &self.status.progress.tasks;
            Health::new(
                State::Stalled,
                PARTIALLY_LOADED,
                format!("{stage} {ended} at {tasks} tasks: {reason}: {message}"),
            )
        } else {
            Health::new(
                State::Stalled,
                reason,
                format!("{stage} {ended}: {message}"),
            )
        };
        self.end(Phase::Failed, health, step)
    }

    pub fn end(mut self, phase: Phase, health: Health, step: Option<Step>) -> Decision {
        (self.status.phase, self.status.completion_time) = (Some(phase), Some(self.now));
        (self.status.pending_since, self.status.progress.time_left) = (None, None);
        let notice = Notice {
            warning: phase == Phase::Failed,
            ..Notice::normal(&health.reason, &health.message)
        };
        self.conclude(health, Some(notice), step, None)
    }
}
