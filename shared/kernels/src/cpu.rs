//! Chooses an instruction set at run time.

use std::fmt;

/// Evidence that this machine has an instruction set: only detection can make one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cpu(Isa);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
}

impl Cpu {
    /// Plain Rust, shaped for the compiler's vectorizer. It is the oracle for the others.
    pub const PORTABLE: Self = Self(Isa::Portable);

    /// Every instruction set that this machine has, slowest first.
    pub fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "only x86-64 has more to add")]
        let mut found = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            found.push(Self(Isa::Avx2));
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vnni")
            {
                found.push(Self(Isa::Avx512Vnni));
            }
        }
        found
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::PORTABLE)
    }

    pub(crate) fn isa(self) -> Isa {
        self.0
    }

    /// Compiles `body` for this instruction set. That reaches only what is inlined into it, so the
    /// closure and its callees are marked `#[inline(always)]`.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn vectorized<R>(self, body: impl FnOnce(Math) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(body: impl FnOnce(Math) -> R) -> R {
            body(Math { fused: true })
        }
        match self.0 {
            Isa::Portable => body(Math { fused: cfg!(target_arch = "aarch64") }),
            // SAFETY: `available` makes these variants only when the CPU has AVX2 and FMA.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512Vnni => unsafe { with_avx2(body) },
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// Uses a fused multiply-add only where it is an instruction; elsewhere it is a slow library call.
#[derive(Clone, Copy)]
pub(crate) struct Math {
    fused: bool,
}

impl Math {
    #[inline(always)]
    pub(crate) fn mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        if self.fused { a.mul_add(b, c) } else { a * b + c }
    }
}
