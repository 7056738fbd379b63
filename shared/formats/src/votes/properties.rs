//! Whole files are read exactly, and damaged ones give an error or lose no row.

use std::io::BufReader;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::Config,
};
use serde_json::{Map, Value};
use tiltyard_domain::arena::{Tally, Winner};

use super::{
    ReadError, Votes,
    layout::LAYOUTS,
    rows::{Row, Rows},
};

const MODELS: [&str; 5] = ["x", "y-7b", "É (70B)", "left one", "z"];
const ONE_LINE: &str = "[a-c ,;\"]{0,8}";
const ANY_LINES: &str = "[2-4 ,;\"\n]{0,12}";

#[derive(Debug)]
struct File {
    /// The header, and then the votes.
    rows: Vec<Vec<String>>,
    tally: Tally,
    delimiter: u8,
    ending: &'static str,
}

impl File {
    fn lines(&self) -> Vec<String> {
        let line = |row: &Vec<String>| {
            let mut writer =
                csv::WriterBuilder::new().delimiter(self.delimiter).from_writer(vec![]);
            writer.write_record(row).unwrap();
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            text.strip_suffix('\n').unwrap().to_owned() + self.ending
        };
        self.rows.iter().map(line).collect()
    }

    fn json_lines(&self) -> Vec<String> {
        let line = |row: &Vec<String>| {
            let fields = self.rows[0].iter().cloned().zip(row.iter().cloned().map(Value::String));
            format!("{}\n", Value::Object(Map::from_iter(fields)))
        };
        self.rows[1..].iter().map(line).collect()
    }
}

/// Votes in any layout, with a column of `notes`, and the columns in any order.
fn files(notes: &'static str) -> impl Strategy<Value = File> {
    let outcomes = [Winner::A, Winner::B, Winner::Tie];
    let votes = prop::collection::vec((0..MODELS.len(), 1..MODELS.len(), 0..3usize, notes), 1..7);
    let order = Just(Vec::from_iter(0..6usize)).prop_shuffle();
    let form = (select(&b",;\t|"[..]), select(&["\n", "\r\n", "\r"][..]));
    (0..LAYOUTS.len(), votes, order, form).prop_map(move |(layout, votes, order, form)| {
        let (columns, (delimiter, ending)) = (LAYOUTS[layout].columns, form);
        let arranged = |cells: Vec<&str>| -> Vec<String> {
            order.iter().filter_map(|&at| cells.get(at).copied()).map(str::to_owned).collect()
        };
        let mut rows = vec![arranged([columns, &["note"]].concat())];
        let mut tally = Tally::default();
        for (a, step, outcome, note) in votes {
            let (a, b) = (MODELS[a], MODELS[(a + step) % MODELS.len()]);
            let cell = |at| match columns.len() - 2 {
                3 => ["0", "1"][usize::from(at == outcome)],
                _ => [columns[0], columns[1], "tie"][outcome],
            };
            let cells = [a, b].into_iter().chain((0..columns.len() - 2).map(cell));
            rows.push(arranged(cells.chain([&*note]).collect()));
            tally.add(a, b, outcomes[outcome].into());
        }
        File { rows, tally, delimiter, ending }
    })
}

#[derive(Debug, Clone)]
enum Damage {
    Insert(char),
    /// A quote at the start of a cell, and another at the end of a later line or cell.
    Enclose,
    /// The next quote, delimiter or line break is lost.
    DropMark,
    SwapLines,
}

fn damages() -> impl Strategy<Value = (Damage, [Index; 2])> {
    let kind = prop_oneof![
        select(&['"', '"', ',', ';', '\n', '\r', '\0', '\\'][..]).prop_map(Damage::Insert),
        Just(Damage::Enclose),
        Just(Damage::DropMark),
        Just(Damage::SwapLines),
    ];
    (kind, any::<[Index; 2]>())
}

fn damaged(mut lines: Vec<String>, delimiter: char, kind: &Damage, at: [Index; 2]) -> String {
    let mut text = lines.concat();
    let places = |marks: &[char]| Vec::from_iter(text.match_indices(marks).map(|(at, _)| at));
    match kind {
        Damage::Insert(extra) => {
            let starts = Vec::from_iter(text.char_indices().map(|(at, _)| at));
            text.insert(*at[0].get(&starts), *extra);
        }
        Damage::Enclose => {
            let borders = places(&[delimiter, '\n', '\r']);
            let [one, other] = at.map(|at| *at.get(&borders));
            text.insert(one.max(other), '"');
            text.insert(one.min(other) + 1, '"');
        }
        Damage::DropMark => {
            let marks = places(&['"', delimiter, '\n', '\r']);
            text.remove(*at[0].get(&marks));
        }
        Damage::SwapLines => {
            let [one, other] = at.map(|at| at.index(lines.len()));
            lines.swap(one, other);
            text = lines.concat();
        }
    }
    text
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..crate::seeded() })]

    #[test]
    fn a_whole_file_gives_its_votes_whatever_its_notes_hold(file in files(ANY_LINES)) {
        let array = format!("[{}]", file.json_lines().join(","));
        for text in [file.lines().concat(), file.json_lines().concat(), array] {
            let votes = Votes::read(text.as_bytes()).unwrap();
            prop_assert_eq!((&votes.tally, votes.warnings()), (&file.tally, vec![]), "{}", text);
        }
    }

    #[test]
    fn rows_have_the_cells_that_were_written_however_the_bytes_arrive(
        file in files(ANY_LINES),
        buffer_bytes in 1..9usize,
    ) {
        let text = file.lines().concat();
        let source = BufReader::with_capacity(buffer_bytes, text.as_bytes());
        let (mut rows, mut row) = (Rows::new(source, file.delimiter), Row::default());
        for written in &file.rows {
            prop_assert!(rows.read(&mut row).unwrap());
            prop_assert!(row.cells().eq(written.iter().map(String::as_bytes)), "{}", text);
        }
        prop_assert!(!rows.read(&mut row).unwrap());
    }

    #[test]
    fn a_damaged_file_gives_an_error_or_accounts_for_every_row(
        file in files(ONE_LINE),
        (kind, at) in damages(),
    ) {
        for (lines, delimiter) in [(file.lines(), file.delimiter), (file.json_lines(), b',')] {
            let text = damaged(lines, delimiter.into(), &kind, at);
            match Votes::read(text.as_bytes()) {
                Ok(votes) => {
                    let left_out: u64 = votes.left_out.values().map(|lines| lines.count).sum();
                    let (counted, written) = (votes.tally.votes(), file.tally.votes());
                    prop_assert!((counted..=counted + left_out).contains(&written), "{:?}", text);
                }
                Err(ReadError::Faulty { line, .. }) => {
                    prop_assert!((1..=text.split(['\n', '\r']).count() as u64).contains(&line));
                }
                Err(_) => {}
            }
        }
    }

    #[test]
    fn no_bytes_cause_a_panic(
        start in select(&["", "sep=", "left,right,winner\n", "[{", "{\"left\":"][..]),
        rest in prop::collection::vec(select(&b"xya,;\"\\\n\r #[]{}:\xc9"[..]), 0..40),
    ) {
        if let Ok(votes) = Votes::read(&*[start.as_bytes(), &rest].concat()) {
            prop_assert!(votes.tally.votes() > 0);
        }
    }
}
