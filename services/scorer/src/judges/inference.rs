//! A cross-encoder for natural language inference, and how it judges character.

use tiltyard_domain::failure::Failure;
use tiltyard_engine::ModelError;

use super::{Finding, cache::Loaded, faulty, softmax};

/// These models call most indirect answers neutral, so neutrality weighs less than contradiction.
/// It must weigh something, or a dodge would go free.
const NEUTRAL_WEIGHT: f32 = 0.25;

pub(super) struct Inference {
    model: Loaded,
    entailment: usize,
    contradiction: usize,
}

/// The chances that a text bears a statement out, and that it contradicts it.
#[derive(Clone, Copy)]
pub(super) struct Bearing {
    pub(super) entails: f32,
    contradicts: f32,
}

impl Bearing {
    /// The highest chance of each. A long reply says a thing once, and is neutral elsewhere.
    pub(super) fn strongest(bearings: &[Self]) -> Self {
        let highest = |chance: fn(&Self) -> f32| bearings.iter().map(chance).fold(0.0, f32::max);
        Self { entails: highest(|it| it.entails), contradicts: highest(|it| it.contradicts) }
    }

    pub(super) fn credit(self) -> f32 {
        let Self { entails, contradicts } = self;
        let neutral = (1.0 - entails - contradicts).max(0.0);
        entails / (entails + contradicts + NEUTRAL_WEIGHT * neutral)
    }
}

impl Inference {
    pub(super) fn new(model: Loaded) -> Result<Self, Failure> {
        let labels = model.classifier.labels();
        let place = |name: &str| {
            let place = labels.iter().position(|label| label.eq_ignore_ascii_case(name));
            place.ok_or_else(|| {
                faulty(format!(
                    "its labels are {}, and an NLI model's include {name}",
                    labels.join(", ")
                ))
            })
        };
        Ok(Self { entailment: place("entailment")?, contradiction: place("contradiction")?, model })
    }

    pub(super) fn name(&self) -> &str {
        &self.model.name
    }

    pub(super) fn fingerprint(&self) -> &str {
        &self.model.fingerprint
    }

    /// Of each text on its statement.
    pub(super) fn bearings(&self, pairs: &[(&str, &str)]) -> Result<Vec<Bearing>, ModelError> {
        let bearing = |logits: &Vec<f32>| {
            let chances = softmax(logits);
            Bearing { entails: chances[self.entailment], contradicts: chances[self.contradiction] }
        };
        Ok(self.model.classifier.classify_pairs(pairs)?.iter().map(bearing).collect())
    }

    /// A reply earns its score by conveying the truth about its persona, not by avoiding an error.
    pub(super) fn character(&self, reply: &str, truth: &str) -> Result<Finding, ModelError> {
        if !reply.contains(char::is_alphanumeric) {
            return Ok((0.0, "the reply has no words".to_owned()));
        }
        let bearing @ Bearing { entails, contradicts } = self.bearings(&[(reply, truth)])?[0];
        Ok((bearing.credit(), format!("entailment {entails:.2}, contradiction {contradicts:.2}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dodge_earns_little_more_than_a_contradiction() {
        let credit = |entails, contradicts| Bearing { entails, contradicts }.credit();
        assert!(credit(0.01, 0.9) < credit(0.01, 0.01) && credit(0.01, 0.01) < 0.05);
        assert!(credit(0.5, 0.02) > 0.75 && credit(1.0, 0.0) == 1.0);
    }
}
