//! Conversations of one size for every model, so that latencies compare and deploying stays quick.

use tiltyard_domain::{
    chat::{ChatRequest, Message, TokenLimits},
    latency::{STRESS_INPUT_TOKENS, STRESS_OUTPUT_TOKENS},
    spec::Settings,
};

pub(crate) const LIMITS: TokenLimits = TokenLimits {
    max_input_tokens: Some(STRESS_INPUT_TOKENS),
    max_output_tokens: Some(STRESS_OUTPUT_TOKENS),
};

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
        if bytes > STRESS_INPUT_TOKENS as usize * BYTES_PER_TOKEN {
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

/// A short request, which shows that a submission's own settings work.
pub(crate) fn greeting() -> (ChatRequest, TokenLimits) {
    let chat_history = vec![Message::new(Message::USER, "Hello!")];
    (
        ChatRequest { chat_history, ..ChatRequest::default() },
        // Without a memory, Mistral's templates put in a system turn that is longer than the usual limit.
        TokenLimits { max_input_tokens: None, max_output_tokens: Some(4) },
    )
}

/// Whether the conversations cost a service the same under both, but for how soon replies happen to end.
pub(crate) fn is_same_work(one: &Settings, other: &Settings) -> bool {
    let work = |Settings { generation: it, reward_formatter, .. }: &Settings| {
        let sizes = [
            it.best_of,
            it.max_input_tokens.min(STRESS_INPUT_TOKENS),
            it.max_output_tokens.min(STRESS_OUTPUT_TOKENS),
        ];
        (sizes, reward_formatter.needs_chat_template())
    };
    work(one) == work(other)
}

#[cfg(test)]
mod tests {
    use tiltyard_domain::spec::{Draft, GenerationParams};

    use super::*;

    #[test]
    fn only_the_sizes_that_the_conversations_reach_make_other_work() {
        let draft = Draft { model_repo: "a/b".to_owned(), ..Draft::default() };
        let bare = draft.resolve().unwrap().assumed_settings();
        let is_same = |change: fn(&mut GenerationParams)| {
            let mut changed = bare.clone();
            change(&mut changed.generation);
            is_same_work(&bare, &changed)
        };
        assert!(
            is_same(|it| it.sampling.temperature = 0.3) && is_same(|it| it.max_output_tokens = 64)
        );
        assert!(!is_same(|it| it.best_of = 2) && !is_same(|it| it.max_output_tokens = 32));
    }
}
