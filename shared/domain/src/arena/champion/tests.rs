use super::*;
use crate::arena::Tally;

type Results<'a> = &'a [(&'a str, &'a str, u64, u64)];

const A: &str = "a_v1";
const B: &str = "b_v1";
const C: &str = "c_v1";
const GONE: &str = "gone_v1";

fn decision(holder: Option<&str>, human: Results, judged: Results) -> Decision {
    decision_by(holder, Poll::of(Board::Human, Tally::of(human)), judged)
}

fn decision_by(holder: Option<&str>, human: Poll, judged: Results) -> Decision {
    let polls = [human, Poll::of(Board::Judge("critic".to_owned()), Tally::of(judged))];
    let holder = holder.map(|holder| holder.parse().unwrap());
    decide(holder.as_ref(), &[A, B, C].map(|id| id.parse().unwrap()), &polls)
}

fn outcome(holder: Option<&str>, human: Results, judged: Results) -> String {
    in_words(decision(holder, human, judged))
}

fn in_words(decision: Decision) -> String {
    match decision {
        Decision::Keep => "kept".to_owned(),
        Decision::Crown(heir, why) => format!("{heir} by {}", why.board.kind()),
        Decision::StandIn { model, awaited } => format!("{model} for {awaited}"),
        Decision::Vacant => "vacant".to_owned(),
    }
}

#[test]
fn nobody_is_crowned_before_thirty_battles_on_one_board() {
    assert_eq!(outcome(None, &[(A, B, 29, 0)], &[(A, B, 29, 0)]), "vacant");
    assert_eq!(outcome(None, &[(A, B, 14, 16)], &[]), "b_v1 by human");
}

#[test]
fn the_judge_decides_until_a_contender_has_thirty_of_peoples_votes() {
    let judged = [(A, B, 900, 100)];
    assert_eq!(outcome(None, &[(A, B, 0, 29)], &judged), "a_v1 by judged");
    assert_eq!(outcome(None, &[(GONE, "past_v1", 90, 90)], &judged), "a_v1 by judged");
    assert_eq!(outcome(Some(A), &[(A, B, 0, 29)], &judged), "kept");
    assert_eq!(outcome(Some(A), &[(A, B, 0, 30)], &judged), "b_v1 by human");
    assert_eq!(outcome(Some(B), &[(A, B, 12, 18)], &judged), "kept");
}

#[test]
fn a_holder_whom_people_have_barely_tried_gives_way_only_to_their_leader() {
    assert_eq!(outcome(Some(A), &[(B, C, 18, 12)], &[]), "b_v1 by human");
    assert_eq!(outcome(Some(A), &[(A, C, 12, 3), (B, C, 8, 7)], &[]), "kept");
}

#[test]
fn a_challenger_must_be_surely_better_and_not_merely_ahead() {
    let after = |wins, losses| outcome(Some(A), &[(B, A, wins, losses)], &[]);
    assert_eq!([after(20, 10), after(530, 470)], ["kept"; 2]);
    assert_eq!([after(25, 5), after(30, 0), after(570, 430)], ["b_v1 by human"; 3]);
}

#[test]
fn a_crowning_carries_its_numbers_and_more_rivals_need_more_evidence() {
    let Decision::Crown(_, why) = decision(Some(A), &[(B, A, 70, 30), (C, A, 50, 50)], &[]) else {
        panic!("the title did not pass");
    };
    let words = why.to_string();
    assert!(words.starts_with("it was surely better than a_v1 after 100 human votes"), "{words}");
    assert!(words.ends_with("where 40 is needed"), "{words}");
}

#[test]
fn an_unbeaten_newcomer_takes_nothing_before_its_thirtieth_battle() {
    let after = |wins| outcome(Some(A), &[(A, B, 2530, 770), (C, A, wins, 0)], &[]);
    assert_eq!([1, 29, 30].map(after), ["kept", "kept", "c_v1 by human"]);
}

#[test]
fn a_vacant_title_goes_to_a_long_record_and_not_to_a_lucky_start() {
    for (wins, losses) in [(1, 0), (17, 13)] {
        let results = [(A, B, 2530, 770), (C, A, wins, losses)];
        assert_eq!(outcome(None, &results, &[]), "a_v1 by human");
    }
}

#[test]
fn having_the_battles_first_does_not_win_the_title() {
    assert_eq!(outcome(None, &[(A, C, 13, 2), (B, C, 9, 6)], &[]), "vacant");
    assert_eq!(outcome(None, &[(A, B, 2530, 770), (C, A, 25, 0)], &[]), "a_v1 for c_v1");
}

#[test]
fn a_holder_that_is_away_has_a_stand_in_and_one_without_rivals_stays() {
    assert_eq!(outcome(Some(GONE), &[(GONE, A, 90, 10)], &[]), "a_v1 for gone_v1");
    assert_eq!(outcome(Some(GONE), &[(GONE, A, 9, 1)], &[]), "vacant");
    assert_eq!(outcome(Some(A), &[], &[]), "kept");
}

#[test]
fn a_model_that_no_battles_link_to_the_holder_cannot_challenge_it() {
    assert_eq!(outcome(Some(A), &[(A, GONE, 50, 50), (B, C, 900, 100)], &[]), "kept");
}

#[test]
fn one_voter_can_neither_give_the_title_nor_take_it_nor_silence_the_judge() {
    let (honest, hostile): (Results, Results) = (&[(A, B, 40, 20)], &[(B, A, 5000, 0)]);
    let after = |holder, voters: &[Results], judged| {
        in_words(decision_by(holder, Poll::of_voters(voters), judged))
    };
    assert_eq!(after(None, &[hostile], &[]), "vacant");
    assert_eq!(after(None, &[hostile], honest), "a_v1 by judged");
    assert_eq!(after(Some(A), &[hostile], honest), "kept");
    assert_eq!(after(Some(A), &[honest, honest, hostile], &[]), "kept");
    for holder in [None, Some(GONE)] {
        assert_eq!(after(holder, &[honest, honest, hostile], &[]), "vacant");
    }
    assert_eq!(after(None, &[honest, honest], &[]), "a_v1 by human");
    assert_eq!(after(Some(A), &[honest, hostile, hostile], &[]), "b_v1 by human");

    // The hostile voter keeps the others one battle short, so that B alone has enough.
    let short: [Results; 3] = [&[(A, B, 8, 0)], &[(C, B, 7, 0)], &[(B, A, 21, 0), (B, C, 22, 0)]];
    assert_eq!([after(None, &short, &[]), after(Some(A), &short, &[])], ["vacant", "kept"]);
}
