//! Who meets whom: new models first, then close pairs whose order is still in doubt.

use super::{Ratings, champion::BATTLES_NEEDED};

/// A model's claim to a battle halves over its first so many.
const NOVELTY_BATTLES: f64 = 20.0;
/// Every pair keeps this part of its claim, so that the field stays linked and upsets are noticed.
const SETTLED_SHARE: f64 = 0.1;

/// The share of battles that are among the loaded models alone, if there are two.
const LOADED_SHARE: f64 = 0.8;

/// The contenders that the next battle is picked from. Loading a model costs time and may unload
/// another, so it is mostly the loaded ones. Every pair keeps a fifth of its chance.
pub fn favour_loaded<T>(contenders: &[T], is_loaded: impl Fn(&T) -> bool, draw: f64) -> Vec<&T> {
    let loaded = Vec::from_iter(contenders.iter().filter(|contender| is_loaded(contender)));
    if loaded.len() >= 2 && draw < LOADED_SHARE { loaded } else { contenders.iter().collect() }
}

/// Two different contenders, by position and in random order. `draw` is uniform in `0.0..1.0`.
pub fn pick(contenders: &[&str], ratings: &Ratings, draw: f64) -> Option<[usize; 2]> {
    pick_among(contenders, ratings, draw, |_| true)
}

/// As [`pick`], but the contender with the fewest battles plays until it has enough for the title.
/// Otherwise an early leader meets too few others to be crowned. People could guess who is playing
/// from this rule, and a judge cannot.
pub fn pick_for_a_judge(contenders: &[&str], ratings: &Ratings, draw: f64) -> Option<[usize; 2]> {
    let battles = |at: usize| ratings.tally().score(contenders[at]).battles();
    let fewest = (0..contenders.len()).map(battles).min()?;
    pick_among(contenders, ratings, draw, |pair| {
        fewest >= BATTLES_NEEDED || pair.map(battles).contains(&fewest)
    })
}

fn pick_among(
    contenders: &[&str],
    ratings: &Ratings,
    draw: f64,
    may_meet: impl Fn(&[usize; 2]) -> bool,
) -> Option<[usize; 2]> {
    let pairs = (0..contenders.len()).flat_map(|a| (0..a).map(move |b| [a, b])).filter(may_meet);
    let claims: Vec<_> =
        pairs.map(|[a, b]| ([a, b], claim(contenders[a], contenders[b], ratings))).collect();
    let mut rest = draw * claims.iter().map(|(_, claim)| claim).sum::<f64>();
    for &([a, b], claim) in &claims {
        if rest < claim {
            return Some(if rest < claim / 2.0 { [a, b] } else { [b, a] });
        }
        rest -= claim;
    }
    claims.last().map(|(pair, _)| *pair)
}

fn claim(a: &str, b: &str, ratings: &Ratings) -> f64 {
    let novelty = |model| 1.0 / (ratings.tally().score(model).battles() as f64 + NOVELTY_BATTLES);
    let closeness = ratings.fitted_chance(a, b).map_or(1.0, |win| 4.0 * win * (1.0 - win));
    // A half at two standard errors.
    let doubt = ratings.separation(a, b).map_or(1.0, |errors| 4.0 / (4.0 + errors * errors));
    (novelty(a) + novelty(b)) * (SETTLED_SHARE + (1.0 - SETTLED_SHARE) * closeness * doubt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::{Anchor, Tally};

    /// How many of 10,000 evenly spread draws put each contender on side A against each on side B.
    fn picks<const N: usize>(contenders: [&str; N]) -> [[u32; N]; N] {
        let results = [("x", "y", 505, 495), ("x", "weak", 800, 200), ("y", "weak", 800, 200)];
        let ratings = Ratings::fit(Tally::of(&results), &Anchor::Field);
        let mut counts = [[0; N]; N];
        for draw in 0..10_000 {
            let [a, b] = pick(&contenders, &ratings, f64::from(draw) / 10_000.0).unwrap();
            counts[a][b] += 1;
        }
        counts
    }

    #[test]
    fn a_close_pair_meets_most_and_a_settled_one_still_meets() {
        let [x, y, weak] = picks(["x", "y", "weak"]);
        assert!(x[1] > 5 * x[2] && x[2] > 200, "{x:?}");
        assert_eq!([x[0], y[1], weak[2]], [0; 3]);
    }

    #[test]
    fn a_new_model_is_in_nearly_every_battle_and_on_each_side_alike() {
        let counts = picks(["x", "y", "weak", "new"]);
        let (first, second): (u32, u32) =
            (counts[3].iter().sum(), counts.iter().map(|row| row[3]).sum());
        assert!(first + second > 9500 && first.abs_diff(second) <= 3, "{counts:?}");
    }

    #[test]
    fn most_battles_are_among_the_loaded_and_the_rest_are_open_to_all() {
        let fields = |loaded: usize| {
            let size = |draw| favour_loaded(&[0, 1, 2, 3], |&it| it < loaded, draw).len();
            [0.0, 0.79, 0.8, 0.99].map(size)
        };
        assert_eq!([fields(1), fields(2), fields(4)], [[4; 4], [2, 2, 4, 4], [4; 4]]);
    }

    #[test]
    fn one_contender_makes_no_battle() {
        assert_eq!(pick(&["x"], &Ratings::fit(Tally::default(), &Anchor::Field), 0.5), None);
    }
}
