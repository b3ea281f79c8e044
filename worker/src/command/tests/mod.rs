//! The commands on local files, with no server.

mod agreement;
mod exact;
mod oracle;
mod origins;
mod pipeline;
mod rounds;
mod rounds_oracle;
mod sql;
mod values;

use std::{collections::BTreeMap, fs, path::Path};

use bulkload_base::error::Result;
use bulkload_connector::budget::Budget;
use bulkload_engine::{
    report::{Report, TableReport},
    stage::Request,
};
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SpecArguments, preview, run};

/// Values by row and qualifier.
type Cells = BTreeMap<(String, String), Vec<u8>>;

/// One task for each stage, and many that spill.
const WHOLE: Budget = Budget {
    overlap_memory: 96 << 20,
    threads: 1,
    processes: 1,
    task_memory: 64 << 20,
    run_memory: 64 << 20,
    task_bytes: None,
};
const SMALL_TASKS: Budget = Budget {
    threads: 2,
    task_memory: 8000,
    run_memory: 0,
    task_bytes: Some(1200),
    ..WHOLE
};

/// A spec in a folder of its own, with the source `t` and an HBase target that has no cluster.
struct Project {
    folder: TempDir,
    spec: Value,
    slot: Option<String>,
}

impl Project {
    fn new(columns: Value) -> Self {
        let spec = json!({
            "sources": [{"name": "t", "uri": "t/", "columns": columns}],
        });
        Self {
            folder: tempfile::tempdir().unwrap(),
            spec,
            slot: None,
        }
    }

    fn file(self, path: &str, content: &str) -> Self {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn lookup(self, name: &str, columns: Value, csv: &str) -> Self {
        self.source(
            json!({"name": name, "columns": columns, "lookup": true}),
            csv,
        )
    }

    fn source(mut self, mut source: Value, csv: &str) -> Self {
        let name = source["name"].as_str().unwrap().to_owned();
        source["uri"] = format!("{name}.csv").into();
        self.spec["sources"].as_array_mut().unwrap().push(source);
        self.file(&format!("{name}.csv"), csv)
    }

    fn set(mut self, field: &str, value: Value) -> Self {
        self.spec[field] = value;
        self
    }

    fn request(&self, selects: &[&str]) -> Request {
        let tables = selects.iter().enumerate().map(|(number, select)| {
            json!({"name": format!("t{number}"), "select": select, "splits": ["k3", "k6"], "families": {"f": {}}})
        });
        self.request_for(json!({"name": "out", "hbase": {}, "tables": tables.collect::<Value>()}))
    }

    fn request_for(&self, target: Value) -> Request {
        let mut spec = self.spec.clone();
        spec["targets"] = json!([target]);
        let resource = json!({"apiVersion": "bulkload.dev/v1alpha1", "kind": "BulkLoad", "metadata": {"name": "test"}, "spec": spec});
        let path = self.folder.path().join("spec.json");
        fs::write(&path, resource.to_string()).unwrap();
        SpecArguments {
            spec: path,
            slot: self.slot.clone(),
        }
        .read()
        .unwrap()
    }

    /// Writes each SELECT as CSV in this `budget`, and returns their lines.
    async fn lines(&self, selects: &[&str], budget: Budget) -> Result<(Report, Vec<Vec<String>>)> {
        let tables = selects
            .iter()
            .enumerate()
            .map(|(number, select)| json!({"name": format!("t{number}"), "select": select}));
        let target = json!({"name": "out", "files": {"uri": "out", "format": "csv"}, "tables": tables.collect::<Value>()});
        let report = run::run(
            Request {
                budget,
                ..self.request_for(target)
            },
            false,
        )
        .await?;
        let lines = |table: &TableReport| {
            let parts = fs::read_dir(table.path.as_ref().unwrap())
                .unwrap()
                .map(|part| part.unwrap().path());
            let texts = parts.sorted().map(|part| fs::read_to_string(part).unwrap());
            texts
                .flat_map(|text| text.lines().skip(1).map(String::from).collect_vec())
                .collect()
        };
        let tables = report.tables.iter().map(lines).collect();
        Ok((report, tables))
    }

    /// Each row's values, for a table that nothing defines.
    async fn preview(&self, select: &str) -> Result<Value> {
        self.preview_for(
            json!({"name": "out", "hbase": {}, "tables": [{"name": "t0", "select": select}]}),
        )
        .await
    }

    async fn preview_for(&self, target: Value) -> Result<Value> {
        let text = preview::preview(self.request_for(target), 1000, true).await?;
        let row = |line| {
            serde_json::from_str::<Value>(line).unwrap()["row"]
                .as_object()
                .unwrap()
                .values()
                .cloned()
                .collect()
        };
        Ok(text.lines().map(row).collect::<Vec<Value>>().into())
    }

    async fn refusal(&self, select: &str) -> String {
        self.preview(select).await.expect_err(select).message
    }
}

/// Runs without loading, checks the books, and reads each table's files.
async fn write(request: Request) -> Result<(Report, Vec<Cells>)> {
    let report = run::run(request, false).await?;
    assert!(
        report
            .sources
            .iter()
            .all(|source| source.read == source.accepted + source.rejected)
    );
    assert!(
        report
            .tables
            .iter()
            .all(|table| table.mapped == table.written + table.merged)
    );
    let cells = report
        .tables
        .iter()
        .map(|table| cells_in(Path::new(table.path.as_ref().unwrap())))
        .collect();
    Ok((report, cells))
}

fn cells_in(folder: &Path) -> Cells {
    let mut cells = Cells::new();
    for file in fs::read_dir(folder.join("f")).into_iter().flatten() {
        let mut reader =
            bulkload_hfile::Reader::open(fs::File::open(file.unwrap().path()).unwrap()).unwrap();
        while let Some(cell) = reader.next_cell().unwrap() {
            let key = [cell.row, cell.qualifier]
                .map(|text| String::from_utf8(text.to_vec()).unwrap())
                .into();
            assert_eq!(
                cells.insert(key, cell.value.to_vec()),
                None,
                "a cell was written twice"
            );
        }
    }
    cells
}
