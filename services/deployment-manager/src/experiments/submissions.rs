//! The submissions that answer for an experiment's contenders: found, created, and torn down again.

use std::time::Duration;

use tiltyard_domain::{
    event::{Action, Event},
    failure::Fault,
    id::{ExperimentId, SubmissionId},
    spec::Secret,
    submission::{Refusal, Status, Submission},
};
use tiltyard_log::{LogError, Roster, SecretKind, Topic, experiments::Experiment};
use tiltyard_wire::{
    experiments::{Contender, TeardownExperimentResponse},
    from_proto_time,
    internal::{Mark, VersionAnswer, VersionQuestion, experiment_fact::Step as Fact},
};

use super::{
    Experiments,
    entrants::{Entrant, about},
};
use crate::{access::Caller, error::RequestError, lifecycle::intake::Request};

const VERSION_LIMIT: Duration = Duration::from_mins(2);

pub(super) struct Candidate {
    pub(super) entrant: Entrant,
    /// `None` if it has no models to look at, or they cannot be found.
    pub(super) version: Option<VersionAnswer>,
}

pub(super) enum Placement {
    Existing(SubmissionId),
    /// It is submitted for the first contender that is the same model, which has this place.
    New(usize),
}

impl Experiments {
    /// Refuses what would be refused as a submission, and finds out what the models are just now.
    pub(super) async fn examine(
        &self,
        caller: &Caller,
        entrants: Vec<Entrant>,
    ) -> Result<Vec<Candidate>, RequestError> {
        let mut candidates = Vec::<Candidate>::new();
        for entrant in entrants {
            let mut version = None;
            if entrant.as_submitted().is_none() {
                self.intake.check(&request(caller, &entrant)).map_err(|error| match error {
                    RequestError::Rejected(problems) => {
                        about(&entrant.contender.label, problems).into()
                    }
                    other => other,
                })?;
                let mut known = candidates.iter().filter(|it| it.version.is_some());
                version = match known
                    .find(|it| it.entrant.spec.checkpoints().eq(entrant.spec.checkpoints()))
                {
                    Some(known) => known.version.clone(),
                    None => self.version(caller, &entrant).await?,
                };
            }
            candidates.push(Candidate { entrant, version });
        }
        Ok(candidates)
    }

    async fn version(
        &self,
        caller: &Caller,
        of: &Entrant,
    ) -> Result<Option<VersionAnswer>, RequestError> {
        if !of.spec.has_models() {
            return Ok(None);
        }
        let question = VersionQuestion {
            spec: Some((&of.spec).into()),
            hf_auth_token: of.written.token.as_ref().map_or("", Secret::expose).to_owned(),
            by_admin: caller.is_admin,
        };
        match self.bus.ask(Topic::Versions, &question, VERSION_LIMIT).await {
            Ok(version) => Ok(Some(version)),
            // Going on would start another experiment than the one that is to be resumed.
            Err(failure) if failure.fault == Fault::Passing => Err(failure.into()),
            // Its submission fails for the same reason, and the others go on.
            Err(_) => Ok(None),
        }
    }

    /// Fails if the caller's quota has no room for those that are missing.
    pub(super) async fn place(
        &self,
        caller: &Caller,
        candidates: &[Candidate],
        known: Option<&Experiment>,
    ) -> Result<Vec<Placement>, RequestError> {
        let place = |roster: &Roster, at: usize, candidate: &Candidate| {
            let before = known.and_then(|known| known.lineup.contenders.get(at));
            let was_its = |it: &&Submission| {
                before.is_some_and(|one| one.submission_id == it.accepted.id.as_str())
                    && still_serves(it)
            };
            let is_alike = |it: &&Submission| {
                it.accepted.developer == caller.name && candidate.is_served_by(it)
            };
            let found =
                roster.live.values().find(was_its).or_else(|| roster.live.values().find(is_alike));
            match candidate.entrant.as_submitted().or(found.map(|it| &it.accepted.id)) {
                Some(id) => Placement::Existing(id.clone()),
                None => {
                    let is_twin =
                        |other: &Candidate| other.entrant.is_same_model(&candidate.entrant);
                    Placement::New(candidates.iter().position(is_twin).unwrap_or(at))
                }
            }
        };
        let placements = self.bus.catalog.read(|roster| {
            Vec::from_iter(candidates.iter().enumerate().map(|(at, one)| place(roster, at, one)))
        });
        let placements = placements.await?;
        let new = placements
            .iter()
            .enumerate()
            .filter(|(at, it)| matches!(it, Placement::New(first) if first == at));
        self.intake.allowance.check_room_for(caller, &self.bus.catalog, new.count()).await?;
        Ok(placements)
    }

