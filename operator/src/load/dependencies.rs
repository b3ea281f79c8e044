//! `dependsOn`: a slot waits until each named BulkLoad has loaded its latest slot up to that one.

use std::collections::{HashSet, VecDeque};

use bulkload_crds::{BulkLoad, DropReason, FailedRun};
use chrono::TimeDelta;
use kube::ResourceExt;

use super::{calendar::Calendar, decide::Draft};
use crate::{
    Time,
    conditions::{Health, INVALID_SPEC, State},
    show,
};

/// The other BulkLoads are read from the cache, so looking again costs no call.
const POLL: TimeDelta = TimeDelta::seconds(2);

pub struct Wait {
    pub message: String,
    /// Whether the other loads are at work on it, so that nobody needs to act.
    pub is_routine: bool,
}

/// What a load has yet to do for another's slot.
struct Shortfall {
    cause: String,
    is_coming: bool,
    /// The slots that it must still start, for which it waits on its own dependencies.
    unstarted: Vec<Time>,
}

impl Shortfall {
    fn new(cause: impl Into<String>, is_coming: bool) -> Self {
        Self {
            cause: cause.into(),
            is_coming,
            unstarted: Vec::new(),
        }
    }
}

impl<'a> Draft<'a> {
    fn neighbour(&self, name: &str) -> Option<&'a BulkLoad> {
        self.loads
            .iter()
            .copied()
            .find(|load| load.metadata.name.as_deref() == Some(name))
    }

    /// A way from this load back to itself, as the refusal of its spec.
    pub fn dependency_cycle(&mut self) -> Option<String> {
        let own = self.load.name_any();
        let (mut paths, mut seen) = (VecDeque::from([(self.load, own.clone())]), HashSet::new());
        while let Some((load, path)) = paths.pop_front() {
            for name in load
                .spec
                .depends_on
                .iter()
                .map(|dependency| &dependency.name)
            {
                let path = format!("{path} -> {name}");
                if *name == own {
                    self.wake_at(self.now + POLL);
                    return Some(format!("spec.dependsOn: these wait for each other: {path}"));
                }
                paths.extend(
                    self.neighbour(name)
                        .filter(|_| seen.insert(name))
                        .map(|next| (next, path)),
                );
            }
        }
        None
    }

    pub fn dependencies_are_met(&mut self, slot: Time) -> bool {
        let Some(mut wait) = self.wait_of(self.load, slot, &mut HashSet::new()) else {
            return true;
        };
        wait.message.insert_str(0, "spec.dependsOn: ");
        self.wait.get_or_insert(wait);
        self.wake_at(self.now + POLL);
        false
    }

    /// What keeps `load` from starting `slot`. A wait that needs a person comes first, however far
    /// up the chain its cause is.
    fn wait_of(
        &self,
        load: &'a BulkLoad,
        slot: Time,
        seen: &mut HashSet<(&'a str, Time)>,
    ) -> Option<Wait> {
        let waits = load.spec.depends_on.iter().filter_map(|dependency| {
            let name = dependency.name.as_str();
            let Some(other) = self.neighbour(name) else {
                let message = format!("{name} does not exist");
                return Some(Wait {
                    message,
                    is_routine: false,
                });
            };
            let Shortfall {
                cause,
                is_coming,
                mut unstarted,
            } = shortfall(other, slot, self.now)?;
            unstarted.retain(|slot| is_coming && seen.insert((name, *slot)));
            let blocked = unstarted
                .into_iter()
                .filter_map(|slot| self.wait_of(other, slot, seen))
                .find(|wait| !wait.is_routine);
            Some(Wait {
                is_routine: is_coming && blocked.is_none(),
                message: match blocked {
                    Some(root) => format!("{name} {cause}, because {}", root.message),
                    None => format!("{name} {cause}"),
                },
            })
        });
        waits.min_by_key(|wait| wait.is_routine)
    }
}

fn shortfall(other: &BulkLoad, slot: Time, now: Time) -> Option<Shortfall> {
    let Some(status) = other
        .status
        .as_ref()
        .filter(|it| Some(it.observed_generation) == other.metadata.generation)
    else {
        return Some(Shortfall::new("has just changed", true));
    };
    let health = Health::of(&status.conditions);
    let calendar = match Calendar::of(&other.spec, now) {
        Ok(Some(calendar)) => calendar,
        Ok(None) => {
            let state = health.map(|health| health.state);
            let has_started =
                !status.active.is_empty() || status.failed.iter().any(FailedRun::awaits_retry);
            return (state != Some(State::Ready)).then(|| Shortfall {
                unstarted: Vec::from_iter((!has_started).then_some(now)),
                ..Shortfall::new("is not loaded", state == Some(State::Reconciling))
            });
        }
        Err(_) => return Some(Shortfall::new("has an invalid spec", false)),
    };
    let needed = calendar.at_or_before(slot).unwrap_or(slot);
    let failed = status
        .failed
        .iter()
        .find(|failed| failed.run.slot == Some(needed));
    let has_started = status
        .active
        .iter()
        .any(|record| record.slot == Some(needed))
        || failed.is_some_and(FailedRun::awaits_retry);
    let is_backfilled = |next: &Time| {
        calendar
            .backfill
            .is_some_and(|(_, last)| (*next..=last).contains(&needed))
    };
    // Slots start in order, so the first in the slot's queue holds it up too.
    let first_in_queue = (status.requests.iter().filter_map(|request| request.slot))
        .find(|requested| *requested == needed)
        .or(status.next_schedule_time.filter(|next| *next <= needed))
        .or(status.next_backfill_time.filter(is_backfilled));
    let is_coming = has_started || first_in_queue.is_some();
    let mut dropped = status.dropped.iter().filter(|range| range.contains(needed));
    let is_missing = failed.is_some() || dropped.clone().any(|range| range.is_missing());
    // Of a slot from before its time, or one that its policy dropped, a load knows only whether a later one is in.
    let latest = status
        .last_loaded_slot
        .or(status.last_successful_time.and(status.last_schedule_time));
    let is_past = latest >= Some(needed) || dropped.any(|range| range.reason == DropReason::Waived);
    let is_held = other.spec.suspend
        || other.spec.rollback_to.is_some()
        || health.is_some_and(|health| health.reason == INVALID_SPEC);
    let cause = format!("has not loaded the slot {}", show(needed));
    (is_coming || is_missing || !is_past).then(|| Shortfall {
        unstarted: first_in_queue
            .filter(|_| !has_started)
            .map_or(Vec::new(), |first| vec![first, needed]),
        ..Shortfall::new(cause, is_coming && !is_held)
    })
}
