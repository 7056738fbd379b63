//! Who is surely beaten, and when enough is known. `docs/experiments.md` has the guarantees.
//!
//! Each contender faces one bet against the claim that it is the best, which is that it wins at
//! least half against every other. Whichever rivals were picked from earlier chats, that claim holds
//! for their average too. So the bet is on those that lead it, and it needs no correction for their number.

use super::evidence::{self, Wealth};
use crate::arena::{Score, Winner};

/// A pick is surely at most so many points behind the best. 400 points are odds of ten to one.
pub const MARGIN_POINTS: f64 = 25.0;
/// For 5% on one side, and for 5% on both together.
const ONE_SIDED: f64 = 20.0;
const TWO_SIDED: f64 = 40.0;
/// A leader that wins this much against every rival goes on, since it will probably be a winner soon.
const CLEAR_LEAD: f64 = 0.55;

/// Contenders take turns over a round of chats, so that each is loaded once for all of them.
const ROUND_MIN: usize = 8;
const ROUND_MAX: usize = 64;
/// A round is at most this part of the chats before it, which bounds the work that is done in vain.
const ROUND_PART: usize = 8;

/// The judge's verdict on the replies of two contenders to one chat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Duel {
    pub a: usize,
    pub b: usize,
    pub winner: Winner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The leader is surely the best.
    Winner,
    /// The leader is surely within the margin of the best, and a rival is close to it.
    Tie,
    /// More chats could decide it.
    Undecided,
}

/// A tie is half a win. The ends are those of a 95% interval.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WinRate {
    pub rate: f64,
    pub low: f64,
    pub high: f64,
}

/// Contenders go by their places in the experiment.
#[derive(Debug, Clone)]
pub struct Race {
    entered: Vec<usize>,
    baseline: Option<usize>,
    /// Those that are not surely beaten. Never empty.
    live: Vec<usize>,
    /// How each has done against each other.
    scores: Vec<Vec<Score>>,
    /// For each, the bet against its being the best.
    doubts: Vec<Wealth>,
    chats: usize,
}

impl Race {
    /// `None` with fewer than two. A baseline that has not entered is none.
    pub fn new(entered: Vec<usize>, baseline: Option<usize>) -> Option<Self> {
        let places = entered.iter().max().filter(|_| entered.len() > 1)? + 1;
        Some(Self {
            baseline: baseline.filter(|baseline| entered.contains(baseline)),
            live: entered.clone(),
            scores: vec![vec![Score::default(); places]; places],
            doubts: vec![Wealth::default(); places],
            chats: 0,
            entered,
        })
    }

    /// How many have been recorded.
    pub fn chats(&self) -> usize {
        self.chats
    }

    pub fn baseline(&self) -> Option<usize> {
        self.baseline
    }

    pub fn is_live(&self, contender: usize) -> bool {
        self.live.contains(&contender)
    }

    /// How many chats the next round should have.
    pub fn round(&self) -> usize {
        (self.chats / ROUND_PART).clamp(ROUND_MIN, ROUND_MAX)
    }

    /// Who answers them. The baseline does even once it is beaten, since the rest are measured by it.
    pub fn playing(&self) -> Vec<usize> {
        let plays = |one: &usize| self.is_live(*one) || self.baseline == Some(*one);
        self.entered.iter().copied().filter(plays).collect()
    }

    /// For a judge that is paid by the pair: each meets the leader, and either the baseline or
    /// a rival that changes with the chat.
    pub fn pairs(&self, chat: usize) -> Vec<[usize; 2]> {
        let (playing, leader) = (self.playing(), self.leader());
        let shift = 1 + chat % (playing.len() - 1).max(1);
        let mut pairs = Vec::from_iter(playing.iter().enumerate().flat_map(|(at, &one)| {
            let other = self.baseline.unwrap_or(playing[(at + shift) % playing.len()]);
            [leader, other].map(|rival| [one.min(rival), one.max(rival)])
        }));
        pairs.retain(|[a, b]| a != b);
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    }

    /// Takes each pair at most once. No chat may be recorded twice.
    pub fn record(&mut self, duels: &[Duel]) {
        /// So that one whom nobody leads is still bet against.
        const LEAD_MIN: f64 = 1e-6;
        let strengths = self.strengths();
        let mut losses = vec![(0.0, 0.0); self.doubts.len()];
        for &Duel { a, b, winner } in duels {
            for (own, rival, result) in [(a, b, winner), (b, a, winner.reversed())] {
                let (score, (lost, weights)) = (Score::from(result), &mut losses[own]);
                let weight = (strengths[rival] - strengths[own]).max(LEAD_MIN).powi(2);
                *lost += weight * (1.0 - score.points());
                *weights += weight;
                self.scores[own][rival] += score;
            }
        }
        for (doubt, (lost, weights)) in self.doubts.iter_mut().zip(losses) {
            if weights > 0.0 {
                doubt.bet(0.5, lost / weights, 1);
            }
        }
        self.chats += 1;
    }

    /// Drops those that are surely beaten.
    pub fn end_round(&mut self) {
        // Among equals, all but one must fall for a winner to be named. By Markov's inequality,
        // this keeps the chance of that to 5%.
        let count = self.entered.len() as f64;
        let needed = ONE_SIDED * count / (count - 1.0);
        let stands = |one: &usize| self.doubts[*one].evidence() < needed;
        // They can beat each other in a circle.
        if self.live.iter().any(stands) {
            self.live = self.live.iter().copied().filter(stands).collect();
        }
    }

