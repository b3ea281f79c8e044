//! `bulkload stage`: one pod's part of a stage. [`bulkload_crds::protocol`] has the contract.

use std::sync::Arc;

use bulkload_base::{
    access::Access,
    error::{At, Error, Reason, Result},
};
use bulkload_connector::budget::Budget;
use bulkload_crds::{
    Verify,
    protocol::{
        ASSIGNMENT_PATH, Action, Assignment, FAILURE_SUFFIX, Failure, MAX_OUTCOME_BYTES,
        OUTCOME_PATH, Outcome, SMALL_BYTES, Stage, Totals,
    },
};
use bulkload_engine::{
    report,
    report::Report,
    stage,
    stage::{
        Context, Progress, Request, Share, failure, finish, plan,
        plan::{Caller, Planned},
        summary,
    },
    staging::Staging,
};
use bulkload_shuffle::Scratch;
use bulkload_storage::Location;
use bulkload_values::redact;
use chrono::{DateTime, Utc};
use indicatif::ProgressBar;
use itertools::Itertools;

use super::{alive, held};
use crate::connectors::BuiltIn;

pub async fn run(stage: Stage) -> Result<()> {
    alive::announce();
    held::publish();
    Scratch::keep_names();
    let mut outcome = Outcome::default();
    let result = perform(stage, &mut outcome).await;
    match &result {
        Ok(()) => tracing::info!(%stage, cpu_seconds = alive::cpu_seconds("self"), "done"),
        Err(error) => {
            outcome.failure = Some(Failure {
                reason: error.reason,
                message: redact(&error.message),
            })
        }
    }
    outcome
        .notes
        .iter_mut()
        .for_each(|note| *note = redact(note));
    std::fs::write(OUTCOME_PATH, fit(outcome)?).at(OUTCOME_PATH)?;
    result
}

async fn perform(stage: Stage, outcome: &mut Outcome) -> Result<()> {
    let assignment = std::fs::read(ASSIGNMENT_PATH).at(ASSIGNMENT_PATH)?;
    let Assignment {
        namespace,
        name,
        slot,
        action,
        identity,
        receipt_prefix,
        plan,
        through,
        past_slots,
        spec,
    } = serde_json::from_slice(&assignment)
        .map_err(Error::spec)
        .at(ASSIGNMENT_PATH)?;
    tracing::info!(%stage, namespace, name, plan, "starting");
    let access = Access::pod(&namespace);
    let request = Request {
        namespace,
        name,
        slot,
        action: Action::Load,
        access,
        budget: Budget::pod(&spec.workers)?,
        spec,
        connectors: Arc::new(BuiltIn),
    }
    .doing(action)?;
    let mut context = None;
    match (stage, &plan) {
        (Stage::Forget, _) => {
            request.staging().await?.forget().await?;
            return request.remove_copies(None).await;
        }
        (Stage::Check, _) => return check(request, past_slots, outcome).await,
        (Stage::Plan, _) => {
            let caller = Caller::Operator {
                identity: &identity,
                receipt_prefix: &receipt_prefix,
            };
            match plan::run(request.clone(), caller).await {
                Ok(found) => (*outcome, context) = after_plan(found),
                Err(error) => {
                    let key = format!("plan-{}", slot.map_or(0, |slot| slot.timestamp()));
                    if let Ok(staging) = request.staging().await {
                        keep_message(&error, stage, staging.rejects(&key), outcome).await;
                    }
                    return Err(error);
                }
            }
        }
        (_, Some(key)) => proceed(stage, &request, key, &mut context, outcome).await?,
        (_, None) => {
            return Err(Error::internal(format!(
                "the {stage} stage was given no plan"
            )));
        }
    }

    let Some(key) = outcome.plan.clone().or(plan) else {
        return Ok(());
    };
    let stages = context.as_ref().map(|context| context.plan.stages.clone());
    for next in stages
        .into_iter()
        .flatten()
        .filter(|next| *next > stage && Some(*next) <= through)
    {
        if outcome.finished || !is_small(outcome, request.spec.sources.len()) {
            break;
        }
        tracing::info!(stage = %next, "starting");
        outcome.reached = Some(next);
        proceed(next, &request, &key, &mut context, outcome).await?;
    }
    Ok(())
}

