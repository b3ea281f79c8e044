//! What a run on Kubernetes would cost, scaled up from the start of each source.

use std::fmt;

use bulkload_base::error::{Error, Result};
use bulkload_connector::sink::{Layout, Output};
use bulkload_engine::stage::{Request, checks::Checked};
use bulkload_shuffle::{Merge, Sorter};
use bulkload_sql::Mapper;
use bulkload_storage::{Location, PART_BYTES, RANGE_BYTES};
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

/// A source is sampled until its batches have had this many bytes, or this many of its objects have been read.
const SAMPLE_BYTES: usize = 32 << 20;
const SAMPLE_OBJECTS: usize = 16;
const SAMPLE_BAD_RECORDS: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Estimate {
    scan_tasks: u64,
    write_tasks: u64,
    round_bytes: Vec<u64>,
    run_bytes: u64,
    file_bytes: u64,
    requests: u64,
    scratch_bytes: u64,
}

/// Blocks.
pub fn estimate(request: &Request, checked: &Checked) -> Result<Estimate> {
    let tasks = &checked.scan_tasks;
    let flow = &checked.flow;
    let memory = request.budget.task_memory;
    let mut estimate = Estimate {
        scan_tasks: tasks.len() as u64,
        ..Estimate::default()
    };
    let (mut sample, mut runs) = (Sample::new(Mapper::new(flow, memory))?, 0);
    for (source, tasks) in &tasks.iter().chunk_by(|task| task.source) {
        let sizes = tasks
            .map(|task| {
                task.splits
                    .iter()
                    .filter_map(|split| split.bytes)
                    .sum::<u64>()
            })
            .collect_vec();
        let input = read_start(checked, source, &mut sample.mapper)?.max(1) as f64;
        let added = sample.scale_up(sizes.iter().sum::<u64>() as f64 / input)?;
        // A task's spills stay until it has merged them, and a merge of many spills again.
        let largest = sizes.iter().copied().max().unwrap_or(0) as f64;
        let spills = 2.0 * added.iter().sum::<u64>() as f64 * largest / input;
        estimate.scratch_bytes = estimate.scratch_bytes.max(spills as u64);
        runs += (added.iter().filter(|bytes| **bytes > 0).count() * sizes.len()) as u64;
    }
    estimate.round_bytes = vec![0; flow.rounds()];
    for (index, node) in flow.nodes.iter().enumerate() {
        let sampled: u64 = sample.sizes[node.lanes.clone()].iter().sum();
        let whole: f64 = sample.whole[node.lanes.clone()].iter().sum();
        if node.follows.is_none() {
            estimate.round_bytes[node.round - 1] += whole as u64;
        }
        sample.mapper.complete(index)?;
        sample.scale_up(if node.gives_few_rows() {
            1.0
        } else {
            whole / sampled.max(1) as f64
        })?;
    }
    let output = sample.mapper.finish()?;
    let mut whole = sample.whole[output.inputs.len()..].iter();
    for (output, table) in output.tables.into_iter().zip(&checked.tables) {
        for ((lane, sorter), whole) in output.lanes.into_iter().enumerate().zip(&mut whole) {
            let size = sorter.size();
            // A group's row takes about as much as its state.
            let files = if lane == 0 && size > 0 {
                file_bytes(table.layout.as_ref(), sorter, memory)?
            } else {
                size
            };
            estimate.run_bytes += *whole as u64;
            estimate.file_bytes += (whole * files as f64 / size.max(1) as f64) as u64;
        }
    }
    let write_size = request.budget.task_size(estimate.run_bytes);
    estimate.write_tasks = estimate
        .run_bytes
        .div_ceil(write_size)
        .max(checked.tables.len() as u64);
    estimate.scratch_bytes = estimate
        .scratch_bytes
        .max(write_size.min(estimate.run_bytes));

    /// A task reads its description, looks for its manifest and commits it, and later stages read that twice.
    const REQUESTS_PER_TASK: u64 = 5;
    let splits = tasks.iter().flat_map(|task| &task.splits);
    let sizes = splits.map(|split| split.bytes.unwrap_or(0));
    let ranges = |bytes: u64| bytes.div_ceil(RANGE_BYTES);
    let downloads: u64 = sizes.chain([estimate.file_bytes]).map(ranges).sum();
    let uploads = runs + (estimate.run_bytes + estimate.file_bytes) / PART_BYTES as u64;
    let bookkeeping = REQUESTS_PER_TASK * (estimate.scan_tasks + estimate.write_tasks);
    estimate.requests =
        downloads + uploads + estimate.scan_tasks * estimate.write_tasks + bookkeeping;
    for &bytes in &estimate.round_bytes {
        let tasks = bytes.div_ceil(request.budget.task_size(bytes));
        estimate.requests +=
            tasks * (estimate.scan_tasks + REQUESTS_PER_TASK) + bytes / PART_BYTES as u64;
    }
    Ok(estimate)
}

