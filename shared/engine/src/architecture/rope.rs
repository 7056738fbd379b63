//! Rotary position embeddings, and the ways in which models stretch them over a longer context.

use std::f64::consts::TAU;

use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_kernels::Rows;

use super::config::{invalid, require};
use crate::{ModelError, checkpoint::Json};

/// Where transformers 5 keeps all the settings.
const NEW_KEY: &str = "rope_parameters";
/// Where earlier versions keep all but theta.
const OLD_KEY: &str = "rope_scaling";
const THETA: &str = "rope_theta";
pub(super) const DEFAULT_THETA: f64 = 1e4;
const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

pub(super) struct Rope {
    theta: f64,
    scaling: Scaling,
    /// Those of the scaling, as they are exported.
    settings: Json,
}

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    /// Dynamic scaling begins only past `max_position_embeddings`, where no prompt is let go.
    #[serde(alias = "dynamic")]
    Default,
    Linear {
        factor: Positive,
    },
    Llama3(Llama3),
    Yarn(Yarn),
}

#[derive(Deserialize)]
struct Llama3 {
    factor: Positive,
    low_freq_factor: Positive,
    high_freq_factor: Positive,
    original_max_position_embeddings: Positive,
}

#[derive(Deserialize)]
struct Yarn {
    factor: Positive,
    original_max_position_embeddings: Positive,
    attention_factor: Option<Positive>,
    mscale: Option<Positive>,
    mscale_all_dim: Option<Positive>,
    beta_fast: Option<Positive>,
    beta_slow: Option<Positive>,
    truncate: Option<bool>,
}

/// Within a range in which no formula here overflows a float.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Positive(f64);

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

impl Rope {
    /// `config` has its family's default for theta.
    pub(super) fn read(config: &Json, context: usize) -> Result<Self, ModelError> {
        let given = |key| config.get(key).filter(|value| !value.is_null() && **value != json!({}));
        let key = if given(OLD_KEY).is_some() { OLD_KEY } else { NEW_KEY };
        let stated = given(key).cloned().unwrap_or(json!({}));
        let unsupported = |why: &dyn std::fmt::Display| {
            ModelError::setting(key, format_args!("{stated} ({why})"))
        };
        let mut settings = (stated.as_object().cloned())
            .filter(|settings| {
                !settings.values().any(|value| value.is_object() || value.is_array())
            })
            .ok_or_else(|| unsupported(&"one set of numbers must serve every layer"))?;
        for settings in [config, &settings] {
            require(settings, "partial_rotary_factor", &[json!(1.0), json!(1)])?;
        }

        let nested = [key, NEW_KEY].into_iter().filter_map(|key| given(key)?.get(THETA));
        let theta = nested.chain(config.get(THETA)).find(|theta| !theta.is_null());
        let theta = (theta.and_then(Value::as_f64).filter(|theta| *theta > 1.0 && *theta <= 1e30))
            .ok_or_else(|| invalid("rope_theta must be above 1, and at most 1e30"))?;
        settings.shift_remove(THETA);

        let old_kind = settings.shift_remove("type").unwrap_or("default".into());
        let kind = settings.entry("rope_type").or_insert(old_kind).clone();
        if kind == "llama3" || kind == "yarn" {
            let original = config.get(ORIGINAL_CONTEXT).or(settings.get(ORIGINAL_CONTEXT));
            settings
                .insert(ORIGINAL_CONTEXT.to_owned(), original.cloned().unwrap_or(context.into()));
        }
        if kind == "yarn" && settings.get("factor").is_some_and(Value::is_null) {
            let original = settings[ORIGINAL_CONTEXT].as_f64();
            settings["factor"] = original.map(|original| context as f64 / original).into();
        }
        let scaling = Scaling::deserialize(&settings).map_err(|error| unsupported(&error))?;
        if matches!(&scaling, Scaling::Llama3(bands) if bands.high_freq_factor.0 <= bands.low_freq_factor.0)
        {
            return Err(unsupported(&"high_freq_factor must be above low_freq_factor"));
        }
        Ok(Self { theta, scaling, settings })
    }

    /// Writes both layouts. A reader that knows only the other would silently take a theta of 10,000.
    pub(super) fn export(&self, config: &mut Json) {
        let (mut new, mut old) = (json!(self.settings), json!(self.settings));
        new[THETA] = self.theta.into();
        old["type"] = old["rope_type"].clone();
        let old = if old["type"] == "default" { Value::Null } else { old };
        for (key, value) in [(THETA, self.theta.into()), (NEW_KEY, new), (OLD_KEY, old)] {
            config.insert(key.to_owned(), value);
        }
    }

