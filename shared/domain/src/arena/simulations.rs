//! The statistical promises, checked on seeded arenas whose true ratings are known. The real
//! matchmaker picks the battles. `--nocapture` prints the figures.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Anchor, Board, Poll, Ratings, Tally, Winner,
    champion::{self, Decision},
    ledger::{Blocs, Role, Voter},
    matchmaking,
    retirement::{self, Contender, Retirement, Rule},
};

const NAMES: [&str; 10] =
    ["subject_v1", "b_v1", "c_v1", "d_v1", "e_v1", "f_v1", "g_v1", "h_v1", "i_v1", "j_v1"];
const RULE: Rule = Rule { margin: 25.0, live_min: 2 };

struct Arena {
    truth: Vec<f64>,
    /// Those that have not been retired.
    live: Vec<usize>,
    /// The share of ties between equals.
    ties: f64,
    random: ChaCha8Rng,
    ratings: Arc<Ratings>,
    /// Each honest vote is by a voter of its own.
    blocs: Blocs,
}

impl Arena {
    fn new(truth: &[f64], ties: f64, seed: u64) -> Self {
        Self {
            truth: truth.to_vec(),
            live: Vec::from_iter(0..truth.len()),
            ties,
            random: ChaCha8Rng::seed_from_u64(seed),
            ratings: Ratings::fit(Tally::default(), &Anchor::Field).into(),
            blocs: Blocs::default(),
        }
    }

    /// Plays `count` battles, spread over a few picks of the matchmaker, and fits again.
    fn play(&mut self, count: u64) {
        let picks = count.min(2 * self.live.len().max(4) as u64);
        let names = Vec::from_iter(self.live.iter().map(|&model| NAMES[model]));
        let mut votes = Vec::new();
        for _ in 0..picks {
            let [a, b] = matchmaking::pick(&names, &self.ratings, self.random.random())
                .unwrap()
                .map(|at| self.live[at]);
            let mean = 1.0 / (1.0 + 10_f64.powf((self.truth[b] - self.truth[a]) / 400.0));
            let tie = self.ties * 4.0 * mean * (1.0 - mean);
            for _ in 0..count.div_ceil(picks) {
                let winner = match self.random.random::<f64>() {
                    draw if draw < tie => Winner::Tie,
                    draw if draw < mean + tie / 2.0 => Winner::A,
                    _ => Winner::B,
                };
                votes.push((
                    Voter(self.ratings.tally().votes() + votes.len() as u64),
                    [a, b],
                    winner,
                ));
            }
        }
        self.count(votes);
    }

    fn count(&mut self, votes: impl IntoIterator<Item = (Voter, [usize; 2], Winner)>) {
        let mut tally = Tally::clone(self.ratings.tally());
        for (voter, [a, b], winner) in votes {
            tally.add(NAMES[a], NAMES[b], winner.into());
            self.blocs.tally_of(voter, Role::Member).add(&tally, NAMES[a], NAMES[b], winner);
        }
        self.ratings = Ratings::fit(tally, &Anchor::Field).into();
    }

    fn poll(&self) -> Poll {
        let (ratings, blocs) = (Arc::clone(&self.ratings), self.blocs.dispensable());
        Poll { board: Board::Human, ratings, blocs }
    }

    fn retire_one(&mut self) -> Option<(&'static str, Retirement)> {
        let contender =
            |&model: &usize| Contender { name: NAMES[model], is_pinned: false, battles_heard: 0 };
        let live = Vec::from_iter(self.live.iter().map(contender));
        let (name, why) = retirement::next(&live, &self.poll(), RULE)?;
        self.live.retain(|&model| NAMES[model] != name);
        Some((name, why))
    }

    /// Plays until the votes have grown by 4%, and then applies the rule.
    fn round(&mut self) -> Vec<(&'static str, Retirement)> {
        self.play(self.ratings.tally().votes().max(400) / 25);
        std::iter::from_fn(|| self.retire_one()).collect()
    }

    /// The subject's battles when it is retired.
    fn retires_subject_within(mut self, battles_max: u64) -> Option<u64> {
        while self.ratings.tally().score(NAMES[0]).battles() < battles_max {
            if let Some((_, why)) = self.round().into_iter().find(|(name, _)| *name == NAMES[0]) {
                return Some(why.battles);
            }
        }
        None
    }

