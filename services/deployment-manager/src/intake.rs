//! Turns a request into exactly one submission with an id of its own.
//!
//! Two compare-and-set appends do it, with no leader. First the request's key reserves an id; then
//! that id's subject is created. A reservation moves on only once its id has gone to someone else,
//! which is for ever, so copies of a request cannot end up with different ids.

use std::sync::Arc;

use jiff::Timestamp;
use tiltyard_domain::{
    event::Accepted,
    id::{Developer, SubmissionId, request_key},
    spec::{Draft, Problems, Source},
    submission::Submission,
};
use tiltyard_runtime::{EventLog, LogError, Reservations, Unavailable};
use tiltyard_wire::events::Reservation;
use tokio::sync::Mutex;

const REQUEST_ID_MAX_BYTES: usize = 128;
/// Each lost race means that another submission of the same model was accepted.
const RACES_MAX: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(crate) enum IntakeError {
    #[error(transparent)]
    Rejected(#[from] Problems),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl From<Unavailable> for IntakeError {
    fn from(error: Unavailable) -> Self {
        Self::Log(error.into())
    }
}

pub(crate) struct Request {
    pub(crate) developer: String,
    pub(crate) request_id: String,
    pub(crate) draft: Draft,
}

#[derive(Clone)]
pub(crate) struct Intake {
    events: EventLog,
    reservations: Reservations,
    /// Only spares this process from racing itself; nothing depends on it.
    turn: Arc<Mutex<()>>,
}

impl Intake {
    pub(crate) fn new(events: EventLog, reservations: Reservations) -> Self {
        Self { events, reservations, turn: Arc::default() }
    }

    pub(crate) async fn submit(&self, request: Request) -> Result<Submission, IntakeError> {
        let mut accepted = validate(request)?;
        let key = request_key(&accepted.developer, &accepted.request_id);
        let spec = Some((&accepted.spec).into());
        let _turn = self.turn.lock().await;
        for _ in 0..RACES_MAX {
            let (sequence, reservation) = self.reservations.latest(&key).await?;
            if let Some(reservation) = reservation {
                if reservation.spec != spec {
                    return Err(Problems::one(
                        "request_id",
                        "was already used for a different spec; choose a new one",
                    )
                    .into());
                }
                accepted.id = reservation.submission_id.parse().unwrap_or(accepted.id);
                let holder = self.events.create(accepted.clone()).await?;
                if let Some(ours) = holder.filter(|holder| holder.accepted == accepted) {
                    return Ok(ours);
                }
            }
            let submission_id = self.first_free_id(&accepted.spec.model).await?.to_string();
            self.reservations
                .replace(&key, sequence, &Reservation { submission_id, spec: spec.clone() })
                .await?;
        }
        Err(LogError::Contended(accepted.id.service()).into())
    }

    /// The submission that the request would make now. Nothing is stored.
    pub(crate) async fn preview(&self, request: Request) -> Result<Submission, IntakeError> {
        let mut accepted = validate(request)?;
        accepted.id = self.first_free_id(&accepted.spec.model).await?;
        Ok(Submission::new(accepted, 0, Timestamp::now()))
    }

    async fn first_free_id(&self, model: &Source) -> Result<SubmissionId, LogError> {
        let mut version = 1;
        while self.events.is_taken(&SubmissionId::new(model, version).service()).await? {
            version += 1;
        }
        Ok(SubmissionId::new(model, version))
    }
}

/// The id is only the first that the model could get.
fn validate(Request { developer, request_id, draft }: Request) -> Result<Accepted, Problems> {
    let (spec, mut problems) = match draft.resolve() {
        Ok(spec) => (Some(spec), Problems::default()),
        Err(problems) => (None, problems),
    };
    let developer =
        developer.parse::<Developer>().map_err(|error| problems.add("developer_uid", error)).ok();
    if request_id.len() > REQUEST_ID_MAX_BYTES {
        problems
            .add("request_id", format!("is too long; use at most {REQUEST_ID_MAX_BYTES} bytes"));
    }
    match (spec, developer) {
        (Some(spec), Some(developer)) if problems.is_empty() => {
            Ok(Accepted { id: SubmissionId::new(&spec.model, 1), developer, request_id, spec })
        }
        _ => Err(problems),
    }
}
