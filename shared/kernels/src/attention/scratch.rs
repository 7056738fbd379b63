//! The tables in which a thread works out one span.

use super::{Readers, cache::BLOCK};

/// The weights of so many positions share a step. More would round them too coarsely.
pub(super) const SPAN: usize = 256;
/// A reader has a column for each position of the span, and some on either side, since a
/// candidate's blocks begin where its prompt ends.
pub(super) const COLUMNS: usize = BLOCK + SPAN + BLOCK;

#[derive(Default)]
pub(super) struct Scratch {
    /// For each reader, its products with the keys.
    pub(super) scores: Vec<[f32; COLUMNS]>,
    /// For each row, the steps of the values.
    pub(super) steps: Vec<[f32; COLUMNS]>,
    /// For each reader, room for its weights in the numbers of any format.
    pub(super) weights: Vec<[f32; COLUMNS]>,
}

impl Scratch {
    /// It keeps what was in it, since nothing is read before it is written.
    pub(super) fn make_room_for(&mut self, readers: &Readers<'_>) {
        let count = readers.count().max(self.scores.len());
        self.scores.resize(count, [0.0; COLUMNS]);
        self.steps.resize(count, [0.0; COLUMNS]);
        self.weights.resize(count, [0.0; COLUMNS]);
    }
}
