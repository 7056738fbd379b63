//! A tokenizer as its class lays it out, before it has the added tokens of its settings.

use std::collections::HashSet;

use serde_json::Value;
use tokenizers::{AddedToken, Tokenizer};

use super::{Added, Frame, Settings};

/// All that a class takes from a file.
#[derive(Default)]
pub(super) struct Vocabulary {
    /// The file's name.
    pub(super) source: &'static str,
    pub(super) ids: Value,
    pub(super) merges: Value,
    /// The token for a character that has no other, if the file has one.
    pub(super) unknown: Option<String>,
    /// Tokens that the file marks as never to be split.
    pub(super) added: Vec<Added>,
    /// The step in which SentencePiece rewrites characters, if the file has one.
    pub(super) character_map: Option<Value>,
}

pub(super) struct Draft {
    /// The file that the vocabulary came from.
    pub(super) source: &'static str,
    /// In the form of a `tokenizer.json`.
    pub(super) json: Value,
    /// The special tokens that its class has unless the settings say otherwise, by their keys there.
    pub(super) defaults: &'static [(&'static str, &'static str)],
    /// Tokens that the vocabulary itself marks as never to be split.
    pub(super) added: Vec<Added>,
    pub(super) frame: Frame,
    /// Whether added tokens are always looked for in the text as it was typed.
    pub(super) is_matched_raw: bool,
    /// Whether the special tokens that the settings name lose their options, such as `rstrip`.
    pub(super) resets_special_tokens: bool,
    /// Whether the model is told which text of a pair each token is of, unless the settings say.
    pub(super) gives_types: bool,
}

impl Draft {
    pub(super) fn new(source: &'static str, json: Value) -> Self {
        Self {
            source,
            json,
            defaults: &[],
            added: Vec::new(),
            frame: Frame::AsSaved,
            is_matched_raw: false,
            resets_special_tokens: false,
            gives_types: false,
        }
    }

    /// The added tokens must have their ids before the frame can name them.
    pub(super) fn finish(&self, settings: &Settings) -> tokenizers::Result<Tokenizer> {
        let mut tokenizer = Tokenizer::from_bytes(self.json.to_string())?;
        let tokens = self.tokens_to_add(settings, &tokenizer);
        tokenizer.add_tokens(tokens)?;
        self.frame.apply(&mut tokenizer, self.defaults, settings)?;
        Ok(tokenizer)
    }

    /// In the order in which they get their ids. Of one that is stated twice, the later options count.
    fn tokens_to_add(&self, settings: &Settings, tokenizer: &Tokenizer) -> Vec<AddedToken> {
        let (named, listed) = (settings.named(self.defaults), settings.listed());
        let contents = |tokens: &[Added]| -> HashSet<String> {
            tokens.iter().map(|token| token.content.clone()).collect()
        };
        let (is_named, is_listed) = (contents(&named), contents(&listed));
        let present = tokenizer.get_added_tokens_decoder();
        let present = |token: &Added| present.get(&tokenizer.token_to_id(&token.content)?);

        // Only a token that is stated in full replaces one that the tokenizer has.
        let stated = (settings.numbered.values())
            .filter(|token| present(token) != Some(&token.to_library()));
        let others = named.iter().chain(&listed).chain(&self.added);
        let others = others.filter(|token| present(token).is_none());
        let convert = |token: &Added| {
            let is_named = is_named.contains(&token.content);
            if self.resets_special_tokens && (is_named || is_listed.contains(&token.content)) {
                return AddedToken::from(&token.content, true);
            }
            let token = Added { special: token.special || is_named, ..token.clone() }.to_library();
            AddedToken { normalized: token.normalized && !self.is_matched_raw, ..token }
        };
        let mut seen: HashSet<_> = stated.clone().map(|token| &token.content).collect();
        stated.chain(others.filter(|&token| seen.insert(&token.content))).map(convert).collect()
    }
}
