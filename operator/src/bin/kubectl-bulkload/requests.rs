//! `run`, `diff`, `retry`, `cancel` and `waive`. Each sets an annotation to a new value, and may follow what comes of it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bulkload_crds::{
    BulkLoad, BulkLoadRun, BulkLoadStatus, EndedRun, Handled, Trigger, protocol::EXIT_DIFFERENT,
};
use bulkload_operator::{
    Calendar,
    conditions::{DIFFERENT, Health, INVALID_SPEC, State},
    names, show,
};
use chrono::{DateTime, SecondsFormat, SubsecRound, Utc};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use super::{Output, get, patch};

const POLL: Duration = Duration::from_millis(500);
/// How long a request waits for the operator to take another that it would overwrite.
const TURN_PATIENCE: Duration = Duration::from_secs(60);
/// How long a wait outlasts an API server that does not answer.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(300);

type Slot = Option<DateTime<Utc>>;

/// The annotation's value, if the operator has yet to take it.
pub fn untaken<'a>(load: &'a BulkLoad, annotation: &str) -> Option<&'a String> {
    let handled = load
        .status
        .as_ref()
        .and_then(|status| status.handled.clone());
    let Handled {
        run,
        retry,
        cancel,
        waive,
        ..
    } = handled.unwrap_or_default();
    let taken = [
        (names::RUN, run),
        (names::RETRY, retry),
        (names::CANCEL, cancel),
        (names::WAIVE, waive),
    ];
    let taken = taken.into_iter().find(|(name, _)| *name == annotation)?.1;
    load.annotations()
        .get(annotation)
        .filter(|value| Some(*value) != taken.as_ref())
}

/// Returns the BulkLoad as it was at the moment of the request.
async fn ask(
    client: &Client,
    name: &str,
    annotation: &str,
    subject: Option<String>,
) -> Result<BulkLoad> {
    let now = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    let value = subject
        .iter()
        .map(|subject| format!("{subject}@"))
        .collect::<String>()
        + &now;
    let began = Instant::now();
    loop {
        let load = get(client, name).await?;
        // The operator takes a request that it finds on a new BulkLoad for one that was served long ago.
        let is_seen = load
            .status
            .as_ref()
            .is_some_and(|status| status.handled.is_some());
        if is_seen
            && untaken(&load, annotation)
                .is_none_or(|other| names::subject(other) == subject.as_deref())
        {
            let metadata = json!({"resourceVersion": load.resource_version(), "annotations": {annotation: value}});
            match patch(client, name, json!({"metadata": metadata})).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => continue,
                patched => return Ok(patched?),
            }
        }
        ensure!(
            began.elapsed() < TURN_PATIENCE,
            "no operator is taking the requests of {name}"
        );
        sleep(POLL).await;
    }
}

/// Polls until `verdict` has one. A pipeline takes a failed wait for a failed load, so a passing fault is sat out.
async fn follow<T>(
    client: &Client,
    name: &str,
    mut verdict: impl FnMut(&BulkLoad) -> Result<Option<T>>,
) -> Result<T> {
    let mut answered = Instant::now();
    loop {
        match get(client, name).await {
            Ok(load) => match verdict(&load)? {
                Some(verdict) => return Ok(verdict),
                None => answered = Instant::now(),
            },
            Err(error) => {
                let is_refusal = matches!(&error, kube::Error::Api(status) if status.is_not_found() || status.is_forbidden());
                if is_refusal || answered.elapsed() > OUTAGE_PATIENCE {
                    return Err(error.into());
                }
            }
        }
        sleep(POLL).await;
    }
}

fn acknowledge(load: &BulkLoad) {
    println!(
        "requested; {}",
        if load.spec.suspend {
            "it starts when the load is resumed"
        } else {
            "it starts next"
        }
    );
}

/// `word`, if there is one, and then `subject`.
fn with_word(word: Option<&str>, subject: Option<String>) -> Option<String> {
    let parts = Vec::from_iter(word.map(String::from).into_iter().chain(subject));
    (!parts.is_empty()).then(|| parts.join(" "))
}

