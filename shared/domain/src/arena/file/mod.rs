//! Files of votes: CSV or JSON Lines, read as a stream and written one vote at a time.

mod json;
mod preference;
mod table;
mod write;

use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::{
    preference::preference,
    write::{CSV_HEADER, Row, cell as csv_cell},
};
use super::{Tally, Winner};
use crate::text::excerpt;

/// The header must be within this much of the start.
const BUFFER_BYTES: usize = 256 << 10;
const COLUMNS: &str = "left, right and winner, or model_a, model_b and winner";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it holds no votes")]
    Empty,
    #[error("it is a workbook, an archive or another binary file; save the votes as CSV")]
    Binary,
    #[error("no header names the columns {COLUMNS}; the file starts with {0:?}")]
    NoHeader(String),
    #[error("{place}: {problem}")]
    Faulty { place: String, problem: String },
}

#[derive(Debug, Default)]
pub struct Votes {
    pub tally: Tally,
    /// Rows that have one model on both sides. They are left out.
    against_itself: u64,
}

impl Votes {
    pub fn read(source: impl Read) -> Result<Self, ReadError> {
        // A byte order mark is obeyed, as files from Excel and PowerShell need.
        let mut text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut start = Vec::new();
        text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start)?;
        let whole = BufReader::with_capacity(BUFFER_BYTES, start.chain(text));

        let mut votes = Self::default();
        match start.trim_ascii_start() {
            [] => return Err(ReadError::Empty),
            _ if start.contains(&0) => return Err(ReadError::Binary),
            [b'{', ..] => json::read_lines(whole, &mut votes)?,
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => {
                json::read_array(whole, &mut votes)?;
            }
            _ => table::read(&start, whole, &mut votes)?,
        }
        if votes.tally.votes() == 0 { Err(ReadError::Empty) } else { Ok(votes) }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.tally.models().iter().map(|name| (plain(name), name)).collect();
        names.sort();
        let alike = names
            .windows(2)
            .filter(|pair| pair[0].0 == pair[1].0)
            .map(|pair| format!("{:?} and {:?} are rated as two models", pair[0].1, pair[1].1));
        let left_out = (self.against_itself > 0).then(|| {
            format!("{} votes with one model on both sides are left out", self.against_itself)
        });
        alike.chain(left_out).collect()
    }

    fn add(&mut self, naming: Naming, cells: [&str; 3]) -> Result<(), String> {
        let [a, b, winner] = cells.map(str::trim);
        if a.is_empty() || b.is_empty() {
            let column = naming.columns()[usize::from(!a.is_empty())];
            return Err(format!("{column} is empty; name the model, or remove the row"));
        }
        if a == b {
            self.against_itself += 1;
        } else {
            self.tally.add(a, b, naming.winner(winner, a, b)?.into());
        }
        Ok(())
    }
}

/// What a file calls the two sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Naming {
    Sides,
    Letters,
}

impl Naming {
    fn columns(self) -> [&'static str; 3] {
        match self {
            Self::Sides => ["left", "right", "winner"],
            Self::Letters => ["model_a", "model_b", "winner"],
        }
    }

    /// A cell names a side, a tie, or one of the two models.
    fn winner(self, cell: &str, a: &str, b: &str) -> Result<Winner, String> {
        let as_name = [(a, Winner::A), (b, Winner::B)].into_iter().find(|(name, _)| *name == cell);
        let [first, second, _] = self.columns();
        match (word(cell), as_name) {
            (Some(side), None) | (None, Some((_, side))) => Ok(side),
            (Some(side), Some((_, named))) if side == named => Ok(side),
            // Between `left` and `right`, a letter can only be a name.
            (Some(_), Some((_, named))) if self == Self::Sides && cell.len() == 1 => Ok(named),
            (Some(_), Some(_)) => Err(format!(
                "the winner {cell:?} could be a side or the model of that name; write {first} or {second}"
            )),
            (None, None) => Err(format!(
                "the winner is {:?}; write {first}, {second}, tie, or the winning model's name",
                excerpt(cell)
            )),
        }
    }
}

fn word(cell: &str) -> Option<Winner> {
    let exact = |word: &str| match word {
        "left" | "model_a" | "modela" | "a" => Some(Winner::A),
        "right" | "model_b" | "modelb" | "b" => Some(Winner::B),
        "tie" | "draw" | "tiebothbad" | "bothbad" | "bothgood" => Some(Winner::Tie),
        _ => None,
    };
    exact(cell).or_else(|| exact(&plain(cell)))
}

/// `Model A` and `model_a` are both `modela`.
fn plain(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn at_line(line: u64, problem: String) -> ReadError {
    ReadError::Faulty { place: format!("line {line}"), problem }
}

#[cfg(test)]
mod tests;
