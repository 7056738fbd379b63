//! Where a model comes from.

use std::{fmt, path::Path, str::FromStr};

const HUB_PART_MAX_CHARS: usize = 96;
const PATH_MAX_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A Hugging Face repository, such as `acme/chat-7b`.
    Hub(String),
    /// An absolute path on the machine that quantizes.
    Folder(String),
}

impl Source {
    /// Exactly as it was submitted.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Hub(text) | Self::Folder(text) => text,
        }
    }

    /// Without the parents of a folder, which would crowd its name out of an id.
    pub fn short_name(&self) -> &str {
        match self {
            Self::Hub(repo) => repo,
            Self::Folder(path) => {
                Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
            }
        }
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const REMEDY: &str =
            "give a Hugging Face name such as acme/chat-7b, or a folder's absolute path";
        if text.starts_with('/') && text.len() <= PATH_MAX_BYTES && !text.contains('\0') {
            Ok(Self::Folder(text.to_owned()))
        } else if text.split('/').count() <= 2 && text.split('/').all(is_hub_part) {
            Ok(Self::Hub(text.to_owned()))
        } else if text.is_empty() {
            Err(format!("is required; {REMEDY}"))
        } else {
            Err(format!("{:?} names no model; {REMEDY}", crate::text::excerpt(text)))
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

fn is_hub_part(part: &str) -> bool {
    (1..=HUB_PART_MAX_CHARS).contains(&part.len())
        && !part.starts_with(['.', '-'])
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

pub(super) fn check_revision(model: &Source, revision: &str) -> Result<(), String> {
    if matches!(model, Source::Folder(_)) {
        Err("a folder has no revisions; leave this out".to_owned())
    } else if revision.len() <= PATH_MAX_BYTES && revision.split('/').all(is_hub_part) {
        Ok(())
    } else {
        Err("give a branch, a tag or a commit, such as main".to_owned())
    }
}
