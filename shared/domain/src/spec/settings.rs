//! The settings that a model is served with: those of its spec, and defaults that suit the model.

use super::{GenerationParams, GivenParams, Spec};
use crate::prompt::{Formatter, FormatterChoice};

pub const DEFAULT_INPUT_TOKENS: u32 = 8192;
const DEFAULT_OUTPUT_TOKENS: u32 = 512;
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
        GivenParams::default().with(Vec::new(), [DEFAULT_INPUT_TOKENS, 1, DEFAULT_OUTPUT_TOKENS])
    }
}

impl Spec {
    /// Fills in what the spec leaves open, and lowers sizes that are beyond the model's context.
    pub fn settle(&self, model: ModelTraits, reward: Option<ModelTraits>) -> Settings {
        let (given, context) = (&self.generation, model.context);
        let formatter = self.formatter.settle(model.has_chat_template);
        let line_break = formatter.has_one_line_turns().then(|| "\n".to_owned());
        let stops = given.stopping_words.clone().unwrap_or_else(|| Vec::from_iter(line_break));
        let output = given.max_output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS.min(context / 2));
        let input = (given.max_input_tokens)
            .unwrap_or(DEFAULT_INPUT_TOKENS.min(room_for_prompt(context, output)));
        let best_of = given.best_of.unwrap_or(if reward.is_some() { DEFAULT_BEST_OF } else { 1 });
        Settings {
            formatter,
            reward_formatter: (self.reward_formatter)
                .settle(reward.is_some_and(|reward| reward.has_chat_template)),
            generation: given.with(stops, [input.min(context), best_of, output.min(context)]),
        }
    }

    /// The settings before the models are read. They are exact for a spec that leaves nothing open.
    pub fn assumed_settings(&self) -> Settings {
        self.settle(ModelTraits::ASSUMED, self.reward.as_ref().map(|_| ModelTraits::ASSUMED))
    }

    /// The spec that states all of these settings.
    pub fn with_settings(&self, settings: &Settings) -> Self {
        Self {
            formatter: FormatterChoice::Given(settings.formatter.clone()),
            reward_formatter: FormatterChoice::Given(settings.reward_formatter.clone()),
            generation: (&settings.generation).into(),
            ..self.clone()
        }
    }
}

/// What a context leaves for the prompt. A longer reply than half of it gets what the prompt leaves.
pub fn room_for_prompt(context: u32, reply_tokens: u32) -> u32 {
    context.saturating_sub(reply_tokens.min(SHORT_REPLY_TOKENS.max(context / 2)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::spec::Written;

    const TUNED: ModelTraits = ModelTraits { context: 32_768, has_chat_template: true };
    const PLAIN: ModelTraits = ModelTraits { context: 1024, has_chat_template: false };

    fn spec(mut fields: Value) -> Spec {
        fields["model_repo"] = "a/b".into();
        Written::from_json(fields).resolve().unwrap()
    }

    #[test]
    fn a_bare_spec_gets_the_models_own_format_or_else_pygmalions() {
        let settings = spec(json!({})).settle(TUNED, Some(PLAIN));
        assert!(settings.formatter.needs_chat_template());
        let pygmalion = spec(json!({"formatter": "pygmalion"})).settle(TUNED, None).formatter;
        assert_eq!(settings.reward_formatter, pygmalion);

        let settings = spec(json!({})).settle(PLAIN, Some(TUNED));
        assert_eq!(settings.formatter, pygmalion);
        assert!(settings.reward_formatter.needs_chat_template());
    }

    #[test]
    fn saying_how_to_truncate_does_not_choose_a_format() {
        let formatter = spec(json!({"formatter": {"truncate_by_message": false}}))
            .settle(TUNED, None)
            .formatter;
        assert!(formatter.needs_chat_template());
        assert_eq!(formatter.templates().truncate_by_message, Some(false));
    }

    #[test]
    fn a_line_break_stops_a_reply_only_where_a_line_is_a_turn() {
        let alpaca = json!({"bot_template": "### Response:\n{message}\n"});
        let paragraphs = json!({"bot_template": "{bot_name}: {message}\n\n"});
        let closed = json!({"bot_template": "{bot_name}: {message}</s>\n"});
        let lines = ["pygmalion", "vicuna", "empty"].map(|name| (json!(name), true));
        let blocks = [
            json!("chatml"),
            json!("llama3"),
            json!("chat_template"),
            Value::Null,
            alpaca,
            paragraphs,
            closed,
        ];
        for (formatter, is_stop) in lines.into_iter().chain(blocks.map(|it| (it, false))) {
            let stops =
                spec(json!({"formatter": formatter})).settle(TUNED, None).generation.stopping_words;
            assert_eq!(stops, Vec::from_iter(is_stop.then_some("\n")), "{formatter}");
        }
        assert_eq!(spec(json!({})).settle(PLAIN, None).generation.stopping_words, ["\n"]);
    }

    #[test]
    fn a_model_reads_what_its_context_leaves_and_a_spec_may_ask_for_all_of_it() {
        for (context, given, expected) in [
            (32_768, json!({}), (8192, 512)),
            (8192, json!({}), (7680, 512)),
            (256, json!({}), (128, 128)),
            (8192, json!({"max_output_tokens": 300}), (7892, 300)),
            (8192, json!({"max_input_tokens": 8192}), (8192, 512)),
            (8192, json!({"max_output_tokens": 8192}), (4096, 8192)),
            (131_072, json!({"max_input_tokens": 100_000}), (100_000, 512)),
            (2048, json!({"max_input_tokens": 9999, "max_output_tokens": 9999}), (2048, 2048)),
        ] {
            let params = spec(given).settle(ModelTraits { context, ..TUNED }, None).generation;
            assert_eq!((params.max_input_tokens, params.max_output_tokens), expected);
        }
    }

    #[test]
    fn there_are_several_candidates_only_if_a_reward_model_ranks_them() {
        let best_of = |given, reward| spec(given).settle(TUNED, reward).generation.best_of;
        assert_eq!(best_of(json!({}), None), 1);
        assert_eq!(best_of(json!({}), Some(PLAIN)), 4);
        assert_eq!(best_of(json!({"best_of": 8}), None), 8);
    }

    #[test]
    fn settings_that_are_written_out_depend_on_no_default() {
        let settings = spec(json!({})).settle(PLAIN, Some(PLAIN));
        assert_eq!(spec(json!({})).with_settings(&settings).assumed_settings(), settings);
    }
}
