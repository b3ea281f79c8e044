//! Chooses a table's key ranges from its runs' indexes and its server ranges. Does no I/O.

use bulkload_connector::sink::ServerRange;
use bulkload_shuffle::Run;
use serde::{Deserialize, Serialize};

/// A server range is cut into more files than this only to keep them under [`MAX_RANGE_BYTES`]: a store of 16 files makes
/// HBase hold back its flushes.
const FILES_PER_SERVER_RANGE: u64 = 6;
const MAX_RANGE_BYTES: u64 = 8 << 30;
const SAMPLES_PER_RUN: usize = 256;

/// Routes from `start` up to the next range's, all in one server range. Each range is one file for each family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    #[serde(with = "hex")]
    pub start: Vec<u8>,
    pub server: String,
    /// From 1.
    pub number: u32,
    /// An estimate.
    pub bytes: u64,
    /// Whether it is all of its server range.
    #[serde(default)]
    pub is_whole: bool,
}

/// Routes, each with the bytes that lie near it.
#[derive(Clone, Default)]
pub struct Weights {
    samples: Vec<(Vec<u8>, u64)>,
    runs: usize,
}

impl Weights {
    /// Keeps every so-many-th mark, so that memory grows with the tasks and not with their square. Each run starts at
    /// another one, since runs of like input have their marks at like routes.
    pub fn add(&mut self, run: &Run) {
        let stride = (run.index.len() / SAMPLES_PER_RUN).max(1);
        let spans = run.spans().skip(self.runs % stride).step_by(stride);
        self.samples
            .extend(spans.map(|(route, bytes)| (route.to_vec(), bytes * stride as u64)));
        self.runs += 1;
    }

    pub fn bytes(&self) -> u64 {
        self.samples.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn absorb(&mut self, other: Self) {
        self.samples.extend(other.samples);
    }
}

/// Covers every route, since a sparse index can't show that a server range is empty.
pub fn choose(
    server_ranges: &[ServerRange],
    Weights {
        samples: mut weights,
        ..
    }: Weights,
    size: u64,
) -> Vec<Range> {
    weights.sort_unstable();
    let (mut ranges, mut rest) = (Vec::new(), weights.as_slice());
    for (index, server_range) in server_ranges.iter().enumerate() {
        let end = server_ranges
            .get(index + 1)
            .map(|next| next.start.as_slice());
        let own;
        (own, rest) = rest.split_at(
            rest.partition_point(|(route, _)| end.is_none_or(|end| route.as_slice() < end)),
        );
        let total: u64 = own.iter().map(|(_, bytes)| bytes).sum();
        let parts = ((total + size / 2) / size)
            .clamp(1, FILES_PER_SERVER_RANGE)
            .max(total.div_ceil(MAX_RANGE_BYTES));
        let open = |start: &[u8], before: usize| Range {
            start: start.to_vec(),
            server: server_range.server.clone(),
            number: before as u32 + 1,
            bytes: 0,
            is_whole: parts == 1,
        };
        let (mut current, mut done, mut cuts) = (open(&server_range.start, ranges.len()), 0, 0);
        for (route, bytes) in own {
            if done * parts / total > cuts && *route > current.start {
                let next = open(route, ranges.len() + 1);
                ranges.push(std::mem::replace(&mut current, next));
                cuts = done * parts / total;
            }
            current.bytes += bytes;
            done += bytes;
        }
        ranges.push(current);
    }
    ranges
}

/// The routes at which ranges of about `size` start, for a round.
pub fn starts(Weights { mut samples, .. }: Weights, size: u64) -> Vec<Vec<u8>> {
    samples.sort_unstable();
    let total: u64 = samples.iter().map(|(_, bytes)| bytes).sum();
    let (even, mut starts, mut filled) = (total / total.div_ceil(size).max(1), vec![Vec::new()], 0);
    for (route, bytes) in samples {
        if filled >= even && Some(&route) > starts.last() {
            starts.push(route);
            filled = 0;
        }
        filled += bytes;
    }
    starts
}

/// Puts neighbours together until they make a task of about `size`.
pub fn group(ranges: Vec<Range>, size: u64) -> Vec<Vec<Range>> {
    let (mut tasks, mut filled) = (Vec::<Vec<Range>>::new(), 0);
    for range in ranges {
        match tasks.last_mut() {
            Some(task) if filled == 0 || range.bytes == 0 || filled + range.bytes / 2 <= size => {
                filled += range.bytes;
                task.push(range);
            }
            _ => {
                filled = range.bytes;
                tasks.push(vec![range]);
            }
        }
    }
    tasks
}

#[cfg(test)]
mod tests {
    use bulkload_shuffle::Mark;
    use itertools::Itertools;

