//! The names that a spec knows, and what to say of one that it does not.

use tiltyard_domain::{
    spec::{Sampling, nearest},
    text::excerpt,
};

pub(super) const FIELDS: [&str; 15] = [
    "model_repo",
    "revision",
    "base_repo",
    "endpoint",
    "blend",
    "override",
    "model_name",
    "reward_repo",
    "reward_base_repo",
    "formatter",
    "reward_formatter",
    "generation_params",
    "quantization",
    "platform",
    "hf_auth_token",
];

pub(super) const FORMATTER_FIELDS: [&str; 7] = [
    "preset",
    "memory_template",
    "prompt_template",
    "bot_template",
    "user_template",
    "response_template",
    "truncate_by_message",
];

pub(super) fn parameters() -> impl Iterator<Item = &'static str> {
    let others = [
        "stopping_words",
        "eos_token_id",
        "max_input_tokens",
        "best_of",
        "max_output_tokens",
        "enable_thinking",
    ];
    Sampling::PARAMETERS.iter().map(|parameter| parameter.name).chain(others)
}

/// Settings of transformers that come along with a pasted `generation_config.json`.
pub(super) const IGNORED_PARAMETERS: [&str; 15] = [
    "no_repeat_ngram_size",
    "pad_token_id",
    "bos_token_id",
    "max_length",
    "min_length",
    "min_new_tokens",
    "num_beams",
    "num_return_sequences",
    "length_penalty",
    "early_stopping",
    "typical_p",
    "use_cache",
    "cache_implementation",
    "transformers_version",
    "_from_model_config",
];

/// What Chaiverse's clients send besides a spec.
pub(super) const IGNORED_FIELDS: [&str; 2] = ["cluster_name", "validate_params"];

/// Those of Chaiverse's other kinds of blend.
pub(super) const ROUTING_FIELDS: [&str; 3] = ["tagged_submissions", "router", "num_samples"];

pub(super) const ENDPOINT_FIELDS: [&str; 3] = ["url", "model", "api_key"];

/// Only records have these.
pub(super) const RECORD_MARKS: [&str; 3] = ["submission_id", "developer_uid", "status"];

pub(super) fn is_token(name: &str) -> bool {
    matches!(name, "hf_auth_token" | "hf_token")
}

/// Today's name for a generation parameter of any age.
pub(super) fn parameter(name: &str) -> Option<&'static str> {
    match name {
        "max_new_tokens" | "max_tokens" => Some("max_output_tokens"),
        "stop" | "stop_strings" | "stop_sequences" => Some("stopping_words"),
        "thinking" => Some("enable_thinking"),
        "do_sample" => Some("do_sample"),
        _ => parameters().find(|known| *known == name),
    }
}

/// `known` are the names that would do in its place.
pub(super) fn explain_unknown(name: &str, known: &[&str]) -> String {
    let remedy = if FIELDS.contains(&name) || is_token(name) {
        "move it to the top level, which in TOML is above the first table".to_owned()
    } else if matches!(name, "url" | "api_key") {
        "move it into endpoint".to_owned()
    } else if FORMATTER_FIELDS.contains(&name) {
        "move it into formatter".to_owned()
    } else if parameters().any(|known| known == name) {
        "move it into generation_params".to_owned()
    } else if let Some(meant) = nearest(name, known.iter().copied()) {
        format!("did you mean {meant}?")
    } else {
        format!("use {}", known.join(", "))
    };
    format!("there is no field {:?} here; {remedy}", excerpt(name))
}

/// Whether a field of a record looks like a slip for one that can be set, not like a measurement.
pub(super) fn is_slip(name: &str) -> bool {
    const EDITS_MAX: usize = 2;
    // This one is a record's own, though it is two edits from `model_name`.
    name != "model_base"
        && nearest(name, FIELDS.into_iter().chain(parameters()))
            .is_some_and(|meant| strsim::osa_distance(name, meant) <= EDITS_MAX)
}
