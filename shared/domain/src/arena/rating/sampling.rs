//! Every interval of a large board at once.
//!
//! An exact interval costs a linear solve, so all of them cost the square of the board's size. But
//! a variance has two parts. The model's own battles give one exactly. The other is the doubt about
//! its opponents, and a fixed number of solves with random right-hand sides estimates that for all
//! models together.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    Ratings, VARIANCE_TOLERANCE,
    fit::{self, PRIOR_PRECISION},
    uncertainty::Z_95,
};

/// Up to this many models, exact intervals cost at most about twice as much.
const EXACT_MODELS_MAX: usize = 1000;
/// The error of an interval's width is then at most about 3%.
const SAMPLES: u32 = 512;
/// A model that weighs more in its group's mean gets an exact interval.
const OWN_SHARE_MAX: f64 = 0.1;

impl Ratings {
    /// For one who is about to ask for every model's interval. Returns whether they are estimates.
    pub fn prepare_intervals(&self) -> bool {
        let is_large = self.strengths.len() > EXACT_MODELS_MAX;
        if is_large {
            self.estimate_margins();
        }
        is_large
    }

    pub(super) fn estimate_margins(&self) {
        let (models, diagonal) = (self.strengths.len(), &self.curvature.diagonal);
        let anchored_group = self.anchored.map(|anchored| self.groups[anchored]);
        let is_anchored = |model: usize| Some(self.groups[model]) == anchored_group;
        let share = |model: usize| match is_anchored(model) {
            true => f64::from(self.anchored == Some(model)),
            false => self.shares[model],
        };

        let (mut doubts, names) = (vec![0.0; models], self.name_hashes());
        for sample in 0..SAMPLES {
            let noise = self.noise(&names, sample);
            let errors = self.curvature.solve(&noise, VARIANCE_TOLERANCE.sqrt());
            let mut levels = vec![0.0; models];
            (0..models)
                .for_each(|model| levels[self.groups[model]] += share(model) * errors[model]);
            for (model, doubt) in doubts.iter_mut().enumerate() {
                let own = (1.0 - share(model)) * noise[model] / diagonal[model];
                let rest = errors[model] - levels[self.groups[model]] - own;
                *doubt += rest * rest / f64::from(SAMPLES);
            }
        }

        let ties = self.tally.totals.iter().map(|score| score.ties as f64 / 4.0);
        let overall = fit::share_left(diagonal.iter().sum(), ties.clone().sum(), 1.0);
        for (model, ties) in ties.enumerate().filter(|&(model, _)| share(model) < OWN_SHARE_MAX) {
            let own = (1.0 - share(model)).powi(2) / diagonal[model];
            let own = own * fit::share_left(diagonal[model], ties, 1.0);
            let margins =
                if is_anchored(model) { &self.margins_to_anchor } else { &self.margins_to_field };
            margins[model].get_or_init(|| Z_95 * (own + overall * doubts[model]).sqrt());
        }
    }

    /// The signs go by these, so that the order of the votes does not matter.
    fn name_hashes(&self) -> Vec<u64> {
        let hash = |name: &String| {
            let mut hasher = DefaultHasher::new();
            name.hash(&mut hasher);
            hasher.finish()
        };
        self.tally.names.iter().map(hash).collect()
    }

    /// Its covariance is the curvature, so that of its solution is the inverse.
    fn noise(&self, names: &[u64], sample: u32) -> Vec<f64> {
        let prior = |&name: &u64| sign(name, sample) * PRIOR_PRECISION.sqrt();
        let mut noise = Vec::from_iter(names.iter().map(prior));
        for (pair, variance) in self.tally.pairs.iter().zip(&self.variances) {
            let mut ends = [pair.first, pair.second];
            ends.sort_by_key(|&model| names[model]);
            let [a, b] = ends;
            let luck = sign(names[a] ^ names[b].rotate_left(1), sample) * variance.sqrt();
            noise[a] += luck;
            noise[b] -= luck;
        }
        noise
    }
}

/// 1 or -1, as if at random.
fn sign(key: u64, sample: u32) -> f64 {
    /// Odd, and with no pattern in its bits.
    const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
    let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(MIXER);
    if stir(stir(key ^ stir(sample.into()))) >> 63 == 0 { 1.0 } else { -1.0 }
}
