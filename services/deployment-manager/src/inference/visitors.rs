//! Anybody may call the champion, but not make it work harder than its developer chose.

use serde_json::{Map, Value};
use tiltyard_domain::{
    blend::{self, Roll},
    spec::GenerationParams,
    submission::Submission,
};

/// The places for such calls: a quarter of a predictor's queue, so that its developer and its
/// battles still get in.
pub(crate) const VISITORS_MAX: usize = 8;

/// What its developer chose. Any member of a blend may answer, so for a blend that is the least of theirs.
pub(super) fn limits(live: &Roll, champion: &Submission) -> GenerationParams {
    let members = blend::members(live, champion.accepted.spec.kind.members()).unwrap_or_default();
    let all = members.iter().map(|(_, spec)| spec.assumed_settings().generation);
    let least = all.reduce(|one, other| GenerationParams {
        best_of: one.best_of.min(other.best_of),
        max_output_tokens: one.max_output_tokens.min(other.max_output_tokens),
        ..one
    });
    least.unwrap_or_else(|| champion.settings().generation)
}

/// Lowers the request's ceilings on tokens to the spec's. Returns how many places it takes: one
/// for each `best_of` candidates.
pub(super) fn restrain(request: &mut Vec<u8>, params: &GenerationParams) -> Result<u32, String> {
    let mut fields: Map<String, Value> = serde_json::from_slice(request)
        .map_err(|error| format!("the request is not valid: {error}"))?;
    let count = |field| fields.get(field).and_then(Value::as_u64);
    let (choices, candidates) = (count("n").unwrap_or(1), u64::from(params.best_of));
    for (field, most) in
        [("n", candidates * VISITORS_MAX as u64), ("best_of", candidates.max(choices))]
    {
        if count(field) > Some(most) {
            return Err(format!(
                "{field} is more than another developer's model allows; use at most {most}"
            ));
        }
    }
    for field in ["max_tokens", "max_completion_tokens"] {
        let most = params.max_output_tokens;
        if let Some(ceiling) = fields.get_mut(field).filter(|it| it.as_u64() > Some(most.into())) {
            *ceiling = most.into();
        }
    }
    *request = Value::Object(fields).to_string().into_bytes();
    Ok(choices.div_ceil(candidates).max(1) as u32)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restrained(request: Value) -> Result<(Value, u32), String> {
        let params = GenerationParams { best_of: 4, max_output_tokens: 64, ..Default::default() };
        let mut request = request.to_string().into_bytes();
        let places = restrain(&mut request, &params)?;
        Ok((serde_json::from_slice(&request).unwrap(), places))
    }

    #[test]
    fn a_ceiling_above_the_specs_is_lowered_to_it() {
        let (request, places) =
            restrained(json!({"max_tokens": 4096, "max_completion_tokens": 8})).unwrap();
        assert_eq!((request, places), (json!({"max_tokens": 64, "max_completion_tokens": 8}), 1));
    }

    #[test]
    fn more_choices_take_more_places_and_more_candidates_are_refused() {
        assert_eq!([4, 5, 32].map(|n| restrained(json!({"n": n})).unwrap().1), [1, 2, 8]);
        assert!(restrained(json!({"n": 33})).unwrap_err().ends_with("at most 32"));
        assert!(restrained(json!({"best_of": 5})).unwrap_err().ends_with("at most 4"));
    }
}