/// As far as this pod knows. Each source has a scan task, however small it is.
fn is_small(outcome: &Outcome, sources: usize) -> bool {
    outcome
        .completions
        .get(&Stage::Scan)
        .is_none_or(|pods| *pods as usize <= sources)
        && outcome
            .totals
            .as_ref()
            .is_none_or(|totals| totals.input_bytes.max(totals.shuffled_bytes) <= SMALL_BYTES)
}

/// Plan's checks, with the latest input that is there. Input that has yet to come is no fault of the spec.
async fn check(
    request: Request,
    past_slots: Vec<DateTime<Utc>>,
    outcome: &mut Outcome,
) -> Result<()> {
    let slots = if past_slots.is_empty() {
        vec![None]
    } else {
        past_slots.into_iter().map(Some).collect()
    };
    let mut first_lack = None;
    for slot in slots {
        match super::check::check(Request {
            slot,
            ..request.clone()
        })
        .await
        {
            Err(error) if error.reason == Reason::MissingInput => {
                _ = first_lack.get_or_insert(error)
            }
            checked => return checked.map(drop),
        }
    }
    outcome.notes.extend(
        first_lack.map(|lack| format!("the tables are there, but the SQL was not checked: {lack}")),
    );
    Ok(())
}

fn after_plan(planned: Planned) -> (Outcome, Option<Arc<Context>>) {
    match planned {
        Planned::Finished { key, mut receipt } => {
            // The first release's receipts quote their bad records without marks.
            receipt.notes.retain(|note| !note.starts_with("left out "));
            (
                Outcome {
                    plan: Some(key),
                    ..finished(receipt)
                },
                None,
            )
        }
        Planned::New(context) | Planned::Resumed(context) => {
            let outcome = Outcome {
                plan: Some(context.plan.execution.key.clone()),
                stages: [&[Stage::Plan], &context.plan.stages[..]].concat(),
                completions: [(Stage::Scan, context.plan.scan_pods as u32)].into(),
                totals: Some(Totals {
                    input_bytes: context.plan.input_bytes() as i64,
                    ..Totals::default()
                }),
                ..Outcome::default()
            };
            (outcome, Some(context))
        }
    }
}

/// `context` is kept for the next stage.
async fn proceed(
    stage: Stage,
    request: &Request,
    key: &str,
    context: &mut Option<Arc<Context>>,
    outcome: &mut Outcome,
) -> Result<()> {
    let staging = request.staging().await?;
    // A pod that outlived its Job, or a clean that is run again, finds the execution finished.
    let find_finished = async || {
        let receipt = finish::resume_clean(&staging, key).await?;
        Ok::<_, Error>(receipt.map(finished))
    };
    let is_alone = outcome.reached.is_some();
    let attempt = async {
        match find_finished().await? {
            Some(outcome) => Ok(outcome),
            None if stage == Stage::Tally => {
                let summary = failure::loaded_so_far(&staging.run(key)).await;
                Ok(Outcome {
                    untouched: summary.is_none(),
                    notes: Vec::from_iter(summary),
                    ..Outcome::default()
                })
            }
            None => {
                let context = match context {
                    Some(context) => context,
                    none => {
                        none.insert(Context::open(request.clone(), staging.clone(), key).await?)
                    }
                };
                work(stage, context, is_alone).await
            }
        }
    };
    let later = match attempt.await {
        Ok(outcome) => outcome,
        Err(error) => match find_finished().await {
            Ok(Some(outcome)) => outcome,
            _ => return Err(explain(error, stage, &staging, key, outcome).await),
        },
    };
    let earlier = std::mem::take(outcome);
    *outcome = Outcome {
        reached: earlier.reached,
        plan: earlier.plan,
        stages: earlier.stages,
        completions: earlier
            .completions
            .into_iter()
            .chain(later.completions)
            .collect(),
        totals: later.totals.or(earlier.totals),
        rejects: later.rejects.or(earlier.rejects),
        notes: [earlier.notes, later.notes].concat(),
        ..later
    };
    Ok(())
}

async fn explain(
    mut error: Error,
    stage: Stage,
    staging: &Staging,
    key: &str,
    outcome: &mut Outcome,
) -> Error {
    let root = staging.run(key);
    outcome.abandoned = failure::abandon_for(&root, &error).await;
    if matches!(stage, Stage::Load | Stage::Verify) {
        match failure::loaded_so_far(&root).await {
            Some(summary) => error.message = format!("{error}; {summary}"),
            None => outcome.untouched = true,
        }
    }
    if error.reason == Reason::BadRecords {
        outcome.rejects = Some(staging.rejects(key).to_string());
    } else {
        keep_message(&error, stage, staging.rejects(key), outcome).await;
    }
    error
}

