//! Fits a conversation into a window of tokens.
//!
//! Tokens merge across the seams between templates, so counts of parts do not add up. Every
//! decision is therefore made by rendering the whole text and counting that.

use super::{Formatter, Names};
use crate::chat::ChatRequest;

/// A text with more bytes for each token of the window is too long without being counted.
const BYTES_PER_TOKEN_MAX: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the templates and names alone need more than {max_tokens} tokens; shorten them")]
pub struct WindowTooSmall {
    pub max_tokens: usize,
}

pub(super) struct Window<'a> {
    pub(super) formatter: &'a Formatter,
    pub(super) names: Names<'a>,
    pub(super) max_tokens: usize,
    pub(super) count_tokens: &'a dyn Fn(&str) -> usize,
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    from_user: bool,
    text: &'a str,
}

impl Window<'_> {
    pub(super) fn fill(&self, chat: &ChatRequest) -> Result<String, WindowTooSmall> {
        let turns: Vec<_> = (chat.chat_history.iter())
            .map(|message| Turn { from_user: chat.is_from_user(message), text: &message.message })
            .collect();
        let memory = longest_part(&chat.memory, start, |memory| {
            let parts = self.formatter.memory.fill(self.names, memory);
            self.within(self.max_tokens / 2, parts).map(|_| memory)
        })
        .unwrap_or("");

        longest_part(&chat.prompt, end, |prompt| self.attempt(memory, prompt, &turns))
            .or_else(|| self.without_old_turns(memory, &turns))
            .or_else(|| self.with_only_the_latest_turn(memory, &turns))
            .ok_or(WindowTooSmall { max_tokens: self.max_tokens })
    }

    fn without_old_turns(&self, memory: &str, turns: &[Turn<'_>]) -> Option<String> {
        let old = latest_turn(turns);
        let (first, whole_turns) = largest(old, |kept| {
            Some((old - kept, self.attempt(memory, "", &turns[old - kept..])?))
        })?;
        if first == 0 || self.formatter.source.truncate_by_message {
            return Some(whole_turns);
        }
        self.cutting_the_first(memory, &turns[first - 1..]).or(Some(whole_turns))
    }

    /// The last resort: what follows the user's turn goes, then the memory. A turn that
    /// does not fit even so loses its start instead.
    fn with_only_the_latest_turn(&self, memory: &str, turns: &[Turn<'_>]) -> Option<String> {
        let latest = &turns[latest_turn(turns)..];
        let latest = &latest[..latest.len().min(1)];
        longest_part(memory, start, |memory| self.attempt(memory, "", latest))
            .or_else(|| self.cutting_the_first(memory, latest))
            .or_else(|| self.cutting_the_first("", latest))
    }

    /// Keeps as much of the end of the first turn as fits; `None` if none of it does.
    fn cutting_the_first(&self, memory: &str, turns: &[Turn<'_>]) -> Option<String> {
        let (first, rest) = turns.split_first()?;
        let (kept, text) = longest_part(first.text, end, |text| {
            Some((text, self.attempt(memory, "", &[&[Turn { text, ..*first }], rest].concat())?))
        })?;
        (!kept.is_empty()).then_some(text)
    }

    /// The whole text, if it fits.
    fn attempt(&self, memory: &str, prompt: &str, turns: &[Turn<'_>]) -> Option<String> {
        let Self { formatter, names, .. } = *self;
        let history = turns.iter().flat_map(|turn| {
            if turn.from_user { &formatter.user } else { &formatter.bot }.fill(names, turn.text)
        });
        let parts = (formatter.memory.fill(names, memory))
            .chain(formatter.prompt.fill(names, prompt))
            .chain(history)
            .chain(formatter.response.fill(names, ""));
        self.within(self.max_tokens, parts)
    }

    fn within<'a>(&self, tokens: usize, parts: impl Iterator<Item = &'a str>) -> Option<String> {
        let mut text = String::new();
        for part in parts {
            text.push_str(part);
            if text.len() > tokens * BYTES_PER_TOKEN_MAX {
                return None;
            }
        }
        ((self.count_tokens)(&text) <= tokens).then_some(text)
    }
}

/// The index of the user's last turn, or of the bot's when the user has not spoken.
fn latest_turn(turns: &[Turn<'_>]) -> usize {
    turns.iter().rposition(|turn| turn.from_user).unwrap_or(turns.len().saturating_sub(1))
}

fn start(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn end(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len() - bytes)..]
}

/// The result of `attempt` on the longest [`start`] or [`end`] of `text` that it accepts.
fn longest_part<'a, T>(
    text: &'a str,
    part: fn(&str, usize) -> &str,
    attempt: impl Fn(&'a str) -> Option<T>,
) -> Option<T> {
    largest(text.len(), |bytes| attempt(part(text, bytes)))
}

/// Bisects `0..=limit`. It returns only what was really accepted, so a tokenizer that now and then
/// spends fewer tokens on a longer text can cost a few characters but never overflow the window.
fn largest<T>(limit: usize, attempt: impl Fn(usize) -> Option<T>) -> Option<T> {
    if let Some(whole) = attempt(limit) {
        return Some(whole);
    }
    let (mut best, mut accepted, mut refused) = (attempt(0)?, 0, limit);
    while refused - accepted > 1 {
        let middle = accepted.midpoint(refused);
        match attempt(middle) {
            Some(result) => (best, accepted) = (result, middle),
            None => refused = middle,
        }
    }
    Some(best)
}
