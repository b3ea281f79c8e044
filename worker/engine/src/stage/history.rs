//! What the stages ask of the tables' ledgers, and tell them.
//!
//! Plan reads them. Cut fixes the past that write fits the records to. Load checks under the lock that this past still
//! holds, and enters the execution. Clean marks it as finished.

use std::sync::Arc;

use bulkload_base::error::{At, Result};
use bulkload_connector::{
    reserved::TTL,
    sink::{PlannedTable, Sink},
};
use bulkload_crds::{BulkLoadSpec, Mode, Target, digest, protocol::Action};
use bulkload_storage::names::attempt_name;
use chrono::Utc;
use futures::future::try_join_all;

use super::{
    Context, Request,
    checkpoint::{Checkpoint, TableBooks},
    checks::Described,
    cut::Cut,
    plan::Caller,
};
use crate::{
    ledger::{
        Changes, Deletes, Entry, Ledger, MAX_DELETES, MAX_PUTS, MarkFile, Origin, Past, Puts, Span,
    },
    staging::Staging,
};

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
    let own = planned_entry(context, table);
    let path = format!("past/{table}-{}", attempt_name());
    Past::new(&context.staging, ledger, &own, span, &context.root, path).await
}

/// A table that may be loaded, and is yet to be entered in its ledger.
pub struct Cleared {
    table: usize,
    ledger: Ledger,
    entry: Entry,
    changes: Changes,
}

/// Fails if the files would make a table wrong. Only under the lock does its success last.
pub async fn clear(context: &Context, cut: &Cut, checkpoint: &Checkpoint) -> Result<Vec<Cleared>> {
    let all = checkpoint
        .tables
        .iter()
        .enumerate()
        .map(async |(table, books)| {
            let cleared = Cleared::new(context, cut, table, books).await;
            cleared.at(&context.tables[table].place)
        });
    Ok(try_join_all(all).await?.into_iter().flatten().collect())
}

pub async fn enter(context: &Context, cleared: Vec<Cleared>) -> Result<()> {
    let all = cleared.into_iter().map(|table| table.enter(context));
    try_join_all(all).await.map(drop)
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
    /// `None` for a table that has no ledger, or is left out.
    async fn new(
        context: &Context,
        cut: &Cut,
        table: usize,
        books: &TableBooks,
    ) -> Result<Option<Self>> {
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
        // A repair that restores the current version makes no other.
        if entry.action == Action::Repair
            && entry.version.is_some()
            && let Some(current) = context.versions(table).list(&ledger).await?.first()
            && current.content == books.content
        {
            entry.version = Some(current.key.clone());
        }
        let mut changes = Changes::default();
        if books.is_repeat {
            entry.replaces = false;
        } else {
            changes = changes_of(&plan.table, books);
            entry.deletes = changes.latest_delete.map(|latest| Deletes {
                latest,
                file: None,
                grace_seconds: ledger.table.grace_seconds,
            });
            (entry.span, entry.loads) = (changes.span, u32::from(!past.repeats));
            let settings = &context.request.spec.targets[plan.target].load;
            let earliest_put = changes
                .earliest_put
                .filter(|_| !settings.allow_older_than_deletes);
            past.check(&ledger, &entry, earliest_put, Utc::now())?;
        }
        Ok(Some(Self {
            table,
            ledger,
            entry,
            changes,
        }))
    }

    pub fn ledger_name(&self) -> String {
        self.ledger.table.name.clone()
    }

    async fn enter(self, context: &Context) -> Result<()> {
        let (ledger, mut entry, changes) = (self.ledger, self.entry, self.changes);
        let bound = &context.tables[self.table];
        let is_new = ledger.entries.iter().all(|other| other.key != entry.key);
        let join = async |files: Vec<(String, MarkFile)>, count: usize, path: String| {
            if !is_new || files.is_empty() {
                return Ok(None);
            }
            let locate = |(path, file): (String, _)| (context.root.child(path), file);
            let parts = files.into_iter().map(locate).collect();
            let to = context.staging.ledger(&ledger.table.name).child(path);
            MarkFile::join(parts, count, to).await.map(Some)
        };
        let joined = join(
            changes.delete_files,
            MAX_DELETES as usize,
            entry.deletes_path(),
        )
        .await?;
        if let Some(deletes) = &mut entry.deletes {
            deletes.file = joined.map(|(file, _)| file);
        }
        let joined = join(changes.put_files, MAX_PUTS, entry.puts_path()).await?;
        entry.puts = joined.map(|(file, latest)| Puts {
            latest,
            file,
            has_order: bound.packs_order,
        });
        Ledger::begin(&context.staging, &ledger.table, &entry)
            .await
            .at(&bound.place)
    }
}

/// What the files do to the table, with their sweeps.
fn changes_of(table: &PlannedTable, books: &TableBooks) -> Changes {
    let (time, tally) = (table.write_time.timestamp_micros(), books.tally);
    let mut changes = books.changes.clone().unwrap_or_else(|| Changes::at(time));
    let swept = match table.spec.mode {
        // A repair of such a table does not stand for all of its past.
        Mode::Upsert => tally.changed + tally.deleted,
        _ => tally.existing,
    };
    if swept > 0 {
        changes.add(Changes {
            latest_delete: Some(time - 1),
            has_unlisted_deletes: true,
            ..Changes::default()
        });
    }
    changes
}
