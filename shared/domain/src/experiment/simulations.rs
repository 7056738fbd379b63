//! The statistical promises, checked on seeded experiments whose true ratings are known. The judge
//! scores each reply by its contender's rating and Gumbel noise. `--nocapture` prints the figures.

use std::f64::consts::{LN_10, TAU};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Duel, MARGIN_POINTS, Outcome, Race, chats};
use crate::arena::verdict::by_score;

struct Trial {
    race: Race,
    replies: usize,
}

/// `score` is the judge's, for a contender's reply to a chat.
fn run(count: usize, chats: usize, mut score: impl FnMut(usize, usize) -> f64) -> Trial {
    let (mut race, mut replies) = (Race::new(Vec::from_iter(0..count), None).unwrap(), 0);
    while race.chats() < chats && !race.is_over() {
        let playing = race.playing();
        for chat in race.chats()..chats.min(race.chats() + race.round()) {
            let scores = Vec::from_iter(playing.iter().map(|&one| (one, score(one, chat) as f32)));
            let mut duels = Vec::new();
            for (at, &(a, first)) in scores.iter().enumerate() {
                for &(b, second) in &scores[..at] {
                    duels.push(Duel { a, b, winner: by_score([first, second]).unwrap() });
                }
            }
            race.record(&duels);
            replies += playing.len();
        }
        race.end_round();
    }
    Trial { race, replies }
}

fn gumbel(random: &mut ChaCha8Rng) -> f64 {
    -(-random.random::<f64>().ln()).ln() * 400.0 / LN_10
}

fn normal(random: &mut ChaCha8Rng) -> f64 {
    (-2.0 * random.random::<f64>().ln()).sqrt() * (TAU * random.random::<f64>()).cos()
}

fn among(ratings: &[f64], chats: usize, random: &mut ChaCha8Rng) -> Trial {
    run(ratings.len(), chats, |one, _| ratings[one] + gumbel(random))
}

/// The share of seeded runs in which `happens`.
fn share(runs: u32, mut happens: impl FnMut(&mut ChaCha8Rng) -> bool) -> f64 {
    let random = |seed: u32| ChaCha8Rng::seed_from_u64(seed.into());
    (0..runs).filter(|&seed| happens(&mut random(seed))).count() as f64 / f64::from(runs)
}

fn median(mut counts: Vec<usize>) -> usize {
    counts.sort_unstable();
    counts[counts.len() / 2]
}

fn picks_well(ratings: &[f64], race: &Race) -> bool {
    let best = ratings.iter().copied().fold(f64::MIN, f64::max);
    race.outcome() != Outcome::Undecided && best - ratings[race.leader()] <= MARGIN_POINTS
}

#[test]
fn the_pick_of_sixteen_is_within_the_margin_and_takes_at_most_4000_replies() {
    let mut replies = Vec::new();
    let right = share(300, |random| {
        let ratings = [(); 16].map(|()| 60.0 * normal(random));
        let trial = among(&ratings, chats::CHATS_MAX, random);
        replies.push(trial.replies);
        picks_well(&ratings, &trial.race)
    });
    let median = median(replies);
    println!("the pick of 16 was right in {right:.3} of runs, after a median of {median} replies");
    assert!(right >= 0.95 && median <= 4000);
}

#[test]
fn the_pick_holds_when_all_the_others_are_just_beyond_the_margin() {
    let mut ratings = [-MARGIN_POINTS - 1.0; 8];
    ratings[7] = 0.0;
    let right = share(60, |random| picks_well(&ratings, &among(&ratings, 5000, random).race));
    println!("with 7 just beyond the margin, the pick was right in {right:.3} of runs");
    assert!(right >= 0.95);
}

#[test]
fn the_clearer_a_lead_is_the_fewer_chats_it_takes() {
    let needed = [0.75, 0.6, 0.5].map(|rate: f64| {
        let ratings = [400.0 * (rate / (1.0 - rate)).log10(), 0.0];
        let trials = (0..100).map(|seed| {
            among(&ratings, chats::CHATS_MAX, &mut ChaCha8Rng::seed_from_u64(seed)).race.chats()
        });
        let chats = median(trials.collect());
        println!("two of which one wins {rate} took a median of {chats} chats");
        chats
    });
    assert!(needed.is_sorted() && needed[0] <= 64, "{needed:?}");
}

#[test]
fn equals_rarely_have_a_winner() {
    for (count, runs) in [(2, 1000), (3, 200), (16, 20)] {
        let named = share(runs, |random| {
            among(&vec![0.0; count], 1000, random).race.outcome() == Outcome::Winner
        });
        println!("{count} equals had a winner in {named:.3} of runs");
        assert!(named <= 0.05);
    }
}

#[test]
fn a_few_chats_that_come_many_times_make_no_winner_of_whoever_they_suit() {
    const CHATS: usize = 10;
    let named = |rows| {
        share(200, |random| {
            let suits = [(); 2].map(|()| [(); CHATS].map(|()| 200.0 * normal(random)));
            let score = |one: usize, row: usize| suits[one][row % CHATS] + gumbel(random);
            run(2, rows, score).race.outcome() == Outcome::Winner
        })
    };
    let file = Vec::from_iter((0..1000).map(|row| chats::numbered(row % CHATS)));
    let [as_written, as_played] = [file.len(), chats::distinct(file).len()].map(named);
    println!("10 chats gave a winner in {as_played:.3} of runs, and {as_written:.3} if repeated");
    assert!(as_played <= 0.05 && as_written > 0.3);
}

#[test]
fn an_interval_holds_the_true_rate_though_the_run_stops_when_it_likes() {
    for ratings in [&[40.0, 0.0][..], &[80.0, 40.0, 0.0]] {
        let chances =
            ratings[1..].iter().map(|it| 1.0 / (1.0 + 10_f64.powf((it - ratings[0]) / 400.0)));
        let truth = crate::replies::mean(chances).unwrap();
        let held = share(300, |random| {
            let found = among(ratings, 1000, random).race.win_rate(0).unwrap();
            (found.low..=found.high).contains(&truth)
        });
        println!("among {}, the interval held in {held:.3} of runs", ratings.len());
        assert!(held >= 0.95);
    }
}
