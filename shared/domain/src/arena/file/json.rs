//! Votes as JSON objects: one a line, or all in an array.

use std::{borrow::Cow, io::BufRead};

use serde::Deserialize;

use super::{COLUMNS, Naming, ReadError, Votes, at_line};

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Object<'a> {
    #[serde(borrow)]
    left: Option<Text<'a>>,
    #[serde(borrow)]
    right: Option<Text<'a>>,
    #[serde(borrow)]
    model_a: Option<Text<'a>>,
    #[serde(borrow)]
    model_b: Option<Text<'a>>,
    #[serde(borrow)]
    winner: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it is the whole of a field.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Object<'_> {
    fn add_to(self, votes: &mut Votes) -> Result<(), String> {
        match self {
            Self { left: Some(a), right: Some(b), winner: Some(winner), .. } => {
                votes.add(Naming::Sides, [&a.0, &b.0, &winner.0])
            }
            Self { model_a: Some(a), model_b: Some(b), winner: Some(winner), .. } => {
                votes.add(Naming::Letters, [&a.0, &b.0, &winner.0])
            }
            _ => Err(format!("a vote needs text under {COLUMNS}")),
        }
    }
}

pub(super) fn read_lines(mut source: impl BufRead, votes: &mut Votes) -> Result<(), ReadError> {
    let (mut line, mut number) = (Vec::new(), 0);
    while source.read_until(b'\n', &mut line)? > 0 {
        number += 1;
        for object in serde_json::Deserializer::from_slice(&line).into_iter::<Object>() {
            let object = object.map_err(|error| {
                format!("{}; write each vote as a JSON object on one line", without_place(&error))
            });
            object.and_then(|object| object.add_to(votes)).map_err(|why| at_line(number, why))?;
        }
        line.clear();
    }
    Ok(())
}

/// Unlike the other forms, an array is held in memory whole.
pub(super) fn read_array(mut source: impl BufRead, votes: &mut Votes) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let objects: Vec<Object> = serde_json::from_slice(&bytes)
        .map_err(|error| at_line(error.line() as u64, without_place(&error)))?;
    objects.into_iter().zip(1..).try_for_each(|(object, number)| {
        (object.add_to(votes))
            .map_err(|problem| ReadError::Faulty { place: format!("vote {number}"), problem })
    })
}

fn without_place(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}
