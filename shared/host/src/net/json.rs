//! JSON as the HTTP servers read and write it.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tiltyard_domain::text::excerpt;

/// An error names the field, and is short whatever the body was.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let value =
        serde_path_to_error::deserialize(&mut json).map_err(|error| excerpt(&error.to_string()))?;
    json.end().map(|()| value).map_err(|error| error.to_string())
}

/// The fields of two objects as one. Those of the second win.
pub fn merged(first: impl Serialize, second: impl Serialize) -> Value {
    let mut all = json!(first);
    if let (Value::Object(all), Value::Object(more)) = (&mut all, json!(second)) {
        all.extend(more);
    }
    all
}