    /// Safe to repeat until the experiment has started again.
    pub(super) async fn submit(
        &self,
        caller: &Caller,
        Experiment { id, starts, .. }: &Experiment,
        candidates: &[Candidate],
        placements: Vec<Placement>,
    ) -> Result<Vec<Contender>, RequestError> {
        let mut contenders = Vec::new();
        for (Candidate { entrant, .. }, placement) in candidates.iter().zip(placements) {
            let submission = match placement {
                Placement::Existing(existing) => self.bus.events.submission(&existing).await?,
                Placement::New(first) => {
                    let (request_id, experiment) =
                        (format!("{id}-{starts}-{first}"), Some(id.clone()));
                    let request = Request { request_id, experiment, ..request(caller, entrant) };
                    self.intake.submit(request).await?
                }
            };
            // It may have expired since the last start.
            let is_ours = submission.on_trial_in.as_ref() == Some(id);
            if let Some(key) = entrant.written.api_key.as_ref().filter(|_| is_ours && *starts > 0) {
                let request_key = submission.accepted.request_key();
                self.intake.secrets.put(SecretKind::EndpointKey, &request_key, key).await?;
            }
            contenders.push(Contender {
                submission_id: submission.accepted.id.to_string(),
                has_weights: entrant.spec.kind.checkpoint().is_some(),
                ..entrant.contender.clone()
            });
        }
        Ok(contenders)
    }

    pub(super) async fn tear_down(
        &self,
        caller: &Caller,
        id: &ExperimentId,
    ) -> Result<TeardownExperimentResponse, LogError> {
        let actor = caller.name.to_string();
        self.log.append(&actor, id, |_| Some(Fact::ErasureRequested(Mark {}))).await?;
        let created = self.bus.catalog.read(|roster| {
            let own = roster.live.values().filter(|it| it.accepted.experiment.as_ref() == Some(id));
            Vec::from_iter(own.map(|it| it.accepted.id.clone()))
        });
        let mut response =
            TeardownExperimentResponse { experiment_id: id.to_string(), ..Default::default() };
        // Decided with the append, so that a pin or a promotion at the same moment still counts.
        let unless_spared = |now: &Submission| match now.is_pinned || now.on_trial_in.is_none() {
            true => Err(Refusal::OutOfTurn),
            false => {
                Ok(Event::Requested { action: Action::Teardown, reason: format!("with {id}") })
            }
        };
        for submission in created.await? {
            let list =
                match self.bus.events.append_as(&actor, &submission, None, unless_spared).await {
                    Ok(_) | Err(LogError::Refused(Refusal::Redundant)) => &mut response.removed,
                    Err(LogError::Refused(_)) => &mut response.kept,
                    Err(error) => return Err(error),
                };
            list.push(submission.to_string());
        }
        Ok(response)
    }
}

impl Candidate {
    /// Whether that one has surely the same weights and settings. Another experiment's could be
    /// torn down at any time, and the commit of an adapter's base is not in the answer.
    fn is_served_by(&self, submission: &Submission) -> bool {
        let (Some(version), Some(commits)) = (&self.version, &submission.commits) else {
            return false;
        };
        let newest = version.commits.clone().unwrap_or_default();
        submission.status == Status::Deployed
            && submission.on_trial_in.is_none()
            && submission.accepted.spec == self.entrant.spec
            && self.entrant.spec.kind.checkpoint().is_some()
            && self.entrant.origin.is_none()
            && commits.bases().next().is_none()
            && [&commits.model.commit, &commits.reward.commit]
                == [&newest.model_commit, &newest.reward_commit]
            && from_proto_time(version.changed_at) < Some(submission.submitted_at)
    }
}

/// One whose files are at fault would only fail again.
fn still_serves(submission: &Submission) -> bool {
    let is_faulty = submission.failure.as_ref().is_some_and(|(_, it)| it.fault == Fault::Submitter);
    let has_weights = submission.accepted.spec.kind.checkpoint().is_some();
    submission.is_active() || (submission.status == Status::Failed && is_faulty && has_weights)
}

fn request(caller: &Caller, entrant: &Entrant) -> Request {
    Request {
        caller: caller.clone(),
        developer: caller.name.to_string(),
        request_id: String::new(),
        written: entrant.written.clone(),
        token: String::new(),
        api_key: String::new(),
        earlier: entrant.origin.clone(),
        experiment: None,
    }
}
