//! Scores candidates that all continue one context, which is read only once.

use std::path::Path;

use rayon::prelude::*;
use tiltyard_domain::artifact::Role;
use tiltyard_kernels::Cpu;

use crate::{
    Model, ModelError, Tokenizer,
    batch::{Cache, Run},
    generate::common_prefix,
};

/// Enough rows to be bound by arithmetic, and few enough for their caches to stay small.
const CANDIDATES_PER_PASS: usize = 4;

pub struct RewardModel(Model);

impl RewardModel {
    pub fn load(folder: &Path, cpu: Cpu) -> Result<Self, ModelError> {
        Model::load(folder, Role::Reward, cpu).map(Self)
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// For each candidate, the score of the context with that candidate appended: logit 1 of two,
    /// or the only logit.
    pub fn score(&self, context: &str, candidates: &[&str]) -> Result<Vec<f32>, ModelError> {
        // Each text is tokenized whole, as it would be alone, since tokens can span the seam.
        let texts =
            candidates.par_iter().map(|candidate| self.tokens(&format!("{context}{candidate}")));
        let texts: Vec<_> = texts.collect::<Result<_, _>>()?;
        let Some(first) = texts.first() else { return Ok(Vec::new()) };
        let shared_len = texts
            .iter()
            .map(|text| common_prefix(first, text).min(text.len() - 1))
            .min()
            .unwrap_or(0);

        let model = &self.0;
        let mut shared = Cache::new(model.dimensions, shared_len);
        model.forward(&mut [Run {
            shared: None,
            own: &mut shared,
            tokens: &first[..shared_len],
            wanted: 0,
        }]);
        let mut scores = Vec::new();
        for texts in texts.chunks(CANDIDATES_PER_PASS) {
            let mut caches: Vec<_> = texts
                .iter()
                .map(|text| Cache::new(model.dimensions, text.len() - shared_len))
                .collect();
            let mut runs: Vec<_> = (texts.iter().zip(&mut caches))
                .map(|(text, own)| Run {
                    shared: Some(&shared),
                    own,
                    tokens: &text[shared_len..],
                    wanted: 1,
                })
                .collect();
            scores.extend(model.forward(&mut runs).iter().filter_map(|logits| logits.last()));
        }
        Ok(scores)
    }

    /// Never empty. As in transformers, the head reads the last token that is not padding.
    fn tokens(&self, text: &str) -> Result<Vec<u32>, ModelError> {
        let Model { tokenizer, dimensions, pad_token, .. } = &self.0;
        let mut tokens = tokenizer.encode(text)?;
        // A token that was added without a row of its own means nothing to the model.
        tokens.retain(|&token| (token as usize) < dimensions.vocabulary);
        while tokens.len() > 1 && tokens.last() == pad_token.as_ref() {
            tokens.pop();
        }
        tokens.drain(..tokens.len().saturating_sub(dimensions.context));
        if tokens.is_empty() {
            tokens
                .push(pad_token.filter(|&pad| (pad as usize) < dimensions.vocabulary).unwrap_or(0));
        }
        Ok(tokens)
    }
}
