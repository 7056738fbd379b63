//! Measures of a model's replies that need no judge.

use std::collections::HashSet;

/// What one bot said, in order, to a user of the given name.
#[derive(Debug, Clone)]
pub struct Transcript {
    pub user_name: String,
    pub replies: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReplyMetrics {
    pub replies: u32,
    /// Mean Jaccard overlap of the words of consecutive replies; `None` if no pair had words.
    pub repetition: Option<f64>,
    /// Share of replies without a letter or a digit.
    pub empty_ratio: f64,
    /// Share of replies that go on to write the user's turn.
    pub speaks_for_user_ratio: f64,
    /// These two are `None` where they were not measured.
    pub mean_characters: Option<f64>,
    pub truncation: Option<Truncation>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Truncation {
    /// Share of replies whose prompt lost some of the chat.
    pub prompt_ratio: f64,
    /// Share of replies that hit their limit of tokens.
    pub reply_ratio: f64,
}

impl Truncation {
    /// For each reply, whether its prompt was cut and whether it was. `None` if there is no reply.
    pub fn of(cuts: &[(bool, bool)]) -> Option<Self> {
        Some(Self {
            prompt_ratio: mean(cuts.iter().map(|&(prompt, _)| prompt.into()))?,
            reply_ratio: mean(cuts.iter().map(|&(_, reply)| reply.into()))?,
        })
    }
}

impl ReplyMetrics {
    /// `None` when there is no reply to measure.
    pub fn of(transcripts: &[Transcript]) -> Option<Self> {
        let replies =
            || transcripts.iter().flat_map(|t| t.replies.iter().map(|reply| (reply, &t.user_name)));
        let overlaps = transcripts
            .iter()
            .flat_map(|transcript| transcript.replies.windows(2))
            .filter_map(|pair| overlap(&words(&pair[0]), &words(&pair[1])));
        Some(Self {
            replies: replies().count() as u32,
            repetition: mean(overlaps),
            empty_ratio: mean(replies().map(|(reply, _)| is_empty(reply).into()))?,
            speaks_for_user_ratio: mean(
                replies().map(|(reply, user)| speaks_for(reply, user).into()),
            )?,
            mean_characters: mean(replies().map(|(reply, _)| reply.chars().count() as f64)),
            truncation: None,
        })
    }
}

/// `None` without a value.
pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// Whether it has no letter and no digit.
pub fn is_empty(reply: &str) -> bool {
    !reply.contains(char::is_alphanumeric)
}

fn words(text: &str) -> HashSet<String> {
    text.split_whitespace()
        .map(|word| word.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase())
        .filter(|word| !word.is_empty())
        .collect()
}

fn overlap(a: &HashSet<String>, b: &HashSet<String>) -> Option<f64> {
    let all = a.union(b).count();
    (all > 0).then(|| a.intersection(b).count() as f64 / all as f64)
}

/// Looks for a speaker label. Case matters: "I ask you: why?" is the bot's own speech.
fn speaks_for(reply: &str, user_name: &str) -> bool {
    [user_name, "User"].iter().any(|name| {
        reply
            .match_indices(&format!("{name}:"))
            .any(|(at, _)| !reply[..at].ends_with(char::is_alphanumeric))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure(conversations: &[&[&str]]) -> Option<ReplyMetrics> {
        let transcript = |replies: &&[&str]| Transcript {
            user_name: "You".to_owned(),
            replies: replies.iter().map(ToString::to_string).collect(),
        };
        ReplyMetrics::of(&conversations.iter().map(transcript).collect::<Vec<_>>())
    }

    #[test]
    fn repetition_ignores_case_and_punctuation_and_stays_within_a_conversation() {
        let metrics = measure(&[&["Ahoy, friend!", "ahoy friend", "Ahoy there"], &["Ahoy there"]]);
        assert_eq!(metrics.unwrap().repetition, Some((1.0 + 1.0 / 3.0) / 2.0));
    }

    #[test]
    fn replies_without_words_are_empty_and_give_no_repetition() {
        let metrics = measure(&[&["", " ..."], &["Yes"], &["No"]]).unwrap();
        assert_eq!((metrics.empty_ratio, metrics.repetition), (0.5, None));
    }

    #[test]
    fn only_a_speaker_label_counts_as_speaking_for_the_user() {
        let metrics =
            measure(&[&["Hi.You: hello", "User: hi", "I ask you: why?", "ThankYou: a song"]]);
        assert_eq!(metrics.unwrap().speaks_for_user_ratio, 0.5);
    }

    #[test]
    fn length_is_counted_in_characters() {
        assert_eq!(measure(&[&["灯台"], &["Ahoy"]]).unwrap().mean_characters, Some(3.0));
    }

    #[test]
    fn no_replies_give_no_metrics() {
        assert_eq!(measure(&[&[]]), None);
    }
}
