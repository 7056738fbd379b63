//! Each fact is stamped with the lowest schema version that reads all of it.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;

use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::{Value, json};
use tiltyard_domain::event::{Accepted, Event, Fact, FactId};
use tiltyard_formats::spec::Written;
use tiltyard_wire::{DESCRIPTORS, DecodeError, decode_fact, encode_fact, events};

/// Every field of a fact that the last release lacks. Before adding one here, give the facts that
/// have it their version in `src/schema.rs`, and put such a fact into a golden file.
const UNRELEASED_FIELDS: &[&str] = &[
    "Accepted.by_admin",
    "Accepted.experiment_id",
    "Accepted.requires_vllm",
    "Accepted.resubmission",
    "Fact.admission_changed",
    "Fact.crowned",
    "Fact.promoted",
    "Fact.promotion_ended",
    "Fact.referenced",
    "GenerationParams.enable_thinking",
    "Pinned.model_base",
    "Pinned.reward_base",
    "Quantized.service",
    "Quantized.settings",
    "Retired.judge",
    "Retired.margin",
    "Retired.rival",
    "Scored.mean_reply_characters",
    "Scored.truncated_prompt_ratio",
    "Scored.truncated_reply_ratio",
    "Spec.base_repo",
    "Spec.blend",
    "Spec.endpoint",
    "Spec.override",
    "Spec.reward_base_repo",
    "StoredModel.digest",
    "StoredModel.footprint",
    "StoredModel.key",
    "StoredModel.seal",
    "StressPassed.measured_with",
];

/// The fields that a fact can have, less those within the messages that are not `known`.
fn fields(descriptors: &[u8], known: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let files = FileDescriptorSet::decode(descriptors).unwrap().file;
    let events = files.iter().filter(|file| file.package() == "tiltyard.events.v1");
    let messages = Vec::from_iter(events.flat_map(|file| &file.message_type));
    let (mut found, mut unread) = (BTreeSet::new(), vec!["Fact"]);
    while let Some(name) = unread.pop() {
        let named = messages.iter().filter(|message| message.name() == name && known(name));
        for field in named.flat_map(|message| &message.field) {
            if found.insert(format!("{name}.{}", field.name())) {
                unread.extend(field.type_name().rsplit('.').next());
            }
        }
    }
    found
}

fn version(bytes: &[u8]) -> u32 {
    events::Fact::decode(bytes).unwrap().schema_version
}

fn accepted(spec: Value) -> Vec<u8> {
    let accepted = Accepted {
        id: "a-b_v1".parse().unwrap(),
        developer: "ada".parse().unwrap(),
        request_id: "1".to_owned(),
        spec: Written::from_json(spec).resolve().unwrap(),
        by_admin: true,
        resubmission: None,
        requires_vllm: false,
        experiment: None,
    };
    let (id, event) = (FactId("1".to_owned()), Event::Accepted(Box::new(accepted)));
    encode_fact(&Fact { id, time: jiff::Timestamp::UNIX_EPOCH, actor: "ada".to_owned(), event })
}

#[test]
fn no_field_is_added_to_a_fact_without_a_thought_for_its_version() {
    let released = fields(include_bytes!("../../../proto/snapshot.binpb"), |_| true);
    let is_released =
        |message: &str| released.iter().any(|it| it.split('.').next() == Some(message));
    let all = fields(DESCRIPTORS, is_released);
    assert_eq!(Vec::from_iter(all.difference(&released)), UNRELEASED_FIELDS);
}

#[test]
fn an_acceptance_needs_version_2_only_if_version_1_would_serve_it_differently() {
    let stated = json!({
        "model_repo": "a/b", "formatter": "chat_template", "reward_formatter": "pygmalion",
        "stopping_words": [], "best_of": 1, "max_input_tokens": 4096, "max_output_tokens": 128,
    });
    assert_eq!(version(&accepted(stated.clone())), 1);
    let open = [
        "formatter",
        "reward_formatter",
        "stopping_words",
        "best_of",
        "max_input_tokens",
        "max_output_tokens",
    ];
    let beyond = [
        ("reward_formatter", json!("chat_template")),
        ("max_input_tokens", json!(4097)),
        ("max_output_tokens", json!(129)),
        ("quantization", json!("none")),
        ("base_repo", json!("a/base")),
        ("enable_thinking", json!(true)),
    ];
    for (field, value) in open.map(|field| (field, Value::Null)).into_iter().chain(beyond) {
        let mut spec = stated.clone();
        spec[field] = value;
        assert_eq!(version(&accepted(spec)), 2, "{field}");
    }
}

#[test]
fn a_fact_of_a_later_version_is_not_read_in_part() {
    let fact = events::Fact::decode(&*accepted(json!({"model_repo": "a/b"}))).unwrap();
    let later = events::Fact { schema_version: 3, ..fact }.encode_to_vec();
    assert_eq!(decode_fact(&later), Err(DecodeError::Newer(3)));
}
