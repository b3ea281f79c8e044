//! The input of the benchmarks, and what a table that holds it must add up to.

use std::{
    cell::OnceCell,
    env,
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    process::Command,
};

use bulkload_e2e::{output, stack::checkout};
use bulkload_sstable::token::token;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

use crate::setting;

pub const COLUMNS: &str = "event_id,ts,user_id,campaign_id,ad_id,type,cost,url";
pub const WIDE_COLUMNS: &str = "owner,position,payload";

/// Each kind of input is made when it is first needed.
pub struct Workload {
    scratch: TempDir,
    events: OnceCell<Input>,
    wide_partition: OnceCell<Input>,
    tenfold: OnceCell<Input>,
    skewed: OnceCell<Input>,
    sorted: OnceCell<Input>,
    changed: OnceCell<Input>,
}

impl Workload {
    pub fn new() -> Self {
        let [events, wide_partition, tenfold, skewed, sorted, changed] = Default::default();
        Self {
            scratch: TempDir::new().unwrap(),
            events,
            wide_partition,
            tenfold,
            skewed,
            sorted,
            changed,
        }
    }

    /// The files in `INPUT`, or else `ROWS` events from the example's generator.
    pub fn events(&self) -> &Input {
        self.events.get_or_init(|| {
            Input::read(env::var_os("INPUT").map_or_else(
                || self.generate(),
                |folder| fs::canonicalize(folder).unwrap(),
            ))
        })
    }

    fn generate(&self) -> PathBuf {
        let folder = self.scratch.path().join("csv");
        let rows = setting("ROWS", 4_000_000).to_string();
        output(
            Command::new(checkout("examples/ad-events/generate.py"))
                .arg(&folder)
                .arg(rows),
        );
        folder
    }

    /// A folder with the same events as `parquet` or `jsonl` files.
    pub fn events_as(&self, format: &str) -> PathBuf {
        let folder = self.scratch.path().join(format);
        if !folder.exists() {
            output(
                Command::new(checkout("e2e/src/bin/bench/convert.py"))
                    .arg(format)
                    .args([&self.events().folder, &folder]),
            );
        }
        folder
    }

    /// A folder with the same events in `count` gzip files.
    pub fn small_objects(&self, count: usize) -> PathBuf {
        let folder = self.scratch.path().join(format!("small-{count}"));
        if fs::create_dir(&folder).is_ok() {
            let lines: Vec<_> = lines_in(&self.events().folder).collect();
            for (number, lines) in lines.chunks(lines.len().div_ceil(count)).enumerate() {
                let file = File::create(folder.join(format!("{number:04}.csv.gz"))).unwrap();
                let mut file = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
                writeln!(file, "{COLUMNS}\n{}", lines.join("\n")).unwrap();
                file.finish().unwrap();
            }
        }
        folder
    }

    /// Ten copies of the events, each with another last digit in its events and its users.
    pub fn tenfold(&self) -> &Input {
        self.tenfold.get_or_init(|| {
            self.derive("tenfold", 10, |copy, lines| {
                for line in lines {
                    let ends = Vec::from_iter(line.match_indices(',').take(3).map(|(end, _)| end));
                    for end in [ends[0], ends[2]] {
                        line.replace_range(end - 1..end, &copy.to_string());
                    }
                }
            })
        })
    }

    /// Half of the keys start alike.
    pub fn skewed(&self) -> &Input {
        let skew = |_, lines: &mut [String]| {
            lines
                .iter_mut()
                .step_by(2)
                .for_each(|line| line.replace_range(..4, "7777"))
        };
        self.skewed.get_or_init(|| self.derive("skewed", 1, skew))
    }

    /// One event in a hundred has another URL.
    pub fn changed(&self) -> &Input {
        let change = |_, lines: &mut [String]| {
            lines
                .iter_mut()
                .step_by(100)
                .for_each(|line| line.push('2'))
        };
        self.changed
            .get_or_init(|| self.derive("changed", 1, change))
    }

    pub fn sorted(&self) -> &Input {
        self.sorted
            .get_or_init(|| self.derive("sorted", 1, |_, lines| lines.sort_unstable()))
    }

