//! Building blocks that the compiler can vectorize, because their order of operations allows it.

use crate::cpu::Math;

pub(crate) const LANES: usize = 8;

/// Adding this to a float below 2^22 rounds it to an integer, ties to even, and leaves that integer
/// in the low bits. Unlike `round` and `as`, it vectorizes on every instruction set.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// Folds `values` into `N` independent lanes.
#[inline(always)]
pub(crate) fn fold<const N: usize>(
    values: &[f32],
    start: f32,
    step: impl Fn(f32, f32) -> f32,
) -> [f32; N] {
    let (chunks, rest) = values.as_chunks::<N>();
    let mut lanes = [start; N];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = step(*lane, value);
        }
    }
    for (lane, &value) in lanes.iter_mut().zip(rest) {
        *lane = step(*lane, value);
    }
    lanes
}

/// The CUDA kernel adds in this same order.
#[inline(always)]
pub(crate) fn total(lanes: [f32; LANES]) -> f32 {
    ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6]))
        + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
}

#[inline(always)]
pub(crate) fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold::<32>(values, 0.0, |sum, value| sum + term(value)).iter().sum()
}

/// One instruction, where `f32::max` needs three for the sake of NaN.
#[inline(always)]
pub(crate) fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn smaller(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// NaN if all the values are.
#[inline(always)]
pub(crate) fn max_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let first = values.first().map_or(f32::NEG_INFINITY, |&value| term(value));
    let lanes = fold::<32>(values, first, |max, value| larger(max, term(value)));
    fold::<LANES>(&lanes, first, larger).into_iter().fold(first, larger)
}

/// e^x to within a few units in the last place. It is 0 below -80, and stops growing at 80, so
/// that what follows never meets a slow subnormal or an infinity.
#[inline(always)]
pub(crate) fn exp(math: Math, x: f32) -> f32 {
    const LIMIT: f32 = 80.0;
    // ln 2 in two parts, the first so short that multiplying it by the exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let clamped = smaller(larger(x, -LIMIT), LIMIT);
    let rounded = math.mul_add(clamped, std::f32::consts::LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let rest = math.mul_add(exponent, -LN_2_LOW, math.mul_add(exponent, -LN_2_HIGH, clamped));
    let mut series = 1.0 / 720.0;
    for coefficient in TAYLOR {
        series = math.mul_add(series, rest, coefficient);
    }
    let power_of_two = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -LIMIT { 0.0 } else { series * power_of_two }
}

/// Replaces each value with e^((value - max) * scale), and returns their sum.
#[inline(always)]
pub(crate) fn exponentiate(math: Math, values: &mut [f32], scale: f32) -> f32 {
    let max = max_of(values, |value| value);
    for value in values.iter_mut() {
        *value = exp(math, (*value - max) * scale);
    }
    sum_of(values, |value| value)
}

#[cfg(test)]
mod tests {
    use crate::Cpu;

    #[test]
    fn exp_agrees_with_the_standard_library() {
        for cpu in Cpu::available() {
            for x in (-7999..8000).map(|step| step as f32 / 100.0) {
                let ours = cpu.vectorized(|math| super::exp(math, x));
                assert!((ours / x.exp() - 1.0).abs() < 5e-7, "{cpu}: e^{x} is not {ours}");
            }
            assert_eq!(cpu.vectorized(|math| super::exp(math, f32::NEG_INFINITY)), 0.0);
        }
    }
}
