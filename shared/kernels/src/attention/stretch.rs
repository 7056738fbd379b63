//! Which blocks of which caches the rows read within one span.

use std::{ops::Range, ptr};

use super::{
    LayerCache, Query, Readers,
    cache::{BLOCK, HeadBlock},
    format::Format,
    seen_by,
};

/// Consecutive blocks of a cache, and the neighbouring rows that read them.
pub(super) struct Stretch<'a> {
    pub(super) blocks: Vec<HeadBlock<'a>>,
    /// Those of the next span.
    pub(super) next: Vec<HeadBlock<'a>>,
    pub(super) rows: Range<usize>,
    /// That of the first block's first position.
    pub(super) column: usize,
}

impl Stretch<'_> {
    /// Requests that start alike have caches of their own, in which the common blocks are the same.
    fn is_also_read_by(&self, following: &Self) -> bool {
        let place = |block: &HeadBlock<'_>| block.keys.as_ptr();
        (self.rows.end, self.column) == (following.rows.start, following.column)
            && self.blocks.iter().map(place).eq(following.blocks.iter().map(place))
    }
}

/// What any of the readers sees of the span. A shared cache comes before those that continue it, so
/// that the scores of their tokens overwrite its padding.
pub(super) fn stretches<'a, F: Format>(
    readers: &Readers<'a>,
    span: &Range<usize>,
) -> Vec<Stretch<'a>> {
    let mut stretches = Vec::<Stretch<'a>>::new();
    // The cache begins at the position `offset`.
    let mut add = |cache: &'a LayerCache, offset: usize, rows: Range<usize>| {
        let seen = overlap(&seen_by(&readers.queries[rows.clone()]), span);
        let positions = overlap(&seen, &(offset..offset + cache.len()));
        if positions.is_empty() {
            return;
        }
        let (first, end) =
            ((positions.start - offset) / BLOCK, (positions.end - offset).div_ceil(BLOCK));
        let block = |index| cache.block::<F>(readers.key_head, index);
        let blocks =
            Vec::from_iter((first..end).map(|index| block(index).expect("what is seen is held")));
        let next = (end..end + blocks.len()).map_while(block).collect();
        let column = offset + (first + 1) * BLOCK - span.start;
        let stretch = Stretch { blocks, next, rows, column };
        match stretches.last_mut().filter(|last| last.is_also_read_by(&stretch)) {
            Some(last) => last.rows.end = stretch.rows.end,
            None => stretches.push(stretch),
        }
    };
    let shared = |query: &Query<'_>| query.shared.map(ptr::from_ref);
    for (query, rows) in runs(readers.queries, |a, b| shared(a) == shared(b)) {
        query.shared.into_iter().for_each(|cache| add(cache, 0, rows.clone()));
    }
    for (query, rows) in runs(readers.queries, |a, b| ptr::eq(a.own, b.own)) {
        add(query.own, query.shared.map_or(0, LayerCache::len), rows);
    }
    stretches
}

/// The first query and the rows of each run of queries that are alike.
fn runs<'a>(
    queries: &'a [Query<'a>],
    are_alike: impl Fn(&Query<'_>, &Query<'_>) -> bool,
) -> impl Iterator<Item = (&'a Query<'a>, Range<usize>)> {
    queries.chunk_by(move |a, b| are_alike(a, b)).scan(0, |end, run| {
        *end += run.len();
        Some((&run[0], *end - run.len()..*end))
    })
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}
