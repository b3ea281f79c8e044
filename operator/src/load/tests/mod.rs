//! A BulkLoad's decisions, against a cluster that is only a list of runs.

mod one_off;
mod schedule;

use bulkload_crds::{BulkLoad, BulkLoadRun, BulkLoadStatus, Phase};
use kube::ResourceExt;

use super::{
    build_run,
    decide::{Step, decide},
};
use crate::{
    Time,
    conditions::{Health, State},
    fixtures::{settings, spec, time},
    names,
    run::granted_retries,
};

struct World {
    load: BulkLoad,
    runs: Vec<BulkLoadRun>,
    now: Time,
    /// Every run that was ever created.
    created: Vec<BulkLoadRun>,
}

impl World {
    /// A BulkLoad that is applied at noon on 1 January, and not yet reconciled.
    fn unseen(fields: &str) -> Self {
        let mut load = BulkLoad::new("load", spec(fields));
        let metadata = r#"{"name": "load", "uid": "1", "generation": 1, "creationTimestamp": "2026-01-01T12:00:00Z"}"#;
        load.metadata = serde_json::from_str(metadata).unwrap();
        Self { load, runs: Vec::new(), now: time("01-01 12:00"), created: Vec::new() }
    }

    fn new(fields: &str) -> Self {
        let mut world = Self::unseen(fields);
        world.settle();
        world
    }

    /// Stores a decision's status, and returns its steps untaken.
    fn decide(&mut self) -> Vec<Step> {
        let decision = decide(&self.load, &self.runs.iter().collect::<Vec<_>>(), &settings(), self.now);
        let kinds: Vec<_> = decision.status.conditions.iter().map(|condition| condition.r#type.as_str()).collect();
        assert!(matches!(kinds[..], ["Ready"] | ["Ready", "Reconciling" | "Stalled"]), "{kinds:?}");
        assert_eq!(Some(decision.status.observed_generation), self.load.metadata.generation);
        self.load.status = Some(decision.status);
        decision.steps
    }

    /// Reconciles until nothing changes. Every test thereby shows that an idle load writes nothing.
    fn settle(&mut self) -> &mut Self {
        for _ in 0..10 {
            let before = self.load.status.clone();
            let steps = self.decide();
            if steps.is_empty() && self.load.status == before {
                return self;
            }
            for step in steps {
                match step {
                    Step::Create(record) => {
                        assert!(self.runs.iter().all(|run| run.name_any() != record.name));
                        self.created.push(build_run(&self.load, &record));
                        self.runs.push(build_run(&self.load, &record));
                    }
                    Step::Retry(record) => {
                        let run = self.runs.iter_mut().find(|run| run.name_any() == record.name).unwrap();
                        run.annotations_mut().insert(names::RETRIES.into(), record.retries.to_string());
                    }
                    Step::Delete(name) => self.runs.retain(|run| run.name_any() != name),
                }
            }
        }
        panic!("the load never settles");
    }

    fn at(&mut self, now: &str) -> &mut Self {
        self.now = time(now);
        self.settle()
    }

    fn edit(&mut self, fields: &str) -> &mut Self {
        self.load.spec = spec(fields);
        self.load.metadata.generation = self.load.metadata.generation.map(|generation| generation + 1);
        self.settle()
    }

    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.load.annotations_mut().insert(key.into(), value.into());
        self.settle()
    }

    fn oldest_active(&mut self) -> &mut BulkLoadRun {
        let name = self.status().active[0].name.clone();
        self.runs.iter_mut().find(|run| run.name_any() == name).unwrap()
    }

    fn end(&mut self, phase: Phase, health: Health) -> &mut Self {
        let now = self.now;
        let run = self.oldest_active();
        let retries = granted_retries(run);
        let status = run.status.get_or_insert_default();
        (status.phase, status.retries, status.completion_time) = (Some(phase), retries, Some(now));
        health.write(&mut status.conditions, 1, now);
        self.settle()
    }

    fn succeed(&mut self) -> &mut Self {
        self.end(Phase::Succeeded, Health::new(State::Ready, "Loaded", "done"))
    }

    fn fail(&mut self) -> &mut Self {
        self.end(Phase::Failed, Health::new(State::Stalled, "BadRecords", "line 3"))
    }

    fn status(&self) -> &BulkLoadStatus {
        self.load.status.as_ref().unwrap()
    }

    fn health(&self) -> Health {
        Health::of(&self.status().conditions).unwrap()
    }

    /// The slots of all runs so far, in the order of their creation.
    fn started(&self) -> Vec<String> {
        self.created.iter().filter_map(|run| run.spec.slot).map(short).collect()
    }

    fn dropped(&self) -> Vec<String> {
        let ranges = self.status().dropped.iter();
        ranges.map(|range| format!("{} to {}: {:?}", short(range.from), short(range.to), range.reason)).collect()
    }
}

fn short(time: Time) -> String {
    time.format("%m-%d %H:%M").to_string()
}
