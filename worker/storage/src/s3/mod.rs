//! One S3 bucket.

mod identity;
mod multipart;

use std::{ops::Range, time::Duration};

use async_trait::async_trait;
use aws_config::{retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_s3::{
    Client,
    config::{
        RequestChecksumCalculation, ResponseChecksumValidation, StalledStreamProtectionConfig,
    },
    error::{ProvideErrorMetadata, SdkError},
    types::{
        BucketVersioningStatus, Delete, ExpirationStatus, LifecycleRule, MultipartUpload,
        ObjectIdentifier,
    },
};
use bulkload_base::{
    access::Access,
    error::{Error, Reason, Result},
    retry::Backoff,
    tls,
};
use bulkload_crds::S3;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use tokio::runtime::Handle;

use self::multipart::Multipart;
pub use self::multipart::{PART_BYTES, Uploads};
use super::{Backend, ByteStream, Object, changed, writer::Upload};

/// Of one request, and of a transfer that makes no progress.
const ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Of a whole request, with its upload, or of a download until its body starts.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A download that gets nothing for this long is asked for again.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// These come with the status of a bad request, and are no fault of the spec.
const TRANSIENT_CODES: [&str; 9] = [
    "ThrottlingException",
    "KMS.ThrottlingException",
    "TokenRefreshRequired",
    "RequestTimeout",
    "ExpiredToken",
    "NoSuchUpload",
    "IncompleteBody",
    "BadDigest",
    "XAmzContentSHA256Mismatch",
];
/// The most keys that one DeleteObjects call takes.
const DELETE_BATCH: usize = 1000;

#[derive(Clone)]
pub(super) struct Bucket {
    pub client: Client,
    pub name: String,
}

impl Bucket {
    pub async fn connect(name: &str, settings: Option<&S3>, access: &Access) -> Result<Self> {
        let settings = settings.cloned().unwrap_or_default();
        let loader = aws_config::from_env()
            .retry_config(
                RetryConfig::standard()
                    .with_max_attempts(ATTEMPTS)
                    .with_initial_backoff(FIRST_PAUSE),
            )
            .timeout_config(
                TimeoutConfig::builder()
                    .connect_timeout(CONNECT_TIMEOUT)
                    .operation_attempt_timeout(REQUEST_TIMEOUT)
                    .build(),
            );
        let config = identity::configure(loader, name, &settings, access)
            .await?
            // Several S3-compatible stores refuse the SDK's checksums, and all that we stage carries its own.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            // A merge reads each of its streams only now and then. `Download` has its own timeout.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        Ok(Self {
            client: Client::from_conf(config.build()),
            name: name.to_owned(),
        })
    }

    async fn remove_objects(&self, folder: &str) -> Result<()> {
        let mut batches = self
            .list(folder)
            .try_chunks(DELETE_BATCH)
            .map_err(|failure| failure.1);
        while let Some(objects) = batches.try_next().await? {
            let keys = objects
                .into_iter()
                .map(|object| ObjectIdentifier::builder().key(object.key).build());
            let keys = keys.try_collect().map_err(Error::internal)?;
            let delete = Delete::builder()
                .set_objects(Some(keys))
                .quiet(true)
                .build()
                .map_err(Error::internal)?;
            let reply = self
                .client
                .delete_objects()
                .bucket(&self.name)
                .delete(delete)
                .send()
                .await;
            if let Some(refusal) = reply.map_err(classify)?.errors().first() {
                let cause = refusal.message().unwrap_or_default();
                let key = refusal.key().unwrap_or_default();
                let is_denied = refusal.code() == Some("AccessDenied");
                return Err(Error::new(
                    if is_denied {
                        Reason::AccessDenied
                    } else {
                        Reason::Unavailable
                    },
                    format!("could not remove {key}: {cause}"),
                ));
            }
        }
        Ok(())
    }

    async fn abort_uploads(&self, folder: &str) -> Result<()> {
        // MinIO lists the uploads of one exact key or of the whole bucket, and none under a folder.
        let mut uploads = self.uploads(Some(folder)).await?;
        if uploads.is_empty() {
            uploads = self.uploads(None).await.unwrap_or_default();
        }
        for upload in uploads
            .into_iter()
            .filter(|upload| upload.key().is_some_and(|key| key.starts_with(folder)))
        {
            let request = self.client.abort_multipart_upload().bucket(&self.name);
            if_found(
                request
                    .set_key(upload.key)
                    .set_upload_id(upload.upload_id)
                    .send()
                    .await,
            )?;
        }
        Ok(())
    }

    async fn uploads(&self, prefix: Option<&str>) -> Result<Vec<MultipartUpload>> {
        let mut request = self
            .client
            .list_multipart_uploads()
            .bucket(&self.name)
            .set_prefix(prefix.map(Into::into));
        let mut uploads = Vec::new();
        loop {
            let page = request.clone().send().await.map_err(classify)?;
            uploads.extend(page.uploads.unwrap_or_default());
            if page.is_truncated != Some(true) || page.next_key_marker.is_none() {
                return Ok(uploads);
            }
            request = request
                .set_key_marker(page.next_key_marker)
                .set_upload_id_marker(page.next_upload_id_marker);
        }
    }
}

