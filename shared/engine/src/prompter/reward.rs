//! What a reward model reads of a chat and its candidates.

use std::sync::Arc;

use tiltyard_domain::{
    chat::{ChatRequest, Message},
    prompt::{ChatTemplate, Formatter, Overflow, RenderError, Rendered, Text, Window},
    spec::{DEFAULT_INPUT_TOKENS, GenerationParams},
};

use super::{OwnTemplate, PromptError};
use crate::Tokenizer;

/// Chaiverse's reward models were trained on this much: the end of a chat, then one candidate.
const CONTINUED_TOKENS: usize = 256;
/// The candidate's part of that, where the spec's limit is too high to say how long replies are.
const USUAL_REPLY_TOKENS: usize = 64;

/// What the candidates answer.
#[derive(Debug, Clone)]
pub enum RewardContext {
    Chat(ChatRequest),
    /// A plain prompt, which they continue.
    Prompt(String),
}

pub(crate) enum Reading {
    /// Through the model's chat template: one text for each candidate, whose turn is closed.
    Closed(Vec<Rendered>),
    /// Through a formatter: the text that each candidate follows.
    Continued(Rendered),
}

/// A reward formatter, bound to its model.
pub(crate) struct RewardPrompter {
    pub(crate) formatter: Formatter,
    own_template: Option<Arc<ChatTemplate>>,
    pub(crate) context: usize,
}

impl RewardPrompter {
    pub(crate) fn new(
        own: &OwnTemplate,
        context: usize,
        formatter: Formatter,
    ) -> Result<Self, PromptError> {
        Ok(Self { own_template: own.for_formatter(&formatter)?, formatter, context })
    }

    /// The most tokens of a text in its [`Reading`].
    pub(crate) fn window(&self, params: &GenerationParams) -> usize {
        let reply = params.max_output_tokens as usize;
        if self.own_template.is_some() {
            // Reading far more of a chat than the generator did would only cost time and memory.
            self.context.min(params.max_input_tokens.max(DEFAULT_INPUT_TOKENS) as usize + reply)
        } else if reply <= CONTINUED_TOKENS / 2 {
            CONTINUED_TOKENS - reply
        } else {
            CONTINUED_TOKENS - USUAL_REPLY_TOKENS
        }
    }

    /// The context is cut once for all the replies, so that the model reads it once.
    pub(crate) fn read(
        &self,
        tokenizer: &Tokenizer,
        context: &RewardContext,
        replies: &[&str],
        params: &GenerationParams,
    ) -> Result<Reading, PromptError> {
        let max_tokens = self.window(params);
        Ok(match (&self.own_template, context) {
            (Some(own), _) => Reading::Closed(self.close(
                own,
                tokenizer,
                &as_exported(context),
                replies,
                max_tokens,
            )?),
            (None, RewardContext::Chat(chat)) => {
                let count_tokens =
                    &|text: &Text| tokenizer.encode_text(text).map_or(0, |it| it.len());
                let window = Window { max_tokens, count_tokens, overflow: Overflow::Cut };
                Reading::Continued(self.formatter.render(chat, None, window)?)
            }
            (None, RewardContext::Prompt(prompt)) => {
                let text = Text::markup(tokenizer.tail(prompt, max_tokens));
                Reading::Continued(Rendered { text, dropped: Default::default() })
            }
        })
    }

    fn close(
        &self,
        own: &ChatTemplate,
        tokenizer: &Tokenizer,
        chat: &ChatRequest,
        replies: &[&str],
        max_tokens: usize,
    ) -> Result<Vec<Rendered>, RenderError> {
        let count_tokens = &|text: &Text| tokenizer.encode_bare(text).map_or(0, |it| it.len());
        let render = |replies: &[&str], overflow| {
            let window = Window { max_tokens, count_tokens, overflow };
            self.formatter.render_answered(chat, replies, Some(own), window)
        };
        let replies = Vec::from_iter(replies.iter().map(|reply| reply.trim()));
        match render(&replies, Overflow::Refuse) {
            Err(RenderError::TooLong { .. }) => {
                let starts = replies.iter().map(|reply| tokenizer.head(reply, max_tokens / 2));
                render(&Vec::from_iter(starts), Overflow::Cut)
            }
            whole => whole,
        }
    }
}

/// The chat as `arena export` writes it for training.
fn as_exported(context: &RewardContext) -> ChatRequest {
    match context {
        RewardContext::Chat(chat) => {
            ChatRequest { memory: chat.persona(), prompt: String::new(), ..chat.clone() }
        }
        RewardContext::Prompt(prompt) => ChatRequest {
            chat_history: vec![Message::new(Message::USER, prompt)],
            ..ChatRequest::default()
        },
    }
}
