//! Whether a run's BulkLoad wants it. A run may also come from a backup or be made by hand, and then holds a spec that
//! nobody asked to load.

use bulkload_crds::{BulkLoad, BulkLoadRun, BulkLoadStatus};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use crate::cluster::{Cluster, Result};

#[derive(Debug, PartialEq)]
pub enum Claim {
    Wanted,
    /// Its BulkLoad no longer lists it as active, and is about to delete it.
    Dismissed,
    Orphaned,
}

pub fn is_owned_by(run: &BulkLoadRun, load: &ObjectMeta) -> bool {
    let mut owners = run.owner_references().iter();
    owners.any(|owner| Some(&owner.uid) == load.uid.as_ref())
}

pub fn claim(run: &BulkLoadRun, load: &ObjectMeta, status: Option<&BulkLoadStatus>) -> Claim {
    let mut active = status.iter().flat_map(|status| &status.active);
    if !is_owned_by(run, load) {
        Claim::Orphaned
    } else if active.any(|record| record.name == run.name_any() && record.number == run.spec.number)
    {
        Claim::Wanted
    } else {
        Claim::Dismissed
    }
}

/// `cached` may be behind, so only its consent is taken for true.
pub async fn ask(run: &BulkLoadRun, cached: Option<&BulkLoad>, cluster: &Cluster) -> Result<Claim> {
    /// Without the spec, which may not decode.
    #[derive(Clone, Debug, serde::Deserialize, Resource)]
    #[resource(inherit = BulkLoad)]
    struct Parent {
        metadata: ObjectMeta,
        status: Option<BulkLoadStatus>,
    }
    if cached.is_some_and(|load| claim(run, &load.metadata, load.status.as_ref()) == Claim::Wanted)
    {
        return Ok(Claim::Wanted);
    }
    if run.owner_references().is_empty() {
        return Ok(Claim::Orphaned);
    }
    let load = cluster
        .beside::<Parent>(run)
        .get_opt(&run.spec.bulk_load)
        .await?;
    Ok(load.map_or(Claim::Orphaned, |load| {
        claim(run, &load.metadata, load.status.as_ref())
    }))
}
