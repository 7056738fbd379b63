//! The admin API.

use std::{sync::Arc, time::Duration};

use futures_util::{TryStreamExt, stream::BoxStream};
use tiltyard_domain::{
    event::{Action, Event},
    spec::Draft,
    submission::{Refusal, Submission},
};
use tiltyard_formats::spec::Written;
use tiltyard_log::{Bus, LogError, Topic};
use tiltyard_serving::Router;
use tiltyard_wire::{
    admin::{admin_service_server::AdminService, *},
    status::Record,
};
use tonic::{Request, Response, Status};

use super::{endpoints, export::export, listing, scores};
use crate::{
    access::{Access, Caller, lookup},
    arena::{Arena, CHAMPION},
    error::{Answer, parse_id, to_status},
    experiments::Experiments,
    inference::refusals::{self, CHAT_LIMIT},
    lifecycle::{
        intake::{self, Intake, RACES_MAX},
        status,
    },
};

const DOCTOR_LIMIT: Duration = Duration::from_mins(5);
/// A deep examination reads the whole store.
const DEEP_DOCTOR_LIMIT: Duration = Duration::from_hours(2);
const RENDER_LIMIT: Duration = Duration::from_secs(30);
const REASON_MAX_BYTES: usize = 500;

pub(crate) struct Admin {
    pub(crate) access: Access,
    pub(crate) bus: Bus,
    pub(crate) intake: Intake,
    pub(crate) router: Router,
    pub(crate) arena: Arc<Arena>,
    pub(crate) experiments: Arc<Experiments>,
}

#[tonic::async_trait]
impl AdminService for Admin {
    type ExportStream = BoxStream<'static, Result<ExportResponse, Status>>;
    type LogsStream = BoxStream<'static, Result<LogsResponse, Status>>;
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitResponse> {
        let (caller, request) = self.access.open(request).await?;
        let SubmitRequest {
            spec,
            request_id,
            developer_uid,
            dry_run,
            hf_auth_token,
            endpoint_api_key,
        } = request;
        let request = intake::Request {
            developer: if developer_uid.is_empty() {
                caller.name.to_string()
            } else {
                developer_uid
            },
            caller,
            request_id: or_random(request_id),
            written: Draft::from(spec.unwrap_or_default()).into(),
            token: hf_auth_token,
            api_key: endpoint_api_key,
            earlier: None,
            experiment: None,
        };
        let (submission, inspection) = if dry_run {
            self.intake
                .preview(request)
                .await
                .map(|(submission, found)| (submission, Some(found)))?
        } else {
            self.intake.check_room()?;
            (self.intake.submit(request).await?, None)
        };
        let warnings = self.intake.warnings(&submission.accepted.spec).await;
        Ok(Response::new(SubmitResponse {
            record: Some(self.record(&submission).await?),
            warnings,
            inspection,
        }))
    }

