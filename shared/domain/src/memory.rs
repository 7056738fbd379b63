//! The most memory that an inference service can take.
//!
//! Each term here stands for a limit that the predictor enforces.

use crate::{
    artifact::Footprint,
    event::StoredModel,
    spec::{DEFAULT_INPUT_TOKENS, Settings},
    submission::Submission,
};

/// A KV cache grows by this many tokens at a time.
pub const BLOCK_TOKENS: u32 = 16;
/// A request that fills the pool runs alone, and its candidates' last blocks reach past it by less than this.
const POOL_OVERRUN_TOKENS: u32 = 2048;
/// The most tokens of candidates that a reward model reads in one pass.
pub const REWARD_PASS_TOKENS: u32 = 1024;
/// The most candidates in that pass: enough to be bound by arithmetic, and few enough for their
/// caches to stay small.
pub const REWARD_PASS_TEXTS: u32 = 4;
/// A prompt has its last recurrent state, and an earlier one from which the next prompt can resume.
pub const PROMPT_STATES: u64 = 2;
/// A pool has room for this many tokens, so that small requests can share batches.
const POOL_MIN_TOKENS: u64 = 8192;
/// And for this many recurrent states.
const POOL_MIN_STATES: u64 = PROMPT_STATES + 16;
/// Unless they would take more than this.
const POOL_MIN_BYTES_MAX: u64 = 2 << 30;
/// The program and its tokenizers.
const PROGRAM_BYTES: u64 = 100_000_000;
/// The requests that are being read, tokenized or answered.
const REQUEST_BYTES: u64 = 300_000_000;
/// Python, PyTorch and vLLM itself, for each GPU.
const VLLM_BYTES: u64 = 4 << 30;
/// One for chats, and one for the background.
const ENGINES: u64 = 2;

#[derive(Debug, Clone, Copy)]
pub struct ModelSize {
    pub artifact_bytes: u64,
    pub footprint: Footprint,
}

impl StoredModel {
    /// `None` for a fact of version 1, which has no footprint.
    pub fn size(&self) -> Option<ModelSize> {
        Some(ModelSize { artifact_bytes: self.bytes, footprint: self.footprint? })
    }
}

impl Submission {
    /// As [`pool_tokens`]. It is 0 while the log has no footprint of its model: it then shares no
    /// service, so whichever runs under its name was sized for it.
    pub fn pool_tokens(&self) -> u32 {
        let Some(artifacts) = &self.artifacts else { return 0 };
        let footprint = artifacts.models().next().and_then(|model| model.footprint);
        footprint.map_or(0, |it| pool_tokens(&self.settings(), it, artifacts.reward.is_some()))
    }
}

/// The tokens of KV cache that a service needs for these settings: one full request, or several if
/// they are small. `first` is its generator, or else its reward model.
pub fn pool_tokens(settings: &Settings, first: Footprint, has_reward: bool) -> u32 {
    let params = &settings.generation;
    let [input, output] = [params.max_input_tokens, params.max_output_tokens].map(u64::from);
    let (best_of, state) = (u64::from(params.best_of), first.state_tokens());
    let reads_whole_chats = has_reward && settings.reward_formatter.needs_chat_template();
    let needs = [
        input + best_of * output + (PROMPT_STATES + best_of) * state,
        if reads_whole_chats { input.max(DEFAULT_INPUT_TOKENS.into()) + output } else { 0 },
        (POOL_MIN_TOKENS + POOL_MIN_STATES * state)
            .min(POOL_MIN_BYTES_MAX / first.token_bytes.max(1)),
    ];
    needs.into_iter().fold(0, u64::max).try_into().unwrap_or(u32::MAX)
}

/// The limits that the operator has set on every service's caches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheLimits {
    /// In place of [`pool_tokens`].
    pub tokens: Option<u32>,
    pub prefix_bytes: u64,
}

/// The caches of one service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caches {
    /// The [`pool_tokens`] of its most demanding submission.
    pub needed_tokens: u32,
    pub limits: CacheLimits,
}

impl Caches {
    pub fn generator_tokens(self) -> u32 {
        self.limits.tokens.unwrap_or(self.needed_tokens)
    }

    /// For each engine. Recent prompts never take more than running ones can.
    pub fn prefix_bytes(self, generator: Footprint) -> u64 {
        self.limits.prefix_bytes.min(u64::from(self.generator_tokens()) * generator.token_bytes)
    }

    /// The most tokens of one text that the reward model reads.
    pub fn reward_window(self, reward: Footprint) -> u32 {
        reward.context.min(self.needed_tokens.max(self.generator_tokens()))
    }

