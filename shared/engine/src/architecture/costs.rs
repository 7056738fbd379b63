//! What a network takes to run: memory, arithmetic, and GPUs that can share it.

use tiltyard_domain::{artifact::Footprint, memory::REWARD_PASS_TOKENS, spec::Scheme};

use super::{Architecture, Dimensions, LM_HEAD, TensorSpec};
use crate::{cache::CacheLayout, checkpoint::Packing};

/// The most tokens in one pass of a generator: a piece of a prompt, and 128 candidates.
const GENERATOR_PASS_TOKENS: usize = 256;
/// Caches are budgeted in tokens, so a token must count for something even if no layer has keys.
const TOKEN_MIN_BYTES: usize = 64;
/// vLLM gives each GPU a part of these layers' inputs, and of the others' outputs.
const SPLIT_BY_INPUTS: [&str; 4] = [".o_proj.", ".out_proj.", ".down_proj.", ".w2."];

/// How many weights one token is multiplied with.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arithmetic {
    pub layers: u64,
    /// Only for a token that is generated.
    pub head: u64,
}

impl Architecture {
    /// Of an artifact.
    pub fn footprint(&self) -> Footprint {
        self.footprint_with(&self.cache_layout())
    }

    /// Of the artifact that this checkpoint would give.
    pub fn footprint_at(&self, scheme: Scheme) -> Footprint {
        let is_unrounded = scheme == Scheme::None && !self.is_foreign();
        self.footprint_with(&self.cache_layout().in_format_for(is_unrounded))
    }

