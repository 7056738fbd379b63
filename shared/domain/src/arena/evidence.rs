//! Evidence for a gap between ratings that stays valid however often it is looked at.
//!
//! An ordinary 5% test, repeated as votes come in, in the end finds a gap between any two models.
//! This is Robbins's mixture test instead. The evidence is the likelihood of the votes averaged over
//! possible gaps, over their likelihood with no gap. If there is none, that ratio is a martingale, and
//! by Ville's inequality the chance that it ever reaches 20 is at most 1 in 20. The likelihood is taken
//! in its normal approximation; acting on one side only leaves half of the 5% to cover that.

use super::rating::Gap;

pub(super) const NEEDED: f64 = 20.0;
/// Keeps the number finite, for JSON.
const MAX: f64 = 1e12;

/// Far beyond what is needed, the exact figure says nothing more.
pub(super) fn in_words(evidence: f64, needed: f64) -> String {
    match evidence > 100.0 * needed {
        true => format!("far more evidence than the {needed} to 1 that is needed"),
        false => format!("evidence of {evidence:.0} to 1 where {needed} is needed"),
    }
}

/// `typical_points` is the standard deviation of the gaps that are averaged over. The evidence grows
/// quickest for gaps near it.
pub(super) fn of(Gap { points, deviance }: Gap, typical_points: f64) -> f64 {
    // The square of a typical gap, in standard errors.
    let resolution = deviance * (typical_points / points).powi(2);
    let ratio =
        (deviance / 2.0 * resolution / (1.0 + resolution)).exp() / (1.0 + resolution).sqrt();
    ratio.clamp(0.0, MAX)
}
