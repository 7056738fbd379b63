use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::arena::Winner;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn fit(results: &[(&str, &str, u64, u64)]) -> Ratings {
    Ratings::fit(Tally::of(results), &Anchor::Field)
}

fn margin(ratings: &Ratings, model: &str) -> f64 {
    ratings.of(model).map(|one| one.high - one.rating).unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not {expected} ± {tolerance}");
}

#[test]
fn odds_of_ten_to_one_are_400_points_with_the_binomial_interval() {
    let ratings = Ratings::fit(Tally::of(&[("a", "b", 10_000, 1000)]), &"b=1114".parse().unwrap());
    let (a, b) = (ratings.of("a").unwrap(), ratings.of("b").unwrap());
    assert_near(a.rating, 1514.0, 0.05);
    let of_log_odds = (1.0 / 10_000.0 + 1.0 / 1000.0_f64).sqrt();
    assert_near(a.high - a.rating, 1.96 * of_log_odds * 400.0 / LN_10, 0.01);
    assert_near(b.low, 1114.0, 1e-9);
    assert_near(ratings.win_chance("a", "b").unwrap(), 10.0 / 11.0, 1e-4);
    assert_eq!(ratings.anchor().to_string(), "b is 1114");
}

#[test]
fn a_tie_is_half_a_win_each_and_narrows_the_interval() {
    let rate = |score| Ratings::fit(Tally::from_iter([("a", "b", score)]), &Anchor::Field);
    let tied = rate(Score { wins: 400, losses: 200, ties: 400 }).of("a").unwrap();
    let decided = rate(Score { wins: 600, losses: 400, ties: 0 }).of("a").unwrap();
    assert_near(tied.rating, decided.rating, 1e-6);
    assert_near(
        (tied.high - tied.low) / (decided.high - decided.low),
        (0.14 / 0.24_f64).sqrt(),
        0.01,
    );
}

#[test]
fn an_unbeaten_model_is_ahead_by_a_finite_and_doubtful_amount() {
    let winner = fit(&[("a", "b", 3, 0)]).of("a").unwrap();
    assert!((1100.0..1500.0).contains(&winner.rating) && winner.low < 1000.0, "{winner:?}");
}

#[test]
fn a_winless_newcomer_leaves_the_others_where_they_were() {
    let ratings = fit(&[("a", "b", 1, 1), ("c", "a", 0, 5), ("c", "b", 0, 5)]);
    assert_near(ratings.of("a").unwrap().rating, 1000.0, 0.01);
    assert!((0.0..600.0).contains(&ratings.of("c").unwrap().rating));
}

#[test]
fn a_barely_tried_model_has_a_wide_interval_and_widens_no_other() {
    let width = |rating: Option<Rating>| rating.map(|one| one.high - one.low).unwrap();
    let before = fit(&[("a", "b", 600, 400)]);
    let after = fit(&[("a", "b", 600, 400), ("c", "a", 1, 1)]);
    assert_near(width(after.of("b")), width(before.of("b")), 0.1);
    assert_near(after.of("c").unwrap().rating, after.of("a").unwrap().rating, 5.0);
    assert!(width(after.of("c")) > 800.0);
}

#[test]
fn models_that_no_battles_link_are_rated_apart() {
    let ratings = fit(&[("a", "b", 6, 4), ("c", "d", 10, 90)]);
    assert_eq!(ratings.ranking(), ["d", "c", "a", "b"]);
    assert_eq!(["a", "c"].map(|model| ratings.of(model).unwrap().group), [2, 1]);
    assert_eq!(ratings.win_chance("a", "c"), None);
    assert_near(
        ratings.of("a").unwrap().high,
        fit(&[("a", "b", 6, 4)]).of("a").unwrap().high,
        1e-3,
    );
}

#[test]
fn an_anchor_without_battles_is_not_claimed() {
    let ratings = Ratings::fit(Tally::of(&[("a", "b", 1, 1)]), &"z".parse().unwrap());
    assert_eq!(ratings.anchor(), &Anchor::Field);
    assert!(["=3", "a=", "a=NaN"].iter().all(|text| text.parse::<Anchor>().is_err()));
    assert!(fit(&[]).ranking().is_empty());
}

#[test]
fn errors_add_up_along_a_chain_of_a_thousand_models() {
    let names: Vec<String> = (0..=1000).map(|model| model.to_string()).collect();
    let even = Score { wins: 500_000, losses: 500_000, ties: 0 };
    let chain: Tally = names.windows(2).map(|pair| (&*pair[0], &*pair[1], even)).collect();
    let last = Ratings::fit(chain, &"0".parse().unwrap()).of("1000").unwrap();
    let expected = 1.96 * POINTS_PER_UNIT * (1000.0 * 4e-6_f64).sqrt();
    assert_near(last.high - last.rating, expected, expected / 50.0);
}

