//! Fields that Tiltyard does not act on. One is taken if the reply would be the same without it,
//! and is otherwise refused by its name.

use serde_json::{Map, Value, json};
use tiltyard_domain::{
    spec::{GenerationParams, Problems, Sampling},
    text::excerpt,
};

/// Labels and hints. `model` is among them, since a predictor has only one.
const ANY_VALUE: &[&str] = &[
    "cache_prompt",
    "metadata",
    "model",
    "parallel_tool_calls",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning_effort",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
    "verbosity",
];

/// The switches of other servers' samplers, which front ends send with every request.
const OFF_AT_ZERO: &[&str] = &[
    "dry_multiplier",
    "dynatemp_range",
    "epsilon_cutoff",
    "eta_cutoff",
    "min_keep",
    "min_length",
    "min_tokens",
    "mirostat",
    "mirostat_mode",
    "n_probs",
    "no_repeat_ngram_size",
    "nsigma",
    "penalty_alpha",
    "skew",
    "smoothing_factor",
    "top_a",
    "top_n_sigma",
    "xtc_probability",
];
const OFF_AT_ONE: &[&str] = &[
    "encoder_repetition_penalty",
    "guidance_scale",
    "length_penalty",
    "num_beams",
    "rep_pen",
    "repeat_penalty",
    "tfs",
    "tfs_z",
    "typical",
    "typical_p",
];

/// The starts of the names that only tune such a sampler, and so do nothing while it is off.
const TUNING: &[&str] =
    &["dry_", "dynatemp_", "max_temp", "min_temp", "mirostat_", "smoothing_", "xtc_"];
/// These tune the repetition penalty, which Tiltyard applies to all tokens alike.
const PENALTY_TUNING: &[&str] =
    &["rep_pen_range", "rep_pen_slope", "repeat_last_n", "repetition_penalty_range"];

pub(super) fn check(
    fields: &Map<String, Value>,
    own_fields: &[&str],
    params: &GenerationParams,
    problems: &mut Problems,
) {
    for (name, value) in fields.iter().filter(|(name, _)| !own_fields.contains(&name.as_str())) {
        if !changes_nothing(name, value, fields, params) {
            problems.add(&excerpt(name), refusal(name));
        }
    }
}

fn changes_nothing(
    name: &str,
    value: &Value,
    all: &Map<String, Value>,
    params: &GenerationParams,
) -> bool {
    let is_empty = [Value::Null, json!(false), json!(""), json!({}), json!([])].contains(value);
    let is_declined = |choice| all.get(choice).is_some_and(|choice| choice == "none");
    match name {
        // With no options, these still ask for something.
        "moderation" | "web_search_options" => value.is_null(),
        "do_sample" | "skip_special_tokens" => value.is_null() || value == true,
        _ if Sampling::parameter(name).is_some() => true,
        _ if is_empty || ANY_VALUE.contains(&name) => true,
        "tools" => is_declined("tool_choice"),
        "functions" => is_declined("function_call"),
        "tool_choice" | "function_call" => value == "none" || value == "auto",
        "response_format" => value["type"] == "text",
        "modalities" => *value == json!(["text"]),
        "audio" => all.get("modalities").is_none_or(|wanted| *wanted == json!(["text"])),
        "chat_template_kwargs" => *value == json!({"enable_thinking": params.thinks()}),
        _ if OFF_AT_ZERO.contains(&name) => value.as_f64().is_some_and(|number| number <= 0.0),
        _ if OFF_AT_ONE.contains(&name) => value.as_f64() == Some(1.0),
        _ if PENALTY_TUNING.contains(&name) => params.sampling.repetition_penalty == 1.0,
        _ => TUNING.iter().any(|start| name.starts_with(start)),
    }
}

fn refusal(name: &str) -> &'static str {
    match name {
        "tools" | "tool_choice" => r#"models here cannot call tools; set tool_choice to "none""#,
        "functions" | "function_call" => {
            r#"models here cannot call functions; set function_call to "none""#
        }
        "response_format" => "a reply cannot be held to a format; ask for it in a message",
        "modalities" | "audio" => "models here write only text; leave it out",
        "rep_pen" | "repeat_penalty" => "is not supported; use repetition_penalty",
        _ => "is not supported; leave it out",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(request: Value) -> Vec<String> {
        let mut problems = Problems::default();
        check(request.as_object().unwrap(), &[], &GenerationParams::default(), &mut problems);
        problems.0.into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn what_changes_nothing_is_taken() {
        let request = json!({
            "response_format": {"type": "text"}, "tools": [{"type": "function"}], "tool_choice": "none",
            "parallel_tool_calls": true, "service_tier": "auto", "prompt_cache_key": "k",
            "reasoning_effort": "low", "modalities": ["text"], "suffix": "", "grammar": "",
            "dry_multiplier": 0, "dry_base": 1.75, "typical_p": 1, "mirostat": 0, "mirostat_tau": 5,
            "top_n_sigma": -1, "repeat_last_n": 64,
        });
        assert_eq!(refused(request), [""; 0]);
    }

    #[test]
    fn what_would_change_the_reply_is_refused_by_its_name() {
        for (name, value) in [
            ("response_format", json!({"type": "json_object"})),
            ("tools", json!([{"type": "function"}])),
            ("tool_choice", json!("required")),
            ("web_search_options", json!({})),
            ("modalities", json!(["text", "audio"])),
            ("suffix", json!("end")),
            ("dry_multiplier", json!(0.8)),
            ("typical_p", json!(0.9)),
            ("do_sample", json!(false)),
            ("temprature", json!(0)),
        ] {
            assert_eq!(refused(json!({name: value, "dry_base": 1.75})), [name]);
        }
    }
}
