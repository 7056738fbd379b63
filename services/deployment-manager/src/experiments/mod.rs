//! Starts experiments, shows them and tears them down. The scorer does their work.

mod api;
mod entrants;
mod judge;
pub(crate) mod model_card;
mod report;
mod start;
mod submissions;
mod summary;
mod view;

use std::sync::Arc;

use tiltyard_domain::id::ExperimentId;
use tiltyard_log::{
    Bus, Unavailable,
    experiments::{Experiment, ExperimentLog, ProgressBoard, Transcripts},
};
use tonic::Status;

pub(crate) use self::api::Api;
use crate::{
    access::Caller,
    arena::Arena,
    error::{RequestError, to_status},
    lifecycle::intake::Intake,
};

pub(crate) struct Experiments {
    bus: Bus,
    intake: Intake,
    arena: Arc<Arena>,
    log: ExperimentLog,
    transcripts: Transcripts,
    progress: ProgressBoard,
}

impl Experiments {
    pub(crate) async fn open(
        bus: &Bus,
        intake: Intake,
        arena: Arc<Arena>,
    ) -> Result<Arc<Self>, Unavailable> {
        Ok(Arc::new(Self {
            log: ExperimentLog::open(bus).await?,
            transcripts: Transcripts::open(bus).await?,
            progress: ProgressBoard::open(bus).await?,
            bus: bus.clone(),
            intake,
            arena,
        }))
    }

    async fn find(&self, caller: &Caller, typed: &str) -> Result<Experiment, Status> {
        let id = typed.parse::<ExperimentId>();
        let id = id.map_err(|error| Status::invalid_argument(error.to_string()))?;
        match self.log.get(&id).await.map_err(to_status)? {
            Some(found) if caller.may_act_for(&found.developer) => Ok(found),
            Some(_) => Err(RequestError::NotYours.into()),
            None => Err(Status::not_found(format!(
                "there is no experiment {id}; `tiltyard experiments` shows the ones that exist"
            ))),
        }
    }

    /// Those that the caller may see, oldest first.
    async fn visible_to(&self, caller: &Caller) -> Result<Vec<Experiment>, Unavailable> {
        let visible = self.log.read(|all| {
            Vec::from_iter(all.0.values().filter(|it| caller.may_act_for(&it.developer)).cloned())
        });
        let mut visible = visible.await?;
        visible.sort_by_key(|experiment| experiment.created_at);
        Ok(visible)
    }
}
