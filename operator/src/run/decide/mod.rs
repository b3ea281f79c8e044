//! What a run does next, from its status, its current Job and the time.
//!
//! ```text
//! new ─► Running: plan ─► scan ─► cut ─► write ─► load ─► verify ─► clean ─► Succeeded
//!          ▲  │    └───────────── already loaded ───────────────────────────────▲
//!    retry │  ▼
//!         Failed
//! ```
//!
//! The plan lists the stages, and may put rounds between scan and cut. Entering a stage only writes
//! status. That write wakes the run again, which then finds the stage's Job missing.

mod endings;
mod stages;

use bulkload_crds::{
    BulkLoadRun, BulkLoadRunStatus, BulkLoadSpec, Phase,
    protocol::{Outcome, PARTIALLY_LOADED, Stage},
};
use chrono::TimeDelta;

use super::{
    granted_retries, is_cancelled,
    observe::{EVICTED, Observed},
};
use crate::{
    Settings, Time,
    conditions::{
        Health, INVALID_SPEC, Notice, POD_PENDING, QUEUED, State, WAITING_FOR_WINDOW, has_reason,
    },
    show,
};

const POD_NOT_STARTED: &str = "PodNotStarted";
const DEFAULT_DEADLINE_SECONDS: u32 = 86_400;
const DEFAULT_PENDING_SECONDS: u32 = 900;
/// What keeps a pod from starting shows only in events, which are not watched.
const POLL: TimeDelta = TimeDelta::seconds(5);
/// So does what holds a running pod back.
const HOLD_POLL: TimeDelta = TimeDelta::seconds(15);

#[derive(Debug, PartialEq)]
pub enum Step {
    CreateJob,
    DeleteJob,
}

#[derive(Debug)]
pub struct Decision {
    pub status: BulkLoadRunStatus,
    pub step: Option<Step>,
    pub notices: Vec<Notice>,
    pub wake: Option<Time>,
}

/// The spec that the run's pods get.
pub fn spec<'a>(run: &'a BulkLoadRun, status: &'a BulkLoadRunStatus) -> &'a BulkLoadSpec {
    status.refreshed.as_deref().unwrap_or(&run.spec.snapshot)
}

/// Starts a new run, or resumes a failed one at the stage where it stopped, unless its execution was abandoned.
/// `current` is its BulkLoad's spec.
pub fn start(
    run: &BulkLoadRun,
    current: Option<&BulkLoadSpec>,
    settings: &Settings,
    now: Time,
) -> Decision {
    let mut progression = Progression::of(run, now);
    let status = &mut progression.status;
    if status.phase.is_some() {
        let refreshed = current.map(|current| run.spec.snapshot.refreshed_from(current));
        status.refreshed = refreshed
            .filter(|refreshed| *refreshed != run.spec.snapshot)
            .map(Box::new);
    }
    // Only staged files tie a run to an image, so a retry can leave behind one that could not be pulled. The pin is
    // in status because whoever may create a run must not choose what its pods execute.
    if status.plan.is_none() {
        status.image = settings.worker_image.clone();
        (status.progress.stage, status.stages) = (None, Vec::new());
    }
    status.partially_loaded |= has_reason(&status.conditions, PARTIALLY_LOADED);
    status.retries = granted_retries(run);
    (status.loading, status.transient) = (false, false);
    (status.cancellation, status.window_time) = (None, None);
    (status.phase, status.start_time, status.completion_time) =
        (Some(Phase::Running), Some(now), None);
    let stage = status.progress.stage.unwrap_or(Stage::Plan);
    progression.enter(stage)
}

/// Ends a run that no BulkLoad asked for.
pub fn disown(run: &BulkLoadRun, now: Time) -> Decision {
    let message = format!(
        "the BulkLoad {} does not own this run, so it does nothing. It may come from a backup; delete it",
        run.spec.bulk_load
    );
    let mut progression = Progression::of(run, now);
    progression.status.retries = granted_retries(run);
    progression.end(
        Phase::Failed,
        Health::new(State::Stalled, "Orphaned", message),
        None,
    )
}

pub fn advance(run: &BulkLoadRun, observed: Observed, settings: &Settings, now: Time) -> Decision {
    let mut progression = Progression::of(run, now);
    progression.status.loading |= progression.stage() == Stage::Load && observed.has_run();
    if let Some(refusal) = settings.refusal(run, spec(run, &progression.status)) {
        return progression.fail(INVALID_SPEC, refusal, Some(Step::DeleteJob));
    }
    let is_over = matches!(&observed, Observed::Succeeded(Some(outcome)) if outcome.finished);
    if is_cancelled(run) && !is_over {
        return progression.cancel(observed);
    }
    if progression.stage() == Stage::Load && !progression.status.loading {
        match spec(run, &progression.status).window_opening(now) {
            Ok(None) => {}
            Ok(Some(opening)) => {
                return progression.await_window(opening, observed != Observed::Missing);
            }
            Err(error) => {
                return progression.fail(
                    INVALID_SPEC,
                    format!("spec.{error}"),
                    Some(Step::DeleteJob),
                );
            }
        }
    }
    match observed {
        Observed::Missing => progression.wait(0, false, None, Some(Step::CreateJob)),
        Observed::Suspended => progression.queue(),
        Observed::Active {
            done,
            running,
            obstacle,
            ..
        } => progression.wait(done, running, obstacle, None),
        Observed::Lost(cause) => progression.replace_job(cause),
        Observed::Succeeded(Some(outcome)) => progression.complete(outcome),
        Observed::Succeeded(None) if progression.stage().is_indexed() => {
            progression.complete(Outcome::default())
        }
        // The pod has gone, and its report with it. A stage that is run again says the same.
        Observed::Succeeded(None) => progression.wait(0, false, None, Some(Step::DeleteJob)),
        Observed::Failed {
            reason,
            message,
            outcome,
        } => {
            progression.status.loading &= !outcome.untouched;
            progression.absorb(outcome);
            // The Job of an evicted task may still be repeating it.
            progression.fail(
                &reason,
                message,
                (reason == EVICTED).then_some(Step::DeleteJob),
            )
        }
    }
}

