//! The names by which OpenAI's clients ask for a model.

use tiltyard_domain::{
    id::SubmissionId,
    spec::GenerationParams,
    submission::{Status as Standing, Submission},
    text::excerpt,
};
use tiltyard_wire::{gateway::Model, to_proto_time};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::Gateway;
use crate::{
    access::Caller,
    arena::CHAMPION,
    error::{RequestError, to_status},
    serving::ensure_deployed,
};

impl Gateway {
    pub(super) async fn models(&self, caller: &Caller) -> Result<Vec<Model>, Status> {
        let champion = self.arena.champion().await.map_err(to_status)?;
        let list = self.bus.catalog.read(|roster| {
            let deployed = || roster.live.values().filter(|one| one.status == Standing::Deployed);
            let best = deployed().find(|one| Some(&one.accepted.id) == champion.as_ref());
            let own = deployed().filter(|one| caller.may_act_for(&one.accepted.developer));
            let best = best.map(|one| model(CHAMPION, one));
            best.into_iter().chain(own.map(|one| model(one.accepted.id.as_str(), one))).collect()
        });
        list.await.map_err(to_status)
    }

    /// A place that is to be held until the answer ends, unless the champion is the caller's.
    pub(super) async fn admit_to_champion(
        &self,
        caller: &Caller,
        id: &SubmissionId,
        request: &[u8],
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let accepted =
            self.bus.catalog.read(|roster| Some(roster.live.get(&id.service())?.accepted.clone()));
        let others =
            accepted.await.map_err(to_status)?.filter(|it| !caller.may_act_for(&it.developer));
        let Some(accepted) = others else { return Ok(None) };
        check_effort(request, &accepted.spec.generation)?;
        let place = self.visitors.clone().try_acquire_owned();
        place
            .map(Some)
            .map_err(|_| Status::resource_exhausted("the champion is busy; try again shortly"))
    }

    /// The deployed submission that the caller means by `name`, if they may talk to it.
    pub(super) async fn resolve(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<SubmissionId, Status> {
        if name == CHAMPION {
            return self.arena.reigning_champion().await;
        }
        let id: SubmissionId = name.parse().map_err(|_| {
            Status::not_found(format!(
                "there is no model {:?}; use a submission's id, or {CHAMPION}",
                excerpt(name)
            ))
        })?;
        let standing = |one: &Submission| (one.accepted.developer.clone(), one.status);
        // The catalog takes two round trips, where a replay takes one for each fact.
        let live = self.bus.catalog.read(|roster| {
            roster.live.get(&id.service()).filter(|one| one.accepted.id == id).map(standing)
        });
        let (developer, status) = match live.await.map_err(to_status)? {
            Some(found) => found,
            None => standing(&self.bus.events.submission(&id).await.map_err(to_status)?),
        };
        if !caller.may_act_for(&developer) {
            return Err(RequestError::NotYours.into());
        }
        ensure_deployed(&id, status).map(|()| id)
    }
}

fn model(name: &str, submission: &Submission) -> Model {
    Model {
        name: name.to_owned(),
        submission_id: submission.accepted.id.to_string(),
        developer_uid: submission.accepted.developer.to_string(),
        submitted_at: Some(to_proto_time(submission.submitted_at)),
    }
}

/// Anybody may call the champion, but not make it work harder than its developer chose.
fn check_effort(request: &[u8], params: &GenerationParams) -> Result<(), Status> {
    let request: serde_json::Value = serde_json::from_slice(request).unwrap_or_default();
    let (candidates, tokens) = (params.best_of, params.max_output_tokens);
    let limits = [
        ("n", candidates),
        ("best_of", candidates),
        ("max_tokens", tokens),
        ("max_completion_tokens", tokens),
    ];
    match limits.into_iter().find(|&(field, most)| request[field].as_u64() > Some(most.into())) {
        Some((field, most)) => Err(Status::invalid_argument(format!(
            "{field} is more than another developer's model allows; use at most {most}"
        ))),
        None => Ok(()),
    }
}
