//! Formatters that go by a name.

use strum::VariantNames;

use crate::{spec::nearest, text::excerpt};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, strum::VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Preset {
    #[default]
    Pygmalion,
    Vicuna,
    ChatMl,
    Llama3,
    Empty,
    /// The model's own.
    #[strum(to_string = "chat_template")]
    ChatTemplate,
}

impl Preset {
    /// Also takes `Llama 3`, and the names of Chaiverse's classes, such as `ChatMLFormatter`.
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '-', '_', '(', ')'], "");
        let given = letters(name);
        let given = given.strip_suffix("formatter").unwrap_or(&given);
        // `PromptFormatter` is the class that the others derive from.
        if matches!(given, "" | "prompt") {
            return Ok(Self::default());
        }
        let mut all = <Self as strum::VariantArray>::VARIANTS.iter().copied();
        all.find(|preset| letters(&preset.to_string()) == given).ok_or_else(|| {
            let remedy = match nearest(given, Self::VARIANTS.iter().copied()) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("use {}, or give templates", Self::VARIANTS.join(", ")),
            };
            format!("there is no preset {:?}; {remedy}", excerpt(name))
        })
    }

    /// For the memory, the example prompt, a bot's turn, a user's turn and the response.
    pub(super) fn templates(self) -> Option<[&'static str; 5]> {
        Some(match self {
            Self::Pygmalion => [
                "{bot_name}'s Persona: {memory}\n####\n",
                "{prompt}\n<START>\n",
                "{bot_name}: {message}\n",
                "{user_name}: {message}\n",
                "{bot_name}:",
            ],
            Self::Vicuna => [
                "### Instruction:\n{memory}\n",
                "### Input:\n{prompt}\n",
                "{bot_name}: {message}\n",
                "{user_name}: {message}\n",
                "### Response:\n{bot_name}:",
            ],
            Self::ChatMl => [
                "<|im_start|>system\n{memory}<|im_end|>\n",
                "<|im_start|>user\n{prompt}<|im_end|>\n",
                "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
                "<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
                "<|im_start|>assistant\n{bot_name}:",
            ],
            Self::Llama3 => [
                "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n{memory}\n\n",
                "{prompt}<|eot_id|>",
                "<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}: {message}<|eot_id|>",
                "<|start_header_id|>user<|end_header_id|>\n\n{user_name}: {message}<|eot_id|>",
                "<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}:",
            ],
            Self::Empty => ["", "", "{message}\n", "{message}\n", ""],
            Self::ChatTemplate => return None,
        })
    }

    /// Models that were tuned on turns have never seen half of one.
    pub(super) fn truncates_by_message(self) -> bool {
        matches!(self, Self::ChatMl | Self::Llama3 | Self::ChatTemplate)
    }
}