/// A decision in the making.
struct Progression<'a> {
    run: &'a BulkLoadRun,
    status: BulkLoadRunStatus,
    now: Time,
}

impl<'a> Progression<'a> {
    fn of(run: &'a BulkLoadRun, now: Time) -> Self {
        Self {
            run,
            status: run.status.clone().unwrap_or_default(),
            now,
        }
    }

    fn stage(&self) -> Stage {
        self.status.progress.stage.unwrap_or(Stage::Plan)
    }

    fn running(&self) -> Health {
        Health::new(
            State::Reconciling,
            "Running",
            format!("{} {}", self.stage(), self.status.progress.tasks),
        )
    }

    fn wait(
        mut self,
        done: u32,
        running: bool,
        obstacle: Option<String>,
        step: Option<Step>,
    ) -> Decision {
        if done != self.entry(self.stage()).done {
            self.count_tasks(done);
            self.status.pending_since = None;
        }
        self.status.pending_since =
            (!running).then(|| self.status.pending_since.unwrap_or(self.now));

        let patience = spec(self.run, &self.status)
            .workers
            .pending_deadline_seconds
            .unwrap_or(DEFAULT_PENDING_SECONDS);
        // A Job that is yet to be made has had no chance, however long the operator was away.
        if step.is_some() {
            self.status.pending_since = Some(self.now);
        }
        if self
            .status
            .pending_since
            .is_some_and(|since| (self.now - since).num_seconds() >= patience.into())
        {
            let cause = obstacle
                .map(|obstacle| format!(": {obstacle}"))
                .unwrap_or_default();
            let message = format!(
                "no pod started within spec.workers.pendingDeadlineSeconds, {patience}{cause}"
            );
            return self.fail(POD_NOT_STARTED, message, Some(Step::DeleteJob));
        }

        let health = match obstacle {
            Some(hold) if running => Health::new(
                State::Reconciling,
                "HeldBack",
                format!("{}: {hold}", self.running().message),
            ),
            Some(obstacle) => Health::new(
                State::Reconciling,
                POD_PENDING,
                format!("{}: {obstacle}", self.stage()),
            ),
            None => self.running(),
        };
        let poll = self.now + if running { HOLD_POLL } else { POLL };
        self.go_on(health, step, Some(poll))
    }

    /// A queue's wait is healthy however long it is, so only the run's own deadline bounds it.
    fn queue(mut self) -> Decision {
        self.status.pending_since = None;
        let message = format!(
            "{}: its Job is suspended, as by a queue that has no quota for it yet",
            self.stage()
        );
        self.go_on(Health::new(State::Reconciling, QUEUED, message), None, None)
    }

    /// A Job whose pods did not start before the window closed must not start them now.
    fn await_window(mut self, opening: Time, has_job: bool) -> Decision {
        (self.status.window_time, self.status.progress.update_time) =
            (Some(opening), Some(opening));
        self.entry(Stage::Load).start_time = Some(opening);
        self.status.pending_since = None;
        let message = format!(
            "the files are complete, and load.window opens at {}",
            show(opening)
        );
        let health = Health::new(State::Reconciling, WAITING_FOR_WINDOW, message);
        self.go_on(health, has_job.then_some(Step::DeleteJob), Some(opening))
    }

    /// The new Job has a new name, since the old one stays for as long as its lost pods. It skips finished tasks.
    fn replace_job(mut self, cause: String) -> Decision {
        self.status.replacements += 1;
        let notice = Notice::warning("JobReplaced", format!("{}: {cause}", self.stage()));
        let mut decision = self.wait(0, false, None, Some(Step::DeleteJob));
        decision.notices.push(notice);
        decision
    }

    /// Stays in the stage, unless the run's deadline has come. Announces a new reason to wait.
    fn go_on(self, health: Health, step: Option<Step>, wake: Option<Time>) -> Decision {
        let limit = spec(self.run, &self.status)
            .active_deadline_seconds
            .unwrap_or(DEFAULT_DEADLINE_SECONDS);
        let start = self
            .status
            .start_time
            .max(self.status.window_time)
            .unwrap_or(self.now);
        let deadline = start + TimeDelta::seconds(limit.into());
        if self.now >= deadline {
            let message = format!("the run took longer than spec.activeDeadlineSeconds, {limit}");
            return self.fail("DeadlineExceeded", message, Some(Step::DeleteJob));
        }
        let is_new = !has_reason(&self.status.conditions, &health.reason);
        let notice = Notice {
            warning: health.reason == POD_PENDING,
            ..Notice::normal(&health.reason, &health.message)
        };
        let notice = (is_new && health != self.running()).then_some(notice);
        self.conclude(
            health,
            notice,
            step,
            Some(wake.map_or(deadline, |wake| wake.min(deadline))),
        )
    }

    fn conclude(
        mut self,
        health: Health,
        notice: Option<Notice>,
        step: Option<Step>,
        wake: Option<Time>,
    ) -> Decision {
        self.status.observed_generation = self.run.metadata.generation.unwrap_or_default();
        health.write(
            &mut self.status.conditions,
            self.status.observed_generation,
            self.now,
        );
        Decision {
            status: self.status,
            step,
            notices: notice.into_iter().collect(),
            wake,
        }
    }
}
