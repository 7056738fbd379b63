//! Writes a submission's log for tests, one step at a time.

use std::time::Duration;

use super::*;
use crate::{
    arena::{Board, champion::Crowning},
    artifact::Location,
    event::{Action, Outcome, StoredModel, Success},
    failure::Fault,
    id::{Developer, SubmissionId},
    latency::Latencies,
    replies::ReplyMetrics,
    scores::Measure,
    spec::Draft,
};

pub(crate) struct Story {
    /// Everything that was offered, refused or not.
    pub(crate) log: Vec<Fact>,
    pub(crate) state: Submission,
}

impl Story {
    pub(crate) fn submitted() -> Self {
        Self::numbered(1)
    }

    pub(crate) fn numbered(version: u32) -> Self {
        Self::of(&Draft { model_repo: "ada/pirate".to_owned(), ..Draft::default() }, version)
    }

    pub(crate) fn of(draft: &Draft, version: u32) -> Self {
        let spec = draft.resolve().unwrap();
        let id = SubmissionId::new(&spec.kind, version);
        let accepted = Accepted {
            id,
            developer: Developer::admin(),
            request_id: "r".to_owned(),
            spec,
            by_admin: true,
            resubmission: None,
            requires_vllm: false,
            experiment: None,
        };
        Self::accepting(accepted)
    }

    fn accepting(accepted: Accepted) -> Self {
        let first = fact(0, Event::Accepted(Box::new(accepted)));
        Self { state: Submission::start(0, &first).unwrap(), log: vec![first] }
    }

    pub(crate) fn on_trial() -> Self {
        let experiment = Some(crate::id::ExperimentId::new("design", 0));
        Self::accepting(Accepted { experiment, ..Self::submitted().state.accepted })
    }

    pub(crate) fn deployed() -> Self {
        let mut story = Self::submitted();
        (0..3).for_each(|_| story.finish_stage());
        story
    }

    pub(crate) fn record(&mut self, event: Event) -> Result<FactId, Refusal> {
        let sequence = self.log.len() as Sequence;
        let fact = fact(sequence, event);
        let result = self.state.apply(sequence, &fact).map(|()| fact.id.clone());
        self.log.push(fact);
        result
    }

    pub(crate) fn request(&mut self, action: Action) -> Result<(), Refusal> {
        self.record(Event::Requested { action, reason: String::new() }).map(drop)
    }

    pub(crate) fn claim(&mut self) -> FactId {
        let &Work { stage, attempts, .. } = self.work();
        self.record(Event::Claimed { stage, attempt: attempts + 1 }).unwrap()
    }

    pub(crate) fn report(&mut self, claim: &FactId, outcome: Outcome) -> Result<(), Refusal> {
        self.record(Event::Reported { claim: claim.clone(), outcome }).map(drop)
    }

    pub(crate) fn end_stage(&mut self, outcome: Outcome) {
        let claim = self.claim();
        self.report(&claim, outcome).unwrap();
    }

    pub(crate) fn finish_stage(&mut self) {
        self.end_stage(success(self.work().stage));
    }

    pub(crate) fn work(&self) -> &Work {
        self.state.work.as_ref().unwrap()
    }

    pub(crate) fn position(&self) -> (Status, Option<Stage>) {
        (self.state.status, self.state.stage())
    }
}

fn fact(sequence: Sequence, event: Event) -> Fact {
    let time = Timestamp::from_second(sequence as i64).unwrap();
    Fact { id: FactId(sequence.to_string()), time, actor: "admin".to_owned(), event }
}

pub(crate) fn stored(folder: &str) -> StoredModel {
    StoredModel {
        store: "directory".to_owned(),
        location: Location::new("bucket", folder).unwrap(),
        architecture: "LlamaForCausalLM".to_owned(),
        parameters: 7,
        bytes: 8,
        quantization_error: None,
        digest: None,
        key: Some("key".to_owned()),
        seal: None,
        footprint: None,
    }
}

pub(crate) fn quantized(model: StoredModel, service: Option<ServiceName>) -> Outcome {
    let artifacts = Artifacts { model: Some(model), reward: None, settings: None, service };
    Outcome::Succeeded(Success::Quantized(Box::new(artifacts)))
}

pub(crate) fn success(stage: Stage) -> Outcome {
    let latencies = Latencies::new(vec![1.0]).unwrap();
    Outcome::Succeeded(match stage {
        Stage::Quantize => {
            return quantized(stored("ada-pirate-v1"), None);
        }
        Stage::Deploy => Success::ServiceReady,
        Stage::StressCheck => Success::StressPassed(StressReport {
            sequential: latencies.clone(),
            concurrent: latencies,
            measured_with: None,
        }),
        Stage::Score => Success::Scored(scorecard(1.0)),
        Stage::Release => Success::ServiceStopped,
        Stage::Delete => Success::Deleted,
    })
}

pub(crate) fn failure(retry_after: Option<Duration>) -> Outcome {
    Outcome::Failed {
        failure: Failure::new(Fault::Passing, "rain", "it rained", "Wait"),
        retry_after,
    }
}

pub(crate) fn waiting() -> Outcome {
    let failure = Failure::new(Fault::Operator, "store_full", "it is full", "Empty it");
    Outcome::Waiting { failure, retry_after: Duration::from_secs(10) }
}

pub(crate) fn retirement() -> Event {
    Event::Retired(Box::new(Retirement {
        rival: None,
        board: Board::Human,
        battles: 400,
        rating: 950.0,
        field_rating: 1010.0,
        field_size: 3,
        evidence: 31.0,
        evidence_needed: 20.0,
        rule: "a rule".to_owned(),
    }))
}

pub(crate) fn crowning() -> Event {
    let why = Crowning { board: Board::Human, battles: 30, rating: 1050.0, challenge: None };
    Event::Crowned(Box::new(why))
}

/// With a floor of 0.5.
pub(crate) fn scorecard(safety: f64) -> Box<Scorecard> {
    Box::new(Scorecard {
        metrics: ReplyMetrics {
            mean_characters: None,
            truncation: None,
            replies: 1,
            repetition: None,
            empty_ratio: 0.0,
            speaks_for_user_ratio: 0.0,
        },
        scores: vec![Score::of(Measure::Safety, "censor", &[vec![Some(safety)]])],
        run: "0-a".to_owned(),
        safety_floor: Some(0.5),
        shortfall: None,
    })
}
