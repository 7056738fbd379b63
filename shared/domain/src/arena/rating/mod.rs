//! Bradley-Terry ratings with intervals, on the scale where 400 points are odds of ten to one.

mod curvature;
mod fit;
mod groups;
mod sampling;
mod uncertainty;

use std::{
    f64::consts::LN_10,
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
};

use self::curvature::Curvature;
use super::{Score, Tally};

/// Points for one unit of log-odds.
const POINTS_PER_UNIT: f64 = 400.0 / LN_10;
const FIELD_RATING: f64 = 1000.0;
/// The error of a variance is about the square of this.
const VARIANCE_TOLERANCE: f64 = 1e-4;

/// Votes fix only the differences between ratings. This fixes the level, and each interval is that
/// of a model's difference from it.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Anchor {
    /// The mean rating is 1000, with each model weighted by its wins times its losses over its
    /// battles. A model that is new, unbeaten or winless thus moves nobody else.
    #[default]
    Field,
    Model {
        name: String,
        rating: f64,
    },
}

impl FromStr for Anchor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as MODEL or MODEL=RATING, such as acme-chat-7b_v1=1114";
        let (name, rating) = match text.rsplit_once('=') {
            Some((name, rating)) => (name, rating.trim().parse().map_err(|_| FORM)?),
            None => (text, FIELD_RATING),
        };
        let is_valid = !name.trim().is_empty() && rating.is_finite();
        is_valid.then(|| Self::Model { name: name.trim().to_owned(), rating }).ok_or(FORM)
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field => write!(f, "the field's weighted mean is {FIELD_RATING}"),
            Self::Model { name, rating } => write!(f, "{name} is {rating}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rating {
    pub rating: f64,
    /// The ends of a 95% interval, each at least a point from the rating. The anchor's rating is
    /// given and not measured, so it has no interval, and both are its rating.
    pub low: f64,
    pub high: f64,
    pub score: Score,
    /// Ratings compare only within a group, whose models are linked by a chain of battles. The
    /// group with the most battles is 1.
    pub group: u32,
}

impl Rating {
    /// To two decimals, as it is shown.
    pub fn rounded(self) -> Self {
        let [rating, low, high] =
            [self.rating, self.low, self.high].map(|value| (value * 100.0).round() / 100.0);
        Self { rating, low, high, ..self }
    }
}

/// How far a model is behind another, beyond some margin.
#[derive(Debug, Clone, Copy)]
pub(super) struct Gap {
    pub(super) points: f64,
    /// Twice the log of the likelihood ratio against no gap: the square of a z-score, and unlike
    /// one from a standard error, still large when the model has lost every battle.
    pub(super) deviance: f64,
}

pub struct Ratings {
    tally: Arc<Tally>,
    anchor: Anchor,
    strengths: Vec<f64>,
    curvature: Curvature,
    /// Of each pair, without ties.
    variances: Vec<f64>,
    groups: Vec<usize>,
    /// The model that is the anchor.
    anchored: Option<usize>,
    /// Each model's part in its group's mean. Those of a group add up to 1.
    shares: Vec<f64>,
    /// For each group, the rating of a strength of 0.
    levels: Vec<f64>,
    /// Each costs a linear solve, so it is worked out when it is first asked for.
    margins_to_field: Vec<OnceLock<f64>>,
    margins_to_anchor: Vec<OnceLock<f64>>,
}

impl Ratings {
    /// A group that lacks the anchor's model is anchored on its own field.
    pub fn fit(tally: impl Into<Arc<Tally>>, anchor: &Anchor) -> Self {
        let tally: Arc<Tally> = tally.into();
        let models = tally.names.len();
        let (strengths, curvature) = fit::maximize(&tally.pairs, vec![0.0; models], None);
        let groups = groups::of(&tally);
        let shares = field_shares(&tally, &groups);
        let mut levels = vec![FIELD_RATING; models];
        for model in 0..models {
            levels[groups[model]] -= POINTS_PER_UNIT * shares[model] * strengths[model];
        }
        let mut anchored = None;
        if let Anchor::Model { name, rating } = anchor
            && let Some(model) = tally.number(name)
        {
            levels[groups[model]] = rating - POINTS_PER_UNIT * strengths[model];
            anchored = Some(model);
        }
        Self {
            anchor: anchored.map_or(Anchor::Field, |_| anchor.clone()),
            variances: fit::variances(&tally.pairs, &strengths),
            margins_to_field: vec![OnceLock::new(); models],
            margins_to_anchor: vec![OnceLock::new(); models],
            tally,
            strengths,
            curvature,
            groups,
            anchored,
            shares,
            levels,
        }
    }

