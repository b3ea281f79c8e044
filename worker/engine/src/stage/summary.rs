//! Adds the stages' manifests up to a run's report.

use bulkload_base::error::Result;
use bulkload_connector::sink::{Detail, Loaded, NodeLoad, PlannedTable, Verified};
use bulkload_crds::Verify;
use itertools::Itertools;

use super::{
    Context, Request,
    checkpoint::TableBooks,
    cut::Cut,
    load,
    load::Done,
    plan::{Skip, TablePlan},
};
use crate::{
    compare::Tally,
    report::{
        NodeReport, Outcome, Rate, Report, SourceReport, TableReport, TargetReport, VerifiedCells,
    },
};

/// The whole report. It needs every load and every verification to have been committed.
pub(super) async fn loaded(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = written(context, cut).await?;
    let loads: Vec<Done<Loaded>> = load::results(&context.root, load::LOAD).await?;
    let verifies = context.request.spec.verify != Verify::None;
    let checks = if verifies {
        load::results(&context.root, load::VERIFY).await?
    } else {
        Vec::new()
    };
    for (index, table) in report.tables.iter_mut().enumerate() {
        let own_checks = checks
            .iter()
            .filter(|done: &&Done<Verified>| done.table == index)
            .map(|done| &done.result);
        let own_checks = own_checks.collect_vec();
        add_load(
            table,
            &loads
                .iter()
                .filter(|done| done.table == index)
                .collect_vec(),
            &own_checks,
        );
        let is_all_left_out = table.mapped > 0 && table.written == 0 && table.files == 0;
        let is_all_hidden = table.verified.superseded > 0
            && table.verified.matched == 0
            && table.unchanged.unwrap_or(0) == 0;
        if table.outcome == Outcome::Loaded && (is_all_left_out || is_all_hidden) {
            table.outcome = Outcome::Overtaken;
            let cells = match table.verified.superseded {
                0 => "none of its cells".into(),
                count => format!("none of the {count} cells that were read back"),
            };
            report.notes.push(format!(
                "{}: it was overtaken: {cells} shows, because of later writes or deletes",
                table.name
            ));
        }
        let presumed: u64 = own_checks.iter().map(|check| check.presumed_deleted).sum();
        if presumed > 0 {
            report.notes.push(format!(
                "{}: {presumed} cells did not read back, from partitions that show only later writes or none. A later \
                 delete of the partition looks so, and only the completion of the load proves that they arrived",
                table.name
            ));
        }
        let unread = table
            .nodes
            .iter()
            .filter(|node| !node.read_back)
            .map(|node| &node.node)
            .join(", ");
        if verifies && !unread.is_empty() {
            let proof = "served none of the verifying reads, so only the completion of the load proves their data";
            report
                .notes
                .push(format!("{}: these replicas {proof}: {unread}", table.name));
        }
    }
    for (index, target) in context.request.spec.targets.iter().enumerate() {
        let own = loads
            .iter()
            .filter(|done| context.plan.tables[done.table].target == index)
            .collect_vec();
        let sent = own.iter().flat_map(|done| &done.result.nodes);
        let (rows, bytes) = sent.fold((0, 0), |total, node| {
            (total.0 + node.rows, total.1 + node.bytes)
        });
        let rate = Rate::new(rows, bytes, seconds(&own));
        report.targets.push(TargetReport {
            name: target.name.clone(),
            rows,
            bytes,
            rate,
        });
    }
    report.notes.extend(
        loads
            .iter()
            .flat_map(|done| &done.result.notes)
            .unique()
            .cloned(),
    );
    report.notes.extend(load::held_back(&loads));
    Ok(report)
}

/// What is known once the input has been read.
pub fn scanned(context: &Context, cut: &Cut) -> Report {
    let rejects = context.staging.rejects(&context.plan.execution.key);
    Report {
        sources: cut.sources.clone(),
        rounds: cut.rounds.clone(),
        shuffled_bytes: cut.shuffled_bytes,
        rejects: (cut.rejected.count > 0).then(|| rejects.to_string()),
        notes: cut
            .rejected
            .first
            .iter()
            .map(|record| format!("left out {record}"))
            .collect(),
        ..Report::default()
    }
}

