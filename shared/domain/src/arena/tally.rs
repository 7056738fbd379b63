//! Votes, added up for each pair of models. Its size does not depend on the number of votes.

use std::ops::AddAssign;

use foldhash::HashMap;

use super::Winner;

/// Results, as one side sees them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Score {
    pub wins: u64,
    pub losses: u64,
    pub ties: u64,
}

impl Score {
    pub fn battles(self) -> u64 {
        self.wins + self.losses + self.ties
    }

    /// A tie is half a win.
    pub fn points(self) -> f64 {
        self.wins as f64 + self.ties as f64 / 2.0
    }

    pub fn win_ratio(self) -> Option<f64> {
        (self.battles() > 0).then(|| self.points() / self.battles() as f64)
    }

    pub fn reversed(self) -> Self {
        Self { wins: self.losses, losses: self.wins, ties: self.ties }
    }
}

/// As side A sees it.
impl From<Winner> for Score {
    fn from(winner: Winner) -> Self {
        let count = |outcome| u64::from(winner == outcome);
        Self { wins: count(Winner::A), losses: count(Winner::B), ties: count(Winner::Tie) }
    }
}

impl AddAssign for Score {
    fn add_assign(&mut self, more: Self) {
        self.wins += more.wins;
        self.losses += more.losses;
        self.ties += more.ties;
    }
}

/// Two models by number, the lower first, and the score of the first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Pair {
    pub(super) first: usize,
    pub(super) second: usize,
    pub(super) score: Score,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    /// Models are numbered, and pairs ordered, by their first battle.
    pub(super) names: Vec<String>,
    pub(super) totals: Vec<Score>,
    pub(super) pairs: Vec<Pair>,
    numbers: HashMap<String, usize>,
    places: HashMap<(u32, u32), u32>,
}

impl Tally {
    /// `score` is that of `a`. A model against itself says nothing, and is left out.
    pub fn add(&mut self, a: &str, b: &str, score: Score) {
        if a == b || score.battles() == 0 {
            return;
        }
        let (a, b) = (self.enter(a), self.enter(b));
        self.totals[a] += score;
        self.totals[b] += score.reversed();
        let (first, second, score) = if a < b { (a, b, score) } else { (b, a, score.reversed()) };
        let place = self.places.entry((first as u32, second as u32)).or_insert_with(|| {
            self.pairs.push(Pair { first, second, score: Score::default() });
            self.pairs.len() as u32 - 1
        });
        self.pairs[*place as usize].score += score;
    }

    pub fn votes(&self) -> u64 {
        self.totals.iter().map(|score| score.battles()).sum::<u64>() / 2
    }

    pub fn models(&self) -> &[String] {
        &self.names
    }

    pub fn score(&self, model: &str) -> Score {
        self.number(model).map_or_else(Score::default, |model| self.totals[model])
    }

    /// The score of `a` against `b` alone.
    pub fn head_to_head(&self, a: &str, b: &str) -> Score {
        let Some((place, is_reversed)) = self.place(a, b) else { return Score::default() };
        let score = self.pairs[place].score;
        if is_reversed { score.reversed() } else { score }
    }

    /// Where the two are in `pairs`, and whether `b` is the first there.
    pub(super) fn place(&self, a: &str, b: &str) -> Option<(usize, bool)> {
        let (a, b) = (self.number(a)?, self.number(b)?);
        self.places.get(&(a.min(b) as u32, a.max(b) as u32)).map(|&place| (place as usize, b < a))
    }

    /// Adding these to an empty tally gives this one again.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str, Score)> {
        (self.pairs.iter())
            .map(|pair| (&*self.names[pair.first], &*self.names[pair.second], pair.score))
    }

    pub fn knows(&self, model: &str) -> bool {
        self.numbers.contains_key(model)
    }

    pub(super) fn number(&self, model: &str) -> Option<usize> {
        self.numbers.get(model).copied()
    }

    fn enter(&mut self, model: &str) -> usize {
        self.number(model).unwrap_or_else(|| {
            self.numbers.insert(model.to_owned(), self.names.len());
            self.names.push(model.to_owned());
            self.totals.push(Score::default());
            self.names.len() - 1
        })
    }
}

impl<'a> FromIterator<(&'a str, &'a str, Score)> for Tally {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str, Score)>>(entries: I) -> Self {
        let mut tally = Self::default();
        entries.into_iter().for_each(|(a, b, score)| tally.add(a, b, score));
        tally
    }
}

#[cfg(test)]
impl Tally {
    /// From wins and losses.
    pub(super) fn of(results: &[(&str, &str, u64, u64)]) -> Self {
        results
            .iter()
            .map(|&(a, b, wins, losses)| (a, b, Score { wins, losses, ties: 0 }))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_one_pair_whichever_side_each_model_was_on() {
        let votes = [("x", "y", Winner::A), ("y", "x", Winner::B), ("y", "x", Winner::Tie)];
        let mut tally: Tally = votes.into_iter().map(|(a, b, won)| (a, b, won.into())).collect();
        tally.add("z", "y", Winner::A.into());
        tally.add("z", "z", Winner::A.into());

        assert_eq!(tally.head_to_head("x", "y"), Score { wins: 2, losses: 0, ties: 1 });
        assert_eq!(tally.head_to_head("y", "z"), Score { wins: 0, losses: 1, ties: 0 });
        assert_eq!((tally.score("y").win_ratio(), tally.votes()), (Some(0.125), 4));
        assert_eq!(tally.score("nobody").win_ratio(), None);
        assert_eq!(tally.entries().collect::<Tally>(), tally);
    }
}
