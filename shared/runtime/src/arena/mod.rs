//! The arena's streams.

mod battles;

pub use self::battles::Battles;
