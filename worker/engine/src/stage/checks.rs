//! Plan's checks: everything that can be found wrong before a record is read.

use std::{collections::HashSet, sync::Arc};

use bulkload_base::error::{At, Error, Result};
use bulkload_connector::{
    reserved::is_cell_time,
    sink::{PlannedTable, Sink},
    source::{Demand, Pinned, Source, Split},
};
use bulkload_crds::{Table, protocol::Action};
use bulkload_sql::{Dataflow, Relation, Relations};
use bulkload_storage::{Location, Object};
use chrono::{DateTime, TimeDelta, Utc};
use itertools::Itertools;

use super::{
    Request, context::BoundTable, lookup, plan::TablePlan, read::Reader, rejects::RejectLog, tasks,
    tasks::ScanTask,
};
use crate::{staging::Execution, version::Summary};

/// How far the clock that named a slot may be ahead of ours.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// Up to this size of its objects, the side of a join is broadcast and not shuffled.
const SMALL_SIDE_BYTES: u64 = 8 << 20;

/// The sources as they are now.
pub struct Sources {
    pub inputs: Vec<Arc<dyn Source>>,
    pub pinned: Vec<Pinned>,
    /// `None` for a live table.
    pub objects: Vec<Option<Vec<Object>>>,
    pub catalog: Relations,
}

impl Sources {
    pub async fn pin(request: &Request, started: DateTime<Utc>, wait: bool) -> Result<Self> {
        if !request.action.is_rollback() {
            check_names(
                "sources",
                request.spec.sources.iter().map(|source| &source.name),
            )?;
        }
        let inputs = request.inputs(started).await?;
        let (mut all_pinned, mut all_objects, mut relations) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (source, input)) in request.spec.sources.iter().zip(&inputs).enumerate() {
            let place = request.source_place(index);
            if wait {
                input.wait().await.at(&place)?;
            }
            let (pinned, objects) = input.pin().await.at(&place)?;
            let mut lookup = None;
            if source.lookup {
                let objects = objects.as_deref().unwrap_or_default();
                let rows = lookup::read(&source.name, input, &pinned, objects).await;
                lookup = Some(rows.at(&place)?);
            }
            relations.push(Relation {
                name: source.name.clone(),
                schema: pinned.schema.clone(),
                lookup,
                untyped: pinned.untyped.clone(),
            });
            all_pinned.push(pinned);
            all_objects.push(objects);
        }
        Ok(Self {
            inputs,
            pinned: all_pinned,
            objects: all_objects,
            catalog: request.catalog(relations, started)?,
        })
    }

    pub fn objects(&self, source: usize) -> &[Object] {
        self.objects[source].as_deref().unwrap_or_default()
    }

    /// Objects are cut at about `bytes`.
    pub async fn splits(&self, source: usize, demand: &Demand, bytes: u64) -> Result<Vec<Split>> {
        self.inputs[source]
            .splits(&self.pinned[source], self.objects(source), demand, bytes)
            .await
    }

    /// It keeps no bad record but the first few.
    pub fn reader(&self, source: usize, demand: Demand) -> Reader<'_> {
        let input = (&*self.inputs[source], &self.pinned[source]);
        Reader::new(
            &self.catalog.relations[source].name,
            input,
            demand,
            RejectLog::new(None),
        )
    }

    /// Reads the small sources that only ever are the right side of a join as lookups, and returns them.
    async fn look_up_small_sides(&mut self, request: &Request, flow: &Dataflow) -> Vec<usize> {
        let bytes = |objects: &Option<Vec<Object>>| {
            objects
                .as_ref()
                .map_or(u64::MAX, |all| all.iter().map(|it| it.size).sum())
        };
        let sizes = self.objects.iter().map(bytes).collect_vec();
        let most = SMALL_SIDE_BYTES.min(sizes.iter().max().unwrap_or(&0) / 4);
        let mut found = Vec::new();
        for source in
            (0..sizes.len()).filter(|&source| sizes[source] <= most && flow.could_look_up(source))
        {
            let name = &request.spec.sources[source].name;
            if let Ok(rows) = lookup::read(
                name,
                &self.inputs[source],
                &self.pinned[source],
                self.objects(source),
            )
            .await
            {
                self.catalog.relations[source].lookup = Some(rows);
                found.push(source);
            }
        }
        found
    }

    pub fn table_plans(&self, request: &Request, described: &Described) -> Result<Vec<TablePlan>> {
        let plan = |(index, (target, _, place)): (usize, (usize, _, String))| {
            let table = &described.tables[index];
            let restores = described.restored.get(index).cloned();
            if !table
                .write_time
                .timestamp_subsec_nanos()
                .is_multiple_of(1_000_000)
            {
                return Err(Error::spec("writeTime: it must be in whole milliseconds").at(place));
            }
            // A diff compares no times, and not every column has them.
            let is_idle = |column: &str| request.action == Action::Diff && is_cell_time(column);
            let has_column = |column: &str| {
                !is_idle(column) && described.sinks[target].has_column(table, column)
            };
            let select = match restores {
                Some(_) => String::new(),
                None => self.select(&table.spec, has_column).at(&place)?,
            };
            Ok(TablePlan {
                target,
                place,
                select,
                table: table.clone(),
                origin: Default::default(),
                skip: None,
                restores,
            })
        };
        request.tables().enumerate().map(plan).collect()
    }

    /// The table's SELECT, or the one that stands for none. That leaves out folder columns that the table lacks, and
    /// keeps a live table's write times and TTLs if the table takes them.
    pub fn select(&self, table: &Table, has_column: impl Fn(&str) -> bool) -> Result<String> {
        if let Some(select) = &table.select {
            return Ok(select.clone());
        }
        let sources = self.catalog.relations.iter().zip(&self.pinned);
        let several = |_| {
            Error::spec(
                "it needs a `select`, because the spec has not exactly one source besides lookups",
            )
        };
        let (relation, pinned) = sources
            .filter(|(relation, _)| relation.lookup.is_none())
            .exactly_one()
            .map_err(several)?;
        let omitted = pinned
            .folder_columns
            .iter()
            .filter(|column| !has_column(column))
            .collect_vec();
        let names = relation
            .schema
            .fields()
            .iter()
            .map(|field| field.name())
            .filter(|_| pinned.format.is_none());
        let times = names
            .filter(|name| is_cell_time(name) && has_column(name))
            .collect_vec();
        Ok(Relations::default_select(relation, &omitted, &times))
    }
}

