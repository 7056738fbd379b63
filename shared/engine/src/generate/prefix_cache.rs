//! Recent prompts, kept because the next turn of a conversation starts with the last one.

use std::collections::VecDeque;

use crate::batch::Cache;

/// A cache grows in blocks, so even the shortest prompt takes this much room.
const BLOCK_TOKENS: usize = 16;

pub(super) struct PrefixCache {
    /// Oldest first.
    prompts: VecDeque<(Vec<u32>, Cache)>,
    max_tokens: usize,
}

impl PrefixCache {
    pub(super) fn new(max_tokens: usize) -> Self {
        Self { prompts: VecDeque::new(), max_tokens }
    }

    /// Fills an empty cache with the longest known start of `prompt`. The last token is always left
    /// to be run, since its logits are needed.
    pub(super) fn recall(&self, prompt: &[u32], into: &mut Cache) {
        let matches =
            self.prompts.iter().map(|(known, cache)| (common_prefix(known, prompt), cache));
        if let Some((len, cache)) = matches.max_by_key(|(len, _)| *len) {
            into.copy_from(cache, len.min(prompt.len() - 1));
        }
    }

    pub(super) fn keep(&mut self, prompt: Vec<u32>, cache: Cache) {
        let room = |prompt: &[u32]| prompt.len().next_multiple_of(BLOCK_TOKENS);
        if room(&prompt) > self.max_tokens {
            return;
        }
        self.prompts.retain(|(known, _)| !prompt.starts_with(known));
        self.prompts.push_back((prompt, cache));
        while self.prompts.iter().map(|(known, _)| room(known)).sum::<usize>() > self.max_tokens {
            self.prompts.pop_front();
        }
    }
}

/// How many tokens the two start with alike.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
