//! Follows typed characters through a template, which may move, trim or repeat a message.

use crate::prompt::Text;

/// Goes before a typed character. Unicode keeps this code point for such internal uses.
pub(super) const TYPED: char = '\u{fdd0}';

pub(super) fn mark(typed: &str, is_followed: impl Fn(char) -> bool) -> String {
    let with_mark = |c| (c == TYPED || is_followed(c)).then_some(TYPED).into_iter().chain([c]);
    typed.chars().flat_map(with_mark).collect()
}

/// Takes the marks out again.
pub(super) fn read(marked: &str) -> Text {
    let (mut text, mut chars) = (Text::default(), marked.chars());
    while let Some(next) = chars.next() {
        if next != TYPED {
            text.push(next, false);
        } else if let Some(typed) = chars.next() {
            text.push(typed, true);
        }
    }
    text
}
