//! What a BulkLoad does next, from its spec, its status, its runs and the time.
//!
//! A run enters `status.active` before it is created and leaves when its end is recorded. So an active run that is
//! missing is made again, and a run that has ended is never missed, whatever happens to its objects.

use std::mem::take;

use bulkload_crds::{
    BulkLoad, BulkLoadRun, BulkLoadStatus, Handled, Phase, Progress, RunRecord, Trigger, digest,
};
use chrono::TimeDelta;
use kube::ResourceExt;

use super::{calendar::Calendar, dependencies::Wait};
use crate::{
    Settings, Time,
    conditions::{Health, INVALID_SPEC, Notice, State},
    from_kubernetes, names,
    run::{granted_retries, is_cancelled, observe::Observed, parent::is_owned_by},
};

const DEFAULT_HISTORY: u32 = 3;
/// The most entries of `status.failed` and of `status.dropped`.
pub const MAX_LISTED: usize = 20;
/// A deleted run whose pods have not gone after this long has lost them with their node.
const STOP_PATIENCE: TimeDelta = TimeDelta::minutes(2);

#[derive(Debug, PartialEq)]
pub enum Step {
    Create(RunRecord),
    /// Tells a run of its retry or its cancellation.
    Instruct(RunRecord),
    Delete(String),
    DeleteCheck(String),
}

pub struct Surroundings<'a> {
    /// Every run in the namespace.
    pub runs: &'a [&'a BulkLoadRun],
    /// Every BulkLoad in the namespace, if this one depends on any.
    pub loads: &'a [&'a BulkLoad],
    /// The Job of the check that the stored status has under way.
    pub check: Option<Observed>,
}

#[derive(Debug)]
pub struct Decision {
    pub status: BulkLoadStatus,
    /// To be taken only once `status` is stored.
    pub steps: Vec<Step>,
    pub notices: Vec<Notice>,
    pub wake: Option<Time>,
}

/// A decision in the making.
pub struct Draft<'a> {
    pub load: &'a BulkLoad,
    runs: &'a [&'a BulkLoadRun],
    pub loads: &'a [&'a BulkLoad],
    pub calendar: Option<&'a Calendar>,
    pub revision: String,
    pub now: Time,
    pub status: BulkLoadStatus,
    pub handled: Handled,
    pub notices: Vec<Notice>,
    pub steps: Vec<Step>,
    /// The first dependency that keeps a run from starting.
    pub wait: Option<Wait>,
    wake: Option<Time>,
}

pub fn decide(
    load: &BulkLoad,
    surroundings: Surroundings,
    settings: &Settings,
    now: Time,
) -> Decision {
    let Surroundings { runs, loads, check } = surroundings;
    let mut status = load.status.clone().unwrap_or_default();
    let annotation = |key| load.annotations().get(key).cloned();
    // Tokens that a resource is born with ask for nothing: they come from Git or a backup, and were acted on before.
    let handled = status.handled.take().unwrap_or_else(|| Handled {
        rerun_token: load.spec.rerun_token.clone(),
        run: annotation(names::RUN),
        retry: annotation(names::RETRY),
        cancel: annotation(names::CANCEL),
        waive: annotation(names::WAIVE),
        ..Handled::default()
    });
    let parsed = Calendar::of(&load.spec, now);
    let calendar = parsed.as_ref().ok().and_then(Option::as_ref);
    let revision = load.spec.revision();
    let (notices, steps, wait, wake) = Default::default();
    let mut draft = Draft {
        load,
        runs,
        loads,
        calendar,
        revision,
        now,
        status,
        handled,
        notices,
        steps,
        wait,
        wake,
    };
    draft.record_ended_runs();
    draft.take_requests();

    let problem = settings
        .refusal(load, &load.spec)
        .or(parsed.as_ref().err().map(ToString::to_string));
    let problem = problem.or_else(|| draft.dependency_cycle());
    let health = match &problem {
        Some(problem) => Health::new(State::Stalled, INVALID_SPEC, problem),
        None => {
            draft.replace_stuck_runs();
            draft.follow_rollback();
            draft.start_comparison();
            match calendar {
                Some(calendar) => draft.advance_schedule(calendar),
                None => draft.advance_one_off(),
            }
            draft.follow_check(check);
            draft.health()
        }
    };
    if problem.is_some() && Health::of(&draft.status.conditions).as_ref() != Some(&health) {
        draft
            .notices
            .push(Notice::warning(INVALID_SPEC, &health.message));
    }
    draft.mirror_progress();
    draft.keep_runs_in_step(problem.is_none() && !load.spec.suspend);
    if let Some(slot) = calendar.and_then(|calendar| calendar.after(now)) {
        draft.wake_at(slot);
    }

    let generation = load.metadata.generation.unwrap_or_default();
    let checked = draft
        .checked_condition(generation)
        .filter(|_| problem.is_none());
    let Draft {
        mut status,
        handled,
        notices,
        steps,
        wake,
        ..
    } = draft;
    (status.handled, status.observed_generation) = (Some(handled), generation);
    health.write(&mut status.conditions, generation, now);
    status.conditions.extend(checked);
    Decision {
        status,
        steps,
        notices,
        wake,
    }
}

impl<'a> Draft<'a> {
    /// Whether that time is here. If not, the load wakes then.
    pub fn has_come(&mut self, time: Time) -> bool {
        self.wake_at(time);
        time <= self.now
    }

    /// Has the load decide again by then, unless that time is past.
    pub fn wake_at(&mut self, time: Time) {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
    }

