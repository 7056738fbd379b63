//! Tells what a model thinks from what it then answers.

use std::ops::Range;

/// What a family writes around its thoughts.
struct Tags {
    opening: &'static str,
    closing: &'static str,
    /// The two with nothing between them, as the family's templates have that.
    empty: &'static str,
}

/// Those of most families, of Gemma 4, and of Mistral.
const TAGS: [Tags; 3] = [
    Tags { opening: "<think>", closing: "</think>", empty: "<think>\n\n</think>\n\n" },
    Tags {
        opening: "<|channel>thought",
        closing: "<channel|>",
        empty: "<|channel>thought\n<channel|>",
    },
    Tags { opening: "[THINK]", closing: "[/THINK]", empty: "[THINK][/THINK]" },
];

/// Whether a reply starts with thoughts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Thinking {
    /// It continues a plain text, in which tags mean nothing.
    Unsought,
    /// A model may think though it was not asked to.
    Possible,
    Asked,
    /// The prompt ends with an opening tag, which this one will close.
    Begun(&'static str),
}

/// The bytes of a reply so far.
#[derive(Debug, PartialEq, Eq)]
pub struct Parts {
    pub thoughts: Range<usize>,
    /// Where the answer starts, which is at the end while the thoughts go on.
    pub answer: usize,
    /// Whether the answer so far could still turn out to be an opening tag.
    pub may_open: bool,
}

impl Thinking {
    /// For the reply to a chat.
    pub fn after(prompt: &str, is_asked: bool) -> Self {
        match TAGS.iter().find(|tags| prompt.trim_end().ends_with(tags.opening)) {
            Some(tags) => Self::Begun(tags.closing),
            None if is_asked => Self::Asked,
            None => Self::Possible,
        }
    }

    /// Neither part starts with white space that follows a tag.
    pub fn part(self, reply: &str) -> Parts {
        let next_word = |at: usize| reply.len() - reply[at..].trim_start().len();
        let opened =
            TAGS.iter().find_map(|it| Some((reply.trim_start().strip_prefix(it.opening)?, it)));
        let (start, closing) = match (self, opened) {
            (Self::Unsought, _) => return Parts { thoughts: 0..0, answer: 0, may_open: false },
            (Self::Begun(closing), _) => (next_word(0), closing),
            (_, Some((rest, tags))) => (next_word(reply.len() - rest.len()), tags.closing),
            (_, None) => {
                let may_open = TAGS.iter().any(|it| it.opening.starts_with(reply.trim_start()));
                return Parts { thoughts: 0..0, answer: 0, may_open };
            }
        };
        let closed = reply[start..].find(closing).map(|len| (len, closing.len()));
        let (len, tag) = closed.unwrap_or((reply.len() - start, 0));
        Parts {
            thoughts: start..start + len,
            answer: next_word(start + len + tag),
            may_open: false,
        }
    }
}

pub fn closing_tags() -> impl Iterator<Item = &'static str> {
    TAGS.iter().map(|tags| tags.closing)
}

/// Of a reply whose prompt is not known, and may have had the opening tag.
pub fn answer_in(reply: &str) -> &str {
    let ends = TAGS.iter().filter_map(|Tags { opening, closing, .. }| {
        let (before, _) = reply.rsplit_once(closing)?;
        // With words before the opening tag, the reply only speaks of the tags.
        let is_quoted = before.trim_start().find(opening).is_some_and(|at| at > 0);
        (!is_quoted).then_some(before.len() + closing.len())
    });
    &reply[ends.max().unwrap_or_else(|| Thinking::Possible.part(reply).answer)..]
}

/// What must follow a prompt for the model to find its thoughts over. That is nothing unless the
/// prompt opens them, or tells the model to.
pub(crate) fn to_skip_thinking(prompt: &str) -> &'static str {
    let Some((at, tags)) = TAGS.iter().find_map(|it| Some((prompt.rfind(it.opening)?, it))) else {
        return "";
    };
    match prompt[at..].trim_end() {
        end if end.ends_with(tags.closing) => "",
        end if end == tags.opening => {
            tags.empty.strip_prefix(&prompt[at..]).unwrap_or(&tags.empty[end.len()..])
        }
        _ => tags.empty,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::{Thinking::*, *};

    #[test]
    fn thoughts_count_only_at_the_start_of_a_chats_reply() {
        for (thinking, reply, expected) in [
            (Asked, "\n<think>\nHm.\n</think>\n\nYes.", ("Hm.\n", "Yes.")),
            (Possible, "<|channel>thought\nHm.<channel|>Yes.", ("Hm.", "Yes.")),
            (Possible, "[THINK]Hm.[/THINK]Yes.", ("Hm.", "Yes.")),
            (Begun("</think>"), "Hm.</think> Yes.", ("Hm.", "Yes.")),
            (Begun("</think>"), "Hm, and", ("Hm, and", "")),
            (Asked, "[THINK]Is </think> one?[/THINK]Yes.", ("Is </think> one?", "Yes.")),
            (Asked, "<think>Hm, and", ("Hm, and", "")),
            (Asked, " Write <think>so</think>.", ("", " Write <think>so</think>.")),
            (Unsought, "<think>Hm.</think>", ("", "<think>Hm.</think>")),
        ] {
            let Parts { thoughts, answer, .. } = thinking.part(reply);
            assert_eq!((&reply[thoughts], &reply[answer..]), expected);
        }
    }

    #[test]
    fn a_reply_that_speaks_of_the_tags_is_whole() {
        let quoting = "Mistral wraps it in [THINK] and [/THINK].";
        let replies = [quoting, "Hm.</think>Yes.", " <think>Hm.</think>Yes."];
        assert_eq!(replies.map(answer_in), [quoting, "Yes.", "Yes."]);
    }

    #[test]
    fn a_prompt_that_would_set_a_model_thinking_gets_empty_thoughts() {
        for (prompt, expected) in [
            ("Bot:\n<think>\n", "\n</think>\n\n"),
            ("Bot:<think> ", "\n\n</think>\n\n"),
            ("Draft in [THINK] and [/THINK].[INST]Hi[/INST]", "[THINK][/THINK]"),
            ("Bot:<think>\n\n</think>\n", ""),
            ("Bot:", ""),
        ] {
            assert_eq!(to_skip_thinking(prompt), expected, "{prompt:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// What has been streamed of the answer can never be taken back.
        #[test]
        fn an_answer_that_is_certain_stays_one(
            thinking in select(vec![Possible, Begun("</think>")]),
            pieces in prop::collection::vec(select(vec!["<", "think>", "</", "[THINK]", " ", "é"]), 0..9),
        ) {
            let whole = pieces.concat();
            for end in 0..pieces.len() {
                let start = pieces[..end].concat();
                let Parts { answer, may_open, .. } = thinking.part(&start);
                prop_assert!(may_open || whole[thinking.part(&whole).answer..].starts_with(&start[answer..]));
            }
        }
    }
}
