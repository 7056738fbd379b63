//! Text that remembers which of its parts a chat user typed.

use std::ops::{Deref, Range};

/// A tokenizer may find control tokens in the markup, and never in what was typed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Text {
    text: String,
    /// In order, and apart from each other.
    typed: Vec<Range<usize>>,
}

impl Text {
    pub fn markup(text: &str) -> Self {
        Self { text: text.to_owned(), typed: Vec::new() }
    }

    pub fn typed(text: &str) -> Self {
        Self::default().followed_by(text)
    }

    /// This, followed by what a user typed or a model replied.
    pub fn followed_by(&self, typed: &str) -> Self {
        let mut text = self.clone();
        text.push_typed(typed);
        text
    }

    pub fn push_markup(&mut self, markup: &str) {
        self.text.push_str(markup);
    }

    pub fn push_typed(&mut self, typed: &str) {
        let (start, end) = (self.text.len(), self.text.len() + typed.len());
        self.text.push_str(typed);
        match self.typed.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ if start < end => self.typed.push(start..end),
            _ => {}
        }
    }

    /// These bytes of it, which must start and end with a whole character.
    pub(super) fn slice(&self, bytes: Range<usize>) -> Self {
        let mut part = Self::default();
        for (at, character) in self.text.char_indices().filter(|(at, _)| bytes.contains(at)) {
            part.push(character, self.has_typed(at..at + 1));
        }
        part
    }

    pub(super) fn push(&mut self, character: char, is_typed: bool) {
        let push = if is_typed { Self::push_typed } else { Self::push_markup };
        push(self, character.encode_utf8(&mut [0; 4]));
    }

    /// Whether any of these bytes were typed.
    pub fn has_typed(&self, bytes: Range<usize>) -> bool {
        let next = self.typed.partition_point(|typed| typed.end <= bytes.start);
        !bytes.is_empty() && self.typed.get(next).is_some_and(|typed| typed.start < bytes.end)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.text
    }
}
