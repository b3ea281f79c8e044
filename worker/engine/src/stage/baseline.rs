//! Decides whether a `sync` table is compared with its last version, or with the live table.

use bulkload_base::{compute::blocking, error::Result};
use bulkload_crds::Verify;
use itertools::Itertools;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::{
    ledger::{Entry, Ledger},
    version::{SAMPLES, Sample, Version},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// Why the live table is read in place of a version.
    pub distrust: Option<String>,
    /// The rows of the version that were read back from the table.
    pub sampled: u64,
    /// Whether a load may have left cells with TTLs, which a scan does not always show.
    pub may_expire: bool,
    /// Whether no load of the table is known.
    #[serde(default)]
    pub is_first: bool,
}

impl Baseline {
    /// Also gives the version, if it can be trusted.
    pub async fn choose(
        context: &Context,
        table: usize,
        ledger: Option<&Ledger>,
    ) -> Result<(Self, Option<Version>)> {
        let (Some(ledger), Some(comparison)) = (ledger, context.tables[table].comparison) else {
            return Ok(Default::default());
        };
        let replaced = ledger.entries.iter().rposition(Entry::has_replaced);
        let recent = &ledger.entries[replaced.unwrap_or(0)..];
        let mut baseline = Self {
            may_expire: recent.iter().any(|entry| entry.has_ttls),
            is_first: ledger.entries.is_empty(),
            ..Self::default()
        };
        if !comparison.reads_version {
            return Ok((baseline, None));
        }
        let distrust = match ledger.entries.iter().max_by_key(|entry| entry.revision) {
            None => "no load of it is known".into(),
            Some(last) if !last.is_finished => format!("{last} stopped halfway"),
            Some(last) if last.version.is_none() || last.bulk_load != context.request.name => {
                format!("{last} loaded it last")
            }
            Some(last) if last.is_outrun => format!("it had later writes than {last}"),
            _ if context.request.spec.verify == Verify::Full => "`verify` is `full`".into(),
            Some(last) => match context
                .versions(table)
                .find(last.version.as_deref().unwrap_or_default())
                .await?
            {
                None => "its last version is gone".into(),
                Some(version) => match read_back(context, table, &version).await? {
                    Some(sampled) => {
                        baseline.sampled = sampled;
                        return Ok((baseline, Some(version)));
                    }
                    None => "a sample of its rows differs from its last version".to_owned(),
                },
            },
        };
        baseline.distrust = Some(distrust);
        Ok((baseline, None))
    }
}

/// How many rows were read, or `None` if any differs.
async fn read_back(context: &Context, table: usize, version: &Version) -> Result<Option<u64>> {
    let catalog = context.tables[table].sink.clone().catalog();
    let Some(catalog) = catalog.filter(|_| context.request.spec.verify != Verify::None) else {
        return Ok(Some(0));
    };
    let all = version
        .parts
        .iter()
        .flat_map(|part| part.samples.clone())
        .collect_vec();
    let samples = all.sample(&mut rand::rng(), SAMPLES).cloned().collect_vec();
    let planned = context.plan.tables[table].table.clone();
    blocking(move || {
        let scan = |sample: &Sample| catalog.clone().live_rows(&planned, sample.scan());
        for few in samples.chunks(4) {
            for (sample, live) in few.iter().zip(few.iter().map(scan).collect_vec()) {
                if !sample.matches(live?)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(samples.iter().map(|sample| sample.rows).sum()))
    })
    .await
}
