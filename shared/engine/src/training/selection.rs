//! Chooses the layer and the penalty, by nested cross-validation over whole prompts.
//!
//! The choice is made once from all prompts, for the judge. It is also made without each fold, and
//! that fold is scored with the result, so the figure that is reported owes nothing to the choosing.

use std::array;

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use tiltyard_kernels::{Cpu, Rows};

use super::fit::{Differences, loss};

pub(super) const FOLDS: usize = 3;
pub(super) const INNER_FOLDS: usize = 4;
/// How often the prompts are dealt into folds. One deal's luck moves the figure by a point or two.
const DEALS: usize = 3;
/// Strongest first, so that each fit starts from the one before.
const STRENGTHS: [f64; 10] = [30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001];

pub(super) struct Selection {
    cpu: Cpu,
    deals: [Deal; DEALS],
    /// The best so far for each fold of each deal, without that fold.
    without_folds: [[Candidate; FOLDS]; DEALS],
    best: Candidate,
}

/// For each pair, its prompt's place in a shuffled order.
struct Deal(Vec<usize>);

impl Deal {
    fn fold(&self, pair: usize) -> usize {
        self.0[pair] % FOLDS
    }

    fn inner_fold(&self, pair: usize) -> usize {
        self.0[pair] / FOLDS % INNER_FOLDS
    }
}

#[derive(Default)]
pub(super) struct Candidate {
    pub(super) layer: usize,
    pub(super) strength: f64,
    pub(super) weights: Vec<f32>,
    /// On the inner folds. It tells candidates apart with less noise than agreement does.
    loss: Option<f64>,
    /// Of every pair.
    margins: Vec<f32>,
}

/// One layer's differences, standardized by `scales`.
struct Layer {
    cpu: Cpu,
    number: usize,
    differences: Rows,
    scales: Vec<f32>,
}

impl Selection {
    /// `prompts` has the number of each pair's prompt, from 0 to below `count`.
    pub(super) fn new(cpu: Cpu, prompts: &[usize], count: usize) -> Self {
        let (mut places, mut random) = (Vec::from_iter(0..count), ChaCha8Rng::seed_from_u64(0));
        let deals = array::from_fn(|_| {
            places.shuffle(&mut random);
            Deal(prompts.iter().map(|&prompt| places[prompt]).collect())
        });
        Self { cpu, deals, without_folds: Default::default(), best: Candidate::default() }
    }

    /// `differences` has a row for each pair.
    pub(super) fn try_layer(&mut self, number: usize, mut differences: Rows) {
        let scales = standardize(&mut differences);
        let layer = Layer { cpu: self.cpu, number, differences, scales };
        layer.challenge(&mut self.best, &self.deals, |_| true);
        self.without_folds.par_iter_mut().zip(&self.deals).for_each(|(folds, deal)| {
            folds.par_iter_mut().enumerate().for_each(|(fold, best)| {
                layer.challenge(best, [deal], |pair| deal.fold(pair) != fold);
            });
        });
    }

    /// The judge's head, and for each pair the share of deals in which a head that had not seen its
    /// prompt got it right.
    pub(super) fn finish(self) -> (Candidate, Vec<f64>) {
        let share = |pair| {
            let deals = self.deals.iter().zip(&self.without_folds);
            let margins = deals.map(|(deal, folds)| folds[deal.fold(pair)].margins[pair]);
            let points = margins.map(|it| (f64::from(it > 0.0) + f64::from(it >= 0.0)) / 2.0);
            points.sum::<f64>() / DEALS as f64
        };
        let shares = (0..self.best.margins.len()).map(share).collect();
        (self.best, shares)
    }
}

impl Layer {
    /// Takes the place of `best` if it does better on the inner folds of the pairs that are in.
    fn challenge<'a>(
        &self,
        best: &mut Candidate,
        deals: impl IntoIterator<Item = &'a Deal>,
        is_in: impl Fn(usize) -> bool,
    ) {
        let folds = deals.into_iter().flat_map(|deal| (0..INNER_FOLDS).map(move |it| (deal, it)));
        let splits = Vec::from_iter(folds.map(|(deal, fold)| {
            [false, true].map(|is_held| {
                self.pairs(|pair| is_in(pair) && (deal.inner_fold(pair) == fold) == is_held)
            })
        }));
        let (strength, loss) = best_strength(&splits, self.scales.len());
        if best.loss.is_none_or(|lowest| loss < lowest) {
            let mut weights = vec![0.0; self.scales.len()];
            self.pairs(is_in).fit(strength as f32, &mut weights);
            let margins = self.pairs(|_| true).margins(&weights);
            weights.iter_mut().zip(&self.scales).for_each(|(weight, scale)| *weight *= scale);
            *best = Candidate { layer: self.number, strength, weights, loss: Some(loss), margins };
        }
    }

    fn pairs(&self, is_wanted: impl Fn(usize) -> bool) -> Differences<'_> {
        let wanted = self.differences.iter().enumerate().filter(|&(pair, _)| is_wanted(pair));
        Differences { cpu: self.cpu, rows: wanted.map(|(_, row)| row).collect() }
    }
}