pub struct Checked {
    pub sources: Sources,
    pub plans: Vec<TablePlan>,
    pub tables: Vec<BoundTable>,
    pub flow: Dataflow,
    pub scan_tasks: Vec<ScanTask>,
}

/// The tables as they are now, in the order of [`Request::tables`].
pub struct Described {
    pub sinks: Vec<Arc<dyn Sink>>,
    pub tables: Vec<PlannedTable>,
    /// For a rollback, each one's version.
    pub restored: Vec<Summary>,
}

impl Described {
    /// `scratch` is a folder of staging for the stores' probes, given if the run is to load.
    pub async fn new(
        request: &Request,
        execution: &Execution,
        scratch: Option<&Location>,
    ) -> Result<Self> {
        check_names(
            "targets",
            request.spec.targets.iter().map(|target| &target.name),
        )?;
        if let Some(index) = request
            .spec
            .targets
            .iter()
            .position(|target| target.tables.is_empty())
        {
            return Err(Error::spec(format!(
                "targets[{index}].tables: there must be at least one"
            )));
        }
        let (sinks, mut tables) = (request.sinks()?, Vec::new());
        for (target, table, place) in request.tables() {
            let sink = &sinks[target];
            let is_database = sink.clone().catalog().is_some();
            let asked = table
                .write_time
                .map(|time| ("`writeTime`", time))
                .or(request.slot.map(|slot| ("the slot", slot)));
            if let Some((field, time)) =
                asked.filter(|(_, time)| is_database && *time > execution.started + CLOCK_SKEW)
            {
                let cause = format!(
                    "{field}, {time:?}, is in the future, and its cells would hide every write until then"
                );
                return Err(Error::spec(cause).at(place));
            }
            let scratch = scratch
                .filter(|_| sink.has_cluster())
                .map(|scratch| scratch.child(tables.len()));
            let is_repair = request.action == Action::Repair && is_database;
            tables.push(PlannedTable {
                spec: Table {
                    write_time: table.write_time.filter(|_| !is_repair),
                    ..table.clone()
                },
                definition: sink.describe(table, scratch.as_ref()).await.at(place)?,
                write_time: table.write_time.unwrap_or(execution.write_time),
                started: execution.started,
                time_zone: request.time_zone()?.name().into(),
                reads_live: false,
                is_repair,
            });
        }
        Ok(Self {
            sinks,
            tables,
            restored: Vec::new(),
        })
    }
}

