//! Where a service fits, and which one gives way when the memory or the GPUs are short.

use std::time::SystemTime;

use tiltyard_domain::gpus::GpuShare;

use super::process::Size;

pub(super) struct Loaded {
    pub(super) size: Size,
    pub(super) is_idle: bool,
    pub(super) is_draining: bool,
    pub(super) last_used: Option<SystemTime>,
}

/// What a newcomer takes, beside what there is of it.
pub(super) struct Need<'a> {
    pub(super) bytes: u64,
    pub(super) budget: u64,
    pub(super) share: Option<GpuShare>,
    pub(super) devices: &'a [u32],
    /// What vLLM may have of each.
    pub(super) device_bytes: u64,
}

impl Need<'_> {
    /// The fullest GPUs that have room, so that the others stay free for a larger model.
    pub(super) fn place(&self, loaded: &[Loaded]) -> Option<Vec<u32>> {
        let Some(share) = self.share else { return Some(Vec::new()) };
        let taken = |device: &u32| {
            let there = loaded.iter().filter(|one| one.size.gpus.contains(device));
            there.map(|one| one.size.gpu_bytes).sum::<u64>()
        };
        let mut roomy = self.devices.to_vec();
        roomy.retain(|device| taken(device) + share.bytes <= self.device_bytes);
        roomy.sort_by_key(|device| u64::MAX - taken(device));
        roomy.get(..share.gpus as usize).map(<[u32]>::to_vec)
    }

    /// The position of the next to unload, or `None` if the newcomer fits. It is the idle one that was
    /// used longest ago. If none is idle, one has to finish its requests, or a newcomer would starve.
    pub(super) fn next_to_unload(&self, loaded: &[Loaded]) -> Option<usize> {
        let taken: u64 = loaded.iter().map(|one| one.size.memory_bytes).sum();
        let (is_short, lacks_gpus) =
            (taken.saturating_add(self.bytes) > self.budget, self.place(loaded).is_none());
        let would_help =
            |one: &Loaded| if lacks_gpus { !one.size.gpus.is_empty() } else { is_short };
        (0..loaded.len())
            .filter(|&at| would_help(&loaded[at]))
            .min_by_key(|&at| (!loaded[at].is_idle, !loaded[at].is_draining, loaded[at].last_used))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const DRAINING: u64 = 9;

    fn next(services: [(bool, u64); 3], needed: u64) -> Option<usize> {
        let loaded = services.map(|(is_idle, second)| Loaded {
            size: Size { memory_bytes: 3, ..Size::default() },
            is_idle,
            is_draining: second == DRAINING,
            last_used: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(second)),
        });
        Need { bytes: needed, budget: 10, share: None, devices: &[], device_bytes: 0 }
            .next_to_unload(&loaded)
    }

    #[test]
    fn a_model_joins_the_fullest_gpu_with_room_and_unloads_only_what_is_on_a_gpu() {
        let loaded = [(vec![], 0), (vec![5], 3), (vec![7], 6)].map(|(gpus, gpu_bytes)| Loaded {
            size: Size { gpus, gpu_bytes, ..Size::default() },
            is_idle: true,
            is_draining: false,
            last_used: None,
        });
        let decide = |gpus, bytes| {
            let share = Some(GpuShare { gpus, bytes, cache_bytes: 0 });
            let need = Need { bytes: 0, budget: 0, share, devices: &[5, 7], device_bytes: 10 };
            (need.place(&loaded), need.next_to_unload(&loaded))
        };
        assert_eq!([decide(1, 4), decide(1, 5)], [(Some(vec![7]), None), (Some(vec![5]), None)]);
        assert_eq!([decide(2, 4), decide(2, 5)], [(Some(vec![7, 5]), None), (None, Some(1))]);
    }

    #[test]
    fn the_idle_one_that_was_used_longest_ago_gives_way_and_only_if_it_must() {
        let services = [(false, 1), (true, 3), (true, 2)];
        assert_eq!([next(services, 1), next(services, 2)], [None, Some(2)]);
    }

    #[test]
    fn a_busy_one_gives_way_if_none_is_idle() {
        assert_eq!(next([(false, 2), (false, 1), (false, 3)], 2), Some(1));
    }

    #[test]
    fn one_that_is_draining_stays_the_choice_until_another_is_idle() {
        assert_eq!(next([(false, 1), (false, DRAINING), (false, 3)], 2), Some(1));
        assert_eq!(next([(false, 1), (false, DRAINING), (true, 3)], 2), Some(2));
    }
}
