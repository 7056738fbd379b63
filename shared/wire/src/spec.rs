//! Specs on the wire. Settings are written in full, so a later default rewrites no history.

use tiltyard_domain::{
    prompt::{Formatter, Templates},
    spec::{
        Draft, EndpointAddress, GivenParams, GivenSampling, Override, Problem, Problems, Settings,
        Spec,
    },
    with_sampling_parameters,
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
            base_repo: draft.base_repo,
            reward_base_repo: draft.reward_base_repo,
            endpoint: draft
                .endpoint
                .map(|EndpointAddress { url, model }| events::Endpoint { url, model }),
            blend: draft.blend,
            r#override: draft.overrides.into_iter().map(|(id, it)| (id, it.into())).collect(),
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
            base_repo: spec.base_repo,
            reward_base_repo: spec.reward_base_repo,
            endpoint: spec
                .endpoint
                .map(|events::Endpoint { url, model }| EndpointAddress { url, model }),
            blend: spec.blend,
            overrides: spec.r#override.into_iter().map(|(id, it)| (id, it.into())).collect(),
        }
    }
}

impl From<Override> for events::Override {
    fn from(Override { formatter, generation_params }: Override) -> Self {
        Self {
            formatter: Some(formatter.into()),
            generation_params: Some(generation_params.into()),
        }
    }
}

impl From<events::Override> for Override {
    fn from(events::Override { formatter, generation_params }: events::Override) -> Self {
        Self {
            formatter: formatter.unwrap_or_default().into(),
            generation_params: generation_params.unwrap_or_default().into(),
        }
    }
}

impl From<&Settings> for events::Settings {
    fn from(settings: &Settings) -> Self {
        Self {
            formatter: Some(settings.formatter.templates().clone().into()),
            reward_formatter: Some(settings.reward_formatter.templates().clone().into()),
            generation_params: Some(GivenParams::from(&settings.generation).into()),
        }
    }
}

impl events::Settings {
    /// `None` if something is left out.
    pub fn read(self) -> Option<Settings> {
        let parse = |given: Option<events::Formatter>| {
            Formatter::parse(&given?.into(), "", &mut Problems::default())
        };
        let params = GivenParams::from(self.generation_params?);
        let sizes = [params.max_input_tokens?, params.best_of?, params.max_output_tokens?];
        Some(Settings {
            formatter: parse(self.formatter)?,
            reward_formatter: parse(self.reward_formatter)?,
            generation: params.settled(params.stopping_words.clone()?, sizes),
        })
    }
}

impl From<Templates> for events::Formatter {
    fn from(templates: Templates) -> Self {
        Self {
            preset: templates.preset,
            memory_template: templates.memory_template,
            prompt_template: templates.prompt_template,
            bot_template: templates.bot_template,
            user_template: templates.user_template,
            response_template: templates.response_template,
            truncate_by_message: templates.truncate_by_message,
        }
    }
}

impl From<events::Formatter> for Templates {
    fn from(given: events::Formatter) -> Self {
        Self {
            preset: given.preset,
            memory_template: given.memory_template,
            prompt_template: given.prompt_template,
            bot_template: given.bot_template,
            user_template: given.user_template,
            response_template: given.response_template,
            truncate_by_message: given.truncate_by_message,
        }
    }
}

macro_rules! convert_sampling {
    ($(#[doc = $help:literal] $name:ident: $type:ty = $default:expr $(, $more:expr)*;)*) => {
        impl From<GivenSampling> for events::GenerationParams {
            fn from(sampling: GivenSampling) -> Self {
                Self { $($name: sampling.$name,)* ..Self::default() }
            }
        }

        impl From<&events::GenerationParams> for GivenSampling {
            fn from(given: &events::GenerationParams) -> Self {
                Self { $($name: given.$name,)* }
            }
        }
    };
}
with_sampling_parameters!(convert_sampling);

impl From<GivenParams> for events::GenerationParams {
    fn from(params: GivenParams) -> Self {
        Self {
            stopping_words: params.stopping_words.map(|words| events::StoppingWords { words }),
            max_input_tokens: params.max_input_tokens,
            best_of: params.best_of,
            max_output_tokens: params.max_output_tokens,
            eos_token_id: params.eos_token_id,
            enable_thinking: params.enable_thinking,
            ..params.sampling.into()
        }
    }
}

impl From<events::GenerationParams> for GivenParams {
    fn from(given: events::GenerationParams) -> Self {
        Self {
            sampling: (&given).into(),
            stopping_words: given.stopping_words.map(|list| list.words),
            max_input_tokens: given.max_input_tokens,
            best_of: given.best_of,
            max_output_tokens: given.max_output_tokens,
            eos_token_id: given.eos_token_id,
            enable_thinking: given.enable_thinking,
        }
    }
}

impl From<Problem> for status::Problem {
    fn from(Problem { field, message }: Problem) -> Self {
        Self { field, message }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiltyard_formats::spec::Written;

    use super::*;

    #[test]
    fn a_preset_by_name_means_what_it_does_in_a_file_and_survives_the_log() {
        for preset in ["Llama 3", "chat_template"] {
            let sent = events::Spec {
                model_repo: "a/b".to_owned(),
                formatter: Some(events::Formatter {
                    preset: Some(preset.to_owned()),
                    ..Default::default()
                }),
                generation_params: Some(events::GenerationParams {
                    repetition_penalty: Some(1.1),
                    eos_token_id: vec![2],
                    ..Default::default()
                }),
                ..Default::default()
            };
            let params = json!({"repetition_penalty": 1.1, "eos_token_id": 2});
            let file =
                json!({"model_repo": "a/b", "formatter": preset, "generation_params": params});
            let spec = Draft::from(sent).resolve().unwrap();
            assert_eq!(Written::from_json(file).resolve().unwrap(), spec);
            assert_eq!(Draft::from(events::Spec::from(&spec)).restore(), Ok(spec));
        }
    }
}
