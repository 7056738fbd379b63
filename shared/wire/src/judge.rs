//! A chat with its truths, between the deployment manager and the scorer.

use tiltyard_domain::arena::conversations::Conversation;

use crate::internal::JudgedChat;

impl From<Conversation> for JudgedChat {
    fn from(Conversation { chat, truth, other_truths }: Conversation) -> Self {
        Self { conversation: Some(chat.into()), truth: truth.unwrap_or_default(), other_truths }
    }
}

impl From<JudgedChat> for Conversation {
    fn from(JudgedChat { conversation, truth, other_truths }: JudgedChat) -> Self {
        let truth = Some(truth).filter(|truth| !truth.trim().is_empty());
        Self { chat: conversation.unwrap_or_default().into(), truth, other_truths }
    }
}
