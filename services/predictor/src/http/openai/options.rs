//! What a request asks of the engine beyond its generation parameters.

use tiltyard_domain::spec::Problems;
use tiltyard_engine::{Outline, generate::Request};
use tiltyard_serving::openai::Options;

use crate::error::PredictError;

/// OpenAI's own limit.
const ALTERNATIVES_MAX: usize = 20;
/// In one answer to one prompt, over all its choices and positions.
const REPORTED_LOGPROBS_MAX: usize = 200_000;

/// `alternatives` is how many of the likeliest tokens to report beside each chosen one, if
/// log-probabilities are reported at all.
pub(super) fn apply(
    options: &Options,
    request: &mut Request,
    alternatives: Option<usize>,
    model: &Outline,
) -> Result<(), PredictError> {
    request.logit_bias = options.logit_bias();
    request.ignore_eos = options.ignores_eos();
    let Some(alternatives) = alternatives else { return Ok(()) };
    request.alternatives = alternatives;
    let scored_prompt = if request.score_prompt { request.prompt.len() } else { 0 };
    let positions = request.max_tokens.min(model.dimensions.context) + scored_prompt;
    let problem = if alternatives > ALTERNATIVES_MAX {
        format!("ask for 0 to {ALTERNATIVES_MAX} of the likeliest tokens")
    } else if options.choices() * positions * (alternatives + 1) > REPORTED_LOGPROBS_MAX {
        format!("would report more than {REPORTED_LOGPROBS_MAX} numbers; lower it, n or max_tokens")
    } else {
        return Ok(());
    };
    Err(Problems::one("logprobs", problem).into())
}
