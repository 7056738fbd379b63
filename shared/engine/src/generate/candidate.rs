//! One reply as it grows, and the rules that end it.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Finish, Reply, Request, Scored, named, sampler::History};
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
    decoded: String,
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
            decoded: String::new(),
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
        let token =
            request.sampling.pick(model.cpu, named(model, logits), history, self.random.random());
        self.reply.tokens.push(Scored::new(model, logits, token, request.alternatives));

        let mut stopped = end_tokens.contains(&token);
        if !stopped {
            self.tokens.push(token);
            (self.reply.text, stopped) = settle(self.decode(model), &request.stop);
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
    fn decode(&mut self, model: &Model) -> String {
        let fresh = model.tokenizer.continuation(&self.tokens[self.decoded_tokens..]);
        let text = format!("{}{fresh}", self.decoded);
        if !fresh.ends_with(char::REPLACEMENT_CHARACTER) {
            self.decoded.push_str(&fresh);
            self.decoded_tokens = self.tokens.len();
        }
        text
    }

    /// The text that no later token can take back.
    pub(super) fn final_text(&self, stop: &[String]) -> &str {
        if self.is_running() {
            without_partial_stop(&self.reply.text, stop)
        } else {
            &self.reply.text
        }
    }

    pub(super) fn into_reply(self) -> Reply {
        self.reply
    }
}

/// Cuts `text` at its earliest stop, and says whether it had one. An unfinished last character,
/// which decodes as U+FFFD, is left out.
fn settle(mut text: String, stop: &[String]) -> (String, bool) {
    let stop_at = stop.iter().filter_map(|word| text.find(word)).min();
    text.truncate(stop_at.unwrap_or(text.trim_end_matches(char::REPLACEMENT_CHARACTER).len()));
    (text, stop_at.is_some())
}

fn without_partial_stop<'a>(text: &'a str, stop: &[String]) -> &'a str {
    let could_be_a_stop = |&at: &usize| stop.iter().any(|word| word.starts_with(&text[at..]));
    &text[..text.char_indices().map(|(at, _)| at).find(could_be_a_stop).unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_of_overlapping_stops_wins() {
        let stop = ["\n", ">", "<>"].map(str::to_owned);
        assert_eq!(settle("hi <>\n".to_owned(), &stop), ("hi ".to_owned(), true));
    }

    #[test]
    fn half_a_character_is_dropped_only_at_the_end() {
        assert_eq!(settle("a\u{fffd}b\u{fffd}".to_owned(), &[]), ("a\u{fffd}b".to_owned(), false));
    }

    #[test]
    fn the_start_of_a_stop_is_held_back() {
        let stop = ["éab".to_owned()];
        assert_eq!(
            ["xéa", "xéay", "é"].map(|text| without_partial_stop(text, &stop)),
            ["x", "xéay", ""]
        );
    }
}
