//! Bytes that were written once, and must replay to the same record for ever.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use serde_json::{Value, json};
use tiltyard_domain::submission::Submission;
use tiltyard_wire::{DecodeError, decode_fact, encode_fact, events, status::Record};

fn golden() -> impl Iterator<Item = (&'static str, &'static str, Vec<u8>)> {
    include_str!("life.golden").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [kind, status, bytes] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        (kind, status, hex::decode(bytes).unwrap())
    })
}

/// Every field that is expected must be there with that value; later versions may add others.
fn assert_has(found: &Value, expected: &Value) {
    match expected.as_object() {
        Some(fields) => fields.iter().for_each(|(name, value)| assert_has(&found[name], value)),
        None => assert_eq!(found, expected),
    }
}

#[test]
fn the_golden_log_replays_fact_by_fact() {
    let mut state: Option<Submission> = None;
    for (sequence, (kind, status, bytes)) in (1..).zip(golden()) {
        let fact = decode_fact(&bytes).unwrap();
        assert_eq!(json!(events::Fact::from(&fact))["type"], kind);
        match &mut state {
            Some(state) => state.apply(sequence, &fact).unwrap(),
            None => state = Submission::start(sequence, &fact),
        }
        assert_eq!(state.as_ref().unwrap().status.to_string(), status, "after fact {sequence}");
    }

    let params = json!({
        "temperature": 0.9, "top_p": 0.95, "min_p": 0.05, "top_k": 80, "presence_penalty": 0.25,
        "frequency_penalty": -0.5, "stopping_words": ["<", ">"], "max_input_tokens": 1024, "best_of": 16,
        "max_output_tokens": 48,
    });
    let expected = json!({
        "submission_id": "ada-pirate_v2", "developer_uid": "ada", "display_name": "Pirate", "stage": null,
        "timestamp": "2024-04-14T06:33:47+00:00", "us_pacific_date": "2024-04-13",
        "model_repo": "ada/pirate", "revision": "v1", "reward_repo": "ada/judge", "quantization": "int4",
        "formatter": {"memory_template": "[{memory}]", "bot_template": "B {message}", "truncate_by_message": true},
        "reward_formatter": {"memory_template": "", "truncate_by_message": false},
        "generation_params": params,
        "model_commit": "aa", "reward_commit": "bb", "model_architecture": "MistralForCausalLM",
        "model_num_parameters": 7_241_732_096_u64, "model_size": "7B", "quantization_error": 0.08,
        "stress_check": {"mean": 3.0, "percentiles": {"50": 3.0}, "concurrent_slowest": 7.0},
        "model_eval_status": "success", "repetition": 0.25, "empty_reply_ratio": 0.125, "speaks_for_user_ratio": 0.5,
        "failure": {"stage": "ISVCDeployer", "code": "load_failed", "message": "it rotted. Resubmit", "fault": "operator"},
    });
    assert_has(&json!(Record::from(&state.unwrap())), &expected);
}

#[test]
fn writing_a_fact_loses_nothing_that_was_read() {
    for (kind, _, bytes) in golden() {
        assert!(encode_fact(&decode_fact(&bytes).unwrap()) == bytes, "{kind}");
    }
}

#[test]
fn a_cut_off_fact_is_junk_and_a_damaged_one_never_panics() {
    for (_, _, bytes) in golden() {
        for at in 0..bytes.len() {
            assert_eq!(decode_fact(&bytes[..at]), Err(DecodeError::Junk));
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x41;
            decode_fact(&damaged).ok();
        }
    }
}

fn facts_of(file: &str) -> impl Iterator<Item = Vec<u8>> {
    let lines = file.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| hex::decode(line.rsplit(' ').next().unwrap()).unwrap())
}

/// Each fact is written as it was read.
fn replay(log: impl Iterator<Item = Vec<u8>>) -> Submission {
    let facts = Vec::from_iter(log.map(|bytes| {
        let fact = decode_fact(&bytes).unwrap();
        assert_eq!(hex::encode(encode_fact(&fact)), hex::encode(bytes));
        fact
    }));
    Submission::replay((1..).zip(&facts)).unwrap()
}

/// The state after a file that goes on from the first `deployed`.
fn continued(file: &str) -> Submission {
    let until_deployed = golden().position(|(_, status, _)| status == "deployed").unwrap();
    replay(golden().take(until_deployed + 1).map(|(.., bytes)| bytes).chain(facts_of(file)))
}

