//! HFiles: ours read by HBase's reader, and HBase's read by ours.

use std::{cell::RefCell, cmp::Reverse, fs::File, path::Path};

use bulkload_e2e::{
    cli::bulkload,
    hbase::{self, Cell, Family, StoreFile},
    output,
};
use bulkload_hfile::{Bloom, Compression, Encoding, Kind, Reader, Settings, Writer, ZstdFraming};
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use tempfile::TempDir;

const COMPRESSIONS: [Compression; 6] = [
    Compression::None,
    Compression::Gz,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd(ZstdFraming::HBase),
    Compression::Zstd(ZstdFraming::Hadoop),
];
const BLOOMS: [Bloom; 4] = [
    Bloom::None,
    Bloom::Row,
    Bloom::RowColumn,
    Bloom::RowPrefix(3),
];
const ENCODINGS: [Encoding; 3] = [Encoding::None, Encoding::FastDiff, Encoding::RowIndex];
const KINDS: [Kind; 5] = [
    Kind::Put,
    Kind::Delete,
    Kind::DeleteFamilyVersion,
    Kind::DeleteColumn,
    Kind::DeleteFamily,
];

fn kind(cell: &Cell) -> Kind {
    KINDS
        .into_iter()
        .find(|kind| format!("{kind:?}") == cell.kind)
        .unwrap()
}

