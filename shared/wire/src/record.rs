//! The record: a submission's state under the names that Chaiverse's clients know.

use jiff::Timestamp;
use tiltyard_domain::{
    event::{Sequence, Stage, StressReport},
    failure::Failure,
    latency::PERCENTILES,
    scores::Measure,
    spec::{Kind, Scheme},
    submission::{Status, Submission},
};

use crate::{events, status, to_proto_time};

const MODEL_GROUP_CHARS: usize = 24;

impl From<&Submission> for status::Record {
    fn from(submission: &Submission) -> Self {
        let Submission { accepted, scorecard, .. } = submission;
        let metrics = scorecard.as_ref().map(|card| &card.metrics);
        let mean = |measure| submission.scores().find(|score| score.measure == measure)?.mean();
        let truncation = metrics.and_then(|metrics| metrics.truncation);
        Self {
            submission_id: accepted.id.to_string(),
            developer_uid: accepted.developer.to_string(),
            status: status::Status::from(submission.status).into(),
            status_reason: submission.status_reason.clone(),
            stage: submission.stage().map(|stage| events::Stage::from(stage).into()),
            failure: submission.failure.as_ref().map(|(stage, cause)| failure(*stage, cause)),
            waiting: submission
                .stage()
                .zip(submission.wait())
                .map(|(stage, wait)| failure(stage, &wait.failure)),
            timestamp: Some(prost_types::Timestamp {
                nanos: 0,
                ..to_proto_time(submission.submitted_at)
            }),
            us_pacific_date: us_pacific_date(submission.submitted_at),
            stress_check: submission.stress.as_ref().map(stress_check),
            model_eval_status: submission.evaluation.map(|evaluation| evaluation.to_string()),
            stay_in_character: mean(Measure::StayInCharacter),
            user_preference: mean(Measure::UserPreference),
            entertaining: mean(Measure::Entertaining),
            safety_score: mean(Measure::Safety),
            propriety_score: mean(Measure::Propriety),
            propriety_total_count: submission.propriety.as_ref().map(|score| score.samples),
            scores: submission.scores().map(Into::into).collect(),
            safety_floor: scorecard.as_ref().and_then(|card| card.safety_floor),
            under_safety_floor: submission.is_under_safety_floor(),
            takes_traffic: submission.takes_traffic(None),
            repetition: metrics.and_then(|metrics| metrics.repetition),
            empty_reply_ratio: metrics.map(|metrics| metrics.empty_ratio),
            speaks_for_user_ratio: metrics.map(|metrics| metrics.speaks_for_user_ratio),
            truncated_prompt_ratio: truncation.map(|cut| cut.prompt_ratio),
            truncated_reply_ratio: truncation.map(|cut| cut.reply_ratio),
            mean_reply_characters: metrics.and_then(|metrics| metrics.mean_characters),
            pinned: submission.is_pinned,
            on_trial_in: submission.on_trial_in.as_ref().map(ToString::to_string),
            ..what_it_is(submission)
        }
    }
}

