//! The store in S3, or in anything that speaks its protocol.

mod refusal;

use std::{collections::BTreeMap, ops::Range, path::Path, time::Duration};

use aws_sdk_s3::{
    Client,
    config::{
        BehaviorVersion, Credentials, Region, RequestChecksumCalculation,
        ResponseChecksumValidation, retry::RetryConfig, timeout::TimeoutConfig,
    },
    error::ProvideErrorMetadata,
    types::{CompletedMultipartUpload, CompletedPart, CreateBucketConfiguration},
};
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tiltyard_domain::{artifact::Location, text::with_sources};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncWriteExt},
};
use tokio_util::sync::CancellationToken;

use self::refusal::{classify, cut_off, status};
use crate::{Holding, StoreError, StoreSettings};

/// One part is in memory at a time.
const PART_BYTES: u64 = 16 << 20;
const PARTS_MAX: u64 = 10_000;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const REQUEST_LIMIT: Duration = Duration::from_mins(5);
/// The one region in which naming the region of a new bucket is an error.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone)]
pub(crate) struct S3 {
    client: Client,
    region: String,
    multipart_threshold: u64,
}

impl S3 {
    /// Takes keys from the settings alone: the SDK's own search ends at the cloud's metadata address.
    pub(crate) fn new(settings: &StoreSettings) -> Result<Self, StoreError> {
        let settings = settings.clone();
        let (Some(endpoint), Some(key_id), Some(secret)) =
            (settings.s3_endpoint, settings.s3_access_key_id, settings.s3_secret_access_key)
        else {
            let needs = "S3 needs TILTYARD_S3_ENDPOINT, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; set all three";
            return Err(StoreError::Misconfigured(needs.to_owned()));
        };
        let mut trust = TrustStore::default();
        if let Some(path) = &settings.s3_ca {
            trust = trust.with_pem_certificate(read_authority(path)?);
        }
        let tls = TlsContext::builder().with_trust_store(trust).build();
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .tls_context(tls.map_err(|error| StoreError::Misconfigured(with_sources(&error)))?);
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_LIMIT)
            .operation_attempt_timeout(REQUEST_LIMIT);
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http.build_https())
            .endpoint_url(endpoint)
            .region(Region::new(settings.s3_region.clone()))
            .credentials_provider(Credentials::new(
                key_id,
                secret,
                settings.s3_session_token,
                None,
                "settings",
            ))
            .force_path_style(true)
            // Ceph and others reject the SDK's trailing checksums; Content-MD5 works everywhere.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .retry_config(RetryConfig::standard())
            .timeout_config(timeouts.build());
        Ok(Self {
            client: Client::from_conf(config.build()),
            region: settings.s3_region,
            multipart_threshold: settings.s3_multipart_threshold.as_u64(),
        })
    }

    pub(crate) async fn ensure_bucket(&self, bucket: &str) -> Result<bool, StoreError> {
        // Asked first, because keys that may use a bucket often may not create one.
        let Err(error) = self.client.head_bucket().bucket(bucket).send().await else {
            return Ok(false);
        };
        let answer = error.raw_response();
        let region = answer.and_then(|answer| answer.headers().get("x-amz-bucket-region"));
        if let Some(region) = region.filter(|region| *region != self.region) {
            return Err(StoreError::Misconfigured(format!(
                "the bucket {bucket} is in {region}, and AWS_REGION is {}",
                self.region
            )));
        }
        if status(&error) != Some(404) {
            // The answer to a HEAD has no body, so another request has to give the reason.
            let listing = self.client.list_objects_v2().bucket(bucket).max_keys(1).send().await;
            return listing
                .map(|_| false)
                .map_err(|error| classify("use the bucket", bucket, &error));
        }
        let place = (self.region != DEFAULT_REGION).then(|| {
            CreateBucketConfiguration::builder()
                .location_constraint(self.region.as_str().into())
                .build()
        });
        match self
            .client
            .create_bucket()
            .bucket(bucket)
            .set_create_bucket_configuration(place)
            .send()
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("BucketAlreadyOwnedByYou") => Ok(false),
            Err(error) => Err(classify("create the bucket", bucket, &error)),
        }
    }

    pub(crate) async fn put(
        &self,
        location: &Location,
        name: &str,
        path: &Path,
        cancel: &CancellationToken,
    ) -> Result<(), StoreError> {
        let (bucket, key) = (location.bucket(), &location.key(name));
        let bytes = tokio::fs::metadata(path).await.map_err(StoreError::disk(path))?.len();
        if bytes <= self.multipart_threshold {
            let body = tokio::fs::read(path).await.map_err(StoreError::disk(path))?;
            return self.put_small(location, name, body).await;
        }

        let created = self.client.create_multipart_upload().bucket(bucket).key(key).send().await;
        let id =
            created.map_err(|error| classify("upload", key, &error))?.upload_id.unwrap_or_default();
        let upload = Upload { client: &self.client, bucket, key, id: &id };
        let sent = cancel.run_until_cancelled(upload.send(path, bytes)).await;
        let result = sent.unwrap_or(Err(StoreError::Cancelled));
        if result.is_err() {
            // The first error is the one to report; teardown aborts whatever this leaves.
            upload.abort().await.ok();
        }
        result
    }

    pub(crate) async fn put_small(
        &self,
        location: &Location,
        name: &str,
        body: Vec<u8>,
    ) -> Result<(), StoreError> {
        let key = &location.key(name);
        let request =
            self.client.put_object().bucket(location.bucket()).key(key).content_md5(md5(&body));
        request.body(body.into()).send().await.map(drop).map_err(|e| classify("upload", key, &e))
    }

    /// Does nothing if the name is there.
    pub(crate) async fn put_new(
        &self,
        location: &Location,
        name: &str,
        text: &str,
    ) -> Result<(), StoreError> {
        let (key, body) = (&location.key(name), text.as_bytes());
        let request = self.client.put_object().bucket(location.bucket()).key(key);
        match request
            .if_none_match("*")
            .content_md5(md5(body))
            .body(body.to_vec().into())
            .send()
            .await
        {
            Ok(_) => Ok(()),
            Err(error) => match status(&error) {
                Some(409 | 412) => Ok(()),
                // This store has no conditional writes.
                Some(501) => self.put_small(location, name, body.to_vec()).await,
                _ => Err(classify("upload", key, &error)),
            },
        }
    }

    /// No more than its start.
    pub(crate) async fn read_small(
        &self,
        location: &Location,
        name: &str,
    ) -> Result<Option<String>, StoreError> {
        let key = &location.key(name);
        let request = self.client.get_object().bucket(location.bucket()).key(key);
        let body = match request.range("bytes=0-1023").send().await {
            Ok(object) => object.body.collect().await.map_err(|error| cut_off(key, &error))?,
            Err(error) if status(&error) == Some(404) => return Ok(None),
            Err(error) => return Err(classify("download", key, &error)),
        };
        Ok(Some(String::from_utf8_lossy(&body.into_bytes()).into_owned()))
    }

    pub(crate) async fn get(
        &self,
        location: &Location,
        name: &str,
        path: &Path,
    ) -> Result<(), StoreError> {
        let key = &location.key(name);
        let object = self.client.get_object().bucket(location.bucket()).key(key).send().await;
        let mut body = object.map_err(|error| classify("download", key, &error))?.body;
        let mut file = File::create(path).await.map_err(StoreError::disk(path))?;
        while let Some(chunk) = body.next().await {
            let chunk = chunk.map_err(|error| cut_off(key, &error))?;
            file.write_all(&chunk).await.map_err(StoreError::disk(path))?;
        }
        file.flush().await.map_err(StoreError::disk(path))
    }

    pub(crate) async fn read(
        &self,
        location: &Location,
        name: &str,
        range: Range<u64>,
    ) -> Result<Vec<u8>, StoreError> {
        let (key, range) =
            (&location.key(name), format!("bytes={}-{}", range.start, range.end - 1));
        let request = self.client.get_object().bucket(location.bucket()).key(key).range(range);
        let body = request.send().await.map_err(|error| classify("download", key, &error))?.body;
        Ok(body.collect().await.map_err(|error| cut_off(key, &error))?.to_vec())
    }

    pub(crate) async fn list(&self, location: &Location) -> Result<Vec<String>, StoreError> {
        self.names_under(location.bucket(), &location.prefix()).await
    }

    pub(crate) async fn holdings(
        &self,
        bucket: &str,
    ) -> Result<BTreeMap<String, Holding>, StoreError> {
        let mut holdings = BTreeMap::<_, Holding>::new();
        for key in self.names_under(bucket, "").await? {
            let (prefix, name) = key.split_once('/').unwrap_or((&key, ""));
            holdings.entry(prefix.to_owned()).or_default().names.push(name.to_owned());
        }
        for (key, _) in self.uploads(bucket).await? {
            let prefix = key.split('/').next().unwrap_or_default();
            holdings.entry(prefix.to_owned()).or_default().unfinished_uploads += 1;
        }
        Ok(holdings)
    }

    async fn names_under(&self, bucket: &str, prefix: &str) -> Result<Vec<String>, StoreError> {
        let request = self.client.list_objects_v2().bucket(bucket).prefix(prefix);
        let (mut pages, mut names) = (request.into_paginator().send(), Vec::new());
        while let Some(page) = pages.next().await {
            let page = match page {
                Err(error) if error.code() == Some("NoSuchBucket") => break,
                page => {
                    page.map_err(|error| classify("list", &format!("{bucket}/{prefix}"), &error))?
                }
            };
            let keys =
                page.contents().iter().filter_map(|object| object.key()?.strip_prefix(prefix));
            names.extend(keys.map(str::to_owned));
        }
        Ok(names)
    }

    /// One key at a time: deleting in bulk needs a checksum on which stores disagree.
    pub(crate) async fn delete(&self, location: &Location, name: &str) -> Result<(), StoreError> {
        let key = &location.key(name);
        match self.client.delete_object().bucket(location.bucket()).key(key).send().await {
            Err(error) if error.code() != Some("NoSuchBucket") => {
                Err(classify("delete", key, &error))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn abort_uploads(&self, location: &Location) -> Result<usize, StoreError> {
        let (bucket, prefix) = (location.bucket(), location.prefix());
        let mut uploads = self.uploads(bucket).await?;
        uploads.retain(|(key, _)| key.starts_with(&prefix));
        for (key, id) in &uploads {
            Upload { client: &self.client, bucket, key, id }.abort().await?;
        }
        Ok(uploads.len())
    }

    /// The keys and ids of a whole bucket's, because MinIO finds none under a prefix that is no key.
    async fn uploads(&self, bucket: &str) -> Result<Vec<(String, String)>, StoreError> {
        let (mut request, mut uploads) =
            (self.client.list_multipart_uploads().bucket(bucket), Vec::new());
        loop {
            let page = match request.clone().send().await {
                Err(error) if error.code() == Some("NoSuchBucket") => return Ok(uploads),
                page => page.map_err(|error| classify("list the uploads of", bucket, &error))?,
            };
            uploads.extend(
                page.uploads
                    .into_iter()
                    .flatten()
                    .filter_map(|upload| upload.key.zip(upload.upload_id)),
            );
            if page.is_truncated != Some(true) {
                return Ok(uploads);
            }
            request = request
                .set_key_marker(page.next_key_marker)
                .set_upload_id_marker(page.next_upload_id_marker);
        }
    }
}

/// A multipart upload that has been opened.
struct Upload<'a> {
    client: &'a Client,
    bucket: &'a str,
    key: &'a str,
    id: &'a str,
}

impl Upload<'_> {
    async fn send(&self, path: &Path, bytes: u64) -> Result<(), StoreError> {
        let Self { client, bucket, key, id } = *self;
        let part_bytes = PART_BYTES.max(bytes.div_ceil(PARTS_MAX));
        let mut file = File::open(path).await.map_err(StoreError::disk(path))?;
        let mut parts = CompletedMultipartUpload::builder();
        for number in 1..=bytes.div_ceil(part_bytes) as i32 {
            let mut body = Vec::with_capacity(part_bytes as usize);
            (&mut file)
                .take(part_bytes)
                .read_to_end(&mut body)
                .await
                .map_err(StoreError::disk(path))?;
            let request =
                client.upload_part().bucket(bucket).key(key).upload_id(id).part_number(number);
            let sent = request.content_md5(md5(&body)).body(body.into()).send().await;
            let tag = sent.map_err(|error| classify("upload", key, &error))?.e_tag;
            parts =
                parts.parts(CompletedPart::builder().part_number(number).set_e_tag(tag).build());
        }
        let request = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(id);
        request
            .multipart_upload(parts.build())
            .send()
            .await
            .map(drop)
            .map_err(|e| classify("upload", key, &e))
    }

    async fn abort(&self) -> Result<(), StoreError> {
        let Self { client, bucket, key, id } = *self;
        match client.abort_multipart_upload().bucket(bucket).key(key).upload_id(id).send().await {
            Err(error) if error.code() != Some("NoSuchUpload") => {
                Err(classify("abort the upload of", key, &error))
            }
            _ => Ok(()),
        }
    }
}

/// The SDK panics on a certificate that it cannot use.
fn read_authority(path: &Path) -> Result<Vec<u8>, StoreError> {
    let (pem, mut roots) =
        (std::fs::read(path).map_err(StoreError::disk(path))?, RootCertStore::empty());
    let is_sound =
        CertificateDer::pem_slice_iter(&pem).all(|one| one.is_ok_and(|one| roots.add(one).is_ok()));
    if is_sound && !roots.is_empty() {
        return Ok(pem);
    }
    Err(StoreError::Misconfigured(format!(
        "TILTYARD_S3_CA, {}, is not a certificate; give the authority's, in PEM",
        path.display()
    )))
}

fn md5(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(body))
}
