//! One reply as it grows, and the rules that end it.

use std::borrow::Cow;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Finish, Reply, Request, Scored, named, reply_text::ReplyText, sampler::History};
use crate::{
    Model,
    batch::{Cache, Run},
};

pub(super) struct Candidate {
    /// Dropped as soon as the reply is finished.
    cache: Option<Cache>,
    random: ChaCha8Rng,
    tokens: Vec<u32>,
    /// The text of the first `decoded_tokens`, which ends with a whole character.
    decoded: ReplyText,
    decoded_tokens: usize,
    reply: Reply,
}

impl Candidate {
    pub(super) fn new(model: &Model, request: &Request, index: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(request.seed);
        random.set_stream(index as u64);
        Self {
            cache: (request.max_tokens > 0)
                .then(|| Cache::new(model.dimensions, request.max_tokens)),
            random,
            tokens: Vec::new(),
            decoded: ReplyText::default(),
            decoded_tokens: 0,
            reply: Reply { text: String::new(), tokens: Vec::new(), finish: Finish::Length },
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.cache.is_some()
    }

    /// Its last token, to be run through the model; `None` once it is finished.
    pub(super) fn run<'a>(&'a mut self, prompt: &'a Cache) -> Option<Run<'a>> {
        let tokens = std::slice::from_ref(self.tokens.last()?);
        Some(Run { shared: Some(prompt), own: self.cache.as_mut()?, tokens, wanted: 1 })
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
        self.reply.tokens.push(Scored::new(model, logits, token, request.alternatives));

        let mut stopped = end_tokens.contains(&token);
        if !stopped {
            self.tokens.push(token);
            (self.reply.text, stopped) = self.decode(model, token).settled(&request.stop);
        }
        if stopped {
            self.reply.finish = Finish::Stop;
        }
        if stopped || self.tokens.len() == request.max_tokens {
            self.cache = None;
        }
    }

    /// Whole characters are decoded once and kept. Decoding from the start would lose them: byte
    /// fallback turns a whole run of byte tokens into U+FFFD if any of it is unfinished.
    fn decode(&mut self, model: &Model, token: u32) -> Cow<'_, ReplyText> {
        let fresh = model.tokenizer.continuation(&self.tokens[self.decoded_tokens..]);
        if fresh.ends_with(char::REPLACEMENT_CHARACTER) {
            let mut unfinished = self.decoded.clone();
            unfinished.push(&fresh);
            return Cow::Owned(unfinished);
        }
        self.decoded.push(&fresh);
        if let Some(spelling) = model.tokenizer.special(token) {
            self.decoded.push_special(spelling);
        }
        self.decoded_tokens = self.tokens.len();
        Cow::Borrowed(&self.decoded)
    }

    /// The text that no later token can take back.
    pub(super) fn final_text(&self, stop: &[String]) -> &str {
        let text = &self.reply.text;
        if self.is_running() {
            &text[..self.decoded.certain_len(stop).min(text.len())]
        } else {
            text
        }
    }

    pub(super) fn into_reply(self) -> Reply {
        self.reply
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
