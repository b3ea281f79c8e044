//! A blocking writer of one new object.

use std::io::{self, Write};

use crate::error::{At, Result};

pub(super) trait Upload: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Buffers by itself, up to about 24 MiB for a large S3 object. The object is whole only after [`Writer::finish`].
pub struct Writer {
    upload: Box<dyn Upload>,
    place: String,
    size: u64,
}

impl Writer {
    pub(super) fn new(upload: Box<dyn Upload>, place: String) -> Self {
        Self { upload, place, size: 0 }
    }

    /// Returns the object's size.
    pub fn finish(self) -> Result<u64> {
        self.upload.finish().at(&self.place)?;
        Ok(self.size)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.append(bytes).at(&self.place)?;
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
