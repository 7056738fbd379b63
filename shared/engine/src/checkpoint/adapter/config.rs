//! `adapter_config.json`, as peft writes it.

use std::{collections::BTreeMap, path::Path};

use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use tiltyard_domain::{artifact::Role, text::excerpt};

use super::ADAPTER_CONFIG_FILE;
use crate::{
    ModelError,
    checkpoint::{Json, read_json},
};

/// EVA gives every layer a pattern of its own.
const PATTERNS_MAX: usize = 4096;
/// Each of these changes what the adapter computes, in a way that merging here would not.
const VARIANTS: [&str; 7] = [
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "megatron_config",
    "use_bdlora",
    "use_qalora",
];
/// The others, such as PiSSA's, change the base as well, and that change is not in the adapter.
const PLAIN_INITIALIZATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

#[derive(Deserialize)]
struct Fields {
    base_model_name_or_path: Option<String>,
    revision: Option<String>,
    r: Option<f64>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    use_dora: Option<bool>,
    rank_pattern: Option<Json>,
    alpha_pattern: Option<Json>,
    trainable_token_indices: Option<TokenIndices>,
    target_parameters: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of token ids, or one for each layer")]
enum TokenIndices {
    OfEmbedding(Vec<usize>),
    ByLayer(BTreeMap<String, Vec<usize>>),
}

/// A LoRA adapter's settings, all of which can be merged.
pub struct AdapterConfig {
    /// As the trainer named it: on the Hub, or by a path on the trainer's machine.
    pub base: Option<String>,
    pub base_revision: Option<String>,
    pub(super) role: Option<Role>,
    pub(super) is_dora: bool,
    is_rank_stabilized: bool,
    rank: ByLayer,
    alpha: ByLayer,
    token_indices: Option<TokenIndices>,
    /// Tensors that are adapted by their own names, since they are not the weights of linear layers.
    parameters: Vec<String>,
}

/// A number that some layers have their own value of. The first pattern that matches counts.
struct ByLayer {
    usual: f64,
    patterns: Vec<(Regex, f64)>,
}

impl AdapterConfig {
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        Self::parse(&read_json(folder, ADAPTER_CONFIG_FILE)?)
    }

    pub(super) fn parse(json: &Json) -> Result<Self, ModelError> {
        check_is_plain_lora(json)?;
        let role = match json.get("task_type").unwrap_or(&Value::Null) {
            Value::Null => None,
            task if task == "CAUSAL_LM" => Some(Role::Generator),
            task if task == "SEQ_CLS" => Some(Role::Reward),
            task => return Err(unsupported("task_type", task)),
        };
        let fields: Fields = serde_path_to_error::deserialize(json).map_err(malformed)?;
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        Ok(Self {
            base: given(fields.base_model_name_or_path),
            base_revision: given(fields.revision),
            role,
            is_dora: fields.use_dora == Some(true),
            is_rank_stabilized: fields.use_rslora == Some(true),
            rank: ByLayer::new(fields.r, fields.rank_pattern)?,
            alpha: ByLayer::new(fields.lora_alpha, fields.alpha_pattern)?,
            token_indices: fields.trainable_token_indices,
            parameters: fields.target_parameters.unwrap_or_default(),
        })
    }

    pub(super) fn targets_parameter(&self, name: &str) -> bool {
        let mut before = self.parameters.iter().filter_map(|target| name.strip_suffix(target));
        before.any(|start| start.is_empty() || start.ends_with('.'))
    }

    /// The rank of a layer's update, and the factor by which that is added.
    pub(super) fn rank_and_scale(&self, layer: &str) -> Result<(f64, f32), ModelError> {
        let (rank, alpha) = (self.rank.of(layer)?, self.alpha.of(layer)?);
        Ok((rank, (alpha / if self.is_rank_stabilized { rank.sqrt() } else { rank }) as f32))
    }

    /// The tokens whose rows of a table were trained. A tied head has those of the embedding.
    pub(super) fn trained_tokens(&self, layer: &str) -> &[usize] {
        match &self.token_indices {
            None => &[],
            Some(TokenIndices::OfEmbedding(tokens)) => tokens,
            Some(TokenIndices::ByLayer(layers)) => {
                let own = layers.iter().find(|(name, _)| layer.ends_with(*name));
                own.or(layers.first_key_value()).map_or(&[], |(_, tokens)| tokens)
            }
        }
    }
}

