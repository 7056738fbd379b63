//! Has a judge decide the battles that people have voted on, and keeps how often it agreed.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt, future::try_join_all};
use tiltyard_domain::{
    arena::{Winner, judge::Identity, ledger::Vote},
    preference::{CheckTally, PromptDigest},
};
use tiltyard_log::Unavailable;
use tiltyard_wire::{
    arena::{CheckJudgeResponse, JudgeCheck, JudgedChat},
    internal::StoredCheck,
};
use tokio::{sync::watch, time::timeout};
use tonic::Status;

use super::{
    Arena,
    judges::{Judge, ScorerJudge},
    judging::Judgement,
};
use crate::error::to_status;

/// When an admin asks. More would narrow the interval by less than a point.
const VOTES_MAX: u32 = 5000;
/// How far back it looks for votes that have their text.
const SEARCHED_MAX: usize = 100_000;
const ASKED_AT_ONCE: usize = 4;
const PROGRESS_POLL: Duration = Duration::from_secs(1);
pub(super) const CHECKING: &str = "Checking the judge against people's votes";

/// A vote's prompt, its chosen and its rejected reply, and what the judge made of them.
type Judged = (PromptDigest, [String; 2], Judgement);

impl Arena {
    /// Dropping the stream stops the check.
    pub(super) fn check_on_request(
        self: Arc<Self>,
        judge: Judge,
    ) -> impl Stream<Item = Result<CheckJudgeResponse, Status>> {
        async_stream::try_stream! {
            let identity = self.identify_for_check(&judge).await?;
            let progress = watch::Sender::new(CHECKING.to_owned());
            let mut work = pin!(self.check_judge(&judge, &identity, VOTES_MAX, &progress));
            let check = loop {
                if let Ok(ended) = timeout(PROGRESS_POLL, &mut work).await {
                    break ended?;
                }
                let progress = Some(progress.borrow().clone());
                yield CheckJudgeResponse { progress, check: None };
            };
            let board = self.judge_names.of(&identity).await.map_err(to_status)?;
            // A restored board has lost its judge. Any other knows better who gave its verdicts.
            if self.agreements.judge_of(&board).await.map_err(to_status)?.is_none() {
                self.agreements.set_judge_of(&board, &judge.chosen(&identity)).await.map_err(to_status)?;
            }
            yield CheckJudgeResponse { progress: None, check: Some(check) };
        }
    }

    pub(super) async fn identify_for_check(&self, judge: &Judge) -> Result<Identity, Status> {
        if let Judge::Scorer(ScorerJudge::Persona) = judge {
            return Err(Status::invalid_argument(
                "the persona judge needs a truth with each chat, and votes have none; check it \
                 against a file of pairs that have one",
            ));
        }
        Ok(self.ready(judge, JudgedChat::default(), 0).await?.0)
    }

    /// Against the latest `window` votes.
    pub(super) async fn check_judge(
        &self,
        judge: &Judge,
        identity: &Identity,
        window: u32,
        progress: &watch::Sender<String>,
    ) -> Result<JudgeCheck, Status> {
        let mark = Some(self.votes.mark().await.map_err(to_status)?);
        let votes = self.latest_votes().await.map_err(to_status)?;
        let (mut tally, mut done, total) =
            (CheckTally::default(), 0, votes.len().min(window as usize));
        let mut votes = votes.iter().rev().peekable();
        while done < total && votes.peek().is_some() {
            let next = Vec::from_iter(votes.by_ref().take(ASKED_AT_ONCE.min(total - done)));
            let judged =
                try_join_all(next.into_iter().map(|vote| self.judge_vote(judge, vote))).await?;
            for (prompt, [chosen, rejected], judgement) in judged.into_iter().flatten() {
                if judgement.identity != *identity {
                    return Err(Status::aborted("the judge's files have changed; check it again"));
                }
                match judgement.was_trained_on {
                    true => tally.leave_out_trained_on(),
                    false => tally.add(prompt, [&chosen, &rejected], judgement.ruling.ok(), false),
                }
                done += 1;
            }
            progress.send_replace(format!("{CHECKING}: {}%", done * 10 / total * 10));
        }
        let check = tally.finish().into();
        let stored = StoredCheck { check: Some(check), mark, window };
        self.agreements.put(&judge.chosen(identity), &stored).await.map_err(to_status)?;
        Ok(check)
    }

    /// Those by people that count and are no tie, oldest first.
    async fn latest_votes(&self) -> Result<VecDeque<Vote>, Unavailable> {
        let voided = self.votes.read(|ledger, _| ledger.voided.clone()).await?;
        let (mut latest, mut batches) = (VecDeque::new(), pin!(self.votes.scan()));
        while let Some(batch) = batches.try_next().await? {
            latest.extend(batch.into_iter().filter(|vote| {
                vote.winner != Winner::Tie && vote.voter().is_some_and(|it| !voided.contains(&it))
            }));
            latest.drain(..latest.len().saturating_sub(SEARCHED_MAX));
        }
        Ok(latest)
    }

    /// `None` if its text is not kept, or has one reply twice.
    async fn judge_vote(&self, judge: &Judge, vote: &Vote) -> Result<Option<Judged>, Status> {
        let battle = self.battles.of(vote).await.map_err(to_status)?.unwrap_or_default();
        let (Some(chat), [a, b]) = (battle.conversation, &battle.replies[..]) else {
            return Ok(None);
        };
        let replies = if vote.winner == Winner::A { [a, b] } else { [b, a] };
        let replies = replies.map(|reply| reply.text.trim());
        if replies[0] == replies[1] {
            return Ok(None);
        }
        let prompt = PromptDigest::of(&chat.clone().into());
        let chat = JudgedChat { conversation: Some(chat), ..JudgedChat::default() };
        Ok(Some((prompt, replies.map(str::to_owned), self.rule(judge, chat, replies, true).await?)))
    }
}
