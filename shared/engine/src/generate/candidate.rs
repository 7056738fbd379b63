//! One reply as it grows, and the rules that end it.

use std::borrow::Cow;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Finish, Reply, Request, Scored, Transcript, Words, named, sampler::History};
use crate::{Model, batch::Run, cache::Cache};

pub(super) struct Candidate {
    /// Dropped as soon as the reply is finished.
    cache: Option<Cache>,
    random: ChaCha8Rng,
    tokens: Vec<u32>,
    transcript: Transcript,
    /// With the token that ended it.
    scored: Vec<Scored>,
    finish: Finish,
}

impl Candidate {
    pub(super) fn new(model: &Model, request: &Request, index: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(request.seed);
        random.set_stream(index as u64);
        Self {
            cache: (request.max_tokens > 0).then(|| model.cache(request.prompt.len())),
            random,
            tokens: Vec::new(),
            transcript: Transcript::new(request.thinking),
            scored: Vec::new(),
            finish: Finish::Length,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.cache.is_some()
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    pub(super) fn has_begun(&self) -> bool {
        !self.scored.is_empty()
    }

    /// Whether the model has read all of it, so that its next token is to be chosen.
    pub(super) fn is_due(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.len() == self.tokens.len())
    }

    /// Has the model read its tokens again, into a fresh cache.
    pub(super) fn forget(&mut self, fresh: impl FnOnce() -> Cache) {
        self.cache = self.cache.take().map(|_| fresh());
    }

    /// What the model has yet to read of it, which is its last token unless it has forgotten more.
    /// Those are taken out of `prefill_budget`. `None` once it is finished.
    pub(super) fn run<'a>(
        &'a mut self,
        prompt: &'a Cache,
        prefill_budget: &mut usize,
    ) -> Option<Run<'a>> {
        let own = self.cache.as_mut()?;
        let unread = &self.tokens[own.len()..];
        let earlier = unread.len().checked_sub(1)?.min(*prefill_budget);
        *prefill_budget -= earlier;
        let wanted = usize::from(earlier + 1 == unread.len());
        Some(Run { shared: Some(prompt), own, tokens: &unread[..earlier + wanted], wanted })
    }

    pub(super) fn advance(
        &mut self,
        model: &Model,
        request: &Request,
        end_tokens: &[u32],
        logits: &[f32],
    ) {
        let history = History { prompt: &request.prompt, generated: &self.tokens };
        let biased = biased(named(model, logits), &request.logit_bias);
        let token = request.sampling.pick(model.cpu, &biased, history, self.random.random());
        self.scored.push(Scored::new(model, logits, token, request.alternatives));

        let mut stopped = end_tokens.contains(&token);
        if !stopped {
            self.tokens.push(token);
            stopped = self.transcript.push_token(&model.tokenizer, token, &request.stop);
        }
        if stopped {
            self.finish = Finish::Stop;
        }
        if stopped || self.tokens.len() == request.max_tokens {
            self.cache = None;
        }
    }

    /// As [`Transcript::fresh`].
    pub(super) fn fresh(&mut self, stop: &[String]) -> Words {
        self.transcript.fresh(stop, self.cache.is_none())
    }

    pub(super) fn into_reply(self) -> Reply {
        Reply::new(self.transcript, self.scored, self.finish)
    }
}

fn biased<'a>(logits: &'a [f32], bias: &[(u32, f32)]) -> Cow<'a, [f32]> {
    let mut logits = Cow::Borrowed(logits);
    for &(token, bias) in bias {
        if let Some(logit) = logits.to_mut().get_mut(token as usize) {
            *logit += bias;
        }
    }
    logits
}
