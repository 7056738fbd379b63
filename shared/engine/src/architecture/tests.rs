use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{families::FAMILIES, rope::Rope, *};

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

/// Each case is a class, what its config sets, and words of the refusal.
fn assert_refused(cases: &[(&str, Value, &str)]) {
    for (class, more, cause) in cases {
        let error = recognize(&small(class, more.clone())).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_generators_setting_that_would_be_got_wrong_is_refused_by_name() {
    let linear = json!({"rope_type": "linear", "factor": 2.0});
    assert_refused(&[
        ("LlamaForCausalLM", json!({"model_type": "gemma"}), "model_type"),
        ("LlamaForCausalLM", json!({"is_causal": false}), "is_causal"),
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
        ("MixtralForCausalLM", json!({"num_local_experts": 32_769}), "the limit is 65536"),
        ("MixtralForCausalLM", json!({"num_experts_per_tok": 9}), "num_experts_per_tok"),
        (
            "MistralForCausalLM",
            json!({"layer_types": ["linear_attention", "attention"]}),
            "layer_types",
        ),
        (
            "Gemma3ForCausalLM",
            json!({"use_bidirectional_attention": true}),
            "use_bidirectional_attention",
        ),
        ("Gemma3ForCausalLM", json!({"rope_parameters": linear}), "must have full_attention"),
        (
            "Gemma3ForCausalLM",
            json!({"rope_scaling": {"type": "linear", "factor": 2}}),
            "must have a rope_type",
        ),
        ("Gemma3ForConditionalGeneration", json!({"model_type": "gemma3"}), "no text_config"),
        (
            "Gemma4ForCausalLM",
            json!({"use_bidirectional_attention": "all"}),
            "use_bidirectional_attention",
        ),
        (
            "Gemma4ForCausalLM",
            json!({"per_layer_config": {"1": {"skip": ["mlp"]}}}),
            "per_layer_config.1.skip",
        ),
        ("Gemma4ForCausalLM", json!({"num_kv_shared_layers": 1}), "a type of layer with no keys"),
        ("Gemma4ForCausalLM", json!({"vocab_size_per_layer_input": 99}), "less than vocab_size"),
        ("Ministral3ForCausalLM", json!({"rope_parameters": linear}), "llama_4_scaling_beta"),
        (
            "Phi3ForCausalLM",
            json!({"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}}),
            "for each pair",
        ),
        ("Qwen3_5ForCausalLM", json!({"linear_num_key_heads": 5}), "must divide"),
        ("SmolLM3ForCausalLM", json!({"no_rope_layers": [1]}), "no_rope_layers"),
    ]);
}

#[test]
fn a_classifiers_setting_that_would_be_got_wrong_is_refused_by_name() {
    assert_refused(&[
        ("BertForSequenceClassification", json!({"is_causal": true}), "is_causal"),
        ("Gemma4ForSequenceClassification", json!({}), "not supported as a reward model"),
        ("DebertaV2ForSequenceClassification", json!({"embedding_size": 16}), "embedding_size"),
        ("DebertaV2ForSequenceClassification", json!({"conv_kernel_size": 2}), "must be odd"),
        (
            "ModernBertForSequenceClassification",
            json!({"classifier_pooling": "max"}),
            "classifier_pooling",
        ),
        ("BertForSequenceClassification", json!({"is_decoder": true}), "is_decoder"),
        ("BertForSequenceClassification", json!({"id2label": {"1": "good"}}), "id2label"),
        ("GPT2ForSequenceClassification", json!({"activation_function": "relu"}), "relu"),
    ]);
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
fn a_wrapped_text_model_takes_its_labels_its_tying_and_more_end_tokens_from_outside() {
    let inner = json!({"eos_token_id": 1, "tie_word_embeddings": true, "num_labels": 7});
    let mut config = object(json!({
        "model_type": "gemma3", "architectures": ["Gemma3ForSequenceClassification"], "num_labels": 1,
        "eos_token_id": [1, 106], "tie_word_embeddings": false, "text_config": inner, "vision_config": {},
    }));
    let before = config.clone();
    assert!(Architecture::admit(&mut config, Role::Generator).is_err() && config == before);
    Architecture::admit(&mut config, Role::Reward).unwrap().export(&mut config);
    let expected = json!({
        "model_type": "gemma3_text", "architectures": ["Gemma3TextForSequenceClassification"],
        "num_labels": 1, "eos_token_id": [1, 106], "tie_word_embeddings": false,
    });
    assert_eq!(config, object(expected));
}

#[test]
fn only_layers_with_keys_of_their_own_count_towards_a_tokens_memory() {
    let footprint = |config| recognize(&object(config)).unwrap().footprint();
    let qwen = footprint(json!({"model_type": "qwen3_5_text"}));
    assert_eq!(qwen.token_bytes, 8 * 2 * 4 * 256 * 2);
    assert_eq!(qwen.state_bytes, 24 * (32 * 128 * 128 + 3 * 8192) * 4);
    let gemma = footprint(json!({"model_type": "gemma4_text", "num_kv_shared_layers": 24}));
    assert_eq!((gemma.token_bytes, gemma.state_bytes), (2 * 4 * (5 * 256 + 512) * 2, 0));
}

#[test]
fn yarn_without_a_factor_stretches_its_original_context_over_the_whole() {
    let angles = |factor: Value| {
        let yarn =
            json!({"type": "yarn", "factor": factor, "original_max_position_embeddings": 64});
        let config = object(json!({"rope_scaling": yarn, "rope_theta": 1e4}));
        Rope::read(&config, 512, 16).unwrap().rotary().angles(&[1, 511], &[false; 2])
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
    num_experts is_causal rope_parameters partial_rotary_factor sliding_window_pattern global_head_dim \
    num_kv_shared_layers per_layer_config hidden_size_per_layer_input enable_moe_block attention_k_eq_v \
    linear_num_key_heads linear_conv_kernel_dim full_attention_interval no_rope_layers decoder_sparse_step \
    relative_attention position_buckets conv_kernel_size type_vocab_size local_attention";
const ROPE_KEYS: &str = "factor rope_theta low_freq_factor original_max_position_embeddings \
    attention_factor mscale mscale_all_dim beta_fast beta_slow truncate partial_rotary_factor short_factor";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn a_config_is_refused_or_means_the_same_once_exported(
        family in select(FAMILIES),
        is_classifier: bool,
        changes in settings(KEYS, any_value()),
    ) {
        let class = class(&family, if is_classifier { Role::Reward } else { Role::Generator });
        let mut config = small(&class, json!({"model_type": family.1, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 8}));
        config.extend(object(changes));
        let role = Architecture::likely_role(&config);
        let Ok(architecture) = Architecture::admit(&mut config, role) else { return Ok(()) };
        let shapes = |architecture: &Architecture| {
            Vec::from_iter(architecture.tensors().into_iter().map(|spec| (spec.name, spec.shape)))
        };
        let numbers = |shape: &[usize]| shape.iter().map(|&size| size as u128).product::<u128>();
        let before = shapes(&architecture);
        prop_assert!(before.iter().all(|(_, shape)| numbers(shape) > 0));
        prop_assert_eq!(before.iter().map(|(_, shape)| numbers(shape)).sum::<u128>(), architecture.parameters().into());
        prop_assert!(architecture.footprint().token_bytes > 0);
        architecture.export(&mut config);
        prop_assert_eq!(shapes(&recognize(&config).unwrap()), before);
    }

    #[test]
    fn rope_settings_are_refused_or_give_finite_angles_that_either_exported_layout_repeats(
        key in select(&["rope_scaling", "rope_parameters"][..]),
        kind in select(&["default", "linear", "dynamic", "llama3", "yarn", "longrope", "proportional"][..]),
        changes in settings(ROPE_KEYS, prop_oneof![any_value(), (-7.0..13.0).prop_map(|power| json!(10f64.powf(power)))]),
    ) {
        let mut scaling = object(json!({"type": kind, "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}));
        scaling.extend(["short_factor", "long_factor"].map(|key| (key.to_owned(), json!(vec![key.len(); 8]))));
        scaling.extend(object(changes));
        let Ok(rope) = Rope::read(&object(json!({key: scaling, "rope_theta": 1e4})), 512, 16) else { return Ok(()) };
        let angles = |rope: &Rope| rope.rotary().angles(&[0, 1, 511], &[false, false, true]);
        prop_assert!(angles(&rope).iter().flatten().all(|number| number.is_finite()));
        for layout in [&["rope_parameters"][..], &["rope_scaling", "rope_theta"]] {
            let mut exported = Json::new();
            rope.export(&mut exported);
            exported.retain(|key, _| layout.contains(&key.as_str()));
            prop_assert_eq!(angles(&Rope::read(&exported, 512, 16).unwrap()), angles(&rope));
        }
    }
}