#[async_trait]
impl Backend for Bucket {
    fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn hadoop_uri(&self, key: &str) -> String {
        format!("s3a://{}/{key}", self.name)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        let mut pages = self
            .client
            .list_objects_v2()
            .bucket(&self.name)
            .prefix(prefix)
            .into_paginator()
            .send();
        let entries = stream::poll_fn(move |context| pages.poll_next(context))
            .map_err(classify)
            .map_ok(|page| stream::iter(page.contents.unwrap_or_default()).map(Ok))
            .try_flatten();
        Box::pin(entries.map_ok(|entry| Object {
            key: entry.key.unwrap_or_default(),
            size: entry.size.unwrap_or_default() as u64,
            version: entry.e_tag.unwrap_or_default(),
            origin: 0,
        }))
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        let found = if_found(
            self.client
                .head_object()
                .bucket(&self.name)
                .key(key)
                .send()
                .await,
        )?;
        Ok(found.map(|head| Object {
            key: key.to_owned(),
            size: head.content_length.unwrap_or_default() as u64,
            version: head.e_tag.unwrap_or_default(),
            origin: 0,
        }))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let mut backoff = backoff();
        while let Some(reply) = if_found(
            self.client
                .get_object()
                .bucket(&self.name)
                .key(key)
                .send()
                .await,
        )? {
            match within_timeout(reply.body.collect()).await {
                Ok(content) => return Ok(Some(content.into_bytes())),
                Err(error) => backoff.after(error).await?,
            }
        }
        Ok(None)
    }

    fn stream(&self, key: &str, range: Range<u64>, version: Option<&str>) -> ByteStream {
        let version = version.map(str::to_owned);
        let download = Download {
            bucket: self.clone(),
            key: key.to_owned(),
            range,
            version,
            body: None,
        };
        Box::pin(stream::try_unfold(download, |mut download| async move {
            Ok(download.next().await?.map(|chunk| (chunk, download)))
        }))
    }

    async fn create(&self, key: &str, content: Bytes) -> Result<bool> {
        let mut backoff = backoff();
        loop {
            let request = self
                .client
                .put_object()
                .bucket(&self.name)
                .key(key)
                .if_none_match("*");
            match request.body(content.clone().into()).send().await {
                Ok(_) => return Ok(true),
                Err(error) if status(&error) == Some(412) => return Ok(false),
                // Two conditional writes raced, and it is not yet known which won.
                Err(error) if status(&error) == Some(409) => backoff.after(classify(error)).await?,
                Err(error) => return Err(classify(error)),
            }
        }
    }

    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        let request = self.client.put_object().bucket(&self.name).key(key);
        request
            .body(content.into())
            .send()
            .await
            .map(drop)
            .map_err(classify)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        if_found(
            self.client
                .delete_object()
                .bucket(&self.name)
                .key(key)
                .send()
                .await,
        )
        .map(drop)
    }

    fn upload(&self, key: &str, runtime: &Handle) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Multipart::new(self.clone(), key, runtime)))
    }

    async fn remove_folder(&self, folder: &str) -> Result<()> {
        tokio::try_join!(self.remove_objects(folder), self.abort_uploads(folder)).map(drop)
    }

    fn needs_connections(&self) -> bool {
        true
    }

    async fn keeps_removed(&self, folder: &str) -> Result<bool> {
        let versioning = self
            .client
            .get_bucket_versioning()
            .bucket(&self.name)
            .send()
            .await
            .map_err(classify)?;
        if versioning.status != Some(BucketVersioningStatus::Enabled) {
            return Ok(false);
        }
        let lifecycle = if_found(
            self.client
                .get_bucket_lifecycle_configuration()
                .bucket(&self.name)
                .send()
                .await,
        )?;
        let expires_versions = |rule: &LifecycleRule| {
            #[allow(deprecated)]
            let prefix = match &rule.filter {
                Some(filter) if filter.tag.is_some() || filter.and.is_some() => return false,
                Some(filter) => filter.prefix(),
                None => rule.prefix(),
            };
            rule.status == ExpirationStatus::Enabled
                && rule.noncurrent_version_expiration.is_some()
                && folder.starts_with(prefix.unwrap_or_default())
        };
        Ok(!lifecycle.is_some_and(|lifecycle| lifecycle.rules().iter().any(expires_versions)))
    }
}

