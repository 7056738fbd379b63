//! A spec that names a model behind an OpenAI-compatible API.

use super::{MODEL_NAME_MAX_CHARS, Problems, Secret};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// As it was written. The client that calls it checks it.
    pub url: String,
    pub model: String,
    pub api_key: Option<Secret>,
}

impl Endpoint {
    /// A blank `api_key` is none.
    pub fn new(url: &str, model: &str, api_key: &str) -> Result<Self, Problems> {
        let (url, model, mut problems) = (url.trim(), model.trim(), Problems::default());
        if url.is_empty() {
            problems.add("endpoint.url", "is required; write it as https://host/v1");
        }
        if !(1..=MODEL_NAME_MAX_CHARS).contains(&model.chars().count())
            || model.contains(char::is_control)
        {
            let remedy = format!(
                "give the model's name at that server, on one line of at most {MODEL_NAME_MAX_CHARS} characters"
            );
            problems.add("endpoint.model", remedy);
        }
        let api_key = problems.note("endpoint.api_key", Secret::parse(api_key)).flatten();
        let endpoint = Self { url: url.to_owned(), model: model.to_owned(), api_key };
        if problems.is_empty() { Ok(endpoint) } else { Err(problems) }
    }
}