/// Leaves in `folder` a message that the status can't show whole, because it quotes data.
async fn keep_message(error: &Error, stage: Stage, folder: Location, outcome: &mut Outcome) {
    if redact(&error.message) == error.message {
        return;
    }
    let name = format!("{stage}-{}{FAILURE_SUFFIX}", task_index().unwrap_or(0));
    match folder
        .child(name)
        .put(format!("{stage} failed: {error}\n").into())
        .await
    {
        Ok(()) => outcome.rejects = Some(folder.to_string()),
        Err(error) => tracing::warn!(%error, "could not keep the failure's whole message"),
    }
}

fn task_index() -> Option<usize> {
    std::env::var("JOB_COMPLETION_INDEX").ok()?.parse().ok()
}

/// A pod that `is_alone` does the share of every pod that the stage would have.
async fn work(stage: Stage, context: &Arc<Context>, is_alone: bool) -> Result<Outcome> {
    let share = |pods: usize| {
        let (index, of) = if is_alone {
            (Some(0), 1)
        } else {
            (task_index(), pods)
        };
        let index = index.ok_or_else(|| Error::internal("JOB_COMPLETION_INDEX is not set"))?;
        Ok::<_, Error>(Share {
            index,
            of,
            progress: ProgressBar::hidden(),
        })
    };
    Ok(match stage::perform(stage, context, share).await? {
        Progress::Nothing => Outcome::default(),
        Progress::Finished(report) => finished(report),
        Progress::RoundCut(round, cut) => Outcome {
            completions: [(round, cut.pods as u32)].into(),
            totals: Some(Totals {
                input_bytes: context.plan.input_bytes() as i64,
                shuffled_bytes: cut.report.bytes as i64,
                ..Totals::default()
            }),
            ..Outcome::default()
        },
        Progress::Cut(cut) => {
            let verify_pods = if context.request.spec.verify == Verify::None {
                0
            } else {
                cut.load_pods
            };
            let pods = [
                (Stage::Write, cut.write_pods),
                (Stage::Load, cut.load_pods),
                (Stage::Verify, verify_pods),
            ];
            let completions = pods.map(|(stage, pods)| (stage, pods as u32)).into();
            Outcome {
                completions,
                ..reporting(summary::scanned(context, &cut))
            }
        }
    })
}

fn finished(report: Report) -> Outcome {
    Outcome {
        finished: true,
        ..reporting(report)
    }
}

fn reporting(report: Report) -> Outcome {
    let (totals, overtaken) = (Some(report.totals()), report.is_overtaken());
    let already_loaded = report
        .tables
        .iter()
        .map(|table| table.outcome)
        .dedup()
        .eq([report::Outcome::AlreadyLoaded]);
    Outcome {
        totals,
        overtaken,
        already_loaded,
        versions: report.versions(),
        rejects: report.rejects,
        notes: report.notes,
        ..Outcome::default()
    }
}

/// Shortens the longest text until the kubelet would keep the whole message.
fn fit(mut outcome: Outcome) -> Result<Vec<u8>> {
    const SHORTEST: usize = 200;
    loop {
        let message = serde_json::to_vec(&outcome).map_err(Error::internal)?;
        if message.len() <= MAX_OUTCOME_BYTES {
            return Ok(message);
        }
        let texts = outcome.notes.iter_mut().chain(
            outcome
                .failure
                .iter_mut()
                .map(|failure| &mut failure.message),
        );
        if let Some(longest) = texts
            .filter(|text| text.len() > SHORTEST)
            .max_by_key(|text| text.len())
        {
            longest.truncate(longest.floor_char_boundary(longest.len() / 4 * 3));
            longest.push('…');
        } else if outcome.notes.pop().is_none() {
            return Ok(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outcome_still_parses_and_keeps_its_start() {
        let failure = Failure {
            reason: Reason::BadRecords,
            message: "é\"".repeat(9000),
        };
        let outcome = Outcome {
            failure: Some(failure),
            notes: vec!["note ".repeat(90); 60],
            ..Outcome::default()
        };
        let message = fit(outcome).unwrap();
        assert!(message.len() <= MAX_OUTCOME_BYTES);
        let parsed: Outcome = serde_json::from_slice(&message).unwrap();
        assert!(parsed.failure.unwrap().message.starts_with("é\"é\"") && !parsed.notes.is_empty());
    }
}
