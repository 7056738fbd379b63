//! The Bradley-Terry fit: a logistic regression on the differences between two replies' states.
//!
//! It is Newton's method, with each step found by conjugate gradients, so that no matrix of the
//! square of the width is ever formed.

use tiltyard_kernels::Cpu;

const NEWTON_STEPS_MAX: usize = 30;
const CONJUGATE_STEPS_MAX: usize = 50;
/// A step is close enough once its residual is this share of the gradient.
const RESIDUAL_SHARE: f32 = 0.1;
/// The fit ends with the step that is expected to gain less than this, in nats a pair.
const GAIN_MIN: f32 = 1e-4;
const HALVINGS_MAX: i32 = 20;

/// For each pair, the chosen reply's state less the rejected one's.
pub(super) struct Differences<'a> {
    pub(super) cpu: Cpu,
    pub(super) rows: Vec<&'a [f32]>,
}

impl Differences<'_> {
    /// By how much each chosen reply outscores its rival.
    pub(super) fn margins(&self, weights: &[f32]) -> Vec<f32> {
        self.rows.iter().map(|row| self.cpu.dot(row, weights)).collect()
    }

    /// Moves `weights` to the least of the mean [`loss`] plus `strength / 2` times their square.
    pub(super) fn fit(&self, strength: f32, weights: &mut Vec<f32>) {
        let (cpu, count) = (self.cpu, self.rows.len() as f32);
        let objective = |weights: &[f32], margins: &[f32]| {
            loss(margins) / f64::from(count) + f64::from(strength / 2.0 * cpu.dot(weights, weights))
        };
        let mut margins = self.margins(weights);
        for _ in 0..NEWTON_STEPS_MAX {
            let misses = Vec::from_iter(margins.iter().map(|margin| 1.0 / (1.0 + margin.exp())));
            let mut downhill = scaled(weights, -strength);
            for (row, miss) in self.rows.iter().zip(&misses) {
                cpu.add_multiple(&mut downhill, miss / count, row);
            }
            let curvatures = Vec::from_iter(misses.iter().map(|miss| miss * (1.0 - miss) / count));
            let step = self.solve(strength, &curvatures, &downhill);

            let (change, before) = (self.margins(&step), objective(weights, &margins));
            let mut tries = (0..HALVINGS_MAX).map(|halvings| {
                let (mut weights, mut margins) = (weights.clone(), margins.clone());
                cpu.add_multiple(&mut weights, 0.5_f32.powi(halvings), &step);
                cpu.add_multiple(&mut margins, 0.5_f32.powi(halvings), &change);
                (weights, margins)
            });
            let Some(better) =
                tries.find(|(weights, margins)| objective(weights, margins) < before)
            else {
                return;
            };
            (*weights, margins) = better;
            if cpu.dot(&downhill, &step) / 2.0 < GAIN_MIN {
                return;
            }
        }
    }

    /// The step that the Hessian turns into `downhill`.
    fn solve(&self, strength: f32, curvatures: &[f32], downhill: &[f32]) -> Vec<f32> {
        let cpu = self.cpu;
        let (mut step, mut residual) = (vec![0.0; downhill.len()], downhill.to_vec());
        let (mut direction, mut square) = (residual.clone(), cpu.dot(&residual, &residual));
        let enough = square * RESIDUAL_SHARE.powi(2);
        for _ in 0..CONJUGATE_STEPS_MAX {
            if square <= enough {
                break;
            }
            let mut bent = scaled(&direction, strength);
            for (row, curvature) in self.rows.iter().zip(curvatures) {
                cpu.add_multiple(&mut bent, curvature * cpu.dot(row, &direction), row);
            }
            let length = square / cpu.dot(&direction, &bent);
            cpu.add_multiple(&mut step, length, &direction);
            cpu.add_multiple(&mut residual, -length, &bent);
            let earlier = std::mem::replace(&mut square, cpu.dot(&residual, &residual));
            direction = scaled(&direction, square / earlier);
            cpu.add_multiple(&mut direction, 1.0, &residual);
        }
        step
    }
}

/// The surprise of people's choices in nats, all told, for a judge that has these margins.
pub(super) fn loss(margins: &[f32]) -> f64 {
    let surprise = |&margin: &f32| f64::from((-margin).max(0.0) + (-margin.abs()).exp().ln_1p());
    margins.iter().map(surprise).sum()
}

fn scaled(vector: &[f32], factor: f32) -> Vec<f32> {
    vector.iter().map(|number| number * factor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_hardly_any_penalty_the_weights_are_the_log_odds() {
        // The first trait wins 3 to 1, and the second loses 1 to 4.
        let kinds = [([1.0, 0.0], 3), ([-1.0, 0.0], 1), ([0.0, 1.0], 1), ([0.0, -1.0], 4)];
        let rows = kinds.iter().flat_map(|(row, count)| vec![&row[..]; *count]).collect();
        let pairs = Differences { cpu: Cpu::best(), rows };
        for start in [0.0, 8.0] {
            let mut weights = vec![start; 2];
            pairs.fit(1e-5, &mut weights);
            let error = (weights[0] - 3_f32.ln()).abs() + (weights[1] + 4_f32.ln()).abs();
            assert!(error < 0.01, "{weights:?}");
        }
    }

    #[test]
    fn the_penalty_keeps_a_trait_that_always_wins_finite() {
        let mut weights = vec![0.0; 2];
        Differences { cpu: Cpu::best(), rows: vec![&[1.0, 0.0]; 9] }.fit(0.1, &mut weights);
        let slope = 0.1 * weights[0] - 1.0 / (1.0 + weights[0].exp());
        assert!(slope.abs() < 1e-3 && weights[1] == 0.0, "{weights:?}");
    }
}
