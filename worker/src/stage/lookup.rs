//! `lookup` sources: plan reads each once and stages it, and every task holds it in memory.

use arrow::{
    array::Array,
    ipc::{reader::StreamReader, writer::StreamWriter},
    record_batch::RecordBatch,
};
use indicatif::{HumanBytes, HumanCount};

use super::rejects::BadRecord;
use crate::{
    error::{Error, Reason, Result},
    mapping::Relation,
    source::{Demand, Input, Piece, Pinned},
    storage::{Location, Object},
};

const MAX_BYTES: usize = 64 << 20;
const MAX_ROWS: usize = 1_000_000;

/// Blocks. One bad record fails it whatever `badRecords` allows, since leaving it out would change other rows.
pub fn read(name: &str, input: &dyn Input, pinned: &Pinned, objects: &[Object]) -> Result<Vec<RecordBatch>> {
    let demand = Demand { columns: (0..pinned.schema.fields().len()).collect(), filter: None, wildcard: false };
    let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
    for object in objects {
        let mut reader = input.read(pinned, &Piece::whole(object), &demand)?;
        while let Some(chunk) = reader.next()? {
            if let Some(reject) = chunk.rejects.into_iter().next() {
                let record = BadRecord::new(name, input.uri(object), reject);
                return Err(Error::new(
                    Reason::BadRecords,
                    format!("a lookup source may have no bad record: {record}"),
                ));
            }
            rows += chunk.rows.num_rows();
            let sizes = chunk.rows.columns().iter().map(|column| column.to_data().get_slice_memory_size());
            bytes += sizes.sum::<Result<usize, _>>().map_err(Error::internal)?;
            if rows > MAX_ROWS || bytes > MAX_BYTES {
                let limits = format!("{} rows and {}", HumanCount(MAX_ROWS as u64), HumanBytes(MAX_BYTES as u64));
                return Err(Error::new(
                    Reason::BadInput,
                    format!("it is too large for a lookup: the limit is {limits}"),
                ));
            }
            batches.push(
                RecordBatch::try_new(pinned.schema.clone(), chunk.rows.columns().to_vec()).map_err(Error::internal)?,
            );
        }
    }
    Ok(batches)
}

/// Arrow's stream format, then a CRC32C of it.
pub async fn stage(root: &Location, index: usize, relation: &Relation) -> Result<()> {
    let Some(batches) = &relation.lookup else { return Ok(()) };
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
    let whole = bytes.split_last_chunk().filter(|(stream, sum)| crc_fast::crc32_iscsi(stream).to_le_bytes() == **sum);
    let (stream, _) =
        whole.ok_or_else(|| Error::new(Reason::CorruptStaging, "it is missing or damaged").at(&location))?;
    StreamReader::try_new(stream, None).and_then(Iterator::collect).map_err(Error::internal)
}

fn location(root: &Location, index: usize) -> Location {
    root.child(format!("lookups/{index}.arrow"))
}
