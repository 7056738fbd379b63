//! Which class `AutoTokenizer` gives a folder to.

use tiltyard_domain::text::excerpt;

use super::{Draft, Settings, Vocabulary, byte_level, sentencepiece, unigram, wordpiece};

/// How a class builds a tokenizer around a vocabulary.
type Recipe = fn(Vocabulary, &Settings) -> Draft;

/// A class of transformers, by the kind of vocabulary that it is made for.
pub(super) enum Class {
    /// `TokenizersBackend`, which has no rules of its own and follows the vocabulary's file.
    Generic,
    /// SentencePiece's BPE.
    Pieces(Recipe),
    /// BPE over bytes.
    Bytes(Recipe),
    /// SentencePiece's Unigram.
    Unigram(Recipe),
    /// WordPiece.
    Words(Recipe),
    /// With the reason why its rules are not known.
    Unknown(String),
}

impl Class {
    pub(super) fn choose(model_type: &str, settings: &Settings) -> Self {
        let named = Self::named(settings);
        // transformers has no class of its own for these.
        let is_unlisted =
            matches!(model_type, "llama" | "smollm3") || model_type.starts_with("gemma4");
        if settings.names_own_code() {
            // transformers passes over the code where it has a class of its own to use.
            match named {
                None if !is_unlisted => {}
                None | Some(Self::Unknown(_)) => {
                    let reason = "it names the repository's own code, which is never run";
                    return Self::Unknown(reason.to_owned());
                }
                Some(class) => return class,
            }
        }
        match (model_type, named) {
            // For these, transformers does not trust the name.
            ("mistral" | "mistral3" | "ministral" | "ministral3" | "mixtral", _)
            | ("modernbert" | "phi3", _) => Self::Generic,
            ("qwen2", _) | ("qwen3" | "qwen3_moe", None) => Self::Bytes(byte_level::qwen2),
            ("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text", _) | ("qwen3_5_text", None) => {
                Self::Bytes(byte_level::qwen3_5)
            }
            (_, Some(class)) => class,
            ("gemma3" | "gemma3_text", None) => Self::Pieces(sentencepiece::gemma),
            ("deberta-v2", None) => Self::Unigram(unigram::deberta),
            ("gpt2", None) => Self::Bytes(byte_level::gpt2),
            ("roberta", None) => Self::Bytes(byte_level::roberta),
            ("bert", None) => Self::Words(wordpiece::bert),
            (_, None) => Self::Generic,
        }
    }

    pub(super) fn is_named_llama(settings: &Settings) -> bool {
        settings.class() == Some("LlamaTokenizer") && !settings.names_own_code()
    }

    /// The one that `tokenizer_class` names.
    pub(super) fn named(settings: &Settings) -> Option<Self> {
        Some(match settings.class()? {
            "TokenizersBackend" | "PreTrainedTokenizer" | "BloomTokenizer" => Self::Generic,
            "LlamaTokenizer" => Self::Pieces(sentencepiece::llama),
            "CodeLlamaTokenizer" => Self::Pieces(sentencepiece::code_llama),
            "GemmaTokenizer" => Self::Pieces(sentencepiece::gemma),
            "DebertaV2Tokenizer" => Self::Unigram(unigram::deberta),
            "GPT2Tokenizer" => Self::Bytes(byte_level::gpt2),
            "GPTNeoXTokenizer" => Self::Bytes(byte_level::gpt_neox),
            "Qwen2Tokenizer" => Self::Bytes(byte_level::qwen2),
            "Qwen3_5Tokenizer" => Self::Bytes(byte_level::qwen3_5),
            "RobertaTokenizer" | "BartTokenizer" => Self::Bytes(byte_level::roberta),
            "BertTokenizer" | "ElectraTokenizer" => Self::Words(wordpiece::bert),
            "DistilBertTokenizer" => Self::Words(wordpiece::distilbert),
            other => Self::Unknown(format!(
                "the tokenizer_class {:?} is not one that is known",
                excerpt(other)
            )),
        })
    }
}
