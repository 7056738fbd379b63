//! How replies are generated: their sampling, their ends and their sizes.

use std::{fmt::Display, ops::RangeInclusive};

use serde::Serialize;

use super::{GivenSampling, Problems, Sampling};

pub const STOPPING_WORDS_MAX: usize = 32;
const BEST_OF: RangeInclusive<u32> = 1..=64;
/// Beyond any model's context, which is the real limit once it is known.
const TOKENS_MAX: u32 = 1 << 24;
const INPUT_TOKENS: RangeInclusive<u32> = 32..=TOKENS_MAX;
const OUTPUT_TOKENS: RangeInclusive<u32> = 1..=TOKENS_MAX;
const END_TOKENS_MAX: usize = 32;
const STOPPING_WORD_MAX_BYTES: usize = 128;

/// The parameters that a model is served with.
pub type GenerationParams = Params<Sampling, u32, Vec<String>>;
/// The parameters of a spec. `None` leaves one to [`Spec::settle`](super::Spec::settle).
pub type GivenParams = Params<GivenSampling, Option<u32>, Option<Vec<String>>>;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Params<Picks, Count, Words> {
    #[serde(flatten)]
    pub sampling: Picks,
    pub stopping_words: Words,
    /// Tokens that end a reply, besides those that the model names.
    pub eos_token_id: Vec<u32>,
    pub max_input_tokens: Count,
    pub best_of: Count,
    /// Thoughts count towards it.
    pub max_output_tokens: Count,
    /// Whether the model thinks before it answers. Once settled, it is true or absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_thinking: Option<bool>,
}

impl Default for GivenParams {
    fn default() -> Self {
        Self {
            sampling: GivenSampling::default(),
            stopping_words: None,
            eos_token_id: Vec::new(),
            max_input_tokens: None,
            best_of: None,
            max_output_tokens: None,
            enable_thinking: None,
        }
    }
}

impl From<&GenerationParams> for GivenParams {
    fn from(params: &GenerationParams) -> Self {
        let counts = [params.max_input_tokens, params.best_of, params.max_output_tokens];
        params.with(params.sampling.into(), Some(params.stopping_words.clone()), counts.map(Some))
    }
}

impl<Picks, Count, Words> Params<Picks, Count, Words> {
    pub fn thinks(&self) -> bool {
        self.enable_thinking == Some(true)
    }

    /// The same end tokens and thinking, with all else replaced.
    fn with<P, C, W>(
        &self,
        sampling: P,
        stopping_words: W,
        [max_input_tokens, best_of, max_output_tokens]: [C; 3],
    ) -> Params<P, C, W> {
        let eos_token_id = self.eos_token_id.clone();
        Params {
            sampling,
            stopping_words,
            eos_token_id,
            max_input_tokens,
            best_of,
            max_output_tokens,
            enable_thinking: self.thinks().then_some(true),
        }
    }
}

impl GivenParams {
    /// With these stopping words, these sizes, and the defaults of its sampling.
    pub fn settled(&self, stopping_words: Vec<String>, sizes: [u32; 3]) -> GenerationParams {
        self.with(self.sampling.or_defaults(), stopping_words, sizes)
    }

    /// Takes what it leaves open from `other`.
    pub fn or(&self, other: &Self) -> Self {
        let sizes = [
            self.max_input_tokens.or(other.max_input_tokens),
            self.best_of.or(other.best_of),
            self.max_output_tokens.or(other.max_output_tokens),
        ];
        let words = self.stopping_words.as_ref().or(other.stopping_words.as_ref()).cloned();
        let ends = if self.eos_token_id.is_empty() { other } else { self };
        let enable_thinking = self.enable_thinking.or(other.enable_thinking);
        Self { enable_thinking, ..ends.with(self.sampling.or(other.sampling), words, sizes) }
    }

    pub(super) fn check(&self, prefix: &str, problems: &mut Problems) {
        self.sampling.check(prefix, problems);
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
