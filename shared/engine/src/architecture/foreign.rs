//! A generator that only vLLM can run. Its sizes are all that is read of it.

use serde_json::Value;
use tiltyard_kernels::Heads;

use super::{
    Architecture, Blueprint, Dimensions, Network, TensorSpec,
    config::{SIZE_MAX, invalid},
    name_in, unsupported,
};
use crate::{
    ModelError,
    checkpoint::{Json, Weights},
};

const WRITERS: [&str; 3] = ["CausalLM", "LMHead", "ConditionalGeneration"];
/// For a config that leaves these to its class. vLLM does not start with a context that is too long.
const DEFAULT_CONTEXT: usize = 8192;
const DEFAULT_HEADS: usize = 8;

struct Foreign {
    name: String,
    dimensions: Dimensions,
}

impl Architecture {
    /// `None` unless the config names a class that writes text from left to right.
    pub(super) fn foreign(config: &Json) -> Option<Result<Self, ModelError>> {
        let name = name_in(config).filter(|name| WRITERS.iter().any(|it| name.contains(it)))?;
        let model_type = config.get("model_type")?.as_str()?;
        if config.get("is_encoder_decoder").is_some_and(|flag| flag == true) {
            return None;
        }
        let text = config.get("text_config").and_then(Value::as_object).unwrap_or(config);
        Some(dimensions(text).map(|dimensions| Self {
            name: name.to_owned(),
            model_type: model_type.to_owned(),
            labels: Vec::new(),
            saved_as: None,
            wrapper: None,
            is_unrounded: false,
            blueprint: Box::new(Foreign { name: name.to_owned(), dimensions }),
        }))
    }
}

fn dimensions(config: &Json) -> Result<Dimensions, ModelError> {
    let size = |names: &[&str]| {
        let mut sizes = names.iter().filter_map(|name| config.get(*name)?.as_u64());
        sizes.next().map(|size| size as usize).filter(|size| (1..=SIZE_MAX).contains(size))
    };
    let stated = |names: &[&str]| {
        size(names).ok_or_else(|| invalid(format_args!("it has no usable {}", names[0])))
    };
    let hidden = stated(&["hidden_size", "n_embd", "d_model"])?;
    let layers = stated(&["num_hidden_layers", "n_layer", "num_layers", "n_layers"])?;
    let queries = size(&["num_attention_heads", "n_head", "n_heads"]).unwrap_or(DEFAULT_HEADS);
    let keys = size(&["num_key_value_heads"]).unwrap_or(queries);
    let dim = size(&["head_dim"]).unwrap_or(hidden.div_ceil(queries));
    if layers.saturating_mul(keys * dim) > SIZE_MAX {
        return Err(invalid("its layers and heads are far larger than any model's"));
    }
    let contexts = ["max_position_embeddings", "n_positions", "max_seq_len", "seq_length"];
    Ok(Dimensions {
        vocabulary: size(&["vocab_size"]).unwrap_or(SIZE_MAX),
        context: size(&contexts).unwrap_or(DEFAULT_CONTEXT),
        layers,
        heads: Heads { queries, keys, dim },
        is_bidirectional: false,
    })
}

impl Blueprint for Foreign {
    fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        Vec::new()
    }

    fn load(&self, _: &Weights) -> Result<Box<dyn Network>, ModelError> {
        Err(unsupported(self.name.clone(), tiltyard_domain::artifact::Role::Generator))
    }
}
