//! What one candidate has written so far: its thoughts, and then its answer.

use std::borrow::Cow;

use tiltyard_domain::thoughts::{Parts, Thinking, closing_tags};

use super::reply_text::ReplyText;
use crate::Tokenizer;

/// A reply, or the next piece of one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Words {
    pub thoughts: String,
    pub answer: String,
}

impl Words {
    pub fn is_empty(&self) -> bool {
        self.thoughts.is_empty() && self.answer.is_empty()
    }
}

#[derive(Clone)]
pub struct Transcript {
    thinking: Thinking,
    /// It ends with a whole character, and `undecoded` has the tokens after that.
    decoded: ReplyText,
    undecoded: Vec<u32>,
    words: Words,
    /// The bytes of the thoughts, and of the answer, that have been given out.
    streamed: [usize; 2],
    tokens: usize,
    /// How many of those went into thoughts and their tags.
    pub(super) thought_tokens: usize,
}

impl Transcript {
    pub fn new(thinking: Thinking) -> Self {
        let (decoded, undecoded, words) = Default::default();
        Self { thinking, decoded, undecoded, words, streamed: [0; 2], tokens: 0, thought_tokens: 0 }
    }

    /// Returns whether the answer has come to one of `stops`. Thoughts never stop at them.
    pub fn push_token(&mut self, tokenizer: &Tokenizer, token: u32, stops: &[String]) -> bool {
        let thinking = self.thinking;
        let (words, is_stopped) = settle(&self.decode(tokenizer, token), thinking, stops);
        self.words = words;
        self.tokens += 1;
        let text = self.decoded.spelt();
        if !text.is_empty() && thinking.part(text).answer == text.len() {
            self.thought_tokens = self.tokens;
        }
        is_stopped
    }

    /// For a text that another server has decoded, and cut at its stops.
    pub fn push_text(&mut self, text: &str) {
        self.decoded.push(text);
        self.words = settle(&self.decoded, self.thinking, &[]).0;
    }

    /// Whole characters are decoded once and kept. Decoding from the start would lose them: byte
    /// fallback turns a whole run of byte tokens into U+FFFD if any of it is unfinished.
    fn decode(&mut self, tokenizer: &Tokenizer, token: u32) -> Cow<'_, ReplyText> {
        self.undecoded.push(token);
        let fresh = tokenizer.continuation(&self.undecoded);
        if fresh.ends_with(char::REPLACEMENT_CHARACTER) {
            let mut unfinished = self.decoded.clone();
            unfinished.push(&fresh);
            return Cow::Owned(unfinished);
        }
        self.decoded.push(&fresh);
        if let Some(spelling) = tokenizer.special(token) {
            self.decoded.push_special(spelling);
        }
        self.undecoded.clear();
        Cow::Borrowed(&self.decoded)
    }

    /// What has been added since this was last called, less what a later token could take back.
    pub fn fresh(&mut self, stops: &[String], is_finished: bool) -> Words {
        let certain = if is_finished { [usize::MAX; 2] } else { self.certain_bytes(stops) };
        let whole = [&self.words.thoughts, &self.words.answer];
        let [thoughts, answer] = [0, 1].map(|part| {
            let fresh = whole[part].get(self.streamed[part]..certain[part].min(whole[part].len()));
            self.streamed[part] += fresh.map_or(0, str::len);
            fresh.unwrap_or_default().to_owned()
        });
        Words { thoughts, answer }
    }

    fn certain_bytes(&self, stops: &[String]) -> [usize; 2] {
        let Parts { thoughts, answer, may_open } = self.thinking.part(self.decoded.spelt());
        let (len, closings) = (self.decoded.spelt().len(), Vec::from_iter(closing_tags()));
        let closings = if thoughts.end == len { &closings[..] } else { &[] };
        let of_answer =
            if may_open { 0 } else { self.decoded.slice(answer..len).certain_len(stops) };
        [self.decoded.slice(thoughts).certain_len(closings), of_answer]
    }

    pub fn into_words(self) -> Words {
        self.words
    }
}

fn settle(text: &ReplyText, thinking: Thinking, stops: &[String]) -> (Words, bool) {
    let Parts { thoughts, answer, .. } = thinking.part(text.spelt());
    let (answer, is_stopped) = text.slice(answer..text.spelt().len()).settled(stops);
    (Words { thoughts: text.slice(thoughts).settled(&[]).0, answer }, is_stopped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_tag_or_of_the_thoughts_is_streamed_as_the_answer() {
        let (mut transcript, mut streamed) = (Transcript::new(Thinking::Possible), Vec::new());
        for piece in ["<th", "ink>\nH", "m.</thi", "nk>\n", "Yes", " <3"] {
            transcript.push_text(piece);
            let Words { thoughts, answer } = transcript.fresh(&[], false);
            streamed.push(format!("{thoughts}|{answer}"));
        }
        assert_eq!(streamed, ["|", "H|", "m.|", "|", "|Yes", "| <3"]);
    }

    #[test]
    fn tags_may_be_special_tokens_and_only_the_answer_has_stops() {
        let mut text = ReplyText::default();
        text.push_special("<|channel>");
        text.push("thought\nOne.\nTwo.");
        text.push_special("<channel|>");
        text.push("\nYes.\nYou:");
        let words = Words { thoughts: "One.\nTwo.".to_owned(), answer: "Yes.".to_owned() };
        assert_eq!(settle(&text, Thinking::Asked, &["\n".to_owned()]), (words, true));
    }
}
