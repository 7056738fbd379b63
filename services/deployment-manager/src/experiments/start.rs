//! Starts an experiment, or finds the one that the same request started before.
//!
//! Its id is a digest of its design. The `created` fact comes before anything is stored or submitted
//! under that id, so a teardown finds all of it, wherever a start was cut short.

use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    experiment::{Phase, chats},
    id::ExperimentId,
    spec::{Draft, Endpoint, Problems, Secret},
};
use tiltyard_formats::spec::Written;
use tiltyard_log::{SecretKind, experiments::Experiment};
use tiltyard_wire::{
    events,
    experiments::{Entry, PrepareExperimentRequest, Standing, StartExperimentRequest},
    internal::{Design, Lineup, experiment_fact::Step as Fact},
};
use tonic::Status;

use super::{
    Experiments,
    entrants::{self, Named},
    judge::Trial,
    submissions::Candidate,
};
use crate::{
    access::{Caller, lookup},
    arena::CHAMPION,
    error::{RequestError, to_status},
};

const DEFAULT_MAX_REPLIES: u32 = 10_000;
const DIGEST_BYTES: usize = 6;

impl Experiments {
    /// Also returns warnings.
    pub(super) async fn start(
        &self,
        caller: &Caller,
        request: StartExperimentRequest,
    ) -> Result<(Experiment, Vec<String>), Status> {
        let StartExperimentRequest { judge, judge_submission_id, chats, .. } = request;
        self.intake.check_room()?;
        let (mut named, mut baseline) = (Vec::new(), None);
        for entry in request.contenders {
            named.push(self.read_entry(caller, entry).await?);
        }
        if let Some(entry) = request.baseline {
            baseline = Some(self.read_entry(caller, entry).await?);
        }
        let (entrants, mut warnings) =
            entrants::expand(baseline, named, &request.set, &request.vary).map_err(to_status)?;
        let max_replies = self.max_replies(caller, request.max_replies, entrants.len())?;
        let candidates = self.examine(caller, entrants).await?;
        let judge = PrepareExperimentRequest { judge, judge_submission_id };
        let (given, trial) = (chats.len(), self.trial(caller, judge, chats).await?);
        warnings.extend(chats::left_out(given, trial.chats.len()));
        Ok((self.start_or_resume(caller, &candidates, trial, max_replies).await?, warnings))
    }

    async fn read_entry(&self, caller: &Caller, entry: Entry) -> Result<Named, Status> {
        let (draft, submission) = match (entry.submission_id.as_str(), entry.spec) {
            ("", Some(spec)) => (Draft::from(spec), None),
            (id, None) => {
                let champion = match id {
                    CHAMPION => Some(self.arena.reigning_champion().await?),
                    _ => None,
                };
                let id = champion.as_ref().map_or(id, |champion| champion.as_str());
                let found = lookup::find(&self.bus, caller, id).await?;
                (Draft::from(&found.accepted.spec), Some(found.into()))
            }
            (_, Some(_)) => {
                return Err(Status::invalid_argument("a contender has an id and a spec; keep one"));
            }
        };
        let secret = |field, text| {
            Secret::parse(text).map_err(|problem| to_status(Problems::one(field, problem)))
        };
        let written = Written {
            token: secret("hf_auth_token", &entry.hf_auth_token)?,
            api_key: secret("endpoint_api_key", &entry.endpoint_api_key)?,
            ..draft.into()
        };
        Ok(Named { label: entry.label, written, submission })
    }

    fn max_replies(&self, caller: &Caller, asked: u32, contenders: usize) -> Result<u32, Status> {
        let allowed = self.intake.allowance.replies_allowed(caller);
        match if asked == 0 { DEFAULT_MAX_REPLIES.min(allowed) } else { asked } {
            count if count > allowed => Err(Status::resource_exhausted(format!(
                "a developer's experiment may have {allowed} replies; lower max_replies, or have the operator raise TILTYARD_EXPERIMENT_REPLIES"
            ))),
            count if (count as usize) < contenders => Err(Status::invalid_argument(format!(
                "one chat takes {contenders} replies, one from each contender; raise max_replies"
            ))),
            count => Ok(count),
        }
    }

