//! The step between write and load: adds up each table's books, and applies its guards.

use bulkload_base::error::{At, Error, Result};
use bulkload_crds::{Mode, protocol::Action};
use bulkload_storage::document;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{BoundTable, Context, cut::Cut, write};
use crate::{
    compare::{Difference, SHOWN_DIFFERENCES, Tally},
    guards,
    ledger::Changes,
};

/// Every table's files are complete, and its books balance. Nothing is loaded without it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub tables: Vec<TableBooks>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableBooks {
    pub mapped: u64,
    pub written: u64,
    pub merged: u64,
    pub expired: u64,
    #[serde(rename = "replaced")]
    pub tally: Tally,
    /// The first few.
    pub differences: Vec<Difference>,
    /// See [`write::WriteManifest::met_damage`].
    pub met_damage: bool,
    /// See [`crate::version::Summary::content`].
    pub content: u64,
    pub files: u64,
    pub bytes: u64,
    /// `None` where the files only put values, all at the run's write time.
    pub changes: Option<Changes>,
    /// A digest of the rows, if the plan asks for it.
    pub rows: Option<String>,
    /// Whether those very rows have been loaded for this request, so that they are not loaded again.
    pub is_repeat: bool,
}

impl TableBooks {
    fn add(&mut self, task: write::WriteManifest) {
        if let Some(changes) = task.changes {
            self.changes.get_or_insert_default().add(changes);
        }
        self.mapped += task.mapped;
        self.written += task.written;
        self.merged += task.merged;
        self.expired += task.expired;
        self.tally += task.tally;
        self.met_damage |= task.met_damage;
        let content = task.part.map_or(0, |part| part.content);
        self.content = self.content.wrapping_add(content);
        self.differences.extend(task.differences);
        self.differences.truncate(SHOWN_DIFFERENCES);
        self.files += task.files.len() as u64;
        self.bytes += task.files.iter().map(|(_, file)| file.bytes).sum::<u64>();
    }

    fn check_balance(&self) -> Result<()> {
        let (mapped, written, merged) = (self.mapped, self.written, self.merged);
        if mapped == written + merged {
            return Ok(());
        }
        Err(Error::internal(format!(
            "the books do not balance: {mapped} mapped, {written} written, {merged} merged"
        )))
    }

    /// The `rows` of `expect`.
    pub fn row_count(&self, table: &BoundTable) -> u64 {
        if table.is_replaced() {
            self.tally.rows()
        } else {
            self.written
        }
    }
}

/// Applies `maxDeletedPercent` and `expect`.
async fn guard(context: &Context, cut: &Cut, index: usize, books: &TableBooks) -> Result<()> {
    let (table, action) = (&context.tables[index], context.request.action);
    if action == Action::Diff || action.is_rollback() {
        return Ok(());
    }
    if table.is_replaced() {
        guards::check_deleted(&table.spec, books.tally)?;
    }
    let mut previous_rows = cut.past(index).previous_rows;
    // Plain files have no ledger, and neither had the first release.
    if previous_rows.is_none() && !table.spec.expect.is_empty() {
        let target = &context.request.spec.targets[context.plan.tables[index].target].name;
        previous_rows = context
            .staging
            .last_loaded(target, &table.spec.name)
            .await?
            .map(|previous| previous.written);
    }
    guards::check_expectations(
        &table.spec,
        books.row_count(table),
        previous_rows,
        books.tally,
    )
}

impl Checkpoint {
    pub const PATH: &str = "sealed.json";

    pub(super) async fn make(context: &Context, cut: &Cut) -> Result<Self> {
        let location = context.root.child(Self::PATH);
        if let Some(checkpoint) = document::find(&location).await? {
            return Ok(checkpoint);
        }
        let mut tables = cut
            .mapped
            .iter()
            .map(|&mapped| TableBooks {
                mapped,
                ..TableBooks::default()
            })
            .collect_vec();
        let mut manifests = write::manifests(&context.root, 0..cut.write_tasks.count());
        let mut digests = vec![0_u64; tables.len()];
        while let Some(manifest) = manifests.try_next().await? {
            digests[manifest.table] = digests[manifest.table].wrapping_add(manifest.digest);
            tables[manifest.table].add(manifest);
        }
        for (books, table) in tables.iter().zip(&context.tables) {
            books.check_balance().at(&table.place)?;
        }
        for (index, (books, plan)) in tables.iter_mut().zip(&context.plan.tables).enumerate() {
            let spec = &plan.table.spec;
            // A record does not say which columns its values are for.
            let mut columns = context.tables[index].layout.encodings();
            columns.sort();
            let rows = serde_json::json!([
                digests[index],
                columns,
                spec.mode,
                spec.nulls,
                spec.write_time
            ]);
            books.rows = context
                .plan
                .digests_rows
                .then(|| bulkload_crds::digest(&rows.to_string()));
            books.is_repeat = spec.mode != Mode::Sync
                && books
                    .rows
                    .as_ref()
                    .is_some_and(|rows| cut.past(index).loaded_rows.contains(rows));
            if !books.is_repeat && plan.skip.is_none() {
                guard(context, cut, index, books).await.at(&plan.place)?;
            }
        }
        document::commit(&location, Self { tables }).await
    }
}
