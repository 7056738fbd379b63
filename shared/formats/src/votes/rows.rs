//! Splits delimited text into rows of cells.
//!
//! The `csv` crate accepts any quoting and cannot report what it made of it, so one quote that is
//! never closed turns the rest of a file into a cell. Here a cell may run over several lines only if
//! it is quoted as RFC 4180 says. Within one line, where no row can be lost, quoting stays lenient.

use std::{io::BufRead, mem};

use tiltyard_domain::text::size;

use super::{ReadError, at_line};

const ROW_BYTES_MAX: usize = 64_000_000;
const QUOTING: &str = "close it where its cell ends, and write a quote inside a cell as \"\"";

#[derive(Default)]
pub(super) struct Row {
    /// The line that it starts on, from 1.
    pub(super) line: u64,
    /// The cells, end to end. Every kind of line break in them has become `\n`.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Row {
    pub(super) fn width(&self) -> usize {
        self.ends.len()
    }

    /// Empty beyond the last.
    pub(super) fn cell(&self, column: usize) -> &[u8] {
        self.ends.get(column).map_or(&[], |&end| &self.bytes[self.start(column)..end])
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|column| self.cell(column))
    }

    pub(super) fn spans_lines(&self) -> bool {
        self.bytes.contains(&b'\n')
    }

    /// The cells that each of its lines would have, if the quotes that join them were ordinary text.
    pub(super) fn lines(&self, delimiter: u8) -> Vec<Vec<&[u8]>> {
        let (mut lines, mut line) = (Vec::new(), Vec::new());
        for cell in self.cells() {
            if !cell.contains(&b'\n') {
                line.push(cell);
                continue;
            }
            for (at, part) in cell.split(|&byte| byte == b'\n').enumerate() {
                if at > 0 {
                    lines.push(mem::take(&mut line));
                }
                line.extend(part.split(|&byte| byte == delimiter));
            }
        }
        lines.push(line);
        lines
    }

    fn start(&self, column: usize) -> usize {
        column.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// What has been read of the cell that is not yet ended.
    fn open_cell(&self) -> &[u8] {
        &self.bytes[self.start(self.width())..]
    }

    fn end_cell(&mut self) {
        self.ends.push(self.bytes.len());
    }
}

pub(super) struct Rows<R> {
    source: R,
    delimiter: u8,
    /// By byte: whether it may be more than text.
    is_mark: [bool; 256],
    line: u64,
}

impl<R: BufRead> Rows<R> {
    pub(super) fn new(source: R, delimiter: u8) -> Self {
        let marks = [delimiter, b'"', b'\n', b'\r', 0];
        let is_mark = std::array::from_fn(|byte| marks.contains(&(byte as u8)));
        Self { source, delimiter, is_mark, line: 1 }
    }

    /// Puts the next row into `row`, and says whether there was one.
    pub(super) fn read(&mut self, row: &mut Row) -> Result<bool, ReadError> {
        row.line = self.line;
        row.bytes.clear();
        row.ends.clear();
        if self.source.fill_buf()?.is_empty() {
            return Ok(false);
        }
        loop {
            match self.copy_to_mark(row)? {
                None | Some(b'\n') => break,
                Some(b'"') if row.open_cell().iter().all(|&byte| byte == b' ') => {
                    self.copy_quoted(row)?;
                }
                Some(b'"') => row.bytes.push(b'"'),
                Some(_) => row.end_cell(),
            }
        }
        row.end_cell();
        Ok(true)
    }

    /// Copies what lies between an opening quote, which has been read, and its closing one.
    fn copy_quoted(&mut self, row: &mut Row) -> Result<(), ReadError> {
        let opened = self.line;
        loop {
            match self.copy_to_mark(row)? {
                None => return Err(at_line(opened, format!("a quote is never closed; {QUOTING}"))),
                Some(b'"') if !self.skip(b'"')? => break,
                Some(mark) => row.bytes.push(mark),
            }
        }
        if self.line == opened {
            return Ok(());
        }
        while self.skip(b' ')? {}
        match self.source.fill_buf()?.first() {
            Some(next) if ![self.delimiter, b'\n', b'\r'].contains(next) => Err(at_line(
                opened,
                format!(
                    "a quote runs on into the middle of a cell on line {}; {QUOTING}",
                    self.line
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Copies text up to the next delimiter, quote or line break, and returns that, with any line
    /// break as `\n`. `None` at the end of the file.
    fn copy_to_mark(&mut self, row: &mut Row) -> Result<Option<u8>, ReadError> {
        let mark = loop {
            if row.bytes.len() + row.width() > ROW_BYTES_MAX {
                let limit = size(ROW_BYTES_MAX as u64);
                let problem =
                    format!("the row is over {limit}; look for a quote that is not closed");
                return Err(at_line(row.line, problem));
            }
            let buffer = self.source.fill_buf()?;
            if buffer.is_empty() {
                return Ok(None);
            }
            let found = buffer.iter().position(|&byte| self.is_mark[usize::from(byte)]);
            let (length, mark) = found.map_or((buffer.len(), None), |at| (at, Some(buffer[at])));
            row.bytes.extend_from_slice(&buffer[..length]);
            self.source.consume(length + usize::from(mark.is_some()));
            if let Some(mark) = mark {
                break mark;
            }
        };
        match mark {
            // A crash can leave zeros where rows were.
            0 => Err(at_line(self.line, "it has a zero byte; export the file again".to_owned())),
            b'\n' | b'\r' => {
                if mark == b'\r' {
                    self.skip(b'\n')?;
                }
                self.line += 1;
                Ok(Some(b'\n'))
            }
            _ => Ok(Some(mark)),
        }
    }

    /// Passes over the next byte if it is `wanted`, and says whether it was.
    fn skip(&mut self, wanted: u8) -> Result<bool, ReadError> {
        let is_next = self.source.fill_buf()?.first() == Some(&wanted);
        self.source.consume(usize::from(is_next));
        Ok(is_next)
    }
}
