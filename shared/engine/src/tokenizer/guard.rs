//! The library's encoding, step by step, less the tokens that must not come of a text: control
//! tokens that a user typed any part of, and tokens that the model has no row for.
//!
//! The text is never encoded in parts, since tokens span the seams between markup and content.

use std::ops::Range;

use tiltyard_domain::prompt::Text;
use tokenizers::{
    AddedToken, Model, NormalizedString, Normalizer, OffsetReferential, OffsetType,
    PreTokenizedString, PreTokenizer, Result, Token, normalizer,
};

use super::Tokenizer;

/// An added token, and its bytes in the whole text.
type Found = (u32, Range<usize>);

impl Tokenizer {
    /// The token's text, if it is a control token. Fine-tuners often add their turn markers without
    /// flagging them as special, so any added token in brackets counts.
    pub(crate) fn control(&self, token: u32) -> Option<&str> {
        let AddedToken { content, special, .. } = self.added(token)?;
        let in_brackets = content.starts_with(['<', '[']) && content.ends_with(['>', ']']);
        (*special || in_brackets).then_some(content)
    }

    pub(super) fn encode_guarded(&self, text: &Text) -> Result<Vec<u32>> {
        let mut pieces = self
            .inner
            .get_added_vocabulary()
            .extract_and_normalize(self.inner.get_normalizer(), text);
        let (allowed, forbidden): (Vec<_>, Vec<_>) =
            tokens_of(&pieces).partition(|found| self.allows(found, text));
        if !forbidden.is_empty() {
            pieces = self.extract_only(allowed, text)?;
        }
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| self.spell(piece.get()))?;
        Ok(tokens_of(&pieces).map(|(token, _)| token).collect())
    }

    fn allows(&self, (token, bytes): &Found, text: &Text) -> bool {
        // Some tokens swallow the white space beside them, and that may well be typed.
        let matched = text.get(bytes.clone()).unwrap_or_default();
        let start = bytes.start + matched.len() - matched.trim_start().len();
        let is_typed = text.has_typed(start..start + matched.trim().len());
        self.has(*token) && !(is_typed && self.control(*token).is_some())
    }

    /// As in the library, some added tokens are taken out before normalizing, and the rest after.
    fn extract_only(&self, found: Vec<Found>, text: &str) -> Result<PreTokenizedString> {
        let (after, before): (Vec<_>, Vec<_>) = (found.into_iter())
            .partition(|(token, _)| self.added(*token).is_some_and(|added| added.normalized));
        let mut pieces = PreTokenizedString::from(text);
        pieces.split(|_, piece| Ok(cut(&piece, &before)))?;
        if let Some(normalizer) = self.inner.get_normalizer() {
            pieces.normalize(|piece| normalizer.normalize(piece))?;
        }
        pieces.split(|_, piece| Ok(cut(&piece, &after)))?;
        Ok(pieces)
    }

    /// A vocabulary may list its control tokens as ordinary words too, as Unigram's do. Those are
    /// then spelt a character at a time.
    fn spell(&self, piece: &str) -> Result<Vec<Token>> {
        let (model, mut tokens) = (self.inner.get_model(), Vec::new());
        for token in model.tokenize(piece)? {
            let source = piece.get(token.offsets.0..token.offsets.1).unwrap_or_default();
            if self.has(token.id) && self.control(token.id) != Some(source) {
                tokens.push(token);
                continue;
            }
            for character in source.chars() {
                let spelt = model.tokenize(character.encode_utf8(&mut [0; 4]))?;
                tokens.extend(spelt.into_iter().filter(|token| self.has(token.id)));
            }
        }
        Ok(tokens)
    }

    fn added(&self, token: u32) -> Option<&AddedToken> {
        self.inner.get_added_vocabulary().get_added_tokens_decoder().get(&token)
    }
}

/// The tokens that are settled so far, each with the bytes of its piece.
fn tokens_of(pieces: &PreTokenizedString) -> impl Iterator<Item = Found> {
    let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::Byte);
    splits.into_iter().flat_map(|(_, (start, end), tokens)| {
        tokens.iter().flatten().map(move |token| (token.id, start..end))
    })
}

/// Splits `piece` around those of `found` that lie in it.
fn cut(piece: &NormalizedString, found: &[Found]) -> Vec<(NormalizedString, Option<Vec<Token>>)> {
    let (start, end) = piece.offsets_original();
    let within = found[found.partition_point(|(_, bytes)| bytes.start < start)..]
        .iter()
        .take_while(|(_, bytes)| bytes.end <= end);
    let (mut parts, mut at) = (Vec::new(), start);
    for (token, bytes) in within {
        parts.push((at..bytes.start, None));
        parts.push((bytes.clone(), Some(vec![Token::new(*token, String::new(), (0, 0))])));
        at = bytes.end;
    }
    parts.push((at..end, None));
    (parts.into_iter().filter(|(bytes, _)| !bytes.is_empty()))
        .filter_map(|(bytes, tokens)| {
            let own = normalizer::Range::Original(bytes.start - start..bytes.end - start);
            Some((piece.slice(own)?, tokens))
        })
        .collect()
}
