//! A model behind an OpenAI-compatible API, as a contender or as a judge.

use serde::Serialize;
use url::Url;

use super::{MODEL_NAME_MAX_CHARS, Problems, Secret};
use crate::arena::verdict::RUBRIC_MAX_BYTES;

const URL_MAX_BYTES: usize = 1024;

/// A judge's. Its address enters no log, so it may have anything in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// As it was written. The client that calls it checks it.
    pub url: String,
    pub model: String,
    pub api_key: Option<Secret>,
    /// What the judge should prefer, in its user's words.
    pub rubric: Option<String>,
}

/// A contender's. It enters the log, so its key is kept apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct EndpointAddress {
    pub url: String,
    pub model: String,
}

impl Endpoint {
    /// A blank `api_key` or `rubric` is none.
    pub fn new(url: &str, model: &str, api_key: &str, rubric: &str) -> Result<Self, Problems> {
        let (url, mut problems) = (url.trim(), Problems::default());
        if url.is_empty() {
            problems.add("endpoint.url", "is required; write it as https://host/v1");
        }
        let model = problems.note("endpoint.model", model_name(model)).unwrap_or_default();
        let api_key = problems.note("endpoint.api_key", Secret::parse(api_key)).flatten();
        if rubric.len() > RUBRIC_MAX_BYTES {
            problems.add("rubric", format!("is too long; use at most {RUBRIC_MAX_BYTES} bytes"));
        }
        let rubric = Some(rubric.trim().to_owned()).filter(|rubric| !rubric.is_empty());
        let endpoint = Self { url: url.to_owned(), model, api_key, rubric };
        if problems.is_empty() { Ok(endpoint) } else { Err(problems) }
    }
}

impl EndpointAddress {
    pub(super) fn checked(&self, problems: &mut Problems) -> Option<Self> {
        let url = problems.note("endpoint.url", endpoint_url(&self.url));
        let model = problems.note("endpoint.model", model_name(&self.model));
        Some(Self { url: url?, model: model? })
    }
}

/// The one spelling of an API's address. No error repeats the text, which may hold a key.
pub fn endpoint_url(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url
        .filter(|url| url.as_str().len() <= URL_MAX_BYTES)
        .ok_or("is not an address; write it as https://host/v1")?;
    if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
        let remedy = "write it as https://host/v1, and give any key as api_key";
        return Err(format!("has a password or a query, which the log would keep; {remedy}"));
    }
    let mut path = url.path().trim_end_matches('/');
    while let Some(base) = path.strip_suffix("/chat/completions") {
        path = base.trim_end_matches('/');
    }
    Ok(url.origin().ascii_serialization() + path)
}

fn model_name(text: &str) -> Result<String, String> {
    let model = text.trim();
    // YAML joins a line that is indented too far to the one above.
    if model.contains("api_key") {
        return Err(
            "runs into api_key; put that on a line of its own, indented as model is".to_owned()
        );
    }
    if (1..=MODEL_NAME_MAX_CHARS).contains(&model.chars().count())
        && !model.contains(char::is_control)
    {
        return Ok(model.to_owned());
    }
    Err(format!(
        "give the model's name at that server, on one line of at most {MODEL_NAME_MAX_CHARS} characters"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_has_one_spelling_however_it_was_copied() {
        for text in
            [" https://HOST/v1/ ", "https://host:443/v1/chat/completions", "https://host/x/../v1"]
        {
            assert_eq!(endpoint_url(text).unwrap(), "https://host/v1");
        }
    }

    #[test]
    fn an_address_that_could_hold_a_key_is_refused_and_not_repeated() {
        for text in
            ["https://a:sk-1@host/v1", "https://sk-1@host", "https://host/v1?key=sk-1", "sk-1"]
        {
            assert!(!endpoint_url(text).unwrap_err().contains("sk-1"));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_spelling_in_the_log_reads_back_as_itself(rest in "(/|\\.|v1|chat|completions|%2e|é| |:80){0,8}") {
            if let Ok(url) = endpoint_url(&format!("http://host{rest}")) {
                prop_assert_eq!(endpoint_url(&url), Ok(url));
            }
        }
    }
}
