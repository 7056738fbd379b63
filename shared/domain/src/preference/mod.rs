//! People's choices between two replies, from which judges are trained and against which they are checked.

mod agreement;

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::agreement::{Agreement, CheckTally, Comparison, JudgeCheck};
use crate::{arena::conversations::Conversation, chat::ChatRequest};

/// Of one file, or of one training.
pub const PAIRS_MAX: usize = 100_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Pair {
    pub prompt: Conversation,
    /// The chosen one, then the rejected one.
    pub replies: [String; 2],
}

/// The replies to one prompt, and the choices between them.
#[derive(Debug, Clone, PartialEq)]
pub struct Choices {
    pub prompt: Conversation,
    /// Each once.
    pub replies: Vec<String>,
    /// The place of the chosen one, and of the rejected one.
    pub pairs: Vec<[usize; 2]>,
}

/// Tells one prompt from another. A vote's chat has the same one as the pair that it is exported as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PromptDigest(u64);

impl PromptDigest {
    pub fn of(chat: &ChatRequest) -> Self {
        let turns = chat.chat_history.iter().map(|it| (chat.is_from_user(it), it.message.trim()));
        let digest = Sha256::digest(json!([chat.persona(), Vec::from_iter(turns)]).to_string());
        Self(digest.first_chunk().map_or(0, |&start| u64::from_be_bytes(start)))
    }
}

/// The prompts that a judge has learnt from, on which its agreement with people proves nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrainedOn(pub BTreeSet<PromptDigest>);

impl TrainedOn {
    /// Reads what `Display` writes. An error is the number of a line that is no digest.
    pub fn parse(text: &str) -> Result<Self, usize> {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let digest = |(number, line): (usize, &str)| {
            u64::from_str_radix(line.trim(), 16).map(PromptDigest).map_err(|_| number)
        };
        lines.map(digest).collect::<Result<_, _>>().map(Self)
    }

    pub fn has(&self, chat: &ChatRequest) -> bool {
        !self.0.is_empty() && self.0.contains(&PromptDigest::of(chat))
    }
}

impl fmt::Display for TrainedOn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|PromptDigest(digest)| writeln!(f, "{digest:016x}"))
    }
}

/// What came of training a judge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Training {
    /// Each pair was scored by a head that had not seen its prompt.
    #[serde(flatten)]
    pub agreement: Agreement,
    /// How many of the base's `layers` the judge has.
    pub layer: usize,
    pub layers: usize,
    /// The strength of the penalty on its head.
    pub regularization: f64,
}

impl Training {
    pub fn summary(&self) -> String {
        let Self { agreement, layer, layers, regularization } = self;
        format!(
            "{} Each pair was scored without learning from its prompt. The judge has {layer} of its base's {layers} layers, and a regularization of {regularization}.",
            agreement.summary()
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::chat::Message;

    /// Judges that people have stored hold these digests, so they can never change.
    #[test]
    fn a_prompts_digest_is_fixed_and_leaves_out_what_an_export_does() {
        let chat = |sender, memory: &str, prompt: &str| ChatRequest {
            memory: memory.to_owned(),
            prompt: prompt.to_owned(),
            chat_history: vec![Message::new(sender, "Hi")],
            ..ChatRequest::default()
        };
        let trained_on = TrainedOn::parse("965a8d68e19e2000\r\n").unwrap();
        assert!(trained_on.has(&chat("user", "A smith.\nTick.", "")));
        assert!(trained_on.has(&chat("Human", "A smith.", "Tick.")));
        assert!(!trained_on.has(&chat("Bot", "A smith.", "Tick.")));
        assert_eq!(TrainedOn::parse("00\n\nversion https://git-lfs"), Err(3));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read(digests: BTreeSet<u64>) {
            let written = TrainedOn(digests.into_iter().map(PromptDigest).collect());
            prop_assert_eq!(TrainedOn::parse(&written.to_string()), Ok(written));
        }
    }
}
