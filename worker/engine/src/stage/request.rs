//! What a process is asked to load, before any plan.

use std::sync::Arc;

use bulkload_base::{
    access::Access,
    error::{At, Error, Result},
};
use bulkload_connector::{
    budget::Budget,
    sink::{Limits, Sink},
    source::{Source, Surroundings},
};
use bulkload_crds::{BulkLoadSpec, Mode, protocol::Action};
use bulkload_sql::{Relation, Relations};
use bulkload_storage::names::path_segment;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use itertools::Itertools;

use crate::staging::Staging;

/// Opens what a spec names. The engine knows no connector but through this.
#[async_trait::async_trait]
pub trait Connectors: Send + Sync {
    async fn source(
        &self,
        source: &bulkload_crds::Source,
        surroundings: &Surroundings<'_>,
    ) -> Result<Arc<dyn Source>>;

    fn sink(
        &self,
        target: &bulkload_crds::Target,
        surroundings: &Surroundings<'_>,
    ) -> Result<Arc<dyn Sink>>;
}

/// A BulkLoad, and the means of this process.
#[derive(Clone)]
pub struct Request {
    pub namespace: String,
    pub name: String,
    pub slot: Option<DateTime<Utc>>,
    pub action: Action,
    pub spec: BulkLoadSpec,
    pub access: Access,
    pub budget: Budget,
    pub connectors: Arc<dyn Connectors>,
}

impl Request {
    /// A rollback needs no input, and belongs to no slot.
    pub fn doing(mut self, action: Action) -> Result<Self> {
        self.action = action;
        if action.is_rollback() {
            (self.spec.sources, self.slot) = Default::default();
            if self.tables().next().is_none() {
                return Err(Error::spec(
                    "no table has `mode: sync`, so there is no version to go back to",
                ));
            }
        }
        Ok(self)
    }

    pub async fn staging(&self) -> Result<Staging> {
        let staging = Staging::open(&self.spec, &self.namespace, &self.name, &self.access).await?;
        Ok(if self.action.loads() {
            staging
        } else {
            staging.for_comparisons()
        })
    }

    pub(super) fn time_zone(&self) -> Result<Tz> {
        self.spec.zone().map_err(Error::spec)
    }

    fn surroundings(&self, started: DateTime<Utc>) -> Result<Surroundings<'_>> {
        Ok(Surroundings {
            s3: self.spec.s3.as_ref(),
            access: &self.access,
            slot: self.slot.unwrap_or(started),
            started,
            time_zone: self.time_zone()?,
            processes: self.budget.processes,
        })
    }

    pub(super) async fn inputs(&self, started: DateTime<Utc>) -> Result<Vec<Arc<dyn Source>>> {
        let (surroundings, mut inputs) = (self.surroundings(started)?, Vec::new());
        for (index, source) in self.spec.sources.iter().enumerate() {
            inputs.push(
                self.connectors
                    .source(source, &surroundings)
                    .await
                    .at(self.source_place(index))?,
            );
        }
        Ok(inputs)
    }

    pub fn sinks(&self) -> Result<Vec<Arc<dyn Sink>>> {
        let surroundings = self.surroundings(Utc::now())?;
        let open = |target: &bulkload_crds::Target| {
            Limits::of(&target.load).and_then(|_| self.connectors.sink(target, &surroundings))
        };
        let targets = self.spec.targets.iter().enumerate();
        targets
            .map(|(index, target)| open(target).at(format!("targets[{index}]")))
            .collect()
    }

    /// Removes what the targets keep outside staging, of one execution or of all.
    pub async fn remove_copies(&self, key: Option<&str>) -> Result<()> {
        let segments = [&self.namespace, &self.name, "runs"].into_iter().chain(key);
        let folder = segments.map(path_segment).join("/");
        for (index, sink) in self.sinks()?.iter().enumerate() {
            sink.transport()
                .remove_copies(&folder)
                .await
                .at(format!("targets[{index}]"))?;
        }
        Ok(())
    }

    pub fn catalog(&self, relations: Vec<Relation>, started: DateTime<Utc>) -> Result<Relations> {
        let (slot, time_zone) = (self.slot.unwrap_or(started), self.time_zone()?);
        Ok(Relations {
            relations,
            now: started,
            slot,
            time_zone,
            lookups: Default::default(),
        })
    }

    pub(super) fn source_place(&self, index: usize) -> String {
        format!("sources[{index}] ({})", self.spec.sources[index].name)
    }

    /// Every table that the action is about, with its target's number and its place in the spec. Plans number the tables
    /// in this order.
    pub fn tables(&self) -> impl Iterator<Item = (usize, &bulkload_crds::Table, String)> {
        self.spec
            .targets
            .iter()
            .enumerate()
            .flat_map(|(target, spec)| {
                let place = move |index: usize| {
                    format!(
                        "targets[{target}].tables[{index}] ({})",
                        spec.tables[index].name
                    )
                };
                spec.tables
                    .iter()
                    .enumerate()
                    .map(move |(index, table)| (target, table, place(index)))
            })
            .filter(|(_, table, _)| table.mode == Mode::Sync || !self.action.is_rollback())
    }
}
