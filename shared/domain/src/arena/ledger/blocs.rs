//! People's votes in parts, so that any one voter's can be left out.
//!
//! A tally for each voter would grow with their number. So there are only so many blocs, and later
//! voters share them. Leaving out a voter's whole bloc leaves that voter out too.

use std::sync::Arc;

use super::{Role, Voter};
use crate::arena::Tally;

/// With more, the test for a retirement loses less evidence, and a manager needs more memory.
const BLOCS_MAX: usize = 64;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Blocs {
    pub of_keys: Vec<Bloc>,
    /// One person can be any number of guests, so together they are one voter.
    pub guests: Arc<Tally>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Bloc {
    /// Its first voter.
    pub founder: Voter,
    pub is_admin: bool,
    pub tally: Arc<Tally>,
}

impl Blocs {
    pub(in crate::arena) fn tally_of(&mut self, voter: Voter, role: Role) -> &mut Tally {
        if role == Role::Guest {
            return Arc::make_mut(&mut self.guests);
        }
        let blocs = &mut self.of_keys;
        let at = match blocs.iter().position(|bloc| bloc.founder == voter) {
            Some(own) => own,
            None if blocs.len() == BLOCS_MAX => (voter.0 % BLOCS_MAX as u64) as usize,
            None => {
                let is_admin = role == Role::Admin;
                blocs.push(Bloc { founder: voter, is_admin, tally: Arc::default() });
                blocs.len() - 1
            }
        };
        Arc::make_mut(&mut blocs[at].tally)
    }

    /// Those that a verdict must be able to do without. An admin who votes alone is trusted.
    pub fn dispensable(&self) -> Vec<Arc<Tally>> {
        let guests = Some(&self.guests).filter(|guests| guests.votes() > 0);
        match (&self.of_keys[..], guests) {
            ([only], None) if only.is_admin => Vec::new(),
            (blocs, _) => blocs.iter().map(|bloc| &bloc.tally).chain(guests).cloned().collect(),
        }
    }
}
