//! People's votes in parts, so that any one voter's can be left out.
//!
//! A tally for each voter would grow with their number. So there are only so many blocs, and later
//! voters share them. Leaving out a voter's whole bloc leaves that voter out too.

use std::sync::Arc;

use super::{Role, Voter};
use crate::arena::Subtally;

/// With more, the test for a retirement loses less evidence, and a manager needs more memory.
const BLOCS_MAX: usize = 64;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Blocs {
    pub of_keys: Vec<Bloc>,
    /// One person can be any number of guests, so together they are one voter.
    pub guests: Arc<Subtally>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Bloc {
    /// Its first voter.
    pub founder: Voter,
    pub is_admin: bool,
    pub tally: Arc<Subtally>,
}

impl Blocs {
    pub(in crate::arena) fn tally_of(&mut self, voter: Voter, role: Role) -> &mut Subtally {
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

    /// Those that a verdict must be able to do without. An admin who votes alone is trusted. Anybody
    /// else can leave their key out, so the guests' votes may be theirs too.
    pub fn dispensable(&self) -> Vec<Arc<Subtally>> {
        let guests = Some(&self.guests).filter(|guests| !guests.is_empty());
        let with_guests = |bloc: &Bloc| match guests.filter(|_| !bloc.is_admin) {
            Some(guests) => Arc::new(bloc.tally.joined(guests)),
            None => Arc::clone(&bloc.tally),
        };
        match (&self.of_keys[..], guests) {
            ([only], None) if only.is_admin => Vec::new(),
            (blocs, _) => blocs.iter().map(with_guests).chain(guests.cloned()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::{Tally, Winner};

    /// The number of votes in each part, when each of these has cast one.
    fn parts(roles: &[Role]) -> Vec<u64> {
        let (mut all, mut blocs) = (Tally::default(), Blocs::default());
        for (voter, &role) in (0..).zip(roles) {
            all.add("a", "b", Winner::A.into());
            blocs.tally_of(Voter(voter), role).add(&all, "a", "b", Winner::A);
        }
        blocs.dispensable().iter().map(|tally| tally.battles(&all, "a")).collect()
    }

    #[test]
    fn guests_are_one_voter_who_may_be_any_member_and_only_a_lone_admin_is_trusted() {
        assert_eq!(parts(&[Role::Admin]), [0; 0]);
        assert_eq!(parts(&[Role::Admin, Role::Member]), [1, 1]);
        assert_eq!(parts(&[Role::Guest, Role::Guest]), [2]);
        assert_eq!(parts(&[Role::Admin, Role::Member, Role::Guest, Role::Guest]), [1, 3, 2]);
    }
}
