//! From a chat to the tokens that the models read, for the predictor and for previews alike.

mod own_template;
mod preview;
mod sample;

use std::path::Path;

use tiltyard_domain::{
    chat::ChatRequest,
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
        Ok(Self {
            formatter: spec.formatter.clone(),
            own_template: is_needed.then(|| own_template::load(folder, tokenizer)).transpose()?,
            context,
            reply_tokens: spec.generation.max_output_tokens,
        })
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