    /// The heir's battles when the subject loses the title. It is reviewed after each of the first
    /// 300 further votes, and then whenever they have grown by 4%.
    fn takes_title_from_subject_within(mut self, votes_max: u64) -> Option<u64> {
        let mut votes = 0;
        while votes < votes_max {
            let before = self.ratings.tally().votes();
            self.play(if votes < 300 { 1 } else { votes / 25 });
            votes += self.ratings.tally().votes() - before;
            match self.review_title() {
                Decision::Keep => {}
                Decision::Crown(_, why) => return Some(why.battles),
                other => panic!("{other:?}"),
            }
        }
        None
    }

    /// With the subject as its holder.
    fn review_title(&self) -> Decision {
        let contenders = Vec::from_iter(self.live.iter().map(|&at| NAMES[at].parse().unwrap()));
        champion::decide(contenders.first(), &contenders, &[self.poll()])
    }
}

/// Runs in which newcomers, each so many points better, join a champion that is rated 1103 ± 7.
fn challenges(newcomers: &[f64], ties: f64, runs: u64, votes_max: u64) -> Vec<Option<u64>> {
    let run = |seed| {
        let mut arena = Arena::new(&[&[0.0, -206.0], newcomers].concat(), ties, seed);
        let winner = |vote| if vote < 2528 { Winner::A } else { Winner::B };
        arena.count((0..3300).map(|vote| (Voter(vote), [0, 1], winner(vote))));
        let held = arena.ratings.of(NAMES[0]).unwrap();
        assert_eq!([held.rating, held.high - held.rating].map(f64::round), [1103.0, 7.0]);
        arena.takes_title_from_subject_within(votes_max)
    };
    (0..runs).map(run).collect()
}

#[test]
fn newcomers_that_are_two_hundred_points_worse_never_take_the_title() {
    assert_eq!(challenges(&[-200.0; 4], 0.0, 100, 2000), [None; 100]);
}

#[test]
fn equals_take_the_title_in_at_most_one_run_in_twenty_however_many_they_are() {
    const RUNS: u64 = 200;
    for (equals, ties) in [(&[0.0][..], 0.0), (&[0.0], 0.3), (&[0.0; 4], 0.0)] {
        let taken = challenges(equals, ties, RUNS, 10_000).iter().flatten().count() as u64;
        println!("{} equals, ties {ties}: took the title in {taken} of {RUNS} runs", equals.len());
        assert!(taken * 20 <= RUNS, "{taken} of {RUNS}");
    }
}

#[test]
fn a_better_model_takes_the_title_and_the_sooner_the_better_it_is() {
    for (lead, median_max) in [(50.0, 1000), (100.0, 250), (200.0, 60)] {
        let runs = challenges(&[lead], 0.0, 101, 10_000);
        let mut battles: Vec<u64> = runs.iter().map(|run| run.unwrap_or(u64::MAX)).collect();
        battles.sort_unstable();
        println!("{lead} points better: took the title after a median of {}", battles[50]);
        assert!(battles[50] <= median_max && battles[100] < u64::MAX, "{battles:?}");
    }
}

#[test]
fn of_ten_models_five_points_apart_the_best_five_survive_fifty_thousand_votes() {
    const RUNS: u64 = 100;
    let truth = Vec::from_iter((0..10).map(|place| -5.0 * f64::from(place)));
    let survivors = Vec::from_iter((0..RUNS).map(|seed| {
        let mut arena = Arena::new(&truth, 0.0, seed);
        while arena.ratings.tally().votes() < 50_000 {
            arena.round();
        }
        arena.live
    }));
    let whole = survivors.iter().filter(|live| live.starts_with(&[0, 1, 2, 3, 4])).count() as u64;
    let fewest = survivors.iter().map(Vec::len).min().unwrap();
    println!("the best five survived in {whole} of {RUNS} runs, and at least {fewest} were left");
    assert!(whole * 20 >= RUNS * 19, "{whole} of {RUNS}");
}

fn retirements(subject: f64, field: &[f64], ties: f64, runs: u64) -> Vec<Option<u64>> {
    let truth = [&[subject], field].concat();
    (0..runs).map(|seed| Arena::new(&truth, ties, seed).retires_subject_within(5000)).collect()
}

#[test]
fn a_model_that_is_just_at_the_margin_is_retired_in_at_most_one_run_in_twenty() {
    const RUNS: u64 = 200;
    for (field, ties) in [([0.0; 3], 0.0), ([0.0, -30.0, -150.0], 0.3)] {
        let retired = retirements(-RULE.margin, &field, ties, RUNS).iter().flatten().count() as u64;
        println!("25 below {field:?}, ties {ties}: retired in {retired} of {RUNS} runs");
        assert!(retired * 20 <= RUNS, "{retired} of {RUNS}");
    }
}

