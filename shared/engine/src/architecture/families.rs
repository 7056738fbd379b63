//! Which family a config names, and what each family can be.

use serde_json::Value;
use tiltyard_domain::{artifact::Role, text::excerpt};

use super::{
    Head, Understood, bert, deberta, gemma3, gemma4, gpt2, llama, ministral3, mistral, mixtral,
    modernbert, phi3, qwen2, qwen3, qwen3_5, qwen3_5_moe, qwen3_moe, roberta, smollm3,
};
use crate::{ModelError, checkpoint::Json};

/// The start of its classes' names, its `model_type`, what it can be, and how its config is read.
pub(super) type Family =
    (&'static str, &'static str, &'static [Role], fn(&Json, Head) -> Understood);

pub(super) const EITHER: &[Role] = &[Role::Generator, Role::Reward];
/// transformers has no classifier of these.
const GENERATOR: &[Role] = &[Role::Generator];
const REWARD: &[Role] = &[Role::Reward];

pub(super) const FAMILIES: &[Family] = &[
    ("Gemma3", "gemma3_text", EITHER, gemma3::understand),
    ("Gemma4", "gemma4_text", GENERATOR, gemma4::understand),
    ("Gemma4Unified", "gemma4_unified_text", GENERATOR, gemma4::understand_unified),
    ("Llama", "llama", EITHER, llama::understand),
    ("Mistral", "mistral", EITHER, mistral::understand),
    // The name under which transformers saves a Mistral that has `layer_types`.
    ("Ministral", "ministral", EITHER, mistral::understand),
    ("Ministral3", "ministral3", EITHER, ministral3::understand),
    ("Mixtral", "mixtral", EITHER, mixtral::understand),
    ("Phi3", "phi3", EITHER, phi3::understand),
    ("Qwen2", "qwen2", EITHER, qwen2::understand),
    ("Qwen3", "qwen3", EITHER, qwen3::understand),
    ("Qwen3Moe", "qwen3_moe", EITHER, qwen3_moe::understand),
    ("Qwen3_5", "qwen3_5_text", EITHER, qwen3_5::understand),
    ("Qwen3_5Moe", "qwen3_5_moe_text", GENERATOR, qwen3_5_moe::understand),
    ("SmolLM3", "smollm3", EITHER, smollm3::understand),
    ("Bert", "bert", REWARD, bert::understand),
    ("DebertaV2", "deberta-v2", REWARD, deberta::understand),
    ("GPT2", "gpt2", REWARD, gpt2::understand),
    ("ModernBert", "modernbert", REWARD, modernbert::understand),
    ("Roberta", "roberta", REWARD, roberta::understand),
];

/// transformers goes by `model_type` alone, since trainers rename the class, as FSDP does.
pub(super) fn family_of(config: &Json) -> Option<&'static Family> {
    if let Some(stated) = config.get("model_type").filter(|stated| !stated.is_null()) {
        return FAMILIES.iter().find(|(_, model_type, ..)| stated == model_type);
    }
    let (named, _) = name_in(config)?.split_once("For")?;
    // The first Llama conversions spelt it LLaMA.
    FAMILIES.iter().find(|(stem, ..)| stem.eq_ignore_ascii_case(named))
}

pub(super) fn named_role(config: &Json) -> Option<Role> {
    let name = name_in(config)?;
    let says = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let generator =
        says(&["CausalLM", "LMHead", "ConditionalGeneration"]).then_some(Role::Generator);
    says(&["Classification", "Reward"]).then_some(Role::Reward).or(generator)
}

pub(super) fn class((stem, model_type, ..): &Family, role: Role) -> String {
    match role {
        Role::Generator => format!("{stem}ForCausalLM"),
        // Without `Text`, it is the classifier that can see.
        Role::Reward if model_type.ends_with("_text") => {
            format!("{stem}TextForSequenceClassification")
        }
        Role::Reward => format!("{stem}ForSequenceClassification"),
    }
}

/// What a config says that its model is, for a message.
pub(super) fn describe(config: &Json) -> Option<String> {
    let model_type = config.get("model_type").and_then(Value::as_str).map(excerpt);
    match (name_in(config).map(excerpt), model_type) {
        (Some(name), Some(model_type)) => Some(format!("{name} (model_type {model_type})")),
        (name, model_type) => name.or(model_type),
    }
}

pub(super) fn unsupported(found: String, role: Role) -> ModelError {
    let in_role = FAMILIES.iter().filter(|(_, _, roles, _)| roles.contains(&role));
    ModelError::UnsupportedArchitecture {
        found,
        role: if role == Role::Reward { "a reward model" } else { "a generator" },
        supported: Vec::from_iter(in_role.map(|family| class(family, role))).join(", "),
    }
}

pub(super) fn name_in(config: &Json) -> Option<&str> {
    config.get("architectures")?[0].as_str()
}
