//! Reads the settings of a `config.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tiltyard_kernels::Activation;

use crate::{
    ModelError,
    checkpoint::{CONFIG_FILE, Json},
};

pub(super) const SIZE_MAX: usize = 1 << 24;
const LABELS_MAX: usize = 1 << 16;

/// A size from a config: above zero, and small enough that products of sizes cannot overflow.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub(super) struct Size<const MAX: usize = SIZE_MAX>(pub(super) usize);

/// Bounded tightly, because a list of tensors is built from it before any file is read.
pub(super) type Layers = Size<512>;

impl<const MAX: usize> TryFrom<usize> for Size<MAX> {
    type Error = String;

    fn try_from(size: usize) -> Result<Self, String> {
        if (1..=MAX).contains(&size) {
            Ok(Self(size))
        } else {
            Err(format!("{size} is not from 1 to {MAX}"))
        }
    }
}

/// What a norm adds under its root.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f32")]
pub(super) struct Epsilon(pub(super) f32);

impl TryFrom<f32> for Epsilon {
    type Error = String;

    fn try_from(epsilon: f32) -> Result<Self, String> {
        if (0.0..1.0).contains(&epsilon) {
            Ok(Self(epsilon))
        } else {
            Err(format!("{epsilon} is not from 0 up to 1"))
        }
    }
}

/// Within a range in which no formula here overflows a float.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Positive(pub(super) f64);

impl TryFrom<f64> for Positive {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        if (1e-6..=1e12).contains(&number) {
            Ok(Self(number))
        } else {
            Err(format!("{number} is not from 1e-6 to 1e12"))
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(config: &Json) -> Result<T, ModelError> {
    serde_path_to_error::deserialize(config).map_err(invalid)
}

pub(super) fn invalid(detail: impl ToString) -> ModelError {
    ModelError::malformed(CONFIG_FILE, detail)
}

/// Fills in what is absent, as a class of transformers does. A setting of null stays null.
pub(super) fn with_defaults(config: &Json, defaults: Value) -> Json {
    let mut filled = if let Value::Object(defaults) = defaults { defaults } else { Json::new() };
    filled.extend(config.clone());
    filled
}

/// Passes if the setting is absent, null, or one of `accepted`.
pub(super) fn require(
    config: &Json,
    setting: &'static str,
    accepted: &[Value],
) -> Result<(), ModelError> {
    match config.get(setting) {
        Some(value) if !value.is_null() && !accepted.contains(value) => {
            Err(ModelError::setting(setting, value))
        }
        _ => Ok(()),
    }
}

/// A setting that is off unless it is given.
pub(super) fn flag(config: &Json, setting: &'static str) -> Result<bool, ModelError> {
    require(config, setting, &[true.into(), false.into()])?;
    Ok(config.get(setting).is_some_and(|value| value == true))
}

/// SiLU if the setting is absent or null.
pub(super) fn activation(config: &Json, setting: &'static str) -> Result<Activation, ModelError> {
    let Some(name) = config.get(setting).filter(|name| !name.is_null()) else {
        return Ok(Activation::Silu);
    };
    match name.as_str().unwrap_or_default() {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh" => {
            Ok(Activation::GeluTanh)
        }
        "tanh" => Ok(Activation::Tanh),
        _ => Err(ModelError::setting(setting, name)),
    }
}

/// An entry of `layer_types`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum LayerType {
    #[serde(rename = "full_attention", alias = "attention")]
    Full,
    #[serde(rename = "sliding_attention")]
    Sliding,
    #[serde(rename = "linear_attention")]
    Linear,
}

impl LayerType {
    /// For each layer, whether it is of this type and not of full attention. Without `layer_types`,
    /// `by_default` decides.
    pub(super) fn marks(
        self,
        config: &Json,
        layers: usize,
        by_default: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>, ModelError> {
        #[derive(Deserialize)]
        struct Settings {
            layer_types: Option<Vec<LayerType>>,
        }
        match parse::<Settings>(config)?.layer_types {
            None => Ok((0..layers).map(by_default).collect()),
            Some(types) if types.len() != layers => {
                Err(invalid("layer_types must have one entry for each of num_hidden_layers"))
            }
            Some(types) if types.iter().any(|it| ![self, Self::Full].contains(it)) => {
                Err(ModelError::setting("layer_types", &config["layer_types"]))
            }
            Some(types) => Ok(types.into_iter().map(|it| it == self).collect()),
        }
    }
}

/// A classifier's labels in the order of its logits. Never empty.
pub(super) fn labels(config: &Json) -> Result<Vec<String>, ModelError> {
    #[derive(Deserialize)]
    struct Settings {
        id2label: Option<BTreeMap<usize, Value>>,
        num_labels: Option<Size<LABELS_MAX>>,
    }
    let Settings { id2label, num_labels } = parse(config)?;
    let named = id2label.unwrap_or_default();
    let count = num_labels.map_or(if named.is_empty() { 2 } else { named.len() }, |count| count.0);
    // When the two disagree, transformers too goes by the number, and makes up the names.
    if named.len() != count {
        return Ok((0..count).map(|number| format!("LABEL_{number}")).collect());
    }
    if count > LABELS_MAX || !named.keys().copied().eq(0..count) {
        return Err(invalid(format_args!("id2label must number up to {LABELS_MAX} labels from 0")));
    }
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), str::to_owned);
    Ok(named.values().map(text).collect())
}
