//! Keeps stores below their blocking file count, past which HBase holds back flushes and then refuses writes.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_hbase_client as client;
use bulkload_hbase_client::{FamilyDescriptor, Region, Regions};
use bulkload_hfile::Escaped;
use bulkload_values::private;
use itertools::Itertools;

use super::file::Contents;
use crate::gauge::PacedTable;

const SETTING: &str = "hbase.hstore.blockingStoreFiles";
const HBASE_DEFAULT: usize = 16;
/// For the flush that a load call causes, and one of the table's own.
const HEADROOM: usize = 2;
/// A minor compaction leaves fewer files than this alone.
const COMPACTION_MINIMUM: usize = 3;
const POLL: Duration = Duration::from_secs(1);
pub const COMPACTION_PATIENCE: Duration = Duration::from_secs(30 * 60);
/// A message has to fit a pod's termination message.
const POINTS_NAMED: usize = 64;

/// Each family's blocking count. A table that never compacts never blocks, and has none.
pub struct BlockingFiles(BTreeMap<Vec<u8>, usize>);

impl BlockingFiles {
    /// `site_setting` stands for the servers' own configuration, which no RPC shows.
    pub fn new(families: &[FamilyDescriptor], site_setting: Option<u32>) -> Self {
        let default = site_setting.map_or(HBASE_DEFAULT, |count| count as usize);
        let compacts = |family: &&FamilyDescriptor| {
            family
                .settings
                .get("COMPACTION_ENABLED")
                .is_none_or(|enabled| enabled.eq_ignore_ascii_case("true"))
        };
        let limit = |family: &FamilyDescriptor| {
            (
                family.name.clone(),
                family
                    .settings
                    .get(SETTING)
                    .and_then(|count| count.parse().ok())
                    .unwrap_or(default),
            )
        };
        Self(families.iter().filter(compacts).map(limit).collect())
    }

    /// Refuses files that alone would block a store, and says where to split. The points are the files' own first
    /// rows, so the files fit the new regions as they are.
    pub fn check(&self, regions: &Regions, files: &[Contents]) -> Result<()> {
        let mut stores: BTreeMap<_, Vec<&[u8]>> = BTreeMap::new();
        for file in files {
            for region in regions.position(&file.first_row)..=regions.position(&file.last_row) {
                stores
                    .entry((region, file.family.as_str()))
                    .or_default()
                    .push(&file.first_row);
            }
        }
        let (mut points, mut fullest) = (Vec::new(), None);
        for ((_, family), mut starts) in stores {
            let Some(&limit) = self
                .0
                .get(family.as_bytes())
                .filter(|&&limit| starts.len() > limit)
            else {
                continue;
            };
            fullest = fullest.max(Some((starts.len(), family, limit)));
            starts.sort_unstable();
            points.extend(starts.into_iter().step_by((limit / 2).max(1)).skip(1));
        }
        let Some((count, family, limit)) = fullest else {
            return Ok(());
        };
        let points = points.into_iter().sorted().dedup().collect_vec();
        let stride = points.len().div_ceil(POINTS_NAMED).max(1);
        let named = points
            .iter()
            .skip(stride / 2)
            .step_by(stride)
            .map(|point| format!("`{}`", Escaped(point)));
        let cause = format!(
            "one region would get {count} files for the family `{family}`, and HBase blocks writes above {limit} \
             (`{SETTING}`; if the servers allow more, set `load.blockingStoreFiles`). Nothing was loaded. Split the \
             table at these rows, and retry: {}",
            private(named.format(", "))
        );
        Err(Error::new(Reason::TooLarge, cause))
    }

    /// How many more files a store can take, after waiting for compaction if need be. Zero if none came in time.
    pub async fn wait(
        &self,
        table: &PacedTable,
        region: &Region,
        family: &[u8],
    ) -> client::Result<usize> {
        let Some(limit) = self.0.get(family) else {
            return Ok(usize::MAX);
        };
        let (ceiling, began) = (
            limit.saturating_sub(HEADROOM).max(COMPACTION_MINIMUM),
            Instant::now(),
        );
        for round in 0_u32.. {
            let files = table.store_files(region, family).await?.len();
            if files < ceiling || began.elapsed() > COMPACTION_PATIENCE {
                return Ok(ceiling.saturating_sub(files));
            }
            if round == 0 {
                let (region, family) = (private(Escaped(&region.name)), Escaped(family));
                tracing::warn!(
                    "waiting for compaction: {region} has {files} files of `{family}`, and blocks at {limit}"
                );
            }
            // Servers compact by themselves too, so a user who may not ask for it only waits longer.
            if round % 10 == 0
                && let Err(error) = table.request_compaction(region, family).await
            {
                tracing::debug!(%error, "could not ask for a compaction");
            }
            table.pacer(region).await_compactions(POLL).await;
        }
        Ok(0)
    }
}
