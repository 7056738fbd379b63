//! Votes as delimited text. Every row is counted, left out with a warning, or the cause of an error.

use std::{cmp::Ordering, io::BufRead};

use tiltyard_domain::arena::Tally;

use super::{
    LeftOut, ReadError, Votes, at_line,
    header::{Header, is_blank},
    layout::Entry,
    rows::{Row, Rows},
};

/// `start` is the beginning of `whole`.
pub(super) fn read(start: &[u8], whole: impl BufRead, votes: &mut Votes) -> Result<(), ReadError> {
    let header = Header::find(start)?;
    let (mut rows, mut row) = (Rows::new(whole, header.delimiter), Row::default());
    while rows.read(&mut row)? {
        let counted = match row.line.cmp(&header.row.line) {
            Ordering::Less => pass_title(&header, &row, votes).map(|()| false),
            Ordering::Equal => Ok(false),
            Ordering::Greater => count(&header, &row, votes),
        };
        (counted.and_then(|is_counted| check_lines(&header, &row, is_counted, &votes.tally)))
            .map_err(|problem| at_line(row.line, problem))?;
    }
    Ok(())
}

fn pass_title(header: &Header, row: &Row, votes: &mut Votes) -> Result<(), String> {
    if likeness(header, &Vec::from_iter(row.cells()), &votes.tally) > Likeness::Text {
        let line = header.row.line;
        return Err(format!(
            "it is a vote, but the header is on line {line}; move that to the top"
        ));
    }
    if !is_filler(row) && !row.cell(0).starts_with(b"sep=") {
        votes.leave_out(LeftOut::AboveHeader, row.line);
    }
    Ok(())
}

/// Says whether the row added a vote.
fn count(header: &Header, row: &Row, votes: &mut Votes) -> Result<bool, String> {
    let is_first = votes.tally.models().is_empty();
    match check_width(header, row, is_first).and_then(|()| header.read(|place| row.cell(place))) {
        Ok(entry) => {
            let is_vote = matches!(entry, Entry::Vote(..));
            votes.add(entry, row.line);
            Ok(is_vote)
        }
        Err(_) if is_filler(row) || header.is_repeated_in(row) => Ok(false),
        Err(problem) => Err(problem),
    }
}

/// A row may leave off its last cells, or add empty ones, where that cannot change its vote.
fn check_width(header: &Header, row: &Row, is_first: bool) -> Result<(), String> {
    let (width, expected) = (row.width(), header.row.width());
    let remedy = match width.cmp(&expected) {
        Ordering::Greater if header.hides_shifts() || !row.cells().skip(expected).all(is_blank) => {
            format!("put quotes around a cell that holds {:?}", char::from(header.delimiter))
        }
        Ordering::Less if header.hides_shifts() => "give it a cell for each column".to_owned(),
        Ordering::Less if is_first && ends_in_vote(header, width) => {
            format!("put the vote at the end of line {} on a line of its own", header.row.line)
        }
        _ => return Ok(()),
    };
    Err(format!("it has {width} cells and the header has {expected}; {remedy}"))
}

/// Whether a row of `width` cells is joined to the end of the header, for want of a line break.
fn ends_in_vote(header: &Header, width: usize) -> bool {
    let cells = Vec::from_iter(header.row.cells());
    let Some([joined, rest @ ..]) = cells.get((cells.len() - width).max(width - 1)..) else {
        return false;
    };
    (0..=joined.len()).any(|at| header.vote_in(&[&[&joined[at..]], rest].concat()).is_some())
}

/// Two stray quotes make one cell of the rows between them, and that is valid CSV. It shows only in
/// that more of the row's lines are votes than were counted.
fn check_lines(header: &Header, row: &Row, is_counted: bool, tally: &Tally) -> Result<(), String> {
    if !row.spans_lines() {
        return Ok(());
    }
    let lines = row.lines(header.delimiter);
    let likenesses = Vec::from_iter(lines.iter().map(|cells| likeness(header, cells, tally)));
    let at_least = |least| likenesses.iter().filter(|&&likeness| likeness >= least).count();
    let (known, votes) = (at_least(Likeness::KnownVote), at_least(Likeness::Vote));
    // In a long prompt a line may read as a vote by chance, but half of them will not.
    let written = lines.iter().filter(|cells| !cells.iter().copied().all(is_blank)).count();
    if (if 2 * votes >= written { votes } else { known }) <= usize::from(is_counted) {
        return Ok(());
    }
    Err(format!(
        "quotes make one row of the lines from here to line {}, though they read as separate votes; \
         close the quote where its cell ends or, if they are that cell's text, remove its column",
        row.line + lines.len() as u64 - 1
    ))
}

/// How much a line is like a row of votes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Text,
    Vote,
    /// On a model that other rows have.
    KnownVote,
}

fn likeness(header: &Header, cells: &[&[u8]], tally: &Tally) -> Likeness {
    let is_known = |model: &&str| tally.knows(model);
    let is_name = |model: &&str| is_known(model) || model.contains(char::is_alphabetic);
    let of = |cells: &[&[u8]]| {
        // A table of numbers reads as votes too, and so does "up, down, left, right".
        let is_prose = || header.model_places().iter().any(|&at| cells[at].starts_with(b" "));
        match header.vote_in(cells).filter(|models| models.iter().all(is_name)) {
            Some(models) if models.iter().any(is_known) => Likeness::KnownVote,
            Some(_) if !is_prose() => Likeness::Vote,
            _ => Likeness::Text,
        }
    };
    let width = header.row.width();
    if cells.len() <= width {
        return of(cells);
    }
    // The cells too many come from delimiters in a text, which may be in any column.
    let without_surplus = |at| [&cells[..at], &cells[at + cells.len() - width..]].concat();
    (0..=width).map(|at| of(&without_surplus(at))).fold(Likeness::Text, Likeness::max)
}

/// An empty row, or a comment.
fn is_filler(row: &Row) -> bool {
    (is_blank(row.cell(0)) || row.cell(0).starts_with(b"#")) && row.cells().skip(1).all(is_blank)
}
