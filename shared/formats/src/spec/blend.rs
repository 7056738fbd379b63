//! The members of a blend, and what it changes in their settings.

use serde_json::{Map, Value};
use tiltyard_domain::{
    spec::{Draft, Override, Problem},
    text::excerpt,
};

use super::{Written, names, value};

/// What Chaiverse's clients call the members.
pub(super) const CHAIVERSE_NAME: &str = "submissions";

impl Written {
    /// A list, or the ids with commas between, as they are typed after `--set`.
    pub(super) fn read_members(&mut self, key: &str, members: &Value) -> Result<(), String> {
        let texts = if members.is_null() { Vec::new() } else { value::list(members, value::text)? };
        let ids = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
        self.draft.blend = ids.filter(|id| !id.is_empty()).map(str::to_owned).collect();
        if key == CHAIVERSE_NAME && self.draft.blend.is_empty() {
            return Err("is empty; give the ids of the blend's members".to_owned());
        }
        Ok(())
    }

    pub(super) fn read_overrides(&mut self, section: Value) -> Result<(), String> {
        self.draft.overrides.clear();
        for (id, settings) in value::fields(section)? {
            let field = format!("override.{}", excerpt(&id));
            let Self { draft, token, warnings, problems, .. } = Self::from_json(settings);
            for Problem { field: inner, message } in problems.0 {
                self.problems.add(&format!("{field}.{inner}"), message);
            }
            self.warnings.extend(warnings.iter().map(|warning| format!("{field}: {warning}")));
            let (formatter, generation_params) =
                (draft.formatter.clone(), draft.generation_params.clone());
            if token.is_some()
                || draft != (Draft { formatter, generation_params, ..Draft::default() })
            {
                self.problems.add(&field, "may have only formatter and generation_params");
            }
            let Draft { formatter, generation_params, .. } = draft;
            self.draft.overrides.insert(id, Override { formatter, generation_params });
        }
        Ok(())
    }
}

pub(super) fn refuse_other_kinds(fields: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let kind = fields.get("submission_type").and_then(Value::as_str);
    if kind.is_some_and(|kind| kind.ends_with("_blend"))
        || names::ROUTING_FIELDS.iter().any(|field| fields.contains_key(*field))
    {
        let remedy = "give only blend, with the ids of the members";
        return Err(format!(
            "has a router or a ranker, and in a blend here a random member answers; {remedy}"
        ));
    }
    Ok(fields)
}
