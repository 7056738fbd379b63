//! A board's votes, as the grounds for a verdict that no single voter can bring about.

use std::{cmp::Reverse, sync::Arc};

use super::{Anchor, Board, Ratings, Tally};

#[derive(Clone)]
pub struct Poll {
    pub board: Board,
    pub ratings: Arc<Ratings>,
    /// The parts of its votes, [each of which](super::ledger::Blocs::dispensable) a verdict must be
    /// able to do without. A judge's board has none.
    pub blocs: Vec<Arc<Tally>>,
}

impl Poll {
    /// The model's battles, less those of the voter who has most of them.
    pub(super) fn independent_battles(&self, model: &str) -> u64 {
        let most = self.blocs.iter().map(|bloc| bloc.score(model).battles()).max();
        self.ratings.tally().score(model).battles() - most.unwrap_or(0)
    }

    /// Whether a claim about `model` still holds, whichever voter is left out.
    pub(super) fn upholds(&self, model: &str, claim: impl Fn(&Ratings) -> bool) -> bool {
        // Each costs a fit, so the one that the claim most likely rests on goes first.
        let mut blocs = Vec::from_iter(&self.blocs);
        blocs.sort_by_key(|bloc| Reverse(bloc.score(model).battles()));
        let without = |bloc| Ratings::fit(self.ratings.tally().without(bloc), &Anchor::Field);
        blocs.into_iter().all(|bloc| claim(&without(bloc)))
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
        let blocs = voters.iter().map(|results| Arc::new(Tally::of(results))).collect();
        Self { blocs, ..Self::of(Board::Human, Tally::of(&voters.concat())) }
    }
}
