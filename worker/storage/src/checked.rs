//! Reads of a whole object that prove it to be the one that was written.

use std::sync::{Arc, LazyLock};

use bulkload_base::error::{Error, Reason, Result};
use crc_fast::{CrcAlgorithm, Digest};
use futures::{StreamExt, TryStreamExt, stream};

use super::{ByteStream, Location, RANGE_BYTES, RANGES_AT_ONCE};

/// A read of a large object takes its part of these when it begins. Together they then hold under 100 MiB.
const SHARED_RANGES: usize = 16;
/// Each range begins with a wait, so fewer gain nothing over one connection that keeps going.
const MIN_RANGES: usize = 3;

/// Each read of a large object holds a clone.
static LARGE_READS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

pub(super) fn digest() -> Digest {
    Digest::new(CrcAlgorithm::Crc32Iscsi)
}

impl Location {
    /// `checksum` is [`super::Writer::checksum`]. An error takes the place of the last chunk of a damaged object, so
    /// whoever passes the chunks on never completes it.
    pub fn checked_stream(&self, size: u64, checksum: u32) -> ByteStream {
        let (place, mut digest) = (self.to_string(), digest());
        let check = move |chunk: Result<bytes::Bytes>| {
            let chunk = chunk?;
            digest.update(&chunk);
            if digest.get_amount() == size && digest.finalize() != u64::from(checksum) {
                return Err(Error::new(
                    Reason::CorruptStaging,
                    "it is damaged: it fails its checksum",
                )
                .at(&place));
            }
            Ok(chunk)
        };
        let location = self.clone();
        let chunks = stream::once(async move { location.begin_whole(size) });
        chunks.flatten().map(check).boxed()
    }

    /// Over several connections, unless the other reads are enough to keep the process busy.
    fn begin_whole(&self, size: u64) -> ByteStream {
        if size <= RANGE_BYTES {
            return self.stream(0..size, None);
        }
        let read = LARGE_READS.clone();
        let chunks = match SHARED_RANGES / (Arc::strong_count(&read) - 1) {
            ..MIN_RANGES => self.stream(0..size, None),
            share => self.wide_stream(0..size, None, share.min(RANGES_AT_ONCE)),
        };
        chunks.inspect(move |_| _ = &read).boxed()
    }

    /// [`Self::checked_stream`], for its verdict alone.
    pub async fn check(&self, size: u64, checksum: u32) -> Result<()> {
        self.checked_stream(size, checksum)
            .try_for_each(async |_| Ok(()))
            .await
    }
}
