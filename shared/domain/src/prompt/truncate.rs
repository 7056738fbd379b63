//! Fits a conversation into a window of tokens.
//!
//! Tokens merge across the seams between templates, so counts of parts do not add up. Every
//! decision is therefore made by rendering the whole text and counting that.

use std::cell::OnceCell;

use super::{ChatTemplate, Content, Layout, Names, RenderError, TemplateError, Text, Turn};
use crate::chat::{ChatRequest, Dropped};

/// A text with more bytes for each token of the window is too long without being counted.
const BYTES_PER_TOKEN_MAX: usize = 64;
/// The memory leaves the rest of the chat half of the window, but no more than this.
const HISTORY_TOKENS: usize = 2048;

/// The room for a prompt.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub max_tokens: usize,
    /// Measures a whole text.
    pub count_tokens: &'a dyn Fn(&Text) -> usize,
    pub overflow: Overflow,
}

/// What gives way in a chat that is too long. Content is cut, never markup, and either way the
/// example prompt loses its start, and then the oldest turns go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    /// The memory first loses its end if it would crowd out the history. The latest user turn
    /// stays, and loses its start only if it cannot fit alone.
    Cut,
    /// The memory and the latest turn stay whole, or else the chat is [too long](RenderError::TooLong).
    Refuse,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendered {
    pub text: Text,
    pub dropped: Dropped,
}

#[derive(Clone, Copy)]
pub(super) enum Format<'a> {
    Layout(&'a Layout, Names<'a>),
    Own(&'a ChatTemplate),
}

#[derive(Clone, Copy)]
pub(super) struct Renderer<'a> {
    pub(super) format: Format<'a>,
    pub(super) by_message: bool,
}

impl Renderer<'_> {
    /// [`TemplateError::Exhausted`] if it would outgrow `max_bytes`.
    pub(super) fn render(
        self,
        content: Content<'_>,
        max_bytes: usize,
    ) -> Result<Text, TemplateError> {
        match self.format {
            Format::Layout(layout, names) => {
                layout.render(names, content, max_bytes).ok_or(TemplateError::Exhausted)
            }
            Format::Own(template) => template.render(content, max_bytes),
        }
    }

    /// As much of `chat` as fits `window`, beside the `reply` if there is one.
    pub(super) fn fit<'c>(
        self,
        chat: &'c ChatRequest,
        reply: Option<&str>,
        window: Window<'_>,
    ) -> Result<Fit<'c>, RenderError> {
        let search = Search { renderer: self, reply, window, fault: OnceCell::new() };
        let fit = search.largest_fit(chat);
        if let Some(fault) = search.fault.into_inner() {
            return Err(fault.into());
        }
        let max_tokens = window.max_tokens;
        fit.ok_or(match window.overflow {
            Overflow::Cut => RenderError::WindowTooSmall { max_tokens },
            Overflow::Refuse => RenderError::TooLong { max_tokens },
        })
    }
}

/// A text that fits, and how much of the conversation it holds.
pub(super) struct Fit<'c> {
    text: Text,
    memory: &'c str,
    prompt: &'c str,
    turns: Vec<Turn<'c>>,
    cut_turn_chars: usize,
}

impl Fit<'_> {
    pub(super) fn content(&self) -> Content<'_> {
        Content { memory: self.memory, prompt: self.prompt, turns: &self.turns, reply: None }
    }

    pub(super) fn dropped(&self, chat: &ChatRequest) -> Dropped {
        Dropped {
            memory_chars: chat.memory[self.memory.len()..].chars().count(),
            prompt_chars: chat.prompt[..chat.prompt.len() - self.prompt.len()].chars().count(),
            whole_turns: chat.chat_history.len() - self.turns.len(),
            cut_turn_chars: self.cut_turn_chars,
        }
    }

    pub(super) fn into_rendered(self, chat: &ChatRequest) -> Rendered {
        Rendered { dropped: self.dropped(chat), text: self.text }
    }
}

struct Search<'a> {
    renderer: Renderer<'a>,
    reply: Option<&'a str>,
    window: Window<'a>,
    /// A chat template's first refusal. It is reported, not avoided by dropping turns.
    fault: OnceCell<TemplateError>,
}

