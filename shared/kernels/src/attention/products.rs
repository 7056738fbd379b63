//! Attention's two products: queries with keys, and weights with values.
//!
//! The first prefetches values and the second keys, so that memory is busy during both.

use std::ops::Range;

use fearless_simd::{i32x16, prelude::*};

use super::{
    Readers,
    cache::BLOCK,
    format::Format,
    scratch::{COLUMNS, Scratch},
    stretch::Stretch,
};
use crate::{
    lanes::LANES,
    prefetch::{CACHE_LINE, Prefetcher},
    rows::even_parts,
};

/// Six readers against one line keep twelve of AVX2's 16 registers summing.
const TILE_READERS: usize = 6;

/// Fills the stretch's columns of the scores and of the values' steps.
#[inline(always)]
pub(super) fn score<F: Format, S: Simd>(
    simd: S,
    readers: &Readers<'_>,
    stretch: &Stretch<'_>,
    following: Option<&Stretch<'_>>,
    scratch: &mut Scratch,
) {
    let tiles = tiles(readers, stretch);
    for (index, block) in stretch.blocks.iter().enumerate() {
        let column = stretch.column + index * BLOCK;
        let [key_steps, value_steps] = F::steps(simd, block.keys);
        for steps in &mut scratch.steps[stretch.rows.clone()] {
            value_steps.store_slice(&mut steps[column..][..BLOCK]);
        }
        if let Some(next) = stretch.blocks.get(index + 1).or(following.map(|it| &it.blocks[0])) {
            let mut ahead = Prefetcher::new(next.keys.as_ptr().cast(), CACHE_LINE);
            next.keys.iter().for_each(|_| ahead.step());
        }
        let mut ahead =
            Prefetcher::new(block.values.as_ptr().cast(), CACHE_LINE.div_ceil(tiles.len()));
        for tile in tiles.clone() {
            with_const!(N = tile.len(), [1, 2, 3, 4, 5, 6], {
                let mut sums = [i32x16::splat(simd, 0); N];
                for (keys, lanes) in
                    block.keys.iter().zip(readers.lanes.chunks_exact(readers.count()))
                {
                    ahead.step();
                    let (keys, lanes) = (keys.bits(simd), &lanes[tile.start..][..N]);
                    for reader in 0..N {
                        let query = i32x16::splat(simd, lanes[reader]);
                        sums[reader] = F::multiply_add(sums[reader], keys, query);
                    }
                }
                let (scores, steps) =
                    (&mut scratch.scores[tile.start..][..N], &readers.steps[tile.start..][..N]);
                for reader in 0..N {
                    let products = F::decode_sums(sums[reader]) * key_steps * steps[reader];
                    products.store_slice(&mut scores[reader][column..][..BLOCK]);
                }
            });
        }
    }
}

/// Adds the stretch's values to the sums of its readers, each by its weight.
#[inline(always)]
pub(super) fn mix<F: Format, S: Simd>(
    simd: S,
    readers: &Readers<'_>,
    stretch: &Stretch<'_>,
    weights: &[[f32; COLUMNS]],
    sums: &mut [[i32; LANES]],
) {
    for (group, sums) in sums.chunks_exact_mut(readers.count()).enumerate() {
        for tile in tiles(readers, stretch) {
            with_const!(N = tile.len(), [1, 2, 3, 4, 5, 6], {
                mix_tile::<F, S, N>(
                    simd,
                    stretch,
                    group,
                    &weights[tile.start..][..N],
                    &mut sums[tile.start..][..N],
                );
            });
        }
    }
}

/// For `N` readers, and one group of 16 dimensions.
#[inline(always)]
fn mix_tile<F: Format, S: Simd, const N: usize>(
    simd: S,
    stretch: &Stretch<'_>,
    group: usize,
    weights: &[[f32; COLUMNS]],
    sums: &mut [[i32; LANES]],
) {
    let (lines, mut tile) = (BLOCK / F::IN_LANE, [i32x16::splat(simd, 0); N]);
    for reader in 0..N {
        tile[reader] = i32x16::load_array_ref(simd, &sums[reader]);
    }
    for (index, block) in stretch.blocks.iter().enumerate() {
        // It is never larger, and saying so spares the loop below its bounds checks.
        let column = (stretch.column + index * BLOCK).min(COLUMNS - BLOCK);
        let next = stretch.next.get(index).unwrap_or(block).keys;
        let mut ahead =
            Prefetcher::new(next.as_ptr().wrapping_add(group * lines).cast(), CACHE_LINE);
        for (line, values) in block.values[group * lines..][..lines].iter().enumerate() {
            ahead.step();
            let values = values.bits(simd);
            for reader in 0..N {
                let weights = &bytemuck::must_cast_slice(&weights[reader])[column..][..BLOCK];
                let weights = i32x16::splat(simd, F::lane(&weights[line * F::IN_LANE..]));
                tile[reader] = F::multiply_add(tile[reader], values, weights);
            }
        }
    }
    for reader in 0..N {
        tile[reader].store_array(&mut sums[reader]);
    }
}

/// The stretch's readers.
#[inline(always)]
fn tiles(
    readers: &Readers<'_>,
    stretch: &Stretch<'_>,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + use<> {
    even_parts(stretch.rows.start * readers.group..stretch.rows.end * readers.group, TILE_READERS)
}
