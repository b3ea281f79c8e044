//! Sorts opaque records under a memory budget, and merges the sorted runs.
//!
//! Sorted records travel as [`Blocks`], whether they come from a [`Sorter`], a [`Merge`] or a [`RunStore`].
//!
//! It does not know what a record holds.

mod frame;
mod merge;
mod run;
mod scratch;
mod sorter;

use std::iter::Peekable;

use bulkload_base::error::Result;
use bytes::Bytes;

pub use self::{
    merge::Merge,
    run::{Mark, Run, RunStore, RunWriter, Slice},
    scratch::Scratch,
    sorter::{Limit, Sorted, Sorter},
};

/// Sorted records, in blocks that are never empty and end between two records.
pub struct Blocks {
    rest: Peekable<Box<dyn Iterator<Item = Result<Bytes>> + Send>>,
    /// See [`Run::oversize`].
    oversize: usize,
    /// Whether the first block has yet to be asked of staging.
    is_distant: bool,
}

impl Blocks {
    pub fn new(blocks: impl Iterator<Item = Result<Bytes>> + Send + 'static) -> Self {
        let blocks: Box<dyn Iterator<Item = _> + Send> = Box::new(blocks);
        Self {
            rest: blocks.peekable(),
            oversize: 0,
            is_distant: false,
        }
    }
}

impl Iterator for Blocks {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest.next()
    }
}

/// A block closes once it holds this much.
const BLOCK_BYTES: usize = 60 << 10;
/// Room for the record that closes a block.
const BLOCK_CAPACITY: usize = 64 << 10;

/// By how much a long record has made a block larger than usual.
fn oversize(block: &[u8]) -> usize {
    block.len().saturating_sub(BLOCK_CAPACITY)
}

#[cfg(test)]
mod tests {
    use bulkload_base::error::Reason;
    use bulkload_connector::record::{RecordBuffer, Records};
    use bulkload_storage::Location;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    type Owned = (Vec<u8>, u64, Vec<u8>);

    /// Few letters, zero among them, and a long common start: the cases that prefixes get wrong.
    fn random_records(random: &mut StdRng, count: u32) -> Vec<Owned> {
        let stem = vec![7; [0, 5, 8, 100][random.random_range(0..4)]];
        let mut record = |number: u32| {
            let tail =
                (0..random.random_range(0..12)).map(|_| [0, 1, 255][random.random_range(0..3)]);
            let key = stem.iter().copied().chain(tail).collect();
            (
                key,
                random.random_range(0..4),
                number.to_be_bytes().repeat(8),
            )
        };
        (0..count).map(&mut record).collect()
    }

    fn sorter_of(records: &[Owned], spill_every: usize) -> Sorter {
        let mut sorter = Sorter::default();
        for (number, batch) in records.chunks(50).enumerate() {
            let mut buffer = RecordBuffer::default();
            batch
                .iter()
                .for_each(|(key, ordinal, value)| buffer.push(key, *ordinal, value));
            sorter.add(buffer);
            if (number + 1) % spill_every == 0 {
                sorter.spill().unwrap();
            }
        }
        sorter
    }

    fn drain(records: &mut dyn Records) -> Result<Vec<Owned>> {
        let mut all = Vec::new();
        while let Some(record) = records.next()? {
            all.push((record.key.to_vec(), record.ordinal, record.value.to_vec()));
        }
        Ok(all)
    }

    #[test]
    fn any_range_of_a_run_equals_a_stable_sort_whatever_spills() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _inside = runtime.enter();
        for seed in 0..24 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut records = random_records(&mut random, 6000);
            let sorter = sorter_of(&records, [3, 40, usize::MAX][seed as usize % 3]);
            records.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));

            let folder = tempfile::tempdir().unwrap();
            let store = RunStore::new(Location::local(folder.path()), (seed % 2) << 30);
            let run = store
                .write(
                    "run",
                    sorter.size(),
                    sorter.finish(0).unwrap().blocks,
                    3,
                    &|key| key,
                )
                .unwrap();
            let (start, end) = (
                &records[random.random_range(0..3000)].0,
                &records[random.random_range(3000..6000)].0,
            );
            let slices = run
                .slice(start, Some(end))
                .iter()
                .map(|slice| store.read(slice))
                .collect();
            let mut merge = Merge::new(slices, start, 0).unwrap();

            let expected: Vec<_> = records
                .iter()
                .filter(|record| (start..end).contains(&&record.0))
                .cloned()
                .collect();
            assert!(
                drain(&mut merge.until(Some(end))).unwrap() == expected,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_damaged_run_is_an_error() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _inside = runtime.enter();
        let folder = tempfile::tempdir().unwrap();
        let store = RunStore::new(Location::local(folder.path()), 0);
        let sorter = sorter_of(
            &random_records(&mut StdRng::seed_from_u64(1), 4000),
            usize::MAX,
        );
        let run = store
            .write(
                "run",
                sorter.size(),
                sorter.finish(0).unwrap().blocks,
                8,
                &|key| key,
            )
            .unwrap();
        let whole = std::fs::read(folder.path().join("run")).unwrap();

        let flipped = [0, 3, 5, 20, whole.len() - 1].map(|at| {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x40;
            damaged
        });
        for damaged in flipped
            .iter()
            .map(Vec::as_slice)
            .chain([&whole[..whole.len() - 1], &[]])
        {
            std::fs::write(folder.path().join("run"), damaged).unwrap();
            let blocks = store.read(&run.slice(&[], None).unwrap());
            let error = Merge::new(vec![blocks], &[], 0)
                .and_then(|mut all| drain(&mut all.until(None)))
                .unwrap_err();
            assert_eq!(error.reason, Reason::CorruptStaging, "{error}");
        }
    }
}
