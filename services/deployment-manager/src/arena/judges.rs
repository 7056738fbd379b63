//! From the judge that a request names to one that is ready. No other ever takes its place.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tiltyard_domain::{
    arena::judge::{CHOICES, Identity, public_name},
    id::SubmissionId,
    spec::{Endpoint, Source, source_on_main},
    submission,
};
use tiltyard_log::{LogError, Topic};
use tiltyard_wire::{
    arena::{self, JudgeEndpoint, PrepareJudgeRequest, PrepareJudgeResponse, judge::Kind},
    internal::{ChosenJudge, JudgeAnswer, JudgeQuestion, chosen_judge::Source as JudgeSource},
};
use tonic::Status;

use super::{Arena, battle::REPLY_LIMIT};
use crate::error::to_status;

/// How long a battle waits for the scorer to fetch its judge.
const FETCH_LIMIT: Duration = Duration::from_hours(1);
const FETCH_POLL: Duration = Duration::from_millis(500);
const ENDPOINTS_KEPT: usize = 16;

pub(crate) enum Judge {
    /// With its address and key, unless it is the operator's.
    Endpoint(Box<tiltyard_serving::judge::Judge>, Option<Endpoint>),
    /// The reward model of a submission, in that submission's predictor.
    Deployed(SubmissionId, Identity),
    Scorer(ScorerJudge),
}

/// One that the scorer runs.
pub(crate) enum ScorerJudge {
    Persona,
    RewardModel(Source),
}

impl Judge {
    /// As experiments and checks record it. A report is forwarded, so its name has no path.
    pub(crate) fn chosen(&self, identity: &Identity) -> ChosenJudge {
        let source = match self {
            Self::Endpoint(client, _) => {
                Some(JudgeSource::EndpointModel(client.model().to_owned()))
            }
            Self::Deployed(id, _) => Some(JudgeSource::SubmissionId(id.to_string())),
            Self::Scorer(judge) => judge.question().reward_model.map(JudgeSource::RewardModel),
        };
        let fingerprint = identity.fingerprint().unwrap_or_default().to_owned();
        ChosenJudge { name: public_name(identity.plain_name()), fingerprint, source }
    }
}

impl ScorerJudge {
    pub(crate) fn question(&self) -> JudgeQuestion {
        let reward_model = match self {
            Self::Persona => None,
            Self::RewardModel(source) => Some(source.to_string()),
        };
        JudgeQuestion { reward_model, ..JudgeQuestion::default() }
    }

    pub(crate) fn identity(&self, answer: &JudgeAnswer) -> Identity {
        let fingerprint = answer.fingerprint.clone();
        match self {
            Self::Persona => Identity::of_persona(fingerprint),
            Self::RewardModel(source) => Identity::of_reward_model(source, fingerprint),
        }
    }
}

/// The clients of the latest endpoints that requests have named, with what each has learnt of its server.
#[derive(Default)]
pub(super) struct EndpointClients(Mutex<VecDeque<(Endpoint, tiltyard_serving::judge::Judge)>>);

impl EndpointClients {
    fn get(&self, endpoint: Endpoint) -> anyhow::Result<tiltyard_serving::judge::Judge> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = clients.iter().find(|(known, _)| *known == endpoint) {
            return Ok(client.clone());
        }
        let client = tiltyard_serving::judge::Judge::at(&endpoint)?;
        clients.push_front((endpoint, client.clone()));
        clients.truncate(ENDPOINTS_KEPT);
        Ok(client)
    }
}

impl Arena {
    pub(super) async fn prepare_judge(
        &self,
        PrepareJudgeRequest { judge_submission_id, judge }: PrepareJudgeRequest,
    ) -> Result<PrepareJudgeResponse, Status> {
        let judge = self.choose_judge(&judge_submission_id, judge).await?;
        Ok(match self.identify_if_ready(&judge).await? {
            Ok(identity) => {
                let name = self.judge_names.of(&identity).await.map_err(to_status)?;
                PrepareJudgeResponse { awaited: None, name }
            }
            Err(awaited) => PrepareJudgeResponse { awaited: Some(awaited), name: String::new() },
        })
    }

