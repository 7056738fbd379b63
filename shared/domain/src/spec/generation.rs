//! How replies are sampled, and the limits on that.

use std::{fmt::Display, ops::RangeInclusive};

use serde::Serialize;

use super::Problems;

const END_TOKENS_MAX: usize = 32;
const REPETITION_PENALTY_MAX: f64 = 10.0;
const STOPPING_WORD_MAX_BYTES: usize = 128;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct GenerationParams {
    /// 0 always takes the likeliest token.
    pub temperature: f64,
    pub top_p: f64,
    pub min_p: f64,
    /// 0 turns it off.
    pub top_k: u32,
    pub presence_penalty: f64,
    pub frequency_penalty: f64,
    /// As in transformers: it scales the logit of each token of the prompt and the reply. 1 is off.
    pub repetition_penalty: f64,
    pub stopping_words: Vec<String>,
    /// Tokens that end a reply, besides those that the model names.
    pub eos_token_id: Vec<u32>,
    pub max_input_tokens: u32,
    pub best_of: u32,
    pub max_output_tokens: u32,
}

impl Default for GenerationParams {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_p: 1.0,
            min_p: 0.0,
            top_k: 40,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            stopping_words: vec!["\n".to_owned()],
            eos_token_id: Vec::new(),
            max_input_tokens: 512,
            best_of: 4,
            max_output_tokens: 64,
        }
    }
}

impl GenerationParams {
    pub const STOPPING_WORDS_MAX: usize = 32;
    pub const BEST_OF: RangeInclusive<u32> = 1..=64;
    const INPUT_TOKENS: RangeInclusive<u32> = 32..=4096;
    /// Half of the reward model's window, so that it always reads some of the conversation.
    pub(super) const OUTPUT_TOKENS: RangeInclusive<u32> = 1..=128;

    /// Adds what is out of range to `problems`, with `prefix` before each field's name.
    pub fn check(&self, prefix: &str, problems: &mut Problems) {
        self.check_sampling(prefix, problems);
        if self.eos_token_id.len() > END_TOKENS_MAX {
            problems.add(
                &format!("{prefix}eos_token_id"),
                format!("use at most {END_TOKENS_MAX} tokens"),
            );
        }
        for (field, value, range) in [
            ("max_input_tokens", self.max_input_tokens, Self::INPUT_TOKENS),
            ("best_of", self.best_of, Self::BEST_OF),
            ("max_output_tokens", self.max_output_tokens, Self::OUTPUT_TOKENS),
        ] {
            problems.note(&format!("{prefix}{field}"), within(value, range));
        }
    }

    /// As [`check`](Self::check), less the sizes, which other protocols name and bound differently.
    pub fn check_sampling(&self, prefix: &str, problems: &mut Problems) {
        for (field, value, range) in [
            ("temperature", self.temperature, 0.0..=100.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("presence_penalty", self.presence_penalty, -2.0..=2.0),
            ("frequency_penalty", self.frequency_penalty, -2.0..=2.0),
        ] {
            problems.note(&format!("{prefix}{field}"), within(value, range));
        }
        for (field, value, most) in [
            ("top_p", self.top_p, 1.0),
            ("repetition_penalty", self.repetition_penalty, REPETITION_PENALTY_MAX),
        ] {
            if !(value > 0.0 && value <= most) {
                let remedy = format!("use more than 0 and at most {most}, where 1 turns it off");
                problems
                    .add(&format!("{prefix}{field}"), format!("{value} is out of range; {remedy}"));
            }
        }
        let words = &self.stopping_words;
        if words.len() > Self::STOPPING_WORDS_MAX
            || words.iter().any(|word| !(1..=STOPPING_WORD_MAX_BYTES).contains(&word.len()))
        {
            problems.add(
                &format!("{prefix}stopping_words"),
                format!(
                    "use at most {} words, each of 1 to {STOPPING_WORD_MAX_BYTES} bytes",
                    Self::STOPPING_WORDS_MAX
                ),
            );
        }
    }
}

fn within<T: PartialOrd + Display>(value: T, range: RangeInclusive<T>) -> Result<(), String> {
    if range.contains(&value) {
        Ok(())
    } else {
        Err(format!("{value} is out of range; use {} to {}", range.start(), range.end()))
    }
}
