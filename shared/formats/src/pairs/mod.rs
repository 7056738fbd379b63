//! Files of preference pairs, as TRL has them: JSON Lines or an array, read a pair at a time.

mod row;
mod rows;
#[cfg(test)]
mod tests;
mod write;

use std::io::{self, Read};

use tiltyard_domain::preference::{PAIRS_MAX, Pair};

pub use self::write::write;
use crate::chats::BAD_ROWS_NAMED;

#[derive(Debug, thiserror::Error)]
pub enum PairsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "line {line} cannot be read ({cause}); save the pairs as JSON Lines or a JSON array, in UTF-8"
    )]
    Malformed { line: u64, cause: String },
    #[error("{}", .0.join("\n"))]
    BadRows(Vec<String>),
    #[error("it has more than {PAIRS_MAX} pairs; give a sample of it")]
    TooMany,
    #[error("it holds no pair of two different replies")]
    Empty,
}

/// Gives `take` each pair. Returns how many were left out because their two replies are the same.
pub fn read(
    source: &mut dyn Read,
    take: &mut dyn FnMut(Pair) -> io::Result<()>,
) -> Result<usize, PairsError> {
    let (mut rows, mut taken, mut bad, mut named) = (0, 0, 0_usize, Vec::new());
    rows::for_each(source, &mut |line, fields| {
        rows += 1;
        match row::read(fields) {
            _ if rows > PAIRS_MAX => return Err(PairsError::TooMany),
            Ok(Pair { replies: [chosen, rejected], .. }) if chosen == rejected => {}
            Ok(pair) => {
                take(pair)?;
                taken += 1;
            }
            Err(problem) => {
                bad += 1;
                named.extend(
                    (bad <= BAD_ROWS_NAMED).then(|| format!("line {line} (pair {rows}) {problem}")),
                );
            }
        }
        Ok(())
    })?;
    let more = bad.saturating_sub(BAD_ROWS_NAMED);
    named.extend((more > 0).then(|| format!("{more} more rows cannot be used")));
    match (bad, taken) {
        (1.., _) => Err(PairsError::BadRows(named)),
        (0, 0) => Err(PairsError::Empty),
        (0, _) => Ok(rows - taken),
    }
}
