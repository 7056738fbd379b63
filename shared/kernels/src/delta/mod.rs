//! The gated delta rule: a layer that keeps a matrix for each head in place of keys and values.
//!
//! Each token lets its head's matrix fade, and then corrects what the matrix answers to the token's
//! key towards the token's value. Tokens go through one by one, so it makes no difference where a
//! prompt is cut into passes.

#[cfg(test)]
mod tests;

use fearless_simd::{dispatch, f32x16, prelude::*};
use rayon::prelude::*;

use crate::{
    Activation, Cpu, Rows,
    lanes::{LANES, Line, dot, update},
};

/// The columns of a matrix are independent. So many lines of them go through all tokens together,
/// and stay in the first cache while they do.
const STRIP: usize = 2;
type Strip = [Line; STRIP];

#[derive(Debug, Clone, Copy)]
pub struct DeltaHeads {
    /// Of queries and of keys. Divides `values`.
    pub keys: usize,
    pub values: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// How many tokens the convolution spans.
    pub taps: usize,
}

impl DeltaHeads {
    /// Of all queries, keys and values.
    pub fn width(&self) -> usize {
        2 * self.keys * self.key_dim + self.values * self.value_dim
    }

    /// The memory of one [`DeltaState`].
    pub fn state_bytes(&self) -> usize {
        self.values * self.matrix_len() * size_of::<Strip>()
            + (self.taps - 1) * self.width() * size_of::<f32>()
    }

    fn matrix_len(&self) -> usize {
        self.value_dim.div_ceil(STRIP * LANES) * self.key_dim
    }
}

/// All that one layer remembers of a run of tokens. It is empty until it has read one.
#[derive(Debug, Clone, Default)]
pub struct DeltaState {
    /// The last inputs of the convolution, oldest first.
    recent: Vec<f32>,
    /// By head, then strip of columns, then row.
    matrices: Vec<Strip>,
}

/// Rows that follow what `own` has read or, while that is empty, what `shared` has.
pub struct DeltaRun<'a> {
    pub shared: Option<&'a DeltaState>,
    pub own: &'a mut DeltaState,
    pub rows: usize,
}

impl DeltaRun<'_> {
    fn fork(&mut self, heads: DeltaHeads) {
        if !self.own.matrices.is_empty() {
            return;
        }
        *self.own = match self.shared.filter(|shared| !shared.matrices.is_empty()) {
            Some(shared) => shared.clone(),
            None => DeltaState {
                recent: vec![0.0; (heads.taps - 1) * heads.width()],
                matrices: vec![Strip::default(); heads.values * heads.matrix_len()],
            },
        };
    }
}

