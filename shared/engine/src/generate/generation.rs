//! One request in progress: first its prompt, then its candidates.

use std::mem;

use rayon::prelude::*;

use super::{
    Output, Request, Scored, Words, branch::Branch, candidate::Candidate, prefix_cache::Prefix,
};
use crate::{
    Model,
    batch::Run,
    cache::{Cache, REWIND_TOKENS},
};

pub(super) struct Generation {
    pub(super) request: Request,
    end_tokens: Vec<u32>,
    /// The prompt's, which every candidate reads.
    prompt: Cache,
    /// For a model with recurrent states: the prompt's cache where another prompt can resume from.
    bookmark: Option<Cache>,
    cached_tokens: usize,
    prompt_scores: Vec<Scored>,
    branches: Vec<Branch>,
    finished: Vec<Candidate>,
    /// What [`Self::runs`] last asked of the model.
    pending: Pending,
}

#[derive(Clone, Copy)]
enum Pending {
    Prompt { logits: usize },
    Candidates,
}

impl Generation {
    /// `prompt` may already hold a start of the request's prompt, but not all of it.
    pub(super) fn new(model: &Model, request: Request, prompt: Cache) -> Self {
        let end_tokens = request.ending_tokens(&model.outline());
        let candidates =
            (0..request.candidates).map(|index| Candidate::new(&request, index)).collect();
        let (trunk, mut finished) =
            (Branch { candidates, cache: model.cache(request.prompt.len()) }, Vec::new());
        Self {
            branches: trunk.fork(&mut finished).collect(),
            finished,
            request,
            end_tokens,
            cached_tokens: prompt.len(),
            prompt,
            bookmark: None,
            prompt_scores: Vec::new(),
            pending: Pending::Candidates,
        }
    }

    /// Its part of the next batch. Tokens that are known already are taken out of `prefill_budget`.
    pub(super) fn runs(&mut self, model: &Model, prefill_budget: &mut usize) -> Vec<Run<'_>> {
        self.reread_if_long(model);
        let (read, len) = (self.prompt.len(), self.request.prompt.len());
        if read == len {
            self.pending = Pending::Candidates;
            let branches = self.branches.iter_mut();
            return branches.filter_map(|it| it.run(&self.prompt, prefill_budget)).collect();
        }
        let mut end = len;
        if !self.prompt.states.is_empty() && self.bookmark.is_none() {
            match len.saturating_sub(REWIND_TOKENS) {
                place if read < place => end = place,
                _ => self.bookmark = Some(self.prompt.clone()),
            }
        }
        let tokens = &self.request.prompt[read..end.min(read + *prefill_budget)];
        *prefill_budget -= tokens.len();
        let wanted = match self.branches.iter().any(|branch| !branch.tokens().is_empty()) {
            true => 0,
            false if self.request.score_prompt => tokens.len(),
            false => usize::from(read + tokens.len() == len),
        };
        self.pending = Pending::Prompt { logits: wanted };
        vec![Run { shared: None, own: &mut self.prompt, tokens, wanted }]
    }

    /// With LongRoPE, a text that has just become long is read again from its start, as in transformers.
    fn reread_if_long(&mut self, model: &Model) {
        let written = self.branches.iter().map(|branch| branch.tokens().len()).max();
        let text_tokens = self.request.prompt.len() + written.unwrap_or(0);
        if !self.prompt.is_long() && model.cache_layout.is_long(text_tokens) {
            (self.prompt, self.bookmark) = (model.cache(text_tokens), None);
            self.branches.iter_mut().for_each(|branch| branch.cache = model.cache(text_tokens));
        }
    }

    /// Takes the logits that its runs wanted from the front of `rows`.
    pub(super) fn advance<'a>(
        &mut self,
        model: &Model,
        rows: &mut impl Iterator<Item = &'a [f32]>,
    ) {
        let Self { request, end_tokens, .. } = self;
        let due = self.branches.iter_mut().filter(|branch| branch.is_due());
        let steps: Vec<_> = match self.pending {
            Pending::Candidates => due.zip(rows).collect(),
            Pending::Prompt { logits } => {
                let rows: Vec<_> = rows.take(logits).collect();
                let following =
                    &request.prompt[(self.prompt.len() + 1 - logits).min(request.prompt.len())..];
                let scores = rows.par_iter().zip(following);
                self.prompt_scores.par_extend(
                    scores
                        .map(|(row, &token)| Scored::new(model, row, token, request.alternatives)),
                );
                let last =
                    rows.last().copied().filter(|_| self.prompt.len() == request.prompt.len());
                due.zip(last).collect()
            }
        };
        steps.into_par_iter().for_each(|(branch, logits)| {
            let candidates = branch.candidates.par_iter_mut();
            candidates.for_each(|candidate| candidate.advance(model, request, end_tokens, logits));
        });
        let branches = mem::take(&mut self.branches).into_iter();
        self.branches = branches.flat_map(|branch| branch.fork(&mut self.finished)).collect();
    }

    /// What the first candidate has said since this was last called.
    pub(super) fn fresh_words(&mut self) -> Words {
        let running = self.branches.iter_mut().flat_map(|branch| &mut branch.candidates);
        let first = running.chain(&mut self.finished).find(|candidate| candidate.index == 0);
        first.map(|it| it.fresh(&self.request.stop)).unwrap_or_default()
    }

    /// What another request can take over of its prompt.
    pub(super) fn prefix(&self) -> Prefix<'_> {
        let Request { cache_scope, prompt, .. } = &self.request;
        Prefix { scope: cache_scope, prompt, cache: self.bookmark.as_ref().unwrap_or(&self.prompt) }
    }

    /// How many of the tokens that `other` starts with this one has yet to read.
    pub(super) fn unread_of(&self, other: &Request) -> usize {
        self.prefix().in_common_with(other).saturating_sub(self.prompt.len())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.prompt.len() == self.request.prompt.len() && self.branches.is_empty()
    }

    /// Also gives back the request and the cache of its [prefix](Self::prefix).
    pub(super) fn finish(mut self) -> (Output, Request, Cache) {
        self.finished.sort_by_key(|candidate| candidate.index);
        let replies = self.finished.into_iter().map(Candidate::into_reply).collect();
        (
            Output { prompt: self.prompt_scores, cached_tokens: self.cached_tokens, replies },
            self.request,
            self.bookmark.unwrap_or(self.prompt),
        )
    }
}
