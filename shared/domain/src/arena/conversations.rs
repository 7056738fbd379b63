//! The chats on which judged battles are played.

use std::collections::HashMap;

use crate::chat::ChatRequest;

/// Each costs the `persona` judge another reading of a reply.
pub const OTHER_TRUTHS_MAX: usize = 3;

#[derive(Debug, Clone, PartialEq)]
pub struct Conversation {
    pub chat: ChatRequest,
    /// What a reply in character conveys, for the `persona` judge. Never blank.
    pub truth: Option<String>,
    /// Those of the character's other chats, which this one does not ask for.
    pub other_truths: Vec<String>,
}

/// Gives each chat the first few truths of the others that have its name and memory.
pub fn with_other_truths(mut rows: Vec<Conversation>) -> Vec<Conversation> {
    let character = |row: &Conversation| (row.chat.bot_name.clone(), row.chat.memory.clone());
    let mut truths: HashMap<_, Vec<String>> = HashMap::new();
    for row in &rows {
        let known = truths.entry(character(row)).or_default();
        // One to spare, since a chat's own may be among them.
        let has_room = known.len() <= OTHER_TRUTHS_MAX;
        known.extend(row.truth.clone().filter(|truth| has_room && !known.contains(truth)));
    }
    for row in &mut rows {
        let others = truths[&character(row)].iter().filter(|&it| Some(it) != row.truth.as_ref());
        row.other_truths = others.take(OTHER_TRUTHS_MAX).cloned().collect();
    }
    rows
}
