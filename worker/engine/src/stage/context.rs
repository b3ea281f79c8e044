//! A plan, made ready to run in this process.

use std::sync::Arc;

use bulkload_base::error::{At, Error, Result};
use bulkload_connector::{
    sink::{FileSet, Layout, Sink, StoreFile},
    source::{Pinned, Source},
};
use bulkload_crds::{Mode, Table, protocol::Action};
use bulkload_shuffle::RunStore;
use bulkload_sql::{Dataflow, Mapping, Query, Relation, Relations};
use bulkload_storage::{Location, document};
use itertools::Itertools;
use tokio::sync::{OnceCell, Semaphore};

use super::{
    Request,
    checkpoint::Checkpoint,
    cut::Cut,
    lookup,
    plan::{Plan, TablePlan},
};
use crate::{
    compare::Comparison, guards, order::OrderedEncoder, staging::Staging, version::Versions,
};

pub struct Context {
    pub request: Request,
    pub staging: Staging,
    /// The execution's folder.
    pub root: Location,
    pub plan: Plan,
    pub inputs: Vec<Arc<dyn Source>>,
    pub tables: Vec<BoundTable>,
    pub flow: Dataflow,
    pub runs: Arc<RunStore>,
    /// The runs of the versions.
    pub kept: RunStore,
    pub(super) cut: OnceCell<Arc<Cut>>,
    checkpoint: OnceCell<Checkpoint>,
    transfer_memory: Semaphore,
}

pub struct BoundTable {
    pub place: String,
    pub sink: Arc<dyn Sink>,
    pub layout: Arc<dyn Layout>,
    pub mapping: Mapping,
    /// Whether its records have `_order` in their keys.
    pub packs_order: bool,
    pub comparison: Option<Comparison>,
    /// As the request has it now.
    pub spec: Table,
}

impl BoundTable {
    pub fn writes_version(&self) -> bool {
        self.comparison
            .is_some_and(|comparison| comparison.writes_version)
    }

    /// Whether the run decides all of the table's rows, and tallies them.
    pub fn is_replaced(&self) -> bool {
        self.comparison
            .is_some_and(|comparison| !comparison.keeps_others)
    }

    /// Compiles the tables' SELECTs. `sinks` are by target.
    pub async fn all(
        request: &Request,
        catalog: &Relations,
        plans: &mut [TablePlan],
        sinks: &[Arc<dyn Sink>],
    ) -> Result<(Vec<Self>, Dataflow)> {
        let selects = plans
            .iter()
            .map(|plan| (&*plan.select, sinks[plan.target].type_meaning()))
            .collect_vec();
        let restored = |plan: &TablePlan| {
            Some(Query::with_no_input(
                plan.restores.as_ref()?.columns.clone(),
            ))
        };
        let queries = match plans.iter().map(restored).collect() {
            Some(queries) => Ok(queries),
            None => catalog.compile(&selects).await,
        };
        let queries = queries.map_err(|(table, error)| error.at(plans[table].select_place()))?;
        let bind = |((plan, query), (_, spec, _)): ((&mut TablePlan, Query), _)| {
            let mut live = request
                .spec
                .sources
                .iter()
                .positions(|source| source.is_live() && !source.lookup);
            plan.table.reads_live = live.any(|source| query.reads(source));
            Self::new(
                plan,
                (spec, request.action),
                sinks[plan.target].clone(),
                query,
            )
        };
        let tables: Vec<_> = plans
            .iter_mut()
            .zip(queries)
            .zip(request.tables())
            .map(bind)
            .try_collect()?;
        let flow = Dataflow::new(
            tables.iter().map(|table| &table.mapping),
            catalog.relations.len(),
        )?;
        Ok((tables, flow))
    }

