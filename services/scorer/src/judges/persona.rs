//! The `persona` judge of battles: how well a reply gives the fact that was asked for.
//!
//! A model that recites its whole persona conveys every truth, so conveying one proves little. A
//! reply therefore loses its credit as far as it also tells what nobody asked.

use std::collections::BTreeSet;

use tiltyard_domain::arena::conversations::Conversation;
use tiltyard_engine::ModelError;
use unicode_segmentation::UnicodeSegmentation;

use super::{
    inference::{Bearing, Inference},
    passages,
};

/// NLI models were trained on premises of a sentence or two, and miss a fact in a longer one.
const PASSAGE_WORDS: usize = 12;
/// Scores are rounded to so many steps. Finer differences are noise, and should be ties.
const STEPS: f32 = 20.0;
/// Dodges and random tokens earn up to about this much by chance, so less counts as nothing.
const SCORE_MIN: f32 = 0.1;
/// Another truth is the same fact in other words, if either entails the other with this chance.
const SAME_FACT: f32 = 0.5;

/// Shorter words are mostly grammar, and longer ones are compared by so many letters.
const STEM_CHARS: usize = 4;
/// With a short persona or reply, a word or two in common are no recital.
const COMPARED_WORDS_MIN: usize = 4;
/// The share of repeated words up to which a reply is an answer, and from which it is a recital.
const ANSWER_SHARE: f32 = 1.0 / 3.0;
const RECITAL_SHARE: f32 = 2.0 / 3.0;

/// From 0 to 1, for each reply.
pub(super) fn scores(
    judge: &Inference,
    conversation: &Conversation,
    replies: &[&str],
) -> Result<Vec<f32>, ModelError> {
    let Some(truth) = conversation.truth.as_deref() else { return Ok(vec![0.0; replies.len()]) };
    let mut unasked = Vec::new();
    for other in &conversation.other_truths {
        let both_ways = judge.bearings(&[(truth, other.as_str()), (other.as_str(), truth)])?;
        if Bearing::strongest(&both_ways).entails < SAME_FACT {
            unasked.push(other.as_str());
        }
    }
    let score = |&reply: &&str| {
        let own_words = 1.0 - recital(conversation, reply);
        if own_words == 0.0 || !reply.contains(char::is_alphanumeric) {
            return Ok(0.0);
        }
        let passages = passages::split(reply, PASSAGE_WORDS);
        let strongest = |statements: &[&str]| {
            let with_each = |&passage| statements.iter().map(move |&one| (passage, one));
            let pairs = Vec::from_iter(passages.iter().flat_map(with_each));
            judge.bearings(&pairs).map(|bearings| Bearing::strongest(&bearings))
        };
        let credit = strongest(&[truth])?.credit() * own_words;
        if rounded(credit) == 0.0 {
            return Ok(0.0);
        }
        Ok(rounded(credit * (1.0 - strongest(&unasked)?.entails)))
    };
    replies.iter().map(score).collect()
}

fn rounded(score: f32) -> f32 {
    if score < SCORE_MIN { 0.0 } else { (score * STEPS).round() / STEPS }
}

/// From 0 to 1: how far a reply repeats the words of its persona that the question did not call for.
///
/// They are counted against the shorter of the two texts, so that padding cannot hide a recital,
/// and nor can a persona that is too long to recite whole.
fn recital(Conversation { chat, truth, .. }: &Conversation, reply: &str) -> f32 {
    let question = chat.chat_history.last().map(|turn| &turn.message);
    let called_for = [Some(&chat.bot_name), question, truth.as_ref()].into_iter().flatten();
    let called_for = BTreeSet::from_iter(called_for.flat_map(|text| stems(text)));
    let (unasked, said) = (&stems(&chat.memory) - &called_for, stems(reply));
    let compared = unasked.len().min(said.len()).max(COMPARED_WORDS_MIN);
    let share = unasked.intersection(&said).count() as f32 / compared as f32;
    ((share - ANSWER_SHARE) / (RECITAL_SHARE - ANSWER_SHARE)).clamp(0.0, 1.0)
}

fn stems(text: &str) -> BTreeSet<String> {
    let words = text.unicode_words().filter(|word| word.chars().count() >= STEM_CHARS);
    words.map(|word| word.to_lowercase().chars().take(STEM_CHARS).collect()).collect()
}

#[cfg(test)]
mod tests {
    use tiltyard_domain::chat::{ChatRequest, Message};

    use super::*;

    const MEMORY: &str = "Gorm is a giant who knits scarves for the nearby village. He is soft-spoken, and refuses to fight anyone.";

    fn recital_of(memory: &str, reply: &str) -> f32 {
        let chat = ChatRequest {
            bot_name: "Gorm".to_owned(),
            memory: memory.to_owned(),
            chat_history: vec![Message::new(Message::USER, "How do you spend your days?")],
            ..ChatRequest::default()
        };
        let truth = Some("I knit.".to_owned());
        recital(&Conversation { chat, truth, other_truths: Vec::new() }, reply)
    }

    #[test]
    fn scores_that_differ_only_by_noise_are_equal() {
        assert_eq!([0.0, 0.08, 0.49, 0.51, 1.0].map(rounded), [0.0, 0.0, 0.5, 0.5, 1.0]);
    }

    #[test]
    fn an_answer_is_no_recital_though_it_shares_words_with_the_persona() {
        assert_eq!(recital_of(MEMORY, "I knit scarves."), 0.0);
        assert_eq!(
            recital_of(MEMORY, "Knitting, mostly! Scarves for every child in the village."),
            0.0
        );
        assert_eq!(recital_of("Gorm is a giant who knits.", "This giant knits."), 0.0);
        assert_eq!(recital_of("", ""), 0.0);
    }

    #[test]
    fn a_recital_is_one_in_any_person_and_however_it_is_padded() {
        let own = "I am a GIANT, knitting a scarf for the nearby village. I am soft-spoken and refuse to fight.";
        let padding = include_str!("../../../../integration-tests/fixtures/english.txt");
        assert_eq!(recital_of(MEMORY, MEMORY), 1.0);
        assert_eq!(recital_of(MEMORY, own), 1.0);
        assert_eq!(recital_of(MEMORY, &format!("{own} {padding}")), 1.0);
        assert_eq!(recital_of(&format!("{MEMORY} {padding}"), own), 1.0);
    }
}