fn put(row: impl Into<Vec<u8>>, qualifier: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Cell {
    let (row, qualifier, value) = (row.into(), qualifier.into(), value.into());
    Cell {
        row,
        family: b"fam".to_vec(),
        qualifier,
        timestamp: 1000,
        kind: "Put".into(),
        value,
        ttl: None,
    }
}

/// Mostly bytes at the edges of signed and unsigned order, so that keys share prefixes and collide.
fn bytes(least: usize) -> impl Strategy<Value = Vec<u8>> {
    let edge = select(vec![0u8, 1, b'a', 0x7F, 0x80, 0xFF]);
    prop_oneof![6 => vec(edge, least..4), 3 => vec(any::<u8>(), least..24), 1 => vec(any::<u8>(), 120..300)]
}

fn sorted_cells(rows: usize) -> impl Strategy<Value = Vec<Cell>> {
    let timestamp = prop_oneof![
        0..4i64,
        1_700_000_000_000..1_700_000_000_300i64,
        0..i64::MAX
    ];
    let any_kind = prop_oneof![4 => Just(Kind::Put), 1 => select(KINDS.to_vec())];
    let cell = (
        bytes(0),
        timestamp,
        any_kind,
        bytes(0),
        option::weighted(0.2, 1..i64::MAX),
    );
    vec((bytes(1), vec(cell, 1..5)), 1..rows).prop_map(|rows| {
        let mut cells = Vec::new();
        for (row, columns) in rows {
            for (qualifier, timestamp, kind, value, ttl) in columns {
                let is_family_marker =
                    matches!(kind, Kind::DeleteFamily | Kind::DeleteFamilyVersion);
                let qualifier = if is_family_marker {
                    Vec::new()
                } else {
                    qualifier
                };
                cells.push(Cell {
                    timestamp,
                    kind: format!("{kind:?}"),
                    ttl,
                    ..put(row.clone(), qualifier, value)
                });
            }
        }
        let position = |cell: &Cell| {
            (
                cell.row.clone(),
                cell.qualifier.clone(),
                Reverse((cell.timestamp, kind(cell))),
            )
        };
        cells.sort_by_cached_key(position);
        cells.dedup_by_key(|cell| position(cell));
        cells
    })
}

fn check<S: Strategy>(seed: u8, cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases,
        max_shrink_iters: 20,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner = TestRunner::new_with_rng(
        config,
        TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
    );
    let run = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    run.unwrap_or_else(|error| panic!("{error}"));
}

/// Writes the cells, and asserts that both readers find exactly those.
fn judged(cells: &[Cell], settings: Settings) -> StoreFile {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("0a");
    let mut writer = Writer::new(File::create(&path).unwrap(), b"fam", settings).unwrap();
    for cell in cells {
        let Cell {
            row,
            family,
            qualifier,
            timestamp,
            value,
            ttl,
            ..
        } = cell;
        let (timestamp, kind, ttl) = (*timestamp, kind(cell), *ttl);
        writer
            .push(&bulkload_hfile::Cell {
                row,
                family,
                qualifier,
                timestamp,
                kind,
                value,
                ttl,
            })
            .unwrap();
    }
    writer.finish(7).unwrap();

    let plain_zstd = settings.compression == Compression::Zstd(ZstdFraming::Hadoop);
    let file =
        hbase::read_file(&path, plain_zstd).unwrap_or_else(|error| panic!("{settings:?}: {error}"));
    assert!(
        file.cells == cells,
        "HBase reads other cells with {settings:?}"
    );
    assert_eq!(
        (&*file.compression, &*file.bloom),
        (settings.compression.name(), settings.bloom.name())
    );
    let encoding = file
        .info
        .get("DATA_BLOCK_ENCODING")
        .map_or(b"NONE".to_vec(), |name| hex::decode(name).unwrap());
    assert_eq!(encoding, settings.encoding.name().as_bytes());
    assert!(
        read(&path) == cells,
        "we read other cells with {settings:?}"
    );
    file
}

fn read(path: &Path) -> Vec<Cell> {
    let (mut reader, mut cells) = (Reader::open(File::open(path).unwrap()).unwrap(), Vec::new());
    while let Some(cell) = reader.next_cell().unwrap() {
        let (family, kind) = (cell.family.to_vec(), format!("{:?}", cell.kind));
        cells.push(Cell {
            family,
            timestamp: cell.timestamp,
            kind,
            ttl: cell.ttl,
            ..put(cell.row, cell.qualifier, cell.value)
        });
    }
    cells
}

#[test]
fn hbase_finds_every_cell_whatever_the_keys_codec_encoding_bloom_and_block_sizes() {
    let combinations = COMPRESSIONS
        .into_iter()
        .flat_map(|compression| BLOOMS.map(|bloom| (compression, bloom)));
    for (seed, (compression, bloom)) in (0..).zip(combinations) {
        let encodings = RefCell::new(ENCODINGS.into_iter().cycle());
        let sizes = (
            select(vec![1, 100, 1024, 65_536]),
            select(vec![1, 300, 131_072]),
        );
        check(
            seed,
            4,
            (sorted_cells(80), sizes, any::<bool>()),
            |(mut cells, (block_size, index_block_size), tags)| {
                cells
                    .iter_mut()
                    .for_each(|cell| cell.ttl = cell.ttl.filter(|_| tags));
                let encoding = encodings.borrow_mut().next().unwrap();
                judged(
                    &cells,
                    Settings {
                        compression,
                        bloom,
                        encoding,
                        block_size,
                        index_block_size,
                        tags,
                        ..Settings::default()
                    },
                );
            },
        );
    }
}

#[test]
fn a_deep_index_leads_to_every_block_and_splits_in_the_middle() {
    let cells: Vec<_> = (0..1001)
        .map(|row| put(format!("{row:04}"), "q", "v"))
        .collect();
    for (index_block_size, levels) in [(1 << 20, 1), (4096, 2), (512, 3), (1, 4)] {
        let file = judged(
            &cells,
            Settings {
                block_size: 1,
                index_block_size,
                ..Settings::default()
            },
        );
        assert_eq!(
            (file.index_levels, file.mid_row.as_slice()),
            (levels, &b"0500"[..])
        );
    }
}

#[test]
fn blooms_of_several_chunks_pass_about_one_absent_key_in_a_hundred() {
    let cells: Vec<_> = (0..120_000u32)
        .map(|row| put(&(row * 131).to_be_bytes()[1..], "", ""))
        .collect();
    for bloom in [Bloom::Row, Bloom::RowColumn] {
        let file = judged(
            &cells,
            Settings {
                bloom,
                block_size: 4096,
                ..Settings::default()
            },
        );
        assert!(
            (0.001..0.025).contains(&file.false_positives),
            "{bloom:?}: {}",
            file.false_positives
        );
    }
}

#[test]
fn the_longest_rows_and_values_above_a_codecs_buffer_survive_every_codec() {
    let noise: Vec<u8> = (0..600_000)
        .scan(1u32, |state, _| {
            *state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            Some((*state >> 24) as u8)
        })
        .collect();
    let cells = [
        put([1; 32_767], "q", noise),
        put([2; 32_767], [3; 70_000], vec![0; 300_000]),
    ];
    for (compression, encoding) in COMPRESSIONS.into_iter().zip(ENCODINGS.into_iter().cycle()) {
        judged(
            &cells,
            Settings {
                compression,
                encoding,
                bloom: Bloom::RowColumn,
                ..Settings::default()
            },
        );
    }
}

#[test]
fn the_file_info_is_true() {
    let marker = Cell {
        kind: "DeleteFamily".into(),
        timestamp: 2000,
        ..put("b", "", "")
    };
    let cells = [
        Cell {
            ttl: Some(5),
            ..put("a", "q", "12345678")
        },
        marker,
    ];
    let info = judged(
        &cells,
        Settings {
            tags: true,
            ..Settings::default()
        },
    )
    .info;
    for (key, value) in [
        ("TIMERANGE", "000000000000000000000000000007d0"),
        ("EARLIEST_PUT_TS", "00000000000003e8"),
        ("DELETE_FAMILY_COUNT", "0000000000000001"),
        ("BULKLOAD_TIMESTAMP", "0000000000000007"),
        ("BULKLOAD_SOURCE_TASK", "62756c6b6c6f6164"),
        ("MAJOR_COMPACTION_KEY", "00"),
        ("LAST_BLOOM_KEY", "62"),
        ("hfile.AVG_KEY_LEN", "00000010"),
        ("hfile.AVG_VALUE_LEN", "00000004"),
        ("hfile.MAX_TAGS_LEN", "0000000b"),
    ] {
        assert_eq!(info[key], value, "{key}");
    }
}

#[test]
fn we_read_hbases_own_files_in_every_encoding() {
    let encodings = ["NONE", "PREFIX", "DIFF", "FAST_DIFF", "ROW_INDEX_V1"];
    for (seed, (encoding, compression)) in (100..).zip(encodings.into_iter().zip(COMPRESSIONS)) {
        check(seed, 4, sorted_cells(120), |cells| {
            let folder = TempDir::new().unwrap();
            let family = Family::new("fam")
                .with("COMPRESSION", compression.name())
                .with("BLOCKSIZE", 2000);
            hbase::write_file(
                &folder.path().join("0a"),
                &family.with("DATA_BLOCK_ENCODING", encoding),
                &cells,
            );
            assert!(read(&folder.path().join("0a")) == cells, "{encoding}");
        });
    }
}

#[test]
fn inspect_shows_the_layout_and_cells_of_a_file_that_hbase_wrote() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("0a");
    let cells = [
        Cell {
            ttl: Some(5000),
            ..put(*b"a\x80", "q", "one")
        },
        put("b", "q", vec![7; 400_000]),
    ];
    hbase::write_file(
        &path,
        &Family::new("fam").with("COMPRESSION", "LZ4"),
        &cells,
    );
    let shown = output(bulkload().arg("inspect").arg(&path));
    for line in [
        "cells: 2",
        "compression: LZ4",
        "BLOOM_FILTER_TYPE: ROW",
        "TIMERANGE: 1000 to 1000",
        "hfile.LASTKEY: b/fam:q/1000/Put",
        "DATABLK*",
        "IDXROOT2",
        r"a\x80/fam:q/1000/Put/ttl=5000ms one",
    ] {
        assert!(shown.contains(line), "{line}");
    }

    let mut damaged = std::fs::read(&path).unwrap();
    damaged[40] ^= 1;
    for (bytes, cause) in [
        (&damaged[..], "at byte 0: a block's checksum is wrong"),
        (&damaged[..99], "has no trailer"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        let ended = bulkload().arg("inspect").arg(&path).output().unwrap();
        assert_eq!(ended.status.code(), Some(2));
        assert!(
            String::from_utf8_lossy(&ended.stderr).contains(cause),
            "{ended:?}"
        );
    }
}
