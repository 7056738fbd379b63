//! Fetches the next piece of work from memory, a little at each step of the present one.
//!
//! A piece is used several times. Without this, memory would be too slow during its first use and
//! idle during the others.

pub(crate) const CACHE_LINE: usize = 64;

#[derive(Clone)]
pub(crate) struct Prefetcher {
    /// May point anywhere, since a prefetch never faults.
    next: *const u8,
    bytes_per_step: usize,
}

impl Prefetcher {
    pub(crate) fn new(start: *const u8, bytes_per_step: usize) -> Self {
        Self { next: start, bytes_per_step }
    }

    pub(crate) fn skip(&mut self, steps: usize) {
        self.next = self.next.wrapping_add(steps * self.bytes_per_step);
    }

    /// Asks for one cache line.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn step(&mut self) {
        // SAFETY: every x86-64 has SSE, and the instruction takes any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(self.next.cast());
        }
        self.next = self.next.wrapping_add(self.bytes_per_step);
    }
}
