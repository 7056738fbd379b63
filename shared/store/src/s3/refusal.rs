//! What an error of S3 means.

use std::error::Error;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use tiltyard_domain::text::with_sources;

use crate::StoreError;

pub(super) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

pub(super) fn cut_off(key: &str, error: &dyn Error) -> StoreError {
    StoreError::Unavailable { action: format!("download {key}"), detail: with_sources(error) }
}

/// Goes by the error's code first: over quota, Ceph answers 403 and MinIO 400.
pub(super) fn classify<E>(verb: &str, name: &str, error: &SdkError<E>) -> StoreError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let action = format!("{verb} {name}");
    let detail = match (error.code(), error.message()) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => with_sources(error),
    };
    match (error.code(), status(error)) {
        (Some("NoSuchKey" | "NoSuchBucket"), _) => StoreError::Missing(name.to_owned()),
        (
            Some(code @ ("QuotaExceeded" | "XMinioAdminBucketQuotaExceeded" | "XMinioStorageFull")),
            _,
        ) => StoreError::Full { action, code: code.to_owned() },
        (Some("AccessDenied"), _) => StoreError::Forbidden { action, detail },
        (Some("SlowDown"), _) | (_, Some(429)) => StoreError::RateLimited(action),
        (Some("RequestTimeout" | "BadDigest" | "NoSuchUpload"), _) | (_, None | Some(500..)) => {
            StoreError::Unavailable { action, detail }
        }
        _ => StoreError::Refused { action, detail },
    }
}
