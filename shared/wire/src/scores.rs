//! Scores on the wire.

use tiltyard_domain::{
    replies::{ReplyMetrics, Truncation},
    scores::{Estimate, Measure, Score, Scorecard},
};

use crate::{events, internal::ProprietyEntry};

impl From<&Score> for events::Score {
    fn from(score: &Score) -> Self {
        Self {
            measure: score.measure.to_string(),
            judge: score.judge.clone(),
            mean: score.mean(),
            low: score.estimate.map(|estimate| estimate.low),
            high: score.estimate.map(|estimate| estimate.high),
            samples: score.samples,
            unparsed: score.unparsed,
        }
    }
}

impl events::Score {
    /// `None` for a measure that only a newer Tiltyard knows.
    pub fn read(self) -> Option<Score> {
        let Self { measure, judge, mean, low, high, samples, unparsed } = self;
        let estimate =
            mean.zip(low.zip(high)).map(|(mean, (low, high))| Estimate { mean, low, high });
        Some(Score { measure: measure.parse().ok()?, judge, estimate, samples, unparsed })
    }
}

impl From<Scorecard> for events::Scored {
    fn from(Scorecard { metrics, scores, run, safety_floor, shortfall }: Scorecard) -> Self {
        Self {
            replies: metrics.replies,
            repetition: metrics.repetition,
            empty_reply_ratio: metrics.empty_ratio,
            speaks_for_user_ratio: metrics.speaks_for_user_ratio,
            truncated_prompt_ratio: metrics.truncation.map(|cut| cut.prompt_ratio),
            truncated_reply_ratio: metrics.truncation.map(|cut| cut.reply_ratio),
            mean_reply_characters: metrics.mean_characters,
            scores: scores.iter().map(Into::into).collect(),
            run,
            safety_floor,
            shortfall: shortfall.map(|failure| events::Failed::new(failure, None)),
        }
    }
}

impl From<events::Scored> for Scorecard {
    fn from(scored: events::Scored) -> Self {
        Self {
            metrics: ReplyMetrics {
                replies: scored.replies,
                repetition: scored.repetition,
                empty_ratio: scored.empty_reply_ratio,
                speaks_for_user_ratio: scored.speaks_for_user_ratio,
                mean_characters: scored.mean_reply_characters,
                truncation: (scored.truncated_prompt_ratio.zip(scored.truncated_reply_ratio))
                    .map(|(prompt_ratio, reply_ratio)| Truncation { prompt_ratio, reply_ratio }),
            },
            scores: scored.scores.into_iter().filter_map(events::Score::read).collect(),
            run: scored.run,
            safety_floor: scored.safety_floor,
            shortfall: scored.shortfall.and_then(events::Failed::read).map(|(failure, _)| failure),
        }
    }
}

impl From<&ProprietyEntry> for Score {
    fn from(entry: &ProprietyEntry) -> Self {
        Self {
            measure: Measure::Propriety,
            judge: entry.judges.join(" and "),
            estimate: Estimate::of_share(entry.passed, entry.count),
            samples: entry.count,
            unparsed: 0,
        }
    }
}
