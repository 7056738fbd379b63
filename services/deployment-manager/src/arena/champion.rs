//! Who answers as `champion`.
//!
//! Each look decides afresh from both logs, and records a change of holder as a fact. So the answer
//! is never behind the votes, and every manager gives the same one.

use tiltyard_domain::{
    arena::{
        Board, Poll,
        champion::{self, BATTLES_NEEDED, Crowning, Decision, Title},
    },
    blend,
    event::{Event, Sequence},
    id::SubmissionId,
    submission::{Refusal, Submission},
};
use tiltyard_host::process::blocking;
use tiltyard_log::{LogError, Roster, Unavailable};
use tokio::sync::Mutex;
use tonic::Status;

use super::Arena;
use crate::{
    access::{Caller, lookup},
    error::to_status,
};

/// What stands for the model that holds the title, in place of its id.
pub(crate) const CHAMPION: &str = "champion";
/// Of recording a crowning while other facts keep getting in first.
const ATTEMPTS_MAX: usize = 8;

pub(super) struct Champion {
    pub(super) id: Option<SubmissionId>,
    /// Why it is the one, or why there is none.
    pub(super) reason: String,
}

/// The latest decision, by the positions of the facts and of both boards. A challenge costs a fit
/// for each rival, which is too much for every chat.
pub(super) type LatestDecision = Mutex<Option<([Sequence; 3], Decision)>>;

/// What the facts say of the title, at one position.
#[derive(Clone)]
struct Contest {
    position: Sequence,
    title: Title,
    /// How the holder got it.
    crowning: Option<Box<Crowning>>,
    contenders: Vec<SubmissionId>,
}

impl Contest {
    fn of(roster: &Roster, contenders: Vec<SubmissionId>) -> Self {
        let holder = roster.title.crowned.as_ref().and_then(|id| roster.live.get(&id.service()));
        Self {
            position: roster.position,
            title: roster.title.clone(),
            crowning: holder.and_then(|holder| holder.crowning.clone()),
            contenders,
        }
    }

    fn promoted(&self) -> Option<Champion> {
        let id = self.title.promoted.clone().filter(|id| self.contenders.contains(id))?;
        Some(Champion { id: Some(id), reason: "an admin promoted it".to_owned() })
    }

    /// A judge does not unseat one that people chose. Otherwise the first vote beside an admin's,
    /// after which the admin's alone no longer decide, would hand the title to the judge.
    fn polls_that_may_decide<'a>(&self, polls: &'a Polls) -> &'a [Poll] {
        let by_people = self.crowning.as_ref().is_some_and(|it| it.board == Board::Human);
        let battles = |id: &SubmissionId| polls[0].ratings.tally().score(id.as_str()).battles();
        let has_votes = self.title.crowned.as_ref().is_some_and(|it| battles(it) >= BATTLES_NEEDED);
        if by_people && has_votes { &polls[..1] } else { polls }
    }

    fn explain(&self, decision: Decision, boards: &Polls) -> Champion {
        let (id, mut reason) = match decision {
            Decision::Keep => (
                self.title.crowned.clone(),
                self.crowning.as_ref().map(ToString::to_string).unwrap_or_default(),
            ),
            Decision::Crown(heir, why) => (Some(heir), why.to_string()),
            Decision::StandIn { model, awaited } if self.contenders.contains(&awaited) => (
                Some(model),
                format!("it stands in until {awaited}, which leads, has {BATTLES_NEEDED} battles"),
            ),
            Decision::StandIn { model, awaited } => {
                (Some(model), format!("it stands in until {awaited} takes traffic again"))
            }
            Decision::Vacant => (None, self.what_is_missing(boards)),
        };
        if let Some(promoted) = &self.title.promoted {
            reason = format!("the promoted {promoted} takes no traffic, and {reason}");
        }
        Champion { id, reason }
    }

    fn what_is_missing(&self, boards: &Polls) -> String {
        if self.contenders.is_empty() {
            return "no model takes traffic; deploy one, and choose it with `tiltyard promote ID`"
                .to_owned();
        }
        let most = |poll: &Poll| {
            let battles = |id: &SubmissionId| poll.ratings.tally().score(id.as_str()).battles();
            self.contenders.iter().map(battles).max().unwrap_or(0)
        };
        let [human, judged] = boards.each_ref().map(|poll| poll.board.describe_votes(most(poll)));
        let independent = match most(&boards[0]) >= BATTLES_NEEDED && !boards[0].blocs.is_empty() {
            true => ", and a lead that rests neither on one voter nor on guests",
            false => "",
        };
        format!(
            "the leading model needs {BATTLES_NEEDED} battles on one board{independent}, and the \
             most that any has is {human} and {judged}; vote on more, run `tiltyard arena run`, or \
             choose one with `tiltyard promote ID`"
        )
    }
}

