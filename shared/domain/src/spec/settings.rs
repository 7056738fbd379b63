//! The settings that a model is served with: those of its spec, and defaults that suit the model.

use super::{GenerationParams, GivenParams, Spec};
use crate::prompt::{Formatter, FormatterChoice};

pub const DEFAULT_INPUT_TOKENS: u32 = 8192;
const DEFAULT_OUTPUT_TOKENS: u32 = 512;
/// With room for thoughts, without whose end there is no answer at all.
const DEFAULT_THINKING_TOKENS: u32 = 4096;
/// With a reward model. Likelihood alone prefers a short dodge to an answer, so without one it is 1.
const DEFAULT_BEST_OF: u32 = 4;
/// A reply of up to this many tokens keeps all of its room, however small the context.
const SHORT_REPLY_TOKENS: u32 = 128;

/// What the defaults depend on.
#[derive(Debug, Clone, Copy)]
pub struct ModelTraits {
    /// The most tokens that it can read and write together.
    pub context: u32,
    pub has_chat_template: bool,
}

impl ModelTraits {
    /// Stands in for a model that has not been read yet.
    pub const ASSUMED: Self = Self { context: u32::MAX, has_chat_template: true };
}

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub formatter: Formatter,
    pub reward_formatter: Formatter,
    pub generation: GenerationParams,
}

/// Those of a bare spec, for a model with a chat template and a large context.
impl Default for GenerationParams {
    fn default() -> Self {
        GivenParams::default().settled(Vec::new(), [DEFAULT_INPUT_TOKENS, 1, DEFAULT_OUTPUT_TOKENS])
    }
}

impl Spec {
    /// Fills in what the spec leaves open, and lowers sizes that are beyond the model's context.
    pub fn settle(&self, model: ModelTraits, reward: Option<ModelTraits>) -> Settings {
        let (given, context) = (&self.generation, model.context);
        let formatter = self.formatter.settle(model.has_chat_template);
        let line_break = formatter.has_one_line_turns().then(|| "\n".to_owned());
        let stops = given.stopping_words.clone().unwrap_or_else(|| Vec::from_iter(line_break));
        let usual = if given.thinks() { DEFAULT_THINKING_TOKENS } else { DEFAULT_OUTPUT_TOKENS };
        let output = given.max_output_tokens.unwrap_or(usual.min(context / 2));
        let input = (given.max_input_tokens)
            .unwrap_or(DEFAULT_INPUT_TOKENS.min(room_for_prompt(context, output)));
        let best_of = given.best_of.unwrap_or(if reward.is_some() { DEFAULT_BEST_OF } else { 1 });
        Settings {
            formatter,
            reward_formatter: (self.reward_formatter)
                .settle(reward.is_some_and(|reward| reward.has_chat_template)),
            generation: given.settled(stops, [input.min(context), best_of, output.min(context)]),
        }
    }

    /// The settings before the models are read. They are exact for a spec that leaves nothing open.
    pub fn assumed_settings(&self) -> Settings {
        self.settle(ModelTraits::ASSUMED, self.reward.as_ref().map(|_| ModelTraits::ASSUMED))
    }

    /// The spec that states all of these settings. An endpoint settles all but its ranking itself.
    pub fn with_settings(&self, settings: &Settings) -> Self {
        let reward_formatter = FormatterChoice::Given(settings.reward_formatter.clone());
        if self.kind.checkpoint().is_none() {
            let best_of = Some(settings.generation.best_of);
            let generation = GivenParams { best_of, ..self.generation.clone() };
            return Self { reward_formatter, generation, ..self.clone() };
        }
        Self {
            formatter: FormatterChoice::Given(settings.formatter.clone()),
            reward_formatter,
            generation: (&settings.generation).into(),
            ..self.clone()
        }
    }
}

/// What a context leaves for the prompt. A longer reply than half of it gets what the prompt leaves.
pub fn room_for_prompt(context: u32, reply_tokens: u32) -> u32 {
    context.saturating_sub(reply_tokens.min(SHORT_REPLY_TOKENS.max(context / 2)))
}
