//! The admin API.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tiltyard_cluster::{CallError, Cluster};
use tiltyard_domain::{
    event::{Action, Event},
    id::{Developer, SubmissionId},
    spec::Draft,
    submission::{self, Refusal, Submission},
};
use tiltyard_runtime::{Bus, LogError};
use tiltyard_wire::{
    admin::{admin_service_server::AdminService, *},
    status::Record,
};
use tonic::{Request, Response, Status};

use crate::{
    intake::{self, Intake, IntakeError},
    status,
};

const CHAT_LIMIT: Duration = Duration::from_mins(5);
const REASON_MAX_BYTES: usize = 500;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Admin {
    pub(crate) bus: Bus,
    pub(crate) intake: Intake,
    pub(crate) cluster: Cluster,
}

#[tonic::async_trait]
impl AdminService for Admin {
    type LogsStream = BoxStream<'static, Result<LogsResponse, Status>>;
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitResponse> {
        let SubmitRequest { spec, request_id, developer_uid, dry_run } = request.into_inner();
        let developer =
            if developer_uid.is_empty() { Developer::admin().to_string() } else { developer_uid };
        let request = intake_request(developer, request_id, spec.unwrap_or_default().into());
        let submission = if dry_run {
            self.intake.preview(request).await
        } else {
            self.intake.submit(request).await
        }?;
        let warnings = submission.accepted.spec.warnings();
        Ok(Response::new(SubmitResponse { record: Some((&submission).into()), warnings }))
    }