    async fn start_or_resume(
        &self,
        caller: &Caller,
        candidates: &[Candidate],
        trial: Trial,
        max_replies: u32,
    ) -> Result<Experiment, RequestError> {
        let design = Design {
            developer_uid: caller.name.to_string(),
            judge: Some(trial.judge),
            chats: trial.chats.len() as u32,
            chats_digest: digest(trial.chats.iter().map(Message::encode_to_vec)),
        };
        let (id, known) = self.identify(&design, candidates).await?;
        if let Some(known) = known.as_ref().filter(|known| has_nothing_to_gain(known, max_replies))
        {
            return Ok(known.clone());
        }
        let placements = self.place(caller, candidates, known.as_ref()).await?;
        let known = match known {
            Some(known) => known,
            None => self.create(caller, &id, design).await?,
        };
        let contenders = self.submit(caller, &known, candidates, placements).await?;
        self.store_secrets(&id, trial.endpoint.as_ref()).await?;
        let rubric = trial.endpoint.and_then(|endpoint| endpoint.rubric);
        self.transcripts.put_chats(&id, trial.chats, rubric).await?;

        let (lineup, actor) = (Lineup { contenders, max_replies }, caller.name.to_string());
        let started = self.log.append(&actor, &id, |all| {
            let now = all.0.get(&id)?;
            (now.phase != Phase::Running || now.lineup != lineup)
                .then(|| Fact::Started(lineup.clone()))
        });
        match started.await?.or(self.log.get(&id).await?) {
            Some(running) if !running.phase.is_torn_down() => Ok(running),
            _ => {
                self.tear_down(caller, &id).await?;
                Err(Problems::one(&id.to_string(), "was torn down as it began; compare again")
                    .into())
            }
        }
    }

    /// The id for this design, and its experiment if there is one that is not torn down.
    async fn identify(
        &self,
        design: &Design,
        candidates: &[Candidate],
    ) -> Result<(ExperimentId, Option<Experiment>), RequestError> {
        let parts = candidates.iter().flat_map(|Candidate { entrant, version }| {
            let (contender, version) = (&entrant.contender, version.as_ref().map(|it| &it.digest));
            let origin = entrant.origin_id().map(ToString::to_string);
            let rest = serde_json::json!([origin, version, contender.seed, contender.baseline]);
            [events::Spec::from(&entrant.spec).encode_to_vec(), rest.to_string().into_bytes()]
        });
        let digest = digest([design.encode_to_vec()].into_iter().chain(parts));
        let found = self.log.read(|all| {
            let ids = (0..).map(|earlier| ExperimentId::new(&digest, earlier));
            // An id is short, so another developer's design can have it.
            let is_taken = |it: &Experiment| it.phase.is_torn_down() || it.design != *design;
            let mut free = ids.filter(|id| !all.0.get(id).is_some_and(is_taken));
            free.next().map(|id| (id.clone(), all.0.get(&id).cloned()))
        });
        Ok(found.await?.expect("only so many ids are taken"))
    }

    async fn create(
        &self,
        caller: &Caller,
        id: &ExperimentId,
        design: Design,
    ) -> Result<Experiment, RequestError> {
        let quota = self.intake.allowance.experiments_allowed(caller);
        let actor = caller.name.to_string();
        let created = self.log.append(&actor, id, |all| {
            let kept =
                all.0.values().filter(|it| it.developer == caller.name && !it.phase.is_torn_down());
            (kept.count() < quota).then(|| Fact::Created(design.clone()))
        });
        // A copy of this request may have been quicker.
        let found = created.await?.or(self.log.get(id).await?);
        found.ok_or_else(|| RequestError::OverExperimentQuota {
            developer: caller.name.clone(),
            quota,
        })
    }

    /// In place of those of an earlier start, whose key may have been wrong.
    async fn store_secrets(
        &self,
        id: &ExperimentId,
        judge: Option<&Endpoint>,
    ) -> Result<(), RequestError> {
        let Some(Endpoint { url, api_key, .. }) = judge else { return Ok(()) };
        let remedy = "is too long, or not plain ASCII; write it as https://host/v1";
        let url = Secret::parse(url).map_err(|_| Problems::one("endpoint.url", remedy))?;
        for (kind, secret) in [(SecretKind::JudgeUrl, &url), (SecretKind::JudgeKey, api_key)] {
            match secret {
                Some(secret) => self.intake.secrets.put(kind, &id.to_string(), secret).await?,
                None => self.intake.secrets.erase(kind, &id.to_string()).await?,
            }
        }
        Ok(())
    }
}

/// Whether another run would only find the same again.
fn has_nothing_to_gain(known: &Experiment, max_replies: u32) -> bool {
    let Some(findings) = &known.findings else { return false };
    let has_failure = findings.contenders.iter().any(|it| it.standing() == Standing::Failed);
    known.lineup.max_replies == max_replies && !has_failure
}

fn digest(parts: impl Iterator<Item = Vec<u8>>) -> String {
    let whole = parts.fold(Sha256::new(), |whole, part| whole.chain_update(Sha256::digest(part)));
    hex::encode(&whole.finalize()[..DIGEST_BYTES])
}
