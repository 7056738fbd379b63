//! Values as the type of their field. Forms and spreadsheets quote numbers, and YAML unquotes text.

use serde_json::{Map, Value};
use tiltyard_domain::text::excerpt;

/// Several times the fields of a record. It bounds the number of problems reported.
const FIELDS_MAX: usize = 256;

/// Null, or what a form sends for a field that was left empty.
pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

pub(super) fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        // A fraction may already have lost digits, as the revision 1.10 does.
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(format!("{} is not text; put it in quotes", describe(value))),
    }
}

pub(super) fn optional_text(value: &Value) -> Result<Option<String>, String> {
    if value.is_null() { Ok(None) } else { text(value).map(Some) }
}

pub(super) fn number(value: &Value) -> Result<f64, String> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| format!("{} is not a number; write one such as 4 or 0.9", describe(value)))
}

/// Python writes counts as `4.0` once they have passed through a data frame.
pub(super) fn count(value: &Value) -> Result<u32, String> {
    let number = number(value)?;
    let whole = number as u32;
    if f64::from(whole) == number {
        Ok(whole)
    } else {
        Err(format!("{} is out of range; use a whole number that is not negative", describe(value)))
    }
}

pub(super) fn flag(value: &Value) -> Result<bool, String> {
    let word = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    match word.as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{} is neither true nor false; use one of those", describe(value))),
    }
}

/// One item may stand for a list of it.
pub(super) fn list<T>(
    value: &Value,
    item: fn(&Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    match value {
        Value::Array(items) => items.iter().map(item).collect(),
        Value::String(text) if text.starts_with('[') => Err(format!(
            "{} is not a list; write one such as [\"a\", \"b\"], with those quotes",
            describe(value)
        )),
        one => Ok(vec![item(one)?]),
    }
}

pub(super) fn fields(value: Value) -> Result<Map<String, Value>, String> {
    match value {
        Value::Object(fields) if fields.len() <= FIELDS_MAX => Ok(fields),
        Value::Object(fields) => Err(format!("has {} fields; no spec has that many", fields.len())),
        blank if is_blank(&blank) => Ok(Map::new()),
        _ => Err("has no fields; write each as a name, a colon, a space and a value".to_owned()),
    }
}

/// What a list or a set of fields holds is left out: it could be anything, a token included.
fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a value in braces".to_owned(),
        scalar => excerpt(&scalar.to_string()),
    }
}
