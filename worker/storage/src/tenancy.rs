//! Keeps a pod out of other namespaces' staging, even where its S3 keys would let it in.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bulkload_base::error::{Error, Reason, Result};
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use tokio::runtime::Handle;

use super::{Backend, ByteStream, Object, writer::Upload};
use crate::names::{owners, path_segment};

/// Listings leave out what others have staged, and every other request for it is refused.
#[derive(Clone)]
pub(super) struct Guarded {
    inner: Arc<dyn Backend>,
    namespace: String,
}

impl Guarded {
    pub fn new(inner: Arc<dyn Backend>, namespace: &str) -> Self {
        Self {
            inner,
            namespace: path_segment(namespace),
        }
    }

    fn admit(&self, key: &str) -> Result<()> {
        // With the bucket, which is a key's first segment to an endpoint that names another bucket in its host.
        match owners(&self.inner.uri(key))
            .into_iter()
            .find(|owner| *owner != self.namespace)
        {
            Some(owner) => Err(Error::new(
                Reason::AccessDenied,
                format!("the namespace `{owner}` stages its runs here"),
            )),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Backend for Guarded {
    fn uri(&self, key: &str) -> String {
        self.inner.uri(key)
    }

    fn hadoop_uri(&self, key: &str) -> String {
        self.inner.hadoop_uri(key)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        if let Err(refusal) = self.admit(prefix) {
            return stream::iter([Err(refusal)]).boxed();
        }
        let guard = self.clone();
        self.inner
            .list(prefix)
            .try_filter(move |object| future::ready(guard.admit(&object.key).is_ok()))
            .boxed()
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        self.admit(key)?;
        self.inner.head(key).await
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.admit(key)?;
        self.inner.get(key).await
    }

    fn stream(&self, key: &str, range: Range<u64>, version: Option<&str>) -> ByteStream {
        match self.admit(key) {
            Ok(()) => self.inner.stream(key, range, version),
            Err(refusal) => stream::iter([Err(refusal)]).boxed(),
        }
    }

    async fn create(&self, key: &str, content: Bytes) -> Result<bool> {
        self.admit(key)?;
        self.inner.create(key, content).await
    }

    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        self.admit(key)?;
        self.inner.put(key, content).await
    }

    async fn remove(&self, key: &str) -> Result<()> {
        self.admit(key)?;
        self.inner.remove(key).await
    }

    fn upload(&self, key: &str, runtime: &Handle) -> Result<Box<dyn Upload>> {
        self.admit(key)?;
        self.inner.upload(key, runtime)
    }

    async fn remove_folder(&self, folder: &str) -> Result<()> {
        self.admit(folder)?;
        if owners(folder).is_empty() {
            self.inner
                .list(folder)
                .try_for_each(|object| future::ready(self.admit(&object.key)))
                .await?;
        }
        self.inner.remove_folder(folder).await
    }

    async fn check_closed(&self, objects: &[Object]) -> Result<()> {
        self.inner.check_closed(objects).await
    }

    fn needs_connections(&self) -> bool {
        self.inner.needs_connections()
    }

    async fn keeps_removed(&self, folder: &str) -> Result<bool> {
        self.inner.keeps_removed(folder).await
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Location, *};

    #[tokio::test]
    async fn another_namespaces_staging_is_neither_seen_nor_changed() {
        let folder = tempfile::tempdir().unwrap();
        let open = Location::local(folder.path());
        let guarded = Location {
            backend: Arc::new(Guarded::new(open.backend.clone(), "ours")),
            ..open.clone()
        };
        let [ours, theirs] = ["ours", "theirs"]
            .map(|owner| format!("{owner}/daily/runs/once-1-0123456789ab/plan.json"));
        for key in [&ours, &theirs, "input/a.csv"] {
            open.child(key).create("x".into()).await.unwrap();
        }

        let seen: Vec<_> = guarded
            .child("")
            .list()
            .map_ok(|object| object.key)
            .try_collect()
            .await
            .unwrap();
        assert!(
            seen.len() == 2 && !seen.iter().any(|key| key.contains("theirs")),
            "{seen:?}"
        );
        let forbidden = guarded.child(&theirs);
        let refusals = [
            forbidden.head().await.err(),
            forbidden.get().await.err(),
            forbidden.get_range(0..1, None).await.err(),
            forbidden.create("y".into()).await.err(),
            forbidden.put("y".into()).await.err(),
            forbidden.remove().await.err(),
            forbidden.writer().err(),
            forbidden.list().try_next().await.err(),
            guarded.remove_folder().await.err(),
        ];
        for refusal in refusals {
            assert!(
                refusal
                    .unwrap()
                    .message
                    .contains("the namespace `theirs` stages its runs here")
            );
        }
        guarded
            .child("ours/daily/runs")
            .remove_folder()
            .await
            .unwrap();
        assert_eq!(open.child(ours).get().await.unwrap(), None);
        assert_eq!(open.child(theirs).get().await.unwrap().unwrap(), "x");
    }
}
