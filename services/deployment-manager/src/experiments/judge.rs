//! The judge of a new experiment, and the chats that it will read.

use prost::Message;
use tiltyard_domain::{
    arena::judge::DEFAULT_JUDGE,
    experiment::chats::{self, CHATS_MAX},
    spec::Endpoint,
};
use tiltyard_formats::chats::{CHAT_MAX_BYTES, built_in};
use tiltyard_wire::{
    arena::{self, JudgedChat, judge::Kind},
    experiments::PrepareExperimentRequest,
    internal::{ChosenJudge, JudgeQuestion},
};
use tonic::Status;

use super::Experiments;
use crate::{
    access::{Caller, lookup},
    arena::{
        judges::{Judge, ScorerJudge},
        judging::check_truths,
    },
    error::to_status,
};

pub(super) struct Trial {
    pub(super) judge: ChosenJudge,
    pub(super) endpoint: Option<Endpoint>,
    /// Distinct, and in the order in which they are played.
    pub(super) chats: Vec<JudgedChat>,
}

impl Experiments {
    /// What is still awaited, if anything.
    pub(super) async fn prepare_judge(
        &self,
        caller: &Caller,
        named: PrepareExperimentRequest,
    ) -> Result<Option<String>, Status> {
        let judge = self.choose_judge(caller, named).await?;
        match self.arena.identify_if_ready(&judge).await? {
            // Before the experiment, since the platform may last no longer than that.
            Ok(identity) => {
                self.arena.refresh_agreement(&judge.chosen(&identity)).await.map_err(to_status)
            }
            Err(awaited) => Ok(Some(awaited)),
        }
    }

    /// Waits for the judge, so that nothing is submitted for one that cannot be had.
    pub(super) async fn trial(
        &self,
        caller: &Caller,
        named: PrepareExperimentRequest,
        mut given: Vec<JudgedChat>,
    ) -> Result<Trial, Status> {
        let judge = self.choose_judge(caller, named).await?;
        let (identity, endpoint) = match &judge {
            Judge::Endpoint(client, endpoint) => (client.identity(), endpoint.clone()),
            Judge::Deployed(_, identity) => (identity.clone(), None),
            Judge::Scorer(judge) => {
                let is_persona = matches!(judge, ScorerJudge::Persona);
                given.iter().filter(|_| is_persona).try_for_each(check_truths)?;
                let question =
                    JudgeQuestion { all_chats: is_persona && given.is_empty(), ..judge.question() };
                let mut answer = self.arena.ask_scorer(&question).await?;
                given.append(&mut answer.chats);
                (judge.identity(&answer), None)
            }
        };
        Ok(Trial { judge: judge.chosen(&identity), endpoint, chats: to_play(given)? })
    }

    async fn choose_judge(
        &self,
        caller: &Caller,
        PrepareExperimentRequest { judge, judge_submission_id: id }: PrepareExperimentRequest,
    ) -> Result<Judge, Status> {
        if !id.is_empty() && !caller.is_admin {
            lookup::find(&self.bus, caller, &id).await?;
        }
        let default = || arena::Judge { kind: Some(Kind::RewardModel(DEFAULT_JUDGE.to_owned())) };
        let judge = self.arena.choose_judge(&id, judge.or(id.is_empty().then(default))).await?;
        let allowance = &self.intake.allowance;
        let allowed = match &judge {
            Judge::Scorer(ScorerJudge::RewardModel(source)) => {
                allowance.check_judge(caller, source)
            }
            Judge::Endpoint(_, Some(endpoint)) => allowance.check_judge_url(caller, &endpoint.url),
            _ => Ok(()),
        };
        allowed.map(|()| judge).map_err(to_status)
    }
}

fn to_play(given: Vec<JudgedChat>) -> Result<Vec<JudgedChat>, Status> {
    /// A chat from a file, with a card's text.
    const MAX_BYTES: usize = CHAT_MAX_BYTES * 7 / 4;
    for (number, chat) in (1..).zip(&given) {
        let problem = if chat.conversation.as_ref().is_none_or(|it| it.chat_history.is_empty()) {
            "has no message; put one in its chat_history".to_owned()
        } else if chat.encoded_len() > MAX_BYTES {
            format!("has more than {MAX_BYTES} bytes; remove its oldest turns")
        } else {
            continue;
        };
        return Err(Status::invalid_argument(format!("chat {number} {problem}")));
    }
    let given =
        if given.is_empty() { built_in() } else { given.into_iter().map(Into::into).collect() };
    match chats::distinct(given) {
        many if many.len() > CHATS_MAX => Err(Status::invalid_argument(format!(
            "there are too many chats; send at most {CHATS_MAX}"
        ))),
        distinct => Ok(distinct.into_iter().map(Into::into).collect()),
    }
}
