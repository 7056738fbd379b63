//! Chat turns over gRPC.

use tiltyard_domain::chat::{ChatReply, ChatRequest, Dropped, Message};

use crate::admin;

impl From<admin::ChatRequest> for ChatRequest {
    fn from(request: admin::ChatRequest) -> Self {
        let default = Self::default();
        let name_or = |name: String, default| if name.is_empty() { default } else { name };
        let history = request.chat_history.into_iter();
        Self {
            bot_name: name_or(request.bot_name, default.bot_name),
            user_name: name_or(request.user_name, default.user_name),
            memory: request.memory,
            prompt: request.prompt,
            chat_history: history
                .map(|turn| Message { sender: turn.sender, message: turn.message, name: None })
                .collect(),
            seed: request.seed,
        }
    }
}

/// For no submission in particular.
impl From<ChatRequest> for admin::ChatRequest {
    fn from(
        ChatRequest { bot_name, user_name, memory, prompt, chat_history, seed }: ChatRequest,
    ) -> Self {
        let turns = chat_history.into_iter();
        let chat_history = turns
            .map(|Message { sender, message, .. }| admin::ChatMessage { sender, message })
            .collect();
        Self {
            submission_id: String::new(),
            bot_name,
            user_name,
            memory,
            prompt,
            chat_history,
            seed,
        }
    }
}

impl From<ChatReply> for admin::ChatResponse {
    fn from(reply: ChatReply) -> Self {
        let candidates = reply.candidates.into_iter();
        Self {
            model_input: reply.model_input,
            model_output: reply.model_output,
            reward_input: reply.reward_input,
            candidates: candidates
                .map(|one| admin::Candidate { text: one.text, score: one.score })
                .collect(),
            dropped: Some(reply.dropped.into()),
            hit_limit: reply.hit_limit,
        }
    }
}

impl From<Dropped> for admin::Dropped {
    fn from(dropped: Dropped) -> Self {
        Self {
            memory_chars: dropped.memory_chars as u64,
            prompt_chars: dropped.prompt_chars as u64,
            whole_turns: dropped.whole_turns as u64,
            cut_turn_chars: dropped.cut_turn_chars as u64,
        }
    }
}
