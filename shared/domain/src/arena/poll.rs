//! A board's votes, as the grounds for a verdict that no single voter can bring about.

use std::{cmp::Reverse, sync::Arc};

use super::{Anchor, Board, Ratings, Subtally};
#[cfg(test)]
use super::{Tally, Winner};

#[derive(Clone)]
pub struct Poll {
    pub board: Board,
    pub ratings: Arc<Ratings>,
    /// The parts of its votes, [each of which](super::ledger::Blocs::dispensable) a verdict must be
    /// able to do without. A judge's board has none.
    pub blocs: Vec<Arc<Subtally>>,
}

impl Poll {
    /// The model's battles, less those of the voter who has most of them.
    pub(super) fn independent_battles(&self, model: &str) -> u64 {
        let all = self.ratings.tally();
        let most = self.blocs.iter().map(|bloc| bloc.battles(all, model)).max();
        all.score(model).battles() - most.unwrap_or(0)
    }

    /// Whether a claim about `model` still holds, whichever voter is left out.
    pub(super) fn upholds(&self, model: &str, claim: impl Fn(&Ratings) -> bool) -> bool {
        // Each costs a fit, so the one that the claim most likely rests on goes first.
        let (all, mut blocs) = (self.ratings.tally(), Vec::from_iter(&self.blocs));
        blocs.sort_by_key(|bloc| Reverse(bloc.battles(all, model)));
        blocs.into_iter().all(|bloc| claim(&Ratings::fit(bloc.rest_of(all), &Anchor::Field)))
    }
}

#[cfg(test)]
impl Poll {
    /// Of votes that are trusted whoever cast them.
    pub(super) fn of(board: Board, tally: Tally) -> Self {
        Self { board, ratings: Arc::new(Ratings::fit(tally, &Anchor::Field)), blocs: Vec::new() }
    }

    /// From the wins and losses that each voter gave.
    pub(super) fn of_voters(voters: &[&[(&str, &str, u64, u64)]]) -> Self {
        let all = Tally::of(&voters.concat());
        let bloc = |results: &&[(&str, &str, u64, u64)]| {
            let mut bloc = Subtally::default();
            for &(a, b, wins, losses) in *results {
                (0..wins).for_each(|_| bloc.add(&all, a, b, Winner::A));
                (0..losses).for_each(|_| bloc.add(&all, a, b, Winner::B));
            }
            Arc::new(bloc)
        };
        Self { blocs: voters.iter().map(bloc).collect(), ..Self::of(Board::Human, all) }
    }
}
