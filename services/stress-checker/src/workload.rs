//! Conversations of one size for every model, so that latencies compare and deploying stays quick.

use tiltyard_domain::chat::{ChatRequest, Message, TokenLimits};

const INPUT_TOKENS: u32 = 512;
/// The size of Chaiverse's requests.
pub(crate) const LIMITS: TokenLimits =
    TokenLimits { max_input_tokens: Some(INPUT_TOKENS), max_output_tokens: Some(64) };

/// Each request gets its own, near the start of its prompt, so that no cached prefix flatters it.
const NAMES: [&str; 8] =
    ["Odile", "Bram", "Tamsin", "Keir", "Yara", "Fenwick", "Lio", "Marguerite"];

const EXCHANGES: [[&str; 2]; 4] = [
    [
        "Is the ferry running tonight? The sky over the headland looks bad.",
        "She runs if I say so, and I have crossed in worse. Sit near the middle and keep your bag off the floor.",
    ],
    [
        "How long have you worked this crossing?",
        "Nineteen years in spring. I learned the sandbanks by getting stuck on every one of them.",
    ],
    [
        "What is that light, low down on the left?",
        "The old customs house. Nobody has paid a toll there since the flood, but somebody still trims the lamp.",
    ],
    [
        "Do you ever think of doing something else?",
        "Every winter. Then the geese come back, the river smells of mud and apples, and I forget to.",
    ],
];

/// Few tokenizers spend less than a token on this much English.
const BYTES_PER_TOKEN: usize = 5;

pub(crate) fn conversation(number: usize) -> ChatRequest {
    let name = NAMES[number % NAMES.len()];
    let (mut chat_history, mut bytes) = (Vec::new(), 0);
    for [question, answer] in EXCHANGES.into_iter().cycle().skip(number) {
        if bytes > INPUT_TOKENS as usize * BYTES_PER_TOKEN {
            break;
        }
        bytes += question.len() + answer.len();
        chat_history.extend([Message::new(Message::USER, question), Message::new(name, answer)]);
    }
    chat_history.push(Message::new(
        Message::USER,
        "Tell me about the strangest passenger you ever carried.",
    ));
    ChatRequest {
        bot_name: name.to_owned(),
        memory: format!(
            "{name} pilots a night ferry across a wide river, and is dry, patient and fond of long stories."
        ),
        chat_history,
        ..ChatRequest::default()
    }
}
