//! A reply's text as it grows, and where a stopping word ends it.

use std::ops::Range;

/// Special tokens are spelt out, since a stopping word may hold one, but they are never shown.
#[derive(Clone, Default)]
pub(super) struct ReplyText {
    spelt: String,
    specials: Vec<Range<usize>>,
}

impl ReplyText {
    pub(super) fn push(&mut self, text: &str) {
        self.spelt.push_str(text);
    }

    pub(super) fn push_special(&mut self, spelling: &str) {
        self.specials.push(self.spelt.len()..self.spelt.len() + spelling.len());
        self.push(spelling);
    }

    pub(super) fn spelt(&self) -> &str {
        &self.spelt
    }

    pub(super) fn slice(&self, bytes: Range<usize>) -> Self {
        let within = |at: usize| at.clamp(bytes.start, bytes.end) - bytes.start;
        let specials = self.specials.iter().map(|it| within(it.start)..within(it.end));
        Self {
            specials: specials.filter(|special| !special.is_empty()).collect(),
            spelt: self.spelt[bytes].to_owned(),
        }
    }

    /// What is shown of it, up to its earliest stop, and whether it has one. An unfinished last
    /// character, which decodes as U+FFFD, is left out.
    pub(super) fn settled(&self, stops: &[String]) -> (String, bool) {
        let is_outside = |&at: &usize| !self.specials.iter().any(|it| it.start < at && at < it.end);
        let first =
            |stop: &String| self.spelt.match_indices(stop).map(|(at, _)| at).find(is_outside);
        let spelt_stop = stops.iter().filter_map(first).min();
        let mut text = self.shown(spelt_stop.unwrap_or(self.spelt.len()));
        let shown_stop = stops.iter().filter_map(|stop| text.find(stop)).min();
        let is_stopped = spelt_stop.or(shown_stop).is_some();
        let whole =
            if is_stopped { &text } else { text.trim_end_matches(char::REPLACEMENT_CHARACTER) };
        text.truncate(shown_stop.unwrap_or(whole.len()));
        (text, is_stopped)
    }

    /// How many bytes of what is shown no later token can take back.
    pub(super) fn certain_len(&self, stops: &[impl AsRef<str>]) -> usize {
        before_partial_stop(&self.shown(before_partial_stop(&self.spelt, stops)), stops)
    }

    fn shown(&self, end: usize) -> String {
        let (mut text, mut at) = (String::new(), 0);
        for special in self.specials.iter().take_while(|special| special.start < end) {
            text.push_str(&self.spelt[at..special.start]);
            at = special.end.min(end);
        }
        text + &self.spelt[at..end]
    }
}

/// The length of `text` without an end that a stop starts with.
fn before_partial_stop(text: &str, stops: &[impl AsRef<str>]) -> usize {
    let longest = stops.iter().map(|stop| stop.as_ref().len()).max().unwrap_or(0);
    let could_be_a_stop = |&at: &usize| {
        text.get(at..).is_some_and(|end| stops.iter().any(|stop| stop.as_ref().starts_with(end)))
    };
    (text.len().saturating_sub(longest)..text.len()).find(could_be_a_stop).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every second part is a special token.
    fn text(parts: &[&str]) -> ReplyText {
        let mut text = ReplyText::default();
        for (index, part) in parts.iter().enumerate() {
            if index % 2 == 0 { text.push(part) } else { text.push_special(part) }
        }
        text
    }

    fn settled(parts: &[&str], stops: &[&str]) -> (String, bool) {
        text(parts).settled(&Vec::from_iter(stops.iter().map(ToString::to_string)))
    }

    #[test]
    fn the_earliest_of_overlapping_stops_wins() {
        assert_eq!(settled(&["hi <>\n"], &["\n", ">", "<>"]), ("hi ".to_owned(), true));
    }

    #[test]
    fn half_a_character_is_dropped_only_at_the_end() {
        assert_eq!(settled(&["a\u{fffd}b\u{fffd}"], &[]), ("a\u{fffd}b".to_owned(), false));
    }

    #[test]
    fn a_stop_may_hold_a_special_token_or_span_one_but_not_start_inside_one() {
        let parts = [" The Nile", "<|im_start|>", "user thanks"];
        for (stop, expected) in [
            ("<|im_start|>user", (" The Nile", true)),
            ("Nile<|im", (" The ", true)),
            ("Nileuser", (" The ", true)),
            ("start", (" The Nileuser thanks", false)),
        ] {
            assert_eq!(settled(&parts, &[stop]), (expected.0.to_owned(), expected.1), "{stop}");
        }
    }

    #[test]
    fn the_start_of_a_stop_is_held_back() {
        let stops = ["éab".to_owned(), "\n<s>user".to_owned()];
        let texts: [&[&str]; 4] = [&["xéa"], &["xéay"], &["é"], &["x\n", "<s>", "us"]];
        assert_eq!(texts.map(|parts| text(parts).certain_len(&stops)), [1, 5, 0, 1]);
    }
}
