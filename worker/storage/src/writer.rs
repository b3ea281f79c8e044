//! A blocking writer of one new object.

use std::io::{self, Write};

use bulkload_base::error::{At, Result};

pub(super) trait Upload: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Buffers by itself, up to about 24 MiB for a large S3 object. The object is whole only after [`Writer::finish`],
/// or later under [`super::Uploads::behind`].
pub struct Writer {
    upload: Box<dyn Upload>,
    place: String,
    digest: crc_fast::Digest,
}

impl Writer {
    pub(super) fn new(upload: Box<dyn Upload>, place: String) -> Self {
        Self {
            upload,
            place,
            digest: super::checked::digest(),
        }
    }

    /// Of all that has been written, for [`super::Location::check`].
    pub fn checksum(&self) -> u32 {
        self.digest.finalize() as u32
    }

    /// Returns the object's size.
    pub fn finish(self) -> Result<u64> {
        self.upload.finish().at(&self.place)?;
        Ok(self.digest.get_amount())
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.append(bytes).at(&self.place)?;
        self.digest.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
