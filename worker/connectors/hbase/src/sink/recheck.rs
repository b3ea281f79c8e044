//! Checks a table again before its files are sent, since it may have changed since plan.

use bulkload_base::error::{Error, Reason, Result};
use bulkload_hbase_client as client;
use bulkload_hbase_client::{Client, FamilyDescriptor};
use itertools::Itertools;

use super::recut::Staged;
use crate::{connect::cluster_error, definition::Definition};

/// Returns the notes for the report.
pub async fn check_table(
    client: &Client,
    name: &client::TableName,
    families: &[FamilyDescriptor],
    files: &[Staged],
) -> Result<Vec<String>> {
    let changed = |cause| {
        Error::new(
            Reason::TableChanged,
            format!("the table has changed since plan: {cause}"),
        )
    };
    let mut definition = Definition::from_cluster(families, super::ZstdFraming::HBase)?;
    // Plan has judged that, with the spec at hand.
    definition.allow_replication();
    if !client.is_enabled(name).await.map_err(cluster_error)? {
        return Err(Error::new(
            Reason::LoadFailed,
            "the table has changed since plan: it is disabled",
        ));
    }
    refuse_if_read_only(families)?;
    let mut notes = Vec::new();
    for family in files.iter().map(|file| &file.contents.family).unique() {
        let now = definition
            .families
            .get(family)
            .ok_or_else(|| changed(format!("its family `{family}` is gone")))?;
        now.refuse_if_unfit(family).map_err(changed)?;
        notes.extend(now.unmatched.iter().map(|setting| {
            format!(
                "The files for the family `{family}` of `{name}` lack its {setting} until a compaction rewrites them."
            )
        }));
    }
    Ok(notes)
}

pub fn refuse_if_read_only(families: &[FamilyDescriptor]) -> Result<()> {
    match super::is_read_only(families) {
        true => Err(Error::new(
            Reason::LoadFailed,
            "the table has changed since plan: it is read-only",
        )),
        false => Ok(()),
    }
}