    async fn resubmit(&self, request: Request<ResubmitRequest>) -> Answer<ResubmitResponse> {
        let ResubmitRequest { submission_id, changes, request_id } = request.into_inner();
        let earlier = self.find(&submission_id).await?.accepted;
        let draft = changes.iter().try_fold(Draft::from(&earlier.spec), |draft, change| {
            draft.set(&change.key, &change.value)
        });
        let draft = draft.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let submission = self
            .intake
            .submit(intake_request(earlier.developer.to_string(), request_id, draft))
            .await?;
        let warnings = submission.accepted.spec.warnings();
        Ok(Response::new(ResubmitResponse { record: Some((&submission).into()), warnings }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Answer<GetResponse> {
        let submission = self.find(&request.get_ref().submission_id).await?;
        Ok(Response::new(GetResponse { record: Some((&submission).into()) }))
    }

    async fn list(&self, _: Request<ListRequest>) -> Answer<ListResponse> {
        let submissions = self.bus.events.submissions().await.map_err(to_status)?;
        Ok(Response::new(ListResponse { records: submissions.iter().map(Record::from).collect() }))
    }

    async fn history(&self, request: Request<HistoryRequest>) -> Answer<HistoryResponse> {
        let service = self.find(&request.get_ref().submission_id).await?.accepted.id.service();
        let history = self.bus.events.history(&service).await.map_err(to_status)?;
        let facts = history
            .facts
            .iter()
            .map(|(sequence, fact)| LoggedFact { sequence: *sequence, fact: Some(fact.into()) });
        Ok(Response::new(HistoryResponse { facts: facts.collect() }))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Answer<Self::LogsStream> {
        let LogsRequest { submission_id, after, follow } = request.into_inner();
        let service = self.find(&submission_id).await?.accepted.id.service();
        let lines = self.bus.journal.read(&service, after, follow).await.map_err(to_status)?;
        Ok(Response::new(lines.map_err(to_status).boxed()))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<Self::WatchStream> {
        let id = request.into_inner().submission_id.as_deref().map(parse_id).transpose()?;
        let updates = status::watch(self.bus.events.clone(), id)
            .map_ok(|update| WatchResponse { update: Some(update) });
        Ok(Response::new(updates.map_err(to_status).boxed()))
    }

    async fn chat(&self, request: Request<ChatRequest>) -> Answer<ChatResponse> {
        let request = request.into_inner();
        let Submission { accepted, status, .. } = self.find(&request.submission_id).await?;
        let remedy = match status {
            submission::Status::Deployed => None,
            submission::Status::Pending => Some("wait until it is deployed"),
            submission::Status::Inactive => Some("redeploy it first"),
            submission::Status::Failed | submission::Status::TornDown => Some("resubmit it"),
        };
        if let Some(remedy) = remedy {
            return Err(Status::failed_precondition(format!(
                "{} is {status}; {remedy}",
                accepted.id
            )));
        }
        let call = async {
            self.cluster.client(&accepted.id.service())?.chat(&request.into(), CHAT_LIMIT).await
        };
        call.await.map(|reply| Response::new(reply.into())).map_err(|error| match error {
            CallError::Refused(_) => Status::invalid_argument(error.to_string()),
            CallError::Overloaded => {
                Status::resource_exhausted(format!("{error}; try again shortly"))
            }
            _ => Status::unavailable(format!("{error}; if that lasts, deactivate and redeploy it")),
        })
    }

    async fn deactivate(&self, request: Request<DeactivateRequest>) -> Answer<DeactivateResponse> {
        let DeactivateRequest { submission_id, reason } = request.into_inner();
        let record = self.request(&submission_id, Action::Deactivate, reason).await?;
        Ok(Response::new(DeactivateResponse { record: Some(record) }))
    }

    async fn redeploy(&self, request: Request<RedeployRequest>) -> Answer<RedeployResponse> {
        let RedeployRequest { submission_id, reason } = request.into_inner();
        let record = self.request(&submission_id, Action::Redeploy, reason).await?;
        Ok(Response::new(RedeployResponse { record: Some(record) }))
    }

    async fn evaluate(&self, request: Request<EvaluateRequest>) -> Answer<EvaluateResponse> {
        let EvaluateRequest { submission_id, reason } = request.into_inner();
        let record = self.request(&submission_id, Action::Evaluate, reason).await?;
        Ok(Response::new(EvaluateResponse { record: Some(record) }))
    }

    async fn teardown(&self, request: Request<TeardownRequest>) -> Answer<TeardownResponse> {
        let TeardownRequest { submission_id, reason } = request.into_inner();
        let record = self.request(&submission_id, Action::Teardown, reason).await?;
        Ok(Response::new(TeardownResponse { record: Some(record) }))
    }
}

impl Admin {
    async fn find(&self, id: &str) -> Result<Submission, Status> {
        self.bus.events.submission(&parse_id(id)?).await.map_err(to_status)
    }

    /// A request that is already met succeeds, and adds nothing to the log.
    async fn request(&self, id: &str, action: Action, reason: String) -> Result<Record, Status> {
        if reason.len() > REASON_MAX_BYTES {
            return Err(Status::invalid_argument(format!(
                "the reason is too long; use at most {REASON_MAX_BYTES} bytes"
            )));
        }
        let event = Event::Requested { action, reason };
        match self
            .bus
            .events
            .append_as(&Developer::admin().to_string(), &parse_id(id)?, |_| Ok(event.clone()))
            .await
        {
            Ok((_, submission)) => Ok((&submission).into()),
            Err(LogError::Refused(Refusal::Redundant)) => Ok((&self.find(id).await?).into()),
            Err(error) => Err(to_status(error)),
        }
    }
}

fn intake_request(developer: String, request_id: String, draft: Draft) -> intake::Request {
    let request_id =
        if request_id.is_empty() { uuid::Uuid::new_v4().simple().to_string() } else { request_id };
    intake::Request { developer, request_id, draft }
}

fn parse_id(id: &str) -> Result<SubmissionId, Status> {
    id.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

fn to_status(error: impl Into<LogError>) -> Status {
    let error = error.into();
    let status = match error {
        LogError::NotFound(_) => Status::not_found,
        LogError::Refused(_) | LogError::Parked { .. } => Status::failed_precondition,
        LogError::Unavailable(_) => Status::unavailable,
        LogError::Contended(_) => Status::aborted,
    };
    status(error.to_string())
}

impl From<IntakeError> for Status {
    fn from(error: IntakeError) -> Self {
        match error {
            IntakeError::Rejected(problems) => Self::invalid_argument(problems.to_string()),
            IntakeError::Log(error) => to_status(error),
        }
    }
}