impl Cpu {
    /// Mixes the queries, keys and values at the start of each row with those of the tokens just
    /// before it. `weights` has a row for each of those tokens, oldest first.
    pub fn convolve(
        self,
        heads: DeltaHeads,
        runs: &mut [DeltaRun<'_>],
        input: &Rows,
        weights: &Rows,
        activation: Activation,
    ) -> Rows {
        runs.par_iter_mut().for_each(|run| run.fork(heads));
        let (width, mut rows) = (heads.width(), input.iter().map(|row| &row[..heads.width()]));
        let with_recent = runs.iter().map(|run| {
            Vec::from_iter(run.own.recent.chunks(width).chain(rows.by_ref().take(run.rows)))
        });
        let with_recent = Vec::from_iter(with_recent);
        let windows = Vec::from_iter(with_recent.iter().flat_map(|rows| rows.windows(heads.taps)));
        let mut output = Rows::unfilled(windows.len(), width);
        output.for_each_row(|index, row| {
            row.fill(0.0);
            for (input, weights) in windows[index].iter().zip(weights.iter()) {
                dispatch!(self.level, simd => update(simd, row, [input, weights],
                    #[inline(always)] |sum, [x, weight]| x.mul_add(weight, sum)
                ));
            }
        });
        self.activate(activation, &mut output);
        let last = with_recent.iter().map(|rows| rows[rows.len() + 1 - heads.taps..].concat());
        for (recent, run) in Vec::from_iter(last).into_iter().zip(runs) {
            run.own.recent = recent;
        }
        output
    }

    /// What each head's matrix answers to each row's query, once it has learnt from that row.
    ///
    /// A row of `gates` has, for each head of values, how much of the error is corrected, and then
    /// how much of the matrix is kept.
    pub fn delta_rule(
        self,
        heads: DeltaHeads,
        runs: &mut [DeltaRun<'_>],
        qkv: &Rows,
        gates: &Rows,
    ) -> Rows {
        runs.par_iter_mut().for_each(|run| run.fork(heads));
        let mut output = Rows::unfilled(qkv.count(), heads.values * heads.value_dim);
        let (mut rows, mut tasks) = (output.iter_mut().zip(qkv.iter().zip(gates.iter())), vec![]);
        for run in runs {
            let first = tasks.len();
            let matrices = run.own.matrices.chunks_mut(heads.matrix_len());
            tasks.extend(matrices.map(|matrix| (matrix, Vec::with_capacity(run.rows))));
            for (output, (qkv, gates)) in rows.by_ref().take(run.rows) {
                for (head, output) in output.chunks_mut(heads.value_dim).enumerate() {
                    tasks[first + head].1.push(Step::new(heads, head, [qkv, gates], output));
                }
            }
        }
        tasks.into_par_iter().for_each(|(matrix, mut steps)| {
            dispatch!(self.level, simd => learn(simd, matrix, &mut steps, heads.key_dim));
        });
        drop(rows);
        output
    }
}

/// One token of one head.
struct Step<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    corrected: f32,
    kept: f32,
    output: &'a mut [f32],
}

impl<'a> Step<'a> {
    fn new(
        heads: DeltaHeads,
        head: usize,
        [qkv, gates]: [&'a [f32]; 2],
        output: &'a mut [f32],
    ) -> Self {
        let DeltaHeads { keys, values, key_dim, value_dim, .. } = heads;
        let key_head = head / (values / keys);
        Self {
            query: &qkv[key_head * key_dim..][..key_dim],
            key: &qkv[(keys + key_head) * key_dim..][..key_dim],
            value: &qkv[2 * keys * key_dim + head * value_dim..][..value_dim],
            corrected: gates[head],
            kept: gates[values + head],
            output,
        }
    }
}

#[inline(always)]
fn learn<S: Simd>(simd: S, matrix: &mut [Strip], steps: &mut [Step<'_>], key_dim: usize) {
    for (column, strip) in (0..).step_by(STRIP * LANES).zip(matrix.chunks_exact_mut(key_dim)) {
        for step in steps.iter_mut() {
            let zeros = [f32x16::splat(simd, 0.0); STRIP];
            let (mut to_key, mut to_query, mut changes) = (zeros, zeros, zeros);
            for ((row, &key), &query) in strip.iter().zip(step.key).zip(step.query) {
                for at in 0..STRIP {
                    let line = f32x16::load_array_ref(simd, &row[at].0);
                    to_key[at] = line.mul_add(key, to_key[at]);
                    to_query[at] = line.mul_add(query, to_query[at]);
                }
            }

            // The change adds a multiple of itself to the answer, so the matrix is read only once.
            let overlap = dot(simd, step.query, step.key);
            let len = (step.value.len() - column).min(STRIP * LANES);
            let mut numbers = [[0.0; LANES]; STRIP];
            numbers.as_flattened_mut()[..len].copy_from_slice(&step.value[column..][..len]);
            for at in 0..STRIP {
                let value = f32x16::load_array_ref(simd, &numbers[at]);
                changes[at] = (value - to_key[at] * step.kept) * step.corrected;
                changes[at]
                    .mul_add(overlap, to_query[at] * step.kept)
                    .store_array(&mut numbers[at]);
            }
            step.output[column..][..len].copy_from_slice(&numbers.as_flattened()[..len]);

            for (row, &key) in strip.iter_mut().zip(step.key) {
                for at in 0..STRIP {
                    let kept = f32x16::load_array_ref(simd, &row[at].0) * step.kept;
                    changes[at].mul_add(key, kept).store_array(&mut row[at].0);
                }
            }
        }
    }
}
