use super::*;

const PER_MINUTE: NonZeroU32 = NonZeroU32::new(2).unwrap();
const NOW: i64 = 1_000_000;

fn vote(battle: &str, second: i64, origin: Origin) -> Vote {
    Vote {
        battle_id: battle.to_owned(),
        played_at: Timestamp::from_second(second).unwrap(),
        models: ["x_v1", "y_v1"].map(|id| id.parse().unwrap()),
        winner: Winner::A,
        origin,
    }
}

fn by(name: &str) -> Origin {
    Origin::Feed(Voter::named(name))
}

fn offer(ledger: &mut Ledger, votes: &[Vote]) -> Vec<Result<(), Refusal>> {
    let verdicts = ledger.sift(votes, PER_MINUTE, Timestamp::from_second(NOW).unwrap());
    for (vote, _) in votes.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()) {
        ledger.count(vote);
    }
    verdicts
}

#[test]
fn a_battle_takes_one_vote_within_a_batch_and_across_batches() {
    let mut ledger = Ledger::default();
    let votes = [vote("1", 0, by("ada")), vote("1", 9, by("bo"))];
    assert_eq!(offer(&mut ledger, &votes), [Ok(()), Err(Refusal::Repeated)]);
    assert_eq!(offer(&mut ledger, &votes), [Err(Refusal::Repeated); 2]);
    assert_eq!(ledger.human.votes(), 1);
}

#[test]
fn a_hasty_voter_waits_for_the_next_minute_and_holds_up_nobody_else() {
    let mut ledger = Ledger::default();
    offer(&mut ledger, &[vote("1", 0, by("ada"))]);
    let votes = [("2", 1, "ada"), ("3", 59, "ada"), ("4", 59, "bo"), ("5", 60, "ada")];
    assert_eq!(
        offer(&mut ledger, &votes.map(|(battle, second, name)| vote(battle, second, by(name)))),
        [Ok(()), Err(Refusal::TooFast(PER_MINUTE)), Ok(()), Ok(())]
    );
}

#[test]
fn each_judge_has_no_limit_and_a_board_of_its_own() {
    let mut ledger = Ledger::default();
    let verdict = |id, judge: &str| vote(id, 0, Origin::Judge(judge.to_owned()));
    offer(&mut ledger, &["1", "2", "3"].map(|id| verdict(id, "critic")));
    offer(&mut ledger, &[Vote { winner: Winner::B, ..verdict("4", "rival") }]);

    let score = |judge: &str| {
        let score = ledger.tally(&Board::Judge(judge.to_owned()))?.score("x_v1");
        Some((score.wins, score.losses))
    };
    assert_eq!(["critic", "rival", "other"].map(score), [Some((3, 0)), Some((0, 1)), None]);
    assert_eq!((ledger.human.votes(), ledger.judges().0["critic"]), (0, 3));
}

#[test]
fn a_battle_from_the_future_is_refused() {
    let votes = [vote("1", NOW + 60, by("ada")), vote("2", NOW + 61, by("ada"))];
    assert_eq!(offer(&mut Ledger::default(), &votes), [Ok(()), Err(Refusal::TooEarly)]);
}

#[test]
fn a_vote_that_has_been_forgotten_still_cannot_count_again() {
    let mut ledger = Ledger::default();
    let numbered = |number: i64| vote(&number.to_string(), number, by(&(number % 64).to_string()));
    (0..Recent::CAPACITY as i64 + 10).for_each(|number| ledger.count(&numbered(number)));
    let fed = &ledger.recent[1];
    assert_eq!(fed.traces().count(), Recent::CAPACITY);
    assert!(Recent::restore(fed.traces().copied(), fed.horizon()) == *fed);

    let own = vote("own", 0, Origin::Voter(Voter::named("ada"), Role::Member));
    assert_eq!(
        offer(&mut ledger, &[numbered(9), numbered(10), own]),
        [Err(Refusal::TooLate), Err(Refusal::Repeated), Ok(())]
    );
}
