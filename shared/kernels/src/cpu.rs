//! Chooses an instruction set at run time.

use std::fmt;

use fearless_simd::Level;

/// Evidence that this machine has an instruction set: only detection can make one.
#[derive(Debug, Clone, Copy)]
pub struct Cpu {
    /// For the integer kernels, which are written by hand.
    pub(crate) isa: Isa,
    /// For loops over floats, which `fearless_simd` compiles for each instruction set.
    pub(crate) level: Level,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
}

impl Cpu {
    /// Only what every CPU of the target has, such as SSE2 or NEON. It is the oracle for the others.
    pub const PORTABLE: Self = Self { isa: Isa::Portable, level: Level::baseline() };

    /// Every instruction set that this machine has, slowest first.
    pub fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "only x86-64 has more to add")]
        let mut found = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Level::new().as_avx2() {
            found.push(Self { isa: Isa::Avx2, level: Level::Avx2(avx2) });
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vnni")
            {
                found.push(Self { isa: Isa::Avx512Vnni, level: Level::new() });
            }
        }
        found
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::PORTABLE)
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.isa)
    }
}
