//! `status`: a load's health, and a bar for each stage of its latest run.

use std::{fmt::Write, time};

use anyhow::{Result, bail};
use bulkload_crds::{
    BulkLoad, BulkLoadRun, BulkLoadRunStatus, BulkLoadStatus, Duration, protocol::Stage,
};
use bulkload_operator::{
    conditions::{Health, State},
    names, show,
};
use indicatif::{BinaryBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use kube::{Api, Client};

use super::requests::untaken;

const BAR_WIDTH: u64 = 30;
const REFRESH: time::Duration = time::Duration::from_secs(1);

pub async fn print(client: Client, name: &str, watch: bool) -> Result<()> {
    let screen = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
    screen.set_style(ProgressStyle::with_template("{msg}")?);
    let mut shown = String::new();
    loop {
        let load: BulkLoad = Api::default_namespaced(client.clone()).get(name).await?;
        let status = load.status.clone().unwrap_or_default();
        let run: Option<BulkLoadRun> = match &status.last_run {
            Some(run) => Api::default_namespaced(client.clone()).get_opt(run).await?,
            None => None,
        };
        let text = describe(name, &status, run.and_then(|run| run.status).as_ref())?;
        let state = Health::of(&status.conditions).map(|health| health.state);
        if !watch || is_settled(&load, &status, state) {
            screen.finish_and_clear();
            print!("{text}");
            if watch && state == Some(State::Stalled) {
                bail!("{name} is stalled");
            }
            return Ok(());
        }
        if screen.is_hidden() && text != shown {
            println!("{text}");
        }
        screen.set_message(text.clone());
        shown = text;
        tokio::time::sleep(REFRESH).await;
    }
}

/// An annotation does not raise the generation, so a request that was just made is checked for by itself.
fn is_settled(load: &BulkLoad, status: &BulkLoadStatus, state: Option<State>) -> bool {
    let requested = [names::RUN, names::RETRY]
        .iter()
        .any(|annotation| untaken(load, annotation).is_some());
    Some(status.observed_generation) == load.metadata.generation
        && state != Some(State::Reconciling)
        && status.active.is_empty()
        && !requested
        && status
            .check
            .as_ref()
            .is_none_or(|check| !check.running || load.spec.suspend || check.passed.is_none())
}

fn describe(
    name: &str,
    status: &BulkLoadStatus,
    run: Option<&BulkLoadRunStatus>,
) -> Result<String> {
    let mut text = match Health::of(&status.conditions) {
        Some(Health {
            state,
            reason,
            message,
        }) => format!("{name}: {state:?} ({reason})\n{message}\n"),
        None => format!("{name}: the operator has not seen it yet\n"),
    };
    if let Some(run) = run {
        writeln!(text)?;
        for stage in run.all_stages() {
            writeln!(text, "  {}", bar(stage, run).trim_end())?;
        }
        if let Some(totals) = &run.progress.totals {
            let [read, rejected, written, merged, verified, superseded] = [
                totals.read,
                totals.rejected,
                totals.written,
                totals.merged,
                totals.verified,
                totals.superseded,
            ]
            .map(|count| HumanCount(count.unsigned_abs()));
            let input = BinaryBytes(totals.input_bytes.unsigned_abs());
            writeln!(
                text,
                "\nInput: {input}, {read} records, {rejected} rejected"
            )?;
            let cells = format!("{verified} cells verified, {superseded} superseded");
            writeln!(text, "Output: {written} rows, {merged} merged, {cells}")?;
        }
        run.notes
            .iter()
            .try_for_each(|note| writeln!(text, "Note: {note}"))?;
    }
    status
        .check
        .iter()
        .try_for_each(|check| writeln!(text, "Check: {}", check.message))?;
    for (label, slot) in [
        ("Next slot", status.next_schedule_time),
        ("Next backfill slot", status.next_backfill_time),
    ] {
        slot.iter()
            .try_for_each(|slot| writeln!(text, "{label}: {}", show(*slot)))?;
    }
    if !status.versions.is_empty() {
        let versions = Vec::from_iter(status.versions.iter().copied().map(show));
        writeln!(text, "Versions: {}", versions.join(", "))?;
    }
    for failed in &status.failed {
        let retry = failed
            .retry_time
            .map(|time| format!(", retried at {}", show(time)))
            .unwrap_or_default();
        writeln!(
            text,
            "Failed: {} ({}){retry}",
            failed.run.name, failed.reason
        )?;
    }
    for range in &status.dropped {
        writeln!(
            text,
            "Dropped: {} to {} ({:?})",
            show(range.from),
            show(range.to),
            range.reason
        )?;
    }
    Ok(text)
}

fn bar(stage: Stage, run: &BulkLoadRunStatus) -> String {
    let entry = run.stages.iter().find(|entry| entry.name == stage);
    let filled =
        entry.and_then(|entry| (BAR_WIDTH * u64::from(entry.done)).checked_div(entry.tasks.into()));
    let cells: String = (0..BAR_WIDTH)
        .map(|cell| if Some(cell) < filled { '█' } else { '░' })
        .collect();
    let detail = entry.map(|entry| {
        let progress = &run.progress;
        let timing = match (entry.start_time, entry.completion_time) {
            _ if entry.tasks == 0 => "skipped".into(),
            (Some(start), Some(end)) => {
                Duration::from_secs((end - start).num_seconds().unsigned_abs()).to_string()
            }
            _ if progress.stage == Some(stage) => {
                let left = progress
                    .time_left
                    .as_ref()
                    .map(|left| format!("{left} left"));
                progress
                    .rate
                    .clone()
                    .into_iter()
                    .chain(left)
                    .collect::<Vec<_>>()
                    .join(", ")
            }
            _ => String::new(),
        };
        format!("{}/{}  {timing}", entry.done, entry.tasks)
    });
    let width = run
        .all_stages()
        .iter()
        .map(|stage| stage.to_string().len() + 1)
        .max()
        .unwrap_or(0);
    format!("{stage:<width$}{cells}  {}", detail.unwrap_or_default())
}
