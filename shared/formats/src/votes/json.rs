//! Votes as JSON objects: one a line, or all in an array.

use std::{borrow::Cow, io::BufRead};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    ReadError, Votes, at_line,
    layout::{COLUMNS_MAX, LAYOUTS, Layout},
};

const FORM: &str = "write each vote as a JSON object, on one line or in an array, \
                    as pandas does with orient=\"records\"";

/// The columns of every layout. Only those of the object's own are decoded.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object", bound(deserialize = "'de: 'a"))]
struct Object<'a> {
    left: Option<&'a RawValue>,
    right: Option<&'a RawValue>,
    model_a: Option<&'a RawValue>,
    model_b: Option<&'a RawValue>,
    model_1: Option<&'a RawValue>,
    model_2: Option<&'a RawValue>,
    winner: Option<&'a RawValue>,
    winner_model_a: Option<&'a RawValue>,
    winner_model_b: Option<&'a RawValue>,
    winner_tie: Option<&'a RawValue>,
    g1_winner: Option<&'a RawValue>,
    g2_winner: Option<&'a RawValue>,
}

impl<'a> Object<'a> {
    fn get(&self, column: &str) -> Option<&'a RawValue> {
        match column {
            "left" => self.left,
            "right" => self.right,
            "model_a" => self.model_a,
            "model_b" => self.model_b,
            "model_1" => self.model_1,
            "model_2" => self.model_2,
            "winner" => self.winner,
            "winner_model_a" => self.winner_model_a,
            "winner_model_b" => self.winner_model_b,
            "winner_tie" => self.winner_tie,
            "g1_winner" => self.g1_winner,
            "g2_winner" => self.g2_winner,
            _ => None,
        }
    }

    fn add_to(&self, votes: &mut Votes, line: u64) -> Result<(), String> {
        let fits = |layout: &&Layout| layout.columns.iter().all(|name| self.get(name).is_some());
        let layout = (LAYOUTS.iter().find(fits))
            .ok_or_else(|| format!("a vote needs values under {}", Layout::choices()))?;
        let mut cells: [Cow<str>; COLUMNS_MAX] = Default::default();
        for (cell, column) in cells.iter_mut().zip(layout.columns) {
            *cell = (self.get(column).and_then(as_cell))
                .ok_or_else(|| format!("{column} is neither text nor a number; {FORM}"))?;
        }
        votes.add(layout.read(cells.each_ref().map(|cell| &**cell))?, line);
        Ok(())
    }
}

/// A value as a table would hold it.
fn as_cell(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        json if json.starts_with(['{', '[']) => None,
        json if json.contains('\\') => serde_json::from_str(json).ok().map(Cow::Owned),
        json => Some(json.trim_matches('"').into()),
    }
}

pub(super) fn read_lines(mut source: impl BufRead, votes: &mut Votes) -> Result<(), ReadError> {
    let (mut text, mut line) = (Vec::new(), 0);
    while source.read_until(b'\n', &mut text)? > 0 {
        line += 1;
        for object in serde_json::Deserializer::from_slice(&text).into_iter() {
            add(object, votes, line)?;
        }
        text.clear();
    }
    Ok(())
}

/// Unlike the other forms, an array is held in memory whole.
pub(super) fn read_array(mut source: impl BufRead, votes: &mut Votes) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let elements: Vec<&RawValue> = serde_json::from_slice(&bytes)
        .map_err(|error| at_line(error.line() as u64, explain(&error)))?;
    let (mut line, mut passed) = (1, 0);
    for json in elements.into_iter().map(RawValue::get) {
        // A raw value is a slice of the input, so its address gives its place.
        let start = json.as_ptr().addr() - bytes.as_ptr().addr();
        line += bytes[passed..start].iter().filter(|&&byte| byte == b'\n').count() as u64;
        passed = start;
        add(serde_json::from_str(json), votes, line)?;
    }
    Ok(())
}

fn add(object: serde_json::Result<Object>, votes: &mut Votes, line: u64) -> Result<(), ReadError> {
    (object.map_err(|error| explain(&error)).and_then(|object| object.add_to(votes, line)))
        .map_err(|problem| at_line(line, problem))
}

/// Serde's own place is left off, because it counts from the start of the object.
fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    format!("{}; {FORM}", text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause))
}