    /// Who the judge is, or else what is awaited.
    pub(crate) async fn identify_if_ready(
        &self,
        judge: &Judge,
    ) -> Result<Result<Identity, String>, Status> {
        Ok(match judge {
            Judge::Endpoint(client, _) => Ok(client.identity()),
            Judge::Deployed(_, identity) => Ok(identity.clone()),
            Judge::Scorer(judge) => match self.ask_scorer_once(&judge.question()).await? {
                JudgeAnswer { awaited: Some(awaited), .. } => Err(awaited),
                answer => Ok(judge.identity(&answer)),
            },
        })
    }

    pub(crate) async fn choose_judge(
        &self,
        submission_id: &str,
        judge: Option<arena::Judge>,
    ) -> Result<Judge, Status> {
        let invalid = |why: &str| Status::invalid_argument(format!("{why}. {CHOICES}"));
        let kind = match (submission_id, judge) {
            ("", Some(judge)) => {
                judge.kind.ok_or_else(|| invalid("the judge is of no known kind"))?
            }
            ("", None) => return self.platform_judge(),
            (id, None) => return self.deployed_judge(id).await,
            (_, Some(_)) => {
                let both = "there are two judges; set either judge or judge_submission_id";
                return Err(Status::invalid_argument(both));
            }
        };
        Ok(match kind {
            Kind::Persona(_) => Judge::Scorer(ScorerJudge::Persona),
            Kind::RewardModel(name) => {
                let source = source_on_main(name.trim())
                    .map_err(|why| invalid(&format!("the judge {why}")))?;
                Judge::Scorer(ScorerJudge::RewardModel(source))
            }
            Kind::Endpoint(JudgeEndpoint { url, model, api_key, rubric }) => {
                let endpoint = Endpoint::new(&url, &model, &api_key, &rubric).map_err(to_status)?;
                let client = self.endpoint_clients.get(endpoint.clone());
                let client = client.map_err(|why| Status::invalid_argument(why.to_string()))?;
                Judge::Endpoint(client.into(), Some(endpoint))
            }
        })
    }

    fn platform_judge(&self) -> Result<Judge, Status> {
        self.judge.clone().map(|client| Judge::Endpoint(client.into(), None)).ok_or_else(|| {
            Status::failed_precondition(format!(
                "there is no judge, since the platform was started without TILTYARD_JUDGE_URL \
                 and TILTYARD_JUDGE_MODEL. {CHOICES}"
            ))
        })
    }

    pub(super) async fn deployed_judge(&self, typed: &str) -> Result<Judge, Status> {
        let unknown = || Status::not_found(format!("there is no judge {typed:?}. {CHOICES}"));
        let id: SubmissionId = typed.parse().map_err(|_| unknown())?;
        let submission = match self.bus.events.submission(&id).await {
            Err(LogError::NotFound(_)) => return Err(unknown()),
            found => found.map_err(to_status)?,
        };
        let spec = &submission.accepted.spec;
        let Some(reward) = spec.reward.as_ref().map(|reward| &reward.source) else {
            return Err(Status::failed_precondition(format!(
                "{id} cannot judge: it has no reward model, and by its own likelihood a model \
                 only prefers its own replies. {CHOICES}"
            )));
        };
        match submission.status {
            submission::Status::Deployed => {
                Ok(Judge::Deployed(id, Identity::of_deployed(reward, &spec.reward_formatter)))
            }
            status => Err(Status::failed_precondition(format!(
                "the judge {id} is {status}; name a deployed submission, or its reward model with --judge {reward}"
            ))),
        }
    }

    /// Waits while the judge is being fetched. Any copy of the scorer may answer, and each has its own.
    pub(crate) async fn ask_scorer(&self, question: &JudgeQuestion) -> Result<JudgeAnswer, Status> {
        let deadline = tokio::time::Instant::now() + FETCH_LIMIT;
        loop {
            let answer = self.ask_scorer_once(question).await?;
            match &answer.awaited {
                None => return Ok(answer),
                Some(what) if tokio::time::Instant::now() > deadline => {
                    return Err(Status::deadline_exceeded(format!(
                        "the judge is still not ready ({what}); try again later"
                    )));
                }
                Some(_) => tokio::time::sleep(FETCH_POLL).await,
            }
        }
    }

    async fn ask_scorer_once(&self, question: &JudgeQuestion) -> Result<JudgeAnswer, Status> {
        self.bus.ask(Topic::Scorer, question, REPLY_LIMIT).await.map_err(to_status)
    }
}
