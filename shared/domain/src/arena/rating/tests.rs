use proptest::prelude::*;

use super::*;

fn fit(results: &[(&str, &str, u64, u64)]) -> Ratings {
    Ratings::fit(Tally::of(results), &Anchor::Field)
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

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_results_give_finite_ratings_that_explain_each_models_points(
        results in prop::collection::vec((0..6usize, 0..6usize, 0..7u32, 0..7u32, 0..3u64), 1..12),
    ) {
        const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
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
                Some(battles * ratings.win_chance(model, other)?)
            });
            // The prior accounts for the rest.
            prop_assert!((expected.sum::<f64>() - score.points()).abs() < 2.0);
        }
    }
}
