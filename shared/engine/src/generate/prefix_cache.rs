//! Recent prompts, kept because the next turn of a conversation starts with the last one.

use std::collections::VecDeque;

use crate::cache::Cache;

pub(super) struct PrefixCache {
    /// Oldest first.
    entries: VecDeque<Entry>,
    max_bytes: usize,
}

struct Entry {
    scope: String,
    prompt: Vec<u32>,
    cache: Cache,
}

impl PrefixCache {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), max_bytes }
    }

    /// Fills an empty cache with the longest start of `prompt` that is known in `scope`. The last
    /// token is always left to be run, since its logits are needed.
    pub(super) fn recall(&self, scope: &str, prompt: &[u32], into: &mut Cache) {
        let own = self.entries.iter().filter(|entry| entry.scope == scope);
        let matches = own.map(|entry| {
            let in_common = common_prefix(&entry.prompt, &prompt[..prompt.len() - 1]);
            (into.resumable(&entry.cache, in_common), &entry.cache)
        });
        if let Some((len, cache)) = matches.max_by_key(|(len, _)| *len) {
            into.resume_from(cache, len);
        }
    }

    /// `cache` may have been set back to before the prompt's end.
    pub(super) fn keep(&mut self, scope: String, mut prompt: Vec<u32>, cache: Cache) {
        if cache.len() == 0 || cache.bytes() > self.max_bytes {
            return;
        }
        prompt.truncate(cache.len());
        self.entries.retain(|entry| entry.scope != scope || !prompt.starts_with(&entry.prompt));
        self.entries.push_back(Entry { scope, prompt, cache });
        while self.entries.iter().map(|entry| entry.cache.bytes()).sum::<usize>() > self.max_bytes {
            self.entries.pop_front();
        }
    }
}

/// How many tokens the two start with alike.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
