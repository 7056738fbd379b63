//! Cuts a reply into pieces of the size that a classifier was trained on.

use unicode_segmentation::UnicodeSegmentation;

/// Whole sentences, gathered until they have `words_min` words. A sentence that would not end is
/// cut, so that no passage has more than three times that many. Nothing with a word in it is left out.
pub(super) fn split(text: &str, words_min: usize) -> Vec<&str> {
    let (mut starts, mut words) = (vec![0], 0);
    for (offset, sentence) in text.split_sentence_bound_indices() {
        for (place, (at, _)) in sentence.unicode_word_indices().enumerate() {
            if place == 0 && words >= words_min {
                starts.push(offset);
                words = 0;
            } else if words >= 3 * words_min {
                starts.push(offset + at);
                words = 0;
            }
            words += 1;
        }
    }
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    starts.iter().zip(ends).map(|(&start, end)| text[start..end].trim()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn short_sentences_stay_together_and_an_endless_one_is_cut() {
        assert_eq!(
            split("Me? No! I knit scarves. Do you?", 3),
            ["Me? No! I knit scarves.", "Do you?"]
        );
        assert_eq!(split("a b c d e f g h", 2), ["a b c d e f", "g h"]);
        assert_eq!(split("", 3), [""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_is_lost_and_no_passage_is_too_long(text in "([aB字]{1,3}[ .!\n\"🙂]{1,3}){0,40}") {
            let passages = split(&text, 3);
            let visible = |text: &str| String::from_iter(text.split_whitespace());
            prop_assert_eq!(visible(&passages.concat()), visible(&text));
            prop_assert!(passages.iter().all(|passage| passage.unicode_words().count() <= 9));
        }
    }
}
