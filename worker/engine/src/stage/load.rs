//! Load and verify: hands each server its files, then reads their cells back.

use bulkload_base::error::{At, Result};
use bulkload_connector::sink::{FileSet, Limits, Loaded, Throttle};
use bulkload_crds::Verify;
use bulkload_storage::{Location, document};
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Context, FETCHES, Share,
    admission::{Admission, NODES_NAMED},
    cut::Cut,
    history,
    history::Cleared,
    write,
};

/// How many servers one process talks to at a time.
pub const SERVERS_AT_ONCE: usize = 8;

/// What a step did with one table's files on one server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done<T> {
    pub table: usize,
    pub started: DateTime<Utc>,
    pub ended: DateTime<Utc>,
    pub result: T,
    /// The servers that had held its process back by then.
    #[serde(default)]
    pub held_by: Vec<String>,
}

pub const LOAD: &str = "load";
pub const VERIFY: &str = "verify";

pub async fn load(context: &Context, cut: &Cut, share: &Share) -> Result<()> {
    let checkpoint = context.checkpoint().await?;
    let limits: Vec<_> = context
        .request
        .spec
        .targets
        .iter()
        .map(|target| Limits::of(&target.load))
        .try_collect()?;
    let work = async {
        let cleared = history::clear(context, cut, checkpoint).await?;
        let ledgers = cleared.iter().map(Cleared::ledger_name).collect();
        let admission = Admission::obtain(context, cut, checkpoint, &limits, ledgers).await?;
        history::enter(context, cleared).await?;

        let deal = |(target, limits)| admission.deal(target, limits, share.index, share.of);
        let (own, throttles): (Vec<_>, Vec<_>) = limits
            .iter()
            .enumerate()
            .map(deal)
            .map(|(own, allowance)| (own, Throttle::new(allowance)))
            .unzip();
        // Each target has its own limits, so none should wait for another.
        let turns = own
            .iter()
            .flat_map(|own| own.iter().enumerate())
            .sorted()
            .map(|(_, &destination)| destination);
        let load = async |table: usize, file_set: &FileSet<'_>| {
            let throttle = &throttles[context.plan.tables[table].target];
            let transport = context.tables[table].sink.transport();
            let loaded = transport.load(file_set, throttle).await?;
            Ok((loaded, throttle.held_by()))
        };
        each_file_set(context, cut, &admission, turns.collect(), share, LOAD, load).await
    };
    // By name alone, since one cluster has many addresses.
    let tables = context
        .tables
        .iter()
        .map(|table| table.layout.folder())
        .collect();
    context
        .staging
        .lock(&context.plan.execution.key, tables)
        .holding(work)
        .await
}

pub async fn verify(context: &Context, cut: &Cut, share: &Share) -> Result<()> {
    let depth = context.request.spec.verify;
    if depth == Verify::None {
        return Ok(());
    }
    let admission: Admission = document::read(&Admission::location(&context.root)).await?;
    let own = share.tasks(cut.destinations.len());
    let verify = async |table: usize, file_set: &FileSet<'_>| {
        let is_tied = admission.tied_tables.contains(&table);
        let depth = if is_tied { Verify::Full } else { depth };
        let transport = context.tables[table].sink.transport();
        Ok((transport.verify(file_set, depth).await?, Vec::new()))
    };
    each_file_set(context, cut, &admission, own, share, VERIFY, verify).await
}

/// What `step` committed for each table and destination. One without it is an error.
pub async fn results<T: DeserializeOwned>(root: &Location, step: &str) -> Result<Vec<Done<T>>> {
    let Admission { consignments, .. } = document::read(&Admission::location(root)).await?;
    let locations = consignments
        .into_iter()
        .map(|it| done_location(root, step, it.destination, it.table));
    stream::iter(locations)
        .map(async |location| document::read(&location).await)
        .buffered(FETCHES)
        .try_collect()
        .await
}

/// The report's note on the servers that slowed the load down, if any did.
pub fn held_back(loads: &[Done<Loaded>]) -> Option<String> {
    let servers = loads.iter().flat_map(|done| &done.held_by);
    let servers = servers.sorted().dedup().collect_vec();
    let mut named = servers.iter().take(NODES_NAMED).join(", ");
    if servers.len() > NODES_NAMED {
        named += &format!(" and {} more", servers.len() - NODES_NAMED);
    }
    (!servers.is_empty())
        .then(|| format!("The load was held back for the readers or the compactions of {named}."))
}

pub(super) fn done_location(
    root: &Location,
    step: &str,
    destination: usize,
    table: usize,
) -> Location {
    root.child(format!("{step}/{destination}-{table}.json"))
}

/// Servers go side by side, and a server's tables one after another. One server's failure does not stop the others,
/// so that a retry has the least left to do.
async fn each_file_set<T: Serialize + DeserializeOwned>(
    context: &Context,
    cut: &Cut,
    admission: &Admission,
    destinations: Vec<usize>,
    share: &Share,
    step: &str,
    work: impl AsyncFn(usize, &FileSet<'_>) -> Result<(T, Vec<String>)>,
) -> Result<()> {
    let root = &context.root;
    let serve = async |number: usize| {
        let destination = &cut.destinations[number];
        let manifests: Vec<_> = write::manifests(root, destination.write_tasks.clone())
            .try_collect()
            .await?;
        let files = manifests.into_iter().flat_map(|manifest| {
            let own = manifest
                .files
                .into_iter()
                .filter(|(server, _)| *server == destination.server);
            own.map(move |(_, file)| (manifest.table, file))
        });
        for (table, files) in files
            .into_group_map()
            .into_iter()
            .sorted_by_key(|(table, _)| *table)
        {
            let location = done_location(root, step, number, table);
            let is_admitted = admission
                .consignments
                .iter()
                .any(|it| (it.destination, it.table) == (number, table));
            if !is_admitted || location.head().await?.is_some() {
                continue;
            }
            let bound = &context.tables[table];
            let journal = root.child(format!("journal/{number}-{table}"));
            let file_set = context.file_set(table, &files, &journal);
            let started = Utc::now();
            let (result, held_by) = work(table, &file_set).await.at(&bound.place)?;
            document::commit(
                &location,
                Done {
                    table,
                    started,
                    ended: Utc::now(),
                    result,
                    held_by,
                },
            )
            .await?;
        }
        share.progress.inc(1);
        Ok(())
    };
    share.progress.set_length(destinations.len() as u64);
    let outcomes: Vec<Result<()>> = stream::iter(destinations)
        .map(serve)
        .buffer_unordered(SERVERS_AT_ONCE)
        .collect()
        .await;
    // One that another attempt would meet too says the most.
    outcomes
        .into_iter()
        .filter_map(Result::err)
        .max_by_key(|error| error.reason.exit_code())
        .map_or(Ok(()), Err)
}
