//! What the stages ask of the tables' ledgers, and tell them.
//!
//! Plan leaves out a table that is loaded already or overtaken. Cut fixes the past that write fits the records to. Load
//! checks under the lock that this past still holds, and enters the execution. Clean marks it as finished.

use std::sync::Arc;

use bulkload_base::error::{At, Error, Result};
use bulkload_connector::{
    reserved::TTL,
    sink::{PlannedTable, Sink},
};
use bulkload_crds::{BulkLoadSpec, Mode, Target, digest, protocol::Action};
use bulkload_storage::names::attempt_name;
use chrono::Utc;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{
    Context, Request,
    checkpoint::{Checkpoint, TableBooks},
    checks::Described,
    cut::Cut,
    listing,
    plan::Caller,
};
use crate::{
    compare::Tally,
    ledger::{
        Changes, Deletes, Entry, Ledger, MAX_DELETES, MAX_PUTS, MarkFile, Origin, Past, Puts, Span,
    },
    report::Outcome,
    staging::{Execution, Staging},
};

/// Why a table is not loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub outcome: Outcome,
    pub cause: String,
}

impl Skip {
    pub fn loaded(by: impl std::fmt::Display) -> Self {
        let cause = format!("{by} has loaded it already; to load it again, change `rerunToken`");
        Self {
            outcome: Outcome::AlreadyLoaded,
            cause,
        }
    }
}

/// Each table's, where it has one.
pub async fn ledgers(
    request: &Request,
    staging: &Staging,
    described: &Described,
) -> Result<Vec<Option<Ledger>>> {
    let ledgers =
        request
            .tables()
            .zip(&described.tables)
            .map(|((target, _, place), table)| async move {
                read(staging, &described.sinks[target], table)
                    .await
                    .at(place)
            });
    try_join_all(ledgers.collect::<Vec<_>>()).await
}

async fn read(
    staging: &Staging,
    sink: &Arc<dyn Sink>,
    table: &PlannedTable,
) -> Result<Option<Ledger>> {
    let Some(catalog) = sink.clone().catalog() else {
        return Ok(None);
    };
    Ledger::read(staging, &catalog.identify(table).await?)
        .await
        .map(Some)
}

/// Its `input` is left to be filled.
pub fn origin(request: &Request, caller: &Caller<'_>, table: &bulkload_crds::Table) -> Origin {
    let spec = &request.spec;
    let asked = if let Caller::Operator { receipt_prefix, .. } = caller {
        receipt_prefix
    } else {
        ""
    };
    // A one-off's first part stands for the whole spec, of which only the token must count here.
    let request = match request.slot {
        Some(_) => asked.to_owned(),
        None => {
            let token = digest(spec.rerun_token.as_deref().unwrap_or_default());
            format!("{token}/{}", asked.split_once('/').unwrap_or_default().1)
        }
    };
    let table = bulkload_crds::Table {
        name: String::new(),
        max_deleted_percent: None,
        ..table.clone()
    };
    let mut rows = BulkLoadSpec {
        s3: spec.s3.clone(),
        time_zone: spec.time_zone.clone(),
        sources: spec.sources.clone(),
        targets: vec![Target {
            tables: vec![table],
            ..Target::default()
        }],
        ..BulkLoadSpec::default()
    };
    rows.sources
        .iter_mut()
        .for_each(|source| (source.wait_for, source.min_records) = (None, None));
    let selects = spec
        .targets
        .iter()
        .flat_map(|target| &target.tables)
        .filter_map(|table| table.select.as_deref());
    Origin {
        request,
        spec: rows.fingerprint(),
        selects: digest(&Vec::from_iter(selects).join(";")),
        input: None,
    }
}

