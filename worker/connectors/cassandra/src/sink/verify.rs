//! Reads a file set's cells back: each file's samples, and for `verify: full` all that the file holds.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_cassandra_client::{
    ring::Ring,
    stream,
    stream::Outgoing,
    verify::{Checked, Counts, Effort, Replicas, Verifier},
};
use bulkload_connector::sink::{FileSet, Verified, files_to_verify};
use bulkload_crds::Verify;
use bulkload_sstable::{
    expected::ExpectedPartition,
    sstable::{Component, DataReader},
    token::Token,
};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::{CassandraSink, Definition, files::StagedFile};

/// Together they hide the round trips, and take at most as many readers as a node has by default.
const READS_AT_ONCE: usize = 8;
const BATCHES_AT_ONCE: usize = 4;
const BATCH_ROWS: usize = 500;
const BATCH_BYTES: usize = 256 << 10;
/// A partition with more is as cheap to read by key.
const SMALL_PARTITION_ROWS: usize = 50;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Small neighbours with the same replicas, or one run of a partition's rows.
#[derive(Default)]
struct Batch {
    partitions: Vec<ExpectedPartition>,
    rows: usize,
    bytes: usize,
    /// Whether an earlier batch had the partition's first rows.
    continues: bool,
}

pub async fn verify(
    sink: &CassandraSink,
    file_set: &FileSet<'_>,
    depth: Verify,
) -> Result<Verified> {
    let definition = file_set.table.definition::<Definition>()?;
    sink.unchanged_table(&definition, None).await?;
    let files = StagedFile::all(file_set.root, files_to_verify(file_set.files, depth))?;
    let checked = check_files(sink, &definition, files, depth).await;
    // If the table changed meanwhile, that is the cause of any missing row, and the end of those that were found.
    sink.unchanged_table(&definition, None).await?;

    let Checked {
        counts:
            Counts {
                matched,
                superseded,
                expired,
                presumed_deleted,
            },
        served_by,
    } = checked?;
    let nodes = served_by.iter().map(ToString::to_string).collect();
    Ok(Verified {
        matched,
        superseded,
        expired,
        presumed_deleted,
        nodes,
    })
}

async fn check_files(
    sink: &CassandraSink,
    definition: &Definition,
    files: Vec<StagedFile>,
    depth: Verify,
) -> Result<Checked> {
    let ring = sink.ring(definition).await?;
    let verifier = Verifier::new(sink.cluster().await?, &definition.schema).await?;
    let mut checked = Checked::default();
    for file in &files {
        // A session commits whole files, so one traced sample tells as much about a replica as all would.
        let mut traced = BTreeSet::new();
        let mut samples = Vec::new();
        for sample in &file.details.samples {
            let replicas = sink.split_owners(ring.replicas_of(sample.token))?.loaded;
            let uncredited = replicas
                .iter()
                .map(|node| node.address.ip())
                .filter(|ip| !checked.served_by.contains(ip));
            let is_news = uncredited.filter(|ip| traced.insert(*ip)).count() > 0;
            samples.push((
                sample.clone(),
                if is_news {
                    Effort::Traced
                } else {
                    Effort::EveryWay
                },
            ));
        }
        let mut found = check_all(sink, &verifier, &ring, samples).await?;
        if depth == Verify::Full {
            found.counts = check_whole(sink, &verifier, &ring, file).await?;
        }
        checked.add(found);
    }
    Ok(checked)
}

async fn check_whole(
    sink: &CassandraSink,
    verifier: &Verifier<'_>,
    ring: &Ring,
    file: &StagedFile,
) -> Result<Counts> {
    let check = |batch: Batch| async move {
        let rows = batch.rows;
        Ok::<_, Error>((check_batch(sink, verifier, ring, batch).await?, rows as u64))
    };
    let batches = read_batches(file, ring.spans().map(|(start, _)| start).collect()).await?;
    let mut checks = batches
        .map_ok(check)
        .try_buffer_unordered(BATCHES_AT_ONCE)
        .boxed();
    let (mut counts, mut done, mut reported) = (Counts::default(), 0, Instant::now());
    while let Some((found, rows)) = checks.try_next().await? {
        counts += found;
        done += rows;
        if reported.elapsed() >= PROGRESS_INTERVAL {
            let (generation, all) = (file.details.generation, file.sstable().rows);
            tracing::info!("verified {done} of {all} rows of SSTable {generation}");
            reported = Instant::now();
        }
    }
    Ok(counts)
}

