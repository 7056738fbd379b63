//! Rotary position embeddings, as configs describe them.

mod scaling;

use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_kernels::Rows;

use self::scaling::Scaling;
use super::config::invalid;
use crate::{ModelError, checkpoint::Json};

/// Where transformers 5 keeps all the settings.
pub(super) const NEW_KEY: &str = "rope_parameters";
/// Where earlier versions keep all but theta.
pub(super) const OLD_KEY: &str = "rope_scaling";
const THETA: &str = "rope_theta";
pub(super) const DEFAULT_THETA: f64 = 1e4;
const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const SHARE: &str = "partial_rotary_factor";
/// The settings that are lists. The last is for the positions within a picture.
const LISTS: [&str; 3] = ["short_factor", "long_factor", "mrope_section"];
const LAYER_TYPES: [&str; 2] = ["full_attention", "sliding_attention"];

pub(super) struct Rope {
    theta: f64,
    scaling: Scaling,
    /// Those of the scaling, as they are exported.
    settings: Json,
    /// The numbers of a head, and the share of them that turns.
    dim: usize,
    share: f64,
}

/// How a family with a rotation for each type of layer reads the older layout, for one type.
pub(super) struct ByType {
    pub(super) is_sliding: bool,
    /// The key of its theta, and the default of that.
    pub(super) theta: (&'static str, f64),
    /// Whether `rope_scaling` applies to it.
    pub(super) is_scaled: bool,
}

impl Rope {
    /// For heads of `dim` numbers. `config` has its family's default for theta.
    pub(super) fn read(config: &Json, context: usize, dim: usize) -> Result<Self, ModelError> {
        let key = key_in(config);
        let stated = given(config, key).cloned().unwrap_or(json!({}));
        let unsupported = |why: &dyn std::fmt::Display| {
            ModelError::setting(key, format_args!("({why}) {stated}"))
        };
        let is_flat = |(name, value): (&String, &Value)| {
            !value.is_object() && (!value.is_array() || LISTS.contains(&name.as_str()))
        };
        let mut settings = (stated.as_object().cloned())
            .filter(|settings| settings.iter().all(is_flat))
            .ok_or_else(|| unsupported(&"one set of numbers must serve every layer"))?;

        let nested = [key, NEW_KEY].into_iter().filter_map(|key| given(config, key)?.get(THETA));
        let theta = nested.chain(config.get(THETA)).find(|theta| !theta.is_null());
        let theta = (theta.and_then(Value::as_f64).filter(|theta| *theta > 1.0 && *theta <= 1e30))
            .ok_or_else(|| invalid("rope_theta must be above 1, and at most 1e30"))?;
        settings.shift_remove(THETA);
        let share =
            given(&settings, SHARE).or(given(config, SHARE)).map_or(Some(1.0), Value::as_f64);
        let share = (share.filter(|share| *share > 0.0 && *share <= 1.0))
            .ok_or_else(|| invalid(format_args!("{SHARE} must be above 0, and at most 1")))?;

        complete(&mut settings, config, context);
        let scaling = Scaling::deserialize(&settings).map_err(|error| unsupported(&error))?;
        let rope = Self { theta, scaling, settings, dim, share };
        if rope.span() == 0 || !rope.span().is_multiple_of(2) {
            return Err(invalid(format_args!(
                "{} numbers of a head cannot be rotated",
                rope.span()
            )));
        }
        rope.scaling.fault(rope.span() / 2).map_or(Ok(rope), |fault| Err(unsupported(&fault)))
    }

