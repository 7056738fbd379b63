//! Turns a request into exactly one submission with an id of its own.
//!
//! Two compare-and-set appends do it, with no leader. First the request's key reserves an id; then
//! that id's subject is created. A reservation moves on only once its id has gone to someone else,
//! which is for ever, so copies of a request cannot end up with different ids.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tiltyard_domain::{
    blend,
    event::Accepted,
    id::{Developer, ExperimentId, SubmissionId},
    spec::{Platform, Problems, Secret, Spec},
    submission::Submission,
};
use tiltyard_formats::spec::Written;
use tiltyard_host::{DataDir, settings::Backend, vllm::VllmSettings};
use tiltyard_log::{
    Bus, KeptStreams, LogError, Reservations, Roster, SecretKind, Secrets, Service, Topic,
    Unavailable, arena::VoteLog,
};
use tiltyard_wire::{
    admin::Inspection,
    events::{Reservation, Settings},
    internal::DryRunQuestion,
};
use tokio::sync::Mutex;

use crate::{
    access::{Caller, allowance::Allowance},
    error::RequestError,
    lifecycle::ids::Ids,
};

const REQUEST_ID_MAX_BYTES: usize = 128;
/// Each lost race means that another fact was stored.
pub(crate) const RACES_MAX: usize = 200;
const INSPECTION_LIMIT: Duration = Duration::from_mins(2);

pub(crate) struct Request {
    pub(crate) caller: Caller,
    pub(crate) developer: String,
    pub(crate) request_id: String,
    pub(crate) written: Written,
    /// These two are as they were sent, if they were not among what was written.
    pub(crate) token: String,
    pub(crate) api_key: String,
    /// For a resubmission.
    pub(crate) earlier: Option<Box<Submission>>,
    /// The experiment that it is submitted for.
    pub(crate) experiment: Option<ExperimentId>,
}

/// What is kept apart from the log.
struct Credentials {
    token: Option<Secret>,
    api_key: Option<Secret>,
}

#[derive(Clone)]
pub(crate) struct Intake {
    pub(crate) allowance: Allowance,
    pub(crate) secrets: Secrets,
    backend: Backend,
    vllm: VllmSettings,
    bus: Bus,
    data_dir: DataDir,
    ids: Ids,
    reservations: Reservations,
    /// Only spares this process from racing itself; nothing depends on it.
    turn: Arc<Mutex<()>>,
}

impl Intake {
    pub(crate) async fn open(
        service: &Service,
        allowance: Allowance,
        vllm: VllmSettings,
        votes: VoteLog,
    ) -> Result<Self, Unavailable> {
        let bus = service.bus.clone();
        Ok(Self {
            allowance,
            vllm,
            secrets: Secrets::open(service).await?,
            backend: service.settings.backend,
            data_dir: service.data_dir.clone(),
            ids: Ids { bus: bus.clone(), streams: KeptStreams::open(&bus).await?, votes },
            reservations: Reservations::open(&bus).await?,
            turn: Arc::default(),
            bus,
        })
    }

    /// For a caller who would otherwise wait for a log that cannot be written.
    pub(crate) fn check_room(&self) -> Result<(), tonic::Status> {
        self.data_dir
            .check_room()
            .map_err(|failure| tonic::Status::unavailable(failure.to_string()))
    }

    pub(crate) async fn warnings(&self, spec: &Spec) -> Vec<String> {
        let mut warnings = spec.warnings();
        if spec.kind.endpoint().is_some() {
            warnings.push("an endpoint takes part in open battles only once an admin runs `tiltyard endpoint admit`".to_owned());
        }
        if spec.platform == Platform::Vllm && self.vllm.gpus(self.backend).await.count == 0 {
            warnings.push("the platform sees no NVIDIA GPU, so vLLM must be a build for this machine; one for CPUs may need quantization none".to_owned());
        }
        warnings
    }

