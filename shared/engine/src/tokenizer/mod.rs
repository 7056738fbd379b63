//! Text to tokens and back.

mod guard;

use std::{collections::BTreeSet, panic, path::Path};

use serde::de::IgnoredAny;
use tiltyard_domain::prompt::Text;

use crate::{
    ModelError,
    checkpoint::{TOKENIZER_FILE, read_small},
};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What the tokenizer puts before every text: a begin token, or nothing.
    opening: Vec<u32>,
    /// A plain word to decode behind, since some decoders drop the space that starts a text.
    primer: Vec<u32>,
    primer_text: String,
    size: usize,
    /// Tokens from here on have no row in the model's embedding table.
    rows: usize,
}

impl Tokenizer {
    pub fn load(folder: &Path) -> Result<Self, ModelError> {
        Self::from_bytes(&read_small(folder, TOKENIZER_FILE)?)
    }

    /// From the contents of a `tokenizer.json`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        let malformed = |error: tokenizers::Error| ModelError::malformed(TOKENIZER_FILE, error);
        // The library panics on some faults, bad JSON among them, which is worth a better message.
        serde_json::from_slice::<IgnoredAny>(bytes).map_err(|error| malformed(error.into()))?;
        panic::catch_unwind(|| Self::parse_and_try(bytes))
            .unwrap_or_else(|_| Err("its settings cannot be read, or contradict each other".into()))
            .map_err(malformed)
    }

    fn parse_and_try(bytes: &[u8]) -> tokenizers::Result<Self> {
        let mut inner = tokenizers::Tokenizer::from_bytes(bytes)?;
        // Settings that training left in the file would pad or cut every prompt.
        inner.with_padding(None).with_truncation(None)?;

        let marked = inner.encode("a", true)?;
        let added =
            marked.get_sequence_ids().iter().take_while(|sequence| sequence.is_none()).count();
        let primer = inner.encode("a", false)?.get_ids().to_vec();
        let primer_text = inner.decode(&primer, true)?;
        let last_added = inner.get_added_tokens_decoder().into_keys().max();
        let size =
            inner.get_vocab_size(false).max(last_added.map_or(0, |token| token as usize + 1));
        Ok(Self {
            opening: marked.get_ids()[..added].to_vec(),
            primer,
            primer_text,
            size,
            rows: usize::MAX,
            inner,
        })
    }

    /// One more than the highest token.
    pub fn size(&self) -> usize {
        self.size
    }

    /// From now on, a token without one of these embedding rows is read as the text that spells it.
    pub fn limit_to(&mut self, rows: usize) {
        self.rows = rows;
    }

    /// Whether the token exists, and the model has a row for it.
    pub fn has(&self, token: u32) -> bool {
        (token as usize) < self.size.min(self.rows)
    }

    /// [`Self::encode_text`], for a text that is all markup.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, ModelError> {
        self.encode_text(&Text::markup(text))
    }

    /// With exactly one begin token if the model uses one, even when the markup spells its own.
    /// No control token comes of what was typed.
    pub fn encode_text(&self, text: &Text) -> Result<Vec<u32>, ModelError> {
        let tokens = self.encode_bare(text)?;
        Ok([&self.opening, tokens.strip_prefix(&self.opening[..]).unwrap_or(&tokens)].concat())
    }

    /// As [`Self::encode_text`], with no begin token but what the markup spells.
    pub fn encode_bare(&self, text: &Text) -> Result<Vec<u32>, ModelError> {
        self.encode_guarded(text).map_err(|error| ModelError::malformed(TOKENIZER_FILE, error))
    }

    /// The end of `text` that takes about `tokens` tokens.
    pub fn tail<'a>(&self, text: &'a str, tokens: usize) -> &'a str {
        let Ok(encoding) = self.inner.encode(text, false) else { return text };
        let start = match encoding.len().saturating_sub(tokens) {
            0 => 0,
            first => encoding.get_offsets().get(first).map_or(text.len(), |offsets| offsets.0),
        };
        &text[text.ceil_char_boundary(start)..]
    }

    /// The start of `text` that takes about `tokens` tokens.
    pub(crate) fn head<'a>(&self, text: &'a str, tokens: usize) -> &'a str {
        let encoding = self.inner.encode(text, false).unwrap_or_default();
        let end = encoding.get_offsets().get(tokens).map_or(text.len(), |offsets| offsets.0);
        &text[..text.floor_char_boundary(end)]
    }

    /// The text of a whole prompt, special tokens included.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.inner.decode(tokens, false).unwrap_or_default()
    }

    /// The text that `tokens` add to what came before, without special tokens.
    pub fn continuation(&self, tokens: &[u32]) -> String {
        self.decode_after_primer(tokens, true)
    }

    /// How one token reads in the middle of a text.
    pub fn piece(&self, token: u32) -> String {
        self.decode_after_primer(&[token], false)
    }

    pub fn token(&self, text: &str) -> Option<u32> {
        self.inner.token_to_id(text)
    }

    pub(crate) fn special_token(&self, text: &str) -> Option<u32> {
        self.inner.get_added_vocabulary().is_special_token(text).then(|| self.token(text))?
    }

    /// The token's text, if it is one that [`Self::continuation`] leaves out.
    pub fn special(&self, token: u32) -> Option<&str> {
        self.control(token).filter(|text| self.inner.get_added_vocabulary().is_special_token(text))
    }

    /// The characters that control tokens start with.
    pub(crate) fn control_initials(&self) -> BTreeSet<char> {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().keys();
        added.filter_map(|&token| self.control(token)?.trim_start().chars().next()).collect()
    }

    /// The begin token, if every text gets one.
    pub(crate) fn begin_token(&self) -> Option<&str> {
        self.control(*self.opening.first()?)
    }

    /// Whether `text` is one token that the model can read.
    pub(crate) fn knows(&self, text: &str) -> bool {
        self.token(text).is_some_and(|token| self.has(token))
    }

    fn decode_after_primer(&self, tokens: &[u32], skip_special: bool) -> String {
        let text =
            self.inner.decode(&[&self.primer, tokens].concat(), skip_special).unwrap_or_default();
        text.strip_prefix(&self.primer_text).unwrap_or(&text).to_owned()
    }
}

#[cfg(test)]
mod tests;