    fn owns(&self, run: &BulkLoadRun) -> bool {
        is_owned_by(run, &self.load.metadata)
    }

    fn named(&self, name: &str) -> Option<&'a BulkLoadRun> {
        self.runs
            .iter()
            .copied()
            .find(|run| run.metadata.name.as_deref() == Some(name))
    }

    pub fn run_of(&self, record: &RunRecord) -> Option<&'a BulkLoadRun> {
        self.named(&record.name)
            .filter(|run| self.owns(run) && run.spec.number == record.number)
    }

    /// A run that is being deleted or replaced still counts until its pods have gone.
    pub fn is_idle(&mut self) -> bool {
        let unfinished = self
            .runs
            .iter()
            .filter(|run| self.owns(run) && !has_ended(run));
        let deletions: Vec<_> = unfinished
            .map(|run| run.metadata.deletion_timestamp.as_ref())
            .collect();
        let has_stopped =
            |at: Option<_>| at.is_some_and(|at| self.has_come(from_kubernetes(at) + STOP_PATIENCE));
        deletions.into_iter().all(has_stopped) && self.status.active.is_empty()
    }

    pub fn may_start(&mut self) -> bool {
        self.may_start_as(Trigger::Spec)
    }

    pub fn may_start_as(&mut self, trigger: Trigger) -> bool {
        self.is_idle() && !self.is_held(trigger)
    }

    pub fn is_held(&self, trigger: Trigger) -> bool {
        self.load.spec.suspend || self.load.spec.rollback_to.is_some() && trigger.loads_slot()
    }

    pub fn start(&mut self, trigger: Trigger, slot: Option<Time>, request: String) {
        self.status.run_count += 1;
        let mut record = RunRecord {
            number: self.status.run_count,
            trigger,
            slot,
            request,
            ..RunRecord::default()
        };
        record.name = self.free_name(&record);
        self.notices.push(Notice::normal(
            "RunStarted",
            format!("started {}, trigger {trigger:?}", record.name),
        ));
        self.activate(record);
    }

    pub fn activate(&mut self, record: RunRecord) {
        self.status.last_run = Some(record.name.clone());
        self.status.progress = Progress {
            update_time: Some(self.now),
            ..Progress::default()
        };
        self.status.active.push(RunRecord {
            revision: self.revision.clone(),
            cancelled: false,
            ..record
        });
    }

    /// The slot or the request's hash, and a number if an earlier run or a stranger has that name.
    fn free_name(&self, record: &RunRecord) -> String {
        let stem = match record.slot {
            Some(slot) => slot.format("%Y%m%d-%H%M").to_string(),
            None => digest(&record.request)[..8].into(),
        };
        let mut name = names::run(&self.load.name_any(), &stem);
        let mut number = record.number;
        while self.named(&name).is_some() {
            name = names::run(&self.load.name_any(), &format!("{stem}-{number}"));
            number += 1;
        }
        name
    }

    fn mirror_progress(&mut self) {
        let run = self
            .status
            .last_run
            .as_deref()
            .and_then(|name| self.named(name))
            .filter(|run| self.owns(run));
        if let Some(status) = run.and_then(|run| run.status.as_ref()) {
            self.status.progress = status.progress.clone();
        }
    }

    fn keep_runs_in_step(&mut self, may_create: bool) {
        for mut record in take(&mut self.status.active) {
            match self.run_of(&record) {
                Some(run)
                    if granted_retries(run) < record.retries
                        || is_cancelled(run) != record.cancelled =>
                {
                    self.steps.push(Step::Instruct(record.clone()))
                }
                Some(_) => {}
                None if may_create => {
                    if self.named(&record.name).is_some() {
                        record.name = self.free_name(&record);
                        self.status.last_run = Some(record.name.clone());
                    }
                    self.steps.push(Step::Create(record.clone()));
                }
                None => {}
            }
            self.status.active.push(record);
        }

        let to_be_retried = self
            .status
            .failed
            .iter()
            .filter(|failed| failed.awaits_retry())
            .map(|failed| &failed.run);
        let needed: Vec<_> = self
            .status
            .active
            .iter()
            .chain(to_be_retried)
            .filter_map(|it| self.run_of(it))
            .collect();
        let is_needed = |run| needed.iter().any(|own| std::ptr::eq(*own, run));
        let mut others: Vec<_> = self
            .runs
            .iter()
            .copied()
            .filter(|run| self.owns(run) && !is_needed(*run))
            .collect();
        others.retain(|run| run.metadata.deletion_timestamp.is_none());
        others.sort_by_key(|run| std::cmp::Reverse(run.spec.number));
        let mut successes = self
            .load
            .spec
            .successful_jobs_history_limit
            .unwrap_or(DEFAULT_HISTORY);
        let mut failures = self
            .load
            .spec
            .failed_jobs_history_limit
            .unwrap_or(DEFAULT_HISTORY);
        for run in others {
            match phase(run) {
                Some(Phase::Succeeded) if successes > 0 => successes -= 1,
                Some(Phase::Failed) if failures > 0 => failures -= 1,
                // Past the history, or replaced while it ran.
                _ => self.steps.push(Step::Delete(run.name_any())),
            }
        }
    }
}

fn phase(run: &BulkLoadRun) -> Option<Phase> {
    run.status.as_ref()?.phase
}

pub fn has_ended(run: &BulkLoadRun) -> bool {
    matches!(phase(run), Some(Phase::Succeeded | Phase::Failed))
}