impl Checked {
    /// The tables come first, so that a fault in them does not wait for a marker.
    pub async fn new(
        request: &Request,
        execution: &Execution,
        described: Described,
        wait: bool,
    ) -> Result<Self> {
        let mut sources = Sources::pin(request, execution.started, wait).await?;
        let mut plans = sources.table_plans(request, &described)?;
        let (mut tables, mut flow) =
            BoundTable::all(request, &sources.catalog, &mut plans, &described.sinks).await?;
        // What fails here fails again in the scan, which can say more of it.
        let small = sources.look_up_small_sides(request, &flow).await;
        if !small.is_empty() {
            match BoundTable::all(request, &sources.catalog, &mut plans, &described.sinks).await {
                Ok(bound) => (tables, flow) = bound,
                Err(_) => small
                    .into_iter()
                    .for_each(|source| sources.catalog.relations[source].lookup = None),
            }
        }
        // One table has several spellings, such as `t` and `default:t`.
        let mut folders = HashSet::new();
        if let Some((plan, _)) = plans
            .iter()
            .zip(&tables)
            .find(|(plan, table)| !folders.insert((plan.target, table.layout.folder())))
        {
            let cause = "the target has this table twice; join the two SELECTs with UNION ALL";
            return Err(Error::spec(cause).at(&plan.place));
        }
        let scanned = (0..sources.pinned.len())
            .filter(|source| flow.reads(*source))
            .collect_vec();
        let size = tasks::task_size(
            request.budget,
            scanned.iter().flat_map(|&source| sources.objects(source)),
        );
        let mut splits = Vec::new();
        for source in scanned {
            let demand = flow.demand(source, &sources.pinned[source].schema);
            splits.push((
                source,
                sources
                    .splits(source, &demand, size)
                    .await
                    .at(request.source_place(source))?,
            ));
        }
        Ok(Self {
            sources,
            plans,
            tables,
            flow,
            scan_tasks: tasks::scan_tasks(splits, size)?,
        })
    }

    /// How many objects a source has, or key ranges if it is a live table, and their bytes.
    pub fn size(&self, source: usize) -> (u64, u64) {
        let splits = || {
            self.scan_tasks
                .iter()
                .filter(|task| task.source == source)
                .map(|task| task.splits.len())
                .sum()
        };
        let count = self.sources.objects[source]
            .as_ref()
            .map_or_else(splits, Vec::len);
        (
            count as u64,
            self.sources
                .objects(source)
                .iter()
                .map(|object| object.size)
                .sum(),
        )
    }
}

/// There must be some, and no two alike.
fn check_names<'a>(field: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let names = names.collect_vec();
    match names.iter().duplicates().next() {
        Some(name) => Err(Error::spec(format!("{field}: `{name}` is there twice"))),
        None if names.is_empty() => {
            Err(Error::spec(format!("{field}: there must be at least one")))
        }
        None => Ok(()),
    }
}
