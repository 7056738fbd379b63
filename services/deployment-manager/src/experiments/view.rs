//! An experiment as the API shows it.

use tiltyard_domain::experiment::Phase;
use tiltyard_log::{Unavailable, experiments::Experiment};
use tiltyard_wire::{
    experiments::{self, Contender, Outcome, Standing},
    internal::{ExperimentProgress, Findings},
    to_proto_time,
};

use super::{Experiments, summary};
use crate::arena::KnownAgreement;

impl Experiments {
    pub(super) async fn view(
        &self,
        of: &Experiment,
    ) -> Result<experiments::Experiment, Unavailable> {
        let progress = match of.phase {
            Phase::Running | Phase::Failed => self.progress.of(of).await?.unwrap_or_default(),
            _ => ExperimentProgress::default(),
        };
        let unplayed =
            || Findings { contenders: of.lineup.contenders.clone(), ..Findings::default() };
        let mut findings = of.findings.clone().or(progress.so_far).unwrap_or_else(unplayed);
        let failure = self.explain_failures(of, &mut findings.contenders).await?;

        let outcome = of.findings.as_ref().map(Findings::outcome);
        let leader = findings.contenders.get(findings.leader as usize);
        let leader_if =
            |is_sure: bool| leader.filter(|_| is_sure).map(|it| it.submission_id.clone());
        let (mut summary, known) = match outcome {
            Some(_) => (summary::sentences(&of.design, &findings), self.agreement(of).await?),
            None => Default::default(),
        };
        summary.extend(known.summary);
        let is_running = of.phase == Phase::Running;
        Ok(experiments::Experiment {
            experiment_id: of.id.to_string(),
            developer_uid: of.developer.to_string(),
            created_at: Some(to_proto_time(of.created_at)),
            status: experiments::Phase::from(of.phase).into(),
            outcome: outcome.map(Into::into),
            winner: leader_if(outcome == Some(Outcome::Winner)),
            pick: leader_if(matches!(outcome, Some(Outcome::Winner | Outcome::Tie))),
            judge: of.design.judge.as_ref().map(|judge| judge.name.clone()).unwrap_or_default(),
            replies: findings.replies,
            max_replies: of.lineup.max_replies,
            chats: of.design.chats,
            chats_played: findings.chats_played,
            chats_digest: of.design.chats_digest.clone(),
            summary,
            agreement: known.figure,
            commands: commands(of, leader.filter(|_| outcome.is_some())),
            failure,
            activity: Some(progress.activity).filter(|it| is_running && !it.is_empty()),
            seconds_left: progress.seconds_left.filter(|_| is_running),
            contenders: best_first(findings),
        })
    }

    /// Of its judge, with people.
    pub(super) async fn agreement(&self, of: &Experiment) -> Result<KnownAgreement, Unavailable> {
        self.arena.known_agreement(&of.design.judge.clone().unwrap_or_default()).await
    }

    /// For one that is looked at by itself. A list would set off a check of every judge there has been.
    pub(super) async fn refresh_agreement(&self, of: &Experiment) -> Result<(), Unavailable> {
        match of.design.judge.as_ref().filter(|_| of.findings.is_some()) {
            Some(judge) => self.arena.refresh_agreement(judge).await.map(drop),
            None => Ok(()),
        }
    }

    /// Puts the words in place of the codes, for as long as those are kept. Returns the experiment's own.
    async fn explain_failures(
        &self,
        of: &Experiment,
        contenders: &mut [Contender],
    ) -> Result<Option<String>, Unavailable> {
        if of.failure_code.is_none() && contenders.iter().all(|one| one.failure.is_none()) {
            return Ok(None);
        }
        let mut failures = self.transcripts.failures(&of.id).await?;
        for (place, one) in (0..).zip(contenders) {
            if let Some(words) = failures.by_contender.remove(&place) {
                (one.standing, one.failure) = (Standing::Failed.into(), Some(words));
            }
        }
        Ok(of.failure_code.clone().map(|code| failures.of_experiment.unwrap_or(code)))
    }
}

fn best_first(Findings { contenders, leader, .. }: Findings) -> Vec<Contender> {
    let mut placed = Vec::from_iter((0..).zip(contenders));
    let rank = |(place, one): &(u32, Contender)| match one.win_rate {
        Some(_) if *place == leader => f64::INFINITY,
        rate => rate.unwrap_or(-1.0),
    };
    placed.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    placed.into_iter().map(|(_, one)| one).collect()
}

fn commands(of: &Experiment, leader: Option<&Contender>) -> Vec<String> {
    if of.phase.is_torn_down() {
        return Vec::new();
    }
    let promote = leader.map(|it| format!("tiltyard promote {}", it.submission_id));
    let exported = leader.filter(|it| it.has_weights).map(|it| &it.submission_id);
    let export = exported.map(|id| format!("tiltyard export {id} --out {id}"));
    promote.into_iter().chain(export).chain([format!("tiltyard teardown {}", of.id)]).collect()
}
