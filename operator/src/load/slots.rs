//! Which slot of a schedule starts next, and which are dropped.
//!
//! `status.nextScheduleTime` is the cursor: every earlier slot has started or is listed as dropped.

use std::mem::take;

use bulkload_crds::{ConcurrencyPolicy, DropReason, DroppedSlots, Trigger, digest};
use chrono::TimeDelta;

use super::{
    calendar::Calendar,
    decide::{Draft, MAX_LISTED},
};
use crate::{
    Time,
    conditions::{Health, Notice, State},
    from_kubernetes, show,
};

/// The most slots that wait under `Queue`.
pub const MAX_QUEUED: usize = 100;
/// The most runs at once under `Allow`.
const MAX_ACTIVE: usize = 10;

impl Draft<'_> {
    /// Starts at most one run: a retry, else a rerun, else the schedule's oldest slot, else the backfill's.
    pub fn advance_schedule(&mut self, calendar: &Calendar) {
        self.follow_edits(calendar);
        self.drop_missed_slots(calendar);
        self.start_retry();
        self.start_requested_slot();
        self.start_due_slot(calendar);
        self.start_backfill_slot(calendar);
    }

    fn follow_edits(&mut self, calendar: &Calendar) {
        let spec = &self.load.spec;
        self.handled.one_off = None;
        if let Some(token) = &spec.rerun_token
            && self.handled.rerun_token.replace(token.clone()).as_ref() != Some(token)
        {
            self.queue_run(None, None, token);
        }
        let schedule = Some(digest(
            &serde_json::json!([spec.schedule, spec.time_zone]).to_string(),
        ));
        if self.handled.schedule != schedule {
            self.status.next_schedule_time = self.first_slot(calendar);
            self.handled.schedule = schedule;
            self.status.next_backfill_time = self
                .status
                .next_backfill_time
                .and_then(|next| calendar.at_or_after(next));
        }
        let backfill = spec
            .backfill
            .as_ref()
            .map(|backfill| digest(&serde_json::json!(backfill).to_string()));
        if self.handled.backfill != backfill {
            self.status.next_backfill_time = calendar.backfill.map(|(first, _)| first);
            self.handled.backfill = backfill;
        }
        self.end_backfill(calendar);
    }

    /// A new line reaches back only over time for which a run is still owed.
    fn first_slot(&mut self, calendar: &Calendar) -> Option<Time> {
        let created = self
            .load
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(self.now, from_kubernetes)
            .min(self.now);
        let earliest = self
            .status
            .last_schedule_time
            .map_or(created, |last| last + TimeDelta::seconds(1));
        if let Some(due) = self.due_slot() {
            let in_its_place = calendar.at_or_before(due).filter(|slot| *slot >= earliest);
            return in_its_place.or_else(|| {
                self.drop_slots(due, due, DropReason::ScheduleChanged, None);
                calendar.after(due)
            });
        }
        // It owes runs from its creation if the operator was down, or its spec was invalid, ever since.
        let was_held_up =
            Health::of(&self.status.conditions).is_none_or(|health| health.state == State::Stalled);
        let is_new = self.handled.schedule.is_none() && self.status.run_count == 0 && was_held_up;
        calendar.at_or_after(if is_new {
            created
        } else {
            self.now.max(earliest)
        })
    }

    pub fn due_slot(&self) -> Option<Time> {
        self.status
            .next_schedule_time
            .filter(|slot| *slot <= self.now)
    }

    fn drop_missed_slots(&mut self, calendar: &Calendar) {
        if self.due_slot().is_none() {
            return;
        }
        let spec = &self.load.spec;
        if let Some(seconds) = spec.starting_deadline_seconds {
            let oldest_in_time =
                calendar.at_or_after(self.now - TimeDelta::seconds(seconds.into()));
            self.drop_until(oldest_in_time, DropReason::StartingDeadline, calendar);
        }
        let (kept, reason) = match spec.concurrency_policy {
            ConcurrencyPolicy::Queue => (MAX_QUEUED, DropReason::QueueFull),
            _ => (1, DropReason::ConcurrencyPolicy),
        };
        let oldest_kept = calendar
            .back_from(self.now)
            .take_while(|slot| Some(*slot) >= self.status.next_schedule_time)
            .nth(kept - 1);
        self.drop_until(oldest_kept, reason, calendar);
    }

    /// Moves the cursor forward to `kept`.
    fn drop_until(&mut self, kept: Option<Time>, reason: DropReason, calendar: &Calendar) {
        if let (Some(from), Some(kept)) = (self.status.next_schedule_time, kept)
            && from < kept
        {
            self.drop_slots(
                from,
                calendar.before(kept).unwrap_or(from),
                reason,
                calendar.before(from),
            );
            self.status.next_schedule_time = Some(kept);
        }
    }

    pub fn drop_slot(&mut self, slot: Time, reason: DropReason) {
        let previous = self.calendar.and_then(|calendar| calendar.before(slot));
        self.drop_slots(slot, slot, reason, previous);
    }

    /// Extends the last range if it ends at `previous`, the slot before `from`.
    pub fn drop_slots(&mut self, from: Time, to: Time, reason: DropReason, previous: Option<Time>) {
        let note = format!(
            "dropped the slots from {} to {}: {reason:?}",
            show(from),
            show(to)
        );
        self.notices.push(Notice::warning("SlotsDropped", note));
        let dropped = &mut self.status.dropped;
        match dropped.last_mut() {
            Some(last) if last.reason == reason && Some(last.to) == previous => last.to = to,
            _ => dropped.push(DroppedSlots { from, to, reason }),
        }
        self.bound_dropped();
    }

    /// Takes a slot that was loaded or waived out of the ranges that hold it.
    pub fn undrop(&mut self, slot: Time) {
        let second = TimeDelta::seconds(1);
        let before = self
            .calendar
            .and_then(|calendar| calendar.before(slot))
            .unwrap_or(slot - second);
        let after = self
            .calendar
            .and_then(|calendar| calendar.after(slot))
            .unwrap_or(slot + second);
        for range in take(&mut self.status.dropped) {
            if range.contains(slot) {
                let parts = [
                    DroppedSlots {
                        to: before,
                        ..range
                    },
                    DroppedSlots {
                        from: after,
                        ..range
                    },
                ];
                self.status
                    .dropped
                    .extend(parts.into_iter().filter(|part| part.from <= part.to));
            } else {
                self.status.dropped.push(range);
            }
        }
        self.bound_dropped();
    }

    /// A missing slot is never forgotten: two ranges of them become one, and a backfill skips what lies between.
    fn bound_dropped(&mut self) {
        let dropped = &mut self.status.dropped;
        while dropped.len() > MAX_LISTED {
            let oldest = dropped.remove(
                dropped
                    .iter()
                    .position(|range| !range.is_missing())
                    .unwrap_or(0),
            );
            if oldest.is_missing() {
                (dropped[0].from, dropped[0].to) = (
                    dropped[0].from.min(oldest.from),
                    dropped[0].to.max(oldest.to),
                );
            }
        }
    }

    fn start_due_slot(&mut self, calendar: &Calendar) {
        let Some(slot) = self.due_slot().filter(|_| !self.is_held(Trigger::Schedule)) else {
            return;
        };
        if !self.dependencies_are_met(slot) {
            return;
        }
        let scheduled = self
            .status
            .active
            .iter()
            .position(|record| record.trigger == Trigger::Schedule);
        let starts = match (self.load.spec.concurrency_policy, scheduled) {
            (ConcurrencyPolicy::Allow, _) => self.status.active.len() < MAX_ACTIVE,
            (ConcurrencyPolicy::Forbid, Some(_)) => {
                self.drop_until(
                    calendar.after(slot),
                    DropReason::ConcurrencyPolicy,
                    calendar,
                );
                false
            }
            (ConcurrencyPolicy::Replace, Some(index))
                if !self.may_have_loaded(&self.status.active[index]) =>
            {
                if let Some(replaced) = self.status.active.remove(index).slot {
                    self.drop_slot(replaced, DropReason::ConcurrencyPolicy);
                }
                self.is_idle()
            }
            _ => self.is_idle(),
        };
        if starts {
            self.status.last_schedule_time = Some(slot);
            self.status.next_schedule_time = calendar.after(slot);
            self.start(Trigger::Schedule, Some(slot), String::new());
        }
    }

    fn start_backfill_slot(&mut self, calendar: &Calendar) {
        let next = self.status.next_backfill_time;
        let Some(slot) = next.filter(|slot| self.may_start() && self.dependencies_are_met(*slot))
        else {
            return;
        };
        let token = self
            .load
            .spec
            .backfill
            .as_ref()
            .and_then(|backfill| backfill.rerun_token.as_ref());
        let request = token
            .map(|token| format!("backfill-{}/", digest(token)))
            .unwrap_or_default();
        self.start(Trigger::Backfill, Some(slot), request);
        self.status.next_backfill_time = calendar.after(slot);
        self.end_backfill(calendar);
    }

    /// A backfill ends at its last slot, or where the schedule takes over.
    fn end_backfill(&mut self, calendar: &Calendar) {
        let last = calendar.backfill.map(|(_, last)| last);
        let scheduled = self.status.next_schedule_time;
        self.status
            .next_backfill_time
            .take_if(|next| Some(*next) > last || Some(*next) >= scheduled);
    }
}
