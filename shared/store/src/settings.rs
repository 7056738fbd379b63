//! Chooses the store.

use std::{collections::BTreeSet, path::PathBuf};

use bytesize::ByteSize;
use tiltyard_domain::{
    artifact::{Location, Role},
    id::ServiceName,
};

use crate::{Backend, Store, StoreError, s3::S3};

#[derive(Clone, clap::Args)]
pub struct StoreSettings {
    /// Keeps artifacts in S3 at this URL, rather than in the data directory
    #[arg(long, env = "TILTYARD_S3_ENDPOINT", value_name = "URL")]
    pub s3_endpoint: Option<String>,
    #[arg(long, env = "AWS_REGION", default_value = "us-east-1")]
    pub s3_region: String,
    #[arg(long, env = "AWS_ACCESS_KEY_ID", hide_env_values = true)]
    pub s3_access_key_id: Option<String>,
    #[arg(long, env = "AWS_SECRET_ACCESS_KEY", hide_env_values = true)]
    pub s3_secret_access_key: Option<String>,
    #[arg(long, env = "AWS_SESSION_TOKEN", hide_env_values = true)]
    pub s3_session_token: Option<String>,
    /// An authority to believe besides the system's, in PEM
    #[arg(long, env = "TILTYARD_S3_CA", value_name = "FILE")]
    pub s3_ca: Option<PathBuf>,
    /// A larger file is uploaded in parts
    #[arg(
        long,
        env = "TILTYARD_S3_MULTIPART_THRESHOLD",
        default_value = "16MiB",
        value_name = "SIZE"
    )]
    pub s3_multipart_threshold: ByteSize,
}

impl StoreSettings {
    /// S3 if an endpoint is set, and otherwise `directory`.
    pub fn open(&self, directory: PathBuf) -> Result<Store, StoreError> {
        if self.s3_endpoint.is_some() { self.open_s3() } else { Ok(Store::directory(directory)) }
    }

    /// The variables that give a child process these settings.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let Self {
            s3_endpoint,
            s3_region,
            s3_access_key_id,
            s3_secret_access_key,
            s3_session_token,
            s3_ca,
            s3_multipart_threshold,
        } = self.clone();
        let variables = [
            ("TILTYARD_S3_ENDPOINT", s3_endpoint),
            ("AWS_REGION", Some(s3_region)),
            ("AWS_ACCESS_KEY_ID", s3_access_key_id),
            ("AWS_SECRET_ACCESS_KEY", s3_secret_access_key),
            ("AWS_SESSION_TOKEN", s3_session_token),
            ("TILTYARD_S3_MULTIPART_THRESHOLD", Some(s3_multipart_threshold.as_u64().to_string())),
            ("TILTYARD_S3_CA", s3_ca.map(|path| path.display().to_string())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub fn open_s3(&self) -> Result<Store, StoreError> {
        S3::new(self).map(|s3| Store(Backend::S3(s3)))
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct Buckets {
    #[arg(long, env = "TILTYARD_MODEL_BUCKET", default_value = "guanaco-mkml-models", value_parser = bucket_name)]
    model_bucket: String,
    #[arg(long, env = "TILTYARD_REWARD_BUCKET", default_value = "guanaco-reward-models", value_parser = bucket_name)]
    reward_bucket: String,
}

const REWARD_SUFFIX: &str = "_reward";

impl Buckets {
    pub fn names(&self) -> BTreeSet<&str> {
        [&*self.model_bucket, &*self.reward_bucket].into()
    }

    /// The service whose [`location`](Self::location) this is, if any could have it.
    pub fn owner(&self, bucket: &str, prefix: &str) -> Option<(ServiceName, Location)> {
        let (name, role) = prefix
            .strip_suffix(REWARD_SUFFIX)
            .map_or((prefix, Role::Generator), |name| (name, Role::Reward));
        let service = ServiceName::parse(name)?;
        let location = self.location(&service, role);
        (location.bucket() == bucket).then_some((service, location))
    }

    pub fn locations(&self, service: &ServiceName) -> [Location; 2] {
        [Role::Generator, Role::Reward].map(|role| self.location(service, role))
    }

    pub fn location(&self, service: &ServiceName, role: Role) -> Location {
        match role {
            Role::Generator => Location::new(&self.model_bucket, service.as_str()),
            Role::Reward => {
                Location::new(&self.reward_bucket, &format!("{service}{REWARD_SUFFIX}"))
            }
        }
        .expect("bucket and service names are checked when they are parsed")
    }
}

fn bucket_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    if (3..=63).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("use 3 to 63 lower-case letters, digits, '-' and '.'")
    }
}
