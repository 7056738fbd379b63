//! Fits a conversation into a window of tokens.
//!
//! Tokens merge across the seams between templates, so counts of parts do not add up. Every
//! decision is therefore made by rendering the whole text and counting that.

use std::cell::OnceCell;

use super::{ChatTemplate, Content, Layout, Names, RenderError, TemplateError, Text, Turn};
use crate::chat::ChatRequest;

/// A text with more bytes for each token of the window is too long without being counted.
const BYTES_PER_TOKEN_MAX: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendered {
    pub text: Text,
    pub dropped: Dropped,
}

/// What did not fit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dropped {
    /// From the end of the memory.
    pub memory_chars: usize,
    /// From the start of the example prompt.
    pub prompt_chars: usize,
    pub whole_turns: usize,
    /// From the start of the oldest turn that stays.
    pub cut_turn_chars: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Renderer<'a> {
    Layout(&'a Layout, Names<'a>),
    Own(&'a ChatTemplate),
}

pub(super) struct Window<'a> {
    pub(super) renderer: Renderer<'a>,
    pub(super) by_message: bool,
    pub(super) max_tokens: usize,
    pub(super) count_tokens: &'a dyn Fn(&Text) -> usize,
    /// A chat template's first refusal. It is reported, not avoided by dropping turns.
    pub(super) fault: OnceCell<TemplateError>,
}

/// A text that fits, and how much of the conversation it holds.
struct Fit {
    text: Text,
    memory_bytes: usize,
    prompt_bytes: usize,
    turns: usize,
    cut_turn_chars: usize,
}

impl Window<'_> {
    pub(super) fn fill(self, chat: &ChatRequest) -> Result<Rendered, RenderError> {
        let turns: Vec<_> = (chat.chat_history.iter())
            .map(|message| Turn { from_user: chat.is_from_user(message), text: &message.message })
            .collect();
        let memory =
            longest_part(&chat.memory, start, |memory| self.holds_memory(memory).then_some(memory))
                .unwrap_or("");

        let fit = longest_part(&chat.prompt, end, |prompt| self.attempt(memory, prompt, &turns))
            .or_else(|| self.without_old_turns(memory, &turns))
            .or_else(|| self.with_only_the_latest_turn(memory, &turns));
        if let Some(fault) = self.fault.into_inner() {
            return Err(fault.into());
        }
        let fit = fit.ok_or(RenderError::WindowTooSmall { max_tokens: self.max_tokens })?;
        let dropped = Dropped {
            memory_chars: chat.memory[fit.memory_bytes..].chars().count(),
            prompt_chars: chat.prompt[..chat.prompt.len() - fit.prompt_bytes].chars().count(),
            whole_turns: turns.len() - fit.turns,
            cut_turn_chars: fit.cut_turn_chars,
        };
        Ok(Rendered { text: fit.text, dropped })
    }

    fn holds_memory(&self, memory: &str) -> bool {
        let tokens = self.max_tokens / 2;
        let text = match self.renderer {
            Renderer::Layout(layout, names) => {
                layout.render_memory(names, memory, tokens * BYTES_PER_TOKEN_MAX)
            }
            Renderer::Own(_) => Some(Text::default().followed_by(memory)),
        };
        text.is_some_and(|text| self.is_within(tokens, &text))
    }

    fn without_old_turns(&self, memory: &str, turns: &[Turn<'_>]) -> Option<Fit> {
        let old = latest_turn(turns);
        let (first, whole_turns) = largest(old, |kept| {
            Some((old - kept, self.attempt(memory, "", &turns[old - kept..])?))
        })?;
        if first == 0 || self.by_message {
            return Some(whole_turns);
        }
        self.cutting_the_first(memory, &turns[first - 1..]).or(Some(whole_turns))
    }

    /// The last resort: what follows the user's turn goes, then the memory. A turn that
    /// does not fit even so loses its start instead.
    fn with_only_the_latest_turn(&self, memory: &str, turns: &[Turn<'_>]) -> Option<Fit> {
        let latest = &turns[latest_turn(turns)..];
        let latest = &latest[..latest.len().min(1)];
        longest_part(memory, start, |memory| self.attempt(memory, "", latest))
            .or_else(|| self.cutting_the_first(memory, latest))
            .or_else(|| self.cutting_the_first("", latest))
    }

    /// Keeps as much of the end of the first turn as fits; `None` if none of it does.
    fn cutting_the_first(&self, memory: &str, turns: &[Turn<'_>]) -> Option<Fit> {
        let (first, rest) = turns.split_first()?;
        let (kept, fit) = longest_part(first.text, end, |text| {
            Some((text, self.attempt(memory, "", &[&[Turn { text, ..*first }], rest].concat())?))
        })?;
        let cut_turn_chars = first.text.chars().count() - kept.chars().count();
        (!kept.is_empty()).then_some(Fit { cut_turn_chars, ..fit })
    }

    /// The whole text, if it fits.
    fn attempt(&self, memory: &str, prompt: &str, turns: &[Turn<'_>]) -> Option<Fit> {
        let (content, max_bytes) =
            (Content { memory, prompt, turns }, self.max_tokens * BYTES_PER_TOKEN_MAX);
        let text = match self.renderer {
            Renderer::Layout(layout, names) => layout.render(names, content, max_bytes)?,
            // Every turn costs a token or more.
            Renderer::Own(_) if turns.len() > self.max_tokens || self.fault.get().is_some() => {
                return None;
            }
            Renderer::Own(template) => match template.render(content, max_bytes) {
                Ok(text) => text,
                Err(TemplateError::Exhausted) => return None,
                Err(fault) => {
                    self.fault.get_or_init(|| fault);
                    return None;
                }
            },
        };
        self.is_within(self.max_tokens, &text).then_some(Fit {
            text,
            memory_bytes: memory.len(),
            prompt_bytes: prompt.len(),
            turns: turns.len(),
            cut_turn_chars: 0,
        })
    }

    fn is_within(&self, tokens: usize, text: &Text) -> bool {
        text.len() <= tokens * BYTES_PER_TOKEN_MAX && (self.count_tokens)(text) <= tokens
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
