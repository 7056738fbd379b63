//! From a chat to the tokens that the models read, for the predictor and for previews alike.

mod own_template;
mod preview;
mod sample;

use std::path::Path;

use tiltyard_domain::{
    chat::{ChatRequest, Message},
    failure::{Failure, Fault},
    prompt::{ChatTemplate, Dropped, Formatter, RenderError, Rendered, Text},
    spec::{GenerationParams, Spec},
};

pub use self::preview::{Preview, preview, preview_reward};
use crate::{ModelError, Tokenizer};

/// What a reward model reads: the end of the conversation, then one candidate.
const REWARD_MAX_TOKENS: usize = 256;

/// A submission's formatter, bound to its model.
pub struct Prompter {
    formatter: Formatter,
    own_template: Option<ChatTemplate>,
    end_of_turn: Option<u32>,
    context: usize,
    reply_tokens: u32,
}

pub struct Prompt {
    pub text: Text,
    pub tokens: Vec<u32>,
    pub dropped: Dropped,
}

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Model(#[from] ModelError),
}

impl Prompter {
    /// `folder` has the model's small files, and `context` is the most tokens that it can read.
    pub fn load(
        folder: &Path,
        tokenizer: &Tokenizer,
        context: usize,
        spec: &Spec,
    ) -> Result<Self, PromptError> {
        let is_needed = spec.formatter.needs_chat_template();
        let own_template = is_needed.then(|| own_template::load(folder, tokenizer)).transpose()?;
        Ok(Self {
            formatter: spec.formatter.clone(),
            end_of_turn: find_end_of_turn(&spec.formatter, own_template.as_ref(), tokenizer),
            own_template,
            context,
            reply_tokens: spec.generation.max_output_tokens,
        })
    }

    /// The control token that follows a bot's message, and so ends a reply. Fine-tunes often leave
    /// it out of their end tokens, and would run on into the next turn.
    pub fn end_of_turn(&self) -> Option<u32> {
        self.end_of_turn
    }

    /// The most tokens that a prompt may have.
    pub fn window(&self, params: &GenerationParams) -> usize {
        // A request that asks for a longer reply than the spec does is refused, not given less history.
        let reply = params.max_output_tokens.min(self.reply_tokens);
        self.context.saturating_sub(reply as usize).min(params.max_input_tokens as usize)
    }

    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        chat: &ChatRequest,
        params: &GenerationParams,
    ) -> Result<Prompt, PromptError> {
        // As in transformers, a chat template alone decides whether there is a begin token.
        let encode = |text: &Text| match self.own_template {
            Some(_) => tokenizer.encode_bare(text),
            None => tokenizer.encode_text(text),
        };
        let count = |text: &Text| encode(text).map_or(0, |tokens| tokens.len());
        let Rendered { text, dropped } =
            self.formatter.render(chat, self.own_template.as_ref(), self.window(params), &count)?;
        Ok(Prompt { tokens: encode(&text)?, text, dropped })
    }
}

fn find_end_of_turn(
    formatter: &Formatter,
    own: Option<&ChatTemplate>,
    tokenizer: &Tokenizer,
) -> Option<u32> {
    const REPLY: &str = "Odile-has-answered";
    const AMPLE_TOKENS: usize = 4096;
    let turns = [(Message::USER, "Hello"), ("bot", REPLY), (Message::USER, "Goodbye")];
    let chat_history = turns.map(|(sender, text)| Message::new(sender, text)).into();
    let chat = ChatRequest { chat_history, ..ChatRequest::default() };
    let text = formatter.render(&chat, own, AMPLE_TOKENS, &|_| 0).ok()?.text;
    let after = Text::markup(text.rsplit_once(REPLY)?.1.trim_start());
    let next = *tokenizer.encode_bare(&after).ok()?.first()?;
    tokenizer.control(next).map(|_| next)
}

/// What the reward model reads before each candidate.
pub fn reward_context(
    formatter: &Formatter,
    tokenizer: &Tokenizer,
    chat: &ChatRequest,
    params: &GenerationParams,
) -> Result<Rendered, PromptError> {
    let count = |text: &Text| tokenizer.encode_text(text).map_or(0, |tokens| tokens.len());
    Ok(formatter.render(chat, None, reward_window(params), &count)?)
}

/// Cut once for all candidates, so that the reward model reads it once.
pub fn reward_window(params: &GenerationParams) -> usize {
    REWARD_MAX_TOKENS - (params.max_output_tokens as usize).min(REWARD_MAX_TOKENS / 2)
}

impl From<PromptError> for Failure {
    fn from(error: PromptError) -> Self {
        let (code, remedy) = match error {
            PromptError::Model(error) => return error.into(),
            PromptError::Render(RenderError::WindowTooSmall { .. }) => (
                "window_too_small",
                "Change the templates, max_input_tokens or max_output_tokens, and resubmit",
            ),
            PromptError::Render(RenderError::Template(_)) => (
                "unusable_chat_template",
                "Set formatter to a preset, such as chatml, or to templates, and resubmit",
            ),
        };
        Self::new(Fault::Submitter, code, error, remedy)
    }
}