    /// What vLLM would refuse only after a GPU had loaded the model.
    fn check_platform(&self, spec: &Spec, problems: &mut Problems) {
        const VLLM_TEMPERATURE_MAX: f64 = 2.0;
        let is_on_vllm = spec.platform == Platform::Vllm;
        if is_on_vllm && self.backend == Backend::Local {
            problems.note("platform", self.vllm.program().map_err(|failure| failure.to_string()));
        }
        if is_on_vllm && spec.generation.sampling.temperature > Some(VLLM_TEMPERATURE_MAX) {
            let remedy = format!("use at most {VLLM_TEMPERATURE_MAX}, or platform mkml");
            problems
                .add("generation_params.temperature", format!("is more than vLLM takes; {remedy}"));
        }
    }

    #[tracing::instrument(name = "intake", skip_all)]
    pub(crate) async fn submit(&self, request: Request) -> Result<Submission, RequestError> {
        let (mut accepted, credentials) = self.validate(&request)?;
        let (key, spec) = (accepted.request_key(), Some((&accepted.spec).into()));
        let Bus { events, catalog, .. } = &self.bus;
        let _turn = self.turn.lock().await;
        for _ in 0..RACES_MAX {
            let (sequence, reservation) = self.reservations.latest(&key).await?;
            let mut is_ours_to_create = false;
            if let Some(reservation) = reservation {
                if reservation.spec != spec {
                    return Err(Problems::one(
                        "request_id",
                        "was already used for a different spec; choose a new one",
                    )
                    .into());
                }
                accepted.id = reservation.submission_id.parse().unwrap_or(accepted.id);
                let history = events.history(&accepted.id.service()).await?;
                if let Some(ours) =
                    history.submission().filter(|holder| holder.accepted.is_same_request(&accepted))
                {
                    return Ok(ours);
                }
                is_ours_to_create = history.is_blank();
            }
            let position =
                self.allowance.admit(&request.caller, catalog, Submission::takes_room).await?;
            self.check_members(&request.caller, &accepted).await?;
            if is_ours_to_create {
                self.store(&credentials, &accepted, request.earlier.as_deref()).await?;
                let holder = events.create(accepted.clone(), position).await?;
                if let Some(ours) =
                    holder.filter(|holder| holder.accepted.is_same_request(&accepted))
                {
                    return Ok(ours);
                }
            } else {
                let submission_id = self.ids.next(&accepted.spec.kind).await?.to_string();
                self.reservations
                    .replace(&key, sequence, &Reservation { submission_id, spec: spec.clone() })
                    .await?;
            }
        }
        Err(LogError::Contended(accepted.id.service()).into())
    }

    /// The submission that the request would make now, and what the mkmlizer says of it. Nothing is stored.
    pub(crate) async fn preview(
        &self,
        request: Request,
    ) -> Result<(Submission, Inspection), RequestError> {
        let (mut accepted, Credentials { token, .. }) = self.validate(&request)?;
        self.check_members(&request.caller, &accepted).await?;
        self.allowance.admit(&request.caller, &self.bus.catalog, Submission::takes_room).await?;
        accepted.id = self.ids.next(&accepted.spec.kind).await?;
        if !accepted.spec.has_models() {
            let inspection = Inspection { fits_now: true, ..Inspection::default() };
            return Ok((Submission::new(accepted, 0, Timestamp::now()), inspection));
        }
        let question = DryRunQuestion {
            spec: Some((&accepted.spec).into()),
            hf_auth_token: token.as_ref().map_or("", Secret::expose).to_owned(),
            by_admin: accepted.by_admin,
        };
        let inspection: Inspection =
            self.bus.ask(Topic::Mkmlizer, &question, INSPECTION_LIMIT).await?;
        if let Some(settings) = inspection.settings.clone().and_then(Settings::read) {
            accepted.spec = accepted.spec.with_settings(&settings);
        }
        Ok((Submission::new(accepted, 0, Timestamp::now()), inspection))
    }