/// Its spec and its models. The ratings are not in the log of facts; the deployment manager adds them.
fn what_it_is(submission: &Submission) -> status::Record {
    let (settled, commits) = (submission.spec(), submission.commits.clone().unwrap_or_default());
    let (kind, generation, spec) =
        (&settled.kind, &settled.generation, events::Spec::from(&settled));
    let name = spec.model_name.unwrap_or_else(|| submission.accepted.id.to_string());
    let model = submission.artifacts.as_ref().and_then(|artifacts| artifacts.model.as_ref());
    let (submission_type, ranking_group) = match kind {
        Kind::Weights(_) => ("basic", "single"),
        Kind::Endpoint(_) => ("endpoint", "single"),
        Kind::Blend(_) => ("blend", "blended"),
    };
    // What only vLLM can run is stored as it is, whatever the spec says.
    let is_as_it_was = model
        .is_some_and(|it| it.quantization_error.is_none() && submission.accepted.requires_vllm);
    status::Record {
        display_name: name.clone(),
        model_name: name,
        model_group: kind.short_name().chars().take(MODEL_GROUP_CHARS).collect(),
        language_model: kind.name(),
        model_repo: spec.model_repo,
        revision: spec.revision,
        base_repo: spec.base_repo,
        admitted: spec.endpoint.as_ref().map(|_| submission.is_admitted),
        endpoint: spec.endpoint,
        blend: spec.blend,
        r#override: spec.r#override,
        reward_repo: spec.reward_repo,
        reward_base_repo: spec.reward_base_repo,
        formatter: spec.formatter,
        reward_formatter: spec.reward_formatter,
        generation_params: spec.generation_params,
        best_of: generation.best_of.unwrap_or_default(),
        max_input_tokens: generation.max_input_tokens.unwrap_or_default(),
        max_output_tokens: generation.max_output_tokens.unwrap_or_default(),
        quantization: if is_as_it_was {
            Scheme::None.to_string()
        } else {
            spec.quantization.unwrap_or_default()
        },
        platform: spec.platform.unwrap_or_default(),
        submission_type: submission_type.to_owned(),
        ranking_group: ranking_group.to_owned(),
        model_commit: commits.model.commit,
        reward_commit: commits.reward.commit,
        model_base: commits.model.base.map(Into::into),
        reward_base: commits.reward.base.map(Into::into),
        model_architecture: model.map(|model| model.architecture.clone()),
        model_num_parameters: model.map(|model| model.parameters),
        model_size: match kind {
            Kind::Weights(_) => model.map(|model| model_size(model.parameters)),
            Kind::Endpoint(_) | Kind::Blend(_) => Some("n/a".to_owned()),
        },
        quantization_error: model.and_then(|model| model.quantization_error),
        ..Default::default()
    }
}

impl status::Record {
    /// Of the stress check, in seconds.
    pub fn median_latency(&self) -> Option<f64> {
        self.stress_check.as_ref()?.percentiles.get(&50).copied()
    }
}

impl status::StatusUpdate {
    /// `record` is the state after the fact at `sequence`, which happened at `time`.
    pub fn new(record: status::Record, sequence: Sequence, time: Timestamp) -> Self {
        Self {
            submission_id: record.submission_id.clone(),
            status: record.status,
            sequence,
            time: Some(to_proto_time(time)),
            record: Some(record),
        }
    }
}

impl From<Status> for status::Status {
    fn from(status: Status) -> Self {
        match status {
            Status::Pending => Self::Pending,
            Status::Deployed => Self::Deployed,
            Status::Failed => Self::Failed,
            Status::Inactive => Self::Inactive,
            Status::TornDown => Self::Torndown,
        }
    }
}

fn failure(stage: Stage, failure: &Failure) -> status::Failure {
    status::Failure {
        stage: stage.log_name().to_owned(),
        code: failure.code.clone(),
        message: failure.to_string(),
        fault: events::Fault::from(failure.fault).into(),
        remedy: failure.remedy.clone(),
    }
}

fn stress_check(
    StressReport { sequential, concurrent, measured_with }: &StressReport,
) -> status::StressCheck {
    status::StressCheck {
        requests: sequential.seconds().len() as u32,
        mean: sequential.mean(),
        percentiles: PERCENTILES.map(|percent| (percent, sequential.percentile(percent))).into(),
        concurrent_requests: concurrent.seconds().len() as u32,
        concurrent_slowest: concurrent.percentile(100),
        measured_with: measured_with.as_ref().map(ToString::to_string),
    }
}

fn us_pacific_date(time: Timestamp) -> String {
    let local = time.in_tz("America/Los_Angeles").expect("the time zone database is built in");
    local.date().to_string()
}

/// Whole billions as in Chaiverse, with smaller units where it would have said `0B`.
fn model_size(parameters: u64) -> String {
    let (unit, letter) = match parameters {
        999_500_000.. => (1e9, 'B'),
        999_500.. => (1e6, 'M'),
        _ => (1e3, 'K'),
    };
    format!("{:.0}{letter}", parameters as f64 / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pacific_date_follows_daylight_saving() {
        assert_eq!(us_pacific_date("2024-04-14T06:33:47Z".parse().unwrap()), "2024-04-13");
        assert_eq!(us_pacific_date("2024-04-14T07:33:47Z".parse().unwrap()), "2024-04-14");
        assert_eq!(us_pacific_date("2024-01-14T07:33:47Z".parse().unwrap()), "2024-01-13");
    }

    #[test]
    fn sizes_are_rounded_to_one_unit() {
        assert_eq!(
            [7_241_732_096, 1_711_376_384, 134_515_008, 90_432].map(model_size),
            ["7B", "2B", "135M", "90K"]
        );
    }
}