async fn check_batch(
    sink: &CassandraSink,
    verifier: &Verifier<'_>,
    ring: &Ring,
    batch: Batch,
) -> Result<Counts> {
    let (mut counts, mut doubtful) = (Counts::default(), Vec::new());
    if let [_] = batch.partitions[..] {
        let effort = if batch.continues {
            Effort::RowsOnce
        } else {
            Effort::Once
        };
        doubtful.extend(batch.partitions.into_iter().map(|run| (run, effort)));
    } else {
        let replicas = sink.split_owners(ring.replicas_of(batch.partitions[0].token))?;
        pace(sink, verifier, &replicas, (0, batch.rows)).await?;
        let proven = verifier.check_range(&batch.partitions, &replicas).await?;
        for (partition, proven) in batch.partitions.into_iter().zip(proven) {
            match proven {
                Some(found) => counts += found,
                None => doubtful.push((partition, Effort::Once)),
            }
        }
    }
    counts += check_all(sink, verifier, ring, doubtful).await?.counts;
    Ok(counts)
}

async fn check_all(
    sink: &CassandraSink,
    verifier: &Verifier<'_>,
    ring: &Ring,
    partitions: Vec<(ExpectedPartition, Effort)>,
) -> Result<Checked> {
    let check = |(partition, effort): (ExpectedPartition, _)| async move {
        let replicas = sink.split_owners(ring.replicas_of(partition.token))?;
        pace(sink, verifier, &replicas, (1, partition.rows.len())).await?;
        // A timeout must not cost all that has been verified so far.
        let check = || async { Ok(verifier.check(&partition, &replicas, effort).await?) };
        sink.persist(check).await
    };
    let mut checks = futures::stream::iter(partitions)
        .map(check)
        .buffer_unordered(READS_AT_ONCE)
        .boxed();
    let mut checked = Checked::default();
    while let Some(found) = checks.try_next().await? {
        checked.add(found);
    }
    Ok(checked)
}

/// Waits until the replicas can bear so many reads by key and scanned rows, and the bytes of the last replies.
async fn pace(
    sink: &CassandraSink,
    verifier: &Verifier<'_>,
    replicas: &Replicas<'_>,
    (keys, rows): (usize, usize),
) -> Result<()> {
    let bytes = verifier.take_received() / replicas.loaded.len();
    for node in &replicas.loaded {
        let pacer = sink.cluster().await?.pacer(node);
        pacer.look_up(keys).await;
        pacer.scanned(rows as u64, bytes).await;
    }
    Ok(())
}

fn value_bytes(partition: &ExpectedPartition) -> usize {
    let cells = partition
        .rows
        .iter()
        .flat_map(|row| &row.cells)
        .chain(&partition.statics);
    cells
        .flat_map(|cell| &cell.value)
        .map(|value| value.0.len())
        .sum()
}

/// Decodes the staged Data.db on a thread of its own. `spans` are the tokens at which the replicas change.
async fn read_batches(
    file: &StagedFile,
    spans: Vec<Token>,
) -> Result<impl Stream<Item = Result<Batch>> + Send + use<>> {
    let compression = stream::compression_info(file)
        .await
        .map_err(super::errors::stream_error)?;
    let (location, header) = (
        file.location(Component::Data),
        file.sstable().header.clone(),
    );
    let data = location.reader(0..file.sstable().size(Component::Data), None);
    let (sender, partitions) = mpsc::channel(1);
    let reading = tokio::task::spawn_blocking(move || {
        let (mut batch, mut last_key, mut last_span) = (Batch::default(), Vec::new(), None);
        let send =
            |batch: Batch| batch.partitions.is_empty() || sender.blocking_send(batch).is_ok();
        for run in DataReader::new(&header, compression, data)? {
            let run = run?;
            let (continues, bytes) = (run.key == last_key, value_bytes(&run));
            let is_small =
                !continues && run.rows.len() <= SMALL_PARTITION_ROWS && bytes <= BATCH_BYTES;
            let span = is_small.then(|| spans.partition_point(|start| *start <= run.token));
            let joins = is_small
                && span == last_span
                && batch.rows < BATCH_ROWS
                && batch.bytes < BATCH_BYTES;
            if !joins && !send(std::mem::take(&mut batch)) {
                return Ok(());
            }
            last_key.clone_from(&run.key);
            (batch.continues, last_span) = (continues, span);
            batch.rows += run.rows.len().max(1);
            batch.bytes += bytes;
            batch.partitions.push(run);
        }
        send(batch);
        Ok(())
    });
    // The channel also closes when the reader fails, so its end is not the file's until the thread says so.
    Ok(futures::stream::try_unfold(
        (partitions, reading, location),
        |(mut partitions, reading, location)| async move {
            if let Some(partition) = partitions.recv().await {
                return Ok(Some((partition, (partitions, reading, location))));
            }
            let read = reading.await.map_err(Error::internal)?;
            read.map(|()| None)
                .map_err(|error| Error::from_io(error, Reason::CorruptStaging).at(location))
        },
    ))
}