    /// For heads of `dim` numbers.
    pub(super) fn rotary(&self, dim: usize) -> Rotary {
        let frequency = |pair: usize| {
            // In single precision, as the models were trained.
            let plain = f64::from((self.theta as f32).powf((2 * pair) as f32 / dim as f32).recip());
            let (factor, share) = match &self.scaling {
                Scaling::Default => (1.0, 0.0),
                Scaling::Linear { factor } => (factor.0, 1.0),
                Scaling::Llama3(bands) => (bands.factor.0, bands.share_slowed(plain)),
                Scaling::Yarn(yarn) => (yarn.factor.0, yarn.share_slowed(pair, dim, self.theta)),
            };
            (plain * (1.0 - share + share / factor)) as f32
        };
        let gain = if let Scaling::Yarn(yarn) = &self.scaling { yarn.gain() } else { 1.0 };
        Rotary { frequencies: (0..dim / 2).map(frequency).collect(), gain: gain as f32 }
    }
}

/// Beside `rope_scaling`, transformers ignores all of `rope_parameters`, even its theta. A model
/// would then run at a theta that it was not trained with, so its owner must say which one is meant.
pub(super) fn check_layouts_agree(config: &Json, default_theta: f64) -> Result<(), ModelError> {
    let old = config.get(OLD_KEY).filter(|old| old.as_object().is_some_and(|old| !old.is_empty()));
    let (Some(old), Some(ignored)) = (old, config.get(NEW_KEY).and_then(|new| new.get(THETA)))
    else {
        return Ok(());
    };
    let outer = config.get(THETA).and_then(Value::as_f64).unwrap_or(default_theta);
    if old.get(THETA).is_some() || ignored.as_f64() == Some(outer) {
        return Ok(());
    }
    let why = format!("{old} with no {THETA} of its own, which hides the {ignored} in {NEW_KEY}");
    Err(ModelError::setting(OLD_KEY, why))
}

impl Llama3 {
    /// Pairs that turn often within the original context are left alone, and slow ones are slowed.
    fn share_slowed(&self, frequency: f64) -> f64 {
        let turns = self.original_max_position_embeddings.0 * frequency / TAU;
        let (low, high) = (self.low_freq_factor.0, self.high_freq_factor.0);
        ((high - turns) / (high - low)).clamp(0.0, 1.0)
    }
}

impl Yarn {
    /// The same idea as Llama 3's, with a ramp over the pairs rather than over their turns.
    fn share_slowed(&self, pair: usize, dim: usize, theta: f64) -> f64 {
        let pair_that_turns = |turns: Option<Positive>, default: f64| {
            let wavelength =
                self.original_max_position_embeddings.0 / turns.map_or(default, |turns| turns.0);
            dim as f64 / 2.0 * (wavelength / TAU).log(theta)
        };
        let (mut first, mut last) =
            (pair_that_turns(self.beta_fast, 32.0), pair_that_turns(self.beta_slow, 1.0));
        if self.truncate != Some(false) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(dim as f64 - 1.0));
        let width = if last == first { 0.001 } else { last - first };
        ((pair as f64 - first) / width).clamp(0.0, 1.0)
    }

    /// Longer contexts flatten attention, and longer queries and keys sharpen it again.
    fn gain(&self) -> f64 {
        let gain = |weight: f64| 1.0 + 0.1 * weight * self.factor.0.max(1.0).ln();
        match (self.attention_factor, self.mscale, self.mscale_all_dim) {
            (Some(stated), ..) => stated.0,
            (None, Some(above), Some(below)) => gain(above.0) / gain(below.0),
            _ => gain(1.0),
        }
    }
}

pub(super) struct Rotary {
    frequencies: Vec<f32>,
    gain: f32,
}

impl Rotary {
    /// For each position, the cosines and then the sines of its rotation.
    pub(super) fn angles(&self, positions: &[usize]) -> Rows {
        let row = |&position: &usize| {
            let angles = self.frequencies.iter().map(move |frequency| position as f32 * frequency);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin)).map(|part| part * self.gain)
        };
        Rows::new(2 * self.frequencies.len(), positions.iter().flat_map(row).collect())
    }
}
