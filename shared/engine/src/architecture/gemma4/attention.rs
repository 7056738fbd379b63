//! How Gemma 4's layers of full attention differ from its sliding ones, and which share their keys.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::Heads;

use crate::{
    ModelError,
    architecture::{
        config::{Size, flag, invalid, parse, require, with_defaults},
        decoder::{Decoder, Keys, checked},
        rope::{self, ByType, Rope},
    },
    checkpoint::Json,
};

#[derive(Deserialize)]
struct Config {
    global_head_dim: Size,
    num_global_key_value_heads: Option<Size>,
    /// transformers saves the two above as this, by the number of the layer.
    per_layer_config: Option<BTreeMap<String, Overrides>>,
    num_kv_shared_layers: usize,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    head_dim: Option<Size>,
    num_key_value_heads: Option<Size>,
}

/// Returns the first layer that has no keys of its own.
pub(super) fn adapt(decoder: &mut Decoder, json: &Json) -> Result<usize, ModelError> {
    let json = &with_defaults(json, json!({"global_head_dim": 512, "num_kv_shared_layers": 0}));
    let (config, keys_are_values): (Config, _) = (parse(json)?, flag(json, "attention_k_eq_v")?);
    let mut marks = decoder.slide(json, |layer| !(layer + 1).is_multiple_of(6))?;
    // transformers gives the last layer full attention, whatever is stated.
    marks[decoder.layers.len() - 1] = false;
    let first_to_borrow = marks.len().saturating_sub(config.num_kv_shared_layers);

    // Of the layers of full attention, and of the sliding ones.
    let (usual, mut by_type) = (decoder.dimensions.heads, [None; 2]);
    for (index, (attention, &slides)) in decoder.attention().zip(&marks).enumerate() {
        let own = match (json.contains_key("per_layer_config"), slides) {
            (true, _) => config.stated_for(index),
            (false, true) => Overrides::default(),
            (false, false) => Overrides {
                head_dim: Some(config.global_head_dim),
                num_key_value_heads: config.num_global_key_value_heads.filter(|_| keys_are_values),
            },
        };
        let keys = own.num_key_value_heads.map_or(usual.keys, |size| size.0);
        let dim = own.head_dim.map_or(usual.dim, |size| size.0);
        if *by_type[usize::from(slides)].get_or_insert((keys, dim)) != (keys, dim) {
            return Err(invalid("per_layer_config must give all layers of a type the same heads"));
        }
        attention.heads = checked(Heads { keys, dim, ..usual })?;
        attention.window = attention.window.filter(|_| slides);
        (attention.rope, attention.scale, attention.has_value_norm) =
            (Some(slides.into()), 1.0, true);
        if index >= first_to_borrow {
            let owner = marks[..first_to_borrow].iter().rposition(|&other| other == slides);
            let none = || invalid("num_kv_shared_layers leaves a type of layer with no keys");
            attention.keys = Keys::OfLayer(owner.ok_or_else(none)?);
        } else if keys_are_values && !slides {
            attention.keys = Keys::AlsoValues;
        }
    }
    let dims = by_type.map(|heads| heads.map_or(usual.dim, |(_, dim)| dim));
    decoder.ropes = ropes(json, decoder.dimensions.context, dims)?;
    Ok(first_to_borrow)
}

impl Config {
    fn stated_for(&self, layer: usize) -> Overrides {
        let mut all = self.per_layer_config.iter().flatten();
        all.find(|(number, _)| number.parse() == Ok(layer)).map(|(_, own)| *own).unwrap_or_default()
    }
}

/// Its class reads nothing of the older layout.
fn ropes(config: &Json, context: usize, dims: [usize; 2]) -> Result<Vec<Rope>, ModelError> {
    require(config, rope::OLD_KEY, &[])?;
    let stated = config.get(rope::NEW_KEY).filter(|stated| !stated.is_null()).cloned();
    let usual =
        json!({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}});
    let config = &Json::from_iter([(rope::NEW_KEY.to_owned(), stated.unwrap_or(usual))]);
    let read = |((is_sliding, theta), dim)| {
        let by_type = ByType { is_sliding, theta: ("rope_theta", theta), is_scaled: false };
        Rope::by_type(config, by_type, context, dim)
    };
    [(false, 1e6), (true, 1e4)].into_iter().zip(dims).map(read).collect()
}