    fn footprint_with(&self, layout: &CacheLayout) -> Footprint {
        /// How many times its widest layer a token's activations can take at once.
        const WIDTHS: usize = 8;
        let Dimensions { vocabulary, context, is_bidirectional, .. } = self.dimensions();
        let tensors = self.tensors().into_iter().filter(|it| !is_table(it));
        let activations = WIDTHS * tensors.flat_map(|tensor| tensor.shape).max().unwrap_or(0);
        let floats = match self.labels.is_empty() {
            true => GENERATOR_PASS_TOKENS * (activations + vocabulary),
            false if is_bidirectional => context.max(REWARD_PASS_TOKENS as usize) * activations,
            false => REWARD_PASS_TOKENS as usize * activations,
        };
        // Far more than any budget, and still safe to add to.
        let floats = floats + self.blueprint.bias_floats().min(1 << 50);
        Footprint {
            token_bytes: layout.token_bytes().max(TOKEN_MIN_BYTES) as u64,
            state_bytes: layout.state_bytes() as u64,
            pass_bytes: (floats * size_of::<f32>()) as u64,
            context: context.try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn arithmetic(&self) -> Arithmetic {
        let (tables, layers): (Vec<_>, Vec<_>) = self.tensors().into_iter().partition(is_table);
        let used = |spec: &TensorSpec| (spec.numbers() as f64 * spec.share_of_tokens) as u64;
        let head = tables.first().filter(|_| self.labels.is_empty());
        Arithmetic { layers: layers.iter().map(used).sum(), head: head.map_or(0, used) }
    }

    /// With groups that so many GPUs can split. `None` if every weight stays a float.
    pub fn packing(&self, scheme: Scheme, gpus: usize) -> Option<Packing> {
        let packed = Vec::from_iter(self.tensors().into_iter().filter(|spec| spec.is_packed));
        let inputs = packed.iter().map(|spec| spec.shape[1] / parts_of_inputs(spec, gpus));
        Packing::choose(scheme, inputs).filter(|_| !packed.is_empty())
    }

    /// Whether vLLM can spread it over so many GPUs, at no great cost in accuracy.
    pub fn splits_over(&self, gpus: usize, scheme: Scheme) -> bool {
        let heads = self.dimensions().heads;
        let has_groups = |gpus| self.packing(scheme, gpus).is_some_and(Packing::has_groups);
        let divides = |spec: &TensorSpec| spec.shape[1].is_multiple_of(parts_of_inputs(spec, gpus));
        heads.queries.is_multiple_of(gpus)
            && (heads.keys.is_multiple_of(gpus) || gpus.is_multiple_of(heads.keys))
            && self.tensors().iter().filter(|spec| spec.is_packed).all(divides)
            && (scheme != Scheme::Int4 || has_groups(gpus) == has_groups(1))
    }
}

fn is_table(spec: &TensorSpec) -> bool {
    ["embed", "wte", "wpe", LM_HEAD].iter().any(|part| spec.name.contains(part))
}

fn parts_of_inputs(spec: &TensorSpec, gpus: usize) -> usize {
    if SPLIT_BY_INPUTS.iter().any(|part| spec.name.contains(part)) { gpus } else { 1 }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tiltyard_domain::artifact::Role;

    use super::*;

    fn generator(config: &Value) -> Architecture {
        Architecture::recognize(config.as_object().unwrap(), Role::Generator).unwrap()
    }

    #[test]
    fn the_groups_of_a_model_with_awkward_layers_shrink_until_the_gpus_can_split_them() {
        let qwen_72b = generator(&json!({
            "model_type": "qwen2", "hidden_size": 8192, "intermediate_size": 29_568,
            "num_attention_heads": 64, "num_key_value_heads": 8,
        }));
        let group = |gpus| qwen_72b.packing(Scheme::Int8, gpus).unwrap().layout(29_568).group;
        assert_eq!([1, 2, 4, 8].map(group), [128, 64, 32, 29_568]);
        let splits = |scheme| [2, 4, 8].map(|gpus| qwen_72b.splits_over(gpus, scheme));
        assert_eq!([Scheme::Int8, Scheme::Int4].map(splits), [[true; 3], [true, true, false]]);
    }

    #[test]
    fn debertas_biases_count_with_the_square_of_its_context() {
        let config = json!({
            "model_type": "deberta-v2", "relative_attention": true, "max_position_embeddings": 8192,
        });
        let model = Architecture::recognize(config.as_object().unwrap(), Role::Reward).unwrap();
        assert!(model.footprint().pass_bytes > 2 * 24 * 8192 * 8192 * 4);
    }

    #[test]
    fn what_vllm_needs_whole_is_not_taken_apart_for_it() {
        let is_foreign = |model_type: &str, quantization: Value| {
            let config = json!({
                "model_type": model_type, "architectures": ["AnyForConditionalGeneration"],
                "text_config": {"hidden_size": 64, "num_hidden_layers": 6},
                "quantization_config": quantization,
            });
            let mut config = config.as_object().unwrap().clone();
            Architecture::admit_for_vllm(&mut config, Role::Generator).unwrap().is_foreign()
        };
        assert!(!is_foreign("gemma3", Value::Null));
        assert!(is_foreign("gemma3", json!({"quant_method": "fp8"})));
        assert!(is_foreign("gemma4_unified", Value::Null));
    }

    #[test]
    fn only_an_unrounded_model_takes_four_bytes_for_each_number_of_its_cache() {
        let (checkpoint, numbers) =
            (generator(&json!({"model_type": "mistral"})), 32 * 2 * 8 * 128);
        let planned =
            [Scheme::Int8, Scheme::Int4, Scheme::None].map(|it| checkpoint.footprint_at(it));
        assert_eq!(planned.map(|it| it.token_bytes / numbers), [2, 2, 4]);
        let unrounded = generator(&json!({"model_type": "mistral", "tiltyard_unrounded": true}));
        assert_eq!([checkpoint.footprint(), unrounded.footprint()], [planned[0], planned[2]]);
    }

    #[test]
    fn gpus_must_divide_the_heads() {
        let config = json!({"model_type": "llama", "hidden_size": 576, "num_attention_heads": 9});
        assert!(!generator(&config).splits_over(2, Scheme::None));
    }

    #[test]
    fn a_token_meets_only_the_experts_that_it_is_routed_to() {
        let mixtral = generator(&json!({"model_type": "mixtral"}));
        let Arithmetic { layers, head } = mixtral.arithmetic();
        assert_eq!((mixtral.parameters() / 100_000_000, layers / 100_000_000), (467, 126));
        assert_eq!(head, 32_000 * 4096);
    }
}