    /// The live contender that has done best. Among equals it is the baseline, or else the first.
    pub fn leader(&self) -> usize {
        let strengths = self.strengths();
        let rank = |one: usize| (strengths[one], self.baseline == Some(one));
        let better = |best, next| if rank(next) > rank(best) { next } else { best };
        self.live.iter().copied().fold(self.live[0], better)
    }

    /// Those that the leader is not surely ahead of.
    pub fn rivals(&self) -> Vec<usize> {
        let leader = self.leader();
        let is_rival = |&one: &usize| self.is_live(one) || !self.surely_beats(leader, one);
        self.playing().into_iter().filter(|&one| one != leader).filter(is_rival).collect()
    }

    pub fn surely_beats(&self, one: usize, other: usize) -> bool {
        evidence::above(self.scores[one][other], 0.5) >= TWO_SIDED
    }

    pub fn outcome(&self) -> Outcome {
        let (scores, rivals) = (&self.scores[self.leader()], self.rivals());
        let at_the_margin = 1.0 / (1.0 + 10_f64.powf(MARGIN_POINTS / 400.0));
        let is_no_threat = |&it: &usize| evidence::above(scores[it], at_the_margin) >= ONE_SIDED;
        let is_close = |&it: &usize| scores[it].win_ratio() < Some(CLEAR_LEAD);
        if rivals.is_empty() {
            Outcome::Winner
        } else if rivals.iter().all(is_no_threat) && rivals.iter().any(is_close) {
            Outcome::Tie
        } else {
            Outcome::Undecided
        }
    }

    pub fn is_over(&self) -> bool {
        self.outcome() != Outcome::Undecided
    }

    /// Whom its win rate is against: the baseline, or else all the others.
    pub fn opponents(&self, one: usize) -> Vec<usize> {
        let counts = |&other: &usize| other != one && self.baseline.is_none_or(|it| it == other);
        self.entered.iter().copied().filter(counts).collect()
    }

    /// The mean over its opponents, each on the chats that the two both answered. So the rate of one
    /// that was dropped early compares with the rest. `None` before it has met any.
    pub fn win_rate(&self, one: usize) -> Option<WinRate> {
        if self.baseline == Some(one) {
            return (self.chats > 0).then_some(WinRate { rate: 0.5, low: 0.5, high: 0.5 });
        }
        let of_one = self.scores.get(one)?;
        let scores = Vec::from_iter(self.opponents(one).into_iter().map(|other| of_one[other]));
        let rates = Vec::from_iter(scores.iter().filter_map(|score| score.win_ratio()));
        let count = scores.len() as f64;
        // The intervals hold together, and so their mean holds.
        let ends =
            Vec::from_iter(scores.iter().map(|&it| evidence::interval(it, TWO_SIDED * count)));
        let [low, high] = [0, 1].map(|end| ends.iter().map(|it| it[end]).sum::<f64>() / count);
        let rate = rates.iter().sum::<f64>() / rates.len() as f64;
        (!rates.is_empty()).then_some(WinRate { rate, low, high })
    }

    pub fn score(&self, one: usize, against: usize) -> Score {
        self.scores[one][against]
    }

    /// Each one's mean win rate against those that are playing, as if it had also tied a few with each.
    fn strengths(&self) -> Vec<f64> {
        const TIES: f64 = 4.0;
        let playing = self.playing();
        let rate = |score: Score| (score.points() + TIES / 2.0) / (score.battles() as f64 + TIES);
        let mut strengths = vec![0.0; self.scores.len()];
        for &one in &playing {
            let rates = playing.iter().map(|&other| rate(self.scores[one][other]));
            strengths[one] = rates.sum::<f64>() / playing.len() as f64;
        }
        strengths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each chat the first beats the second, and so on.
    fn in_order(mut race: Race, chats: usize) -> Race {
        for chat in 0..chats {
            let duels = race.pairs(chat).into_iter().map(|[a, b]| Duel { a, b, winner: Winner::A });
            race.record(&Vec::from_iter(duels));
        }
        race.end_round();
        race
    }

    #[test]
    fn a_few_chats_name_no_winner_however_they_went() {
        let outcome = |chats| in_order(Race::new(vec![0, 1], None).unwrap(), chats).outcome();
        assert_eq!([7, 8].map(outcome), [Outcome::Undecided, Outcome::Winner]);
    }

    #[test]
    fn a_beaten_baseline_plays_on_and_is_the_measure_of_the_rest() {
        let race = in_order(Race::new(vec![0, 2, 3], Some(3)).unwrap(), 16);
        assert_eq!((race.leader(), race.playing(), race.is_live(3)), (0, vec![0, 3], false));
        assert_eq!([0, 2, 3].map(|one| race.win_rate(one).unwrap().rate), [1.0, 1.0, 0.5]);
        assert_eq!((race.win_rate(1), race.win_rate(4)), (None, None));
    }

    #[test]
    fn replies_that_always_tie_are_too_close_to_call_and_the_baseline_is_kept() {
        let mut race = Race::new(vec![0, 1], Some(1)).unwrap();
        while !race.is_over() {
            race.record(&[Duel { a: 0, b: 1, winner: Winner::Tie }]);
            race.end_round();
        }
        assert_eq!((race.outcome(), race.leader()), (Outcome::Tie, 1));
    }

    #[test]
    fn a_judge_of_pairs_is_asked_a_few_for_each_contender_and_in_time_every_pair() {
        let race = Race::new(Vec::from_iter(0..16), None).unwrap();
        assert!((0..15).all(|chat| race.pairs(chat).len() <= 2 * 16));
        let all = std::collections::BTreeSet::from_iter((0..15).flat_map(|chat| race.pairs(chat)));
        assert_eq!(all.len(), 16 * 15 / 2);
    }
}
