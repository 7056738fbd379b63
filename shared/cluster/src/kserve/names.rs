//! The names that Kubernetes and KServe accept.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};
use tiltyard_domain::id::ServiceName;

/// Marks an object as Tiltyard's, and says whose it is.
pub(super) const SERVICE_LABEL: &str = "tiltyard/service";
/// Tells one deployment of a service from the next.
pub(super) const DEPLOYMENT_LABEL: &str = "tiltyard/deployment";

/// KServe makes the host label `<name>-predictor-<namespace>`, which may have 63 characters.
const WITH_NAMESPACE_MAX_CHARS: usize = 52;
/// Leaves a name room for two letters and its hash.
const NAMESPACE_MAX_CHARS: usize = 40;
const HASH_CHARS: usize = 8;

#[derive(Debug, Clone)]
pub struct Namespace(String);

impl Namespace {
    /// The name of a service's InferenceService: its own where that is allowed, and otherwise its
    /// start and a hash. A service's own name ends in `-v` and a number, so the two cannot meet.
    pub fn object_name(&self, service: &ServiceName) -> String {
        let (own, limit) = (service.as_str(), WITH_NAMESPACE_MAX_CHARS - self.0.len());
        let starts_with_a_letter = own.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_with_a_letter && own.len() <= limit && is_label(own) {
            return own.to_owned();
        }
        let stem = format!("{}{own}", if starts_with_a_letter { "" } else { "m-" }).to_lowercase();
        let stem = stem[..stem.len().min(limit - HASH_CHARS - 1)].trim_end_matches('-');
        format!("{stem}-{:.HASH_CHARS$}", hex::encode(Sha256::digest(own)))
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (is_label(text) && text.len() <= NAMESPACE_MAX_CHARS)
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| {
                format!(
                    "use 1 to {NAMESPACE_MAX_CHARS} lower-case letters, digits and inner dashes; \
                 a longer one leaves a model no room in KServe's host names"
                )
            })
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn is_label(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && text.trim_matches('-') == text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tiltyard_domain::{
        id::SubmissionId,
        spec::{Kind, Source},
    };

    use super::*;

    fn name(namespace: &str, repo: &str, version: u32) -> String {
        let source: Source = repo.parse().unwrap();
        let id = SubmissionId::new(&Kind::Weights(source.into()), version);
        namespace.parse::<Namespace>().unwrap().object_name(&id.service())
    }

    #[test]
    fn a_name_is_changed_only_if_it_must_be() {
        assert_eq!(name("models", "acme/Chat-7B", 2), "acme-chat-7b-v2");
        assert!(name("models", "01-ai/Yi-6B", 1).starts_with("m-01-ai-yi-6b-v1-"));
        assert!("n".repeat(41).parse::<Namespace>().unwrap_err().contains("1 to 40"));
    }

    proptest! {
        #[test]
        fn any_model_in_any_namespace_gets_a_name_of_its_own_that_kserve_takes(
            namespace in "[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?",
            folder in "/[^/\\x00]{0,80}x",
            version in 1..u32::MAX,
        ) {
            let found = name(&namespace, &folder, version);
            prop_assert!(is_label(&found) && found.starts_with(char::is_alphabetic), "{found}");
            let host = format!("{found}-predictor-{namespace}");
            prop_assert!(host.len() <= 63 && found.len() <= 47, "{host}");
            prop_assert_ne!(found, name(&namespace, &folder, version + 1));
        }
    }
}