/// People's, then that of the judge that counts.
type Polls = [Poll; 2];

impl Arena {
    pub(crate) async fn champion(&self) -> Result<Option<SubmissionId>, LogError> {
        Ok(self.review_title().await?.id)
    }

    pub(crate) async fn reigning_champion(&self) -> Result<SubmissionId, Status> {
        let Champion { id, reason } = self.review_title().await.map_err(to_status)?;
        id.ok_or_else(|| Status::not_found(format!("there is no champion, because {reason}")))
    }

    pub(super) async fn review_title(&self) -> Result<Champion, LogError> {
        let mut attempts = 0;
        loop {
            let contest = self
                .bus
                .catalog
                .read(|roster| Contest::of(roster, self.contenders(roster)))
                .await?;
            if let Some(champion) = contest.promoted() {
                return Ok(champion);
            }
            let (decision, boards) = self.decide(&contest).await?;
            if let Decision::Crown(heir, why) = &decision
                && attempts < ATTEMPTS_MAX
            {
                attempts += 1;
                // Only if the whole log is as it was, so that two managers cannot each crown one.
                let crown = |_: &Submission| Ok(Event::Crowned(Box::new(why.clone())));
                match self.bus.events.append_as("arena", heir, Some(contest.position), crown).await
                {
                    Ok(_) | Err(LogError::Contended(_) | LogError::Refused(_)) => continue,
                    // The decision stands, and the next look records it.
                    Err(error) => tracing::warn!(%error, %heir, "cannot record a crowning"),
                }
            }
            return Ok(contest.explain(decision, &boards));
        }
    }

    async fn decide(&self, contest: &Contest) -> Result<(Decision, Polls), LogError> {
        let human = self.standings(&Board::Human).await?;
        let counting = self.counting_board().await?;
        let judged = self.standings(&counting).await?;
        let positions = [contest.position, human.position, judged.position];
        let boards = [human.poll, judged.poll];

        let mut latest = self.latest_decision.lock().await;
        if let Some((_, decision)) = latest.as_ref().filter(|(at, _)| *at == positions) {
            return Ok((decision.clone(), boards));
        }
        let Contest { title, contenders, .. } = contest.clone();
        let fits = contest.polls_that_may_decide(&boards).to_vec();
        let decision =
            blocking(move || champion::decide(title.crowned.as_ref(), &contenders, &fits));
        Ok((latest.insert((positions, decision.await)).1.clone(), boards))
    }

    pub(super) async fn promote(&self, admin: &Caller, id: &str) -> Result<(), Status> {
        let submission = lookup::find(&self.bus, admin, id).await?;
        let id = &submission.accepted.id;
        let floor = self.settings.floor.safety_floor;
        let refusal = || {
            let remedy = match submission.on_trial_in {
                Some(_) if floor.is_some() && submission.safety().is_none() => {
                    format!(
                        "it needs a safety score, which `tiltyard evaluate {id} --wait` gives it"
                    )
                }
                _ => format!("`tiltyard status {id}` says why"),
            };
            Status::failed_precondition(format!(
                "{id} takes no traffic, so it cannot be the champion; {remedy}"
            ))
        };
        let is_fit = |roster: &Roster| blend::may_be_promoted(&roster.live, &submission, floor);
        if !self.bus.catalog.read(is_fit).await.map_err(to_status)? {
            return Err(refusal());
        }
        if self.promoted().await.map_err(to_status)?.as_ref() == Some(id) {
            return Ok(());
        }
        let actor = admin.name.to_string();
        match self.bus.events.append_as(&actor, id, None, |_| Ok(Event::Promoted)).await {
            Err(LogError::Refused(_)) => Err(refusal()),
            result => result.map(drop).map_err(to_status),
        }
    }

    pub(super) async fn end_promotion(&self, admin: &Caller) -> Result<(), LogError> {
        let Some(id) = self.promoted().await? else { return Ok(()) };
        let actor = admin.name.to_string();
        match self.bus.events.append_as(&actor, &id, None, |_| Ok(Event::PromotionEnded)).await {
            // A teardown has just ended it.
            Err(LogError::Refused(Refusal::OutOfTurn)) => Ok(()),
            result => result.map(drop),
        }
    }

    async fn promoted(&self) -> Result<Option<SubmissionId>, Unavailable> {
        self.bus.catalog.read(|roster| roster.title.promoted.clone()).await
    }
}
