//! The local file system. Keys are absolute paths.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use async_trait::async_trait;
use bulkload_base::error::{Error, Reason, Result};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use tokio::runtime::Handle;

use super::{Backend, ByteStream, Object, changed, is_version, writer::Upload};

const CHUNK_BYTES: u64 = 512 << 10;

pub(super) struct Folder;

#[async_trait]
impl Backend for Folder {
    fn uri(&self, key: &str) -> String {
        key.to_owned()
    }

    fn hadoop_uri(&self, key: &str) -> String {
        format!("file://{key}")
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        let mut objects = Vec::new();
        let folder = prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        match walk(folder, prefix, &mut objects) {
            Ok(()) => Box::pin(stream::iter(objects.into_iter().map(Ok))),
            Err(error) => Box::pin(stream::iter([Err(classify(error))])),
        }
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        let metadata = if_found(fs::metadata(key)).map_err(classify)?;
        Ok(metadata
            .filter(Metadata::is_file)
            .map(|metadata| object(key.to_owned(), &metadata)))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(if_found(fs::read(key)).map_err(classify)?.map(Bytes::from))
    }

    fn stream(&self, key: &str, range: Range<u64>, version: Option<&str>) -> ByteStream {
        let (key, version) = (key.to_owned(), version.map(str::to_owned));
        // The file is opened for each chunk, so that a wide merge holds no descriptors and a change is seen at once.
        let chunks = range
            .clone()
            .step_by(CHUNK_BYTES as usize)
            .map(move |start| {
                let size = CHUNK_BYTES.min(range.end - start);
                let chunk = if_found(read_chunk(&key, start, size)).map_err(classify)?;
                match chunk {
                    Some((bytes, found))
                        if bytes.len() as u64 == size && is_version(&found, version.as_deref()) =>
                    {
                        Ok(bytes.into())
                    }
                    _ => Err(changed(version.as_deref())),
                }
            });
        Box::pin(stream::iter(chunks))
    }

    async fn create(&self, key: &str, content: Bytes) -> Result<bool> {
        let draft = draft(key, &content).map_err(classify)?;
        match draft.persist_noclobber(key).map_err(io::Error::from) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(classify(error)),
        }
    }

    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        draft(key, &content)
            .and_then(|file| Ok(file.persist(key)?))
            .map(drop)
            .map_err(classify)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        if_found(fs::remove_file(key)).map(drop).map_err(classify)
    }

    fn upload(&self, key: &str, _: &Handle) -> Result<Box<dyn Upload>> {
        let file = make_parent(key)
            .and_then(|_| File::create(key))
            .map_err(classify)?;
        Ok(Box::new(BufWriter::with_capacity(
            CHUNK_BYTES as usize,
            file,
        )))
    }

    async fn remove_folder(&self, folder: &str) -> Result<()> {
        if_found(fs::remove_dir_all(folder))
            .map(drop)
            .map_err(classify)
    }
}

impl Upload for BufWriter<File> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(classify)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush().map_err(classify)
    }
}

/// A file with this content, to be renamed to `path`.
fn draft(path: &str, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    // The umask decides, as it does for the files beside it.
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(make_parent(path)?)?;
    file.write_all(content).map(|()| file)
}

fn read_chunk(path: &str, start: u64, size: u64) -> io::Result<(Vec<u8>, String)> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::with_capacity(size as usize);
    (&file).take(size).read_to_end(&mut bytes)?;
    Ok((bytes, version(&file.metadata()?)))
}

/// A file that goes during the walk may have made way for another, as a ledger's revision does, so its folder is read again.
fn walk(folder: &str, prefix: &str, objects: &mut Vec<Object>) -> io::Result<()> {
    let (mut seen, mut has_changed) = (HashSet::new(), true);
    while std::mem::take(&mut has_changed) {
        for entry in if_found(fs::read_dir(format!("{folder}/")))?
            .into_iter()
            .flatten()
        {
            let name = entry?.file_name();
            let path = format!("{folder}/{}", name.to_string_lossy());
            if !path.starts_with(prefix) || !seen.insert(name) {
                continue;
            }
            let metadata = match fs::metadata(&path) {
                // It has been removed since, as against a link that leads nowhere.
                Err(error)
                    if error.kind() == ErrorKind::NotFound && !Path::new(&path).is_symlink() =>
                {
                    has_changed = true;
                    continue;
                }
                other => other
                    .map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?,
            };
            if metadata.is_dir() {
                walk(&path, prefix, objects)?;
            } else if metadata.is_file() {
                objects.push(object(path, &metadata));
            }
        }
    }
    Ok(())
}

fn object(key: String, metadata: &Metadata) -> Object {
    Object::new(key, metadata.len(), version(metadata))
}

fn version(metadata: &Metadata) -> String {
    format!(
        "{}-{}.{}",
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec()
    )
}

fn make_parent(path: &str) -> io::Result<&Path> {
    let parent = Path::new(path).parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(parent)?;
    Ok(parent)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn classify(error: io::Error) -> Error {
    let denied = matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    );
    Error::new(
        if denied {
            Reason::AccessDenied
        } else {
            Reason::Unavailable
        },
        error,
    )
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn a_listing_has_a_file_or_the_one_that_took_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_owned();
        let prefix = format!("{}/", root.display());
        fs::write(root.join("0"), "").unwrap();
        let writer = std::thread::spawn(move || {
            for number in 0..5000 {
                fs::write(root.join((number + 1).to_string()), "").unwrap();
                fs::remove_file(root.join(number.to_string())).unwrap();
            }
        });
        while !writer.is_finished() {
            let listed: Vec<_> = Folder.list(&prefix).try_collect().await.unwrap();
            assert!(!listed.is_empty());
        }
        writer.join().unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn losing_to_a_file_that_is_then_removed_is_no_error() {
        let folder = tempfile::tempdir().unwrap();
        let key = format!("{}/file", folder.path().display());
        let rivals = [key.clone(), key].map(|key| {
            tokio::spawn(async move {
                for _ in 0..2000 {
                    if Folder.create(&key, Bytes::new()).await.unwrap() {
                        Folder.remove(&key).await.unwrap();
                    }
                }
            })
        });
        futures::future::try_join_all(rivals).await.unwrap();
    }
}
