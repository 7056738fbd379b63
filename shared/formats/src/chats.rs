//! The chats on which judged battles are played, as a file: JSON objects, one after another.

use serde_json::{Map, Value};
use tiltyard_domain::arena::conversations::{Conversation, with_other_truths};

const FORM: &str =
    "write each chat as a JSON object with bot_name, memory, chat_history and optionally truth";

#[derive(Debug, thiserror::Error)]
pub enum ChatsError {
    #[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("{0}; {FORM}")]
    Malformed(#[from] serde_json::Error),
    #[error("{0}: {1}; {FORM}")]
    Invalid(String, serde_json::Error),
    #[error("chat {0} has no message; put one in its chat_history")]
    Silent(usize),
    #[error("it holds no chats")]
    Empty,
}

/// Never empty.
pub fn read(bytes: &[u8]) -> Result<Vec<Conversation>, ChatsError> {
    let text = crate::text::decode(bytes).map_err(|_| ChatsError::Encoding)?;
    let mut rows = Vec::new();
    if text.trim_start().starts_with('[') {
        for (number, fields) in (1..).zip(serde_json::from_str::<Vec<_>>(&text)?) {
            let invalid = |error| ChatsError::Invalid(format!("chat {number}"), error);
            rows.push(row(fields).map_err(invalid)?);
        }
    } else {
        let mut objects = serde_json::Deserializer::from_str(&text).into_iter();
        while let Some(fields) = objects.next() {
            rows.push(row(fields?).map_err(|error| {
                let line = text[..objects.byte_offset()].lines().count();
                ChatsError::Invalid(format!("line {line}"), error)
            })?);
        }
    }
    match rows.iter().position(|row| row.chat.chat_history.is_empty()) {
        Some(index) => Err(ChatsError::Silent(index + 1)),
        None if rows.is_empty() => Err(ChatsError::Empty),
        None => Ok(with_other_truths(rows)),
    }
}

/// In two steps, since a flattened `ChatRequest` would no longer refuse a misspelt field.
fn row(mut fields: Map<String, Value>) -> serde_json::Result<Conversation> {
    let truth: Option<String> = serde_json::from_value(fields.remove("truth").unwrap_or_default())?;
    let chat = serde_json::from_value(fields.into())?;
    let truth = truth.filter(|truth| !truth.trim().is_empty());
    Ok(Conversation { chat, truth, other_truths: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAT: &str = r#"{"chat_history": [{"sender": "user", "message": "Hi"}]}"#;

    #[test]
    fn lines_and_an_array_are_read_alike_and_a_slip_is_named() {
        let lines = read(format!("\u{feff}{CHAT}\r\n\r\n{CHAT}").as_bytes()).unwrap();
        assert_eq!(
            (lines.len(), read(format!("[{CHAT}, {CHAT}]").as_bytes()).unwrap()),
            (2, lines)
        );
        for (second, expected) in [
            ("{}", "chat 2 has no message"),
            ("{\"persona\": 1}", "line 2"),
            ("{\"truth\": [\"I knit.\"]}", "line 2"),
            ("{\"truth\" 1}", "line 2"),
        ] {
            let error = read(format!("{CHAT}\n{second}").as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_chat_gets_a_few_other_truths_of_its_own_character() {
        let row = |(name, truth): (char, char)| {
            CHAT.replacen('{', &format!(r#"{{"bot_name": "{name}", "truth": "{truth}", "#), 1)
        };
        let file = String::from_iter("AAAAAAB".chars().zip("1123456".chars()).map(row));
        let others =
            read(file.as_bytes()).unwrap().into_iter().map(|row| row.other_truths.concat());
        assert_eq!(Vec::from_iter(others), ["234", "234", "134", "124", "123", "123", ""]);
    }

    #[test]
    fn a_chat_may_carry_a_truth_and_a_blank_one_is_none() {
        for (written, truth) in [("\"I knit.\"", Some("I knit.")), ("\" \"", None), ("null", None)]
        {
            let row = CHAT.replacen('{', &format!("{{\"truth\": {written}, "), 1);
            assert_eq!(read(row.as_bytes()).unwrap()[0].truth.as_deref(), truth);
        }
    }
}
