//! Why a request was not answered.

use tiltyard_domain::{prompt::RenderError, spec::Problems};
use tiltyard_engine::{ModelError, generate::RequestError, prompter::PromptError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PredictError {
    #[error("{0}")]
    Invalid(String),
    /// The model cannot read all that it must.
    #[error("{0}")]
    TooLong(String),
    #[error("the request is larger than {0} bytes; send less history")]
    TooLarge(usize),
    #[error("there is no model {asked:?} here; ask for {served:?}")]
    UnknownModel { asked: String, served: String },
    #[error("this predictor has only a reward model; use :rank")]
    OnlyRanks,
    #[error("there is no such route; see /v1/models")]
    UnknownRoute,
    #[error(
        "the key is missing or wrong; a platform's models are reached through the platform, as with `tiltyard chat`"
    )]
    NoKey,
    #[error("too many requests are waiting; try again shortly")]
    Overloaded,
    #[error("the engine has stopped; see the predictor's log")]
    EngineStopped,
    #[error("the generator failed: {0}; try again, or see its log")]
    Generator(String),
}

impl From<RequestError> for PredictError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::TooLong { .. } | RequestError::TooLarge { .. } => {
                Self::TooLong(error.to_string())
            }
            RequestError::EmptyPrompt | RequestError::UnknownToken { .. } => {
                Self::Invalid(error.to_string())
            }
        }
    }
}

impl From<PromptError> for PredictError {
    fn from(error: PromptError) -> Self {
        match error {
            PromptError::Render(RenderError::TooLong { .. }) => Self::TooLong(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// Once a model is loaded, its only error is a text that its tokenizer cannot encode.
impl From<ModelError> for PredictError {
    fn from(error: ModelError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Problems> for PredictError {
    fn from(problems: Problems) -> Self {
        Self::Invalid(problems.to_string())
    }
}