#[test]
fn a_model_between_an_unbeaten_and_a_winless_one_has_a_wide_interval() {
    for wins in [1, 2, 50, 5000] {
        let ratings = fit(&[("a", "b", wins, 0), ("b", "c", wins, 0)]);
        assert_near(ratings.of("b").unwrap().rating, 1000.0, 0.01);
        assert!(margin(&ratings, "b") > 150.0, "{wins}: {:?}", ratings.of("b"));
    }
}

#[test]
fn a_model_that_is_most_of_the_mean_is_no_surer_than_its_lead_over_the_rest() {
    let ratings = fit(&[("a", "it", 500, 0), ("it", "b", 500, 0), ("it", "even", 5, 5)]);
    assert_near(margin(&ratings, "it"), margin(&ratings, "even") / 2.0, 2.0);
}

#[test]
fn ties_alone_leave_an_interval_that_shows_in_whole_points() {
    let after = |ties| {
        let tally = Tally::from_iter([("a", "b", Score { wins: 0, losses: 0, ties })]);
        margin(&Ratings::fit(tally, &Anchor::Field), "a")
    };
    assert!(after(1) > 300.0 && after(10) > 80.0);
    assert_near(after(10_000_000), 1.0, 1e-9);
}

#[test]
fn a_chance_is_stated_from_the_twentieth_battle_between_two_models() {
    let after = |wins, losses| fit(&[("a", "b", wins, losses)]).win_chance("a", "b");
    assert_eq!([after(1, 0), after(10, 0), after(19, 0), after(10, 9)], [None; 4]);
    assert_near(after(14, 6).unwrap(), 0.7, 0.002);
    assert!(after(20, 0).unwrap() > 0.95);
}

#[test]
fn many_battles_elsewhere_give_no_chance_that_rests_on_a_few() {
    let newcomer = fit(&[("a", "b", 9000, 100), ("b", "new", 4, 1)]);
    assert_eq!([newcomer.win_chance("a", "new"), newcomer.win_chance("new", "b")], [None; 2]);

    let bridged = fit(&[("a", "b", 500, 500), ("c", "d", 500, 500), ("b", "c", 4, 1)]);
    assert_eq!([bridged.win_chance("b", "c"), bridged.win_chance("a", "d")], [None; 2]);
    assert_near(bridged.win_chance("c", "d").unwrap(), 0.5, 0.001);

    let both_unbeaten = fit(&[("a", "weak", 300, 0), ("b", "weak", 50, 0)]);
    assert_eq!(both_unbeaten.win_chance("a", "b"), None);
}

#[test]
fn models_that_never_met_have_a_chance_through_others_whatever_the_anchor() {
    let tally = Tally::of(&[("a", "b", 200, 100), ("b", "c", 200, 100), ("c", "new", 1, 0)]);
    for anchor in [Anchor::Field, "new".parse().unwrap()] {
        assert_near(Ratings::fit(tally.clone(), &anchor).win_chance("a", "c").unwrap(), 0.8, 0.005);
    }
}

