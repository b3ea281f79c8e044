//! Prometheus metrics. Gauges are read from status at each scrape, so they survive a restart and end with their load.

use std::sync::Arc;

use bulkload_crds::{BulkLoad, BulkLoadStatus, protocol::Stage};
use kube::ResourceExt;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    Time,
    cluster::CachedLoad,
    conditions::{Health, POD_PENDING, State},
};

type Label = [(&'static str, &'static str); 1];
type Reading = fn(&BulkLoad, &BulkLoadStatus) -> Option<i64>;

const LOAD_GAUGES: [(&str, &str, Reading); 15] = [
    ("ready", "Whether the load is Ready", |_, status| {
        holds(status, |health| health.state == State::Ready)
    }),
    ("stalled", "Whether the load is Stalled", |_, status| {
        holds(status, |health| health.state == State::Stalled)
    }),
    ("pod_pending", "Whether a pod can't start", |_, status| {
        holds(status, |health| health.reason == POD_PENDING)
    }),
    ("suspended", "Whether the load is suspended", |load, _| {
        Some(load.spec.suspend.into())
    }),
    ("active_runs", "Runs in progress", |_, status| {
        status.active.len().try_into().ok()
    }),
    (
        "failed_runs",
        "Failed runs whose slot is not loaded, and that await no retry",
        |_, status| {
            status
                .failed
                .iter()
                .filter(|failed| !failed.awaits_retry())
                .count()
                .try_into()
                .ok()
        },
    ),
    (
        "last_success_timestamp_seconds",
        "When a run last succeeded",
        |_, status| seconds(status.last_successful_time),
    ),
    (
        "next_slot_timestamp_seconds",
        "The oldest slot not started",
        |_, status| seconds(status.next_schedule_time),
    ),
    (
        "dropped_slot_timestamp_seconds",
        "The latest slot that was dropped",
        |_, status| seconds(status.dropped.iter().map(|range| range.to).max()),
    ),
    (
        "progress_timestamp_seconds",
        "When the last run made progress",
        |_, status| seconds(status.progress.update_time),
    ),
    ("input_bytes", "The last run's input", |_, status| {
        Some(status.progress.totals.as_ref()?.input_bytes)
    }),
    (
        "records_read",
        "Records that the last run read",
        |_, status| Some(status.progress.totals.as_ref()?.read),
    ),
    (
        "records_rejected",
        "The last run's bad records",
        |_, status| Some(status.progress.totals.as_ref()?.rejected),
    ),
    (
        "rows_written",
        "Rows that the last run wrote",
        |_, status| Some(status.progress.totals.as_ref()?.written),
    ),
    (
        "cells_superseded",
        "The last run's cells that a later write hides",
        |_, status| Some(status.progress.totals.as_ref()?.superseded),
    ),
];

fn holds(status: &BulkLoadStatus, test: fn(Health) -> bool) -> Option<i64> {
    Some(test(Health::of(&status.conditions)?).into())
}

fn seconds(time: Option<Time>) -> Option<i64> {
    Some(time?.timestamp())
}

#[derive(Clone, Copy)]
pub enum RunResult {
    Succeeded,
    Overtaken,
    Failed,
}

pub struct Metrics {
    pub leader: Gauge,
    pub errors: Counter,
    runs: Family<Label, Counter>,
    stage_seconds: Family<[(&'static str, String); 1], Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            errors: Counter::default(),
            runs: Family::default(),
            stage_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(2.0, 3.0, 10))
            }),
        };
        // A series that first appears at 1 has no increase, so each starts at 0.
        for result in [
            RunResult::Succeeded,
            RunResult::Overtaken,
            RunResult::Failed,
        ] {
            metrics.runs(result);
        }
        for stage in Stage::of_run(0) {
            metrics.stage_seconds(stage);
        }
        metrics
    }
}

impl Metrics {
    pub fn runs(&self, result: RunResult) -> Counter {
        let label = match result {
            RunResult::Succeeded => "succeeded",
            RunResult::Overtaken => "overtaken",
            RunResult::Failed => "failed",
        };
        self.runs.get_or_create_owned(&[("result", label)])
    }

    pub fn stage_seconds(&self, stage: Stage) -> Histogram {
        self.stage_seconds
            .get_or_create_owned(&[("stage", stage.to_string())])
    }

    pub fn encode(&self, loads: &[Arc<CachedLoad>]) -> String {
        let mut registry = Registry::with_prefix("bulkload");
        registry.register(
            "operator_leader",
            "Whether this replica is the one that acts",
            self.leader.clone(),
        );
        registry.register(
            "operator_errors",
            "Reconciles that failed",
            self.errors.clone(),
        );
        registry.register("runs", "Runs that ended", self.runs.clone());
        registry.register(
            "stage_duration_seconds",
            "How long finished stages took",
            self.stage_seconds.clone(),
        );
        for (name, help, read) in LOAD_GAUGES {
            let gauges = Family::<[(&str, String); 2], Gauge>::default();
            for load in loads {
                let value = match &load.0 {
                    Ok(load) => load.status.as_ref().and_then(|status| read(load, status)),
                    Err(_) => (name == "stalled").then_some(1),
                };
                if let Some(value) = value {
                    let labels = [
                        ("namespace", load.namespace().unwrap_or_default()),
                        ("bulkload", load.name_any()),
                    ];
                    gauges.get_or_create(&labels).set(value);
                }
            }
            registry.register(name, help, gauges);
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}
