//! Votes as delimited text. The header says which delimiter it is, and what stands above it is skipped.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::{Naming, ReadError, Votes, at_line, plain};
use crate::text::excerpt;

const DELIMITERS: [u8; 4] = *b",;\t|";

struct Header {
    delimiter: u8,
    /// Its place among the records.
    record: usize,
    cells: ByteRecord,
    naming: Naming,
    columns: [usize; 3],
}

/// `start` is the beginning of `whole`.
pub(super) fn read(start: &[u8], whole: impl Read, votes: &mut Votes) -> Result<(), ReadError> {
    // With one byte ending every record, the last too, the reader's count of lines is exact.
    let ending = [if start.contains(&b'\n') { b'\n' } else { b'\r' }];
    let header = find_header(start, ending[0])?;
    let mut reader = reader(whole.chain(&ending[..]), header.delimiter, ending[0]);
    let mut record = ByteRecord::new();
    for _ in 0..=header.record {
        reader.read_byte_record(&mut record).map_err(io::Error::from)?;
    }
    while reader.read_byte_record(&mut record).map_err(io::Error::from)? {
        if let Err(problem) = add(&header, &record, votes)
            && !is_no_vote(&header, &record)
        {
            let next = reader.position();
            return Err(at_line(next.record().max(next.line() - 1), problem));
        }
    }
    Ok(())
}

fn add(header: &Header, record: &ByteRecord, votes: &mut Votes) -> Result<(), String> {
    // An unquoted delimiter in a name would otherwise move the cells without anyone noticing.
    if record.len() > header.cells.len() && !record.iter().skip(header.cells.len()).all(is_blank) {
        return Err(format!(
            "it has {} cells and the header has {}; put quotes around a cell that holds {:?}",
            record.len(),
            header.cells.len(),
            char::from(header.delimiter)
        ));
    }
    let cell = |column| {
        str::from_utf8(record.get(column).unwrap_or_default())
            .map_err(|_| "it is not UTF-8 text; save the file as UTF-8")
    };
    let [a, b, winner] = header.columns;
    votes.add(header.naming, [cell(a)?, cell(b)?, cell(winner)?])
}

/// An empty row, a comment, or the header again, as files that were joined together have it.
fn is_no_vote(header: &Header, record: &ByteRecord) -> bool {
    let is_comment = record.as_slice().starts_with(b"#") && record.iter().skip(1).all(is_blank);
    record.iter().all(is_blank) || is_comment || names(record) == names(&header.cells)
}

fn find_header(start: &[u8], ending: u8) -> Result<Header, ReadError> {
    let in_record = |delimiter, record, cells: ByteRecord| {
        let names = names(&cells);
        let (naming, columns) =
            [Naming::Sides, Naming::Letters].into_iter().find_map(|naming| {
                let [a, b, winner] = (naming.columns())
                    .map(|wanted| names.iter().position(|name| *name == plain(wanted)));
                Some((naming, [a?, b?, winner?]))
            })?;
        Some(Header { delimiter, record, cells, naming, columns })
    };
    let found = DELIMITERS.into_iter().find_map(|delimiter| {
        let records = reader(start, delimiter, ending).into_byte_records().map_while(Result::ok);
        records.enumerate().find_map(|(record, cells)| in_record(delimiter, record, cells))
    });
    let header = found.ok_or_else(|| {
        let text = String::from_utf8_lossy(start.trim_ascii_start());
        ReadError::NoHeader(excerpt(text.split(['\n', '\r']).next().unwrap_or_default()))
    })?;

    let names = names(&header.cells);
    let is_repeated = |name: &&str| names.iter().filter(|other| **other == plain(name)).count() > 1;
    match header.naming.columns().into_iter().find(is_repeated) {
        Some(name) => Err(ReadError::Faulty {
            place: "the header".to_owned(),
            problem: format!("two columns are named {name}; rename one"),
        }),
        None => Ok(header),
    }
}

fn reader<R: Read>(source: R, delimiter: u8, ending: u8) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .terminator(Terminator::Any(ending))
        .from_reader(source)
}

fn names(record: &ByteRecord) -> Vec<String> {
    record.iter().map(|cell| plain(&String::from_utf8_lossy(cell))).collect()
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}