    /// For one type of layer, in a family that keeps the settings of each under its name.
    pub(super) fn by_type(
        config: &Json,
        ByType { is_sliding, theta, is_scaled }: ByType,
        context: usize,
        dim: usize,
    ) -> Result<Self, ModelError> {
        let all = given(config, NEW_KEY).cloned().unwrap_or(json!({}));
        let is_type = |(name, value): (&String, &Value)| {
            LAYER_TYPES.contains(&name.as_str()) && (value.is_object() || value.is_null())
        };
        if !all.as_object().is_some_and(|all| all.iter().all(is_type)) {
            let why = format!("(it must have {}) {all}", LAYER_TYPES.join(" and "));
            return Err(ModelError::setting(NEW_KEY, why));
        }
        let own = all[LAYER_TYPES[usize::from(is_sliding)]].as_object().cloned();
        let mut own = own.unwrap_or(Json::from_iter([("rope_type".to_owned(), "default".into())]));
        if let Some(old) = given(config, OLD_KEY).filter(|_| is_scaled) {
            // transformers would pass over a kind that is named only by `type`.
            let old = old.as_object().filter(|old| old.contains_key("rope_type"));
            let why = || format!("(it must have a rope_type) {}", config[OLD_KEY]);
            own.extend(old.cloned().ok_or_else(|| ModelError::setting(OLD_KEY, why()))?);
        }
        let theta = config.get(theta.0).cloned().unwrap_or(theta.1.into());
        let flat = [(NEW_KEY.to_owned(), own.into()), (THETA.to_owned(), theta)];
        Self::read(&Json::from_iter(flat), context, dim)?.of_whole_heads()
    }

    /// For a family whose class in transformers cannot leave a part of each head out.
    pub(super) fn of_whole_heads(self) -> Result<Self, ModelError> {
        if self.span() == self.dim { Ok(self) } else { Err(ModelError::setting(SHARE, self.share)) }
    }

    pub(super) fn long_after(&self) -> Option<usize> {
        self.scaling.long_after()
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

    pub(super) fn rotary(&self) -> Rotary {
        let (span, turning) = (self.span(), (self.dim as f64 * self.share) as usize / 2);
        let frequencies = [false, true].map(|is_long| {
            let frequency = |pair| self.scaling.frequency(self.theta, pair, span, is_long);
            (0..span / 2).map(|pair| if pair < turning { frequency(pair) } else { 0.0 }).collect()
        });
        Rotary { frequencies, gain: self.scaling.gain() as f32 }
    }

    /// How many numbers at the start of a head are paired.
    fn span(&self) -> usize {
        match self.scaling {
            Scaling::Proportional { .. } => self.dim,
            _ => (self.dim as f64 * self.share) as usize,
        }
    }
}

/// Which of the two layouts counts.
pub(super) fn key_in(config: &Json) -> &'static str {
    if given(config, OLD_KEY).is_some() { OLD_KEY } else { NEW_KEY }
}

fn given<'a>(config: &'a Json, key: &str) -> Option<&'a Value> {
    config.get(key).filter(|value| !value.is_null() && **value != json!({}))
}

/// Spells out the kind of scaling, and what that takes from the rest of the config.
fn complete(settings: &mut Json, config: &Json, context: usize) {
    let old_kind = settings.shift_remove("type").unwrap_or("default".into());
    let kind = settings.entry("rope_type").or_insert(old_kind).clone();
    if kind == "llama3" || kind == "yarn" || kind == "longrope" {
        let original = config.get(ORIGINAL_CONTEXT).or(settings.get(ORIGINAL_CONTEXT));
        settings.insert(ORIGINAL_CONTEXT.to_owned(), original.cloned().unwrap_or(context.into()));
    }
    let is_factor_open = match settings.get("factor") {
        None => kind == "longrope",
        Some(factor) => factor.is_null() && (kind == "yarn" || kind == "longrope"),
    };
    if is_factor_open {
        let factor = settings[ORIGINAL_CONTEXT].as_f64().map(|original| context as f64 / original);
        settings.insert("factor".to_owned(), factor.into());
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

pub(super) struct Rotary {
    /// For texts that are not long, and for those that are.
    frequencies: [Vec<f32>; 2],
    gain: f32,
}

impl Rotary {
    /// For each position, the cosines and then the sines of its rotation.
    pub(super) fn angles(&self, positions: &[usize], are_long: &[bool]) -> Rows {
        let row = |(&position, &is_long): (&usize, &bool)| {
            let frequencies = self.frequencies[usize::from(is_long)].iter();
            let angles = frequencies.map(move |frequency| position as f32 * frequency);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin)).map(|part| part * self.gain)
        };
        let numbers = positions.iter().zip(are_long).flat_map(row);
        Rows::new(2 * self.frequencies[0].len(), numbers.collect())
    }
}
