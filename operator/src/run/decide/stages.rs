//! A run's way through its stages, and what its status shows of each.

use bulkload_crds::{
    Duration, StageStatus,
    protocol::{Half, Outcome, Stage},
};
use indicatif::BinaryBytes;

use super::{Decision, Progression};
use crate::conditions::Notice;

const MAX_NOTES: usize = 10;

impl Progression<'_> {
    /// A stage that nobody has sized has one task.
    pub fn entry(&mut self, name: Stage) -> &mut StageStatus {
        let stages = &mut self.status.stages;
        let index = stages
            .binary_search_by_key(&name, |stage| stage.name)
            .unwrap_or_else(|index| {
                let new = StageStatus {
                    name,
                    tasks: 1,
                    done: 0,
                    done_by: None,
                    start_time: None,
                    completion_time: None,
                };
                stages.insert(index, new);
                index
            });
        &mut stages[index]
    }

    pub fn enter(mut self, stage: Stage) -> Decision {
        self.status.progress.stage = Some(stage);
        self.status.pending_since = Some(self.now);
        self.entry(stage).start_time = Some(self.now);
        self.count_tasks(0);
        let notice = Notice::normal(
            "StageStarted",
            format!("{stage}, tasks: {}", self.entry(stage).tasks),
        );
        let health = self.running();
        self.conclude(health, Some(notice), None, None)
    }

    pub fn count_tasks(&mut self, done: u32) {
        let (stage, now) = (self.stage(), self.now);
        let entry = self.entry(stage);
        entry.done = done.min(entry.tasks);
        let (done, tasks) = (entry.done, entry.tasks);
        let seconds = (now - entry.start_time.unwrap_or(now))
            .as_seconds_f64()
            .max(1.0);

        let progress = &mut self.status.progress;
        let bytes = progress.totals.as_ref().and_then(|totals| match stage {
            Stage::Scan => Some(totals.input_bytes),
            Stage::Write
            | Stage::Round {
                half: Half::Work, ..
            } => Some(totals.shuffled_bytes),
            Stage::Load => Some(totals.file_bytes),
            _ => None,
        });
        let share = (done > 0).then(|| f64::from(done) / f64::from(tasks));
        progress.tasks = format!("{done}/{tasks}");
        progress.rate = bytes
            .zip(share)
            .map(|(bytes, share)| rate(bytes as f64 * share, seconds));
        let left = share
            .filter(|_| done < tasks)
            .map(|share| seconds / share - seconds);
        progress.time_left = left.map(|left| Duration::from_secs(left.round() as u64).to_string());
        progress.update_time = Some(now);
    }

    pub fn absorb(&mut self, outcome: Outcome) {
        let status = &mut self.status;
        status.plan = outcome
            .plan
            .or(status.plan.take())
            .filter(|_| !outcome.abandoned);
        if !outcome.versions.is_empty() {
            status.versions = outcome.versions;
        }
        status.rejects = outcome.rejects.or(status.rejects.take());
        status.progress.totals = outcome.totals.or(status.progress.totals.take());
        for note in outcome.notes {
            if status.notes.len() < MAX_NOTES && !status.notes.contains(&note) {
                status.notes.push(note);
            }
        }
        if !outcome.stages.is_empty() {
            status.planned_stages = outcome.stages;
        }
        for (stage, tasks) in outcome.completions {
            self.entry(stage).tasks = tasks;
        }
        let (first, now) = (self.stage(), self.now);
        let stages = self.status.all_stages().into_iter();
        for next in stages.filter(|next| *next > first && Some(*next) <= outcome.reached) {
            self.finish_stage();
            self.status.progress.stage = Some(next);
            let entry = self.entry(next);
            (entry.done_by, entry.start_time) = (Some(first), Some(now));
            self.count_tasks(0);
        }
    }

    fn finish_stage(&mut self) {
        self.count_tasks(u32::MAX);
        self.entry(self.stage()).completion_time = Some(self.now);
    }

    pub fn complete(mut self, outcome: Outcome) -> Decision {
        let Outcome {
            finished,
            overtaken,
            already_loaded,
            ..
        } = outcome;
        self.absorb(outcome);
        self.finish_stage();
        let stage = self.stage();
        let is_skipped = |next: Stage| {
            self.status
                .stages
                .iter()
                .any(|entry| entry.name == next && entry.tasks == 0)
        };
        if let Some(next) = self
            .status
            .all_stages()
            .into_iter()
            .find(|next| !finished && *next > stage && !is_skipped(*next))
        {
            return self.enter(next);
        }
        self.succeed(overtaken, already_loaded)
    }
}

pub fn rate(bytes: f64, seconds: f64) -> String {
    format!("{}/s", BinaryBytes((bytes / seconds) as u64))
}
