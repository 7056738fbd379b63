//! One reply as it grows, and the rules that end it.

use std::borrow::Cow;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Finish, Reply, Request, Scored, Transcript, Words, named, sampler::History};
use crate::Model;

pub(super) struct Candidate {
    /// Its place among the request's replies.
    pub(super) index: usize,
    random: ChaCha8Rng,
    tokens: Vec<u32>,
    transcript: Transcript,
    /// With the token that ended it.
    scored: Vec<Scored>,
    /// `None` while it is running.
    finish: Option<Finish>,
}

impl Candidate {
    pub(super) fn new(request: &Request, index: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(request.seed);
        random.set_stream(index as u64);
        Self {
            index,
            random,
            tokens: Vec::new(),
            transcript: Transcript::new(request.thinking),
            scored: Vec::new(),
            finish: (request.max_tokens == 0).then_some(Finish::Length),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.finish.is_none()
    }

    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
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
        self.finish = match stopped {
            true => Some(Finish::Stop),
            false => (self.tokens.len() == request.max_tokens).then_some(Finish::Length),
        };
    }

    /// As [`Transcript::fresh`].
    pub(super) fn fresh(&mut self, stop: &[String]) -> Words {
        self.transcript.fresh(stop, self.finish.is_some())
    }

    pub(super) fn into_reply(self) -> Reply {
        Reply::new(self.transcript, self.scored, self.finish.unwrap_or(Finish::Length))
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
