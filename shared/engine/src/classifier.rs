//! Labels texts, or pairs of texts.

use std::path::Path;

use rayon::prelude::*;
use tiltyard_domain::{
    artifact::Role,
    memory::{REWARD_PASS_TEXTS, REWARD_PASS_TOKENS},
    prompt::Text,
};
use tiltyard_kernels::Cpu;

use crate::{
    Model, ModelError, Tokenizer,
    architecture::Architecture,
    batch::Run,
    cache::{Cache, round_to_blocks},
    checkpoint::{CONFIG_FILE, Json, TOKENIZER_FILE, read_json, read_small},
    framing::{Framing, Input, Keep},
};

/// The artifact of any supported `...ForSequenceClassification` model.
///
/// Its texts count as typed by a user: one that spells a control token is read as plain text.
pub struct Classifier {
    pub(crate) model: Model,
    pub(crate) architecture: Architecture,
    framing: Framing,
    /// How many tokens the tokenizer puts before a text, which the framing puts there again.
    opening: usize,
}

impl Classifier {
    pub fn load(folder: &Path, cpu: Cpu) -> Result<Self, ModelError> {
        let config = read_json(folder, CONFIG_FILE)?;
        Self::assemble(folder, &config, Architecture::recognize(&config, Role::Reward)?, cpu)
    }

    pub(crate) fn assemble(
        folder: &Path,
        config: &Json,
        architecture: Architecture,
        cpu: Cpu,
    ) -> Result<Self, ModelError> {
        let model = Model::assemble(folder, config, &architecture, cpu)?;
        let framing = Framing::from_bytes(&read_small(folder, TOKENIZER_FILE)?)?;
        Ok(Self { opening: model.tokenizer.encode("")?.len(), model, architecture, framing })
    }

    /// From `id2label`, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.architecture.labels
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.model.tokenizer
    }

    /// Every label's logit, for each text. A text that is too long loses its end.
    pub fn classify(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let encode = |text: &&str| self.input(&Text::typed(text), None, Keep::Start);
        Ok(self.logits(&texts.par_iter().map(encode).collect::<Result<Vec<_>, _>>()?))
    }

    /// Every label's logit, for each pair. Of a pair that is too long, the longer text is cut first.
    pub fn classify_pairs(&self, pairs: &[(&str, &str)]) -> Result<Vec<Vec<f32>>, ModelError> {
        let encode = |&(first, second): &(&str, &str)| {
            self.input(&Text::typed(first), Some(&Text::typed(second)), Keep::Start)
        };
        Ok(self.logits(&pairs.par_iter().map(encode).collect::<Result<Vec<_>, _>>()?))
    }

    /// The result is never empty, and fits the model.
    pub(crate) fn input(
        &self,
        first: &Text,
        second: Option<&Text>,
        keep: Keep,
    ) -> Result<Input, ModelError> {
        let (first, second) =
            (self.content(first)?, second.map(|text| self.content(text)).transpose()?);
        let context = self.model.dimensions.context;
        self.complete(self.framing.frame(&first, second.as_deref(), keep, context)?)
    }

    /// The same for what a chat template wrote, which gets no tokens but its own.
    pub(crate) fn unframed_input(&self, text: &Text) -> Result<Input, ModelError> {
        let mut tokens = self.tokenizer().encode_bare(text)?;
        tokens.drain(..tokens.len().saturating_sub(self.model.dimensions.context));
        self.complete(Input { tokens, types: Vec::new() })
    }

    fn complete(&self, mut input: Input) -> Result<Input, ModelError> {
        let Model { dimensions, pad_token, .. } = self.model;
        let is_known = |token: &u32| (*token as usize) < dimensions.vocabulary;
        if !input.tokens.iter().all(is_known) {
            return Err(ModelError::malformed(
                TOKENIZER_FILE,
                "it adds a token that has no embedding",
            ));
        }
        // As in transformers, a head that reads the last token reads the last that is not padding.
        while !dimensions.is_bidirectional
            && input.tokens.len() > 1
            && input.tokens.last() == pad_token.as_ref()
        {
            input.tokens.pop();
        }
        if input.tokens.is_empty() {
            input.tokens.push(pad_token.filter(is_known).unwrap_or(0));
        }
        input.types.resize(input.tokens.len(), 0);
        Ok(input)
    }

    /// Without the tokens that the framing adds.
    fn content(&self, text: &Text) -> Result<Vec<u32>, ModelError> {
        Ok(self.tokenizer().encode_text(text)?.split_off(self.opening))
    }

    fn logits(&self, inputs: &[Input]) -> Vec<Vec<f32>> {
        let mut logits = Vec::new();
        while logits.len() < inputs.len() {
            logits.extend(self.pass(None, &inputs[logits.len()..]));
        }
        logits
    }

    /// The logits of as many of the first `inputs` as go into one pass, which is at least one.
    /// If there is a `shared` cache, their first tokens are already in it.
    pub(crate) fn pass(&self, shared: Option<&Cache>, inputs: &[Input]) -> Vec<Vec<f32>> {
        let (start, limit) = (shared.map_or(0, Cache::len), REWARD_PASS_TOKENS as usize);
        let totals = inputs.iter().take(REWARD_PASS_TEXTS as usize).scan(0, |total, input| {
            *total += round_to_blocks(input.tokens.len() - start);
            Some(*total)
        });
        let inputs = &inputs[..totals.take_while(|&total| total <= limit).count().max(1)];
        let mut caches = Vec::from_iter(inputs.iter().map(|it| self.model.cache(it.tokens.len())));
        let mut runs = Vec::new();
        for (input, own) in inputs.iter().zip(&mut caches) {
            let mut tokens = &input.tokens[start..];
            // A long text is read in pieces, which bounds the memory of its activations.
            while tokens.len() > limit && !self.model.dimensions.is_bidirectional {
                self.model.forward(&mut [Run { shared, own, tokens: &tokens[..limit], wanted: 0 }]);
                tokens = &tokens[limit..];
            }
            runs.push(Run { shared, own, tokens, wanted: 1 });
        }
        let types: Vec<_> =
            inputs.iter().flat_map(|input| &input.types[start..]).copied().collect();
        self.model.forward_pairs(&mut runs, &types).iter().map(<[f32]>::to_vec).collect()
    }
}
