//! The statistical promises, checked on seeded arenas whose true ratings are known. The real
//! matchmaker picks the battles. `--nocapture` prints the figures.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Anchor, Board, Ratings, Tally, Winner,
    champion::{self, Decision},
    matchmaking,
    retirement::{self, Contender},
};

const NAMES: [&str; 6] = ["subject_v1", "b_v1", "c_v1", "d_v1", "e_v1", "f_v1"];
const EVEN: [f64; 3] = [0.0; 3];
const SPREAD: [f64; 3] = [-90.0, 30.0, 60.0];

struct Arena {
    truth: Vec<f64>,
    /// Those that have not been retired.
    live: Vec<usize>,
    /// The share of ties between equals.
    ties: f64,
    random: ChaCha8Rng,
    ratings: Ratings,
}

impl Arena {
    fn new(truth: &[f64], ties: f64, seed: u64) -> Self {
        let ratings = Ratings::fit(Tally::default(), &Anchor::Field);
        Self {
            truth: truth.to_vec(),
            live: Vec::from_iter(0..truth.len()),
            ties,
            random: ChaCha8Rng::seed_from_u64(seed),
            ratings,
        }
    }

    /// Plays `count` battles, spread over a few picks of the matchmaker, and fits again.
    fn play(&mut self, count: u64) {
        let picks = count.min(8);
        let names = Vec::from_iter(self.live.iter().map(|&model| NAMES[model]));
        let mut tally = Tally::clone(self.ratings.tally());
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
                tally.add(NAMES[a], NAMES[b], winner.into());
            }
        }
        self.ratings = Ratings::fit(tally, &Anchor::Field);
    }

    /// The subject's battles when it is retired. The rule runs whenever the votes have grown by 4%.
    ///
    /// Unequal others are pinned: once the worst had gone, the subject would truly be behind.
    fn retires_subject_within(mut self, battles_max: u64) -> Option<u64> {
        let is_even = self.truth[1..] == EVEN;
        while self.ratings.tally().score(NAMES[0]).battles() < battles_max {
            self.play(self.ratings.tally().votes().max(400) / 25);
            let contender = |&model: &usize| Contender {
                name: NAMES[model],
                is_pinned: model > 0 && !is_even,
                battles_heard: 0,
            };
            let live = Vec::from_iter(self.live.iter().map(contender));
            match retirement::next(&live, &self.ratings, &Board::Human, 2) {
                Some((name, why)) if name == NAMES[0] => return Some(why.battles),
                Some((name, _)) => self.live.retain(|&model| NAMES[model] != name),
                None => {}
            }
        }
        None
    }

    /// The heir's battles when the subject loses the title. It is reviewed after each of the first
    /// 300 further votes, and then whenever they have grown by 4%.
    fn takes_title_from_subject_within(mut self, votes_max: u64) -> Option<u64> {
        let contenders = Vec::from_iter(self.live.iter().map(|&at| NAMES[at].parse().unwrap()));
        let mut votes = 0;
        while votes < votes_max {
            let before = self.ratings.tally().votes();
            self.play(if votes < 300 { 1 } else { votes / 25 });
            votes += self.ratings.tally().votes() - before;
            match champion::decide(
                contenders.first(),
                &contenders,
                &[(Board::Human, &self.ratings)],
            ) {
                Decision::Keep => {}
                Decision::Crown(_, why) => return Some(why.battles),
                other => panic!("{other:?}"),
            }
        }
        None
    }
}

/// Runs in which newcomers, each so many points better, join a champion that is rated 1103 ± 7.
fn challenges(newcomers: &[f64], ties: f64, runs: u64, votes_max: u64) -> Vec<Option<u64>> {
    let run = |seed| {
        let mut arena = Arena::new(&[&[0.0, -206.0], newcomers].concat(), ties, seed);
        arena.ratings = Ratings::fit(Tally::of(&[(NAMES[0], NAMES[1], 2528, 772)]), &Anchor::Field);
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

fn retirements(subject: f64, field: &[f64], ties: f64, runs: u64) -> Vec<Option<u64>> {
    let truth = [&[subject], field].concat();
    (0..runs).map(|seed| Arena::new(&truth, ties, seed).retires_subject_within(5000)).collect()
}

fn assert_seldom_retired(field: &[f64], ties: f64) {
    const RUNS: u64 = 300;
    let retired = retirements(0.0, field, ties, RUNS).iter().flatten().count() as u64;
    println!("as good as {field:?}, ties {ties}: retired in {retired} of {RUNS} runs");
    assert!(retired * 20 <= RUNS, "{retired} of {RUNS}");
}

#[test]
fn a_model_as_good_as_an_even_field_is_retired_in_at_most_one_run_in_twenty() {
    assert_seldom_retired(&EVEN, 0.0);
}

#[test]
fn a_model_at_the_mean_of_a_spread_field_with_ties_is_retired_as_seldom() {
    assert_seldom_retired(&SPREAD, 0.3);
}

#[test]
fn a_model_fifty_points_worse_is_retired_in_a_median_of_at_most_a_thousand_battles() {
    for (field, ties) in [(EVEN, 0.0), (SPREAD, 0.0), (SPREAD, 0.3)] {
        let runs = retirements(-50.0, &field, ties, 101);
        let mut battles: Vec<u64> = runs.iter().map(|run| run.unwrap_or(u64::MAX)).collect();
        battles.sort_unstable();
        println!("50 below {field:?}, ties {ties}: retired after a median of {}", battles[50]);
        assert!(battles[50] <= 1000 && battles[100] < u64::MAX, "{battles:?}");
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
            let rated = NAMES.map(|name| arena.ratings.of(name).unwrap());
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
