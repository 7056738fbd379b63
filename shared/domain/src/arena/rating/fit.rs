//! The Bradley-Terry likelihood with its prior, and Newton's method on it. Strengths are log-odds.

use super::{
    POINTS_PER_UNIT,
    curvature::{Curvature, add_scaled, dot},
};
use crate::arena::tally::Pair;

/// The standard deviation of a normal prior on every rating. It keeps unbeaten and winless models
/// finite, and moves a model with 150 battles by about a thousandth of its distance from the rest.
const PRIOR_POINTS: f64 = 800.0;
pub(super) const PRIOR_PRECISION: f64 =
    (POINTS_PER_UNIT / PRIOR_POINTS) * (POINTS_PER_UNIT / PRIOR_POINTS);
const STEPS_MAX: usize = 200;
/// Two ten-thousandths of a point.
const SETTLED: f64 = 1e-6;
const SOLVE_TOLERANCE: f64 = 1e-9;

/// The chance of a win for the side that is ahead by `lead`.
pub(super) fn chance(lead: f64) -> f64 {
    1.0 / (1.0 + (-lead).exp())
}

/// The log of the likelihood times the prior, up to a constant.
pub(super) fn log_density(pairs: &[Pair], strengths: &[f64]) -> f64 {
    let of_pair = |pair: &Pair| {
        let lead = strengths[pair.first] - strengths[pair.second];
        let log_total = lead.max(0.0) + (-lead.abs()).exp().ln_1p();
        pair.score.points() * lead - pair.score.battles() as f64 * log_total
    };
    pairs.iter().map(of_pair).sum::<f64>() - PRIOR_PRECISION * dot(strengths, strengths) / 2.0
}

/// The likeliest strengths, and the curvature there. With `held`, they are the likeliest of those
/// whose dot product with it is that of `start`.
pub(super) fn maximize(
    pairs: &[Pair],
    start: Vec<f64>,
    held: Option<&[f64]>,
) -> (Vec<f64>, Curvature) {
    let (mut strengths, mut steps) = (start, 0);
    loop {
        let (slope, curvature) = derivatives(pairs, &strengths);
        let mut step = curvature.solve(&slope, SOLVE_TOLERANCE);
        if let Some(held) = held {
            let cheapest = curvature.solve(held, SOLVE_TOLERANCE);
            let excess = dot(held, &step) / dot(held, &cheapest);
            add_scaled(&mut step, -excess, &cheapest);
        }
        // No lead changes by more than this. A step shortened by ln(1 + reach) / reach is sure to
        // climb a logistic likelihood, so no line search is needed.
        let reach = 2.0 * step.iter().fold(0.0, |most: f64, change| most.max(change.abs()));
        if reach < SETTLED || steps == STEPS_MAX {
            return (strengths, curvature);
        }
        add_scaled(&mut strengths, reach.ln_1p() / reach, &step);
        steps += 1;
    }
}

/// The variance of each pair's points, if none of its votes were a tie.
pub(super) fn variances(pairs: &[Pair], strengths: &[f64]) -> Vec<f64> {
    let of_pair = |pair: &Pair| {
        let win = chance(strengths[pair.first] - strengths[pair.second]);
        pair.score.battles() as f64 * win * (1.0 - win)
    };
    pairs.iter().map(of_pair).collect()
}

/// The share of an estimate's variance that ties leave. `influence` is how far a point for each
/// model moves the estimate, so ties between others narrow nobody's interval but their own.
pub(super) fn dispersion(pairs: &[Pair], variances: &[f64], influence: &[f64]) -> f64 {
    let (mut without_ties, mut saved, mut weights) = (0.0, 0.0, 0.0);
    for (pair, variance) in pairs.iter().zip(variances) {
        let weight = (influence[pair.first] - influence[pair.second]).powi(2);
        without_ties += weight * variance;
        saved += weight * pair.score.ties as f64 / 4.0;
        weights += weight * weight * variance;
    }
    if without_ties <= 0.0 {
        return 1.0;
    }
    share_left(without_ties, saved, weights / without_ties)
}

/// Of a variance from which ties take `saved`, where a typical vote has that `weight`.
pub(super) fn share_left(without_ties: f64, saved: f64, weight: f64) -> f64 {
    /// As twenty even and decisive votes, so that a few ties do not pass for certainty.
    const ASSUMED: f64 = 5.0;
    let assumed = ASSUMED * weight;
    ((without_ties - saved).max(0.0) + assumed) / (without_ties + assumed)
}

fn derivatives(pairs: &[Pair], strengths: &[f64]) -> (Vec<f64>, Curvature) {
    let mut slope: Vec<f64> = strengths.iter().map(|value| -PRIOR_PRECISION * value).collect();
    let mut curvature = Curvature::new(strengths.len(), PRIOR_PRECISION);
    for &Pair { first, second, score } in pairs {
        let (win, battles) = (chance(strengths[first] - strengths[second]), score.battles() as f64);
        let surprise = score.points() - battles * win;
        slope[first] += surprise;
        slope[second] -= surprise;
        curvature.link(first, second, battles * win * (1.0 - win));
    }
    (slope, curvature)
}