    async fn resubmit(&self, request: Request<ResubmitRequest>) -> Answer<ResubmitResponse> {
        let (caller, request) = self.access.open(request).await?;
        let ResubmitRequest { submission_id, changes, request_id, hf_auth_token: token } = request;
        self.intake.check_room()?;
        let earlier = self.find(&caller, &submission_id).await?;
        let spec = earlier.accepted.spec.clone();
        let mut written = Written::from(Draft::from(&spec));
        changes.iter().for_each(|change| written.set(&change.key, &change.value));
        let (developer, mut warnings) =
            (earlier.accepted.developer.to_string(), written.warnings.clone());
        let request = intake::Request {
            caller,
            developer,
            request_id: or_random(request_id),
            written,
            token,
            api_key: String::new(),
            earlier: Some(earlier.into()),
            experiment: None,
        };
        let submission = self.intake.submit(request).await?;
        if let Some(model) = spec.kind.checkpoint().filter(|_| submission.accepted.spec == spec) {
            warnings.push(format!(
                "no setting changes, so it takes the newest weights of {}",
                model.source
            ));
        }
        warnings.extend(self.intake.warnings(&submission.accepted.spec).await);
        Ok(Response::new(ResubmitResponse {
            record: Some(self.record(&submission).await?),
            warnings,
        }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Answer<GetResponse> {
        let (caller, request) = self.access.open(request).await?;
        let submission = self.find_or_champion(&caller, &request.submission_id).await?;
        Ok(Response::new(GetResponse { record: Some(self.record(&submission).await?) }))
    }

    async fn list(&self, request: Request<ListRequest>) -> Answer<ListResponse> {
        let (caller, ListRequest { page_size, before }) = self.access.open(request).await?;
        let before = (!before.is_empty()).then(|| parse_id(&before)).transpose()?;
        let records = self.arena.records().await.map_err(to_status)?;
        listing::page(&self.bus, &records, &caller, page_size, before)
            .await
            .map(Response::new)
            .map_err(to_status)
    }

    async fn history(&self, request: Request<HistoryRequest>) -> Answer<HistoryResponse> {
        let (caller, request) = self.access.open(request).await?;
        let service = self.find(&caller, &request.submission_id).await?.accepted.id.service();
        let history = self.bus.events.history(&service).await.map_err(to_status)?;
        let facts = history
            .facts
            .iter()
            .map(|(sequence, fact)| LoggedFact { sequence: *sequence, fact: Some(fact.into()) });
        Ok(Response::new(HistoryResponse { facts: facts.collect() }))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Answer<Self::LogsStream> {
        let (caller, LogsRequest { submission_id, after, follow }) =
            self.access.open(request).await?;
        let service = self.find(&caller, &submission_id).await?.accepted.id.service();
        let lines = self.bus.journal.read(&service, after, follow).await.map_err(to_status)?;
        Ok(Response::new(self.access.while_valid(&caller, lines.map_err(to_status))))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<Self::WatchStream> {
        let (caller, request) = self.access.open(request).await?;
        let id = match request.submission_id {
            Some(id) => Some(self.find(&caller, &id).await?.accepted.id),
            None => None,
        };
        let updates = status::watch(self.bus.clone(), Arc::clone(&self.arena), caller.clone(), id)
            .map_ok(|update| WatchResponse { update: Some(update) });
        Ok(Response::new(self.access.while_valid(&caller, updates.map_err(to_status))))
    }

    async fn chat(&self, request: Request<ChatRequest>) -> Answer<ChatResponse> {
        let (caller, request) = self.access.open(request).await?;
        let submission = self.find_or_champion(&caller, &request.submission_id).await?;
        refusals::ensure_deployed(&submission.accepted.id, submission.status)?;
        let route = self.router.to(&submission).for_developer(&caller.name);
        let reply = route.chat(&request.into(), CHAT_LIMIT).await.map_err(refusals::unanswered)?;
        Ok(Response::new(reply.into()))
    }

    async fn scores(&self, request: Request<ScoresRequest>) -> Answer<ScoresResponse> {
        let (caller, request) = self.access.open(request).await?;
        let submission = self.find(&caller, &request.submission_id).await?;
        let scores =
            scores::with_samples(&self.bus, &caller, &submission).await.map_err(to_status)?;
        Ok(Response::new(ScoresResponse {
            record: Some(self.record(&submission).await?),
            ..scores
        }))
    }

    async fn export(&self, request: Request<ExportRequest>) -> Answer<Self::ExportStream> {
        let (caller, request) = self.access.open(request).await?;
        let submission = self.find_or_champion(&caller, &request.submission_id).await?;
        let parts = export(self.bus.clone(), &self.experiments, &caller, &submission).await;
        Ok(Response::new(
            self.access.while_valid(&caller, parts.map_err(to_status)?.map_err(to_status)),
        ))
    }

    async fn deactivate(&self, request: Request<DeactivateRequest>) -> Answer<DeactivateResponse> {
        let (caller, DeactivateRequest { submission_id, reason }) =
            self.access.open(request).await?;
        let record = self.request(&caller, &submission_id, Action::Deactivate, reason).await?;
        Ok(Response::new(DeactivateResponse { record: Some(record) }))
    }

    async fn redeploy(&self, request: Request<RedeployRequest>) -> Answer<RedeployResponse> {
        let (caller, RedeployRequest { submission_id, reason }) = self.access.open(request).await?;
        let record = self.request(&caller, &submission_id, Action::Redeploy, reason).await?;
        Ok(Response::new(RedeployResponse { record: Some(record) }))
    }

    async fn evaluate(&self, request: Request<EvaluateRequest>) -> Answer<EvaluateResponse> {
        let (caller, EvaluateRequest { submission_id, reason }) = self.access.open(request).await?;
        let record = self.request(&caller, &submission_id, Action::Evaluate, reason).await?;
        Ok(Response::new(EvaluateResponse { record: Some(record) }))
    }

    async fn teardown(&self, request: Request<TeardownRequest>) -> Answer<TeardownResponse> {
        let (caller, TeardownRequest { submission_id, reason }) = self.access.open(request).await?;
        let record = self.request(&caller, &submission_id, Action::Teardown, reason).await?;
        Ok(Response::new(TeardownResponse { record: Some(record) }))
    }

    async fn set_endpoint_key(
        &self,
        request: Request<SetEndpointKeyRequest>,
    ) -> Answer<SetEndpointKeyResponse> {
        let (caller, SetEndpointKeyRequest { submission_id, api_key }) =
            self.access.open(request).await?;
        let endpoint = self.find(&caller, &submission_id).await?;
        endpoints::set_key(&self.intake.secrets, &endpoint, &api_key).await?;
        Ok(Response::new(SetEndpointKeyResponse { record: Some(self.record(&endpoint).await?) }))
    }

    async fn admit_endpoint(
        &self,
        request: Request<AdmitEndpointRequest>,
    ) -> Answer<AdmitEndpointResponse> {
        let (caller, AdmitEndpointRequest { submission_id: id, admitted }) =
            self.access.open(request).await?;
        caller.must_be_admin()?;
        endpoints::admit(&self.bus, &caller, &self.find(&caller, &id).await?, admitted).await?;
        let record = self.record(&self.find(&caller, &id).await?).await?;
        Ok(Response::new(AdmitEndpointResponse { record: Some(record) }))
    }

    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Answer<CreateKeyResponse> {
        let CreateKeyRequest { developer_uid, admin } = self.access.open_as_admin(request).await?;
        self.access.create(&developer_uid, admin).await.map(Response::new)
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Answer<ListKeysResponse> {
        self.access.open_as_admin(request).await?;
        Ok(Response::new(ListKeysResponse { keys: self.access.list().await? }))
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Answer<RevokeKeyResponse> {
        let RevokeKeyRequest { name } = self.access.open_as_admin(request).await?;
        Ok(Response::new(RevokeKeyResponse { keys: self.access.revoke(&name).await? }))
    }

    async fn enable_key(&self, request: Request<EnableKeyRequest>) -> Answer<EnableKeyResponse> {
        let EnableKeyRequest { name } = self.access.open_as_admin(request).await?;
        Ok(Response::new(EnableKeyResponse { keys: self.access.enable(&name).await? }))
    }

    async fn doctor(&self, request: Request<DoctorRequest>) -> Answer<DoctorResponse> {
        let request = self.access.open_as_admin(request).await?;
        let limit = if request.deep { DEEP_DOCTOR_LIMIT } else { DOCTOR_LIMIT };
        self.bus.ask(Topic::Deleter, &request, limit).await.map(Response::new).map_err(to_status)
    }

    async fn render(&self, request: Request<RenderRequest>) -> Answer<RenderResponse> {
        let (caller, request) = self.access.open(request).await?;
        caller.must_be_admin()?;
        self.find(&caller, &request.submission_id).await?;
        self.bus
            .ask(Topic::Deployer, &request, RENDER_LIMIT)
            .await
            .map(Response::new)
            .map_err(to_status)
    }
}

impl Admin {
    async fn record(&self, submission: &Submission) -> Result<Record, Status> {
        self.arena.record(submission).await.map_err(to_status)
    }

    async fn find(&self, caller: &Caller, id: &str) -> Result<Submission, Status> {
        lookup::find(&self.bus, caller, id).await
    }

    /// For requests that change nothing, since the champion can be another at any moment.
    async fn find_or_champion(&self, caller: &Caller, name: &str) -> Result<Submission, Status> {
        match name {
            CHAMPION => self.find(caller, self.arena.reigning_champion().await?.as_str()).await,
            id => self.find(caller, id).await,
        }
    }

    /// A request that is already met succeeds, and adds nothing to the log.
    async fn request(
        &self,
        caller: &Caller,
        id: &str,
        action: Action,
        reason: String,
    ) -> Result<Record, Status> {
        if reason.len() > REASON_MAX_BYTES {
            return Err(Status::invalid_argument(format!(
                "the reason is too long; use at most {REASON_MAX_BYTES} bytes"
            )));
        }
        let (event, actor, mut races) =
            (Event::Requested { action, reason }, caller.name.to_string(), 0);
        loop {
            let seen = self.find(caller, id).await?;
            let position = match action {
                Action::Redeploy if seen.is_active() => return self.record(&seen).await,
                Action::Redeploy => {
                    self.intake
                        .allowance
                        .admit(caller, &self.bus.catalog, Submission::is_active)
                        .await?
                }
                Action::Deactivate | Action::Evaluate | Action::Teardown => None,
            };
            match self
                .bus
                .events
                .append_as(&actor, &seen.accepted.id, position, |_| Ok(event.clone()))
                .await
            {
                Ok((_, submission)) => return self.record(&submission).await,
                Err(LogError::Refused(Refusal::Redundant)) => {
                    return self.record(&self.find(caller, id).await?).await;
                }
                Err(LogError::Contended(_)) if races < RACES_MAX => races += 1,
                Err(error) => return Err(to_status(error)),
            }
        }
    }
}

fn or_random(request_id: String) -> String {
    if request_id.is_empty() { uuid::Uuid::new_v4().simple().to_string() } else { request_id }
}