    /// Writes the events' lines `copies` times, in four files each, as `change` leaves them.
    fn derive(&self, name: &str, copies: usize, change: impl Fn(usize, &mut [String])) -> Input {
        let folder = self.scratch.path().join(name);
        fs::create_dir(&folder).unwrap();
        let mut lines: Vec<_> = lines_in(&self.events().folder).collect();
        for copy in 0..copies {
            change(copy, &mut lines);
            for (part, lines) in lines.chunks(lines.len().div_ceil(4)).enumerate() {
                fs::write(
                    folder.join(format!("{copy}-{part}.csv")),
                    format!("{COLUMNS}\n{}\n", lines.join("\n")),
                )
                .unwrap();
            }
        }
        Input::read(folder)
    }

    /// One partition with a row of 1,000 bytes for every two events, in scattered order: 2 GB at the usual size.
    pub fn wide_partition(&self) -> &Input {
        const PAYLOAD_BYTES: usize = 1000;
        const LARGE_PRIME: u64 = 1_000_000_007;
        self.wide_partition.get_or_init(|| {
            let folder = self.scratch.path().join("wide");
            fs::create_dir(&folder).unwrap();
            let mut random = StdRng::seed_from_u64(0);
            // Far larger than a compression chunk, so that the payloads don't compress.
            let noise = hex::encode((0..1 << 20).map(|_| random.random()).collect::<Vec<u8>>());
            let mut file = BufWriter::new(File::create(folder.join("wide.csv")).unwrap());
            writeln!(file, "{WIDE_COLUMNS}").unwrap();
            let rows = self.events().rows().div_ceil(2);
            for row in 0..rows {
                let payload =
                    &noise[random.random_range(0..noise.len() - PAYLOAD_BYTES)..][..PAYLOAD_BYTES];
                writeln!(file, "everyone,{},{payload}", row * LARGE_PRIME % rows).unwrap();
            }
            file.flush().unwrap();
            Input::read(folder)
        })
    }
}

/// A folder of CSV files with headers, whose first column is the row or partition key.
pub struct Input {
    pub folder: PathBuf,
    /// By the first byte of the key's token.
    slices: [Digest; 256],
}

/// How many lines there are, and the sum of their CRC-32s. The Java classes named `Digest` print the same.
#[derive(Clone, Copy, Default)]
struct Digest {
    rows: u64,
    sum: u64,
}

impl Input {
    fn read(folder: PathBuf) -> Self {
        let mut slices = [Digest::default(); 256];
        for line in lines_in(&folder) {
            let key = line.split_once(',').expect("several columns").0;
            let mut checksum = flate2::Crc::new();
            checksum.update(line.as_bytes());
            let slice = &mut slices[usize::from(token(key.as_bytes()).to_be_bytes()[0])];
            slice.rows += 1;
            slice.sum += u64::from(checksum.sum());
        }
        Self { folder, slices }
    }

    pub fn rows(&self) -> u64 {
        self.digest(1).rows
    }

    fn digest(&self, step: usize) -> Digest {
        let slices = || self.slices.iter().step_by(step);
        Digest {
            rows: slices().map(|slice| slice.rows).sum(),
            sum: slices().map(|slice| slice.sum).sum(),
        }
    }

    /// Asserts that a `Digest` program finds exactly these lines, in one of every `step` slices of the ring.
    #[track_caller]
    pub fn assert_found_by(&self, program: &mut Command, step: usize) {
        let Digest { rows, sum } = self.digest(step);
        assert!(rows > 0, "there are too few rows to check");
        assert_eq!(
            output(program).trim(),
            format!("{rows} {sum}"),
            "the rows and checksum from {program:?}"
        );
    }
}

/// Of the CSV files, without their headers.
fn lines_in(folder: &Path) -> impl Iterator<Item = String> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|extension| extension == "csv"));
    files
        .flat_map(|path| BufReader::new(File::open(path).unwrap()).lines().skip(1))
        .map(Result::unwrap)
}
