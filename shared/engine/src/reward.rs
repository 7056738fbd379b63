//! Scores candidates that all continue one context, which is read only once if the model allows.

use std::path::Path;

use rayon::prelude::*;
use tiltyard_domain::prompt::Text;
use tiltyard_kernels::Cpu;

use crate::{
    Classifier, ModelError, Tokenizer,
    batch::{Cache, Run},
    classifier::TEXTS_PER_PASS,
    framing::{Input, Keep},
    generate::common_prefix,
};

pub struct RewardModel(Classifier);

impl RewardModel {
    pub fn load(folder: &Path, cpu: Cpu) -> Result<Self, ModelError> {
        let classifier = Classifier::load(folder, cpu)?;
        classifier.architecture.check_is_reward()?;
        Ok(Self(classifier))
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        self.0.tokenizer()
    }

    /// Prepares to score the context with each candidate, in which no control token is read.
    pub fn begin(&self, context: &Text, candidates: &[&str]) -> Result<Ranking<'_>, ModelError> {
        let dimensions = self.0.model.dimensions;
        let inputs = candidates.par_iter().map(|candidate| self.input(context, candidate));
        let inputs: Vec<_> = inputs.collect::<Result<_, _>>()?;
        let in_common = |Input { tokens, .. }: &Input| {
            common_prefix(&inputs[0].tokens, tokens).min(tokens.len() - 1)
        };
        let shared_len = inputs
            .iter()
            .map(in_common)
            .min()
            .filter(|_| !dimensions.is_bidirectional)
            .unwrap_or(0);
        Ok(Ranking {
            classifier: &self.0,
            inputs,
            shared_len,
            shared: Cache::new(dimensions, shared_len),
            scores: Vec::new(),
        })
    }

    /// A cross-encoder reads the two as a pair. Any other model reads them as one text, which is
    /// tokenized whole, since tokens can span the seam.
    fn input(&self, context: &Text, candidate: &str) -> Result<Input, ModelError> {
        if self.0.model.dimensions.is_bidirectional {
            self.0.input(context, Some(&Text::typed(candidate)), Keep::End)
        } else {
            self.0.input(&context.followed_by(candidate), None, Keep::End)
        }
    }
}

/// The scoring of one request's candidates, a pass at a time.
pub struct Ranking<'a> {
    classifier: &'a Classifier,
    inputs: Vec<Input>,
    /// How many tokens at the start of the inputs are read once for all of them.
    shared_len: usize,
    shared: Cache,
    scores: Vec<f32>,
}

impl Ranking<'_> {
    /// Makes every pass that is left.
    pub fn finish(mut self) -> Vec<f32> {
        loop {
            if let Some(scores) = self.advance() {
                return scores;
            }
        }
    }

    /// After the last pass, returns each candidate's score: logit 1 of two, or the only logit.
    pub fn advance(&mut self) -> Option<Vec<f32>> {
        if self.shared.len() < self.shared_len {
            let tokens = &self.inputs[0].tokens[..self.shared_len];
            let run = Run { shared: None, own: &mut self.shared, tokens, wanted: 0 };
            self.classifier.model.forward(&mut [run]);
            return None;
        }
        if let Some(inputs) = self.inputs[self.scores.len()..].chunks(TEXTS_PER_PASS).next() {
            let logits = self.classifier.pass(Some(&self.shared), inputs);
            self.scores.extend(logits.iter().filter_map(|logits| logits.last()));
        }
        (self.scores.len() == self.inputs.len()).then(|| self.scores.clone())
    }
}
