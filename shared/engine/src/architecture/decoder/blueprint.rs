//! A whole decoder's tensors and caches, and how it is loaded.

use rayon::prelude::*;

use super::{
    AttentionSpec, Decoder, Keys, MixerSpec,
    network::{Output, Transformer},
};
use crate::{
    ModelError,
    architecture::{
        Blueprint, Dimensions, EMBEDDING, Head, LM_HEAD, Network, TensorSpec, parts::DenseSpec,
        rope::Rope,
    },
    cache::{AttentionSlot, CacheLayout},
    checkpoint::{Json, Table, Weights},
};

const FINAL_NORM: &str = "model.norm";

impl Decoder {
    fn table(&self) -> [usize; 2] {
        [self.dimensions.vocabulary, self.norm.width]
    }

    fn score(&self, labels: usize) -> DenseSpec {
        DenseSpec::score(labels, self.norm.width)
    }

    /// Also gives each layer's slot.
    fn slots(&self) -> (CacheLayout, Vec<usize>) {
        let long_after = self.ropes.iter().find_map(Rope::long_after);
        let (mut layout, mut slots) =
            (CacheLayout { long_after, ..Default::default() }, Vec::new());
        for layer in &self.layers {
            slots.push(match layer.mixer {
                MixerSpec::Attention(AttentionSpec { keys: Keys::OfLayer(owner), .. }) => {
                    slots[owner]
                }
                MixerSpec::Attention(AttentionSpec { heads, window, .. }) => {
                    layout.attention.push(AttentionSlot { heads, window });
                    layout.attention.len() - 1
                }
                MixerSpec::DeltaNet(spec) => {
                    layout.recurrent.push(spec.heads);
                    layout.recurrent.len() - 1
                }
            });
        }
        (layout, slots)
    }

    fn load_output(&self, weights: &Weights, embedding: &Table) -> Result<Output, ModelError> {
        Ok(match self.head {
            Head::Tokens => {
                let own = (!self.is_tied).then(|| weights.table(LM_HEAD, self.table()));
                let lm_head = weights.linear(own.transpose()?.as_ref().unwrap_or(embedding));
                Output::Tokens { lm_head, cap: self.logit_cap }
            }
            Head::Labels(labels) => Output::Labels(self.score(labels).load(weights)?),
            Head::States => Output::States,
        })
    }
}

/// What the names of a layer's tensors start with.
fn prefix(index: usize) -> String {
    format!("model.layers.{index}")
}

impl Blueprint for Decoder {
    fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    fn cache_layout(&self) -> CacheLayout {
        self.slots().0
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let table = TensorSpec::float(EMBEDDING, &self.table());
        let mut tensors = vec![
            if self.is_tied { table.or_in(LM_HEAD, &self.table(), 0) } else { table },
            self.norm.tensor(FINAL_NORM),
        ];
        match self.head {
            Head::States => {}
            Head::Tokens if self.is_tied => {}
            Head::Tokens => tensors.push(TensorSpec::float(LM_HEAD, &self.table())),
            Head::Labels(labels) => tensors.extend(self.score(labels).tensors()),
        }
        tensors.extend(self.layer_inputs.iter().flat_map(|inputs| inputs.tensors()));
        for (index, layer) in self.layers.iter().enumerate() {
            tensors.extend(layer.tensors(self, &prefix(index)));
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let embed_tokens = weights.table(EMBEDDING, self.table())?;
        let layers = self.layers.par_iter().zip(self.slots().1).enumerate();
        let layers = layers.map(|(index, (it, slot))| it.load(self, weights, &prefix(index), slot));
        let last_to_remember = self.layers.iter().rposition(|layer| !layer.mixer.is_borrowing());
        Ok(Box::new(Transformer {
            output: self.load_output(weights, &embed_tokens)?,
            embed_tokens,
            embedding_scale: self.embedding_scale,
            layer_inputs: self.layer_inputs.map(|inputs| inputs.load(weights)).transpose()?,
            rotaries: self.ropes.iter().map(Rope::rotary).collect(),
            layers: layers.collect::<Result<_, _>>()?,
            last_to_remember: last_to_remember.unwrap_or(0),
            norm: self.norm.load(weights, FINAL_NORM)?,
        }))
    }

    fn unpacked(&self) -> Vec<&'static str> {
        let mut all = vec![if self.head == Head::Tokens { "lm_head" } else { "score" }];
        for pattern in self.layers.iter().flat_map(|layer| layer.unpacked()) {
            if !all.contains(&pattern) {
                all.push(pattern);
            }
        }
        all
    }

    fn spare(&self) -> Vec<String> {
        let borrowing = self.layers.iter().enumerate().filter(|(_, it)| it.mixer.is_borrowing());
        let parts = |index| ["k_", "v_"].map(|part| format!(".layers.{index}.self_attn.{part}"));
        borrowing.flat_map(|(index, _)| parts(index)).collect()
    }

    /// A rotation for each type of layer stays as it was written: its two layouts do not mix.
    fn export(&self, config: &mut Json) {
        if let [rope] = &self.ropes[..] {
            rope.export(config);
        }
        // vLLM reads this only under the name that Mistral's own format has for it.
        if let Some(MixerSpec::Attention(first)) = self.layers.first().map(|layer| &layer.mixer)
            && let Some(sharpening) = first.sharpening
        {
            let (beta, period) = (sharpening.rate, sharpening.period);
            let scaling =
                serde_json::json!({"beta": beta, "original_max_position_embeddings": period});
            config.insert("llama_4_scaling".to_owned(), scaling);
        }
    }
}
