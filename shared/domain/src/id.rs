//! Names of submissions, of their services, of experiments and of the people who send them.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};

use crate::{spec::Kind, text::excerpt};

const ID_MAX_CHARS: usize = 32;
const EXPERIMENT_PREFIX: &str = "exp-";
const EXPERIMENT_DIGITS: usize = 10;
const DEVELOPER_MAX_CHARS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(
        "{0:?} is not a submission id; ids look like acme-chat-7b_v1, and `tiltyard list` shows them"
    )]
    Submission(String),
    #[error(
        "{0:?} is not an experiment's id; ids look like exp-3f9c01ab7e, and `tiltyard experiments` shows them"
    )]
    Experiment(String),
    #[error(
        "{0:?} is not a developer name; use 1 to {DEVELOPER_MAX_CHARS} letters, digits, '-' and '_'"
    )]
    Developer(String),
}

/// Such as `acme-chat-7b_v2`. Safe as a file name and as one token of a NATS subject.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubmissionId(String);

impl SubmissionId {
    /// The id of the `version`th submission of a model, by Chaiverse's rule.
    pub fn new(model: &Kind, version: u32) -> Self {
        let slug: String = model
            .short_name()
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .collect();
        // A leading dash would make the id read as a flag.
        let slug =
            Some(slug.trim_start_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or("model");
        let whole = format!("{slug}_v{version}");
        if whole.len() <= ID_MAX_CHARS {
            return Self(whole);
        }
        let tail = format!("_{:.4}_v{version}", hash_digits(&model.name()));
        let kept = slug.len().min(ID_MAX_CHARS - tail.len());
        Self(format!("{}{tail}", &slug[..kept]))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn version(&self) -> u32 {
        self.0.rsplit_once("_v").and_then(|(_, digits)| digits.parse().ok()).unwrap_or_default()
    }

    pub fn service(&self) -> ServiceName {
        ServiceName(self.0.replace('_', "-"))
    }
}

/// SHA-256 as a big-endian integer, modulo 100,000, without zero padding.
fn hash_digits(name: &str) -> String {
    let digest = Sha256::digest(name);
    digest.iter().fold(0, |rest, &byte| (rest * 256 + u32::from(byte)) % 100_000).to_string()
}

impl FromStr for SubmissionId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let numbered = text.rsplit_once("_v").is_some_and(|(_, n)| n.parse::<u32>().is_ok());
        if numbered && is_token(text, ID_MAX_CHARS) {
            Ok(Self(text.to_owned()))
        } else {
            Err(NameError::Submission(excerpt(text)))
        }
    }
}

/// The id with dashes for underscores. It also names what that submission stored or started first.
///
/// Two ids can give the same name, so the log is keyed by this one: that makes both unique.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceName(String);

impl ServiceName {
    /// `None` unless some id has this name.
    pub fn parse(text: &str) -> Option<Self> {
        (is_token(text, ID_MAX_CHARS) && !text.contains('_')).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Such as `exp-3f9c01ab7e`. It is never a submission's id, and is one token of a NATS subject.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExperimentId(String);

impl ExperimentId {
    /// The same design gives the same id, which is how a command finds the experiment to resume.
    /// `earlier` counts those of that design which have been torn down.
    pub fn new(design: &str, earlier: u32) -> Self {
        let digits = hex::encode(Sha256::digest(format!("{design}/{earlier}")));
        Self(format!("{EXPERIMENT_PREFIX}{digits:.EXPERIMENT_DIGITS$}"))
    }
}

impl FromStr for ExperimentId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text.strip_prefix(EXPERIMENT_PREFIX) {
            Some(digits) if digits.len() == EXPERIMENT_DIGITS && hex::decode(digits).is_ok() => {
                Ok(Self(text.to_owned()))
            }
            _ => Err(NameError::Experiment(excerpt(text))),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Developer(String);

impl FromStr for Developer {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if is_token(text, DEVELOPER_MAX_CHARS) {
            Ok(Self(text.to_owned()))
        } else {
            Err(NameError::Developer(excerpt(text)))
        }
    }
}

impl Developer {
    /// Whoever holds the admin token.
    pub fn admin() -> Self {
        Self("admin".to_owned())
    }
}

/// A digest of the developer and their request id: the same for every copy of a request.
pub(crate) fn request_key(developer: &Developer, request_id: &str) -> String {
    hex::encode(Sha256::digest(format!("{developer}/{request_id}")))
}

fn is_token(text: &str, max_chars: usize) -> bool {
    (1..=max_chars).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

macro_rules! display_as_text {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}
display_as_text!(SubmissionId, ServiceName, ExperimentId, Developer);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(repo: &str, version: u32) -> SubmissionId {
        SubmissionId::new(
            &Kind::Weights(repo.parse::<crate::spec::Source>().unwrap().into()),
            version,
        )
    }

    #[test]
    fn ids_match_those_that_chaiverse_gave() {
        for (repo, version, expected) in [
            (
                "cgato/TheSpice-7b-FT-ExperimentalOrca-LessOrca",
                1,
                "cgato-thespice-7b-ft-exp_6888_v1",
            ),
            ("seyf1elislam/WestKunai-Hermes-7b", 2, "seyf1elislam-westkunai-h_6316_v2"),
            ("NousResearch/Meta-Llama-3-8B-Instruct", 67, "nousresearch-meta-llama_4941_v67"),
            ("NeverSleep/NoromaidxOpenGPT4-1", 5, "neversleep-noromaidxopen_6111_v5"),
            (
                "Kaoeiri/Perpicon-L3-Experimental-3.5-Rewinded",
                2,
                "kaoeiri-perpicon-l3-expe_1050_v2",
            ),
            ("mistralai/Mixtral-8x7B-Instruct-v0.1", 11, "mistralai-mixtral-8x7b-_3473_v11"),
            ("Qwen/Qwen3-4B-Instruct-2507", 10, "qwen-qwen3-4b-instruct-2507_v10"),
        ] {
            assert_eq!(id(repo, version).as_str(), expected);
        }
    }

    #[test]
    fn a_folder_is_named_after_its_last_part() {
        assert_eq!(id("/srv/models/My Pirate.v2/", 3).as_str(), "my-pirate-v2_v3");
        assert_eq!([id("/m/_merged", 1).0, id("/m/模型", 1).0], ["merged_v1", "model_v1"]);
    }

    #[test]
    fn text_that_could_escape_a_subject_or_a_path_is_no_id() {
        for text in ["", "a.b_v1", "*_v1", "../a_v1", "a b_v1", "plain"] {
            assert!(text.parse::<SubmissionId>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn every_id_and_service_name_parses_back(name in "[^/\\x00]{1,80}x", version in 1u32..) {
            let id = id(&format!("/{name}"), version);
            prop_assert_eq!(ServiceName::parse(id.service().as_str()), Some(id.service()));
            prop_assert_eq!(id.as_str().parse(), Ok(id));
        }
    }
}
