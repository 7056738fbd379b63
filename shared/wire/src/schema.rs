//! Which version of the log's schema a fact needs.
//!
//! A reader leaves a submission alone from the first fact that needs more than it knows. So each
//! fact is stamped with the lowest version that reads all of it: a higher stamp would stop older
//! readers for nothing, and with a lower one they would drop a field in silence.

use tiltyard_domain::spec::{GivenSampling, Sampling, Scheme, sampling::Storage};

use crate::events::{self, fact::Event as Kind};

/// The highest version that this Tiltyard reads.
pub(crate) const LATEST: u32 = 2;

/// The most that version 1 could serve.
const INPUT_TOKENS_MAX: u32 = 4096;
const OUTPUT_TOKENS_MAX: u32 = 128;

pub(crate) fn version_needed(event: &Kind) -> u32 {
    let params = match event {
        Kind::Accepted(events::Accepted { spec: Some(spec), .. }) => {
            spec.generation_params.as_ref()
        }
        _ => None,
    };
    version_of_kind(event).max(params.map_or(1, |params| version_of_sampling(&params.into())))
}

fn version_of_sampling(sampling: &GivenSampling) -> u32 {
    let stored =
        Sampling::PARAMETERS.iter().filter(|parameter| (parameter.get)(sampling).is_some());
    let versions = stored.map(|parameter| match parameter.storage {
        Storage::Always => 1,
        Storage::IfSet { since } => since,
    });
    versions.max().unwrap_or(1)
}

/// No wildcard arm: whoever adds a kind of fact has to choose its version.
fn version_of_kind(event: &Kind) -> u32 {
    match event {
        Kind::Accepted(accepted) if !accepted.spec.as_ref().is_some_and(is_version_1) => 2,
        Kind::Accepted(
            events::Accepted { resubmission: Some(_), .. }
            | events::Accepted { requires_vllm: true, .. }
            | events::Accepted { experiment_id: Some(_), .. },
        )
        | Kind::Pinned(
            events::Pinned { model_base: Some(_), .. }
            | events::Pinned { reward_base: Some(_), .. },
        )
        | Kind::Quantized(
            events::Quantized { settings: Some(_), .. }
            | events::Quantized { service: Some(_), .. }
            | events::Quantized { model: None, .. }
            | events::Quantized { model: Some(events::StoredModel { digest: Some(_), .. }), .. },
        )
        | Kind::Scored(
            events::Scored { truncated_prompt_ratio: Some(_), .. }
            | events::Scored { truncated_reply_ratio: Some(_), .. }
            | events::Scored { mean_reply_characters: Some(_), .. },
        ) => 2,
        Kind::Retired(
            events::Retired { judge: Some(_), .. } | events::Retired { rival: Some(_), .. },
        )
        | Kind::Referenced(_)
        | Kind::StressPassed(events::StressPassed { measured_with: Some(_), .. })
        | Kind::AdmissionChanged(_)
        | Kind::Promoted(_)
        | Kind::PromotionEnded(_)
        | Kind::Crowned(_) => 2,
        Kind::Accepted(_)
        | Kind::DeactivateRequested(_)
        | Kind::RedeployRequested(_)
        | Kind::EvaluateRequested(_)
        | Kind::TeardownRequested(_)
        | Kind::Claimed(_)
        | Kind::ServiceLost(_)
        | Kind::Retriggered(_)
        | Kind::Retired(_)
        | Kind::PinChanged(_)
        | Kind::ProprietyCounted(_)
        | Kind::Pinned(_)
        | Kind::Failed(_)
        | Kind::Yielded(_)
        | Kind::Quantized(_)
        | Kind::ServiceReady(_)
        | Kind::StressPassed(_)
        | Kind::Scored(_)
        | Kind::ServiceStopped(_)
        | Kind::Deleted(_)
        | Kind::Reserved(_)
        | Kind::Waiting(_) => 1,
    }
}

/// Version 1 would fill what a spec leaves open with other defaults.
fn is_version_1(spec: &events::Spec) -> bool {
    let (Some(formatter), Some(reward_formatter), Some(params)) =
        (&spec.formatter, &spec.reward_formatter, &spec.generation_params)
    else {
        return false;
    };
    !spec.model_repo.is_empty()
        && (&spec.base_repo, &spec.reward_base_repo) == (&None, &None)
        && spec.quantization != Some(Scheme::None.to_string())
        && (formatter.preset.is_some() || formatter.bot_template.is_some())
        && reward_formatter.bot_template.is_some()
        && params.stopping_words.is_some()
        && params.best_of.is_some()
        && params.enable_thinking.is_none()
        && params.max_input_tokens.is_some_and(|tokens| tokens <= INPUT_TOKENS_MAX)
        && params.max_output_tokens.is_some_and(|tokens| tokens <= OUTPUT_TOKENS_MAX)
}