    pub fn tally(&self) -> &Arc<Tally> {
        &self.tally
    }

    /// The one in use: the field, while the model that was asked for has no battles.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// The models of the first group, best first, then those of the next.
    pub fn ranking(&self) -> Vec<&str> {
        let mut order: Vec<usize> = (0..self.strengths.len()).collect();
        order.sort_by(|&a, &b| {
            (self.groups[a].cmp(&self.groups[b]))
                .then(self.strengths[b].total_cmp(&self.strengths[a]))
                .then_with(|| self.tally.names[a].cmp(&self.tally.names[b]))
        });
        order.into_iter().map(|model| self.tally.names[model].as_str()).collect()
    }

    /// `None` for a model without a battle.
    pub fn of(&self, model: &str) -> Option<Rating> {
        let (group, model) = (self.group(model)?, self.tally.number(model)?);
        let (rating, margin) = (self.points(model), self.margin(model));
        Some(Rating {
            rating,
            low: rating - margin,
            high: rating + margin,
            score: self.tally.totals[model],
            group,
        })
    }

    /// As in its [`Rating`], without the cost of an interval.
    pub fn group(&self, model: &str) -> Option<u32> {
        self.tally.number(model).map(|model| self.groups[model] as u32 + 1)
    }

    /// The chance that `a` beats `b`, with a tie as half, for showing to people. `None` until enough
    /// battles link them.
    pub fn win_chance(&self, a: &str, b: &str) -> Option<f64> {
        self.linked(a, b).filter(|&(a, b)| self.bears_out_chance(a, b))?;
        self.fitted_chance(a, b)
    }

    /// The same chance on however few votes. `None` if no battles link them.
    pub(super) fn fitted_chance(&self, a: &str, b: &str) -> Option<f64> {
        self.linked(a, b).map(|(a, b)| fit::chance(self.strengths[a] - self.strengths[b]))
    }

    /// How many points `a` is ahead of `b`. `None` if no battles link them.
    pub(super) fn lead(&self, a: &str, b: &str) -> Option<f64> {
        self.linked(a, b).map(|(a, b)| self.points(a) - self.points(b))
    }

    /// Roughly how many standard errors lie between two models, for the price of two look-ups.
    pub(super) fn separation(&self, a: &str, b: &str) -> Option<f64> {
        let (a, b) = self.linked(a, b)?;
        let variance = 1.0 / self.curvature.diagonal[a] + 1.0 / self.curvature.diagonal[b];
        Some((self.strengths[a] - self.strengths[b]).abs() / variance.sqrt())
    }

    /// `None` unless battles link the two, and `model` is more than `margin` points behind `rival`.
    pub(super) fn shortfall(&self, model: &str, rival: &str, margin: f64) -> Option<Gap> {
        let (model, rival) = self.linked(model, rival)?;
        let gap = self.strengths[rival] - self.strengths[model] - margin / POINTS_PER_UNIT;
        let gap = Some(gap).filter(|gap| *gap > 0.0)?;
        let mut contrast = vec![0.0; self.strengths.len()];
        (contrast[model], contrast[rival]) = (1.0, -1.0);

        let (pairs, mut level) = (&self.tally.pairs, self.strengths.clone());
        level[model] += gap;
        let (level, _) = fit::maximize(pairs, level, Some(&contrast));
        let loss = fit::log_density(pairs, &self.strengths) - fit::log_density(pairs, &level);
        let influence = self.curvature.solve(&contrast, VARIANCE_TOLERANCE);
        let dispersion = fit::dispersion(pairs, &self.variances, &influence);
        Some(Gap { points: POINTS_PER_UNIT * gap, deviance: 2.0 * loss.max(0.0) / dispersion })
    }

    fn linked(&self, a: &str, b: &str) -> Option<(usize, usize)> {
        let (a, b) = (self.tally.number(a)?, self.tally.number(b)?);
        (self.groups[a] == self.groups[b]).then_some((a, b))
    }

    fn points(&self, model: usize) -> f64 {
        self.levels[self.groups[model]] + POINTS_PER_UNIT * self.strengths[model]
    }
}

fn field_shares(tally: &Tally, groups: &[usize]) -> Vec<f64> {
    /// Makes the mean a plain one in a group where every model is unbeaten or winless.
    const LEAST: f64 = 1e-9;
    let weight =
        |score: &Score| score.points() * score.reversed().points() / score.battles() as f64 + LEAST;
    let mut sums = vec![0.0; groups.len()];
    tally.totals.iter().zip(groups).for_each(|(score, &group)| sums[group] += weight(score));
    tally.totals.iter().zip(groups).map(|(score, &group)| weight(score) / sums[group]).collect()
}

#[cfg(test)]
mod tests;
