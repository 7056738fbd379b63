//! The tokens of one pass through a network, and the caches that they read and extend.

use std::{mem, ops::Range};

use rayon::prelude::*;
use tiltyard_kernels::{Cpu, DeltaRun, Heads, Query, Rows};

use crate::cache::Cache;

/// New tokens that follow all of `shared` and then all of `own`, which they are added to.
pub(crate) struct Run<'a> {
    pub(crate) shared: Option<&'a Cache>,
    pub(crate) own: &'a mut Cache,
    pub(crate) tokens: &'a [u32],
    /// How many tokens need logits: the last ones, or in a bidirectional network the first.
    pub(crate) wanted: usize,
}

impl Run<'_> {
    /// The position of its first token.
    fn start(&self) -> usize {
        self.shared.map_or(0, Cache::len) + self.own.len()
    }
}

/// It has a row for each token of each run, until it is [narrowed](Self::narrow).
pub(crate) struct Batch<'runs, 'a> {
    pub(crate) cpu: Cpu,
    /// For each token, which text of a pair it belongs to. Empty if there are no pairs.
    pub(crate) types: &'runs [u32],
    runs: &'runs mut [Run<'a>],
    is_bidirectional: bool,
    is_narrowed: bool,
}

impl<'runs, 'a> Batch<'runs, 'a> {
    pub(crate) fn new(
        cpu: Cpu,
        runs: &'runs mut [Run<'a>],
        types: &'runs [u32],
        is_bidirectional: bool,
    ) -> Self {
        Self { cpu, types, runs, is_bidirectional, is_narrowed: false }
    }

    pub(crate) fn tokens(&self) -> Vec<usize> {
        self.runs.iter().flat_map(|run| run.tokens).map(|&token| token as usize).collect()
    }

    /// For each token.
    pub(crate) fn positions(&self) -> Vec<usize> {
        self.runs.iter().flat_map(|run| run.start()..run.start() + run.tokens.len()).collect()
    }

    /// For each token, whether its text [is long](Cache::is_long).
    pub(crate) fn are_long(&self) -> Vec<bool> {
        self.runs.iter().flat_map(|run| run.tokens.iter().map(|_| run.own.is_long())).collect()
    }

    /// The rows of each run.
    pub(crate) fn spans(&self) -> Vec<Range<usize>> {
        let lengths = self.runs.iter().map(|run| self.offsets(run).len());
        lengths.scan(0, |end, len| Some(mem::replace(end, *end + len)..*end)).collect()
    }

    /// Caches the keys and values with which each token's row ends.
    pub(crate) fn remember(&mut self, slot: usize, qkv: &Rows) {
        let (spans, rows) = (self.spans(), Vec::from_iter(qkv.iter()));
        self.runs.par_iter_mut().zip(spans).for_each(|(run, span)| {
            // Such a network reads a text in one pass, so all of its layers can use one slot.
            if self.is_bidirectional {
                run.own.keys[slot].clear();
            }
            run.own.keys[slot].extend(self.cpu, &rows[span]);
        });
    }

    /// For each row. Its token sees itself, and others that are less than `window` away.
    pub(crate) fn queries(
        &self,
        slot: usize,
        heads: Heads,
        window: Option<usize>,
    ) -> Vec<Query<'_>> {
        let (reach, scale) = (window.unwrap_or(usize::MAX), (heads.dim as f32).sqrt().recip());
        let mut queries = Vec::new();
        for run in self.runs.iter() {
            let (shared, own) = (run.shared.map(|it| &it.keys[slot]), &run.own.keys[slot]);
            queries.extend(self.offsets(run).map(|offset| {
                let position = run.start() + offset;
                let ahead = if self.is_bidirectional { run.tokens.len() - offset } else { 1 };
                let seen = (position + 1).saturating_sub(reach)..position + ahead.min(reach);
                Query { shared, own, seen, bias: None, scale }
            }));
        }
        queries
    }

    /// Each run's way to the state in a recurrent slot.
    pub(crate) fn states(&mut self, slot: usize) -> Vec<DeltaRun<'_>> {
        let runs = self.runs.iter_mut().map(|run| DeltaRun {
            shared: run.shared.map(|cache| &cache.states[slot]),
            own: &mut run.own.states[slot],
            rows: run.tokens.len(),
        });
        runs.collect()
    }

    /// Drops the rows whose logits are not wanted. Nothing reads them once the caches are filled.
    pub(crate) fn narrow<'rows>(&mut self, all: impl IntoIterator<Item = &'rows mut Rows>) {
        let wanted = self.wanted();
        for rows in all.into_iter().filter(|rows| rows.count() != wanted.len()) {
            *rows = rows.select(&wanted);
        }
        self.is_narrowed = true;
    }

    pub(crate) fn wanted_rows(&self, rows: &Rows) -> Rows {
        if self.is_narrowed { rows.clone() } else { rows.select(&self.wanted()) }
    }

    /// Counts the tokens as cached, once every layer has them.
    pub(crate) fn finish(self) {
        self.runs.iter_mut().for_each(|run| run.own.advance(run.tokens.len()));
    }

    /// Which of a run's tokens have a row.
    fn offsets(&self, run: &Run<'_>) -> Range<usize> {
        if self.is_narrowed { self.wanted_offsets(run) } else { 0..run.tokens.len() }
    }

    fn wanted_offsets(&self, run: &Run<'_>) -> Range<usize> {
        let len = run.tokens.len();
        if self.is_bidirectional { 0..run.wanted } else { len - run.wanted..len }
    }

    fn wanted(&self) -> Vec<usize> {
        let runs = self.runs.iter().zip(self.spans());
        runs.flat_map(|(run, span)| self.wanted_offsets(run).map(move |it| span.start + it))
            .collect()
    }
}
