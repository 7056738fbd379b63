//! Candidates that have written the same tokens so far, which the model reads once for them all.

use std::{collections::BTreeMap, iter};

use super::candidate::Candidate;
use crate::{batch::Run, cache::Cache};

pub(super) struct Branch {
    /// Never empty, and none of them has finished.
    pub(super) candidates: Vec<Candidate>,
    /// Of the tokens after the prompt.
    pub(super) cache: Cache,
}

impl Branch {
    pub(super) fn tokens(&self) -> &[u32] {
        self.candidates[0].tokens()
    }

    /// Whether the model has read all of it, so that its next tokens are to be chosen.
    pub(super) fn is_due(&self) -> bool {
        self.cache.len() == self.tokens().len()
    }

    /// What the model has yet to read of it, which is its last token unless its cache is a new one.
    /// The others are taken out of `prefill_budget`.
    pub(super) fn run<'a>(
        &'a mut self,
        prompt: &'a Cache,
        prefill_budget: &mut usize,
    ) -> Option<Run<'a>> {
        let unread = &self.candidates[0].tokens()[self.cache.len()..];
        let earlier = unread.len().checked_sub(1)?.min(*prefill_budget);
        *prefill_budget -= earlier;
        let wanted = usize::from(earlier + 1 == unread.len());
        Some(Run {
            shared: Some(prompt),
            own: &mut self.cache,
            tokens: &unread[..earlier + wanted],
            wanted,
        })
    }

    /// One branch for each token that its candidates have just chosen. The rest are `finished`.
    pub(super) fn fork(self, finished: &mut Vec<Candidate>) -> impl Iterator<Item = Self> + use<> {
        let mut by_token = BTreeMap::<_, Vec<_>>::new();
        for candidate in self.candidates {
            match candidate.is_running() {
                true => {
                    by_token.entry(candidate.tokens().last().copied()).or_default().push(candidate)
                }
                false => finished.push(candidate),
            }
        }
        let caches = iter::repeat_n(self.cache, by_token.len());
        by_token.into_values().zip(caches).map(|(candidates, cache)| Self { candidates, cache })
    }
}
