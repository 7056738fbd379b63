//! YAML, and the ways in which its syntax catches out a template that has no quotes.

use serde_json::Value;

use super::{located, record};

pub(super) fn parse(text: &str) -> Result<Value, String> {
    if let Some(at) = swallowed_heading(text) {
        return Err(located(text, at, "### would start a comment; put the value in double quotes"));
    }
    // What only looks like a boolean or a number stays text, until its field says what it is.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        if text.contains("_template: {") {
            format!("{message}; a template that starts with {{ needs double quotes")
        } else {
            message
        }
    })
}

/// Where a template or a stopping word has Vicuna's `###` outside quotes, and would lose the rest
/// of its line in silence.
fn swallowed_heading(text: &str) -> Option<usize> {
    let mut end = 0;
    text.split_inclusive('\n').find_map(|line| {
        end += line.len();
        let (key, value) = record::field(line)?;
        let (before, rest) = value.split_at(value.find(" ###")? + 1);
        let is_bare = !before.trim_start().starts_with(['"', '\'', '|', '>', '[', '#']);
        let is_text = key.ends_with("_template") || key.starts_with("stop");
        (is_text && is_bare).then_some(end - rest.len())
    })
}
