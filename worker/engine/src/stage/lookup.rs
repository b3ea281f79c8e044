//! `lookup` sources: plan reads each once and stages it, and every task holds it in memory.

use std::sync::Arc;

use arrow::{
    array::Array,
    ipc::{reader::StreamReader, writer::StreamWriter},
    record_batch::RecordBatch,
};
use bulkload_base::{
    compute::blocking,
    error::{Error, Reason, Result},
};
use bulkload_connector::source::{Demand, Pinned, Source, Split};
use bulkload_sql::Relation;
use bulkload_storage::{Location, Object};
use indicatif::{HumanBytes, HumanCount};

use super::{
    read::{Batch, Reader},
    rejects::RejectLog,
};

const MAX_BYTES: usize = 64 << 20;
const MAX_ROWS: usize = 1_000_000;

/// One bad record fails it whatever `badRecords` allows, since leaving it out would change other rows.
pub async fn read(
    name: &str,
    input: &Arc<dyn Source>,
    pinned: &Pinned,
    objects: &[Object],
) -> Result<Vec<RecordBatch>> {
    let demand = Demand {
        columns: (0..pinned.schema.fields().len()).collect(),
        filter: None,
        wildcard: false,
    };
    let splits = input.splits(pinned, objects, &demand, u64::MAX).await?;
    let (name, input, pinned) = (name.to_owned(), input.clone(), pinned.clone());
    blocking(move || {
        hold(
            Reader::new(&name, (&*input, &pinned), demand, RejectLog::new(None)),
            &pinned,
            &splits,
        )
    })
    .await
}

fn hold<'a>(
    mut reader: Reader<'a>,
    pinned: &Pinned,
    splits: &'a [Split],
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
    for split in reader.fetched_ahead(splits, 1) {
        let keep = |batch: &mut Batch<'_>| {
            rows += batch.rows.num_rows();
            let sizes = batch
                .rows
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size());
            bytes += sizes.sum::<Result<usize, _>>().map_err(Error::internal)?;
            if rows > MAX_ROWS || bytes > MAX_BYTES {
                let limits = format!(
                    "{} rows and {}",
                    HumanCount(MAX_ROWS as u64),
                    HumanBytes(MAX_BYTES as u64)
                );
                return Err(Error::new(
                    Reason::BadInput,
                    format!("it is too large for a lookup: the limit is {limits}"),
                ));
            }
            batches.push(
                RecordBatch::try_new(pinned.schema.clone(), batch.rows.columns().to_vec())
                    .map_err(Error::internal)?,
            );
            Ok(true)
        };
        if reader.read(&split?, 0, keep)?.is_none() {
            break;
        }
    }
    match reader.log.finish()?.first.first() {
        Some(record) => Err(Error::new(
            Reason::BadRecords,
            format!("a lookup source may have no bad record: {record}"),
        )),
        None => Ok(batches),
    }
}

/// Arrow's stream format, then a CRC32C of it.
pub async fn stage(root: &Location, index: usize, relation: &Relation) -> Result<()> {
    let Some(batches) = &relation.lookup else {
        return Ok(());
    };
    let encode = || {
        let mut writer = StreamWriter::try_new(Vec::new(), &relation.schema)?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.into_inner()
    };
    let mut bytes = encode().map_err(Error::internal)?;
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    location(root, index).create(bytes.into()).await.map(drop)
}

pub async fn fetch(root: &Location, index: usize) -> Result<Vec<RecordBatch>> {
    let location = location(root, index);
    let bytes = location.get().await?.unwrap_or_default();
    let whole = bytes
        .split_last_chunk()
        .filter(|(stream, sum)| crc_fast::crc32_iscsi(stream).to_le_bytes() == **sum);
    let (stream, _) = whole.ok_or_else(|| {
        Error::new(Reason::CorruptStaging, "it is missing or damaged").at(&location)
    })?;
    StreamReader::try_new(stream, None)
        .and_then(Iterator::collect)
        .map_err(Error::internal)
}

fn location(root: &Location, index: usize) -> Location {
    root.child(format!("lookups/{index}.arrow"))
}