/// A ranged GET that resumes after a broken or short body.
struct Download {
    bucket: Bucket,
    key: String,
    /// What is still to come.
    range: Range<u64>,
    version: Option<String>,
    body: Option<aws_sdk_s3::primitives::ByteStream>,
}

impl Download {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut backoff = backoff();
        while !self.range.is_empty() {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => self.request().await?,
            };
            let error = match within_timeout(body.try_next()).await {
                Ok(Some(chunk)) => {
                    self.range.start += chunk.len() as u64;
                    self.body = Some(body);
                    return Ok(Some(chunk));
                }
                Ok(None) => Error::new(Reason::Unavailable, "the transfer ended early"),
                Err(error) => error,
            };
            backoff.after(error).await?;
        }
        Ok(None)
    }

    async fn request(&self) -> Result<aws_sdk_s3::primitives::ByteStream> {
        let Range { start, end } = self.range;
        let request = self
            .bucket
            .client
            .get_object()
            .bucket(&self.bucket.name)
            .key(&self.key);
        match request
            .range(format!("bytes={start}-{}", end - 1))
            .set_if_match(self.version.clone().filter(|it| it != Object::ANY_VERSION))
            .send()
            .await
        {
            Ok(reply) if reply.content_length == Some((end - start) as i64) => Ok(reply.body),
            Err(error) if !matches!(status(&error), Some(404 | 412 | 416)) => Err(classify(error)),
            _ => Err(changed(self.version.as_deref())),
        }
    }
}

async fn within_timeout<T, E: std::error::Error>(
    transfer: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let result = tokio::time::timeout(STALL_TIMEOUT, transfer).await;
    let result = result.map_err(|_| Error::new(Reason::Unavailable, "the transfer has stalled"))?;
    result.map_err(|error| Error::new(Reason::Unavailable, causes(&error)))
}

fn backoff() -> Backoff {
    Backoff::times(ATTEMPTS as usize - 1, 2 * FIRST_PAUSE)
}

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error
        .raw_response()
        .map(|response| response.status().as_u16())
}

fn if_found<T, E>(result: Result<T, SdkError<E>>) -> Result<Option<T>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match result {
        Err(error) if status(&error) == Some(404) && error.code() != Some("NoSuchBucket") => {
            Ok(None)
        }
        other => other.map(Some).map_err(classify),
    }
}

fn classify<E: ProvideErrorMetadata + std::error::Error + 'static>(error: SdkError<E>) -> Error {
    let answer = error.code().into_iter().chain(error.message()).join(": ");
    let transient = match error.code() {
        Some(code) => TRANSIENT_CODES.contains(&code),
        // A reply to HEAD has no body, so this is also how an expired token shows.
        None => status(&error) == Some(400),
    };
    match (status(&error), &error) {
        (Some(400..=404), _) if answer.to_lowercase().contains("kms") && !transient => Error::new(
            Reason::AccessDenied,
            format!(
                "S3 could not use the KMS key ({answer}); check `s3.kmsKeyId` and the permissions on that key"
            ),
        ),
        (Some(401 | 403), _) => Error::new(
            Reason::AccessDenied,
            format!(
                "S3 refused access ({answer}); check the keys in `s3.credentialsSecret` and their permissions"
            ),
        ),
        (Some(301), _) => Error::spec("the bucket is in another region; set `s3.region`"),
        (Some(code @ (400 | 404 | 405 | 501)), _) if !transient => {
            Error::spec(format!("S3 answered {code} {answer}"))
        }
        (Some(code), _) => Error::new(Reason::Unavailable, format!("S3 answered {code} {answer}")),
        // What fails before the request is sent is the search for credentials or the endpoint's spelling.
        (None, SdkError::DispatchFailure(failure))
            if failure.is_other() && causes(&error).contains("credential") =>
        {
            identity::refusal(&error)
        }
        (None, _) if let Some(objection) = tls::objection(&error) => Error::new(
            Reason::AccessDenied,
            format!(
                "TLS with S3 failed: {objection}; check `s3.endpoint`, and its authority in `s3.caSecret`"
            ),
        ),
        (None, _) => Error::new(
            Reason::Unavailable,
            format!("could not reach S3 (`s3.endpoint`): {}", causes(&error)),
        ),
    }
}

/// The SDK's own detailed form prints whole responses, headers included.
fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    if let Some(source) = error.source() {
        text = format!("{text}: {}", causes(source));
    }
    text
}
