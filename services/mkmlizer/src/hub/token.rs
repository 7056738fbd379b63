//! The token with which the Hub is asked, and whose it is.

use std::{env, fs, path::PathBuf};

use etcetera::BaseStrategy;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Submitter,
    Operator,
}

#[derive(Clone)]
pub(crate) struct Token {
    pub(super) text: String,
    pub(super) holder: Holder,
}

impl Token {
    /// `None` if it is blank.
    pub(crate) fn new(text: &str, holder: Holder) -> Option<Self> {
        Some(Self { text: text.trim().to_owned(), holder }).filter(|token| !token.text.is_empty())
    }

    /// `HF_TOKEN`, or else the one that `hf auth login` saved.
    pub(super) fn of_operator(given: Option<String>) -> Option<Self> {
        let saved = || Self::new(&fs::read_to_string(saved_token_file()?).ok()?, Holder::Operator);
        given.and_then(|given| Self::new(&given, Holder::Operator)).or_else(saved)
    }
}

fn saved_token_file() -> Option<PathBuf> {
    let path = |variable| env::var_os(variable).map(PathBuf::from);
    let default =
        || Some(etcetera::base_strategy::Xdg::new().ok()?.cache_dir().join("huggingface"));
    path("HF_TOKEN_PATH").or_else(|| Some(path("HF_HOME").or_else(default)?.join("token")))
}
