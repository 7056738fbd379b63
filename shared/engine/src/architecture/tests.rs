use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{rope::Rope, *};

fn object(value: Value) -> Json {
    serde_json::from_value(value).unwrap()
}

fn recognize(config: &Json) -> Result<Architecture, ModelError> {
    Architecture::admit(&mut config.clone(), Architecture::likely_role(config))
}

/// The sizes are those of the vocabulary, the hidden and inner widths, the layers, and both kinds of head.
fn config(class: &str, sizes: [usize; 6], more: Value) -> Json {
    let [vocabulary, hidden, inner, layers, heads, keys] = sizes;
    let mut config = object(json!({
        "architectures": [class], "vocab_size": vocabulary,
        "hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": keys,
        "n_embd": hidden, "n_layer": layers, "n_head": heads,
    }));
    config.extend(object(more));
    config
}

fn small(class: &str, more: Value) -> Json {
    config(class, [100, 32, 64, 2, 4, 2], more)
}

#[test]
fn published_models_have_the_parameters_that_their_makers_state() {
    let (tied, plain) = (json!({"tie_word_embeddings": true}), json!({}));
    let gpt2 = "GPT2ForSequenceClassification";
    for (class, sizes, more, parameters) in [
        ("LlamaForCausalLM", [128_256, 2048, 8192, 16, 32, 8], &tied, 1_235_814_400),
        ("MistralForCausalLM", [32_000, 4096, 14_336, 32, 32, 8], &plain, 7_241_732_096),
        ("MixtralForCausalLM", [32_000, 4096, 14_336, 32, 32, 8], &plain, 46_702_792_704),
        ("Qwen2ForCausalLM", [151_936, 896, 4864, 24, 14, 2], &tied, 494_032_768),
        ("Qwen3ForCausalLM", [151_936, 1024, 3072, 28, 16, 8], &tied, 596_049_920),
        // Each with two rows of a head.
        (gpt2, [50_257, 768, 0, 12, 12, 0], &plain, 124_439_808 + 2 * 768),
        (gpt2, [50_257, 1024, 0, 24, 16, 0], &plain, 354_823_168 + 2 * 1024),
        (gpt2, [50_257, 1280, 0, 36, 20, 0], &plain, 774_030_080 + 2 * 1280),
        (gpt2, [50_257, 1600, 0, 48, 25, 0], &plain, 1_557_611_200 + 2 * 1600),
        ("BertForSequenceClassification", [30_522, 768, 3072, 12, 12, 0], &plain, 109_483_778),
    ] {
        let architecture = recognize(&config(class, sizes, more.clone())).unwrap();
        assert_eq!(architecture.parameters(), parameters, "{class} of {sizes:?}");
    }
}