    async fn check_members(
        &self,
        caller: &Caller,
        accepted: &Accepted,
    ) -> Result<(), RequestError> {
        let (members, owner) = (accepted.spec.kind.members(), &accepted.developer);
        if members.is_empty() {
            return Ok(());
        }
        let is_an_admins =
            caller.is_admin && (*owner == caller.name || *owner == Developer::admin());
        let check =
            |roster: &Roster| blend::check(&roster.live, members, (!is_an_admins).then_some(owner));
        let problems = self.bus.catalog.read(check).await?;
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }

    /// A resubmission gets the earlier one's key, but only for the server that it was given for.
    async fn store(
        &self,
        credentials: &Credentials,
        accepted: &Accepted,
        earlier: Option<&Submission>,
    ) -> Result<(), RequestError> {
        let url = |it: &Accepted| it.spec.kind.endpoint().map(|endpoint| endpoint.url.clone());
        let mut api_key = credentials.api_key.clone();
        if let Some(Submission { accepted: earlier, .. }) = earlier.filter(|_| api_key.is_none())
            && url(earlier).is_some_and(|its| Some(its) == url(accepted))
        {
            api_key = self.secrets.get(SecretKind::EndpointKey, &earlier.request_key()).await?;
        }
        let token = credentials.token.as_ref().filter(|_| accepted.spec.has_models());
        for (kind, secret) in
            [(SecretKind::HubToken, token), (SecretKind::EndpointKey, api_key.as_ref())]
        {
            if let Some(secret) = secret {
                self.secrets.put(kind, &accepted.request_key(), secret).await?;
            }
        }
        Ok(())
    }

    /// Whether its spec would be accepted.
    pub(crate) fn check(&self, request: &Request) -> Result<(), RequestError> {
        self.validate(request).map(drop)
    }

    /// The id is only the first that the model could get.
    fn validate(&self, request: &Request) -> Result<(Accepted, Credentials), RequestError> {
        let Request { caller, developer, request_id, written, token, api_key, earlier, experiment } =
            request;
        let (spec, mut problems) = match written.resolve() {
            Ok(spec) => (Some(spec), Problems::default()),
            Err(problems) => (None, problems),
        };
        let developer = developer
            .parse::<Developer>()
            .map_err(|error| problems.add("developer_uid", error))
            .ok();
        if developer.as_ref().is_some_and(|developer| !caller.may_act_for(developer)) {
            return Err(RequestError::NotYours);
        }
        if request_id.len() > REQUEST_ID_MAX_BYTES {
            problems.add(
                "request_id",
                format!("is too long; use at most {REQUEST_ID_MAX_BYTES} bytes"),
            );
        }
        let token = problems
            .note("hf_auth_token", Secret::parse(token))
            .flatten()
            .or(written.token.clone());
        let api_key = problems
            .note("endpoint.api_key", Secret::parse(api_key))
            .flatten()
            .or(written.api_key.clone());
        if let Some(spec) = &spec {
            self.allowance.check_sources(caller, spec, &mut problems);
            self.check_platform(spec, &mut problems);
            if api_key.is_some() && spec.kind.endpoint().is_none() {
                problems.add("endpoint_api_key", "is for a spec with an endpoint; leave it out");
            }
        }
        match (spec, developer) {
            (Some(spec), Some(developer)) if problems.is_empty() => {
                let accepted = Accepted {
                    id: SubmissionId::new(&spec.kind, 1),
                    request_id: request_id.clone(),
                    resubmission: earlier.as_ref().map(|earlier| earlier.resubmitted_as(&spec)),
                    by_admin: caller.is_admin,
                    requires_vllm: spec.platform == Platform::Vllm,
                    experiment: experiment.clone(),
                    developer,
                    spec,
                };
                Ok((accepted, Credentials { token, api_key }))
            }
            _ => Err(problems.into()),
        }
    }
}
