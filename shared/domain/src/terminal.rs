//! Text that is going to be printed.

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