pub async fn run(
    client: &Client,
    (name, trigger): (&str, Trigger),
    slot: Option<String>,
    wait: bool,
    output: Option<Output>,
) -> Result<()> {
    let load = get(client, name).await?;
    ensure!(
        !(wait && load.spec.suspend),
        "{name} is suspended, so no run would start"
    );
    ensure!(
        !(wait && load.spec.rollback_to.is_some() && trigger.loads_slot()),
        "{name} has spec.rollbackTo, so nothing would be loaded"
    );
    let slot = choose_slot(&load, slot)?;
    let mut words = names::RUN_WORDS.into_iter();
    let word = words.find_map(|(word, asks_for)| (asks_for == trigger).then_some(word));
    let load = ask(client, name, names::RUN, with_word(word, slot.map(show))).await?;
    if !wait {
        match output {
            Some(Output::Json) => println!("{:#}", json!({"bulkLoad": name, "slot": slot})),
            None => acknowledge(&load),
        }
        return Ok(());
    }

    let earlier_runs = load.status.map_or(0, |status| status.run_count);
    let mut said = String::new();
    let (ended, message) = follow(client, name, |load| {
        let health = load
            .status
            .as_ref()
            .and_then(|status| Health::of(&status.conditions));
        if let Some(Health { message, .. }) =
            health.filter(|it| it.state == State::Reconciling && it.message != said)
        {
            eprintln!("{message}");
            said = message;
        }
        result_of_request(load, earlier_runs, (trigger, slot))
    })
    .await?;
    // The history limit may have removed it already.
    let run = Api::<BulkLoadRun>::default_namespaced(client.clone())
        .get_opt(&ended.name)
        .await
        .ok()
        .flatten();
    let status = run
        .filter(|run| run.spec.number == ended.number)
        .and_then(|run| run.status)
        .unwrap_or_default();
    let message = Health::of(&status.conditions).map_or(message, |health| health.message);
    match output {
        Some(Output::Json) => {
            let mut report = json!(ended);
            (report["bulkLoad"], report["message"]) = (name.into(), message.as_str().into());
            report["totals"] = json!(status.progress.totals);
            println!("{report:#}");
        }
        None if ended.succeeded => println!("{}: {}: {message}", ended.name, ended.reason),
        None => {}
    }
    ensure!(
        ended.succeeded,
        "{}: {}: {message}",
        ended.name,
        ended.reason
    );
    if ended.reason == DIFFERENT {
        eprintln!(
            "for the first rows that differ: kubectl bulkload rejects {name} --run {}",
            ended.name
        );
        std::process::exit(EXIT_DIFFERENT.into());
    }
    Ok(())
}

/// A slot that is off the schedule's line would load at a write time of its own, and fill no missing slot.
fn choose_slot(load: &BulkLoad, text: Option<String>) -> Result<Slot> {
    let now = Utc::now().trunc_subsecs(0);
    let calendar = Calendar::of(&load.spec, now)?;
    let Some(text) = text else {
        return Ok(
            calendar.map(|calendar| calendar.latest(&load.status.clone().unwrap_or_default(), now))
        );
    };
    let slot = load.spec.parse_slot(&text)?.trunc_subsecs(0);
    let neighbours =
        calendar.and_then(|calendar| calendar.at_or_before(slot).zip(calendar.after(slot)));
    if let Some((before, after)) = neighbours.filter(|(before, _)| *before != slot) {
        bail!(
            "{} is no slot of the schedule; the nearest are {} and {}",
            show(slot),
            show(before),
            show(after)
        );
    }
    Ok(Some(slot))
}

/// How the run ended that was asked for after `earlier_runs` had started, once no retry of it is to come.
fn result_of_request(
    load: &BulkLoad,
    earlier_runs: u32,
    (asked, slot): (Trigger, Slot),
) -> Result<Option<(EndedRun, String)>> {
    let Some(status) = &load.status else {
        return Ok(None);
    };
    let is_ours =
        |number, trigger, of: Slot| number > earlier_runs && trigger == asked && of == slot;
    let failed = status
        .failed
        .iter()
        .find(|it| is_ours(it.run.number, it.run.trigger, it.run.slot));
    if status
        .active
        .iter()
        .any(|it| is_ours(it.number, it.trigger, it.slot))
        || failed.is_some_and(|it| it.awaits_retry())
    {
        return Ok(None);
    }
    if let Some(ended) = status
        .history
        .iter()
        .rfind(|it| is_ours(it.number, it.trigger, it.slot))
    {
        return Ok(Some((
            ended.clone(),
            failed
                .map(|failed| failed.message.clone())
                .unwrap_or_default(),
        )));
    }
    if untaken(load, names::RUN).is_none() {
        ensure!(
            status.requests.iter().any(|it| it.slot == slot),
            "the request was cancelled or refused"
        );
        if let Some(problem) = refusal(status) {
            bail!("no run can start: {problem}");
        }
    }
    Ok(None)
}

