//! Which chats an experiment plays, in what order, and with what seeds.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::{arena::conversations::Conversation, chat::ChatRequest};

/// Enough to tell apart models that are 15 points from each other.
pub const CHATS_MAX: usize = 5000;
/// Of all chats together, which travel in one request.
pub const CHATS_MAX_BYTES: usize = 30 << 20;

/// Each chat once, since a second reply to it is no new evidence. They are in the order of their
/// digests, so those that are played before a stop are a fair sample, however the file was sorted.
pub fn distinct(chats: Vec<Conversation>) -> Vec<Conversation> {
    let mut distinct = BTreeMap::new();
    for conversation in chats {
        distinct.entry(digest(&conversation.chat)).or_insert(conversation);
    }
    distinct.into_values().collect()
}

/// The same for every contender that has the same `offset`.
pub fn seed(chat: &ChatRequest, offset: u32) -> u64 {
    // Some endpoints take no seed of more than 31 bits.
    let drawn = || digest(chat).last_chunk().map_or(0, |&end| u32::from_be_bytes(end) >> 2);
    chat.seed.unwrap_or_else(|| drawn().into()).wrapping_add(offset.into())
}

/// Of what a model reads, so a seed or another word for the same speaker makes no new chat.
fn digest(chat: &ChatRequest) -> [u8; 32] {
    let turns = (chat.chat_history.iter().zip(chat.speakers()))
        .map(|(turn, name)| (chat.is_from_user(turn), name, turn.message.trim()));
    let names = [&chat.bot_name, &chat.user_name];
    let read = serde_json::json!([names, chat.persona(), Vec::from_iter(turns)]);
    Sha256::digest(read.to_string()).into()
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

    #[test]
    fn the_order_of_the_file_and_its_repeats_change_nothing() {
        let mut again = numbered(3);
        (again.chat.seed, again.chat.chat_history[0].sender) = (Some(1), "Human".to_owned());
        let backwards = (0..20).rev().map(numbered).chain([again]);
        let played = distinct((0..20).map(numbered).collect());
        assert_eq!(distinct(backwards.collect()), played);
        assert!(played.len() == 20 && played != Vec::from_iter((0..20).map(numbered)));
    }
}