struct Sample<'a> {
    mapper: Mapper<'a>,
    /// By lane: the bytes that it has, and those that it would have of the whole input.
    sizes: Vec<u64>,
    whole: Vec<f64>,
}

impl<'a> Sample<'a> {
    fn new(mut mapper: Mapper<'a>) -> Result<Self> {
        let sizes = mapper.sizes()?;
        Ok(Self {
            mapper,
            whole: vec![0.0; sizes.len()],
            sizes,
        })
    }

    /// Counts what each lane has gained since the last call, `factor` times, and returns those gains.
    fn scale_up(&mut self, factor: f64) -> Result<Vec<u64>> {
        let before = std::mem::replace(&mut self.sizes, self.mapper.sizes()?);
        let added = self
            .sizes
            .iter()
            .zip(before)
            .map(|(now, before)| now.saturating_sub(before))
            .collect_vec();
        self.whole
            .iter_mut()
            .zip(&added)
            .for_each(|(whole, added)| *whole += *added as f64 * factor);
        Ok(added)
    }
}

/// Maps the start of a source, and returns how many of its stored bytes that was.
fn read_start(checked: &Checked, source: usize, mapper: &mut Mapper<'_>) -> Result<u64> {
    let sources = &checked.sources;
    let demand = checked.flow.demand(source, &sources.pinned[source].schema);
    let splits =
        tokio::runtime::Handle::current().block_on(sources.splits(source, &demand, u64::MAX))?;
    let (mut reader, mut input, mut seen) = (sources.reader(source, demand), 0, 0);
    for (split, number) in splits.iter().take(SAMPLE_OBJECTS).zip(0..) {
        let mut bytes = split
            .bytes
            .ok_or_else(|| Error::spec("a live table's size is not known before it is read"))?;
        let read = reader.read(split, SAMPLE_BAD_RECORDS, |batch| {
            batch.map(mapper, source, number)?;
            seen += batch.rows.get_array_memory_size() + batch.rows.num_rows();
            bytes = batch.reader.bytes_read().unwrap_or(bytes);
            Ok(seen < SAMPLE_BYTES)
        })?;
        input += split.bytes.filter(|_| read.is_some()).unwrap_or(bytes);
        if read.is_none() {
            break;
        }
    }
    Ok(input)
}

fn file_bytes(layout: &dyn Layout, records: Sorter, memory: usize) -> Result<u64> {
    let folder = tempfile::tempdir()?;
    let output = Output {
        root: &Location::local(folder.path()),
        folder: &layout.folder(),
        number: 1,
        samples: 0,
        is_base: false,
    };
    let written = layout.write(
        &mut Merge::new(vec![records.finish(memory)?.blocks], &[], memory)?.until(None),
        &output,
    )?;
    Ok(written.files.iter().map(|file| file.bytes).sum())
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [runs, files, scratch] =
            [self.run_bytes, self.file_bytes, self.scratch_bytes].map(HumanBytes);
        writeln!(
            out,
            "estimate for Kubernetes, from the start of each source"
        )?;
        writeln!(
            out,
            "  tasks        {} to scan, {} to write",
            self.scan_tasks, self.write_tasks
        )?;
        for (bytes, round) in self.round_bytes.iter().zip(1..) {
            writeln!(out, "  round {round:<7}{} shuffled", HumanBytes(*bytes))?;
        }
        writeln!(
            out,
            "  staged       {runs} of sorted runs, {files} of store files"
        )?;
        writeln!(out, "  S3 requests  {}", HumanCount(self.requests))?;
        write!(
            out,
            "  scratch      up to {scratch} for each core of a worker"
        )
    }
}
