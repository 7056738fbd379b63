//! Recent prompts, kept because the next turn of a conversation starts with the last one.

use std::collections::VecDeque;

use crate::batch::{Cache, round_to_blocks};

pub(super) struct PrefixCache {
    /// Oldest first.
    entries: VecDeque<Entry>,
    max_tokens: usize,
}

struct Entry {
    scope: String,
    prompt: Vec<u32>,
    cache: Cache,
}

impl PrefixCache {
    pub(super) fn new(max_tokens: usize) -> Self {
        Self { entries: VecDeque::new(), max_tokens }
    }

    /// Fills an empty cache with the longest start of `prompt` that is known in `scope`. The last
    /// token is always left to be run, since its logits are needed.
    pub(super) fn recall(&self, scope: &str, prompt: &[u32], into: &mut Cache) {
        let own = self.entries.iter().filter(|entry| entry.scope == scope);
        let matches = own.map(|entry| (common_prefix(&entry.prompt, prompt), &entry.cache));
        if let Some((len, cache)) = matches.max_by_key(|(len, _)| *len) {
            into.copy_from(cache, len.min(prompt.len() - 1));
        }
    }

    pub(super) fn keep(&mut self, scope: String, prompt: Vec<u32>, cache: Cache) {
        if round_to_blocks(prompt.len()) > self.max_tokens {
            return;
        }
        self.entries.retain(|entry| entry.scope != scope || !prompt.starts_with(&entry.prompt));
        self.entries.push_back(Entry { scope, prompt, cache });
        let room = |entry: &Entry| round_to_blocks(entry.prompt.len());
        while self.entries.iter().map(room).sum::<usize>() > self.max_tokens {
            self.entries.pop_front();
        }
    }
}

/// How many tokens the two start with alike.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
