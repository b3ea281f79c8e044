use std::sync::{
    Arc,
    atomic::{AtomicIsize, Ordering::Relaxed},
};

use bulkload_base::error::Reason;
use bulkload_connector::record::{RecordBuffer, Records};
use bulkload_storage::Location;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

type Owned = (Vec<u8>, u64, Vec<u8>);

/// Few letters, zero among them, and a long common start: the cases that prefixes get wrong.
fn random_records(random: &mut StdRng, count: u32) -> Vec<Owned> {
    let stem = vec![7; [0, 5, 8, 100][random.random_range(0..4)]];
    let is_repetitive = random.random();
    let mut record = |number: u32| {
        let tail = (0..random.random_range(0..12)).map(|_| [0, 1, 255][random.random_range(0..3)]);
        let key = stem.iter().copied().chain(tail).collect();
        (
            key,
            random.random_range(0..4),
            match is_repetitive {
                true => number.to_be_bytes().repeat(8),
                false => random.random::<[u8; 32]>().into(),
            },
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
        let expected: Vec<_> = records
            .iter()
            .filter(|record| (start..end).contains(&&record.0))
            .cloned()
            .collect();
        assert!(
            read(&store, &run, start, Some(end)).unwrap() == expected,
            "seed {seed}"
        );
    }
}

fn run_of(store: &RunStore, records: &[Owned]) -> Run {
    let sorted = sorter_of(records, usize::MAX).finish(0).unwrap();
    let run = store.write("run", sorted.size, sorted.blocks, 8, &|key| key);
    run.unwrap()
}

fn read(store: &RunStore, run: &Run, start: &[u8], end: Option<&[u8]>) -> Result<Vec<Owned>> {
    let blocks = run.slice(start, end).map(|slice| store.read(&slice));
    drain(&mut Merge::new(Vec::from_iter(blocks), start, 0)?.until(end))
}

fn numbered(count: u32, mut value: impl FnMut() -> Vec<u8>) -> Vec<Owned> {
    Vec::from_iter((0..count).map(|number| (number.to_be_bytes().into(), 0, value())))
}

#[test]
fn a_run_is_compressed_where_it_halves_and_weighs_what_its_records_do() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(0));
    let store = RunStore::new(Location::local(folder.path()), 0);
    let mut records = numbered(10_000, || vec![0; 128]);
    for (.., value) in &mut records[5000..] {
        random.fill(&mut value[..120]);
    }
    let run = run_of(&store, &records);
    let stored = std::fs::metadata(folder.path().join("run")).unwrap().len();
    assert!((740_000..800_000).contains(&stored), "{stored}");
    assert_eq!(run.size() / 1000, 1480);
    let weights = Vec::from_iter(run.spans().map(|(_, bytes)| bytes / 1000));
    let even = |weight: &u64| (180..250).contains(weight);
    assert!(weights[..7].iter().all(even), "{weights:?}");
    assert!(read(&store, &run, &[], None).unwrap() == records);
}

#[test]
fn a_range_that_is_released_takes_nothing_from_its_neighbours() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let records = numbered(9000, || vec![0; 100]);
    for (first, last) in [(0, 8999), (1, 2), (512, 1024), (3000, 6000)] {
        let store = RunStore::new(Location::local("unused".as_ref()), u64::MAX);
        let (run, start, end) = (
            run_of(&store, &records),
            &records[first].0,
            &records[last].0,
        );
        store.release(&run.slice(start, Some(end)).unwrap(), (start, Some(end)));
        assert!(read(&store, &run, &[], Some(start)).unwrap() == records[..first]);
        assert!(read(&store, &run, end, None).unwrap() == records[last..]);
        assert!(read(&store, &run, start, Some(end)).unwrap().len() <= 1024);
    }
}

#[test]
fn a_merge_holds_open_only_the_long_records_that_fit() {
    let (open, most) = <(Arc<AtomicIsize>, Arc<AtomicIsize>)>::default();
    let stream = |record: &Owned| {
        let mut buffer = RecordBuffer::default();
        buffer.push(&record.0, 0, &record.2);
        let spill = Scratch::default().spill(Blocks::new([Ok(buffer.bytes.into())].into_iter()));
        let (mut spilled, open, most) = (spill.unwrap().blocks(), open.clone(), most.clone());
        let oversize = spilled.oversize;
        let counted = std::iter::from_fn(move || {
            let block = spilled.next();
            let step = if block.is_some() { 1 } else { -1 };
            most.fetch_max(open.fetch_add(step, Relaxed) + step, Relaxed);
            block
        });
        Blocks {
            oversize,
            ..Blocks::new(counted)
        }
    };
    let records = numbered(12, || vec![0; 2 << 20]);
    let mut merge = Merge::new(records.iter().map(stream).collect(), &[], 24 << 20).unwrap();
    assert!(drain(&mut merge.until(None)).unwrap() == records);
    assert!((2..=6).contains(&most.load(Relaxed)), "{most:?}");
}

#[test]
fn a_damaged_run_is_an_error() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let folder = tempfile::tempdir().unwrap();
    let store = RunStore::new(Location::local(folder.path()), 0);
    let run = run_of(&store, &random_records(&mut StdRng::seed_from_u64(1), 4000));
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
        let error = read(&store, &run, &[], None).unwrap_err();
        assert_eq!(error.reason, Reason::CorruptStaging, "{error}");
    }
}
