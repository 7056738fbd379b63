//! A spec file that names a model behind an OpenAI-compatible API.
//!
//! No message here quotes the file, since a slip can put its key anywhere in it.

use serde_json::Value;
use tiltyard_domain::spec::{Endpoint, Problems, nearest};

use super::file::{self, FileError, Format};

const FIELDS: [&str; 3] = ["url", "model", "api_key"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointFileError {
    #[error(transparent)]
    Unreadable(FileError),
    #[error("it has no `endpoint`; give it one, with url, model and optionally api_key under it")]
    NoEndpoint,
    #[error(transparent)]
    Invalid(#[from] Problems),
}

/// From a file in any format that specs are written in. `named` is what its name claims.
pub fn read_endpoint(bytes: &[u8], named: Option<Format>) -> Result<Endpoint, EndpointFileError> {
    let tree = file::parse(bytes, named).map_err(without_quotations)?;
    let fields = tree["endpoint"].as_object().ok_or(EndpointFileError::NoEndpoint)?;
    let mut problems = Problems::default();
    if tree.as_object().is_some_and(|top| top.len() > 1) {
        let remedy =
            "has more than `endpoint`; put url, model and api_key under that, and remove the rest";
        problems.add("spec", remedy);
    }
    for unknown in fields.keys().filter(|name| !FIELDS.contains(&name.as_str())) {
        let remedy = match nearest(unknown, FIELDS) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("use {}", FIELDS.join(", ")),
        };
        problems.add("endpoint", format!("has an unknown field; {remedy}"));
    }
    let [url, model, api_key] = FIELDS.map(|name| match fields.get(name) {
        None | Some(Value::Null) => "",
        Some(Value::String(text)) => text.as_str(),
        Some(_) => {
            problems.add(&format!("endpoint.{name}"), "is not text; put it in quotes");
            ""
        }
    });
    if problems.is_empty() { Ok(Endpoint::new(url, model, api_key)?) } else { Err(problems.into()) }
}

/// A parser may quote the word that it stumbled on, so only the number of the line is kept.
fn without_quotations(error: FileError) -> EndpointFileError {
    EndpointFileError::Unreadable(match error {
        FileError::Empty => return EndpointFileError::NoEndpoint,
        FileError::Malformed { format, detail } => {
            let line = detail.split_once("at line ").and_then(|(_, rest)| rest.split_once(','));
            let detail = match line.and_then(|(number, _)| number.parse::<u32>().ok()) {
                Some(line) => format!("check the quotes and the indentation at line {line}"),
                None => "check its quotes and its indentation".to_owned(),
            };
            FileError::Malformed { format, detail }
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "sk-ZZZZZZZZ";
    const FILES: [&str; 4] = [
        "endpoint:\n  url: https://host/v1\n  model: critic\n  api_key: sk-ZZZZZZZZ\n",
        "\u{feff}[endpoint]\r\nurl = 'https://host/v1'\r\nmodel = 'critic'\r\napi_key = 'sk-ZZZZZZZZ'",
        r#"{"endpoint": {"url": "https://host/v1", "model": "critic", "api_key": "sk-ZZZZZZZZ",}}"#,
        "{'endpoint': {'url': 'https://host/v1', 'model': 'critic', 'api_key': 'sk-ZZZZZZZZ'}}",
    ];

    #[test]
    fn every_format_of_a_spec_gives_the_same_endpoint() {
        let expected = Endpoint::new("https://host/v1", "critic", KEY).unwrap();
        for file in FILES {
            assert_eq!(read_endpoint(file.as_bytes(), None).as_ref(), Ok(&expected), "{file}");
        }
        let keyless = read_endpoint(b"endpoint: {url: 'http://host/v1', model: m}", None);
        assert_eq!(keyless.unwrap().api_key, None);
    }

    #[test]
    fn a_slip_is_named_with_its_remedy() {
        for (file, expected) in [
            ("", "it has no `endpoint`"),
            ("model_repo: acme/chat", "it has no `endpoint`"),
            ("endpoint: https://host/v1", "with url, model and optionally api_key under it"),
            ("endpoint: {url: u}", "endpoint.model: give the model's name"),
            ("endpoint: {model: m}", "endpoint.url: is required"),
            ("endpoint: {url: u, model: 4.1}", "endpoint.model: is not text"),
            ("endpoint: {url: u, model: m, apikey: k}", "did you mean api_key?"),
            ("endpoint: {url: u, model: m}\napi_key: k", "has more than `endpoint`"),
            (
                "[endpoint]\nurl = 'u'\napi_key = k",
                "TOML: check the quotes and the indentation at line 3",
            ),
        ] {
            let error = read_endpoint(file.as_bytes(), None).unwrap_err().to_string();
            assert!(error.contains(expected), "{file}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_slip_in_a_file_shows_its_key(
            file in proptest::sample::select(&FILES[..]),
            before_key in 0..14_usize,
            removed in 0..3_usize,
            typed in "[*&!:,'\" \n{\\[]{0,2}",
        ) {
            let at = file.find(KEY).unwrap() - before_key;
            let slipped = format!("{}{typed}{}", &file[..at - removed], &file[at..]);
            if let Err(error) = read_endpoint(slipped.as_bytes(), None) {
                prop_assert!(!error.to_string().contains("ZZZ"), "{error}");
            }
        }
    }
}
