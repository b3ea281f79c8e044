//! `bulkload query`: any SELECT over a spec's sources.

mod table;

use std::{io::Write, path::PathBuf, sync::Arc};

use arrow::record_batch::RecordBatch;
use bulkload_base::error::{Error, Result};
use bulkload_engine::stage::{Request, checks::Sources, plan};
use bulkload_sql::query_error;
use chrono::Utc;
use futures::TryStreamExt;

use self::table::{Books, SourceTable};
use super::rows;

/// A table's columns are aligned, so all of its rows are held.
const MAX_TABLE_ROWS: usize = 100_000;

/// With `json`, rows are written as they come, but the last only once the sources have been found good.
pub async fn query(
    request: Request,
    sql: &str,
    json: bool,
    out: &mut (impl Write + ?Sized),
) -> Result<()> {
    let spills = tempfile::tempdir()?;
    tokio::spawn(remove_when_interrupted(spills.path().to_owned()));
    let sources = Arc::new(
        Sources::pin(&request, Utc::now(), false)
            .await
            .map_err(plan::fail_fast)?,
    );
    let books = Arc::new(Books::new(request.spec.bad_records.clone()));
    let tables = |source, shown| {
        SourceTable::provider(&sources, source, shown, &books, request.budget.threads)
    };
    let mut batches = sources
        .catalog
        .query(sql, &tables, request.budget, spills.path())
        .await?;
    let (mut held, mut count) = (Vec::new(), 0);
    while let Some(batch) = batches
        .try_next()
        .await
        .map_err(|error| query_error(&error))?
    {
        count += batch.num_rows();
        if json {
            write_json(&std::mem::take(&mut held), out)?;
        } else if count > MAX_TABLE_ROWS {
            return Err(Error::spec(format!(
                "the result has more than {MAX_TABLE_ROWS} rows; add a LIMIT, or use --json"
            )));
        }
        held.push(batch);
    }
    books.close()?;
    if json {
        return write_json(&held, out);
    }
    let mut cells = Vec::new();
    held.iter()
        .try_for_each(|batch| rows::cells(batch, &mut |row| cells.push(row.to_vec())))?;
    Ok(writeln!(
        out,
        "{}",
        rows::table(&batches.schema(), &cells)?
    )?)
}

fn write_json(batches: &[RecordBatch], out: &mut (impl Write + ?Sized)) -> Result<()> {
    let mut text = String::new();
    for batch in batches {
        rows::json(batch, &mut |row| text.extend([row, "\n"]))?;
    }
    Ok(out.write_all(text.as_bytes())?)
}

async fn remove_when_interrupted(folder: PathBuf) {
    if tokio::signal::ctrl_c().await.is_ok() {
        _ = std::fs::remove_dir_all(folder);
        std::process::exit(130);
    }
}
