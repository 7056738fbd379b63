//! Some of a tally's votes.
//!
//! There are many of these for one tally, so they borrow its numbering of models and pairs. Each takes
//! 12 bytes for a pair, and means something only beside that tally or a later state of it.

use super::{Score, Tally, Winner};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subtally {
    /// Wins, losses and ties, for each of the whole's pairs.
    scores: Vec<[u32; 3]>,
    /// For each of the whole's models.
    battles: Vec<u64>,
}

impl Subtally {
    /// From its [counts](Self::counts). `None` if they cannot be a part of `whole`.
    pub fn restore(whole: &Tally, counts: &[u32]) -> Option<Self> {
        let (scores, []) = counts.as_chunks() else { return None };
        let mut part = Self { scores: Vec::with_capacity(scores.len()), battles: Vec::new() };
        for (place, &score) in scores.iter().enumerate().filter(|(_, score)| **score != [0; 3]) {
            let (ours, all) = (widen(score), whole.pairs.get(place)?.score);
            if ours.wins > all.wins || ours.losses > all.losses || ours.ties > all.ties {
                return None;
            }
            part.add_at(whole, place, score);
        }
        Some(part)
    }

    pub fn counts(&self) -> &[u32] {
        self.scores.as_flattened()
    }

    /// `whole` must have the vote already.
    pub(super) fn add(&mut self, whole: &Tally, a: &str, b: &str, winner: Winner) {
        let Some((place, is_reversed)) = whole.place(a, b) else { return };
        let Score { wins, losses, ties } =
            if is_reversed { winner.reversed() } else { winner }.into();
        self.add_at(whole, place, [wins, losses, ties].map(|count| count as u32));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    pub(super) fn battles(&self, whole: &Tally, model: &str) -> u64 {
        whole.number(model).and_then(|model| self.battles.get(model).copied()).unwrap_or(0)
    }

    pub(super) fn joined(&self, other: &Self) -> Self {
        let mut both = self.clone();
        for (place, &score) in other.scores.iter().enumerate() {
            add_counts(slot(&mut both.scores, place), score);
        }
        for (model, battles) in other.battles.iter().enumerate() {
            *slot(&mut both.battles, model) += battles;
        }
        both
    }

    /// The votes of `whole` that are not in this.
    pub(super) fn rest_of(&self, whole: &Tally) -> Tally {
        let rest = |(place, (a, b, Score { wins, losses, ties }))| {
            let ours = self.scores.get(place).copied().map_or_else(Score::default, widen);
            let (wins, losses) = (wins - ours.wins, losses - ours.losses);
            (a, b, Score { wins, losses, ties: ties - ours.ties })
        };
        whole.entries().enumerate().map(rest).collect()
    }

    fn add_at(&mut self, whole: &Tally, place: usize, score: [u32; 3]) {
        add_counts(slot(&mut self.scores, place), score);
        let pair = whole.pairs[place];
        for model in [pair.first, pair.second] {
            *slot(&mut self.battles, model) += widen(score).battles();
        }
    }
}

fn slot<T: Clone + Default>(values: &mut Vec<T>, at: usize) -> &mut T {
    values.resize(values.len().max(at + 1), T::default());
    &mut values[at]
}

fn add_counts(sum: &mut [u32; 3], more: [u32; 3]) {
    *sum = std::array::from_fn(|at| sum[at].saturating_add(more[at]));
}

fn widen([wins, losses, ties]: [u32; 3]) -> Score {
    Score { wins: wins.into(), losses: losses.into(), ties: ties.into() }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const MODELS: [&str; 5] = ["a", "b", "c", "d", "e"];

    #[test]
    fn a_part_agrees_with_tallies_that_were_kept_apart() {
        for seed in 0..200 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let (mut whole, mut inside, mut outside) = <(Tally, Tally, Tally)>::default();
            let mut halves = <[Subtally; 2]>::default();
            for _ in 0..seed % 40 {
                let [a, b] = [(); 2].map(|()| MODELS[random.random_range(0..MODELS.len())]);
                let winner = [Winner::A, Winner::B, Winner::Tie][random.random_range(0..3)];
                whole.add(a, b, winner.into());
                match halves.get_mut(random.random_range(0..3)) {
                    Some(half) => {
                        half.add(&whole, a, b, winner);
                        inside.add(a, b, winner.into());
                    }
                    None => outside.add(a, b, winner.into()),
                }
            }
            let part = halves[0].joined(&halves[1]);
            let rest = part.rest_of(&whole);
            for a in MODELS {
                assert_eq!(part.battles(&whole, a), inside.score(a).battles());
                for b in MODELS {
                    assert_eq!(rest.head_to_head(a, b), outside.head_to_head(a, b));
                }
            }
            assert_eq!(Subtally::restore(&whole, part.counts()), Some(part));
        }
    }

    #[test]
    fn counts_that_the_whole_lacks_are_not_restored() {
        let whole = Tally::of(&[("a", "b", 2, 1)]);
        assert!(Subtally::restore(&whole, &[2, 1, 0]).is_some());
        for counts in [&[3, 0, 0][..], &[0, 0, 1], &[1, 0], &[1, 0, 0, 1, 0, 0]] {
            assert_eq!(Subtally::restore(&whole, counts), None);
        }
    }
}
