//! Resolving and settling specs, which are written here as their files would have them.

#![cfg(test)]

use serde_json::{Value, json};
use tiltyard_domain::spec::{Draft, ModelTraits, Spec};
use tiltyard_formats::spec::Written;

fn draft(spec: serde_json::Value) -> Draft {
    Written::from_json(spec).draft
}

#[test]
fn every_problem_is_reported_at_once() {
    let problems = draft(json!({
        "model_repo": "no spaces/allowed",
        "formatter": {"bot_template": "{mesage}"},
        "quantization": "int3",
        "generation_params": {"top_p": 1.5, "best_of": 0},
    }))
    .resolve()
    .unwrap_err();
    let fields: Vec<_> = problems.0.iter().map(|problem| problem.field.as_str()).collect();
    assert_eq!(
        fields,
        [
            "model_repo",
            "formatter.bot_template",
            "quantization",
            "generation_params.top_p",
            "generation_params.best_of"
        ]
    );
    assert!(problems.to_string().contains("best_of: 0 is out of range; use 1 to 64"), "{problems}");
}

#[test]
fn an_address_gives_the_name_and_the_revision() {
    let address = "https://huggingface.co/a/b/tree/v2";
    let spec = draft(json!({"model_repo": address, "reward_repo": "hf.co/a/r/tree/main"}));
    let plain = draft(json!({"model_repo": "a/b", "revision": "v2", "reward_repo": "a/r"}));
    assert_eq!(spec.resolve().unwrap(), plain.resolve().unwrap());

    let torn = draft(json!({"model_repo": address, "revision": "v3", "reward_repo": address}));
    let problems = torn.resolve().unwrap_err().to_string();
    assert!(problems.contains("names another") && problems.contains("from main"), "{problems}");
}

#[test]
fn blank_fields_mean_the_default() {
    let blank = draft(json!({"model_repo": "a/b", "reward_repo": "", "model_name": " "}));
    assert_eq!(blank.resolve(), draft(json!({"model_repo": "a/b"})).resolve());
}

#[test]
fn a_logged_spec_is_restored_though_it_is_outside_the_limits() {
    let old = draft(json!({"model_repo": "a/b", "generation_params": {"best_of": 500}}));
    assert!(old.resolve().is_err());
    assert_eq!(old.restore().unwrap().generation.best_of, Some(500));
}

#[test]
fn a_spec_survives_being_written_out() {
    let typed = json!({"model_repo": "a/b", "platform": "coreweave/mkml", "reward_repo": "/r"});
    let spec = draft(typed).resolve().unwrap();
    assert_eq!(Draft::from(&spec).resolve(), Ok(spec));
}

#[test]
fn a_template_that_drops_its_content_is_a_warning() {
    let spec = draft(json!({"model_repo": "a/b", "formatter": {"memory_template": ""}}));
    let warnings = spec.resolve().unwrap().warnings();
    assert_eq!(
        warnings,
        ["formatter.memory_template has no {memory}, so the model never reads that text"]
    );
}

const TUNED: ModelTraits = ModelTraits { context: 32_768, has_chat_template: true };
const PLAIN: ModelTraits = ModelTraits { context: 1024, has_chat_template: false };

fn spec(mut fields: Value) -> Spec {
    fields["model_repo"] = "a/b".into();
    Written::from_json(fields).resolve().unwrap()
}

#[test]
fn a_bare_spec_gets_the_models_own_format_or_else_pygmalions() {
    let settings = spec(json!({})).settle(TUNED, Some(PLAIN));
    assert!(settings.formatter.needs_chat_template());
    let pygmalion = spec(json!({"formatter": "pygmalion"})).settle(TUNED, None).formatter;
    assert_eq!(settings.reward_formatter, pygmalion);

    let settings = spec(json!({})).settle(PLAIN, Some(TUNED));
    assert_eq!(settings.formatter, pygmalion);
    assert!(settings.reward_formatter.needs_chat_template());
}

#[test]
fn saying_how_to_truncate_does_not_choose_a_format() {
    let formatter =
        spec(json!({"formatter": {"truncate_by_message": false}})).settle(TUNED, None).formatter;
    assert!(formatter.needs_chat_template());
    assert_eq!(formatter.templates().truncate_by_message, Some(false));
}

#[test]
fn a_line_break_stops_a_reply_only_where_a_line_is_a_turn() {
    let alpaca = json!({"bot_template": "### Response:\n{message}\n"});
    let paragraphs = json!({"bot_template": "{bot_name}: {message}\n\n"});
    let closed = json!({"bot_template": "{bot_name}: {message}</s>\n"});
    let lines = ["pygmalion", "vicuna", "empty"].map(|name| (json!(name), true));
    let blocks = [
        json!("chatml"),
        json!("llama3"),
        json!("chat_template"),
        Value::Null,
        alpaca,
        paragraphs,
        closed,
    ];
    for (formatter, is_stop) in lines.into_iter().chain(blocks.map(|it| (it, false))) {
        let stops =
            spec(json!({"formatter": formatter})).settle(TUNED, None).generation.stopping_words;
        assert_eq!(stops, Vec::from_iter(is_stop.then_some("\n")), "{formatter}");
    }
    assert_eq!(spec(json!({})).settle(PLAIN, None).generation.stopping_words, ["\n"]);
}

#[test]
fn a_model_reads_what_its_context_leaves_and_a_spec_may_ask_for_all_of_it() {
    for (context, given, expected) in [
        (32_768, json!({}), (8192, 512)),
        (8192, json!({}), (7680, 512)),
        (256, json!({}), (128, 128)),
        (8192, json!({"max_output_tokens": 300}), (7892, 300)),
        (8192, json!({"max_input_tokens": 8192}), (8192, 512)),
        (8192, json!({"max_output_tokens": 8192}), (4096, 8192)),
        (131_072, json!({"max_input_tokens": 100_000}), (100_000, 512)),
        (2048, json!({"max_input_tokens": 9999, "max_output_tokens": 9999}), (2048, 2048)),
    ] {
        let params = spec(given).settle(ModelTraits { context, ..TUNED }, None).generation;
        assert_eq!((params.max_input_tokens, params.max_output_tokens), expected);
    }
}

#[test]
fn there_are_several_candidates_only_if_a_reward_model_ranks_them() {
    let best_of = |given, reward| spec(given).settle(TUNED, reward).generation.best_of;
    assert_eq!(best_of(json!({}), None), 1);
    assert_eq!(best_of(json!({}), Some(PLAIN)), 4);
    assert_eq!(best_of(json!({"best_of": 8}), None), 8);
}

#[test]
fn settings_that_are_written_out_depend_on_no_default() {
    let settings = spec(json!({})).settle(PLAIN, Some(PLAIN));
    assert_eq!(spec(json!({})).with_settings(&settings).assumed_settings(), settings);
}