impl Search<'_> {
    fn largest_fit<'c>(&self, chat: &'c ChatRequest) -> Option<Fit<'c>> {
        let turns = chat.chat_history.iter().zip(chat.speakers()).map(|(message, name)| Turn {
            from_user: chat.is_from_user(message),
            name,
            text: &message.message,
        });
        let turns = Vec::from_iter(turns);
        let with_memory = |memory| {
            longest_part(&chat.prompt, end, |prompt| self.attempt(memory, prompt, &turns))
                .or_else(|| self.without_old_turns(memory, &turns))
        };
        if self.window.overflow == Overflow::Refuse {
            return with_memory(&chat.memory);
        }
        let memory =
            longest_part(&chat.memory, start, |memory| self.holds_memory(memory).then_some(memory))
                .unwrap_or("");
        with_memory(memory).or_else(|| self.with_only_the_latest_turn(memory, &turns))
    }

    fn holds_memory(&self, memory: &str) -> bool {
        let all = self.window.max_tokens;
        let tokens = (all / 2).max(all.saturating_sub(HISTORY_TOKENS));
        let text = match self.renderer.format {
            Format::Layout(layout, names) => {
                layout.render_memory(names, memory, tokens * BYTES_PER_TOKEN_MAX)
            }
            Format::Own(_) => Some(Text::typed(memory)),
        };
        text.is_some_and(|text| self.is_within(tokens, &text))
    }

    fn without_old_turns<'c>(&self, memory: &'c str, turns: &[Turn<'c>]) -> Option<Fit<'c>> {
        let old = latest_turn(turns);
        let (first, whole_turns) = largest(old, |kept| {
            Some((old - kept, self.attempt(memory, "", &turns[old - kept..])?))
        })?;
        if first == 0 || self.renderer.by_message {
            return Some(whole_turns);
        }
        self.cutting_the_first(memory, &turns[first - 1..]).or(Some(whole_turns))
    }

    /// The last resort: what follows the user's turn goes, then the memory. A turn that
    /// does not fit even so loses its start instead.
    fn with_only_the_latest_turn<'c>(
        &self,
        memory: &'c str,
        turns: &[Turn<'c>],
    ) -> Option<Fit<'c>> {
        let latest = &turns[latest_turn(turns)..];
        let latest = &latest[..latest.len().min(1)];
        longest_part(memory, start, |memory| self.attempt(memory, "", latest))
            .or_else(|| self.cutting_the_first(memory, latest))
            .or_else(|| self.cutting_the_first("", latest))
    }

    /// Keeps as much of the end of the first turn as fits; `None` if none of it does.
    fn cutting_the_first<'c>(&self, memory: &'c str, turns: &[Turn<'c>]) -> Option<Fit<'c>> {
        let (first, rest) = turns.split_first()?;
        let (kept, fit) = longest_part(first.text, end, |text| {
            Some((text, self.attempt(memory, "", &[&[Turn { text, ..*first }], rest].concat())?))
        })?;
        let cut_turn_chars = first.text.chars().count() - kept.chars().count();
        (!kept.is_empty()).then_some(Fit { cut_turn_chars, ..fit })
    }

    /// The whole text, if it fits.
    fn attempt<'c>(&self, memory: &'c str, prompt: &'c str, turns: &[Turn<'c>]) -> Option<Fit<'c>> {
        let max_tokens = self.window.max_tokens;
        // Under a chat template, every turn costs a token or more.
        let is_own = matches!(self.renderer.format, Format::Own(_));
        if (is_own && turns.len() > max_tokens) || self.fault.get().is_some() {
            return None;
        }
        let content = Content { memory, prompt, turns, reply: self.reply };
        let text = match self.renderer.render(content, max_tokens * BYTES_PER_TOKEN_MAX) {
            Ok(text) => text,
            Err(TemplateError::Exhausted) => return None,
            Err(fault) => {
                self.fault.get_or_init(|| fault);
                return None;
            }
        };
        (self.is_within(max_tokens, &text)).then(|| Fit {
            text,
            memory,
            prompt,
            turns: turns.to_vec(),
            cut_turn_chars: 0,
        })
    }

    fn is_within(&self, tokens: usize, text: &Text) -> bool {
        text.len() <= tokens * BYTES_PER_TOKEN_MAX && (self.window.count_tokens)(text) <= tokens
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
