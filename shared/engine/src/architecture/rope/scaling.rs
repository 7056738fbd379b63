//! The ways in which models stretch their rotation over a longer context.

use std::f64::consts::TAU;

use serde::Deserialize;

use crate::architecture::config::Positive;

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
pub(super) enum Scaling {
    /// Dynamic scaling begins only past `max_position_embeddings`, where no prompt is let go.
    #[serde(alias = "dynamic")]
    Default,
    Linear {
        factor: Positive,
    },
    /// As `Linear`, but where only part of a head turns, it is the fastest pairs of a whole one.
    Proportional {
        factor: Option<Positive>,
    },
    Llama3(Llama3),
    Yarn(Yarn),
    LongRope(LongRope),
}

#[derive(Deserialize)]
pub(super) struct Llama3 {
    factor: Positive,
    low_freq_factor: Positive,
    high_freq_factor: Positive,
    original_max_position_embeddings: Positive,
}

#[derive(Deserialize)]
pub(super) struct Yarn {
    factor: Positive,
    original_max_position_embeddings: Positive,
    attention_factor: Option<Positive>,
    mscale: Option<Positive>,
    mscale_all_dim: Option<Positive>,
    beta_fast: Option<Positive>,
    beta_slow: Option<Positive>,
    truncate: Option<bool>,
}

/// Each pair has two factors of its own, and the length of the whole text chooses between them.
#[derive(Deserialize)]
pub(super) struct LongRope {
    short_factor: Vec<Positive>,
    long_factor: Vec<Positive>,
    factor: Positive,
    original_max_position_embeddings: Positive,
    attention_factor: Option<Positive>,
}

impl Scaling {
    /// What keeps it from serving so many pairs.
    pub(super) fn fault(&self, pairs: usize) -> Option<&'static str> {
        match self {
            Self::Llama3(it) if it.high_freq_factor.0 <= it.low_freq_factor.0 => {
                Some("high_freq_factor must be above low_freq_factor")
            }
            Self::LongRope(it) if [it.short_factor.len(), it.long_factor.len()] != [pairs; 2] => {
                Some("short_factor and long_factor need a number for each pair that turns")
            }
            Self::LongRope(it) if it.original_max_position_embeddings.0 < 2.0 => {
                Some("original_max_position_embeddings must be above 1")
            }
            _ => None,
        }
    }

    /// The frequency of one of the pairs of `dim` numbers.
    pub(super) fn frequency(&self, theta: f64, pair: usize, dim: usize, is_long: bool) -> f32 {
        // In single precision, as the models were trained.
        let plain = f64::from((theta as f32).powf((2 * pair) as f32 / dim as f32).recip());
        let (factor, share) = match self {
            Self::Default | Self::Proportional { factor: None } => (1.0, 0.0),
            Self::Linear { factor } | Self::Proportional { factor: Some(factor) } => {
                (factor.0, 1.0)
            }
            Self::Llama3(bands) => (bands.factor.0, bands.share_slowed(plain)),
            Self::Yarn(yarn) => (yarn.factor.0, yarn.share_slowed(pair, dim, theta)),
            Self::LongRope(it) if is_long => (it.long_factor[pair].0, 1.0),
            Self::LongRope(it) => (it.short_factor[pair].0, 1.0),
        };
        (plain * (1.0 - share + share / factor)) as f32
    }

    /// Longer contexts flatten attention, and longer queries and keys sharpen it again.
    pub(super) fn gain(&self) -> f64 {
        match self {
            Self::Yarn(yarn) => yarn.gain(),
            Self::LongRope(it) => it.gain(),
            _ => 1.0,
        }
    }

    /// The most tokens of a text that is not long, if that makes a difference.
    pub(super) fn long_after(&self) -> Option<usize> {
        let Self::LongRope(it) = self else { return None };
        Some(it.original_max_position_embeddings.0 as usize)
    }
}

impl Llama3 {
    /// Pairs that turn often within the original context are left alone, and slow ones are slowed.
    fn share_slowed(&self, frequency: f64) -> f64 {
        let turns = self.original_max_position_embeddings.0 * frequency / TAU;
        let (low, high) = (self.low_freq_factor.0, self.high_freq_factor.0);
        ((high - turns) / (high - low)).clamp(0.0, 1.0)
    }
}

impl Yarn {
    /// The same idea as Llama 3's, with a ramp over the pairs rather than over their turns.
    fn share_slowed(&self, pair: usize, dim: usize, theta: f64) -> f64 {
        let pair_that_turns = |turns: Option<Positive>, default: f64| {
            let wavelength =
                self.original_max_position_embeddings.0 / turns.map_or(default, |turns| turns.0);
            dim as f64 / 2.0 * (wavelength / TAU).log(theta)
        };
        let (mut first, mut last) =
            (pair_that_turns(self.beta_fast, 32.0), pair_that_turns(self.beta_slow, 1.0));
        if self.truncate != Some(false) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(dim as f64 - 1.0));
        let width = if last == first { 0.001 } else { last - first };
        ((pair as f64 - first) / width).clamp(0.0, 1.0)
    }

    fn gain(&self) -> f64 {
        let gain = |weight: f64| 1.0 + 0.1 * weight * self.factor.0.max(1.0).ln();
        match (self.attention_factor, self.mscale, self.mscale_all_dim) {
            (Some(stated), ..) => stated.0,
            (None, Some(above), Some(below)) => gain(above.0) / gain(below.0),
            _ => gain(1.0),
        }
    }
}

impl LongRope {
    fn gain(&self) -> f64 {
        let stretch = self.factor.0.max(1.0).log(self.original_max_position_embeddings.0);
        self.attention_factor.map_or((1.0 + stretch).sqrt(), |stated| stated.0)
    }
}
