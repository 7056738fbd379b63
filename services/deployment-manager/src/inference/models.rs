//! The names by which OpenAI's clients ask for a model.

use tiltyard_domain::{
    id::SubmissionId,
    submission::{Status as Standing, Submission},
    text::excerpt,
};
use tiltyard_serving::Route;
use tiltyard_wire::{gateway::Model, to_proto_time};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{api::Gateway, visitors};
use crate::{
    access::Caller,
    arena::CHAMPION,
    error::{RequestError, to_status},
    inference::refusals::ensure_deployed,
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

    /// Unless the champion is the caller's, holds `request` to its spec, and takes the places that
    /// are to be kept until the answer ends.
    pub(super) async fn admit_to_champion(
        &self,
        caller: &Caller,
        id: &SubmissionId,
        request: &mut Vec<u8>,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let of_others = self.bus.catalog.read(|roster| {
            let champion = roster.live.get(&id.service())?;
            (!caller.may_act_for(&champion.accepted.developer))
                .then(|| visitors::limits(&roster.live, champion))
        });
        let Some(limits) = of_others.await.map_err(to_status)? else { return Ok(None) };
        let places = visitors::restrain(request, &limits).map_err(Status::invalid_argument)?;
        let place = self.visitors.clone().try_acquire_many_owned(places);
        place
            .map(Some)
            .map_err(|_| Status::resource_exhausted("the champion is busy; try again shortly"))
    }

    /// The deployed submission that the caller means by `name`, if they may talk to it.
    pub(super) async fn resolve(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(SubmissionId, Route), Status> {
        if name == CHAMPION {
            let id = self.arena.reigning_champion().await?;
            return self.arena.route(&id).await.map(|route| (id, route)).map_err(to_status);
        }
        let id: SubmissionId = name.parse().map_err(|_| {
            Status::not_found(format!(
                "there is no model {:?}; use a submission's id, or {CHAMPION}",
                excerpt(name)
            ))
        })?;
        let standing =
            |one: &Submission| (one.accepted.developer.clone(), one.status, self.router.to(one));
        // The catalog takes two round trips, where a replay takes one for each fact.
        let live = self.bus.catalog.read(|roster| {
            roster.live.get(&id.service()).filter(|one| one.accepted.id == id).map(standing)
        });
        let (developer, status, route) = match live.await.map_err(to_status)? {
            Some(found) => found,
            None => standing(&self.bus.events.submission(&id).await.map_err(to_status)?),
        };
        if !caller.may_act_for(&developer) {
            return Err(RequestError::NotYours.into());
        }
        ensure_deployed(&id, status).map(|()| (id, route))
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
