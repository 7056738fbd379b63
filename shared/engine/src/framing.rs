//! Puts a classifier's own tokens around a text or a pair of texts, and cuts them to fit.

use serde::Deserialize;
use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Token};

use crate::{ModelError, checkpoint::TOKENIZER_FILE};

/// What a classifier reads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Input {
    pub(crate) tokens: Vec<u32>,
    /// For each token, which text it belongs to.
    pub(crate) types: Vec<u32>,
}

/// Which part of a first text that is too long is read. A second text always keeps its start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Start,
    End,
}

#[derive(Deserialize)]
pub(crate) struct Framing {
    post_processor: Option<PostProcessorWrapper>,
}

impl Framing {
    /// From the contents of a `tokenizer.json`.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        serde_json::from_slice(bytes).map_err(|error| ModelError::malformed(TOKENIZER_FILE, error))
    }

    /// The longer text is cut first, as in transformers.
    pub(crate) fn frame(
        &self,
        first: &[u32],
        second: Option<&[u32]>,
        keep: Keep,
        context: usize,
    ) -> Result<Input, ModelError> {
        let added =
            self.post_processor.as_ref().map_or(0, |frame| frame.added_tokens(second.is_some()));
        let room = context.checked_sub(added).ok_or_else(|| {
            ModelError::malformed(TOKENIZER_FILE, "it adds more tokens than the model can read")
        })?;
        let [first_len, second_len] = share(room, [first.len(), second.map_or(0, <[u32]>::len)]);
        let first = match keep {
            Keep::Start => &first[..first_len],
            Keep::End => &first[first.len() - first_len..],
        };
        let (first, second) =
            (encoding(first, 0), second.map(|second| encoding(&second[..second_len], 1)));
        let framed = match &self.post_processor {
            Some(frame) => frame
                .process(first, second, true)
                .map_err(|error| ModelError::malformed(TOKENIZER_FILE, error))?,
            None => Encoding::merge([first].into_iter().chain(second), false),
        };
        Ok(Input { tokens: framed.get_ids().to_vec(), types: framed.get_type_ids().to_vec() })
    }
}

/// The shorter text gets up to half of the room, and the longer what is left.
fn share(room: usize, [first, second]: [usize; 2]) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}

fn encoding(tokens: &[u32], kind: u32) -> Encoding {
    let tokens = tokens.iter().map(|&token| Token::new(token, String::new(), (0, 0)));
    Encoding::from_tokens(tokens.collect(), kind)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use tokenizers::{TruncationParams, truncate_encodings};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_pair_is_cut_as_the_library_cuts_it(room in 2..20usize, lengths in [0..20usize, 0..20usize]) {
            let [first, second] = lengths.map(|length| encoding(&vec![0; length], 0));
            let settings = TruncationParams { max_length: room, ..TruncationParams::default() };
            let (first, second) = truncate_encodings(first, Some(second), &settings).unwrap();
            prop_assert_eq!(share(room, lengths), [first.len(), second.unwrap().len()]);
        }
    }
}
