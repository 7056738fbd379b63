//! Recent prompts, kept because the next turn of a conversation starts with the last one.

use std::collections::VecDeque;

use super::Request;
use crate::cache::Cache;

/// How much of the recent prompts is kept. The oldest go first.
#[derive(Debug, Clone, Copy)]
pub struct PrefixLimits {
    pub bytes: usize,
    pub prompts: usize,
}

impl PrefixLimits {
    pub const KEEP_NONE: Self = Self { bytes: 0, prompts: 0 };
}

pub(super) struct PrefixCache {
    /// Oldest first.
    entries: VecDeque<Entry>,
    limits: PrefixLimits,
}

struct Entry {
    scope: String,
    prompt: Vec<u32>,
    cache: Cache,
}

/// The cache of some start of a prompt, whose request is running or has ended.
pub(super) struct Prefix<'a> {
    pub(super) scope: &'a str,
    pub(super) prompt: &'a [u32],
    pub(super) cache: &'a Cache,
}

impl Prefix<'_> {
    /// How many tokens of this prompt could serve the request. Those whose logits it needs cannot,
    /// and its last is one of them.
    pub(super) fn in_common_with(&self, request: &Request) -> usize {
        match self.scope == request.cache_scope && !request.score_prompt {
            true => common_prefix(self.prompt, &request.prompt[..request.prompt.len() - 1]),
            false => 0,
        }
    }
}

/// Fills an empty cache with the longest start of the request's prompt that is `known`.
pub(super) fn recall<'a>(
    known: impl Iterator<Item = Prefix<'a>>,
    request: &Request,
    into: &mut Cache,
) {
    let matches = known.map(|it| (into.resumable(it.cache, it.in_common_with(request)), it.cache));
    if let Some((len, cache)) = matches.max_by_key(|(len, _)| *len) {
        into.resume_from(cache, len);
    }
}

impl PrefixCache {
    pub(super) fn new(limits: PrefixLimits) -> Self {
        Self { entries: VecDeque::new(), limits }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Prefix<'_>> {
        self.entries.iter().map(|Entry { scope, prompt, cache }| Prefix { scope, prompt, cache })
    }

    fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.cache.bytes()).sum()
    }

    /// `cache` may end before the prompt does.
    pub(super) fn keep(&mut self, scope: String, mut prompt: Vec<u32>, cache: Cache) {
        if cache.len() == 0 || cache.bytes() > self.limits.bytes {
            return;
        }
        prompt.truncate(cache.len());
        self.entries.retain(|entry| entry.scope != scope || !prompt.starts_with(&entry.prompt));
        self.entries.push_back(Entry { scope, prompt, cache });
        while self.entries.len() > self.limits.prompts || self.bytes() > self.limits.bytes {
            self.entries.pop_front();
        }
    }
}

/// How many tokens the two start with alike.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
