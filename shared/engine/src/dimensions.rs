//! The sizes of a network that its callers and its caches depend on.

use tiltyard_kernels::Heads;

#[derive(Debug, Clone, Copy)]
pub struct Dimensions {
    /// Rows of the embedding table.
    pub vocabulary: usize,
    /// The most tokens that the model can read.
    pub context: usize,
    pub(crate) layers: usize,
    /// Those of most layers.
    pub(crate) heads: Heads,
    /// Whether tokens also see those after them, so that texts can share no work.
    pub(crate) is_bidirectional: bool,
}