/// Why the operator starts nothing for this spec, if so. A failed check holds back no run.
fn refusal(status: &BulkLoadStatus) -> Option<String> {
    let is_checked = status
        .conditions
        .iter()
        .any(|condition| condition.r#type == "Checked");
    Health::of(&status.conditions)
        .filter(|health| health.reason == INVALID_SPEC && !is_checked)
        .map(|it| it.message)
}

pub async fn retry(
    client: &Client,
    name: &str,
    run: Option<String>,
    ignores_expect: bool,
) -> Result<()> {
    let status = get(client, name).await?.status.unwrap_or_default();
    let has_failed = status
        .failed
        .iter()
        .any(|failed| run.as_ref().is_none_or(|run| *run == failed.run.name));
    if !has_failed
        && (run.is_some() || status.check.is_none_or(|check| check.passed != Some(false)))
    {
        bail!(
            "{name} has no failed run{}",
            run.map(|run| format!(" named {run}")).unwrap_or_default()
        );
    }
    acknowledge(
        &ask(
            client,
            name,
            names::RETRY,
            with_word(ignores_expect.then_some(names::RETRY_WORD), run),
        )
        .await?,
    );
    Ok(())
}

pub async fn cancel(client: &Client, name: &str, run: Option<String>) -> Result<()> {
    let stoppable = |load: &BulkLoad| {
        let status = load.status.clone().unwrap_or_default();
        let retried = status
            .failed
            .into_iter()
            .filter(|failed| failed.awaits_retry())
            .map(|failed| failed.run);
        let records = status.active.into_iter().chain(retried);
        let records: Vec<_> = records
            .filter(|record| run.as_ref().is_none_or(|run| *run == record.name))
            .collect();
        (
            records,
            if run.is_none() {
                status.requests.len()
            } else {
                0
            },
        )
    };
    let (records, requests) = stoppable(&get(client, name).await?);
    if records.is_empty() && requests == 0 {
        bail!(
            "{name} has no run{} to cancel",
            run.map(|run| format!(" named {run}")).unwrap_or_default()
        );
    }
    let (records, requests) = stoppable(&ask(client, name, names::CANCEL, run.clone()).await?);
    let status = follow(client, name, |load| {
        let has_stopped =
            |status: &BulkLoadStatus| status.active.iter().all(|record| !record.cancelled);
        Ok(load
            .status
            .clone()
            .filter(|status| untaken(load, names::CANCEL).is_none() && has_stopped(status)))
    })
    .await?;
    for record in records {
        match status
            .failed
            .iter()
            .find(|failed| failed.run.number == record.number)
        {
            Some(failed) => println!("{}: {}: {}", record.name, failed.reason, failed.message),
            None => println!(
                "{}: it ended before it could be stopped; see `kubectl bulkload history`",
                record.name
            ),
        }
    }
    if requests > 0 {
        println!("requests that had not started: {requests}");
    }
    Ok(())
}

pub async fn waive(client: &Client, name: &str, slot: Option<String>) -> Result<()> {
    let load = get(client, name).await?;
    let slot = slot.map(|text| load.spec.parse_slot(&text)).transpose()?;
    let status = load.status.unwrap_or_default();
    let failed = status
        .failed
        .iter()
        .filter_map(|failed| failed.run.slot)
        .map(|slot| slot..=slot);
    let mut missing = status
        .dropped
        .iter()
        .filter(|it| it.is_missing())
        .map(|it| it.from..=it.to)
        .chain(failed);
    if !missing.any(|range| slot.is_none_or(|slot| range.contains(&slot))) {
        bail!(
            "{name} has no missing slot{}",
            slot.map(|slot| format!(" at {}", show(slot)))
                .unwrap_or_default()
        );
    }
    ask(client, name, names::WAIVE, slot.map(show)).await?;
    follow(client, name, |load| {
        Ok(untaken(load, names::WAIVE).is_none().then_some(()))
    })
    .await?;
    println!("waived");
    Ok(())
}
