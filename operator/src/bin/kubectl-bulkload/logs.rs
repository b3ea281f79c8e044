//! `logs`: the lines of a run's pods, each behind its stage and task.

use std::{
    collections::HashSet,
    io::{Write, stdout},
    time::Duration,
};

use anyhow::Result;
use bulkload_crds::{BulkLoadRun, Phase, protocol::Stage};
use bulkload_operator::names;
use futures::{AsyncBufReadExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams},
    core::{PartialObjectMeta, PartialObjectMetaExt},
};

const FOLLOWED_AT_ONCE: usize = 50;

pub async fn print(client: &Client, run: &str, stage: Option<Stage>, follow: bool) -> Result<()> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let mut printed = HashSet::new();
    loop {
        // Read before the pods, so that the last round misses none.
        let current: BulkLoadRun = Api::default_namespaced(client.clone()).get(run).await?;
        let stages = stage.map(|stage| {
            let entry = current
                .status
                .iter()
                .flat_map(|status| &status.stages)
                .find(|entry| entry.name == stage);
            format!(
                ",{} in ({stage},{})",
                names::STAGE,
                entry.and_then(|entry| entry.done_by).unwrap_or(stage)
            )
        });
        let labels = format!("{}={run}{}", names::RUN, stages.unwrap_or_default());
        let mut new = started(&pods, ListParams::default().labels(&labels)).await?;
        new.retain(|pod| printed.insert(pod.uid()));
        new.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
        let at_once = if follow { FOLLOWED_AT_ONCE } else { 1 };
        stream::iter(new.iter().map(Ok))
            .try_for_each_concurrent(at_once, |pod| print_pod(&pods, pod, follow))
            .await?;

        let phase = current.status.and_then(|status| status.phase);
        if !follow || matches!(phase, Some(Phase::Succeeded | Phase::Failed)) {
            if printed.is_empty() {
                eprintln!("{run} has no such pod that has started");
            }
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A pod whose worker ends within a second is still Pending for a moment afterwards.
async fn started(pods: &Api<Pod>, labelled: ListParams) -> Result<Vec<PartialObjectMeta<Pod>>> {
    let has_ended = |pod: &Pod| {
        let mut containers = pod
            .status
            .iter()
            .flat_map(|status| &status.container_statuses)
            .flatten();
        containers.any(|container| {
            container
                .state
                .as_ref()
                .is_some_and(|state| state.terminated.is_some())
        })
    };
    let pending = pods
        .list(&labelled.clone().fields("status.phase=Pending"))
        .await?;
    let ended = pending
        .into_iter()
        .filter(has_ended)
        .map(|pod| pod.metadata.into_response_partial());
    Ok(ended
        .chain(
            pods.list_metadata(&labelled.fields("status.phase!=Pending"))
                .await?,
        )
        .collect())
}

async fn print_pod(pods: &Api<Pod>, pod: &impl ResourceExt, follow: bool) -> Result<()> {
    let label = |key: &str| pod.labels().get(key).map(String::as_str);
    let task = [label(names::STAGE), label(names::TASK)];
    let task = task.into_iter().flatten().collect::<Vec<_>>().join(" ");
    match pods
        .log_stream(
            &pod.name_any(),
            &LogParams {
                follow,
                ..LogParams::default()
            },
        )
        .await
    {
        Ok(log) => {
            let mut lines = log.lines();
            while let Some(line) = lines.try_next().await? {
                writeln!(stdout(), "[{task}] {line}")?;
            }
        }
        // Its node may have gone, which is no reason to withhold the other pods' logs.
        Err(error) => eprintln!("[{task}] no log: {error}"),
    }
    Ok(())
}
