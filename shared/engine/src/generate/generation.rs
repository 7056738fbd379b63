//! One request in progress: first its prompt, then its candidates.

use rayon::prelude::*;

use super::{Output, Request, Scored, candidate::Candidate};
use crate::{
    Model,
    batch::{Cache, Run},
};

pub(super) struct Generation {
    pub(super) request: Request,
    end_tokens: Vec<u32>,
    /// The prompt's keys and values, which every candidate reads.
    prompt: Cache,
    cached_tokens: usize,
    prompt_scores: Vec<Scored>,
    candidates: Vec<Candidate>,
    /// What [`Self::runs`] last asked of the model.
    pending: Pending,
    streamed_bytes: usize,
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
        Self {
            candidates: (0..request.candidates)
                .map(|index| Candidate::new(model, &request, index))
                .collect(),
            request,
            end_tokens,
            cached_tokens: prompt.len(),
            prompt,
            prompt_scores: Vec::new(),
            pending: Pending::Candidates,
            streamed_bytes: 0,
        }
    }

    /// Its part of the next batch. Tokens of the prompt are taken out of `prefill_budget`.
    pub(super) fn runs(&mut self, prefill_budget: &mut usize) -> Vec<Run<'_>> {
        let unread = &self.request.prompt[self.prompt.len()..];
        if unread.is_empty() {
            self.pending = Pending::Candidates;
            return self
                .candidates
                .iter_mut()
                .filter_map(|candidate| candidate.run(&self.prompt))
                .collect();
        }
        let tokens = &unread[..unread.len().min(*prefill_budget)];
        *prefill_budget -= tokens.len();
        let wanted = if self.request.score_prompt {
            tokens.len()
        } else {
            usize::from(tokens.len() == unread.len())
        };
        self.pending = Pending::Prompt { logits: wanted };
        vec![Run { shared: None, own: &mut self.prompt, tokens, wanted }]
    }

    /// Takes the logits that its runs wanted from the front of `rows`.
    pub(super) fn advance<'a>(
        &mut self,
        model: &Model,
        rows: &mut impl Iterator<Item = &'a [f32]>,
    ) {
        let Self { request, end_tokens, .. } = self;
        let running = self.candidates.iter_mut().filter(|candidate| candidate.is_running());
        let steps: Vec<_> = match self.pending {
            Pending::Candidates => running.zip(rows).collect(),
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
                running.zip(last.into_iter().cycle()).collect()
            }
        };
        steps
            .into_par_iter()
            .for_each(|(candidate, logits)| candidate.advance(model, request, end_tokens, logits));
    }

    /// What the first candidate has said since this was last called.
    pub(super) fn fresh_text(&mut self) -> &str {
        let text =
            self.candidates.first().map(|candidate| candidate.final_text(&self.request.stop));
        let fresh = text.and_then(|text| text.get(self.streamed_bytes..)).unwrap_or_default();
        self.streamed_bytes += fresh.len();
        fresh
    }

    pub(super) fn is_finished(&self) -> bool {
        self.prompt.len() == self.request.prompt.len()
            && !self.candidates.iter().any(Candidate::is_running)
    }

    /// Also gives back the request and its prompt's cache.
    pub(super) fn finish(self) -> (Output, Request, Cache) {
        let replies = self.candidates.into_iter().map(Candidate::into_reply).collect();
        (
            Output { prompt: self.prompt_scores, cached_tokens: self.cached_tokens, replies },
            self.request,
            self.prompt,
        )
    }
}
