//! Which model the votes make the champion.
//!
//! The best-rated model changes with every lucky newcomer, so the title has a memory: a model needs
//! battles to get it, and [`evidence`] to take it from another. No single voter's votes can give it.

mod title;

use std::fmt;

pub use self::title::Title;
use super::{Board, Poll, Rating, Ratings, evidence};
use crate::id::SubmissionId;

/// With fewer, a model cannot be crowned.
pub const BATTLES_NEEDED: u64 = 30;
/// So many of them must be left, whichever voter is left out.
pub const INDEPENDENT_BATTLES_NEEDED: u64 = BATTLES_NEEDED / 2;
/// Leaving a voter out can swap two equals, so a leader may then be this far behind.
const LEADER_SLACK_POINTS: f64 = 25.0;
/// The evidence is the mean for these two, which is as valid as either. The first finds a small lead
/// soonest. Alone, it would not be convinced by thirty wins out of thirty.
const TYPICAL_GAP_POINTS: [f64; 2] = [50.0, 200.0];

/// The numbers on which a model got the title.
#[derive(Debug, Clone, PartialEq)]
pub struct Crowning {
    pub board: Board,
    pub battles: u64,
    pub rating: f64,
    /// `None` if nobody with enough battles on that board held the title.
    pub challenge: Option<Challenge>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Challenge {
    pub holder: SubmissionId,
    /// A likelihood ratio against the two being equally good.
    pub evidence: f64,
    pub evidence_needed: f64,
}

impl fmt::Display for Crowning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let votes = self.board.describe_votes(self.battles);
        match &self.challenge {
            None => write!(f, "it led the field after {votes}"),
            Some(Challenge { holder, evidence, evidence_needed }) => write!(
                f,
                "it was surely better than {holder} after {votes}, with {}",
                evidence::in_words(*evidence, *evidence_needed)
            ),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// The holder stays.
    Keep,
    /// The title passes, which is to be recorded.
    Crown(SubmissionId, Crowning),
    /// `model` answers as the champion without getting the title. `awaited` is a holder that is being
    /// brought back, or a leader that is short of battles.
    StandIn {
        model: SubmissionId,
        awaited: SubmissionId,
    },
    Vacant,
}

/// `contenders` are the models that take traffic. Of `polls`, the first decides in which one of them
/// has enough battles.
pub fn decide(
    holder: Option<&SubmissionId>,
    contenders: &[SubmissionId],
    polls: &[Poll],
) -> Decision {
    let mut fields = polls.iter().map(|poll| Field { poll, ratings: &poll.ratings, contenders });
    let deciding = fields.find(|field| field.qualified().next().is_some());
    let decision = deciding.and_then(|field| match holder {
        Some(holder) if !contenders.contains(holder) => {
            let (model, _) = field.best_qualified()?;
            Some(Decision::StandIn { model: model.clone(), awaited: holder.clone() })
        }
        Some(holder) if field.is_qualified(holder) => field.challenge(holder),
        Some(_) => field.crown_leader(),
        None => field.crown_leader().or_else(|| field.stand_in_for_leader()),
    });
    let is_held = holder.is_some_and(|holder| contenders.contains(holder));
    decision.unwrap_or(if is_held { Decision::Keep } else { Decision::Vacant })
}

/// The contenders on one board.
struct Field<'a> {
    poll: &'a Poll,
    ratings: &'a Ratings,
    contenders: &'a [SubmissionId],
}

impl<'a> Field<'a> {
    fn is_qualified(&self, model: &SubmissionId) -> bool {
        self.ratings.tally().score(model.as_str()).battles() >= BATTLES_NEEDED
            && self.poll.independent_battles(model.as_str()) >= INDEPENDENT_BATTLES_NEEDED
    }