/// How often an interval holds the truth, on boards where each of `pairs` has `battles`.
fn coverage(truth: &[f64], pairs: &[[usize; 2]], battles: u32, ties: f64) -> f64 {
    const RUNS: u32 = 500;
    let (mut random, mut covered) = (ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..RUNS {
        let mut tally = Tally::default();
        for &[a, b] in (0..battles).flat_map(|_| pairs) {
            let mean = fit::chance((truth[a] - truth[b]) / POINTS_PER_UNIT);
            let tie = ties * 4.0 * mean * (1.0 - mean);
            let winner = match random.random::<f64>() {
                draw if draw < tie => Winner::Tie,
                draw if draw < mean + tie / 2.0 => Winner::A,
                _ => Winner::B,
            };
            tally.add(NAMES[a], NAMES[b], winner.into());
        }
        let ratings = Ratings::fit(tally, &Anchor::Field);
        let models = || NAMES.into_iter().zip(truth);
        let share = |name| ratings.shares[ratings.tally.number(name).unwrap()];
        let mean: f64 = models().map(|(name, truth)| share(name) * truth).sum();
        for (name, truth) in models() {
            let Rating { low, high, .. } = ratings.of(name).unwrap();
            covered += u32::from((low..=high).contains(&(FIELD_RATING + truth - mean)));
        }
    }
    f64::from(covered) / f64::from(RUNS) / truth.len() as f64
}

#[test]
fn on_boards_of_a_few_votes_the_intervals_cover_the_truth_at_least_93_times_in_a_hundred() {
    let boards = [
        ("pair", &[50.0, -50.0][..], &[[0, 1]][..]),
        ("chain", &[300.0, 100.0, -300.0], &[[0, 1], [1, 2]]),
        ("star", &[0.0, 400.0, 30.0, -200.0, -500.0], &[[0, 1], [0, 2], [0, 3], [0, 4]]),
        ("ring", &[0.0; 4], &[[0, 1], [1, 2], [2, 3], [3, 0]]),
    ];
    for (shape, truth, pairs) in boards {
        for ties in [0.0, 0.6] {
            let shares = [1, 2, 5, 20].map(|battles| coverage(truth, pairs, battles, ties));
            println!("{shape}, ties {ties}, 1, 2, 5 and 20 battles a pair: {shares:.3?} covered");
            assert!(shares.iter().all(|share| *share >= 0.93), "{shape}: {shares:?}");
        }
    }
}

/// Up to eleven pairs, whose wins, losses and ties each come from `count`.
fn tallies(count: impl Strategy<Value = u64> + Clone) -> impl Strategy<Value = Tally> {
    let entry = (0..6usize, 0..6usize, count.clone(), count.clone(), count)
        .prop_map(|(a, b, wins, losses, ties)| (NAMES[a], NAMES[b], Score { wins, losses, ties }));
    prop::collection::vec(entry, 1..12).prop_map(Tally::from_iter)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_results_give_finite_ratings_that_explain_each_models_points(
        results in prop::collection::vec((0..6usize, 0..6usize, 0..7u32, 0..7u32, 0..3u64), 1..12),
    ) {
        let count = |digits| 10_u64.pow(digits) - 1;
        let entries = results.into_iter().map(|(a, b, wins, losses, ties)| {
            (NAMES[a], NAMES[b], Score { wins: count(wins), losses: count(losses), ties })
        });
        let ratings = Ratings::fit(Tally::from_iter(entries), &Anchor::Field);
        for model in ratings.ranking() {
            let Rating { rating, low, high, score, .. } = ratings.of(model).unwrap();
            prop_assert!(low.is_finite() && low <= rating && rating <= high && high.is_finite());
            let expected = NAMES.iter().filter_map(|other| {
                let battles = ratings.tally().head_to_head(model, other).battles() as f64;
                Some(battles * ratings.fitted_chance(model, other)?)
            });
            // The prior accounts for the rest.
            prop_assert!((expected.sum::<f64>() - score.points()).abs() < 2.0);
        }
    }

    #[test]
    fn only_the_anchor_lacks_an_interval_and_few_battles_make_no_claim(
        tally in tallies(prop::sample::select(&[0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 40, 9_999_999])),
        anchor in prop::sample::select(&["a", "nobody"]),
    ) {
        let ratings = Ratings::fit(tally, &anchor.parse().unwrap());
        for model in ratings.ranking() {
            let Rating { low, high, score, .. } = ratings.of(model).unwrap().rounded();
            prop_assert!(low.is_finite() && high.is_finite());
            prop_assert_eq!(format!("{low:.0}") == format!("{high:.0}"), model == anchor);
            if score.battles() < 10 {
                prop_assert!(model == anchor || high - low > 100.0, "{model}: {low} to {high}");
                prop_assert!(NAMES.iter().all(|other| ratings.win_chance(model, other).is_none()));
            }
        }
    }
}

#[test]
fn estimated_intervals_are_within_a_tenth_of_the_exact_ones() {
    const MODELS: u64 = 120;
    // Opponents from all over the board, and only those of the same age.
    for (steps, anchor) in [([1, 17, 53], "m0=900"), ([1, 17, 53], "absent"), ([1, 2, 3], "absent")]
    {
        let mut tally = Tally::default();
        for (model, step) in (0..MODELS).flat_map(|model| steps.map(|step| (model, step))) {
            let score = Score { wins: 5 + model % 7, losses: 3 + step % 9, ties: model % 5 };
            tally.add(&format!("m{model}"), &format!("m{}", (model + step) % MODELS), score);
        }
        let [exact, estimated] =
            [(); 2].map(|()| Ratings::fit(tally.clone(), &anchor.parse().unwrap()));
        estimated.estimate_margins();
        let width =
            |ratings: &Ratings, model| ratings.of(model).map(|it| it.high - it.low).unwrap();
        let ratios = tally.models()[1..].iter().map(|it| width(&estimated, it) / width(&exact, it));
        let worst = ratios.map(|ratio| (ratio - 1.0).abs()).fold(0.0, f64::max);
        println!("{steps:?}, anchor {anchor}: at most {:.1}% off", 100.0 * worst);
        assert!(0.0 < worst && worst < 0.1, "{worst}");
    }
}