    use super::*;

    /// A mark every 100 bytes.
    fn run(routes: impl Iterator<Item = String>) -> Run {
        let index = routes
            .zip((0..).step_by(100))
            .map(|(route, offset)| Mark(route.into_bytes(), offset, 0));
        Run {
            index: index.collect(),
            ..Run::default()
        }
    }

    fn weights(runs: &[Run]) -> Weights {
        let mut weights = Weights::default();
        runs.iter().for_each(|run| weights.add(run));
        weights
    }

    fn server_ranges(starts: &[&str]) -> Vec<ServerRange> {
        starts
            .iter()
            .map(|start| ServerRange {
                start: start.as_bytes().into(),
                server: format!("from {start}"),
            })
            .collect()
    }

    fn shape(ranges: &[Range]) -> Vec<(&str, u64)> {
        ranges
            .iter()
            .map(|range| (str::from_utf8(&range.start).unwrap(), range.bytes))
            .collect()
    }

    #[test]
    fn a_hot_server_range_is_cut_evenly_and_cold_ones_share_a_task() {
        let hot = run((0..=90).map(|number| format!("h{number:02}")));
        let ranges = choose(&server_ranges(&["", "b", "h", "x"]), weights(&[hot]), 3000);
        assert_eq!(
            shape(&ranges),
            [
                ("", 0),
                ("b", 0),
                ("h", 3000),
                ("h30", 3000),
                ("h60", 3000),
                ("x", 0)
            ]
        );
        assert_eq!(
            ranges.iter().map(|range| range.number).collect_vec(),
            [1, 2, 3, 4, 5, 6]
        );
        assert_eq!(ranges[4].server, "from h");
        assert_eq!(
            group(ranges, 3000).iter().map(Vec::len).collect_vec(),
            [3, 1, 2]
        );
    }

    #[test]
    fn one_shard_gets_few_files_however_small_the_tasks() {
        let runs = vec![run((0..=60).map(|number| format!("{number:02}"))); 40];
        assert_eq!(
            choose(&server_ranges(&[""]), weights(&runs), 1).len(),
            FILES_PER_SERVER_RANGE as usize
        );
    }

    #[test]
    fn thinned_indexes_still_tell_fine_shards_apart() {
        let runs = vec![run((0..=4096).map(|number| format!("{number:04}"))); 32];
        let starts = (0..1024)
            .map(|server_range| format!("{:04}", server_range * 4))
            .collect_vec();
        let weights = weights(&runs);
        assert_eq!(weights.samples.len(), 32 * SAMPLES_PER_RUN);
        let ranges = choose(
            &server_ranges(&starts.iter().map(String::as_str).collect_vec()),
            weights,
            1 << 30,
        );
        assert!(
            ranges.iter().all(|range| range.bytes == 32 * 400),
            "{ranges:?}"
        );
    }

    #[test]
    fn one_route_is_never_cut() {
        let wide = run(std::iter::repeat_n("k".into(), 91));
        let ranges = choose(&server_ranges(&[""]), weights(&[wide]), 1000);
        assert!(
            ranges
                .iter()
                .all(|range| [&b""[..], b"k"].contains(&range.start.as_slice())),
            "{ranges:?}"
        );
        assert!(ranges.iter().map(|range| &range.start).all_unique());
    }
}
