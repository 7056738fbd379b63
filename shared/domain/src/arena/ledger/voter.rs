//! Who cast a vote.

use std::{fmt, str::FromStr};

use super::digest;

/// Stands for a voter's name, which is not kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Voter(pub u64);

impl Voter {
    /// One who votes with a key of their own.
    pub fn developer(name: &str) -> Self {
        Self(digest(&format!("developer {name}")))
    }

    /// One for whom an admin or the gateway votes.
    pub fn named(name: &str) -> Self {
        Self(digest(&format!("guest {name}")))
    }

    pub fn of_feed(feed: &str, name: &str) -> Self {
        Self(digest(&format!("feed {feed}/{name}")))
    }

    /// All whom an admin could mean by `typed`: a hash, a name, or `FEED/NAME`.
    pub fn meant_by(typed: &str) -> Vec<Self> {
        let of_feed = typed.split_once('/').map(|(feed, name)| Self::of_feed(feed, name));
        let by_name = [Self::developer(typed), Self::named(typed)];
        by_name.into_iter().chain(of_feed).chain(typed.parse()).collect()
    }
}

/// With a letter first, or a spreadsheet would take some hashes for numbers and round them.
impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{:016x}", self.0)
    }
}

impl FromStr for Voter {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let digits = text.strip_prefix('v').filter(|digits| digits.len() == 16).ok_or(())?;
        u64::from_str_radix(digits, 16).map(Self).map_err(drop)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A developer, or a user of somebody's product.
    Member,
    Admin,
    /// Somebody without a key, who can be as many voters as they have addresses.
    Guest,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// A person, on a battle that the arena played.
    Voter(Voter, Role),
    /// A person, on a battle that another product played.
    Feed(Voter),
    /// A model, by name.
    Judge(String),
}

impl Origin {
    pub fn person(&self) -> Option<(Voter, Role)> {
        match *self {
            Self::Voter(voter, role) => Some((voter, role)),
            Self::Feed(voter) => Some((voter, Role::Member)),
            Self::Judge(_) => None,
        }
    }
}
