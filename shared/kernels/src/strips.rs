//! Has threads fill the columns of some rows, a narrow strip at a time.
//!
//! A small model's product takes a tenth of a millisecond. Cut into tasks of a fixed size, it would
//! leave one thread waiting for much of that.

use std::{
    marker::PhantomData,
    sync::atomic::{AtomicUsize, Ordering},
};

use rayon::prelude::*;

use crate::{Rows, rows::even_parts};

/// The strips that one thread begins with. It is alone in its cache lines.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

/// Numbers that several threads write, each to different places.
struct Cells<'a> {
    first: *mut f32,
    _rows: PhantomData<&'a mut Rows>,
}

// SAFETY: it stands for an exclusive borrow of floats, and `write` asks that threads keep apart.
unsafe impl Sync for Cells<'_> {}

impl Cells<'_> {
    /// # Safety
    /// The places must be among the rows' numbers, and no other thread may use them.
    #[inline(always)]
    unsafe fn write(&self, at: usize, numbers: &[f32]) {
        // SAFETY: the caller vouches for the places, and `numbers` cannot be part of the borrowed rows.
        unsafe { self.first.add(at).copy_from_nonoverlapping(numbers.as_ptr(), numbers.len()) }
    }
}

impl Rows {
    /// `fill` gets a strip's number, and sets its part of every row. A thread takes the strips of
    /// its own share in order, and then helps with what is left of the others'.
    pub(crate) fn fill_strips<const WIDTH: usize>(
        &mut self,
        fill: impl Fn(usize, &mut [[f32; WIDTH]]) + Sync,
    ) {
        let (count, width) = (self.count(), self.width());
        let strips = width.div_ceil(WIDTH);
        let shares = even_parts(0..strips, strips.div_ceil(rayon::current_num_threads()));
        let shares = Vec::from_iter(shares.map(|it| Share { next: it.start.into(), end: it.end }));
        let cells = Cells { first: self.numbers_mut().as_mut_ptr(), _rows: PhantomData };

        (0..shares.len()).into_par_iter().with_max_len(1).for_each(|own| {
            let mut parts = vec![[0.0; WIDTH]; count];
            for Share { next, end } in shares[own..].iter().chain(&shares[..own]) {
                while let Some(strip) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| it < end)
                {
                    fill(strip, &mut parts);
                    let column = strip * WIDTH;
                    let places = (column..).step_by(width).zip(&parts);
                    // SAFETY: no part goes past its row's end, and `next` gives out each strip once.
                    unsafe {
                        if column + WIDTH <= width {
                            places.for_each(|(at, part)| cells.write(at, part));
                        } else {
                            places.for_each(|(at, part)| cells.write(at, &part[..width - column]));
                        }
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn each_strip_is_filled_once_on_any_number_of_threads() {
        for (threads, width) in [(1, 9), (2, 1), (3, 8), (5, 1001)] {
            let (mut rows, calls) = (Rows::zeros(3, width), AtomicUsize::new(0));
            let fill = |strip: usize, parts: &mut [[f32; 4]]| {
                calls.fetch_add(1, Ordering::Relaxed);
                for (row, part) in parts.iter_mut().enumerate() {
                    *part = [0, 1, 2, 3].map(|at| (row * width + strip * 4 + at) as f32);
                }
            };
            let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| rows.fill_strips(fill));
            assert_eq!(rows, Rows::new(width, (0..3 * width).map(|at| at as f32).collect()));
            assert_eq!(calls.into_inner(), width.div_ceil(4));
        }
    }
}
