//! `rollbackTo`. Each value gets one run, and while it is set nothing else loads.

use std::mem::take;

use bulkload_crds::{RunRecord, Trigger};

use super::{decide::Draft, health::stalled_by};
use crate::{
    conditions::{Health, ROLLED_BACK, State},
    show,
};

impl Draft<'_> {
    pub fn follow_rollback(&mut self) {
        let wanted = self.load.spec.rollback_to;
        if self.handled.rollback_to == wanted {
            return;
        }
        // A run for another value can't be made again: its snapshot went with it.
        let mut active = take(&mut self.status.active);
        active.retain(|record| !rolls_back(record) || self.run_of(record).is_some());
        self.status.active = active;
        self.status.failed.retain(|it| !rolls_back(&it.run));
        self.handled.rollback_to = None;
        if wanted.is_some() && self.may_start_as(Trigger::Rollback) {
            self.handled.rollback_to = wanted;
            // The time keeps an earlier rollback's receipt from standing for this one.
            let request = format!(
                "rollback-{}-{}/",
                self.now.timestamp(),
                self.status.run_count
            );
            self.start(Trigger::Rollback, None, request);
        }
    }

    /// `None` without `rollbackTo`, and while its run is under way or to come.
    pub fn rollback_health(&self) -> Option<Health> {
        let version = self
            .load
            .spec
            .rollback_to
            .filter(|wanted| self.handled.rollback_to == Some(*wanted))?;
        if self.status.active.iter().any(rolls_back) {
            return None;
        }
        match self.status.failed.iter().find(|it| rolls_back(&it.run)) {
            Some(failed) if failed.awaits_retry() => None,
            Some(failed) => Some(stalled_by(failed)),
            None => {
                let message = format!(
                    "the tables hold the version {}, and nothing loads while spec.rollbackTo is set",
                    show(version)
                );
                Some(Health::new(State::Ready, ROLLED_BACK, message))
            }
        }
    }
}

fn rolls_back(record: &RunRecord) -> bool {
    record.trigger == Trigger::Rollback
}
