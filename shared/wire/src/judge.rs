//! What a judge is given: its address, and a chat with its truths. And how well it agrees with people.

use tiltyard_domain::{
    arena::conversations::Conversation,
    experiment::chats::{CHATS_MAX, CHATS_MAX_BYTES},
    preference,
    spec::Endpoint,
};

use crate::arena::{Agreement, JudgeCheck, JudgeEndpoint, JudgedChat};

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

impl From<preference::JudgeCheck> for JudgeCheck {
    fn from(check: preference::JudgeCheck) -> Self {
        let preference::JudgeCheck { unseen, trained_on, unreadable, .. } = check;
        let unseen = unseen.map(|it| Agreement {
            agreement: it.agreement,
            low: it.low,
            high: it.high,
            pairs: it.pairs,
            prompts: it.prompts,
            length_baseline: it.length_baseline,
            people_prefer_longer: it.people_prefer_longer,
        });
        Self { unseen, trained_on, unreadable }
    }
}

impl From<JudgeCheck> for preference::JudgeCheck {
    fn from(JudgeCheck { unseen, trained_on, unreadable }: JudgeCheck) -> Self {
        let unseen = unseen.map(|it| preference::Agreement {
            agreement: it.agreement,
            low: it.low,
            high: it.high,
            pairs: it.pairs,
            prompts: it.prompts,
            length_baseline: it.length_baseline,
            people_prefer_longer: it.people_prefer_longer,
        });
        Self { unseen, all: unseen, trained_on, unreadable }
    }
}

impl JudgedChat {
    /// As many as one experiment takes, with a warning if that is not all. The order of distinct
    /// chats is that of their digests, so the first are a fair sample.
    pub fn sample(distinct: Vec<Conversation>) -> (Vec<Self>, Option<String>) {
        let (count, mut bytes) = (distinct.len(), 0);
        let fits = |chat: &Self| {
            bytes += prost::Message::encoded_len(chat);
            bytes <= CHATS_MAX_BYTES
        };
        let all = distinct.into_iter().take(CHATS_MAX).map(Into::into);
        let sample = Vec::from_iter(all.take_while(fits));
        let warning = (sample.len() < count).then(|| {
            format!("An experiment takes a sample of {} of these {count} chats", sample.len())
        });
        (sample, warning)
    }
}
