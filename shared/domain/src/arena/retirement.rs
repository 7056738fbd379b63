//! When a model is surely worse than the best, by [a test](evidence) that may be run after every vote.
//!
//! The best live model is the reference because retiring others leaves it where it is. The mean of
//! the field would rise with each retirement, until hardly anybody was left.

use std::fmt;

use super::{Board, Poll, Ratings, evidence};

/// With fewer, a model is not tested.
pub const BATTLES_NEEDED: u64 = 100;
/// Beyond the margin.
const TYPICAL_GAP_POINTS: f64 = 75.0;

/// The operator's part of the rule.
#[derive(Debug, Clone, Copy)]
pub struct Rule {
    /// A model that may be within so many points of the best stays.
    pub margin: f64,
    /// So many always stay.
    pub live_min: usize,
}

/// A model that is in battles now.
#[derive(Debug, Clone, Copy)]
pub struct Contender<'a> {
    pub name: &'a str,
    pub is_pinned: bool,
    /// Its battles when it was last retired, or 0. One that was brought back gets a new hearing.
    pub battles_heard: u64,
}

/// The numbers on which a model was retired.
#[derive(Debug, Clone, PartialEq)]
pub struct Retirement {
    pub board: Board,
    pub battles: u64,
    pub rating: f64,
    /// The contender that it is surely worse than, and by how many points at least.
    pub rival: Option<(String, f64)>,
    /// That of the rival, or without one the mean of the other contenders.
    pub field_rating: f64,
    pub field_size: u32,
    pub evidence: f64,
    pub evidence_needed: f64,
    /// In words, as it stood at the time.
    pub rule: String,
}

impl Retirement {
    /// How many of the model's battles on `board` had been heard. One that names no judge may have
    /// been of any.
    pub fn battles_heard(&self, board: &Board) -> u64 {
        let is_of_any_judge = self.board.kind() == board.kind() && self.board.judge().is_none();
        if self.board == *board || is_of_any_judge { self.battles } else { 0 }
    }
}

impl fmt::Display for Retirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { board, battles, rating, field_rating, evidence, evidence_needed, .. } = self;
        let against = match &self.rival {
            Some((rival, margin)) => {
                format!("{rival}'s {field_rating:.0}, and so surely over {margin} points behind,")
            }
            None => format!("the field's {field_rating:.0}"),
        };
        write!(
            f,
            "rated {rating:.0} against {against} after {}, with {}",
            board.describe_votes(*battles),
            evidence::in_words(*evidence, *evidence_needed)
        )
    }
}

/// The worst contender that is to be retired, if the field can spare one. The next needs another call.
pub fn next<'a>(
    contenders: &[Contender<'a>],
    poll: &Poll,
    rule: Rule,
) -> Option<(&'a str, Retirement)> {
    if contenders.len() <= rule.live_min {
        return None;
    }
    let worst_first = poll.ratings.ranking().into_iter().rev();
    worst_first
        .filter_map(|name| contenders.iter().find(|contender| contender.name == name))
        .filter(|contender| !contender.is_pinned)
        .find_map(|one| Some((one.name, test(one, contenders, poll, rule.margin)?)))
}

