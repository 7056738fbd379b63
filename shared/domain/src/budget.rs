//! Storage and memory, which all submissions share.
//!
//! A submission logs what it needs, and the log's order is the line. It may go on once it fits
//! beside all those before it. Every reader works out the same answer, so no lock is needed.

use crate::{
    event::Sequence,
    failure::{Failure, Fault},
    spec::GenerationParams,
    submission::Submission,
    text::size,
};

/// What a submission has of a resource, or is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub place: Sequence,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    Storage,
    Memory,
}

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub resource: Resource,
    pub bytes: u64,
}

impl Budget {
    pub fn share_of(&self, submission: &Submission) -> Option<Share> {
        match self.resource {
            Resource::Storage => submission.storage,
            Resource::Memory => submission.memory,
        }
    }

    /// A need that no wait could meet is refused outright.
    pub fn could_hold(&self, bytes: u64) -> Result<(), Failure> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let (resource, needed, all) = (self.resource, size(bytes), size(self.bytes));
        Err(Failure::new(
            Fault::Submitter,
            &format!("over_{resource}_budget"),
            format!("the model needs {needed} of {resource}, and the whole budget is {all}"),
            &format!("Use a smaller model or int4, or have the operator raise {}", self.setting()),
        ))
    }

    /// What those before `place` have, or are waiting for.
    pub fn taken_before<'a>(
        &self,
        place: Sequence,
        live: impl IntoIterator<Item = &'a Submission>,
    ) -> u64 {
        let shares = live.into_iter().filter_map(|submission| self.share_of(submission));
        shares.filter(|share| share.place < place).map(|share| share.bytes).sum()
    }

    /// Whether it is this share's turn.
    pub fn admit<'a>(
        &self,
        share: Share,
        live: impl IntoIterator<Item = &'a Submission>,
    ) -> Result<(), Failure> {
        self.could_hold(share.bytes)?;
        let taken = self.taken_before(share.place, live);
        if taken.saturating_add(share.bytes) <= self.bytes {
            return Ok(());
        }
        let resource = self.resource;
        let verb = if resource == Resource::Memory { "Deactivate" } else { "Tear down" };
        Err(Failure::new(
            Fault::Operator,
            &format!("{resource}_budget_full"),
            format!(
                "the model needs {} of {resource}, and earlier ones take {} of the budget of {}",
                size(share.bytes),
                size(taken),
                size(self.bytes)
            ),
            &format!("{verb} another model, or have the operator raise {}", self.setting()),
        ))
    }

    fn setting(&self) -> String {
        format!("TILTYARD_{}_BUDGET", self.resource).to_uppercase()
    }
}

/// An estimate of a predictor's memory. A token's keys and values take about four times the root
/// of the parameter count: 46 kB in SmolLM2-135M, and 262 kB in Mistral-7B.
pub fn predictor_bytes(artifact_bytes: u64, parameters: u64, params: &GenerationParams) -> u64 {
    /// The program itself, its tokenizers and its buffers.
    const BASE_BYTES: u64 = 150_000_000;
    BASE_BYTES + artifact_bytes / 4 * 5 + cache_tokens(params) * 4 * parameters.isqrt()
}

/// The size of a predictor's pool of KV cache: one full request, or several if they are small.
pub fn cache_tokens(params: &GenerationParams) -> u64 {
    const POOL_MIN_TOKENS: u64 = 8192;
    let replies = u64::from(params.best_of) * u64::from(params.max_output_tokens);
    POOL_MIN_TOKENS.max(u64::from(params.max_input_tokens) + replies)
}
