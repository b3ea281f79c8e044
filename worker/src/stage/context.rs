//! A plan, made ready to run in this process.

use std::sync::Arc;

use bulkload_crds::BulkLoadSpec;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use itertools::Itertools;

use super::{
    lookup,
    plan::{Plan, TablePlan},
};
use crate::{
    access::Access,
    budget::Budget,
    error::{At, Error, Result},
    mapping::{Catalog, Mapping, Relation},
    shuffle::RunStore,
    source::{self, Input, Surroundings},
    staging::{self, Staging},
    storage::Location,
    target::{self, Layout, Store, files::FilesStore, replace},
};

/// A BulkLoad, and the means of this process.
#[derive(Clone)]
pub struct Request {
    pub namespace: String,
    pub name: String,
    pub slot: Option<DateTime<Utc>>,
    pub spec: BulkLoadSpec,
    pub access: Access,
    pub budget: Budget,
}

impl Request {
    pub async fn staging(&self) -> Result<Staging> {
        Staging::open(&self.spec, &self.namespace, &self.name, &self.access).await
    }

    pub fn time_zone(&self) -> Result<Tz> {
        let name = self.spec.time_zone.as_deref().unwrap_or("UTC");
        name.parse().map_err(|_| Error::spec(format!("timeZone: `{name}` is not an IANA name such as Europe/Paris")))
    }

    pub async fn inputs(&self, started: DateTime<Utc>) -> Result<Vec<Arc<dyn Input>>> {
        let surroundings = Surroundings {
            s3: self.spec.s3.as_ref(),
            access: &self.access,
            slot: self.slot.unwrap_or(started),
            started,
            time_zone: self.time_zone()?,
            processes: self.budget.processes,
        };
        let mut inputs = Vec::new();
        for (index, source) in self.spec.sources.iter().enumerate() {
            inputs.push(source::open(source, &surroundings).await.at(self.source_place(index))?);
        }
        Ok(inputs)
    }

    pub fn stores(&self) -> Result<Vec<Arc<dyn Store>>> {
        let slot = self.slot.unwrap_or_else(Utc::now).with_timezone(&self.time_zone()?);
        let open = |target: &bulkload_crds::Target| match (&target.files, &target.hbase, &target.cassandra) {
            (Some(spec), None, None) => {
                let s3 = spec.s3.clone().or_else(|| self.spec.s3.clone());
                Ok(Arc::new(FilesStore { spec: spec.clone(), s3, access: self.access.clone(), slot }) as _)
            }
            (Some(_), ..) => Err(Error::spec("set either `files` or a cluster")),
            (None, ..) => target::open(target, &self.access),
        };
        let targets = self.spec.targets.iter().enumerate();
        targets.map(|(index, target)| open(target).at(format!("targets[{index}]"))).collect()
    }

    /// Removes what the targets keep outside staging, of one execution or of all.
    pub async fn remove_copies(&self, key: Option<&str>) -> Result<()> {
        let segments = [&self.namespace, &self.name, "runs"].into_iter().chain(key);
        let folder = segments.map(staging::path_segment).join("/");
        for (index, store) in self.stores()?.iter().enumerate() {
            store.remove_copies(&folder).await.at(format!("targets[{index}]"))?;
        }
        Ok(())
    }

    pub fn catalog(&self, relations: Vec<Relation>, started: DateTime<Utc>) -> Result<Catalog> {
        Ok(Catalog { relations, now: started, slot: self.slot.unwrap_or(started), time_zone: self.time_zone()? })
    }

    pub fn source_place(&self, index: usize) -> String {
        format!("sources[{index}] ({})", self.spec.sources[index].name)
    }

    /// Every table with its target's number and its place in the spec, in the order in which plans number them.
    pub fn tables(&self) -> impl Iterator<Item = (usize, &bulkload_crds::Table, String)> {
        self.spec.targets.iter().enumerate().flat_map(|(target, spec)| {
            let place = move |index: usize| format!("targets[{target}].tables[{index}] ({})", spec.tables[index].name);
            spec.tables.iter().enumerate().map(move |(index, table)| (target, table, place(index)))
        })
    }
}

pub struct Context {
    pub request: Request,
    pub staging: Staging,
    /// The execution's folder.
    pub root: Location,
    pub plan: Plan,
    pub inputs: Vec<Arc<dyn Input>>,
    pub tables: Vec<BoundTable>,
    pub runs: RunStore,
}

pub struct BoundTable {
    pub place: String,
    pub store: Arc<dyn Store>,
    pub layout: Arc<dyn Layout>,
    pub mapping: Mapping,
}

impl BoundTable {
    pub async fn new(plan: &TablePlan, store: Arc<dyn Store>, catalog: &Catalog) -> Result<Self> {
        let select = if plan.table.spec.select.is_some() { "select" } else { "with no `select`" };
        let bind = async {
            let query = catalog.compile(&plan.select).await?;
            let names = query.schema.fields().iter().map(|field| field.name());
            replace::check_settings(&plan.table.spec, store.has_cluster(), names)?;
            let layout = match query.aggregates() {
                true => store.grouped_layout(&plan.table, &query.schema, query.group_columns())?,
                false => store.layout(&plan.table, &query.schema)?,
            };
            let mapping = Mapping::new(&plan.table.spec.name, query, Arc::new(layout.clone()))?;
            Ok::<_, Error>(Self { place: plan.place.clone(), store, layout, mapping })
        };
        bind.await.at(select).at(&plan.place)
    }
}

impl Context {
    pub(super) fn new(
        request: Request,
        staging: Staging,
        plan: Plan,
        inputs: Vec<Arc<dyn Input>>,
        tables: Vec<BoundTable>,
    ) -> Arc<Self> {
        let root = staging.run(&plan.execution.key);
        let runs = RunStore::new(root.clone(), request.budget.run_memory);
        Arc::new(Self { request, staging, root, plan, inputs, tables, runs })
    }

    /// Takes up the execution that plan committed as `key`.
    pub async fn open(request: Request, staging: Staging, key: &str) -> Result<Arc<Self>> {
        let root = staging.run(key);
        let plan: Plan = staging::read(&root.child(Plan::PATH)).await?;
        let mut relations = Vec::new();
        for (index, (source, planned)) in request.spec.sources.iter().zip_eq(&plan.sources).enumerate() {
            let lookup = if source.lookup { Some(lookup::fetch(&root, index).await?) } else { None };
            relations.push(Relation { name: source.name.clone(), schema: planned.pinned.schema.clone(), lookup });
        }
        let (catalog, stores) = (request.catalog(relations, plan.execution.started)?, request.stores()?);
        let mut tables = Vec::new();
        for table in &plan.tables {
            tables.push(BoundTable::new(table, stores[table.target].clone(), &catalog).await?);
        }
        let inputs = request.inputs(plan.execution.started).await?;
        Ok(Self::new(request, staging, plan, inputs, tables))
    }
}
