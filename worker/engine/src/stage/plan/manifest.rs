//! What plan commits, and every later stage reads.

use bulkload_base::{
    compute::blocking,
    error::{At, Result},
};
use bulkload_connector::{sink::PlannedTable, source::Pinned};
use bulkload_crds::protocol::{Action, Stage};
use bulkload_storage::{document, document::Pack};
use serde::{Deserialize, Serialize};

use super::{Caller, Skip};
use crate::{
    ledger::Origin,
    stage::{Request, checks::Checked, history, listing, lookup},
    staging::{Execution, Staging},
    version::Summary,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub execution: Execution,
    /// False under `--no-load`, and for an action that only compares.
    pub loads: bool,
    /// What follows plan, in order.
    #[serde(default = "with_no_round")]
    pub stages: Vec<Stage>,
    pub sources: Vec<SourcePlan>,
    pub tables: Vec<TablePlan>,
    /// Of [`crate::stage::tasks::ScanTask`]s, in source order.
    pub scan_tasks: Pack,
    pub scan_pods: usize,
    /// Whether rows that the same request has loaded before are found by their digest, and not loaded again.
    #[serde(default)]
    pub digests_rows: bool,
}

fn with_no_round() -> Vec<Stage> {
    Stage::of_run(0).split_off(1)
}

impl Plan {
    pub const PATH: &str = "plan.json";

    pub fn input_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.bytes).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourcePlan {
    pub pinned: Pinned,
    pub objects: u64,
    pub bytes: u64,
    /// Whether scan reads it.
    pub scanned: bool,
    pub lookup_rows: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TablePlan {
    pub target: usize,
    pub place: String,
    pub select: String,
    pub table: PlannedTable,
    #[serde(default)]
    pub origin: Origin,
    /// Its SELECT still runs, so that the other tables get the same records as they would beside it.
    #[serde(default)]
    pub skip: Option<Skip>,
    /// For a rollback, the version whose rows stand for those of the SELECT.
    #[serde(default)]
    pub restores: Option<Summary>,
}

impl TablePlan {
    pub fn select_place(&self) -> String {
        match self.table.spec.select {
            Some(_) => format!("{}: select", self.place),
            None => format!("{}: with no `select`", self.place),
        }
    }
}

pub async fn commit(
    request: &Request,
    caller: &Caller<'_>,
    staging: &Staging,
    execution: Execution,
    checked: &mut Checked,
    skips: Vec<Option<Skip>>,
) -> Result<Plan> {
    let sizes: Vec<_> = (0..checked.sources.pinned.len())
        .map(|source| checked.size(source))
        .collect();
    let root = staging.run(&execution.key);
    let tasks = std::mem::take(&mut checked.scan_tasks);
    let mut sources = Vec::new();
    for (index, relation) in checked.sources.catalog.relations.iter().enumerate() {
        lookup::stage(&root, index, relation).await?;
        let (objects, bytes) = sizes[index];
        sources.push(SourcePlan {
            pinned: checked.sources.pinned[index].clone(),
            objects,
            bytes,
            scanned: tasks.iter().any(|task| task.source == index),
            lookup_rows: relation
                .lookup
                .as_ref()
                .map(|rows| rows.iter().map(|batch| batch.num_rows() as u64).sum()),
        });
    }
    let splits = tasks.iter().flat_map(|task| &task.splits);
    let bytes = splits.map(|split| split.bytes).sum();
    let (scan_pods, folder) = (request.budget.pods_for(tasks.len(), bytes), root.clone());
    let scan_tasks = blocking(move || Pack::write(&folder, "scan-tasks".into(), tasks.iter()))
        .await
        .at("staging")?;
    let loads = caller.loads() && request.action.loads();
    let listing = listing::of(&checked.sources.objects);
    if loads {
        listing::stage(&root, &listing).await?;
    }
    let input = listing::digest_of(&listing).filter(|_| request.action == Action::Load);
    let tables = checked.plans.iter().zip(skips).map(|(plan, skip)| {
        let origin = Origin {
            input: input.clone(),
            ..history::origin(request, caller, &plan.table.spec)
        };
        TablePlan {
            origin,
            skip,
            ..plan.clone()
        }
    });
    let mut stages = Stage::of_run(checked.flow.rounds() as u8).split_off(1);
    stages.retain(|stage| loads || !matches!(stage, Stage::Load | Stage::Verify));
    stages.retain(|stage| *stage != Stage::Scan || !request.action.is_rollback());
    let digests_rows = matches!(caller, Caller::Operator { .. })
        && request.slot.is_none()
        && request.action == Action::Load;
    let plan = Plan {
        execution,
        loads,
        stages,
        sources,
        tables: tables.collect(),
        scan_tasks,
        scan_pods,
        digests_rows,
    };
    document::commit(&root.child(Plan::PATH), plan).await
}
