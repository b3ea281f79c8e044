//! One session, from its opening to the node's COMPLETE.

use std::{convert::Infallible, ops::Range, time::Duration};

use bulkload_sstable::sstable::Component;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};

use super::{
    Form, Outgoing, Sections, StreamError, compression_info, damaged,
    messages::{self, COMPLETE, FAILED, FRAME_LENGTH, KEEP_ALIVE, Payload, Plan, RECEIVED, SYNACK},
};

/// The slowest rate, in bytes a second, at which a node is expected to build indexes and views before it commits.
const SLOWEST_COMMIT: u64 = 256 << 10;
/// Sections and components may be many and small, so the next ones are asked for in advance.
const READS_AHEAD: usize = 8;
/// A larger component waits for its turn, since its read takes a share of the process's connections.
const MAX_COMPONENT_AHEAD: u64 = 3 << 20;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Session<W> {
    pub out: W,
    pub plan: Plan,
    pub form: Form,
    pub patience: Duration,
}

impl<W: AsyncWrite + Unpin> Session<W> {
    pub async fn run(
        mut self,
        mut replies: impl AsyncRead + Unpin,
        files: &[&dyn Outgoing],
    ) -> Result<(), StreamError> {
        let count = files
            .iter()
            .map(|file| self.form.of(*file).components(file.sstable()).len())
            .sum();
        let bytes = files.iter().map(|file| self.form.bytes(*file)).sum();
        self.write(&self.plan.opening(count, bytes)).await?;
        let accepted = timeout(self.patience, expect(&mut replies, SYNACK, 4)).await;
        accepted.map_err(|_| StreamError::TimedOut("accept the session"))??;

        let commit = async {
            for _ in files {
                expect(&mut replies, RECEIVED, 20).await?;
            }
            expect(&mut replies, COMPLETE, 0).await
        };
        tokio::select! {
            // A node that fails a session also hangs up, and its word says more than our broken write.
            biased;
            outcome = commit => outcome,
            Err(error) = self.feed(files) => Err(error),
        }
    }

    /// Sends the files, then keeps the connection alive for as long as the commit may take.
    async fn feed(&mut self, files: &[&dyn Outgoing]) -> Result<Infallible, StreamError> {
        for (sequence, file) in files.iter().enumerate() {
            self.send_file(sequence, *file).await?;
        }
        let data_length: u64 = files.iter().map(|file| file.sstable().data_length).sum();
        let seconds = self.patience.as_secs() + data_length / SLOWEST_COMMIT;
        for _ in 0..seconds / KEEP_ALIVE_INTERVAL.as_secs() {
            sleep(KEEP_ALIVE_INTERVAL).await;
            self.write(&[KEEP_ALIVE]).await?;
        }
        Err(StreamError::TimedOut("commit the files"))
    }

