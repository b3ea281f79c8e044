//! One execution of a BulkLoad.

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BulkLoadSpec, Condition, is_default,
    protocol::{Action, Stage, Totals},
};

/// A snapshot of a BulkLoad, made by the operator. It never changes.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "bulkload.dev",
    version = "v1alpha1",
    kind = "BulkLoadRun",
    namespaced,
    status = "BulkLoadRunStatus"
)]
#[kube(shortname = "blr", doc = "One execution of a BulkLoad.")]
#[serde(rename_all = "camelCase")]
pub struct BulkLoadRunSpec {
    /// The name of the BulkLoad.
    pub bulk_load: String,
    /// The run's place among the BulkLoad's runs, from 1.
    pub number: u32,
    /// What started the run.
    pub trigger: Trigger,
    /// The cron slot. A one-off has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slot: Option<DateTime<Utc>>,
    /// A hash of the tokens that asked for the run. A receipt left under the same tokens makes it unnecessary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: String,
    /// The BulkLoad's spec when the run was made.
    pub snapshot: BulkLoadSpec,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Trigger {
    #[default]
    Spec,
    Schedule,
    Backfill,
    Rerun,
    Diff,
    Repair,
    Rollback,
}

impl Trigger {
    /// Whether the run's success or failure is its slot's.
    pub fn loads_slot(self) -> bool {
        !matches!(self, Self::Diff | Self::Rollback)
    }

    /// Whether the run holds the SELECTs against what the tables have now.
    pub fn compares(self) -> bool {
        matches!(self, Self::Diff | Self::Repair)
    }

    /// Whether the run changes tables, so that a failure leaves work to be done.
    pub fn writes(self) -> bool {
        self != Self::Diff
    }
}

impl BulkLoadRunSpec {
    pub fn action(&self) -> Action {
        match self.trigger {
            Trigger::Diff => Action::Diff,
            Trigger::Repair => Action::Repair,
            Trigger::Rollback => Action::Rollback {
                to: self.snapshot.rollback_to,
            },
            _ => Action::Load,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BulkLoadRunStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// `Ready`, then `Reconciling` or `Stalled` while either holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Whether the run has ended, and how.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// How many times the run was retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Whether the fault that ended the run is temporary, so that it is retried by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transient: bool,
    /// How many Jobs were replaced, because their pods were lost with a node or turned away by one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replacements: u32,
    /// How far its cancellation has come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancellation: Option<Cancellation>,
    /// When the `load.window` that it waited for opens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window_time: Option<DateTime<Utc>>,
    /// The worker image, pinned when the run starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: String,
    /// When the run started, or was last retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_time: Option<DateTime<Utc>>,
    /// When the run ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_time: Option<DateTime<Utc>>,
    /// Where the run is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Progress,
    /// The stages that its plan lists, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub planned_stages: Vec<Stage>,
    /// The stages that the run has begun or sized, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stages: Vec<StageStatus>,
    /// Since when the current stage has had no running pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending_since: Option<DateTime<Utc>>,
    /// Whether a pod of the load stage has run since the run started or was last retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loading: bool,
    /// Whether the run was retried after it may have touched a table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partially_loaded: bool,
    /// The execution's key in staging.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plan: Option<String>,
    /// The folder in staging that holds the bad records, and the whole message of a failure that quotes data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejects: Option<String>,
    /// The places of the first bad records, and nodes that need a repair.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// The versions that its `sync` tables have after it, the current one first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: Vec<DateTime<Utc>>,
    /// The snapshot with the `workers`, `load`, `expect` and credentials that the last retry took from the BulkLoad.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refreshed: Option<Box<BulkLoadSpec>>,
}

impl BulkLoadRunStatus {
    /// Until a plan has listed them, they are those of a run with no round.
    pub fn all_stages(&self) -> Vec<Stage> {
        if self.planned_stages.is_empty() {
            Stage::of_run(0)
        } else {
            self.planned_stages.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Cancellation {
    Stopping,
    Tallying,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The current stage, or the one at which the run ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Stage>,
    /// The stage's finished tasks, such as `120/400`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tasks: String,
    /// The stage's speed so far. Once the run has succeeded, its input over its whole time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate: Option<String>,
    /// How long the stage still needs at that speed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_left: Option<String>,
    /// When a stage last began or a task last finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_time: Option<DateTime<Utc>>,
    /// The counts known so far, over all sources and tables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub totals: Option<Totals>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// The stage.
    pub name: Stage,
    /// How many tasks it has.
    pub tasks: u32,
    /// How many of them have finished.
    pub done: u32,
    /// The earlier stage whose pod went on to do this one, as in a small load.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done_by: Option<Stage>,
    /// When it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_time: Option<DateTime<Utc>>,
    /// When its last task finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_time: Option<DateTime<Utc>>,
}
