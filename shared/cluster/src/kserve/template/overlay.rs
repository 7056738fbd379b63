//! The operator's changes to what is rendered.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};
use tiltyard_host::config::read_text;

#[derive(Default)]
pub(super) struct Overlay(Map<String, Value>);

impl Overlay {
    pub(super) fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let overlay = read_text(path).and_then(|text| Self::parse(&text));
        overlay.with_context(|| format!("cannot use the overlay {}", path.display()))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let overlay: Option<Map<String, Value>> = serde_saphyr::from_str(text)?;
        let overlay = overlay.unwrap_or_default();
        for (field, value) in &overlay {
            match (field.as_str(), value) {
                ("apiVersion" | "kind", _) | ("spec", Value::Object(_)) => {}
                ("metadata", Value::Object(metadata)) => ensure!(
                    metadata
                        .iter()
                        .all(|(key, value)| matches!(key.as_str(), "labels" | "annotations")
                            && value.is_object()),
                    "metadata can have only labels and annotations; Tiltyard chooses the name"
                ),
                _ => bail!(
                    "{field} is not a section of an InferenceService; start with spec: and predictor:"
                ),
            }
        }
        Ok(Self(overlay))
    }

    pub(super) fn apply(&self, manifest: &mut Value) {
        merge(manifest, &Value::Object(self.0.clone()));
    }
}

/// As JSON Merge Patch, except that lists of things with names are merged by name.
pub(super) fn merge(base: &mut Value, patch: &Value) {
    let are_named =
        |items: &[Value]| !items.is_empty() && items.iter().all(|it| it["name"].is_string());
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(base.shift_remove(key)),
                    value => merge(base.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (Value::Array(base), Value::Array(patch)) if are_named(patch) => {
            for item in patch {
                match base.iter_mut().find(|old| old["name"] == item["name"]) {
                    Some(old) => merge(old, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, Value::Object(_)) => {
            *base = Value::Object(Map::new());
            merge(base, patch);
        }
        (base, _) => base.clone_from(patch),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_items_are_merged_other_lists_replaced_and_nulls_removed() {
        let mut manifest = json!({"spec": {
            "containers": [{"name": "a", "command": ["x", "y"], "probe": {}}, {"name": "b"}],
        }});
        let overlay = "spec: {containers: [{name: a, command: [z], probe: null}, {name: c}], new: {gone: null}}";
        Overlay::parse(overlay).unwrap().apply(&mut manifest);
        let containers = json!([{"name": "a", "command": ["z"]}, {"name": "b"}, {"name": "c"}]);
        assert_eq!(manifest, json!({"spec": {"containers": containers, "new": {}}}));
    }

    #[test]
    fn an_overlay_may_be_empty_but_may_not_rename_the_object() {
        assert!(Overlay::parse("# nothing yet\n").unwrap().0.is_empty());
        for (text, expected) in
            [("metadata: {name: x}", "chooses the name"), ("predictor: {}", "start with spec:")]
        {
            assert!(Overlay::parse(text).err().unwrap().to_string().contains(expected));
        }
    }
}
