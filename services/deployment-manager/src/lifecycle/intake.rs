//! Turns a request into exactly one submission with an id of its own.
//!
//! Two compare-and-set appends do it, with no leader. First the request's key reserves an id; then
//! that id's subject is created. A reservation moves on only once its id has gone to someone else,
//! which is for ever, so copies of a request cannot end up with different ids.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tiltyard_domain::{
    event::Accepted,
    id::{Developer, SubmissionId},
    spec::{Platform, Problems, Secret, Spec},
    submission::Submission,
};
use tiltyard_formats::spec::Written;
use tiltyard_host::{DataDir, settings::Backend};
use tiltyard_log::{
    Bus, KeptStreams, LogError, Reservations, Secrets, Service, Topic, Unavailable, arena::VoteLog,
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
    /// As it was sent, if it was not among what was written.
    pub(crate) token: String,
    /// For a resubmission.
    pub(crate) earlier: Option<Box<Submission>>,
}

#[derive(Clone)]
pub(crate) struct Intake {
    pub(crate) allowance: Allowance,
    pub(crate) secrets: Secrets,
    backend: Backend,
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
        votes: VoteLog,
    ) -> Result<Self, Unavailable> {
        let bus = service.bus.clone();
        Ok(Self {
            allowance,
            secrets: Secrets::open(&bus).await?,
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

    pub(crate) fn warnings(&self, spec: &Spec) -> Vec<String> {
        let mut warnings = spec.warnings();
        if spec.platform == Platform::Vllm && self.backend == Backend::Local {
            let instead =
                "platform vllm needs Kubernetes, so Tiltyard's own engine serves the model";
            warnings.push(instead.to_owned());
        }
        warnings
    }

    /// What vLLM would refuse only after a GPU had loaded the model.
    fn check_platform(&self, spec: &Spec, problems: &mut Problems) {
        const VLLM_TEMPERATURE_MAX: f64 = 2.0;
        let is_on_vllm = spec.platform == Platform::Vllm && self.backend == Backend::Kserve;
        if is_on_vllm && spec.generation.sampling.temperature > VLLM_TEMPERATURE_MAX {
            let remedy = format!("use at most {VLLM_TEMPERATURE_MAX}, or platform mkml");
            problems
                .add("generation_params.temperature", format!("is more than vLLM takes; {remedy}"));
        }
    }

    #[tracing::instrument(name = "intake", skip_all)]
    pub(crate) async fn submit(&self, request: Request) -> Result<Submission, RequestError> {
        let (mut accepted, token) = self.validate(&request)?;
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
            if is_ours_to_create {
                if let Some(token) = &token {
                    self.secrets.put(&key, token.expose()).await?;
                }
                let holder = events.create(accepted.clone(), position).await?;
                if let Some(ours) =
                    holder.filter(|holder| holder.accepted.is_same_request(&accepted))
                {
                    return Ok(ours);
                }
            } else {
                let submission_id = self.ids.next(&accepted.spec.model).await?.to_string();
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
        let (mut accepted, token) = self.validate(&request)?;
        self.allowance.admit(&request.caller, &self.bus.catalog, Submission::takes_room).await?;
        accepted.id = self.ids.next(&accepted.spec.model).await?;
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

    /// The id is only the first that the model could get.
    fn validate(&self, request: &Request) -> Result<(Accepted, Option<Secret>), RequestError> {
        let Request { caller, developer, request_id, written, token, earlier } = request;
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
        let token = Secret::parse(token).map_err(|error| problems.add("hf_auth_token", error));
        if let Some(spec) = &spec {
            self.allowance.check_folders(caller, spec, &mut problems);
            self.check_platform(spec, &mut problems);
        }
        match (spec, developer, token) {
            (Some(spec), Some(developer), Ok(token)) if problems.is_empty() => {
                let (id, request_id) = (SubmissionId::new(&spec.model, 1), request_id.clone());
                let resubmission = earlier.as_ref().map(|earlier| earlier.resubmitted_as(&spec));
                let by_admin = caller.is_admin;
                let accepted = Accepted { id, developer, request_id, spec, by_admin, resubmission };
                Ok((accepted, token.or(written.token.clone())))
            }
            _ => Err(problems.into()),
        }
    }
}
