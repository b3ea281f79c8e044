//! Spills. Outside a pod their files have no name, so they go with the process, however it ends.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bulkload_base::error::{At, Result};
use tempfile::{NamedTempFile, TempPath};

use super::{Blocks, frame, oversize};

const PLACE: &str = "spilling to scratch (`workers.scratch`, or TMPDIR)";

static KEEPS_NAMES: AtomicBool = AtomicBool::new(false);

struct SpillFile {
    file: File,
    _name: Option<TempPath>,
}

/// Its spills share one file, since there may be more of them than a process can hold open.
#[derive(Default)]
pub struct Scratch(Option<Arc<SpillFile>>);

impl Scratch {
    /// For a pod. The kubelet holds a volume to its size by adding up the files that have a name.
    pub fn keep_names() {
        KEEPS_NAMES.store(true, Ordering::Relaxed);
    }

    pub fn spill(&mut self, blocks: Blocks) -> Result<Spill> {
        let shared = match &self.0 {
            Some(shared) => shared,
            None => {
                let (file, name) = NamedTempFile::new().at(PLACE)?.into_parts();
                let _name = KEEPS_NAMES.load(Ordering::Relaxed).then_some(name);
                self.0.insert(Arc::new(SpillFile { file, _name }))
            }
        };
        let mut writer = BufWriter::new(&shared.file);
        let start = writer.stream_position().at(PLACE)?;
        let mut largest = 0;
        for block in blocks {
            let block = block?;
            frame::write(&mut writer, &block).at(PLACE)?;
            largest = oversize(&block).max(largest);
        }
        writer.flush().at(PLACE)?;
        let range = start..writer.stream_position().at(PLACE)?;
        Ok(Spill {
            shared: shared.clone(),
            range,
            oversize: largest,
        })
    }
}

#[derive(Clone)]
pub struct Spill {
    shared: Arc<SpillFile>,
    /// What is still to be read.
    range: Range<u64>,
    oversize: usize,
}

impl Spill {
    pub fn blocks(&self) -> Blocks {
        let mut reader = BufReader::new(self.clone());
        let blocks = std::iter::from_fn(move || frame::read(&mut reader).at(PLACE).transpose());
        Blocks {
            oversize: self.oversize,
            ..Blocks::new(blocks)
        }
    }
}

impl Read for Spill {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer
            .len()
            .min((self.range.end - self.range.start) as usize);
        self.shared
            .file
            .read_exact_at(&mut buffer[..length], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}
