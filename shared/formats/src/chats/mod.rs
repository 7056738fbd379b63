//! Files of chats: JSON Lines or an array, with each row in any form that [`read_row`] takes.

mod card;
pub mod messages;
pub(crate) mod row;

use serde_json::{Value, value::RawValue};
use tiltyard_domain::arena::conversations::{Conversation, with_other_truths};

pub use self::{
    card::{Card, CardError},
    row::{CHAT_MAX_BYTES, read_row},
};
use crate::text::{self, NotText};

/// It is read whole, and has far more chats than any experiment plays.
pub const FILE_MAX_BYTES: usize = 256 << 20;
pub(crate) const BAD_ROWS_NAMED: usize = 5;
const BUILT_IN: &str = include_str!("../../../../examples/conversations.jsonl");

#[derive(Debug, thiserror::Error)]
pub enum ChatsError {
    #[error(transparent)]
    Encoding(#[from] NotText),
    #[error("line {line} is not JSON ({cause}); write one chat a line, or an array of chats")]
    Malformed { line: usize, cause: serde_json::Error },
    #[error("{}", .0.join("\n"))]
    BadRows(Vec<String>),
    #[error("it holds no chats")]
    Empty,
}

/// For a command that is given none.
pub fn built_in() -> Vec<Conversation> {
    read(BUILT_IN.as_bytes()).expect("a test reads them")
}

/// Never empty.
pub fn read(bytes: &[u8]) -> Result<Vec<Conversation>, ChatsError> {
    let text = text::decode(bytes)?;
    let (mut chats, mut bad) = (Vec::new(), Vec::new());
    for (number, row) in (1..).zip(rows(&text)?) {
        let parsed = serde_json::from_str(row).map_err(|error| format!("is not JSON ({error})"));
        match parsed.and_then(read_row) {
            Ok(chat) => chats.push(chat),
            Err(problem) => bad.push((number, row, problem)),
        }
    }
    if bad.is_empty() {
        return if chats.is_empty() {
            Err(ChatsError::Empty)
        } else {
            Ok(with_other_truths(chats))
        };
    }
    let named = bad.iter().take(BAD_ROWS_NAMED);
    let named = named.map(|(number, row, problem)| {
        format!("line {} (chat {number}) {problem}", line_of(row, &text))
    });
    let more = bad.len().saturating_sub(BAD_ROWS_NAMED);
    let rest = (more > 0).then(|| format!("{more} more rows cannot be used"));
    Err(ChatsError::BadRows(named.chain(rest).collect()))
}

/// The JSON of each chat, as a part of `text`.
fn rows(text: &str) -> Result<Vec<&str>, ChatsError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut rows = Vec::new();
    loop {
        let rest = text[values.byte_offset()..].trim_start();
        let value = match values.next() {
            None => return Ok(rows),
            Some(Ok(value)) => value.get(),
            Some(Err(cause)) => {
                // A row that is cut off is only found out on the next line.
                let line = if rest.starts_with('[') { cause.line() } else { line_of(rest, text) };
                return Err(ChatsError::Malformed { line, cause });
            }
        };
        match serde_json::from_str::<Vec<&RawValue>>(value) {
            Ok(items) if !items.first().is_some_and(|first| is_a_turn(first)) => {
                rows.extend(items.into_iter().map(RawValue::get));
            }
            _ => rows.push(value),
        }
    }
}

/// A list of turns is one chat, and any other list holds chats.
fn is_a_turn(item: &RawValue) -> bool {
    serde_json::from_str(item.get()).is_ok_and(|item: Value| row::speaker(&item).is_some())
}

/// Where `part`, which is a slice of `text`, starts.
fn line_of(part: &str, text: &str) -> usize {
    let offset = part.as_ptr().addr() - text.as_ptr().addr();
    text[..offset].matches('\n').count() + 1
}

#[cfg(test)]
mod tests;
