//! `bulkload check`: plan's checks, and what a run would do.

use bulkload_base::{compute::blocking, error::Result};
use bulkload_connector::budget::Budget;
use bulkload_engine::{
    stage::{Request, plan},
    staging::Execution,
};
use chrono::Utc;
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::estimate::estimate;

pub async fn check(mut request: Request) -> Result<String> {
    // The estimate is for Kubernetes.
    request.budget = Budget::pod(&request.spec.workers)?;
    let staging = request.staging().await.map_err(plan::fail_fast)?;
    let checked = async {
        let execution = Execution::after(
            staging.latest(request.slot).await?.as_ref(),
            request.slot,
            Utc::now(),
        );
        let loads = request.sinks()?.iter().any(|sink| sink.has_cluster());
        plan::check(&request, &staging, &execution, loads, false).await
    };
    let checked = checked.await.map_err(plan::fail_fast)?;

    let mut lines = Vec::new();
    for (source, relation) in checked.sources.catalog.relations.iter().enumerate() {
        let (objects, bytes) = checked.size(source);
        lines.push(format!(
            "source {}: {} objects, {}{}",
            relation.name,
            HumanCount(objects),
            HumanBytes(bytes),
            if relation.lookup.is_some() {
                ", held by every task"
            } else {
                ""
            },
        ));
        let fields = relation.schema.fields().iter();
        lines.extend(aligned(
            fields
                .map(|field| {
                    (
                        field.name().clone(),
                        bulkload_values::types::name(field.data_type()),
                    )
                })
                .collect(),
        ));
    }
    for (table, plan) in checked.tables.iter().zip(&checked.plans) {
        lines.push(format!("table {}", table.mapping.name));
        lines.extend(aligned(table.layout.encodings()));
        lines.extend(
            table
                .sink
                .notes(&plan.table)
                .iter()
                .map(|note| format!("  note: {note}")),
        );
    }
    for (round, nodes) in checked
        .flow
        .nodes
        .iter()
        .into_group_map_by(|node| node.round)
        .into_iter()
        .sorted_by_key(|it| it.0)
    {
        lines.push(format!("round {round}"));
        lines.extend(nodes.iter().map(|node| {
            format!(
                "  {}{}",
                if node.follows.is_some() { "then " } else { "" },
                node.name()
            )
        }));
    }
    // Plan reads no records, so what is wrong with them does not fail the check.
    let estimate = blocking(move || estimate(&request, &checked)).await;
    lines.push(estimate.map_or_else(
        |error| format!("no estimate: {error}"),
        |estimate| estimate.to_string(),
    ));
    lines.extend(
        staging
            .versioning_warning()
            .await
            .map(|warning| format!("warning: {warning}")),
    );
    lines.push("ok\n".into());
    Ok(lines.join("\n"))
}

fn aligned(columns: Vec<(String, String)>) -> impl Iterator<Item = String> {
    let width = columns
        .iter()
        .map(|(name, _)| name.chars().count())
        .max()
        .unwrap_or(0);
    columns
        .into_iter()
        .map(move |(name, detail)| format!("  {name:width$}  {detail}"))
}
