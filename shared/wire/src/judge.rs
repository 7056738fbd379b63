//! What a judge is given: its address, and a chat with its truths.

use tiltyard_domain::{arena::conversations::Conversation, spec::Endpoint};

use crate::arena::{JudgeEndpoint, JudgedChat};

impl From<Endpoint> for JudgeEndpoint {
    fn from(Endpoint { url, model, api_key, rubric }: Endpoint) -> Self {
        let api_key = api_key.map(|key| key.expose().to_owned()).unwrap_or_default();
        Self { url, model, api_key, rubric: rubric.unwrap_or_default() }
    }
}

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