/// What the ledger alone says against loading a table. `input` keeps the input's digest for the next.
pub async fn skip(
    (request, caller): (&Request, &Caller<'_>),
    (execution, input): (&Execution, &OnceCell<Option<String>>),
    table: &PlannedTable,
    ledger: &Ledger,
) -> Result<Option<Skip>> {
    let later = match table.spec.mode {
        _ if table.is_forward() => ledger.later_slot(execution.as_of()),
        Mode::Replace => ledger.later_replace(table.write_time),
        _ => None,
    };
    if let Some(later) = later.filter(|_| !request.action.is_rollback()) {
        let cause =
            format!("nothing was loaded, because it was overtaken: {later} has replaced the table");
        return Ok(Some(Skip {
            outcome: Outcome::Overtaken,
            cause,
        }));
    }
    if matches!(caller, Caller::Command { .. }) || request.action != Action::Load {
        return Ok(None);
    }
    let origin = origin(request, caller, &table.spec);
    let candidates = ledger.candidates(&request.name, request.slot, &origin.request);
    let has_same_rejects =
        |entry: &Entry| !entry.has_rejects || entry.origin.selects == origin.selects;
    for entry in candidates
        .into_iter()
        .filter(|entry| entry.origin.spec == origin.spec && has_same_rejects(entry))
    {
        // Under another name, the same spec may well be meant for new input.
        let list = || async {
            let listing = listing::now(request, execution.started).await?;
            Ok::<_, Error>(listing::digest_of(&listing))
        };
        if entry.bulk_load == request.name
            || (entry.origin.input.is_some()
                && entry.origin.input == *input.get_or_try_init(list).await?)
        {
            return Ok(Some(Skip::loaded(entry)));
        }
    }
    Ok(None)
}

/// The table's entry, as far as plan knows it.
fn planned_entry(context: &Context, table: usize) -> Entry {
    let (execution, plan) = (&context.plan.execution, &context.plan.tables[table]);
    let bound = &context.tables[table];
    let restored = plan.restores.as_ref().map(|version| version.key.clone());
    Entry {
        action: context.request.action,
        version: restored.or((bound.spec.mode == Mode::Sync).then(|| execution.key.clone())),
        has_ttls: bound
            .mapping
            .query
            .schema
            .fields()
            .iter()
            .any(|field| field.name().starts_with(TTL)),
        key: execution.key.clone(),
        bulk_load: context.request.name.clone(),
        slot: execution.slot,
        started: execution.started,
        write_time: if plan.table.spec.write_time.is_none() {
            plan.table.write_time
        } else {
            execution.write_time
        },
        origin: plan.origin.clone(),
        replaces: plan.table.sweeps(),
        ..Entry::default()
    }
}

async fn ledger(context: &Context, table: usize) -> Result<Option<Ledger>> {
    let plan = &context.plan.tables[table];
    if !(context.plan.loads || context.request.action == Action::DryRun) || plan.skip.is_some() {
        return Ok(None);
    }
    read(&context.staging, &context.tables[table].sink, &plan.table).await
}

/// The ledger that the execution is written for. A `replace` or a `sync` reads the table next, and must not find another
/// load halfway. One that begins later shows in the ledger.
pub async fn ledger_to_follow(context: &Context, table: usize) -> Result<Option<Ledger>> {
    let (own, read) = (planned_entry(context, table), ledger(context, table));
    if !(own.replaces && context.plan.loads) {
        return read.await;
    }
    let tables = [context.tables[table].layout.folder()].into();
    context.staging.lock(&own.key, tables).holding(read).await
}

/// `span` holds the table's write times.
pub async fn past(
    context: &Context,
    table: usize,
    ledger: Option<Ledger>,
    span: Span,
) -> Result<Past> {
    let Some(ledger) = ledger else {
        return Ok(Past::default());
    };
    let (own, path) = (
        planned_entry(context, table),
        format!("past/{table}-{}", attempt_name()),
    );
    Past::new(
        (&context.staging, ledger),
        &own,
        span,
        (&context.root, path),
    )
    .await
}

/// A table that may be loaded, and is yet to be entered in its ledger.
pub struct Cleared {
    table: usize,
    ledger: Ledger,
    entry: Entry,
    changes: Changes,
}

/// Fails if the files would make a table wrong. The caller holds the lock.
pub async fn clear(context: &Context, cut: &Cut, checkpoint: &Checkpoint) -> Result<Vec<Cleared>> {
    let clear = async |table: usize, books: &TableBooks| {
        let Some(ledger) = ledger(context, table).await? else {
            return Ok(None);
        };
        let (plan, past) = (&context.plan.tables[table], cut.past(table));
        let mut entry = Entry {
            rows: books.rows.clone(),
            row_count: Some(books.row_count(&context.tables[table])),
            is_outrun: books.tally.newer > 0,
            has_rejects: cut.rejected.count > 0,
            ..planned_entry(context, table)
        };
        if entry.action == Action::Repair && entry.version.is_some() {
            let current = context
                .versions(table)
                .list(&ledger)
                .await?
                .into_iter()
                .next();
            let same = current.filter(|current| current.content == books.content);
            entry.version = same.map(|same| same.key).or(entry.version);
        }
        if books.is_repeat {
            entry.replaces = false;
            return Ok(Some(Cleared {
                table,
                ledger,
                entry,
                changes: Changes::default(),
            }));
        }
        let write_time = plan.table.write_time.timestamp_micros();
        let mut changes = books
            .changes
            .clone()
            .unwrap_or_else(|| Changes::at(write_time));
        // A repair of an `upsert` table does not stand for all of its past.
        let Tally {
            existing,
            changed,
            deleted,
            ..
        } = books.tally;
        let swept = if context.tables[table].spec.mode == Mode::Upsert {
            changed + deleted
        } else {
            existing
        };
        if swept > 0 {
            changes.add(Changes {
                latest_delete: Some(write_time - 1),
                has_unlisted_deletes: true,
                ..Changes::default()
            });
        }
        let grace_seconds = ledger.table.grace_seconds;
        entry.deletes = changes.latest_delete.map(|latest| Deletes {
            latest,
            file: None,
            grace_seconds,
        });
        (entry.span, entry.loads) = (changes.span, u32::from(!past.repeats));
        let is_checked = !context.request.spec.targets[plan.target]
            .load
            .allow_older_than_deletes;
        past.check(
            &ledger,
            &entry,
            changes.earliest_put.filter(|_| is_checked),
            Utc::now(),
        )?;
        Ok::<_, Error>(Some(Cleared {
            table,
            ledger,
            entry,
            changes,
        }))
    };
    let all = checkpoint
        .tables
        .iter()
        .enumerate()
        .map(async |(table, books)| clear(table, books).await.at(&context.tables[table].place));
    Ok(try_join_all(all).await?.into_iter().flatten().collect())
}

pub async fn enter(context: &Context, cleared: Vec<Cleared>) -> Result<()> {
    let enter = async |Cleared {
                           table,
                           ledger,
                           mut entry,
                           changes,
                       }| {
        let is_new = ledger.entries.iter().all(|other| other.key != entry.key);
        let join = async |files: Vec<(String, MarkFile)>, count: usize, path: String| {
            let parts = Vec::from_iter(
                files
                    .into_iter()
                    .map(|(path, file)| (context.root.child(path), file)),
            );
            let to = context.staging.ledger(&ledger.table.name).child(path);
            if is_new && !parts.is_empty() {
                MarkFile::join(parts, count, to).await.map(Some)
            } else {
                Ok(None)
            }
        };
        let deletes = join(
            changes.delete_files,
            MAX_DELETES as usize,
            entry.deletes_path(),
        )
        .await?;
        entry
            .deletes
            .iter_mut()
            .for_each(|all| all.file = deletes.map(|(file, _)| file));
        let (puts, has_order) = (
            join(changes.put_files, MAX_PUTS, entry.puts_path()).await?,
            context.tables[table].packs_order,
        );
        entry.puts = puts.map(|(file, latest)| Puts {
            latest,
            file,
            has_order,
        });
        Ledger::begin(&context.staging, &ledger.table, &entry)
            .await
            .at(&context.tables[table].place)
    };
    try_join_all(cleared.into_iter().map(enter)).await.map(drop)
}

/// Both are ledgers' names. `outrun` are those whose verification found later writes.
pub async fn finish(context: &Context, tables: &[String], outrun: &[&String]) -> Result<()> {
    let key = &context.plan.execution.key;
    try_join_all(
        tables
            .iter()
            .map(|table| Ledger::finish(&context.staging, table, key, outrun.contains(&table))),
    )
    .await
    .map(drop)
}

impl Cleared {
    pub fn ledger_name(&self) -> String {
        self.ledger.table.name.clone()
    }
}