#[test]
fn a_model_a_hundred_points_worse_is_retired_in_a_median_of_at_most_five_hundred_battles() {
    for (field, ties) in [(&[0.0; 3][..], 0.0), (&[0.0; 3], 0.3), (&[0.0; 9], 0.0)] {
        let runs = retirements(-100.0, field, ties, 101);
        let mut battles: Vec<u64> = runs.iter().map(|run| run.unwrap_or(u64::MAX)).collect();
        battles.sort_unstable();
        println!("100 below {field:?}, ties {ties}: retired after a median of {}", battles[50]);
        assert!(battles[50] <= 500 && battles[100] < u64::MAX, "{battles:?}");
    }
}

#[test]
fn one_voter_with_five_thousand_hostile_votes_retires_nothing_and_takes_no_title() {
    for seed in 0..20 {
        let mut arena = Arena::new(&[20.0, 10.0, 0.0, 0.0], 0.0, seed);
        (0..10).for_each(|_| arena.play(40));
        for _ in 0..50 {
            arena.count((0..100).map(|vote| (Voter(u64::MAX), [0, 1 + vote % 3], Winner::B)));
            assert_eq!((arena.retire_one(), arena.review_title()), (None, Decision::Keep));
        }
        assert_eq!(arena.ratings.ranking().last(), Some(&NAMES[0]));
    }
}

#[test]
fn the_intervals_cover_the_truth_93_to_97_times_in_a_hundred() {
    const TRUTH: [f64; 6] = [-150.0, -60.0, -10.0, 0.0, 70.0, 150.0];
    const RUNS: u64 = 400;
    for (votes, ties) in [(320, 0.0), (320, 0.4), (3200, 0.0), (3200, 0.4)] {
        let mut covered = 0;
        for seed in 0..RUNS {
            let mut arena = Arena::new(&TRUTH, ties, seed);
            (0..10).for_each(|_| arena.play(votes / 10));
            let rated: [_; 6] = std::array::from_fn(|at| arena.ratings.of(NAMES[at]).unwrap());
            let weights = rated.map(|one| {
                one.score.points() * one.score.reversed().points() / one.score.battles() as f64
            });
            let weighted: f64 = weights.iter().zip(TRUTH).map(|(w, truth)| w * truth).sum();
            let level = 1000.0 - weighted / weights.iter().sum::<f64>();
            covered += (rated.iter().zip(TRUTH))
                .filter(|(one, truth)| (one.low..=one.high).contains(&(level + truth)))
                .count();
        }
        let share = covered as f64 / (RUNS as f64 * TRUTH.len() as f64);
        println!("{votes} votes, ties {ties}: {:.1}% covered", 100.0 * share);
        assert!((0.93..=0.97).contains(&share), "{share}");
    }
}

/// In how many of 200 runs the README's sixty judged battles among three models leave no champion.
fn vacancies(pick: fn(&[&str], &Ratings, f64) -> Option<[usize; 2]>) -> usize {
    let (truth, names) = ([120.0, 0.0, 0.0], &NAMES[..3]);
    let contenders = Vec::from_iter(names.iter().map(|name| name.parse().unwrap()));
    let is_vacant = |&seed: &u64| {
        let mut arena = Arena::new(&truth, 0.0, seed);
        for _ in 0..60 {
            let [a, b] = pick(names, &arena.ratings, arena.random.random()).unwrap();
            let chance = 1.0 / (1.0 + 10_f64.powf((truth[b] - truth[a]) / 400.0));
            let winner = if arena.random.random_bool(chance) { Winner::A } else { Winner::B };
            arena.count([(Voter(0), [a, b], winner)]);
        }
        let board = Board::Judge("judge".to_owned());
        let poll = Poll { board, ratings: arena.ratings, blocs: Vec::new() };
        champion::decide(None, &contenders, &[poll]) == Decision::Vacant
    };
    (0..200).filter(is_vacant).count()
}

#[test]
fn sixty_judged_battles_among_three_models_always_give_a_champion() {
    let without_the_rule = vacancies(matchmaking::pick);
    println!("{without_the_rule} of 200 runs have no champion if battles are picked as for people");
    assert!(without_the_rule > 0);
    assert_eq!(vacancies(matchmaking::pick_for_a_judge), 0);
}
