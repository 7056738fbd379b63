//! Text as messages show it.

use std::error::Error;

use bytesize::ByteSize;

/// In powers of ten, as the settings are usually written.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// In whole percent, or a dash for what is not known.
pub fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "-".to_owned(), |share| format!("{:.0}%", 100.0 * share))
}

/// An error's message followed by those of its sources.
pub fn with_sources(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&error| error.source()) {
        let source = source.to_string();
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}

/// The start of a text from outside, short enough for a message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    match text.trim().char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text.trim()[..end]),
        None => text.trim().to_owned(),
    }
}

/// The last part of an absolute path. Any other text stays as it is.
pub fn without_folders(source: &str) -> &str {
    let path = source.strip_prefix('/').map(|path| path.trim_end_matches('/'));
    path.and_then(|path| path.rsplit('/').next()).unwrap_or(source)
}

/// Replies and names come from strangers, and must not drive the terminal.
pub fn printable(text: &str) -> String {
    let is_harmless = |c: char| !c.is_control() || matches!(c, '\n' | '\t');
    text.chars()
        .map(|c| if is_harmless(c) { c.to_string() } else { c.escape_default().to_string() })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(super::printable("é\u{1b}[2J\r\u{9b}\n"), "é\\u{1b}[2J\\r\\u{9b}\n");
    }
}