    /// One full text, or a shared start and one pass of candidates.
    pub fn reward_tokens(self, reward: Footprint) -> u32 {
        let states = u64::from(1 + REWARD_PASS_TEXTS) * reward.state_tokens();
        let tokens = self.reward_window(reward).saturating_add(REWARD_PASS_TOKENS);
        tokens.saturating_add(states.try_into().unwrap_or(u32::MAX))
    }

    /// vLLM keeps 16 bits of a number, so this holds at least two full requests.
    pub fn vllm_cache_bytes(self, generator: Footprint) -> u64 {
        2 * u64::from(self.generator_tokens()) * generator.token_bytes
    }

    /// With `vllm_gpus`, vLLM runs the generator on the same machine: on so many GPUs, or on its CPU.
    pub fn total_bytes(
        self,
        generator: Option<ModelSize>,
        reward: Option<ModelSize>,
        vllm_gpus: Option<u32>,
    ) -> u64 {
        let vllm = match vllm_gpus.zip(generator) {
            None => return self.service_bytes(generator, reward),
            Some((0, model)) => {
                VLLM_BYTES + model.artifact_bytes / 4 * 5 + self.vllm_cache_bytes(model.footprint)
            }
            Some((gpus, _)) => VLLM_BYTES * u64::from(gpus),
        };
        vllm + self.service_bytes(None, reward)
    }

    /// `generator` is `None` if another server runs it.
    pub fn service_bytes(self, generator: Option<ModelSize>, reward: Option<ModelSize>) -> u64 {
        let running = |ModelSize { artifact_bytes, footprint }, tokens: u32| {
            let cache = u64::from(tokens) * footprint.token_bytes;
            // Weights are rearranged as they load, and the allocator keeps some of what is freed.
            artifact_bytes / 4 * 5 + cache + ENGINES * footprint.pass_bytes
        };
        let generator = generator.map_or(0, |model| {
            let tokens = self.generator_tokens().saturating_add(POOL_OVERRUN_TOKENS);
            running(model, tokens) + ENGINES * self.prefix_bytes(model.footprint)
        });
        let reward = reward.map_or(0, |model| running(model, self.reward_tokens(model.footprint)));
        PROGRAM_BYTES + REQUEST_BYTES + generator + reward
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Draft;

    const LIMITS: CacheLimits = CacheLimits { tokens: None, prefix_bytes: 256 << 20 };
    const MISTRAL: Footprint = Footprint {
        token_bytes: 262_144,
        state_bytes: 0,
        pass_bytes: 150_000_000,
        context: 32_768,
    };

    fn bare(reward_repo: Option<&str>) -> Settings {
        let reward_repo = reward_repo.map(str::to_owned);
        let draft = Draft { model_repo: "a/b".to_owned(), reward_repo, ..Draft::default() };
        draft.resolve().unwrap().assumed_settings()
    }

    #[test]
    fn a_bare_spec_of_seven_billion_parameters_needs_little_more_than_half_of_24_gb() {
        let needed_tokens = pool_tokens(&bare(Some("a/r")), MISTRAL, true);
        assert_eq!(needed_tokens, 8192 + 4 * 512);
        let model = ModelSize { artifact_bytes: 7_600_000_000, footprint: MISTRAL };
        let bytes = Caches { needed_tokens, limits: LIMITS }.service_bytes(Some(model), None);
        assert!((13_000_000_000..14_000_000_000).contains(&bytes), "{bytes}");
    }

    #[test]
    fn every_candidate_of_a_recurrent_model_has_room_for_its_state() {
        let model = Footprint { state_bytes: 100 * MISTRAL.token_bytes, ..MISTRAL };
        let needed_tokens = pool_tokens(&bare(Some("a/r")), model, true);
        assert_eq!(needed_tokens, 8192 + 4 * 512 + (2 + 4) * 100);
        let caches = Caches { needed_tokens, limits: LIMITS };
        assert_eq!(caches.reward_tokens(model) - caches.reward_tokens(MISTRAL), (1 + 4) * 100);
    }

    #[test]
    fn small_requests_get_a_pool_for_several_unless_tokens_are_dear() {
        let mut settings = bare(None);
        (settings.generation.max_input_tokens, settings.generation.max_output_tokens) = (500, 60);
        let pool =
            |token_bytes| pool_tokens(&settings, Footprint { token_bytes, ..MISTRAL }, false);
        assert_eq!([1 << 18, 1 << 20, 1 << 23].map(pool), [8192, 2048, 500 + 60]);
    }
}
