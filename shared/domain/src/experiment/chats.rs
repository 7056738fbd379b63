//! Which chats an experiment plays, in what order, and with what seeds.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{arena::conversations::Conversation, chat::ChatRequest};

/// As many as two contenders can answer within the default limit of replies.
pub const CHATS_MAX: usize = 5000;
/// Of all chats together, which travel in one request.
pub const CHATS_MAX_BYTES: usize = 30 << 20;

type ChatDigest = [u8; 32];

/// Each conversation once, at its latest turn. A second reply to a chat is no new evidence, and
/// nor are the turns of one conversation independent, which a log of requests has a row for each of.
///
/// They are in the order of their digests, so those that are played before a stop are a fair
/// sample, however the file was sorted.
pub fn distinct(chats: Vec<Conversation>) -> Vec<Conversation> {
    let (mut distinct, mut continued) = (BTreeMap::new(), BTreeSet::new());
    for conversation in chats {
        let (whole, beginnings) = digests(&conversation.chat);
        continued.extend(beginnings);
        distinct.entry(whole).or_insert(conversation);
    }
    distinct.retain(|digest, _| !continued.contains(digest));
    distinct.into_values().collect()
}

/// Tells a user what [`distinct`] has done, if anything.
pub fn left_out(given: usize, kept: usize) -> Option<String> {
    let count = given.checked_sub(kept).filter(|&count| count > 0)?;
    Some(format!(
        "{count} of the {given} chats are left out, as repeats or earlier turns of others"
    ))
}

/// The same for every contender that has the same `offset`.
pub fn seed(chat: &ChatRequest, offset: u32) -> u64 {
    // Some endpoints take no seed of more than 31 bits.
    let drawn = || digests(chat).0.last_chunk().map_or(0, |&end| u32::from_be_bytes(end) >> 2);
    chat.seed.unwrap_or_else(|| drawn().into()).wrapping_add(offset.into())
}

/// Of the whole chat, and of the chat as it was before each turn. They are of what a model reads,
/// so a seed or another word for the same speaker makes no new chat.
fn digests(chat: &ChatRequest) -> (ChatDigest, Vec<ChatDigest>) {
    let mut so_far =
        Sha256::new_with_prefix(json!([chat.bot_name, chat.user_name, chat.persona()]).to_string());
    let mut beginnings = Vec::new();
    for (turn, name) in chat.chat_history.iter().zip(chat.speakers()) {
        beginnings.push(so_far.clone().finalize().into());
        so_far.update(json!([chat.is_from_user(turn), name, turn.message.trim()]).to_string());
    }
    (so_far.finalize().into(), beginnings)
}

#[cfg(test)]
pub(super) fn numbered(number: usize) -> Conversation {
    let chat_history = vec![crate::chat::Message::new("user", &number.to_string())];
    let chat = ChatRequest { chat_history, ..ChatRequest::default() };
    Conversation { chat, truth: None, other_truths: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::Message;

    #[test]
    fn the_order_of_the_file_and_its_repeats_change_nothing() {
        let mut again = numbered(3);
        (again.chat.seed, again.chat.chat_history[0].sender) = (Some(1), "Human".to_owned());
        let backwards = (0..20).rev().map(numbered).chain([again]);
        let played = distinct((0..20).map(numbered).collect());
        assert_eq!(distinct(backwards.collect()), played);
        assert!(played.len() == 20 && played != Vec::from_iter((0..20).map(numbered)));
    }

    #[test]
    fn a_log_with_a_row_for_each_request_counts_each_conversation_once() {
        let going_on = |number, last| {
            let mut conversation = numbered(number);
            let turns = [Message::new("assistant", "Well?"), Message::new("user", last)];
            conversation.chat.chat_history.extend(turns);
            conversation
        };
        let ends = vec![going_on(1, "Yes"), going_on(1, "No"), numbered(2)];
        let played = distinct([vec![numbered(1)], ends.clone()].concat());
        assert!(played.len() == 3 && played == distinct(ends));
    }
}