fn test(contender: &Contender, all: &[Contender], poll: &Poll, margin: f64) -> Option<Retirement> {
    let (name, ratings) = (contender.name, &*poll.ratings);
    let battles = ratings.tally().score(name).battles();
    if battles < contender.battles_heard + BATTLES_NEEDED {
        return None;
    }
    let others = all.iter().map(|other| other.name).filter(|&other| other != name);
    let rivals = Vec::from_iter(others.filter(|other| ratings.lead(other, name).is_some()));
    let evidence_of = |ratings: &Ratings, rival| {
        ratings
            .shortfall(name, rival, margin)
            .map_or(0.0, |it| evidence::of(it, TYPICAL_GAP_POINTS))
    };
    // Any of them might be the best, and each is another chance to be unlucky.
    let evidence_needed = evidence::NEEDED * rivals.len() as f64;
    let mut cases =
        Vec::from_iter(rivals.iter().map(|&rival| (rival, evidence_of(ratings, rival))));
    cases.retain(|&(_, evidence)| evidence >= evidence_needed);
    cases.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let (rival, evidence) = cases.into_iter().find(|&(rival, _)| {
        poll.upholds(name, |ratings| evidence_of(ratings, rival) >= evidence_needed)
    })?;
    Some(Retirement {
        board: poll.board.clone(),
        battles,
        rating: ratings.of(name)?.rating,
        rival: Some((rival.to_owned(), margin)),
        field_rating: ratings.of(rival)?.rating,
        field_size: rivals.len() as u32,
        evidence,
        evidence_needed,
        rule: format!(
            "A model with {BATTLES_NEEDED} battles is retired when a mixture likelihood ratio \
             (normal, {TYPICAL_GAP_POINTS} points wide) for its being over {margin} points behind \
             another live model reaches {} times their number, also without any one voter",
            evidence::NEEDED
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::{Score, Tally};

    const RULE: Rule = Rule { margin: 25.0, live_min: 2 };

    const ONE_WEAK: [(&str, &str, u64, u64); 3] =
        [("a", "b", 500, 500), ("a", "weak", 600, 400), ("b", "weak", 600, 400)];

    fn live(name: &str) -> Contender<'_> {
        Contender { name, is_pinned: false, battles_heard: 0 }
    }

    fn retired<'a>(
        results: &[(&str, &str, u64, u64)],
        contenders: &[Contender<'a>],
        live_min: usize,
    ) -> Option<(&'a str, Retirement)> {
        next(contenders, &Poll::of(Board::Human, Tally::of(results)), Rule { live_min, ..RULE })
    }

    #[test]
    fn a_retirement_carries_its_numbers() {
        let (name, why) = retired(&ONE_WEAK, &["a", "b", "weak"].map(live), 2).unwrap();
        assert_eq!((name, why.battles, why.field_size), ("weak", 2000, 2));
        assert!((why.field_rating - why.rating - 400.0 * 1.5_f64.log10()).abs() < 0.1, "{why}");
    }

    #[test]
    fn a_flood_of_ties_between_others_makes_no_model_surely_worse() {
        let mut tally = Tally::of(&[("a", "it", 565, 435), ("b", "it", 565, 435)]);
        let width = |ratings: &Ratings| ratings.of("it").map(|it| it.high - it.low).unwrap();
        let anchor = "a".parse().unwrap();
        tally.add("a", "b", Score { wins: 5000, losses: 5000, ties: 0 });
        let decisive = Ratings::fit(tally.clone(), &anchor);
        tally.add("a", "b", Score { wins: 0, losses: 0, ties: 100_000 });
        let flooded = Ratings::fit(tally.clone(), &anchor);
        assert!(width(&flooded) > 0.95 * width(&decisive));
        assert_eq!(next(&["a", "b", "it"].map(live), &Poll::of(Board::Human, tally), RULE), None);
    }

    #[test]
    fn a_pinned_model_and_the_last_few_are_spared() {
        let pinned = Contender { is_pinned: true, ..live("weak") };
        assert_eq!(retired(&ONE_WEAK, &[live("a"), live("b"), pinned], 2), None);
        assert_eq!(retired(&ONE_WEAK, &["a", "b", "weak"].map(live), 3), None);
    }

    #[test]
    fn a_model_that_was_brought_back_gets_a_new_hearing() {
        let after = |battles_heard| {
            let weak = Contender { battles_heard, ..live("weak") };
            retired(&ONE_WEAK, &[live("a"), live("b"), weak], 2).is_some()
        };
        assert_eq!([1901, 1900].map(after), [false, true]);
    }

    #[test]
    fn a_hearing_before_one_judge_is_none_before_another() {
        let (_, why) = retired(&ONE_WEAK, &["a", "b", "weak"].map(live), 2).unwrap();
        let judge = |name: &str| Board::Judge(name.to_owned());
        let heard = |board| {
            let why = Retirement { board, ..why.clone() };
            [Board::Human, judge("critic"), judge("rival")].map(|board| why.battles_heard(&board))
        };
        assert_eq!(heard(Board::Human), [2000, 0, 0]);
        assert_eq!(heard(judge("critic")), [0, 2000, 0]);
        assert_eq!(heard(judge("")), [0, 2000, 2000]);
    }

    #[test]
    fn the_model_that_chaiverse_removed_while_it_was_winning_stays() {
        let verdict = retired(&[("it", "rest", 17_374, 16_316)], &["it", "rest"].map(live), 1);
        assert_eq!(verdict, None);
    }

    #[test]
    fn a_gap_that_is_sure_but_within_the_margin_retires_nobody() {
        let after =
            |wins| retired(&[("a", "b", wins, 500_000)], &["a", "b"].map(live), 1).is_some();
        // These are 24 and 28 points.
        assert_eq!([574_000, 587_000].map(after), [false, true]);
    }

    #[test]
    fn one_voter_retires_nobody_but_two_who_agree_do() {
        let honest = [("a", "b", 70, 70), ("a", "c", 65, 65), ("b", "c", 65, 65)];
        let hostile = [("b", "a", 2500, 0), ("c", "a", 2500, 0)];
        let goes = |voters: &[&[_]]| {
            next(&["a", "b", "c"].map(live), &Poll::of_voters(voters), RULE).map(|(name, _)| name)
        };
        assert_eq!([goes(&[&hostile]), goes(&[&honest, &hostile])], [None, None]);
        assert_eq!(goes(&[&honest, &hostile, &hostile]), Some("a"));
    }

    #[test]
    fn a_winless_model_goes_at_its_first_hearing_even_beside_another() {
        let contenders = ["a", "b", "x", "y"].map(live);
        let after = |losses| {
            let results =
                [("a", "b", 90, 90), ("x", "y", 29, 31), ("x", "a", 0, losses), ("y", "b", 0, 40)];
            retired(&results, &contenders, 2).map(|(name, _)| name)
        };
        assert_eq!([after(39), after(40)], [Some("y"), Some("x")]);
    }

    #[test]
    fn losses_to_models_that_have_left_or_in_another_group_retire_nobody() {
        let results = [("a", "gone", 100, 900), ("b", "gone", 100, 900), ("c", "d", 500, 500)];
        assert_eq!(retired(&results, &["a", "b", "c", "d"].map(live), 1), None);
    }
}