/// Each split has pairs to fit and pairs to try. It weakens the penalty for as long as that helps.
fn best_strength(splits: &[[Differences<'_>; 2]], width: usize) -> (f64, f64) {
    let (mut weights, mut best) = (vec![vec![0.0; width]; splits.len()], (STRENGTHS[0], f64::MAX));
    for strength in STRENGTHS {
        let losses = splits.par_iter().zip(&mut weights).map(|([fitted, held], weights)| {
            fitted.fit(strength as f32, weights);
            loss(&held.margins(weights))
        });
        // Added in order, so that the number of threads changes no bit.
        let total = losses.collect::<Vec<_>>().iter().sum();
        if total >= best.1 {
            break;
        }
        best = (strength, total);
    }
    best
}

/// Gives each column a root mean square of 1, so that a model's few huge numbers do not take all
/// the weight. Which reply won makes no difference to that. Returns the factors.
fn standardize(rows: &mut Rows) -> Vec<f32> {
    let mut squares = vec![0.0; rows.width()];
    for row in rows.iter() {
        squares.iter_mut().zip(row).for_each(|(sum, &number)| *sum += f64::from(number).powi(2));
    }
    let scale =
        |&sum: &f64| if sum > 0.0 { (rows.count() as f64 / sum).sqrt() as f32 } else { 0.0 };
    let scales = Vec::from_iter(squares.iter().map(scale));
    for row in rows.iter_mut() {
        row.iter_mut().zip(&scales).for_each(|(number, scale)| *number *= scale);
    }
    scales
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use tiltyard_domain::{
        chat::ChatRequest,
        preference::{Agreement, Comparison, PromptDigest},
    };

    use super::*;

    const WIDTH: usize = 48;
    const PROMPTS: usize = 40;
    const REPEATS: usize = 5;

    /// Each prompt has one pair, voted on several times. In layer 2, `signal` is added to eight tiny columns.
    fn select(seed: u64, signal: f32) -> (Candidate, Agreement) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let prompts = Vec::from_iter((0..PROMPTS).flat_map(|prompt| [prompt; REPEATS]));
        let mut selection = Selection::new(Cpu::best(), &prompts, PROMPTS);
        for layer in 1..=3 {
            let row = |_| {
                let mut row = Vec::from_iter((0..WIDTH).map(|_| random.random_range(-1.0..1.0)));
                row[0] = 0.0;
                row[1] *= 1000.0;
                let added = if layer == 2 { signal } else { 0.0 };
                row[2..10].iter_mut().for_each(|number| *number = (*number + added) / 1000.0);
                row.repeat(REPEATS)
            };
            selection.try_layer(layer, Rows::new(WIDTH, (0..PROMPTS).flat_map(row).collect()));
        }
        let (best, shares) = selection.finish();
        let compare = |(prompt, points): (usize, f64)| {
            let chat = ChatRequest { memory: prompt.to_string(), ..ChatRequest::default() };
            Comparison { prompt: PromptDigest::of(&chat), points, lengths: [1, 1] }
        };
        let all = Vec::from_iter(prompts.into_iter().zip(shares).map(compare));
        (best, Agreement::cross_validated(&all).unwrap())
    }

    #[test]
    fn the_layer_with_the_signal_is_found_whatever_the_scale_of_its_columns() {
        let (best, Agreement { agreement, .. }) = select(1, 3.0);
        assert!(best.layer == 2 && agreement > 0.95, "{}, {agreement}", best.layer);
        assert!(best.weights[7] > 50.0 && best.weights[0] == 0.0, "{:?}", best.weights);
    }

    #[test]
    fn noise_that_can_be_learnt_by_heart_is_rarely_taken_for_a_taste() {
        const RUNS: u64 = 400;
        let all = Vec::from_par_iter((0..RUNS).into_par_iter().map(|seed| select(seed, 0.0).1));
        let mean = all.iter().map(|it| it.agreement).sum::<f64>() / RUNS as f64;
        let above = all.iter().filter(|it| it.is_above_chance()).count() as u64;
        let covered = all.iter().filter(|it| (it.low..it.high).contains(&0.5)).count() as u64;
        println!(
            "{above} of {RUNS} are above chance, and {covered} cover it; the mean is {mean:.3}"
        );
        assert!((mean - 0.5).abs() < 0.02 && above <= RUNS / 40 && covered >= RUNS * 19 / 20);
    }
}
