//! The start of the first cut: checks that the scan read every record once, and applies the bad-record budget.

use std::sync::Arc;

use bulkload_base::{
    compute::blocking,
    error::{Error, Reason, Result},
};
use bulkload_connector::source::Extent;
use bulkload_storage::document;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Context, FETCHES, produce::Product, rejects, rejects::Rejected, scan, scan::ScanManifest,
    share::Running, tasks::ScanTask,
};
use crate::report::SourceReport;

#[derive(Serialize, Deserialize)]
pub struct CheckedScan {
    /// The paths of the manifests that count, in source order.
    pub manifests: Vec<String>,
    pub sources: Vec<SourceReport>,
    pub rejected: Rejected,
}

/// Shows `visit` each task's manifest. A split whose start was guessed counts only if the split before it ended there.
pub async fn scan(
    context: &Arc<Context>,
    visit: &mut (dyn FnMut(&Product) + Send),
) -> Result<CheckedScan> {
    let (root, tasks) = (&context.root, &context.plan.scan_tasks);
    let sources = context
        .request
        .spec
        .sources
        .iter()
        .zip(&context.plan.sources)
        .map(|(source, plan)| {
            let read = plan.lookup_rows.filter(|_| !plan.scanned).unwrap_or(0);
            let (name, objects, bytes) = (source.name.clone(), plan.objects, plan.bytes);
            SourceReport {
                name,
                objects,
                bytes,
                read,
                accepted: read,
                rejected: 0,
            }
        });
    let (mut sources, mut manifests, mut rejected) =
        (sources.collect_vec(), Vec::new(), Rejected::default());
    let fetch = |number| async move {
        let location = root.child(scan::manifest_path(number));
        let (manifest, task): (ScanManifest, ScanTask) =
            tokio::try_join!(document::read(&location), tasks.get(root, number))?;
        Ok::<_, Error>((number, task, manifest))
    };
    let mut fetched = stream::iter(0..tasks.count()).map(fetch).buffered(FETCHES);
    let (mut end, mut lines_before) = (0, 0);
    while let Some((number, mut task, mut manifest)) = fetched.try_next().await? {
        let (source, shared, mut path) =
            (task.source, context.clone(), scan::manifest_path(number));
        match task.splits.last_mut() {
            Some(split)
                if split.guesses_start
                    && manifest.extent.is_none_or(|found| found.start != end) =>
            {
                (split.guesses_start, split.after) = (
                    false,
                    Some(Extent {
                        start: 0,
                        end,
                        lines: lines_before,
                    }),
                );
                path = format!("scan/{number}-again.json");
                let again =
                    blocking(move || scan::scan(&shared, &task, &Running::alone(number))).await?;
                manifest = document::commit(&root.child(&path), again).await?;
            }
            Some(split) if split.guesses_start => {
                if let Some(path) = &manifest.unnumbered_rejects {
                    let (from, to) = (root.child(path), scan::rejects_location(context, number));
                    manifest.rejected =
                        blocking(move || rejects::renumber(&from, to, lines_before)).await?;
                }
            }
            _ => lines_before = 0,
        }
        let extent = manifest
            .extent
            .ok_or_else(|| Error::internal(format!("scan task {number} has no extent")))?;
        (end, lines_before) = (extent.end, lines_before + extent.lines);
        sources[source].read += manifest.counts.read;
        sources[source].accepted += manifest.counts.accepted;
        sources[source].rejected += manifest.rejected.count;
        rejected.add(std::mem::take(&mut manifest.rejected));
        visit(&manifest.product);
        manifests.push(path);
    }
    check_books(context, &sources, &rejected)?;
    Ok(CheckedScan {
        manifests,
        sources,
        rejected,
    })
}

fn check_books(context: &Context, sources: &[SourceReport], rejected: &Rejected) -> Result<()> {
    let (spec, plans) = (&context.request.spec, &context.plan.sources);
    let scanned = sources
        .iter()
        .zip(plans)
        .filter(|(_, plan)| plan.scanned)
        .map(|(source, _)| source.read)
        .sum();
    rejected.check(
        &spec.bad_records,
        Some(scanned),
        Some(&context.staging.rejects(&context.plan.execution.key)),
    )?;
    for (
        index,
        SourceReport {
            read,
            accepted,
            rejected,
            ..
        },
    ) in sources.iter().enumerate()
    {
        let place = context.request.source_place(index);
        if *read != accepted + rejected {
            let cause = format!(
                "the books do not balance: {read} read, {accepted} accepted, {rejected} rejected"
            );
            return Err(Error::internal(cause).at(place));
        }
        let least = spec.sources[index]
            .min_records
            .unwrap_or(u64::from(!spec.sources[index].is_live()));
        if *read < least && (plans[index].scanned || plans[index].lookup_rows.is_some()) {
            let cause = format!("it has {read} records, and `minRecords` asks for {least}");
            return Err(Error::new(Reason::MissingInput, cause).at(place));
        }
    }
    Ok(())
}
