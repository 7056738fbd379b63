//! Files of votes: CSV or JSON Lines, read as a stream and written one vote at a time.

mod header;
mod json;
mod layout;
mod rows;
mod table;
mod write;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use self::layout::{Entry, Layout};
pub use self::write::{CSV_HEADER, Row, cell as csv_cell};
use tiltyard_domain::arena::Tally;

/// The header must be within this much of the start.
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it holds no votes")]
    Empty,
    #[error("it is a workbook, Parquet, an archive or another binary file; save the votes as CSV")]
    Binary,
    #[error("no header names the columns {choices}; the file starts with {0:?}", choices = Layout::choices())]
    NoHeader(String),
    #[error("line {line}: {problem}")]
    Faulty { line: u64, problem: String },
}

#[derive(Debug, Default)]
pub struct Votes {
    pub tally: Tally,
    left_out: BTreeMap<LeftOut, Lines>,
}

/// Why rows that are not faulty are not counted.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum LeftOut {
    #[strum(to_string = "rows above the header")]
    AboveHeader,
    #[strum(to_string = "votes with one model on both sides")]
    AgainstItself,
    #[strum(to_string = "battles on which the judge gave an error")]
    JudgeFailed,
}

#[derive(Debug)]
struct Lines {
    first: u64,
    count: u64,
}

impl Votes {
    pub fn read(mut source: impl Read) -> Result<Self, ReadError> {
        Self::read_from(&mut source)
    }

    /// Not generic, so that it is compiled here, where release builds optimize in full.
    fn read_from(source: &mut dyn Read) -> Result<Self, ReadError> {
        // A byte order mark is obeyed, as files from Excel and PowerShell need.
        let mut text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut start = Vec::new();
        text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start)?;
        let whole = BufReader::with_capacity(BUFFER_BYTES, start.chain(text));

        let mut votes = Self::default();
        match start.trim_ascii_start() {
            [] => return Err(ReadError::Empty),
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
        let left_out = self.left_out.iter().map(|(rows, Lines { first, count })| {
            format!("{rows} are left out: {count}, starting on line {first}")
        });
        alike.chain(left_out).collect()
    }

    fn add(&mut self, entry: Entry, line: u64) {
        match entry {
            Entry::Vote(models, winner) => match models.map(with_plain_spaces) {
                [a, b] if a == b => self.leave_out(LeftOut::AgainstItself, line),
                [a, b] => self.tally.add(&a, &b, winner.into()),
            },
            Entry::AgainstItself => self.leave_out(LeftOut::AgainstItself, line),
            Entry::JudgeFailed => self.leave_out(LeftOut::JudgeFailed, line),
        }
    }

    fn leave_out(&mut self, why: LeftOut, line: u64) {
        self.left_out.entry(why).or_insert(Lines { first: line, count: 0 }).count += 1;
    }
}

/// A name that was pasted from a page can have no-break spaces, which look the same.
fn with_plain_spaces(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.replace('\u{a0}', " ").into() }
}

/// `Model A` and `model_a` are both `modela`.
fn plain(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn at_line(line: u64, problem: String) -> ReadError {
    ReadError::Faulty { line, problem }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
