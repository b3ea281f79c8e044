//! The check on apply: a Job makes plan's checks of each changed spec that no run is about to try.

use bulkload_crds::{BulkLoad, Check, Condition};
use chrono::TimeDelta;

use super::{
    calendar::Calendar,
    decide::{Draft, Step},
    endings::pause,
};
use crate::{
    cluster::{Cluster, Result, now},
    conditions::{Health, INVALID_SPEC, Notice, POD_PENDING, QUEUED, State, has_reason},
    run::{
        job,
        observe::{Observed, observe},
    },
};

const CHECKING: &str = "Checking";
/// The latest slot's input may not have come yet.
const SLOTS_TRIED: usize = 3;
/// What keeps a pod from starting shows only in events, which are not watched.
const POLL: TimeDelta = TimeDelta::seconds(10);

/// Observes the Job that the stored status names, and makes it if it is missing.
pub async fn run(load: &BulkLoad, cluster: &Cluster) -> Result<Option<Observed>> {
    let check = load
        .status
        .as_ref()
        .and_then(|status| status.check.as_ref());
    let is_due = |check: &&Check| {
        check.running && !load.spec.suspend && check.revision == load.spec.revision()
    };
    let Some(check) = check.filter(is_due) else {
        return Ok(None);
    };
    let (Ok(calendar), None) = (
        Calendar::of(&load.spec, now()),
        cluster.settings.refusal(load, &load.spec),
    ) else {
        return Ok(None);
    };
    let observed = observe(cluster, load, &job::check_name(load, check)).await?;
    if observed == Observed::Missing && cluster.is_current(load).await? {
        let past = calendar.iter().flat_map(|it| it.back_from(now()));
        let job = job::check(
            load,
            check,
            past.take(SLOTS_TRIED).collect(),
            &cluster.settings,
        );
        if let Err(error) = cluster.create(&job).await {
            return Observed::refused(error).map(Some);
        }
    }
    Ok(Some(observed))
}

impl Draft<'_> {
    pub fn follow_check(&mut self, observed: Option<Observed>) {
        let old = self.status.check.take();
        let stored = self
            .load
            .status
            .as_ref()
            .and_then(|status| status.handled.as_ref());
        // An upgrade of the operator is no change of the spec.
        let is_unchanged = stored.is_some_and(|handled| handled.schedule.is_some())
            && Some(self.status.observed_generation) == self.load.metadata.generation
            && !has_reason(&self.status.conditions, INVALID_SPEC);
        self.status.check = match old.clone() {
            _ if self.calendar.is_none() && !self.owes_one_off() => None,
            None if is_unchanged => None,
            Some(check) if check.revision == self.revision => {
                Some(self.advance_check(check, observed))
            }
            _ => Some(Check {
                revision: self.revision.clone(),
                running: true,
                reason: CHECKING.into(),
                message: "the spec has not been checked yet".into(),
                ..Check::default()
            }),
        };
        // A failed check's Job stays for its log.
        let job = |check: &Option<Check>| {
            check
                .as_ref()
                .filter(|check| check.passed != Some(true))
                .map(|check| job::check_name(self.load, check))
        };
        self.steps.extend(
            job(&old)
                .filter(|old| Some(old) != job(&self.status.check).as_ref())
                .map(Step::DeleteCheck),
        );
    }

    fn advance_check(&mut self, mut check: Check, observed: Option<Observed>) -> Check {
        let repeat = |check: Check| Check {
            repeats: check.repeats + 1,
            running: true,
            retry_time: None,
            ..check
        };
        let (passed, reason, message) = match observed {
            None if check.retry_time.is_some_and(|time| self.has_come(time)) => {
                return repeat(check);
            }
            None => return check,
            Some(Observed::Lost(_) | Observed::Succeeded(None)) => return repeat(check),
            Some(Observed::Succeeded(Some(mut outcome))) => match outcome.notes.pop() {
                Some(note) => (Some(true), "InputMissing".into(), note),
                None => (
                    Some(true),
                    "Passed".into(),
                    "the spec fits its sources and its tables".into(),
                ),
            },
            Some(Observed::Failed {
                reason, message, ..
            }) => (Some(false), reason, format!("check failed: {message}")),
            Some(Observed::Active {
                obstacle: Some(cause),
                ..
            }) => (None, POD_PENDING.into(), format!("check: {cause}")),
            Some(Observed::Suspended) => {
                (None, QUEUED.into(), "check: its Job is suspended".into())
            }
            Some(Observed::Missing | Observed::Active { .. }) => {
                (None, CHECKING.into(), "checking the spec".into())
            }
        };
        if passed == Some(false) && check.message != message {
            self.notices.push(Notice::warning("CheckFailed", &message));
        }
        // A failure stands while its check is repeated.
        if passed.is_some() || check.passed.is_none() {
            (check.passed, check.reason, check.message) = (passed, reason, message);
        }
        check.running = passed.is_none();
        check.retry_time = (passed == Some(false)).then(|| self.now + pause(check.repeats));
        if let Some(time) = check
            .retry_time
            .or(check.running.then_some(self.now + POLL))
        {
            self.wake_at(time);
        }
        check
    }

    pub fn repeat_failed_check(&mut self) {
        let times = self
            .status
            .check
            .iter_mut()
            .filter_map(|check| check.retry_time.as_mut());
        times.for_each(|time| *time = self.now);
    }

    /// What the check says, unless it has passed.
    pub fn check_health(&self) -> Option<Health> {
        let check = self
            .status
            .check
            .as_ref()
            .filter(|check| check.passed != Some(true))?;
        let state = if check.passed.is_some() {
            State::Stalled
        } else {
            State::Reconciling
        };
        Some(Health::new(state, &check.reason, &check.message))
    }

    pub fn checked_condition(&self, generation: i64) -> Option<Condition> {
        let Check {
            passed,
            reason,
            message,
            ..
        } = self.status.check.as_ref()?;
        let result = Health::new(State::Ready, reason, message);
        Some(result.condition(
            "Checked",
            *passed,
            &self.status.conditions,
            generation,
            self.now,
        ))
    }
}
