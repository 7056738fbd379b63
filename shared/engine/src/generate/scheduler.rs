//! Runs requests together, so that each weight is read once for all of them, and each prompt too.

use std::collections::VecDeque;

use super::{
    Checked, Output, Request, Words,
    generation::Generation,
    prefix_cache::{PrefixCache, PrefixLimits, recall},
};
use crate::Model;

/// Prompt tokens in one step: enough to be bound by arithmetic, and few enough that a new request
/// does not stall the running ones for long.
const PREFILL_TOKENS: usize = 128;
/// More candidates than this gain nothing from sharing a step.
const CANDIDATES_MAX: usize = 64;
/// Fewer tokens than this are read again, rather than waited for while another request reads them.
pub(super) const WORTH_WAITING_TOKENS: usize = 16;

/// `T` is whatever the caller needs to answer a request.
pub struct Scheduler<'model, T> {
    model: &'model Model,
    prefixes: PrefixCache,
    waiting: VecDeque<(T, Request)>,
    running: Vec<(T, Generation)>,
}

impl<'model, T> Scheduler<'model, T> {
    /// The caller bounds the KV cache of what it adds.
    pub fn new(model: &'model Model, limits: PrefixLimits) -> Self {
        let prefixes = PrefixCache::new(limits);
        Self { model, prefixes, waiting: VecDeque::new(), running: Vec::new() }
    }

    pub fn add(&mut self, tag: T, request: Checked) {
        self.waiting.push_back((tag, request.request));
    }

    /// Abandons the requests that nobody is waiting for.
    pub fn retain(&mut self, is_wanted: impl Fn(&T) -> bool) {
        self.waiting.retain(|(tag, _)| is_wanted(tag));
        self.running.retain(|(tag, _)| is_wanted(tag));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// One pass through the model. `on_text` hears what each request's first candidate adds.
    /// Returns the requests that have finished.
    pub fn step(&mut self, mut on_text: impl FnMut(&T, Words)) -> Vec<(T, Output)> {
        if self.is_idle() {
            return Vec::new();
        }
        self.admit();
        let mut budget = PREFILL_TOKENS;
        let mut runs: Vec<_> = self
            .running
            .iter_mut()
            .flat_map(|(_, generation)| generation.runs(self.model, &mut budget))
            .collect();
        let logits = self.model.forward(&mut runs);
        let mut rows = logits.iter();
        for (tag, generation) in &mut self.running {
            generation.advance(self.model, &mut rows);
            let words = generation.fresh_words();
            if !words.is_empty() {
                on_text(tag, words);
            }
        }
        let finished = self.running.extract_if(.., |(_, generation)| generation.is_finished());
        finished
            .map(|(tag, generation)| {
                let (output, request, cache) = generation.finish();
                self.prefixes.keep(request.cache_scope, request.prompt, cache);
                (tag, output)
            })
            .collect()
    }

    /// In order of arrival, so that a large request is not starved by small ones.
    fn admit(&mut self) {
        while self.waiting.front().is_some_and(|(_, next)| self.can_start(next))
            && let Some((tag, request)) = self.waiting.pop_front()
        {
            let mut cache = self.model.cache(request.prompt.len());
            recall(
                self.generations().map(Generation::prefix).chain(self.prefixes.iter()),
                &request,
                &mut cache,
            );
            self.running.push((tag, Generation::new(self.model, request, cache)));
        }
    }

    /// Prompts are read in turn, so it loses nothing by waiting for one that starts as its own does.
    fn can_start(&self, request: &Request) -> bool {
        let candidates: usize = self.generations().map(|it| it.request.candidates).sum();
        (self.running.is_empty() || candidates + request.candidates <= CANDIDATES_MAX)
            && self.generations().all(|it| it.unread_of(request) < WORTH_WAITING_TOKENS)
    }

    fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.running.iter().map(|(_, generation)| generation)
    }
}