    fn qualified(&self) -> impl Iterator<Item = &'a SubmissionId> {
        self.contenders.iter().filter(|model| self.is_qualified(model))
    }

    /// By the low end of the interval, so that luck in a few battles does not outrank a long record.
    /// Ratings do not compare across groups, so the group with the most battles goes first.
    fn best(
        &self,
        among: impl IntoIterator<Item = &'a SubmissionId>,
    ) -> Option<(&'a SubmissionId, Rating)> {
        let rated = among.into_iter().filter_map(|id| Some((id, self.ratings.of(id.as_str())?)));
        rated.min_by(|(_, a), (_, b)| a.group.cmp(&b.group).then(b.low.total_cmp(&a.low)))
    }

    /// The best of `among`, unless it is only one voter who makes it so.
    fn upheld_best(&self, among: &[&'a SubmissionId]) -> Option<(&'a SubmissionId, Rating)> {
        let (best, rating) = self.best(among.iter().copied())?;
        let is_near_the_top = |ratings: &Ratings| {
            let top = Field { ratings, ..*self }.best(among.iter().copied());
            let lead = |(top, _): (&SubmissionId, _)| ratings.lead(top.as_str(), best.as_str());
            top.and_then(lead).is_some_and(|it| it <= LEADER_SLACK_POINTS)
        };
        self.poll.upholds(best.as_str(), is_near_the_top).then_some((best, rating))
    }

    fn best_qualified(&self) -> Option<(&'a SubmissionId, Rating)> {
        self.upheld_best(&Vec::from_iter(self.qualified()))
    }

    /// It waits for a leader that is short of battles, or the title would go to whoever had them first.
    fn crown_leader(&self) -> Option<Decision> {
        let (leader, rating) = self.upheld_best(&Vec::from_iter(self.contenders))?;
        self.is_qualified(leader).then(|| self.crown(leader, rating, None))
    }

    fn stand_in_for_leader(&self) -> Option<Decision> {
        let (leader, _) = self.best(self.contenders).filter(|(it, _)| !self.is_qualified(it))?;
        let (model, _) = self.best_qualified()?;
        let wins_half = |ratings: &Ratings| {
            let score = ratings.tally().score(model.as_str());
            score.wins >= score.losses
        };
        (wins_half(self.ratings) && self.poll.upholds(model.as_str(), wins_half))
            .then(|| Decision::StandIn { model: model.clone(), awaited: leader.clone() })
    }

    fn challenge(&self, holder: &SubmissionId) -> Option<Decision> {
        let group = |model: &SubmissionId| self.ratings.group(model.as_str());
        let rivals =
            self.qualified().filter(|&rival| rival != holder && group(rival) == group(holder));
        let rivals = Vec::from_iter(rivals);
        // Each rival is another chance to be lucky.
        let evidence_needed = evidence::NEEDED * rivals.len() as f64;
        let evidence_for = |ratings: &Ratings, rival: &SubmissionId| {
            let gap = ratings.shortfall(holder.as_str(), rival.as_str(), 0.0)?;
            let [small, large] = TYPICAL_GAP_POINTS.map(|typical| evidence::of(gap, typical));
            Some(f64::midpoint(small, large)).filter(|evidence| *evidence >= evidence_needed)
        };
        let is_surely_better = |rival: &&SubmissionId| {
            let is_shown = |ratings: &Ratings| evidence_for(ratings, rival).is_some();
            is_shown(self.ratings) && self.poll.upholds(rival.as_str(), is_shown)
        };
        let (heir, rating) = self.best(rivals.into_iter().filter(is_surely_better))?;
        let evidence = evidence_for(self.ratings, heir)?;
        let challenge = Challenge { holder: holder.clone(), evidence, evidence_needed };
        Some(self.crown(heir, rating, Some(challenge)))
    }

    fn crown(&self, heir: &SubmissionId, rating: Rating, challenge: Option<Challenge>) -> Decision {
        let (board, battles) = (self.poll.board.clone(), rating.score.battles());
        Decision::Crown(heir.clone(), Crowning { board, battles, rating: rating.rating, challenge })
    }
}

#[cfg(test)]
mod tests;
