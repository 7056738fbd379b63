//! What is known of one of an experiment's chats, from the entries of its transcript.

use std::collections::BTreeMap;

use tiltyard_domain::arena::{Winner, verdict};

use crate::internal::{TrialReply, TrialVerdict, transcript_entry::Content};

/// Contenders go by their places in the experiment.
#[derive(Debug, Default)]
pub struct PlayedChat {
    pub replies: BTreeMap<usize, TrialReply>,
    pub scores: BTreeMap<usize, f32>,
    /// By the order in which the judge saw the two.
    pub verdicts: BTreeMap<[usize; 2], TrialVerdict>,
}

impl PlayedChat {
    /// Of two entries for one thing the first stands, as it did before the second was stored.
    pub fn add(&mut self, content: Content) {
        match content {
            Content::Reply(reply) => {
                self.replies.entry(reply.contender as usize).or_insert(reply);
            }
            Content::Scores(scores) => {
                for (contender, score) in scores.by_contender {
                    self.scores.entry(contender as usize).or_insert(score);
                }
            }
            Content::Verdict(it) => {
                self.verdicts.entry([it.a, it.b].map(|one| one as usize)).or_insert(it);
            }
            Content::Page(_) | Content::Rubric(_) | Content::Failures(_) => {}
        }
    }

    /// What needs no judge: equal replies tie, and a refusal loses. Otherwise a model that turned
    /// the hard chats away would be measured on the easy ones.
    pub fn by_default(&self, pair: [usize; 2]) -> Option<Winner> {
        let [a, b] = pair.map(|one| self.replies.get(&one));
        let (a, b) = (a?, b?);
        match (&a.refusal, &b.refusal) {
            (None, None) => (a.text == b.text).then_some(Winner::Tie),
            (None, Some(_)) => Some(Winner::A),
            (Some(_), None) => Some(Winner::B),
            (Some(_), Some(_)) => Some(Winner::Tie),
        }
    }

    /// `None` if the two have not been judged, or the judge's answer could not be read.
    pub fn winner(&self, [a, b]: [usize; 2]) -> Option<Winner> {
        let by_score = || verdict::by_score([*self.scores.get(&a)?, *self.scores.get(&b)?]);
        let in_order = |order| self.verdicts.get(&order)?.winner().read();
        let by_verdicts = || Some(verdict::of_both_orders(in_order([a, b])?, in_order([b, a])?));
        self.by_default([a, b]).or_else(by_score).or_else(by_verdicts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena;

    fn played(replies: [Result<&str, &str>; 2], verdicts: [arena::Winner; 2]) -> Option<Winner> {
        let mut chat = PlayedChat::default();
        for (one, (reply, winner)) in (0..).zip(replies.into_iter().zip(verdicts)) {
            let (text, refusal) = (reply.unwrap_or_default().into(), reply.err().map(Into::into));
            chat.add(Content::Reply(TrialReply {
                contender: one,
                text,
                refusal,
                ..Default::default()
            }));
            let (winner, reasons) = (winner.into(), String::new());
            chat.add(Content::Verdict(TrialVerdict { a: one, b: 1 - one, winner, reasons }));
        }
        chat.winner([0, 1])
    }

    #[test]
    fn a_reply_wins_in_both_orders_or_against_a_refusal() {
        use arena::Winner::{A, B, Unspecified};
        let different = [Ok("Yes"), Ok("No")];
        assert_eq!(played(different, [B, A]), Some(Winner::B));
        assert_eq!(played(different, [A, A]), Some(Winner::Tie));
        assert_eq!(played(different, [A, Unspecified]), None);
        assert_eq!(played([Ok("Yes"); 2], [A, B]), Some(Winner::Tie));
        assert_eq!(played([Ok(""), Err("filtered")], [B, A]), Some(Winner::A));
    }
}
