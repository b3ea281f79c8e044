//! The report as a person reads it: a few small tables, and then the notes.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::{Outcome, Rate, Report, TableReport};

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources = self
            .sources
            .iter()
            .map(|it| vec![it.name.clone(), count(it.read), count(it.rejected)]);
        write_table(out, &["source", "read", "rejected"], sources)?;

        let header = [
            "table",
            "outcome",
            "mapped",
            "written",
            "merged",
            "files",
            "size",
            "read back",
            "rows/s",
        ];
        write_table(out, &header, self.tables.iter().map(table_row))?;

        let sent = |name: String, rows, bytes, rate: Rate| {
            vec![
                name,
                count(rows),
                size(bytes),
                count(rate.rows_per_second),
                size(rate.bytes_per_second),
            ]
        };
        let mut servers = Vec::new();
        for target in &self.targets {
            servers.push(sent(
                target.name.clone(),
                target.rows,
                target.bytes,
                target.rate,
            ));
            for table in self
                .tables
                .iter()
                .filter(|table| table.target == target.name)
            {
                let name = |node| format!("  {} on {node}", table.name);
                servers.extend(
                    table
                        .nodes
                        .iter()
                        .map(|it| sent(name(&it.node), it.rows, it.bytes, it.rate)),
                );
            }
        }
        write_table(
            out,
            &["target, with replicas", "rows", "size", "rows/s", "size/s"],
            servers.into_iter(),
        )?;

        for table in &self.tables {
            let (name, mut deleted) = (&table.name, table.deleted);
            if let Some(counts) = table.comparison() {
                let [added, gone, changed, unchanged] = counts.map(count);
                let tense = match table.outcome {
                    Outcome::Compared => "would be ",
                    _ => "",
                };
                writeln!(
                    out,
                    "{name}: {added} rows {tense}added, {changed} changed, {gone} deleted, {unchanged} unchanged"
                )?;
                // That line has said it.
                deleted = 0;
            }
            if !table.versions.is_empty() {
                writeln!(
                    out,
                    "{name}: versions {:?}",
                    table.versions.iter().format(", ")
                )?;
            }
            let fates = [
                (deleted, "rows deleted"),
                (table.expired, "cells expired"),
                (table.superseded, "cells superseded"),
            ];
            for (number, fate) in fates.into_iter().filter(|(number, _)| *number > 0) {
                writeln!(out, "{name}: {} {fate}", count(number))?;
            }
            if let Some(path) = &table.path {
                writeln!(out, "{name}: files in {path}")?;
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(out, "note: {note}"))?;
        self.rejects
            .iter()
            .try_for_each(|folder| writeln!(out, "the bad records are in {folder}"))
    }
}

impl TableReport {
    /// Its added, deleted, changed and unchanged rows, if the run compared their values.
    fn comparison(&self) -> Option<[u64; 4]> {
        Some([self.added?, self.deleted, self.changed?, self.unchanged?])
    }
}

impl Report {
    /// Each compared table, with its rows that are missing, extra, different and the same.
    pub fn diff_counts(&self) -> impl Iterator<Item = (&TableReport, [u64; 4])> {
        self.tables
            .iter()
            .filter_map(|it| Some((it, it.comparison()?)))
    }

    pub fn diff_text(&self) -> String {
        fmt::from_fn(|out| {
            let row = |(table, counts): (&TableReport, [u64; 4])| {
                [table.name.clone()]
                    .into_iter()
                    .chain(counts.map(count))
                    .collect()
            };
            write_table(
                out,
                &["table", "missing", "extra", "different", "same"],
                self.diff_counts().map(row),
            )?;
            for table in &self.tables {
                table
                    .differences
                    .iter()
                    .try_for_each(|difference| writeln!(out, "{}: {difference}", table.name))?;
            }
            self.notes
                .iter()
                .try_for_each(|note| writeln!(out, "note: {note}"))
        })
        .to_string()
    }
}

fn table_row(table: &TableReport) -> Vec<String> {
    let outcome = match table.outcome {
        Outcome::Loaded => "loaded",
        Outcome::Written => "written",
        Outcome::AlreadyLoaded => "already loaded",
        Outcome::Overtaken => "overtaken",
        Outcome::Compared => "compared",
        Outcome::Skipped => "skipped",
    };
    let mut row = vec![table.name.clone(), outcome.into()];
    row.extend([table.mapped, table.written, table.merged, table.files].map(count));
    row.extend([
        size(table.bytes),
        count(table.verified.total()),
        count(table.rate.rows_per_second),
    ]);
    row
}

fn write_table(
    out: &mut fmt::Formatter<'_>,
    header: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(header.to_vec())
        .add_rows(rows);
    for column in table.column_iter_mut() {
        let alignment = if column.index == 0 {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        };
        column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    if table.is_empty() {
        Ok(())
    } else {
        writeln!(out, "{}\n", table.trim_fmt())
    }
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::{super::SourceReport, *};

    #[test]
    fn numbers_stand_in_columns_and_rare_facts_below() {
        let table = |name: &str, rows| TableReport {
            name: name.into(),
            mapped: rows,
            written: rows,
            ..Default::default()
        };
        let report = Report {
            sources: vec![SourceReport {
                name: "events".into(),
                read: 12_000,
                ..SourceReport::default()
            }],
            tables: vec![
                table("clicks", 12_000),
                TableReport {
                    deleted: 3,
                    ..table("totals", 7)
                },
            ],
            ..Report::default()
        };
        let expected = "\
source    read  rejected
events  12,000         0

table   outcome  mapped  written  merged  files  size  read back  rows/s
clicks   loaded  12,000   12,000       0      0   0 B          0       0
totals   loaded       7        7       0      0   0 B          0       0

totals: 3 rows deleted
";
        assert_eq!(report.to_string(), expected);
    }
}
