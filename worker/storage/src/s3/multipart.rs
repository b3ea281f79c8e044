//! Uploads an S3 object in parts while the next part is being filled.

use std::{cell::RefCell, sync::Arc};

use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bulkload_base::error::{At, Error, Result};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
};

use super::{Bucket, classify};
use crate::{Backend, writer::Upload};

/// The size of the first parts.
pub const PART_BYTES: usize = 8 << 20;
/// S3's limit.
const MAX_PARTS: usize = 10_000;
/// Doubling the parts' size this often allows an object of about 500 GiB.
const PARTS_PER_DOUBLING: usize = 2000;

tokio::task_local! {
    /// Set by [`Uploads::behind`], with the uploads that its work has left under way.
    static BEHIND: (Uploads, RefCell<Vec<JoinHandle<Result<()>>>>);
}

/// The memory for parts that are on their way. It sets the speed: a part takes an eighth of a second on AWS.
#[derive(Clone)]
pub struct Uploads {
    free: Arc<Semaphore>,
    bytes: usize,
}

impl Uploads {
    pub fn new(bytes: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(bytes)),
            bytes,
        }
    }

    /// Runs `work`, whose writers share this memory and do not wait for S3 when they finish. Their objects exist once
    /// the future has succeeded.
    pub fn behind<T>(
        &self,
        work: impl FnOnce() -> T,
    ) -> (T, futures::future::BoxFuture<'static, Result<()>>) {
        let (result, uploads) = BEHIND.sync_scope((self.clone(), RefCell::default()), || {
            (work(), BEHIND.with(|(_, uploads)| uploads.take()))
        });
        let all = async {
            let mut ends = join_all(uploads).await.into_iter();
            ends.try_for_each(|end| end.map_err(Error::internal)?)
        };
        (result, Box::pin(all))
    }
}

struct Part {
    bytes: Vec<u8>,
    is_last: bool,
    _memory: OwnedSemaphorePermit,
}

pub(super) struct Multipart {
    runtime: Handle,
    uploads: Uploads,
    uri: String,
    buffer: Vec<u8>,
    parts_sent: usize,
    parts: mpsc::UnboundedSender<Part>,
    /// Until it has been waited for.
    upload: Option<JoinHandle<Result<()>>>,
}

impl Multipart {
    pub fn new(bucket: Bucket, key: &str, runtime: &Handle) -> Self {
        let (parts, received) = mpsc::unbounded_channel();
        let shared = BEHIND.try_with(|(uploads, _)| uploads.clone());
        Self {
            runtime: runtime.clone(),
            uploads: shared.unwrap_or_else(|_| Uploads::new(2 * PART_BYTES)),
            uri: bucket.uri(key),
            buffer: Vec::new(),
            parts_sent: 0,
            parts,
            upload: Some(runtime.spawn(upload(bucket, key.to_owned(), received))),
        }
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.parts_sent / PARTS_PER_DOUBLING)
    }

    fn send_part(&mut self, is_last: bool) -> Result<()> {
        let Uploads { free, bytes } = self.uploads.clone();
        let memory = free.acquire_many_owned(self.buffer.capacity().min(bytes) as u32);
        let part = Part {
            _memory: self.runtime.block_on(memory).map_err(Error::internal)?,
            bytes: std::mem::take(&mut self.buffer),
            is_last,
        };
        self.parts_sent += 1;
        // Only a failure ends the upload before its last part.
        self.parts.send(part).or_else(|_| self.wait())
    }

    /// Leaves the rest of the upload, or its abort, to [`Uploads::behind`], if that is in force.
    fn leave_behind(&mut self) -> bool {
        let left = BEHIND.try_with(|(_, all)| {
            let (upload, uri) = (self.upload.take()?, self.uri.clone());
            let named = async move { upload.await.map_err(Error::internal)?.at(uri) };
            all.borrow_mut().push(self.runtime.spawn(named));
            Some(())
        });
        matches!(left, Ok(Some(())))
    }

    fn wait(&mut self) -> Result<()> {
        let upload = self.upload.take();
        let upload = upload.ok_or_else(|| Error::internal("the upload has failed"))?;
        self.runtime.block_on(upload).map_err(Error::internal)?
    }
}

impl Upload for Multipart {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == self.part_bytes() {
                self.send_part(false)?;
                self.buffer.reserve_exact(self.part_bytes());
            }
            let (fitting, rest) =
                bytes.split_at(bytes.len().min(self.part_bytes() - self.buffer.len()));
            self.buffer.extend_from_slice(fitting);
            bytes = rest;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.send_part(true)?;
        if self.leave_behind() {
            Ok(())
        } else {
            self.wait()
        }
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        self.leave_behind();
    }
}

/// Makes no object unless the last part comes.
async fn upload(
    Bucket { client, name }: Bucket,
    key: String,
    mut parts: mpsc::UnboundedReceiver<Part>,
) -> Result<()> {
    let Some(first) = parts.recv().await else {
        return Ok(());
    };
    // Signing would hash every byte on both sides, and the staged formats carry checksums already.
    if first.is_last {
        let request = client.put_object().bucket(&name).key(&key);
        let request = request.body(first.bytes.into()).customize();
        let reply = request.disable_payload_signing().send().await;
        return reply.map(drop).map_err(classify);
    }
    let request = client.create_multipart_upload().bucket(&name).key(&key);
    let id = request.send().await.map_err(classify)?.upload_id;
    let send = |(index, part): (usize, Part)| {
        let request = client.upload_part().bucket(&name).key(&key);
        let request = request.set_upload_id(id.clone());
        async move {
            let Part { bytes, _memory, .. } = part;
            let number = index as i32 + 1;
            let request = request.part_number(number).body(bytes.into()).customize();
            let reply = request.disable_payload_signing().send().await;
            let part = CompletedPart::builder().part_number(number);
            Ok::<_, Error>(part.set_e_tag(reply.map_err(classify)?.e_tag).build())
        }
    };
    let complete = async {
        let mut is_whole = false;
        let later = stream::poll_fn(|context| match is_whole {
            true => None.into(),
            false => parts
                .poll_recv(context)
                .map(|part| part.inspect(|part| is_whole = part.is_last)),
        });
        let sent = stream::iter([first]).chain(later).enumerate().map(send);
        let sent = sent.buffered(MAX_PARTS).try_collect().await?;
        if is_whole {
            let sent = CompletedMultipartUpload::builder().set_parts(Some(sent));
            let request = client.complete_multipart_upload().bucket(&name).key(&key);
            let request = request.set_upload_id(id.clone());
            let reply = request.multipart_upload(sent.build()).send().await;
            reply.map_err(classify)?;
        }
        Ok(is_whole)
    };
    let outcome = complete.await;
    drop(parts);
    if !matches!(outcome, Ok(true)) {
        // Best effort: clean aborts whatever is left under the execution's folder.
        let request = client.abort_multipart_upload().bucket(&name).key(&key);
        _ = request.set_upload_id(id).send().await;
    }
    outcome.map(drop)
}