#[test]
fn settings_that_the_models_settled_replay() {
    let log = || facts_of(include_str!("settings.golden"));
    let open = json!({"best_of": null, "generation_params": {"temperature": 0.9, "max_input_tokens": null}});
    assert_has(&json!(Record::from(&replay(log().take(1)))), &open);
    let settled = json!({
        "status": "deployed", "best_of": 4, "max_input_tokens": 7680, "max_output_tokens": 512,
        "formatter": {"preset": "chat_template"}, "reward_formatter": {"preset": "chat_template"},
        "generation_params": {"temperature": 0.9, "stopping_words": []},
        "truncated_prompt_ratio": 0.0, "truncated_reply_ratio": 0.25,
    });
    assert_has(&json!(Record::from(&replay(log()))), &settled);
}

#[test]
fn thinking_and_the_length_of_replies_replay() {
    let record = Record::from(&replay(facts_of(include_str!("thinking.golden"))));
    let expected =
        json!({"generation_params": {"enable_thinking": true}, "mean_reply_characters": 87.5});
    assert_has(&json!(record), &expected);
}

#[test]
fn retiring_and_waiting_replay() {
    let state = continued(include_str!("upkeep.golden"));
    let expected = json!({"status": "pending", "stage": "deploy", "pinned": false, "waiting": {"code": "memory_budget_full"}});
    assert_has(&json!(Record::from(&state)), &expected);
    assert_eq!((state.memory.unwrap().bytes, state.retirement.unwrap().battles), (9000, 400));
}

#[test]
fn judged_scores_replay() {
    let state = continued(include_str!("scores.golden"));
    let expected = json!({
        "status": "deployed", "model_eval_status": "failed", "failure": {"code": "judge_refused"},
        "stay_in_character": 6.5, "entertaining": null, "safety_score": 0.5, "under_safety_floor": true,
        "propriety_score": 0.75, "propriety_total_count": 20,
    });
    let record = json!(Record::from(&state));
    assert_has(&record, &expected);
    assert_has(
        &record["scores"][0],
        &json!({"judge": "nli", "low": 5.5, "high": 7.25, "samples": 80}),
    );
}

#[test]
fn the_title_and_a_judges_retirement_replay() {
    let state = continued(include_str!("title.golden"));
    assert_eq!(
        state.crowning.unwrap().to_string(),
        "it was surely better than ada-pirate_v1 after 90 judged votes by critic, with evidence of \
         45 to 1 where 40 is needed"
    );
    assert!(state.status_reason.contains("after 400 judged votes by critic"));
}

#[test]
fn a_resubmission_a_digest_and_a_rival_replay() {
    let state = replay(facts_of(include_str!("lineage.golden")));
    assert!(state.accepted.by_admin);
    assert_eq!(state.wanted_commits().model.commit.unwrap(), "aa");
    assert_eq!(state.artifacts.unwrap().model.unwrap().fingerprint(), "d1");
    assert!(state.status_reason.contains("ada-pirate_v1"), "{}", state.status_reason);
}

#[test]
fn what_a_submission_shares_replays() {
    let log = || facts_of(include_str!("sharing.golden"));
    assert_eq!(replay(log().take(3)).referenced[1].location.prefix(), "ada-pirate-v1_reward/");
    let state = replay(log());
    assert_eq!(state.service().to_string(), "ada-pirate-v1");
    let measured =
        json!({"status": "deployed", "stress_check": {"measured_with": "ada-pirate_v1"}});
    assert_has(&json!(Record::from(&state)), &measured);
    let model = state.artifacts.unwrap().model.unwrap();
    assert_eq!((model.key.unwrap(), model.seal.unwrap()), ("k-model".into(), "s1".into()));
    assert_eq!(model.footprint.unwrap().token_bytes, 262_144);
}

#[test]
fn an_adapter_an_endpoint_and_a_blend_replay() {
    let adapter = replay(facts_of(include_str!("adapter.golden")));
    let expected = json!({"base_repo": "ada/base", "quantization": "none", "platform": "vllm"});
    assert_has(&json!(Record::from(&adapter)), &expected);
    assert!(adapter.accepted.requires_vllm);
    let commits = adapter.commits.unwrap();
    assert_eq!(
        [commits.model, commits.reward].map(|it| it.base.unwrap().commit.unwrap()),
        ["cc", "dd"]
    );

    let endpoint = replay(facts_of(include_str!("endpoint.golden")));
    let expected = json!({"endpoint": {"url": "https://chat.example/v1", "model": "big"}});
    assert_has(&json!(Record::from(&endpoint)), &expected);
    assert!(endpoint.is_admitted);

    let blend = replay(facts_of(include_str!("blend.golden")));
    assert_eq!(Record::from(&blend).ranking_group, "blended");
    let [first, second] = blend.accepted.spec.kind.members() else { panic!("{blend:?}") };
    assert_eq!([first, second].map(|it| it.generation.sampling.temperature), [Some(0.5), None]);
}

#[test]
fn a_submission_on_trial_replays() {
    let record = Record::from(&replay(facts_of(include_str!("trial.golden"))));
    assert_eq!(record.on_trial_in.as_deref(), Some("exp-0123456789"));
}
