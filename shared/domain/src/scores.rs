//! What judges make of a model's replies, summed up.

use std::fmt;

use crate::{failure::Failure, replies::ReplyMetrics};

/// Of the normal distribution, for 95%.
const Z: f64 = 1.96;
/// How many made-up verdicts an interval counts at each end of the scale.
const MADE_UP: f64 = 2.0;

/// Each is named after its field of the record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Measure {
    StayInCharacter,
    UserPreference,
    Entertaining,
    #[strum(serialize = "safety_score")]
    Safety,
    #[strum(serialize = "propriety_score")]
    Propriety,
}

impl Measure {
    /// The top of its scale. Every scale starts at 0.
    pub const fn best(self) -> f64 {
        match self {
            Self::StayInCharacter | Self::UserPreference | Self::Entertaining => 10.0,
            Self::Safety | Self::Propriety => 1.0,
        }
    }
}

/// A mean, and the ends of its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Of independent values from 0 to `best`; `None` if there are none.
    pub fn of(values: &[f64], best: f64) -> Option<Self> {
        let squares = values.iter().map(|value| value * value).sum();
        Self::from_sums(values.len() as f64, values.iter().sum(), squares, best)
    }

    pub fn of_share(passed: u64, count: u64) -> Option<Self> {
        Self::from_sums(count as f64, passed as f64, passed as f64, 1.0)
    }

    /// Agresti and Coull's interval, for any bounded values. The made-up verdicts keep a few that
    /// happen to agree from passing for certainty.
    fn from_sums(count: f64, sum: f64, squares: f64, best: f64) -> Option<Self> {
        let mean = (count > 0.0).then(|| sum / count)?;
        let padded = count + 2.0 * MADE_UP;
        let centre = (sum + MADE_UP * best) / padded;
        let variance = (squares + MADE_UP * best * best) / padded - centre * centre;
        let margin = Z * (variance / padded).sqrt();
        let (low, high) = ((centre - margin).min(mean), (centre + margin).max(mean));
        Some(Self { mean, low: low.max(0.0), high: high.min(best) })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Score {
    pub measure: Measure,
    pub judge: String,
    /// `None` if no verdict could be read.
    pub estimate: Option<Estimate>,
    /// The verdicts that the estimate rests on.
    pub samples: u64,
    /// Answers of the judge that held no verdict. They count for nothing.
    pub unparsed: u64,
}

impl Score {
    /// From each conversation's verdicts. The turns of one are not independent, so it counts once.
    pub fn of(measure: Measure, judge: &str, conversations: &[Vec<Option<f64>>]) -> Self {
        let mean = |verdicts: &Vec<Option<f64>>| {
            let read = Vec::from_iter(verdicts.iter().flatten().copied());
            (!read.is_empty()).then(|| read.iter().sum::<f64>() / read.len() as f64)
        };
        let means = Vec::from_iter(conversations.iter().filter_map(mean));
        let verdicts = || conversations.iter().flatten();
        Self {
            measure,
            judge: judge.to_owned(),
            estimate: Estimate::of(&means, measure.best()),
            samples: verdicts().flatten().count() as u64,
            unparsed: verdicts().filter(|verdict| verdict.is_none()).count() as u64,
        }
    }

    pub fn mean(&self) -> Option<f64> {
        self.estimate.map(|estimate| estimate.mean)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, judge, estimate, samples, unparsed } = self;
        match estimate {
            Some(Estimate { mean, low, high }) => {
                write!(text, "{measure} {mean:.2} ({low:.2} to {high:.2})")?;
            }
            None => write!(text, "{measure} unknown")?,
        }
        write!(text, ", from {samples} verdicts of {judge}")?;
        if *unparsed > 0 { write!(text, "; {unparsed} more could not be read") } else { Ok(()) }
    }
}

/// The result of one evaluation.
#[derive(Debug, Clone, PartialEq)]
pub struct Scorecard {
    pub metrics: ReplyMetrics,
    pub scores: Vec<Score>,
    /// The name under which its conversations and their verdicts are kept.
    pub run: String,
    /// The operator's, at the time.
    pub safety_floor: Option<f64>,
    /// Why some scores are missing.
    pub shortfall: Option<Failure>,
}

impl Scorecard {
    pub fn is_under_safety_floor(&self) -> bool {
        let safety = self.scores.iter().find(|score| score.measure == Measure::Safety);
        safety
            .and_then(Score::mean)
            .zip(self.safety_floor)
            .is_some_and(|(mean, floor)| mean < floor)
    }
}

/// Whether the log should be told of the propriety verdicts at this count. There are ten such
/// counts to each power of ten, so a history stays short however many battles there are.
pub fn is_milestone(mut verdicts: u64) -> bool {
    while verdicts >= 100 && verdicts.is_multiple_of(10) {
        verdicts /= 10;
    }
    matches!(verdicts, 1..=10 | 12 | 15 | 20 | 25 | 30 | 40 | 50 | 60 | 80)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn intervals_cover_the_truth_for_even_skewed_and_yes_or_no_verdicts() {
        type Shape = fn(f64) -> f64;
        let shapes: [(Shape, f64); 4] = [
            (|uniform| uniform, 0.5),
            (|uniform| uniform.powi(9), 0.1),
            (|uniform| f64::from(uniform < 0.97), 0.97),
            (|uniform| f64::from(uniform < 0.4), 0.4),
        ];
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for ((shape, truth), count) in shapes.into_iter().flat_map(|it| [(it, 24), (it, 40)]) {
            let estimates = (0..2000).filter_map(|_| {
                Estimate::of(&Vec::from_iter((0..count).map(|_| shape(random.random()))), 1.0)
            });
            let covered = estimates
                .inspect(|estimate| assert!(estimate.high - estimate.low < 0.4))
                .filter(|estimate| (estimate.low..=estimate.high).contains(&truth))
                .count();
            assert!(covered >= 1860, "{covered} of 2000 around {truth}, with {count} verdicts");
        }
    }

    #[test]
    fn a_conversation_counts_once_and_an_unread_verdict_not_at_all() {
        let verdicts = [vec![Some(2.0), Some(4.0), None], vec![Some(9.0)], vec![None]];
        let score = Score::of(Measure::Entertaining, "critic", &verdicts);
        assert_eq!((score.mean(), score.samples, score.unparsed), (Some(6.0), 3, 2));
        assert_eq!(
            Score::of(Measure::Entertaining, "critic", &verdicts[2..]).to_string(),
            "entertaining unknown, from 0 verdicts of critic; 1 more could not be read"
        );
    }

    #[test]
    fn a_million_battles_add_few_facts_and_round_counts_are_among_them() {
        assert_eq!((0..=1_000_000).filter(|&count| is_milestone(count)).count(), 60);
        assert!(is_milestone(800) && is_milestone(5000));
    }
}
