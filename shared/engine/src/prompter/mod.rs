//! From a chat to the tokens that the models read, for the predictor and for previews alike.

pub(crate) mod own_template;
mod preview;
mod reward;
mod sample;

use std::{borrow::Cow, path::Path, sync::Arc};

use tiltyard_domain::{
    chat::{ChatRequest, Dropped},
    failure::{Failure, Fault},
    prompt::{ChatTemplate, Formatter, Overflow, RenderError, Rendered, Text, Window},
    spec::{GenerationParams, ModelTraits, Settings, room_for_prompt},
};

pub use self::own_template::OwnTemplate;
pub use self::preview::{Preview, preview, preview_reward};
pub use self::reward::RewardContext;
pub(crate) use self::reward::{Reading, RewardPrompter};
use crate::{ModelError, Tokenizer};

/// A submission's formatter, bound to its model.
pub struct Prompter {
    formatter: Formatter,
    own_template: Option<Arc<ChatTemplate>>,
    context: u32,
    reply_tokens: u32,
}

pub struct Prompt {
    pub text: Text,
    pub tokens: Vec<u32>,
    pub dropped: Dropped,
}

/// What a model writes when its turn is over. Fine-tunes often leave that out of their end tokens,
/// and would run on into the next turn.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TurnEnd {
    pub tokens: Vec<u32>,
    pub words: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Model(#[from] ModelError),
}

/// `folder` has the model's small files, and `context` is the most tokens that it can read.
pub fn model_traits(folder: &Path, context: usize) -> Result<ModelTraits, ModelError> {
    Ok(ModelTraits {
        context: context.try_into().unwrap_or(u32::MAX),
        has_chat_template: own_template::exists(folder)?,
    })
}

impl Prompter {
    pub fn load(
        folder: &Path,
        tokenizer: &Tokenizer,
        context: usize,
        settings: &Settings,
    ) -> Result<Self, PromptError> {
        Self::new(&OwnTemplate::read(folder, tokenizer), context, settings)
    }

    pub fn new(
        own: &OwnTemplate,
        context: usize,
        settings: &Settings,
    ) -> Result<Self, PromptError> {
        Ok(Self {
            own_template: own.for_formatter(&settings.formatter)?,
            formatter: settings.formatter.clone(),
            context: context.try_into().unwrap_or(u32::MAX),
            reply_tokens: settings.generation.max_output_tokens,
        })
    }

    /// The most tokens that a prompt may have.
    pub fn window(&self, params: &GenerationParams) -> usize {
        // A request that allows a longer reply than the spec does is not given less history for it.
        let reply = params.max_output_tokens.min(self.reply_tokens);
        room_for_prompt(self.context, reply).min(params.max_input_tokens) as usize
    }

    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        chat: &ChatRequest,
        params: &GenerationParams,
        overflow: Overflow,
    ) -> Result<Prompt, PromptError> {
        let encode = |text: &Text| self.encode(tokenizer, text);
        let count_tokens = &|text: &Text| encode(text).map_or(0, |tokens| tokens.len());
        let window = Window { max_tokens: self.window(params), count_tokens, overflow };
        let Rendered { text, dropped } =
            self.formatter.render(chat, self.template(params).as_deref(), window)?;
        Ok(Prompt { tokens: encode(&text)?, text, dropped })
    }

    /// The model's own, if the formatter uses that.
    pub(crate) fn template(&self, params: &GenerationParams) -> Option<Cow<'_, ChatTemplate>> {
        let own = self.own_template.as_deref()?;
        Some(if params.thinks() { Cow::Owned(own.with_thinking()) } else { Cow::Borrowed(own) })
    }

    /// The tokens of `prompt` and `reply` as one text. Alone, a reply could get other tokens.
    pub fn continued(
        &self,
        tokenizer: &Tokenizer,
        prompt: &Prompt,
        reply: &str,
    ) -> Result<Vec<u32>, ModelError> {
        self.encode(tokenizer, &prompt.text.followed_by(&spaced(&prompt.text, reply)))
    }

    /// As in transformers, a chat template alone decides whether there is a begin token.
    fn encode(&self, tokenizer: &Tokenizer, text: &Text) -> Result<Vec<u32>, ModelError> {
        match self.own_template {
            Some(_) => tokenizer.encode_bare(text),
            None => tokenizer.encode_text(text),
        }
    }

    /// The control tokens between two turns, and the words there if those come first, as `You:` does.
    pub fn turn_end(&self, tokenizer: &Tokenizer, chat: &ChatRequest) -> TurnEnd {
        let mut end = TurnEnd::default();
        let separators = self.formatter.turn_separators(chat, self.own_template.as_deref());
        for (index, separator) in separators.iter().enumerate() {
            let mut controls = tokenizer.encode_bare(separator).unwrap_or_default();
            controls.retain(|&token| tokenizer.control(token).is_some());
            let first = controls.first().and_then(|&token| tokenizer.control(token));
            let plain = first.and_then(|it| separator.split(it).next()).unwrap_or(separator);
            match plain.trim_end() {
                "" if first.is_none() && plain.contains('\n') => end.words.push(plain.to_owned()),
                "" => {}
                words => end.words.push(words.to_owned()),
            }
            // What else opens a turn of the bot's own, such as `<think>`, may also come within one.
            controls.truncate(if index == 0 { usize::MAX } else { 1 });
            end.tokens.extend(controls);
        }
        end
    }
}

/// `reply` as it would follow `prompt`: after `Bot:`, a model begins with a space.
pub(crate) fn spaced(prompt: &str, reply: &str) -> String {
    let needs_space = prompt.ends_with(':') && reply.starts_with(|c: char| !c.is_whitespace());
    format!("{}{reply}", if needs_space { " " } else { "" })
}

impl From<PromptError> for Failure {
    fn from(error: PromptError) -> Self {
        let (code, remedy) = match error {
            PromptError::Model(error) => return error.into(),
            PromptError::Render(
                RenderError::WindowTooSmall { .. } | RenderError::TooLong { .. },
            ) => (
                "window_too_small",
                "Change the templates, max_input_tokens or max_output_tokens, and resubmit",
            ),
            PromptError::Render(RenderError::Template(_)) => (
                "unusable_chat_template",
                "Set formatter (reward_formatter, for a reward model) to a preset such as chatml, or to templates, and resubmit",
            ),
        };
        Self::new(Fault::Submitter, code, error, remedy)
    }
}
