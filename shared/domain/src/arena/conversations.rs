//! The chats on which judged battles are played, as a file: JSON objects, one after another.

use crate::chat::ChatRequest;

#[derive(Debug, thiserror::Error)]
pub enum ConversationsError {
    #[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("{0}; write each chat as a JSON object with bot_name, memory and chat_history")]
    Malformed(#[from] serde_json::Error),
    #[error("chat {0} has no message; put one in its chat_history")]
    Silent(usize),
    #[error("it holds no chats")]
    Empty,
}

/// Never empty.
pub fn read(bytes: &[u8]) -> Result<Vec<ChatRequest>, ConversationsError> {
    let text = crate::text::decode(bytes).map_err(|_| ConversationsError::Encoding)?;
    let chats: Vec<ChatRequest> = if text.trim_start().starts_with('[') {
        serde_json::from_str(&text)?
    } else {
        serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>()?
    };
    match chats.iter().position(|chat| chat.chat_history.is_empty()) {
        Some(index) => Err(ConversationsError::Silent(index + 1)),
        None if chats.is_empty() => Err(ConversationsError::Empty),
        None => Ok(chats),
    }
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
        for (second, expected) in [("{}", "chat 2 has no message"), ("{\"persona\": 1}", "line 2")]
        {
            let error = read(format!("{CHAT}\n{second}").as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
