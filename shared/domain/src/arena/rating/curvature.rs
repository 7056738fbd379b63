//! The negated Hessian of the fit: a weighted graph Laplacian, plus the prior on its diagonal.
//!
//! It stays sparse, and is solved by conjugate gradients, because a platform that has run for long
//! has thousands of models of which each has met a few.

/// Exact arithmetic would need one step for each model.
const SPARE_STEPS: usize = 50;

pub(super) struct Curvature {
    pub(super) diagonal: Vec<f64>,
    links: Vec<(u32, u32, f64)>,
}

impl Curvature {
    pub(super) fn new(models: usize, prior: f64) -> Self {
        Self { diagonal: vec![prior; models], links: Vec::new() }
    }

    pub(super) fn link(&mut self, a: usize, b: usize, weight: f64) {
        self.diagonal[a] += weight;
        self.diagonal[b] += weight;
        self.links.push((a as u32, b as u32, weight));
    }

    /// The `x` for which `self * x` is `target`, to a relative `tolerance`.
    pub(super) fn solve(&self, target: &[f64], tolerance: f64) -> Vec<f64> {
        let scaled = |vector: &[f64]| -> Vec<f64> {
            vector.iter().zip(&self.diagonal).map(|(value, scale)| value / scale).collect()
        };
        let (mut solution, mut residual) = (vec![0.0; target.len()], target.to_vec());
        let mut direction = scaled(&residual);
        let mut error = dot(&residual, &direction);
        let enough = error * tolerance * tolerance;
        for _ in 0..2 * target.len() + SPARE_STEPS {
            if error <= enough {
                break;
            }
            let image = self.times(&direction);
            let length = error / dot(&direction, &image);
            add_scaled(&mut solution, length, &direction);
            add_scaled(&mut residual, -length, &image);
            let mut next = scaled(&residual);
            let next_error = dot(&residual, &next);
            add_scaled(&mut next, next_error / error, &direction);
            (direction, error) = (next, next_error);
        }
        solution
    }

    fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut image: Vec<f64> = vector.iter().zip(&self.diagonal).map(|(x, d)| x * d).collect();
        for &(a, b, weight) in &self.links {
            image[a as usize] -= weight * vector[b as usize];
            image[b as usize] -= weight * vector[a as usize];
        }
        image
    }
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(super) fn add_scaled(sum: &mut [f64], factor: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += factor * value);
}
