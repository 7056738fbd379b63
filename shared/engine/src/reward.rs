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

    /// Prepares to score the context with each candidate appended.
    pub fn begin(&self, context: &str, candidates: &[&str]) -> Result<Ranking<'_>, ModelError> {
        // Each text is tokenized whole, as it would be alone, since tokens can span the seam.
        let texts =
            candidates.par_iter().map(|candidate| self.tokens(&format!("{context}{candidate}")));
        let texts: Vec<_> = texts.collect::<Result<_, _>>()?;
        let shared_len = texts
            .iter()
            .map(|text| common_prefix(&texts[0], text).min(text.len() - 1))
            .min()
            .unwrap_or(0);
        Ok(Ranking {
            model: &self.0,
            texts,
            shared_len,
            shared: Cache::new(self.0.dimensions, shared_len),
            scores: Vec::new(),
        })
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

/// The scoring of one request's candidates, a pass at a time.
pub struct Ranking<'a> {
    model: &'a Model,
    texts: Vec<Vec<u32>>,
    /// How many tokens all the texts start with.
    shared_len: usize,
    shared: Cache,
    scores: Vec<f32>,
}

impl Ranking<'_> {
    /// After the last pass, returns each candidate's score: logit 1 of two, or the only logit.
    pub fn advance(&mut self) -> Option<Vec<f32>> {
        let Self { model, shared_len, .. } = *self;
        if self.shared.len() < shared_len {
            let tokens = &self.texts[0][..shared_len];
            model.forward(&mut [Run { shared: None, own: &mut self.shared, tokens, wanted: 0 }]);
            return None;
        }
        let ends: Vec<_> = self.texts[self.scores.len()..]
            .iter()
            .take(CANDIDATES_PER_PASS)
            .map(|text| &text[shared_len..])
            .collect();
        let mut caches: Vec<_> =
            ends.iter().map(|end| Cache::new(model.dimensions, end.len())).collect();
        let mut runs: Vec<_> = (ends.into_iter().zip(&mut caches))
            .map(|(tokens, own)| Run { shared: Some(&self.shared), own, tokens, wanted: 1 })
            .collect();
        self.scores.extend(model.forward(&mut runs).iter().filter_map(|logits| logits.last()));
        (self.scores.len() == self.texts.len()).then(|| self.scores.clone())
    }
}
