//! The step between write and load.

use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Context, cut::Cut, write};
use crate::{
    error::{At, Error, Result},
    staging,
    target::replace::Replaced,
};

/// Every table's files are complete, and its books balance. Nothing is loaded without it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seal {
    pub tables: Vec<TableBooks>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TableBooks {
    pub mapped: u64,
    pub written: u64,
    pub merged: u64,
    pub expired: u64,
    pub replaced: Replaced,
    pub files: u64,
    pub bytes: u64,
}

impl Seal {
    pub const PATH: &str = "sealed.json";

    pub async fn make(context: &Context, cut: &Cut) -> Result<Self> {
        let location = context.root.child(Self::PATH);
        if let Some(seal) = staging::find(&location).await? {
            return Ok(seal);
        }
        let mut tables = cut.mapped.iter().map(|&mapped| TableBooks { mapped, ..TableBooks::default() }).collect_vec();
        let mut manifests = write::manifests(&context.root, (0..cut.write_tasks.count()).collect());
        while let Some(manifest) = manifests.try_next().await? {
            let books = &mut tables[manifest.table];
            books.mapped += manifest.mapped;
            books.written += manifest.written;
            books.merged += manifest.merged;
            books.expired += manifest.expired;
            books.replaced += manifest.replaced;
            books.files += manifest.files.len() as u64;
            books.bytes += manifest.files.iter().map(|(_, file)| file.bytes).sum::<u64>();
        }
        for (TableBooks { mapped, written, merged, .. }, table) in tables.iter().zip(&context.tables) {
            if *mapped != written + merged {
                let cause = format!("the books do not balance: {mapped} mapped, {written} written, {merged} merged");
                return Err(Error::internal(cause).at(&table.place));
            }
        }
        for (books, plan) in tables.iter().zip(&context.plan.tables) {
            books.replaced.check(&plan.table.spec).at(&plan.place)?;
        }
        staging::commit(&location, Self { tables }).await
    }
}