fn check_is_plain_lora(json: &Json) -> Result<(), ModelError> {
    let kind = json.get("peft_type").ok_or_else(|| malformed("it has no peft_type"))?;
    if !kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("lora")) {
        return Err(unsupported("peft_type", kind));
    }
    let is_on = |value: &&Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(list) => !list.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    };
    for variant in VARIANTS {
        if let Some(value) = json.get(variant).filter(is_on) {
            return Err(unsupported(variant, value));
        }
    }
    match json.get("init_lora_weights") {
        Some(value @ Value::String(name))
            if !PLAIN_INITIALIZATIONS.contains(&&*name.to_lowercase()) =>
        {
            Err(unsupported("init_lora_weights", value))
        }
        _ => Ok(()),
    }
}

impl ByLayer {
    fn new(usual: Option<f64>, patterns: Option<Json>) -> Result<Self, ModelError> {
        /// peft's, for both the rank and alpha.
        const DEFAULT: f64 = 8.0;
        let patterns = patterns.unwrap_or_default();
        if patterns.len() > PATTERNS_MAX {
            let what = format!("{ADAPTER_CONFIG_FILE} has {} patterns", patterns.len());
            return Err(ModelError::PastLimit { what, limit: PATTERNS_MAX as u64 });
        }
        let compile = |(pattern, value): (String, Value)| {
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).ok();
            regex.zip(value.as_f64()).ok_or_else(|| {
                malformed(format_args!("{pattern:?}: {value} is not a pattern with a number"))
            })
        };
        let patterns = patterns.into_iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { usual: usual.unwrap_or(DEFAULT), patterns })
    }

    fn of(&self, layer: &str) -> Result<f64, ModelError> {
        for (pattern, value) in &self.patterns {
            if pattern.is_match(layer).map_err(malformed)? {
                return Ok(*value);
            }
        }
        Ok(self.usual)
    }
}

fn unsupported(setting: &'static str, value: &Value) -> ModelError {
    ModelError::UnsupportedAdapter { setting, value: excerpt(&value.to_string()) }
}

fn malformed(detail: impl ToString) -> ModelError {
    ModelError::malformed(ADAPTER_CONFIG_FILE, detail)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(mut fields: Value) -> Result<AdapterConfig, ModelError> {
        let fields = fields.as_object_mut().unwrap();
        fields.entry("peft_type").or_insert("LORA".into());
        AdapterConfig::parse(fields)
    }

    #[test]
    fn the_first_pattern_that_ends_a_layers_name_at_a_dot_counts() {
        let patterns = json!({"proj": 1, "0.q_proj": 4, "(q|k)_proj": 16});
        let config = parse(json!({"r": 2, "lora_alpha": 32, "rank_pattern": patterns})).unwrap();
        let layers = ["h.0.q_proj", "h.10.q_proj", "h.0.v_proj"];
        let found = layers.map(|layer| config.rank_and_scale(layer).unwrap());
        assert_eq!(found, [(4.0, 8.0), (16.0, 2.0), (2.0, 16.0)]);
        let stabilized = parse(json!({"r": 16, "lora_alpha": 32, "use_rslora": true})).unwrap();
        assert_eq!(stabilized.rank_and_scale("any").unwrap(), (16.0, 8.0));
    }

    #[test]
    fn what_cannot_be_merged_is_refused_by_its_name() {
        for (setting, value) in [
            ("peft_type", json!("IA3")),
            ("task_type", json!("SEQ_2_SEQ_LM")),
            ("init_lora_weights", json!("pissa_niter_4")),
            ("layer_replication", json!([[0, 2]])),
            ("use_qalora", json!(true)),
        ] {
            let error = parse(json!({setting: value})).err().unwrap().to_string();
            assert!(error.contains(&format!("{setting} to {value}")), "{error}");
        }
        assert!(parse(json!({"layer_replication": [], "init_lora_weights": "Gaussian"})).is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_pattern_gives_one_of_the_two_ranks_or_is_named(pattern in r"[q_.*+?|()\[\]\\^${}1<=!]{0,8}") {
            match parse(json!({"r": 2, "rank_pattern": {&pattern: 4}})) {
                Ok(config) => prop_assert!([2.0, 4.0].contains(&config.rank_and_scale("h.1.q").unwrap().0)),
                Err(error) => prop_assert!(error.to_string().contains("is not a pattern")),
            }
        }
    }
}
