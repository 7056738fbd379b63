//! The tokens of one pass through a network, and the caches that they read and extend.

use std::{mem, ops::Range};

use rayon::prelude::*;
use tiltyard_domain::memory::BLOCK_TOKENS;
use tiltyard_kernels::{Cpu, Heads, LayerCache, Query, Rows};

use crate::dimensions::Dimensions;

/// The tokens' worth of memory that a cache of so many takes.
pub(crate) fn round_to_blocks(tokens: usize) -> usize {
    tokens.next_multiple_of(BLOCK_TOKENS as usize)
}

/// Every layer's keys and values for a run of tokens.
pub(crate) struct Cache {
    layers: Vec<LayerCache>,
    len: usize,
}

impl Cache {
    pub(crate) fn new(dimensions: Dimensions, capacity: usize) -> Self {
        Self {
            layers: (0..dimensions.layers)
                .map(|_| LayerCache::new(dimensions.heads, capacity))
                .collect(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Makes this empty cache a copy of the first `positions` of `other`.
    pub(crate) fn copy_from(&mut self, other: &Self, positions: usize) {
        self.layers
            .iter_mut()
            .zip(&other.layers)
            .for_each(|(layer, other)| layer.copy_from(other, positions));
        self.len = positions;
    }
}

/// New tokens that follow all of `shared` and then all of `own`, which they are added to.
pub(crate) struct Run<'a> {
    pub(crate) shared: Option<&'a Cache>,
    pub(crate) own: &'a mut Cache,
    pub(crate) tokens: &'a [u32],
    /// How many tokens need logits: the last ones, or under [`Sight::Whole`] the first.
    pub(crate) wanted: usize,
}

/// What a token attends to.
#[derive(Clone, Copy)]
pub(crate) enum Sight {
    /// Itself and what came before: so many positions in all, or every one.
    Behind(Option<usize>),
    /// All of its run.
    Whole,
}

pub(crate) struct Batch<'runs, 'a> {
    pub(crate) cpu: Cpu,
    pub(crate) heads: Heads,
    pub(crate) runs: &'runs mut [Run<'a>],
    /// For each token, which text of a pair it belongs to. Empty if there are no pairs.
    pub(crate) types: &'runs [u32],
}

impl Batch<'_, '_> {
    pub(crate) fn tokens(&self) -> Vec<usize> {
        self.runs.iter().flat_map(|run| run.tokens).map(|&token| token as usize).collect()
    }

    pub(crate) fn positions(&self) -> Vec<usize> {
        let positions = |run: &Run<'_>| {
            let start = run.shared.map_or(0, Cache::len) + run.own.len;
            start..start + run.tokens.len()
        };
        self.runs.iter().flat_map(positions).collect()
    }

    /// Caches each row's keys and values, and attends with its queries.
    ///
    /// After the last layer's keys nothing reads the rows whose logits are not wanted, so there they
    /// are dropped, from the result and from `residual`.
    pub(crate) fn attend(
        &mut self,
        layer: usize,
        sight: Sight,
        qkv: &Rows,
        residual: &mut Rows,
    ) -> Rows {
        let firsts =
            self.runs.iter().scan(0, |end, run| Some(mem::replace(end, *end + run.tokens.len())));
        let firsts: Vec<_> = firsts.collect();
        self.runs.par_iter_mut().zip(&firsts).for_each(|(run, &first)| {
            run.own.layers[layer].extend(qkv.iter().skip(first).take(run.tokens.len()));
        });

        let is_last = self.runs.first().is_some_and(|run| layer + 1 == run.own.layers.len());
        let (mut kept, mut queries) = (Vec::new(), Vec::new());
        for (run, first) in self.runs.iter().zip(firsts) {
            let len = run.tokens.len();
            let offsets: Range<usize> = match sight {
                _ if !is_last => 0..len,
                Sight::Behind(_) => len - run.wanted..len,
                Sight::Whole => 0..run.wanted,
            };
            let (shared, own) =
                (run.shared.map(|cache| &cache.layers[layer]), &run.own.layers[layer]);
            queries.extend(offsets.clone().map(|offset| Query {
                shared,
                own,
                visible: run.own.len + if let Sight::Whole = sight { len } else { offset + 1 },
            }));
            kept.extend(offsets.map(|offset| first + offset));
        }
        let window = if let Sight::Behind(window) = sight { window } else { None };
        let heads = Heads { window, ..self.heads };
        if kept.len() == qkv.count() {
            return self.cpu.attend(heads, qkv, &queries);
        }
        *residual = residual.select(&kept);
        self.cpu.attend(heads, &qkv.select(&kept), &queries)
    }

    /// Those of a decoder's rows whose logits are wanted. After its last layer there are no others.
    pub(crate) fn wanted_rows(&self, rows: &Rows) -> Rows {
        let (mut wanted, mut end) = (Vec::new(), 0);
        for run in self.runs.iter() {
            end += run.tokens.len();
            wanted.extend(end - run.wanted..end);
        }
        if rows.count() == wanted.len() { rows.clone() } else { rows.select(&wanted) }
    }

    /// Counts the tokens as cached, once every layer has them.
    pub(crate) fn finish(self) {
        self.runs.iter_mut().for_each(|run| run.own.len += run.tokens.len());
    }
}
