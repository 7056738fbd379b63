//! The header of delimited text, which says what the delimiter is and where a row has its vote.

use tiltyard_domain::text::excerpt;

use super::{
    ReadError, at_line,
    layout::{COLUMNS_MAX, Entry, LAYOUTS, Layout},
    plain,
    rows::{Row, Rows},
};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub(super) struct Header {
    pub(super) delimiter: u8,
    pub(super) row: Row,
    layout: &'static Layout,
    /// Where the layout's columns are.
    places: Vec<usize>,
}

impl Header {
    /// The first row of `start` that has the columns of a layout, under any delimiter.
    pub(super) fn find(start: &[u8]) -> Result<Self, ReadError> {
        let declared = start.strip_prefix(b"sep=").and_then(<[u8]>::first).copied();
        let mut found: Option<Self> = None;
        for delimiter in declared.into_iter().chain(DELIMITERS) {
            let before = found.as_ref().map_or(u64::MAX, |header| header.row.line);
            found = Self::first(start, delimiter, before).or(found);
        }
        let header = found.ok_or_else(|| {
            if start.contains(&0) {
                return ReadError::Binary;
            }
            let text = String::from_utf8_lossy(start.trim_ascii_start());
            ReadError::NoHeader(excerpt(text.split(['\n', '\r']).next().unwrap_or_default()))
        })?;

        let names = names(&header.row);
        let count = |column| names.iter().filter(|name| **name == plain(column)).count();
        match header.layout.columns.iter().copied().find(|&column| count(column) > 1) {
            Some(name) => {
                Err(at_line(header.row.line, format!("two columns are named {name}; rename one")))
            }
            None => Ok(header),
        }
    }

    fn first(start: &[u8], delimiter: u8, before_line: u64) -> Option<Self> {
        let (mut rows, mut row) = (Rows::new(start, delimiter), Row::default());
        while rows.read(&mut row).ok()? && row.line < before_line {
            let names = names(&row);
            let place = |column: &&str| names.iter().position(|name| *name == plain(column));
            for layout in &LAYOUTS {
                if let Some(places) = layout.columns.iter().map(place).collect() {
                    return Some(Self { delimiter, row, layout, places });
                }
            }
        }
        None
    }

    /// What a row says, given the cell in each of its columns.
    pub(super) fn read<'a>(&self, cell: impl Fn(usize) -> &'a [u8]) -> Result<Entry<'a>, String> {
        let mut cells = [""; COLUMNS_MAX];
        for (text, &place) in cells.iter_mut().zip(&self.places) {
            *text = str::from_utf8(cell(place))
                .map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
        }
        self.layout.read(cells)
    }

    /// The models of `cells`, if they hold a vote.
    pub(super) fn vote_in<'a>(&self, cells: &[&'a [u8]]) -> Option<[&'a str; 2]> {
        if self.places.iter().any(|&place| place >= cells.len()) {
            return None;
        }
        match self.read(|place| cells[place]) {
            Ok(Entry::Vote(models, _)) => Some(models),
            _ => None,
        }
    }

    pub(super) fn model_places(&self) -> [usize; 2] {
        [self.places[0], self.places[1]]
    }

    /// Whether a cell too few or too many could put other text in a model's place, and still leave
    /// a vote. An outcome after the models would no longer read, and the last cell would be empty.
    pub(super) fn hides_shifts(&self) -> bool {
        let last_model = self.places[0].max(self.places[1]);
        let mut later = self.row.cells().skip(last_model + 1);
        self.places.iter().all(|&place| place <= last_model) && later.any(|name| !is_blank(name))
    }

    /// Files that were joined together have the header again.
    pub(super) fn is_repeated_in(&self, row: &Row) -> bool {
        names(row) == names(&self.row)
    }
}

pub(super) fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn names(row: &Row) -> Vec<String> {
    row.cells().map(|cell| plain(&String::from_utf8_lossy(cell))).collect()
}
