//! What a network remembers of the tokens that it has read.

use std::sync::Arc;

use tiltyard_domain::memory::BLOCK_TOKENS;
use tiltyard_kernels::{CacheFormat, DeltaHeads, DeltaState, Heads, LayerCache};

/// How far before its end any prompt can be resumed. The next turn of a chat often leaves out the
/// last few tokens of this one's prompt, such as an empty pair of `<think>` tags.
pub(crate) const REWIND_TOKENS: usize = 16;

/// The tokens' worth of memory that a cache of so many takes.
pub(crate) fn round_to_blocks(tokens: usize) -> usize {
    tokens.next_multiple_of(BLOCK_TOKENS as usize)
}

/// The slots of a network's caches. A layer has one, or reads another layer's.
#[derive(Debug, Default)]
pub(crate) struct CacheLayout {
    pub(crate) attention: Vec<AttentionSlot>,
    pub(crate) format: CacheFormat,
    pub(crate) recurrent: Vec<DeltaHeads>,
    /// In a text of more tokens than this, every token is rotated differently.
    pub(crate) long_after: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct AttentionSlot {
    pub(crate) heads: Heads,
    /// How many positions a token sees, its own included; `None` for all.
    pub(crate) window: Option<usize>,
}

impl CacheLayout {
    pub(crate) fn of_full_attention(heads: Heads, slots: usize) -> Self {
        Self { attention: vec![AttentionSlot { heads, window: None }; slots], ..Self::default() }
    }

    pub(crate) fn in_format_for(self, is_unrounded: bool) -> Self {
        Self {
            format: if is_unrounded { CacheFormat::Exact } else { CacheFormat::Rounded },
            ..self
        }
    }

    /// While every window still holds the token.
    pub(crate) fn token_bytes(&self) -> usize {
        self.attention.iter().map(|slot| slot.heads.cache_bytes(self.format)).sum()
    }

    pub(crate) fn state_bytes(&self) -> usize {
        self.recurrent.iter().map(DeltaHeads::state_bytes).sum()
    }

    pub(crate) fn is_long(&self, text_tokens: usize) -> bool {
        self.long_after.is_some_and(|most| text_tokens > most)
    }
}

/// Every layer's keys and values, or recurrent state, for a run of tokens.
#[derive(Clone)]
pub(crate) struct Cache {
    layout: Arc<CacheLayout>,
    pub(crate) keys: Vec<LayerCache>,
    pub(crate) states: Vec<DeltaState>,
    len: usize,
    is_long: bool,
}

impl Cache {
    /// An empty one, for tokens of a text that has `text_tokens` in all.
    pub(crate) fn new(layout: &Arc<CacheLayout>, text_tokens: usize) -> Self {
        let keys = layout.attention.iter().map(|slot| LayerCache::new(slot.heads, layout.format));
        Self {
            layout: Arc::clone(layout),
            keys: keys.collect(),
            states: vec![DeltaState::default(); layout.recurrent.len()],
            len: 0,
            is_long: layout.is_long(text_tokens),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// As [`CacheLayout::long_after`].
    pub(crate) fn is_long(&self) -> bool {
        self.is_long
    }

    pub(crate) fn bytes(&self) -> usize {
        let slots = self.keys.iter().zip(&self.layout.attention);
        let held = slots.map(|(it, slot)| {
            round_to_blocks(it.held().len()) * slot.heads.cache_bytes(self.layout.format)
        });
        held.sum::<usize>() + self.layout.state_bytes()
    }

    /// Counts tokens that every slot has been given, and forgets what has left the windows.
    pub(crate) fn advance(&mut self, tokens: usize) {
        self.len += tokens;
        for (keys, slot) in self.keys.iter_mut().zip(&self.layout.attention) {
            if let Some(window) = slot.window {
                keys.forget_before(self.len.saturating_sub(window + REWIND_TOKENS));
            }
        }
    }

    /// How many tokens this empty cache can take over from `other`, whose first `in_common` suit it.
    pub(crate) fn resumable(&self, other: &Self, in_common: usize) -> usize {
        let len = in_common.min(other.len);
        let has_window = |(keys, slot): (&LayerCache, &AttentionSlot)| {
            keys.held().start <= slot.window.map_or(0, |window| (len + 1).saturating_sub(window))
        };
        let can_resume = self.is_long == other.is_long
            && (other.states.is_empty() || len == other.len)
            && other.keys.iter().zip(&self.layout.attention).all(has_window);
        if can_resume { len } else { 0 }
    }

    /// Fills this empty cache with as much as is [resumable](Self::resumable). The two then share
    /// the memory of their whole blocks.
    pub(crate) fn resume_from(&mut self, other: &Self, in_common: usize) {
        self.len = self.resumable(other, in_common);
        if self.len > 0 {
            self.keys = other.keys.iter().map(|keys| keys.prefix(self.len)).collect();
            self.states.clone_from(&other.states);
        }
    }
}

#[cfg(test)]
mod tests {
    use tiltyard_kernels::Cpu;

    use super::*;

    const HEADS: Heads = Heads { queries: 1, keys: 1, dim: 16 };

    /// A cache that has read so many tokens, in passes of ten.
    fn filled(layout: &Arc<CacheLayout>, tokens: usize) -> Cache {
        let mut cache = Cache::new(layout, tokens);
        for _ in 0..tokens / 10 {
            cache.keys.iter_mut().for_each(|keys| keys.extend(Cpu::best(), &[&[0.0; 48][..]; 10]));
            cache.advance(10);
        }
        cache
    }

    #[test]
    fn a_sliding_layer_holds_only_its_window_and_resumes_only_where_it_has_all_of_one() {
        let attention = vec![AttentionSlot { heads: HEADS, window: Some(32) }];
        let layout = Arc::new(CacheLayout { attention, ..CacheLayout::default() });
        let (long, empty) = (filled(&layout, 1000), Cache::new(&layout, 0));
        assert_eq!(long.bytes(), 64 * HEADS.cache_bytes(layout.format));
        let resumed =
            [1000, 1000 - REWIND_TOKENS, 975, 974, 5].map(|it| empty.resumable(&long, it));
        assert_eq!(resumed, [1000, 984, 975, 0, 0]);
        assert_eq!(empty.resumable(&filled(&layout, 40), 5), 5);
    }

    #[test]
    fn a_recurrent_state_resumes_only_at_its_end() {
        let heads = DeltaHeads { keys: 1, values: 1, key_dim: 32, value_dim: 32, taps: 1 };
        let layout = Arc::new(CacheLayout { recurrent: vec![heads], ..CacheLayout::default() });
        let (cache, empty) = (filled(&layout, 50), Cache::new(&layout, 0));
        assert_eq!([60, 50, 49].map(|it| empty.resumable(&cache, it)), [50, 50, 0]);
        assert_eq!(cache.bytes(), 32 * 32 * size_of::<f32>());
    }
}
