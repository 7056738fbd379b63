//! A submission's record as text: one field a line, amid a title and lines of the log.

use serde_json::{Map, Value};

use super::{literal, located};

/// The fields whose values are dicts or lists.
const SECTIONS: [&str; 7] = [
    "formatter",
    "reward_formatter",
    "generation_params",
    "endpoint",
    "blend",
    "submissions",
    "override",
];
/// On a page, the first of these ends the record.
const LOG_STARTS: [&str; 2] = ["Resubmit model", "Running pipeline stage"];

/// A record that was saved as YAML, with its sections as blocks, is not one.
pub(super) fn is_one(text: &str) -> bool {
    let fields = || text.lines().filter_map(field);
    (fields().any(|(key, _)| key == "submission_id") || text.lines().any(starts_the_log))
        && fields().all(|(key, value)| !SECTIONS.contains(&key) || !value.trim().is_empty())
}

pub(super) fn parse(text: &str) -> Result<Value, String> {
    let (mut fields, mut at) = (Map::new(), 0);
    while let Some(line) = text[at..].split_inclusive('\n').next().filter(|l| !starts_the_log(l)) {
        let start = at;
        at += line.len();
        let Some((key, rest)) = field(line) else { continue };
        let value = if SECTIONS.contains(&key) && rest.trim_start().starts_with(['{', '[']) {
            // It may have been wrapped over several lines.
            let (dict, end) = literal::parse_at(text, at - rest.len())?;
            at = end;
            dict
        } else {
            scalar(rest.trim())
        };
        if fields.insert(key.to_owned(), value).is_some() {
            let message = format!("give one record only; {key} is given again");
            return Err(located(text, start, &message));
        }
    }
    if fields.is_empty() {
        return Err("it has a log but no fields; copy the page from its top".to_owned());
    }
    Ok(fields.into())
}

/// For sections that were copied from a page into a YAML file. YAML would accept them, but read
/// `'\n'` as a backslash and an n.
pub(super) fn with_dicts_as_json(yaml: &str) -> String {
    let mut yaml = format!("\n{yaml}");
    for label in SECTIONS.map(|section| format!("\n{section}:")) {
        if let Some(start) = yaml.find(&label).map(|at| at + label.len())
            && let Some(inside) = yaml[start..].trim_start().strip_prefix('{')
            && inside.trim_start().starts_with('\'')
            && let Ok((dict, end)) = literal::parse_at(&yaml, start)
        {
            yaml.replace_range(start..end, &format!(" {dict}"));
        }
    }
    yaml.split_off(1)
}

fn starts_the_log(line: &str) -> bool {
    LOG_STARTS.iter().any(|start| line.trim_start().starts_with(start))
}

/// The name, and the rest of the line.
pub(super) fn field(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.trim_start().split_once(':')?;
    let is_name = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    (is_name && !rest.starts_with("//")).then_some((key, rest))
}

/// Numbers stay text, since a revision can look like one.
fn scalar(text: &str) -> Value {
    match literal::parse(text) {
        Ok(value @ (Value::Null | Value::String(_))) => value,
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{
        literal::tests::{any_value, as_python},
        *,
    };

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_fields_are_found_whatever_surrounds_them(
            title in "[^:\n]{0,20}",
            name in "x[^\n]{0,20}x",
            value in any_value(),
            log in "(?s)(model_name: x\n|.){0,40}",
        ) {
            let dict = json!({"a": value});
            let text = format!(
                "{title}\nmodel_name: {name}\n\nformatter: {}\nResubmit model\n{log}",
                as_python(&dict)
            );
            prop_assert_eq!(parse(&text), Ok(json!({"model_name": name, "formatter": dict})));
        }
    }
}
