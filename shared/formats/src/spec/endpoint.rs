//! The `endpoint` of a spec, and a judge's file, which has nothing else but a `rubric`.
//!
//! No message here quotes what was written, since a slip can put the key anywhere in it.

use serde_json::Value;
use tiltyard_domain::spec::{Endpoint, EndpointAddress, Problems, Secret, nearest};

use super::{
    Written,
    file::{self, FileError, Format},
    names::ENDPOINT_FIELDS,
    value,
};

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
    let mut tree = file::parse(bytes, named).map_err(|error| match error {
        FileError::Empty => EndpointFileError::NoEndpoint,
        error => EndpointFileError::Unreadable(error.without_quotations()),
    })?;
    let fields = tree.get_mut("endpoint").filter(|it| it.is_object()).map(Value::take);
    let mut written = Written::default();
    let rubric = value::optional_text(&tree["rubric"]);
    let rubric = written.problems.note("rubric", rubric).flatten().unwrap_or_default();
    let is_known = |name: &String| name == "endpoint" || name == "rubric";
    if tree.as_object().is_some_and(|top| !top.keys().all(is_known)) {
        let remedy = "has more than `endpoint` and `rubric`; put url, model and api_key under the first, and remove the rest";
        written.problems.add("spec", remedy);
    }
    written.read_endpoint(fields.ok_or(EndpointFileError::NoEndpoint)?);
    if !written.problems.is_empty() {
        return Err(written.problems.into());
    }
    let EndpointAddress { url, model } = written.draft.endpoint.unwrap_or_default();
    Ok(Endpoint::new(&url, &model, written.api_key.as_ref().map_or("", Secret::expose), &rubric)?)
}

impl Written {
    pub(super) fn read_endpoint(&mut self, section: Value) {
        (self.draft.endpoint, self.api_key) = (None, None);
        let fields = value::fields(section).map_err(|_| {
            "has no fields; put url, model and optionally api_key under it".to_owned()
        });
        for (name, value) in self.problems.note("endpoint", fields).unwrap_or_default() {
            self.read_endpoint_field(&name, &value);
        }
    }

    pub(super) fn read_endpoint_field(&mut self, name: &str, value: &Value) {
        if !ENDPOINT_FIELDS.contains(&name) {
            let remedy = match nearest(name, ENDPOINT_FIELDS) {
                _ if name == "rubric" => {
                    "move rubric to the top level of a judge's file".to_owned()
                }
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("use {}", ENDPOINT_FIELDS.join(", ")),
            };
            return self.problems.add("endpoint", format!("has an unknown field; {remedy}"));
        }
        let address = self.draft.endpoint.get_or_insert_default();
        let text = value::optional_text(value).map(Option::unwrap_or_default);
        let text = text.map_err(|_| "is not text; put it in quotes".to_owned());
        let outcome = match name {
            "url" => text.map(|text| address.url = text),
            "model" => text.map(|text| address.model = text),
            _ => text.and_then(|text| Secret::parse(&text)).map(|key| self.api_key = key),
        };
        self.problems.note(&format!("endpoint.{name}"), outcome);
    }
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
        let expected = Endpoint::new("https://host/v1", "critic", KEY, "").unwrap();
        for file in FILES {
            assert_eq!(read_endpoint(file.as_bytes(), None).as_ref(), Ok(&expected), "{file}");
        }
        let keyless = read_endpoint(b"endpoint: {url: 'http://host/v1', model: m}", None);
        assert_eq!(keyless.unwrap().api_key, None);
        let strict =
            read_endpoint(format!("{}rubric: |\n  Be brief.\n", FILES[0]).as_bytes(), None);
        assert_eq!(strict.unwrap().rubric.as_deref(), Some("Be brief."));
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
            let as_a_spec = Written::read(slipped.as_bytes(), None).map(|it| (it.resolve(), it.warnings));
            prop_assert!(!format!("{as_a_spec:?}").contains("ZZZ"), "{as_a_spec:?}");
        }
    }
}