/// What is known once the files are complete.
pub(super) async fn written(context: &Context, cut: &Cut) -> Result<Report> {
    let checkpoint = context.checkpoint().await?;
    let table = |(index, (books, plan)): (usize, (&TableBooks, &TablePlan))| {
        let comparison = context.tables[index]
            .comparison
            .filter(|_| !books.is_repeat && plan.skip.is_none());
        let by_values = comparison.filter(|comparison| comparison.detail != Detail::Keys);
        TableReport {
            name: plan.table.spec.name.clone(),
            target: context.request.spec.targets[plan.target].name.clone(),
            mapped: books.mapped,
            written: books.written,
            merged: books.merged,
            added: comparison.map(|_| books.tally.added),
            changed: by_values.map(|_| books.tally.changed),
            deleted: comparison.map_or(0, |_| books.tally.deleted),
            unchanged: by_values.map(|_| books.tally.unchanged),
            differences: books.differences.clone(),
            verified: VerifiedCells {
                unsent_rows: cut.baseline(index).sampled,
                ..VerifiedCells::default()
            },
            superseded: books
                .changes
                .as_ref()
                .map_or(0, |changes| changes.superseded),
            expired: books.expired,
            files: books.files,
            bytes: books.bytes,
            write_time: plan.table.write_time,
            ..TableReport::default()
        }
    };
    let tables = checkpoint
        .tables
        .iter()
        .zip(&context.plan.tables)
        .enumerate()
        .map(table);
    let mut report = Report {
        tables: tables.collect(),
        ..scanned(context, cut)
    };
    for (index, TableReport { name, .. }) in report.tables.iter().enumerate() {
        let TableBooks {
            tally: Tally { outrun, .. },
            met_damage,
            ..
        } = checkpoint.tables[index];
        let distrust = cut
            .baseline(index)
            .distrust
            .or(met_damage.then(|| "its last version is damaged".into()));
        report.notes.extend(
            distrust.map(|cause| format!("{name}: the live table was read, because {cause}")),
        );
        if outrun > 0 && context.plan.tables[index].table.is_forward() {
            report.notes.push(format!(
                "{name}: {outrun} rows have later writes, which stay"
            ));
        }
    }
    for (table, plan) in context.tables.iter().zip(&context.plan.tables) {
        let notes = table.sink.notes(&plan.table).into_iter();
        report
            .notes
            .extend(notes.map(|note| format!("{}: {note}", plan.table.spec.name)));
    }
    let repeat =
        |is_repeat: bool| is_repeat.then(|| Skip::loaded("an earlier run with the same rows"));
    let skips = checkpoint.tables.iter().zip(&context.plan.tables);
    add_skips(
        &mut report,
        skips.map(|(books, plan)| plan.skip.clone().or(repeat(books.is_repeat))),
    );
    Ok(report)
}

/// That of a run which has no table to load.
pub(super) fn skipped(
    request: &Request,
    tables: &[PlannedTable],
    skips: Vec<Option<Skip>>,
) -> Report {
    let source = |source: &bulkload_crds::Source| SourceReport {
        name: source.name.clone(),
        ..SourceReport::default()
    };
    let tables = request
        .tables()
        .zip(tables)
        .map(|((target, ..), table)| TableReport {
            name: table.spec.name.clone(),
            target: request.spec.targets[target].name.clone(),
            write_time: table.write_time,
            ..TableReport::default()
        });
    let sources = request.spec.sources.iter().map(source).collect();
    let mut report = Report {
        sources,
        tables: tables.collect(),
        ..Report::default()
    };
    add_skips(&mut report, skips.into_iter());
    report
}

fn add_skips(report: &mut Report, skips: impl Iterator<Item = Option<Skip>>) {
    for (table, skip) in report.tables.iter_mut().zip(skips) {
        if let Some(Skip { outcome, cause }) = skip {
            table.outcome = outcome;
            report.notes.push(format!("{}: {cause}", table.name));
        }
    }
}

fn add_load(table: &mut TableReport, loads: &[&Done<Loaded>], checks: &[&Verified]) {
    table.rate = Rate::new(
        table.written.saturating_sub(table.unchanged.unwrap_or(0)),
        table.bytes,
        seconds(loads),
    );
    let sum = |field: fn(&Verified) -> u64| checks.iter().map(|check| field(check)).sum();
    table.verified = VerifiedCells {
        matched: sum(|check| check.matched),
        superseded: sum(|check| check.superseded),
        expired: sum(|check| check.expired),
        ..table.verified
    };
    table.superseded += table.verified.superseded;
    // A node may take several file sets at once, and then it was busy for less than their sum.
    let report = |load: NodeLoad| NodeReport {
        rows: load.rows,
        bytes: load.bytes,
        rate: Rate::new(load.rows, load.bytes, load.seconds.min(seconds(loads))),
        read_back: checks.iter().any(|check| check.nodes.contains(&load.node)),
        node: load.node,
    };
    table.nodes = NodeLoad::totals(loads.iter().flat_map(|done| &done.result.nodes))
        .into_iter()
        .map(report)
        .collect();
}

/// From the first load's start to the last one's end.
fn seconds(loads: &[&Done<Loaded>]) -> f64 {
    let span = loads
        .iter()
        .map(|done| done.started)
        .min()
        .zip(loads.iter().map(|done| done.ended).max());
    span.map_or(0.0, |(start, end)| (end - start).as_seconds_f64())
}
