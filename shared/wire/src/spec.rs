//! Specs on the wire. Writing sets every field, so a later change of default rewrites no history.

use tiltyard_domain::{
    prompt::Templates,
    spec::{Draft, GenerationParams, Problem, Spec},
};

use crate::{events, status};

impl From<Draft> for events::Spec {
    fn from(draft: Draft) -> Self {
        Self {
            model_repo: draft.model_repo,
            revision: draft.revision,
            model_name: draft.model_name,
            reward_repo: draft.reward_repo,
            formatter: Some(draft.formatter.into()),
            reward_formatter: Some(draft.reward_formatter.into()),
            generation_params: Some(draft.generation_params.into()),
            quantization: draft.quantization,
            platform: draft.platform,
        }
    }
}

impl From<&Spec> for events::Spec {
    fn from(spec: &Spec) -> Self {
        Draft::from(spec).into()
    }
}

impl From<events::Spec> for Draft {
    fn from(spec: events::Spec) -> Self {
        Self {
            model_repo: spec.model_repo,
            revision: spec.revision,
            model_name: spec.model_name,
            reward_repo: spec.reward_repo,
            formatter: spec.formatter.unwrap_or_default().into(),
            reward_formatter: spec.reward_formatter.unwrap_or_default().into(),
            generation_params: spec.generation_params.unwrap_or_default().into(),
            quantization: spec.quantization,
            platform: spec.platform,
        }
    }
}

impl From<Templates> for events::Formatter {
    fn from(templates: Templates) -> Self {
        Self {
            memory_template: Some(templates.memory_template),
            prompt_template: Some(templates.prompt_template),
            bot_template: Some(templates.bot_template),
            user_template: Some(templates.user_template),
            response_template: Some(templates.response_template),
            truncate_by_message: Some(templates.truncate_by_message),
        }
    }
}

impl From<events::Formatter> for Templates {
    fn from(given: events::Formatter) -> Self {
        let default = Self::default();
        Self {
            memory_template: given.memory_template.unwrap_or(default.memory_template),
            prompt_template: given.prompt_template.unwrap_or(default.prompt_template),
            bot_template: given.bot_template.unwrap_or(default.bot_template),
            user_template: given.user_template.unwrap_or(default.user_template),
            response_template: given.response_template.unwrap_or(default.response_template),
            truncate_by_message: given.truncate_by_message.unwrap_or(default.truncate_by_message),
        }
    }
}

impl From<GenerationParams> for events::GenerationParams {
    fn from(params: GenerationParams) -> Self {
        Self {
            temperature: Some(params.temperature),
            top_p: Some(params.top_p),
            min_p: Some(params.min_p),
            top_k: Some(params.top_k),
            presence_penalty: Some(params.presence_penalty),
            frequency_penalty: Some(params.frequency_penalty),
            stopping_words: Some(events::StoppingWords { words: params.stopping_words }),
            max_input_tokens: Some(params.max_input_tokens),
            best_of: Some(params.best_of),
            max_output_tokens: Some(params.max_output_tokens),
        }
    }
}

impl From<events::GenerationParams> for GenerationParams {
    fn from(given: events::GenerationParams) -> Self {
        let default = Self::default();
        Self {
            temperature: given.temperature.unwrap_or(default.temperature),
            top_p: given.top_p.unwrap_or(default.top_p),
            min_p: given.min_p.unwrap_or(default.min_p),
            top_k: given.top_k.unwrap_or(default.top_k),
            presence_penalty: given.presence_penalty.unwrap_or(default.presence_penalty),
            frequency_penalty: given.frequency_penalty.unwrap_or(default.frequency_penalty),
            stopping_words: given.stopping_words.map_or(default.stopping_words, |list| list.words),
            max_input_tokens: given.max_input_tokens.unwrap_or(default.max_input_tokens),
            best_of: given.best_of.unwrap_or(default.best_of),
            max_output_tokens: given.max_output_tokens.unwrap_or(default.max_output_tokens),
        }
    }
}

impl From<Problem> for status::Problem {
    fn from(Problem { field, message }: Problem) -> Self {
        Self { field, message }
    }
}
