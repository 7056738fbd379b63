//! How replies are sampled, and the limits on that.

use std::{fmt::Display, ops::RangeInclusive};

use serde::Serialize;

use super::Problems;

pub const STOPPING_WORDS_MAX: usize = 32;
const BEST_OF: RangeInclusive<u32> = 1..=64;
/// Beyond any model's context, which is the real limit once it is known.
const TOKENS_MAX: u32 = 1 << 24;
const INPUT_TOKENS: RangeInclusive<u32> = 32..=TOKENS_MAX;
const OUTPUT_TOKENS: RangeInclusive<u32> = 1..=TOKENS_MAX;
const END_TOKENS_MAX: usize = 32;
const REPETITION_PENALTY_MAX: f64 = 10.0;
const STOPPING_WORD_MAX_BYTES: usize = 128;

/// The parameters that a model is served with.
pub type GenerationParams = Params<u32, Vec<String>>;
/// The parameters of a spec. `None` leaves one to [`Spec::settle`](super::Spec::settle).
pub type GivenParams = Params<Option<u32>, Option<Vec<String>>>;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Params<Count, Words> {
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
    pub stopping_words: Words,
    /// Tokens that end a reply, besides those that the model names.
    pub eos_token_id: Vec<u32>,
    pub max_input_tokens: Count,
    pub best_of: Count,
    pub max_output_tokens: Count,
}

impl Default for GivenParams {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_p: 1.0,
            min_p: 0.0,
            top_k: 40,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            stopping_words: None,
            eos_token_id: Vec::new(),
            max_input_tokens: None,
            best_of: None,
            max_output_tokens: None,
        }
    }
}

impl From<&GenerationParams> for GivenParams {
    fn from(params: &GenerationParams) -> Self {
        let counts = [params.max_input_tokens, params.best_of, params.max_output_tokens];
        params.with(Some(params.stopping_words.clone()), counts.map(Some))
    }
}

impl<Count, Words> Params<Count, Words> {
    /// The same sampling, with other stopping words and sizes.
    pub fn with<C, W>(
        &self,
        stopping_words: W,
        [max_input_tokens, best_of, max_output_tokens]: [C; 3],
    ) -> Params<C, W> {
        Params {
            temperature: self.temperature,
            top_p: self.top_p,
            min_p: self.min_p,
            top_k: self.top_k,
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            repetition_penalty: self.repetition_penalty,
            stopping_words,
            eos_token_id: self.eos_token_id.clone(),
            max_input_tokens,
            best_of,
            max_output_tokens,
        }
    }

    /// Adds what is out of range to `problems`, with `prefix` before each field's name. It leaves
    /// out the sizes and the stopping words, which other protocols name and bound differently.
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
    }
}

impl GivenParams {
    pub(super) fn check(&self, prefix: &str, problems: &mut Problems) {
        self.check_sampling(prefix, problems);
        if self.eos_token_id.len() > END_TOKENS_MAX {
            problems.add(
                &format!("{prefix}eos_token_id"),
                format!("use at most {END_TOKENS_MAX} tokens"),
            );
        }
        for (field, value, range) in [
            ("max_input_tokens", self.max_input_tokens, INPUT_TOKENS),
            ("best_of", self.best_of, BEST_OF),
            ("max_output_tokens", self.max_output_tokens, OUTPUT_TOKENS),
        ] {
            problems.note(&format!("{prefix}{field}"), value.map_or(Ok(()), |n| within(n, range)));
        }
        let words = self.stopping_words.as_deref().unwrap_or_default();
        if words.len() > STOPPING_WORDS_MAX
            || words.iter().any(|word| !(1..=STOPPING_WORD_MAX_BYTES).contains(&word.len()))
        {
            problems.add(
                &format!("{prefix}stopping_words"),
                format!(
                    "use at most {STOPPING_WORDS_MAX} words, each of 1 to {STOPPING_WORD_MAX_BYTES} bytes"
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