#[test]
fn a_setting_that_would_be_got_wrong_is_refused_by_name() {
    let linear = json!({"rope_type": "linear", "factor": 2.0});
    for (class, more, cause) in [
        ("LlamaForCausalLM", json!({"model_type": "gemma"}), "model_type"),
        ("LlamaForCausalLM", json!({"is_causal": false}), "is_causal"),
        ("BertForSequenceClassification", json!({"is_causal": true}), "is_causal"),
        (
            "Qwen2ForCausalLM",
            json!({"per_layer_config": {"0": {"rms_norm_eps": 0.1}}}),
            "per_layer_config",
        ),
        (
            "LlamaForCausalLM",
            json!({"configuration_files": ["config.4.0.0.json"]}),
            "configuration_files",
        ),
        (
            "LlamaForCausalLM",
            json!({"rope_scaling": linear, "rope_parameters": {"rope_theta": 5e5}}),
            "hides the 500000",
        ),
        ("LlamaForCausalLM", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("LlamaForCausalLM", json!({"rope_scaling": {"type": "su"}}), "unknown variant `su`"),
        ("LlamaForCausalLM", json!({"rope_scaling": {"type": "linear"}}), "`factor`"),
        ("LlamaForCausalLM", json!({"num_key_value_heads": 3}), "must divide"),
        ("LlamaForCausalLM", json!({"head_dim": 7}), "cannot be rotated"),
        ("LlamaForCausalLM", json!({"num_hidden_layers": 513}), "not from 1 to 512"),
        ("MistralForCausalLM", json!({"layer_types": ["full_attention"]}), "layer_types"),
        ("MixtralForCausalLM", json!({"num_local_experts": 1025}), "the limit is 2048"),
        ("MixtralForCausalLM", json!({"num_experts_per_tok": 9}), "num_experts_per_tok"),
        ("BertForSequenceClassification", json!({"is_decoder": true}), "is_decoder"),
        ("BertForSequenceClassification", json!({"id2label": {"1": "good"}}), "id2label"),
        ("GPT2ForSequenceClassification", json!({"activation_function": "relu"}), "relu"),
    ] {
        let error = recognize(&small(class, more)).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_stored_config_means_what_it_did_whatever_a_new_one_is_held_to() {
    let class = "GPT2ForSequenceClassification";
    let mut config = small(class, json!({"num_attention_heads": 8, "is_causal": false}));
    let heads = |architecture: Architecture| architecture.dimensions().heads.queries;
    assert_eq!(heads(Architecture::recognize(&config, Role::Reward).unwrap()), 4);
    config.shift_remove("is_causal");
    assert_eq!(heads(Architecture::admit(&mut config, Role::Reward).unwrap()), 8);
    assert_eq!(heads(Architecture::recognize(&config, Role::Reward).unwrap()), 8);
}

#[test]
fn a_config_that_states_only_its_type_has_the_sizes_of_the_class_in_transformers() {
    for (model_type, parameters) in [
        ("llama", 6_738_415_616),
        ("mistral", 7_241_732_096),
        ("mixtral", 46_702_792_704),
        ("qwen2", 12_049_846_272),
        ("qwen3", 12_049_461_248),
        ("gpt2", 124_441_344),
        ("bert", 109_483_778),
        ("roberta", 124_646_402),
    ] {
        let config = object(json!({"model_type": model_type}));
        assert_eq!(recognize(&config).unwrap().parameters(), parameters, "{model_type}");
    }
}

#[test]
fn a_classifier_is_no_generator_though_it_may_have_the_tensors_of_one() {
    let tied = json!({"model_type": "llama", "tie_word_embeddings": true});
    for class in ["FSDPLlamaForSequenceClassification", "LlamaForRewardModel"] {
        let refusal = Architecture::recognize(&small(class, tied.clone()), Role::Generator);
        assert!(matches!(refusal, Err(ModelError::UnsupportedArchitecture { .. })), "{class}");
    }
}

#[test]
fn yarn_without_a_factor_stretches_its_original_context_over_the_whole() {
    let angles = |factor: Value| {
        let yarn =
            json!({"type": "yarn", "factor": factor, "original_max_position_embeddings": 64});
        let config = object(json!({"rope_scaling": yarn, "rope_theta": 1e4}));
        Rope::read(&config, 512).unwrap().rotary(16).angles(&[1, 511])
    };
    assert_eq!(angles(Value::Null), angles(json!(8)));
}

#[test]
fn rope_settings_are_exported_in_both_layouts() {
    let scaling = json!({"rope_type": "linear", "factor": 2.0, "rope_theta": 5e5});
    let mut config = small("LlamaForCausalLM", json!({"rope_parameters": scaling}));
    recognize(&config).unwrap().export(&mut config);
    assert_eq!(config["rope_parameters"], scaling);
    assert_eq!(config["rope_theta"], 5e5);
    assert_eq!(
        config["rope_scaling"],
        json!({"type": "linear", "rope_type": "linear", "factor": 2.0})
    );
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        3 => select(&[0, 1, 2, 3, 8, 512, 1 << 24, u64::MAX][..]).prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        2 => select(vec![json!(null), json!(true), json!(false), json!(-1), json!("gelu"), json!([]), json!({"0": {}})]),
    ]
}

fn settings(
    keys: &'static str,
    value: impl Strategy<Value = Value>,
) -> impl Strategy<Value = Value> {
    let key = select(Vec::from_iter(keys.split_whitespace()));
    prop::collection::vec((key, value), 0..4).prop_map(Value::from_iter)
}

const KEYS: &str = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads \
    num_key_value_heads head_dim max_position_embeddings rms_norm_eps sliding_window layer_types \
    use_sliding_window max_window_layers num_local_experts num_experts_per_tok attention_bias \
    tie_word_embeddings rope_theta rope_scaling n_embd n_head n_inner num_labels id2label pad_token_id \
    num_experts is_causal";
const ROPE_KEYS: &str = "factor rope_theta low_freq_factor original_max_position_embeddings \
    attention_factor mscale mscale_all_dim beta_fast beta_slow truncate";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn a_config_is_refused_or_means_the_same_once_exported(
        family in select(FAMILIES),
        is_classifier: bool,
        changes in settings(KEYS, any_value()),
    ) {
        let class = format!("{}{}", family.0, if is_classifier { CLASSIFIER } else { "ForCausalLM" });
        let mut config = small(&class, changes);
        let role = Architecture::likely_role(&config);
        let Ok(architecture) = Architecture::admit(&mut config, role) else { return Ok(()) };
        let shapes = |architecture: &Architecture| {
            Vec::from_iter(architecture.tensors().into_iter().map(|spec| (spec.name, spec.shape)))
        };
        let numbers = |shape: &[usize]| shape.iter().map(|&size| size as u128).product::<u128>();
        let before = shapes(&architecture);
        prop_assert!(before.iter().all(|(_, shape)| numbers(shape) > 0));
        prop_assert_eq!(before.iter().map(|(_, shape)| numbers(shape)).sum::<u128>(), architecture.parameters().into());
        architecture.export(&mut config);
        prop_assert_eq!(shapes(&recognize(&config).unwrap()), before);
    }

    #[test]
    fn rope_settings_are_refused_or_give_finite_angles_that_either_exported_layout_repeats(
        key in select(&["rope_scaling", "rope_parameters"][..]),
        kind in select(&["default", "linear", "dynamic", "llama3", "yarn"][..]),
        changes in settings(ROPE_KEYS, prop_oneof![any_value(), (-7.0..13.0).prop_map(|power| json!(10f64.powf(power)))]),
    ) {
        let mut scaling = object(json!({"type": kind, "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}));
        scaling.extend(object(changes));
        let Ok(rope) = Rope::read(&object(json!({key: scaling, "rope_theta": 1e4})), 512) else { return Ok(()) };
        let angles = |rope: &Rope| rope.rotary(16).angles(&[0, 1, 511]);
        prop_assert!(angles(&rope).iter().flatten().all(|number| number.is_finite()));
        for layout in [&["rope_parameters"][..], &["rope_scaling", "rope_theta"]] {
            let mut exported = Json::new();
            rope.export(&mut exported);
            exported.retain(|key, _| layout.contains(&key.as_str()));
            prop_assert_eq!(angles(&Rope::read(&exported, 512).unwrap()), angles(&rope));
        }
    }
}
