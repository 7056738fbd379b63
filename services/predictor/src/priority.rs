//! Whether a request is a chat, or can wait.

/// Each has a runner of its own, so no batch holds both.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    Normal,
    Background,
}