    fn new(
        plan: &TablePlan,
        (spec, action): (&Table, Action),
        sink: Arc<dyn Sink>,
        query: Query,
    ) -> Result<Self> {
        let bind = || {
            let names = query.schema.fields().iter().map(|field| field.name());
            let is_database = sink.clone().catalog().is_some();
            if spec.mode == Mode::Sync && !is_database {
                return Err(Error::spec("mode: `sync` is for the tables of a database"));
            }
            guards::check_settings(
                (spec, if is_database { action } else { Action::Load }),
                sink.has_cluster(),
                names,
            )?;
            let layout = match query.aggregates() {
                true => sink.grouped_layout(&plan.table, &query.schema, query.group_columns())?,
                false => sink.layout(&plan.table, &query.schema)?,
            };
            if let Some(version) = plan
                .restores
                .as_ref()
                .filter(|version| version.format != layout.format())
            {
                let name = version.name;
                return Err(Error::spec(format!(
                    "the table's columns, families or default TTL have changed since the version {name:?}"
                )));
            }
            let is_reserved = |name: &str| !sink.has_column(&plan.table, name);
            let encoder =
                OrderedEncoder::new(layout.clone(), &plan.table, &query.schema, is_reserved)?;
            let packs_order = encoder.packs_order();
            let mapping = Mapping::new(&plan.table.spec.name, query, Arc::new(encoder))?;
            Ok::<_, Error>(Self {
                place: plan.place.clone(),
                sink,
                layout,
                mapping,
                packs_order,
                comparison: Comparison::of(action, spec.mode).filter(|_| is_database),
                spec: spec.clone(),
            })
        };
        bind().at(plan.select_place())
    }
}

impl Context {
    pub(super) fn new(
        request: Request,
        staging: Staging,
        plan: Plan,
        inputs: Vec<Arc<dyn Source>>,
        tables: Vec<BoundTable>,
        flow: Dataflow,
    ) -> Arc<Self> {
        let root = staging.run(&plan.execution.key);
        let runs = Arc::new(RunStore::new(root.clone(), request.budget.run_memory));
        Arc::new(Self {
            kept: RunStore::new(staging.versions(), 0),
            transfer_memory: Semaphore::new(request.budget.transfer_memory()),
            request,
            staging,
            root,
            plan,
            inputs,
            tables,
            flow,
            runs,
            cut: OnceCell::new(),
            checkpoint: OnceCell::new(),
        })
    }

    /// What the cut stage has committed.
    pub async fn cut(&self) -> Result<Arc<Cut>> {
        let read = async || Cut::read(&self.root).await.map(Arc::new);
        self.cut.get_or_try_init(read).await.cloned()
    }

    /// Commits it, unless another process has.
    pub async fn checkpoint(&self) -> Result<&Checkpoint> {
        let make = async || Checkpoint::make(self, &*self.cut().await?).await;
        self.checkpoint.get_or_try_init(make).await
    }

    pub(super) fn versions(&self, table: usize) -> Versions {
        let plan = &self.plan.tables[table];
        Versions::new(
            &self.staging,
            &self.request.spec.targets[plan.target].name,
            &plan.table.spec,
        )
    }

    pub(super) fn file_set<'a>(
        &'a self,
        table: usize,
        files: &'a [StoreFile],
        journal: &'a Location,
    ) -> FileSet<'a> {
        let (table, key) = (&self.plan.tables[table].table, &self.plan.execution.key);
        FileSet {
            table,
            bulk_load: &self.request.name,
            receipts: self.staging.receipts(),
            key,
            root: &self.root,
            files,
            journal,
            memory: &self.transfer_memory,
        }
    }

    /// Takes up the execution that plan committed as `key`.
    pub async fn open(request: Request, staging: Staging, key: &str) -> Result<Arc<Self>> {
        let root = staging.run(key);
        let mut plan: Plan = document::read(&root.child(Plan::PATH)).await?;
        let mut relations = Vec::new();
        for (index, (source, planned)) in request
            .spec
            .sources
            .iter()
            .zip_eq(&plan.sources)
            .enumerate()
        {
            let lookup = if planned.lookup_rows.is_some() {
                Some(lookup::fetch(&root, index).await?)
            } else {
                None
            };
            let Pinned {
                schema, untyped, ..
            } = planned.pinned.clone();
            relations.push(Relation {
                name: source.name.clone(),
                schema,
                lookup,
                untyped,
            });
        }
        let (catalog, sinks) = (
            request.catalog(relations, plan.execution.started)?,
            request.sinks()?,
        );
        let (tables, flow) = BoundTable::all(&request, &catalog, &mut plan.tables, &sinks).await?;
        let inputs = request.inputs(plan.execution.started).await?;
        Ok(Self::new(request, staging, plan, inputs, tables, flow))
    }
}