    async fn send_file(&mut self, sequence: usize, file: &dyn Outgoing) -> Result<(), StreamError> {
        let (sstable, form) = (file.sstable(), self.form.of(file));
        let whole = Sections {
            data: Vec::from_iter(Some(0..sstable.data_length)),
            partitions: sstable.partitions,
        };
        let sections = file.sections().unwrap_or(&whole);
        let components = form.components(sstable);
        let info = if form == Form::Partial {
            compression_info(file).await?
        } else {
            None
        };
        let (payload, ranges) = match (form, &info) {
            (Form::Entire, _) => (
                Payload::Entire(&components),
                components
                    .iter()
                    .map(|&(component, size)| (component, 0..size))
                    .collect(),
            ),
            (Form::Partial, Some(info)) => {
                let length = info.compression.chunk_length.into();
                let stored_length = sstable.size(Component::Data);
                let numbers = chunk_runs(sections, length);
                let offset = |number: usize| {
                    info.chunk_offsets
                        .get(number)
                        .copied()
                        .unwrap_or(stored_length)
                };
                let stored = numbers
                    .iter()
                    .map(|run| (Component::Data, offset(run.start)..offset(run.end)));
                let stored: Vec<_> = stored.collect();
                (
                    Payload::Chunks {
                        info,
                        numbers,
                        stored_length,
                    },
                    stored,
                )
            }
            (Form::Partial, None) => (
                Payload::Frames,
                sections
                    .data
                    .iter()
                    .map(|data| (Component::Data, data.clone()))
                    .collect(),
            ),
        };
        self.write(&self.plan.stream(sequence, sstable, sections, &payload))
            .await?;

        let begin = move |(component, range): (Component, Range<u64>)| async move {
            let size = range.end.saturating_sub(range.start);
            let (mut chunks, mut first) = (file.read(component, range), None);
            if form == Form::Partial || size <= MAX_COMPONENT_AHEAD {
                (first, chunks) = chunks.into_future().await;
            }
            (component, size, stream::iter(first).chain(chunks))
        };
        let reads = stream::iter(ranges).map(begin);
        let mut reads = reads.buffered(READS_AHEAD).boxed();
        while let Some((component, size, mut chunks)) = reads.next().await {
            let wrong_size = || damaged(component, format!("it does not have {size} bytes"));
            let mut left = size;
            while let Some(chunk) = chunks.try_next().await.map_err(StreamError::Source)? {
                // Messages have no length, so one byte too many or too few would shift all that follows.
                left = left
                    .checked_sub(chunk.len() as u64)
                    .ok_or_else(wrong_size)?;
                if matches!(payload, Payload::Frames) {
                    for plain in chunk.chunks(FRAME_LENGTH) {
                        self.write(&messages::frame(plain)?).await?;
                    }
                } else {
                    self.write(&chunk).await?;
                }
            }
            if left > 0 {
                return Err(wrong_size());
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), StreamError> {
        // TLS keeps what the socket has no room for until it is flushed.
        let written = async {
            self.out.write_all(bytes).await?;
            self.out.flush().await
        };
        Ok(timeout(self.patience, written)
            .await
            .map_err(|_| StreamError::TimedOut("take data"))??)
    }
}

/// The numbers of the chunks that hold the sections, each once.
fn chunk_runs(sections: &Sections, chunk_length: u64) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for data in &sections.data {
        let run = (data.start / chunk_length) as usize..data.end.div_ceil(chunk_length) as usize;
        match runs.last_mut() {
            Some(last) if run.start <= last.end => last.end = run.end,
            _ => runs.push(run),
        }
    }
    runs
}

/// Reads the next message, which must be of this type, and skips its body.
async fn expect(
    replies: &mut (impl AsyncRead + Unpin),
    wanted: u8,
    body_length: usize,
) -> Result<(), StreamError> {
    loop {
        match replies.read_u8().await? {
            KEEP_ALIVE => {}
            FAILED => return Err(StreamError::Refused),
            found if found == wanted => {
                return Ok(replies
                    .read_exact(&mut vec![0; body_length])
                    .await
                    .map(drop)?);
            }
            found => return Err(StreamError::Unexpected(found)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use bulkload_sstable::sstable::SsTable;
    use bytes::Bytes;
    use futures::stream::BoxStream;
    use tokio::io::{duplex, sink};
    use uuid::Uuid;

    use super::*;

    /// Says that Data.db has four bytes, and gives these.
    struct File(SsTable, &'static [u8]);

    impl Outgoing for File {
        fn sstable(&self) -> &SsTable {
            &self.0
        }

        fn read(&self, _: Component, _: Range<u64>) -> BoxStream<'_, io::Result<Bytes>> {
            stream::iter([Ok(Bytes::from_static(self.1))]).boxed()
        }
    }

    /// Runs a session against a node that sends `replies`, and then hangs up or falls silent.
    async fn session(data: &'static [u8], replies: &[&[u8]], hangs_up: bool) -> Result<(), String> {
        let sstable = SsTable {
            components: vec![(Component::Data, 4)],
            header: Vec::new(),
            first_key: vec![1],
            last_key: vec![1],
            partitions: 1,
            rows: 1,
            data_length: 4,
            first_expiry: None,
            earliest_write: None,
        };
        let (ours, mut theirs) = duplex(1024);
        theirs.write_all(&replies.concat()).await.unwrap();
        if hangs_up {
            theirs.shutdown().await.unwrap();
        }
        let plan = Plan::new(([127, 0, 0, 1], 1).into(), Uuid::nil());
        let session = Session {
            out: sink(),
            plan,
            form: Form::Entire,
            patience: Duration::from_millis(10),
        };
        session
            .run(ours, &[&File(sstable, data)])
            .await
            .map_err(|error| error.to_string())
    }

    const ACCEPT: &[u8] = &[SYNACK, 0, 0, 0, 0];
    const RECEIPT: &[u8] = &[RECEIVED; 21];

    #[tokio::test]
    async fn only_a_receipt_for_each_file_and_then_complete_is_a_success() {
        assert_eq!(
            session(
                b"data",
                &[&[KEEP_ALIVE], ACCEPT, RECEIPT, &[COMPLETE]],
                true
            )
            .await,
            Ok(())
        );
        let failures: [(&[&[u8]], bool, &str); 5] = [
            (&[], false, "waiting for the node to accept the session"),
            (&[ACCEPT, RECEIPT], false, "waiting for the node to commit"),
            (
                &[ACCEPT, RECEIPT],
                true,
                "broke before the node had committed",
            ),
            (&[ACCEPT, RECEIPT, &[FAILED]], true, "refused the files"),
            (&[ACCEPT, &[COMPLETE]], true, "type 5 out of turn"),
        ];
        for (replies, hangs_up, cause) in failures {
            let error = session(b"data", replies, hangs_up).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[tokio::test]
    async fn a_reply_that_is_cut_short_or_has_any_wrong_type_is_no_success() {
        let whole = [ACCEPT, RECEIPT, &[COMPLETE]].concat();
        for at in 0..whole.len() {
            assert!(
                session(b"data", &[&whole[..at]], true).await.is_err(),
                "cut at {at}"
            );
            let is_type = [0, ACCEPT.len(), whole.len() - 1].contains(&at);
            for byte in (0..=u8::MAX).filter(|&byte| byte != whole[at]) {
                let outcome =
                    session(b"data", &[&whole[..at], &[byte], &whole[at + 1..]], true).await;
                assert_eq!(outcome.is_err(), is_type, "{byte} at {at}: {outcome:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_component_of_the_wrong_size_ends_the_session() {
        for data in [b"dat".as_slice(), b"data!"] {
            let error = session(data, &[ACCEPT], false).await.unwrap_err();
            assert_eq!(error, "Data.db is damaged: it does not have 4 bytes");
        }
    }
}
