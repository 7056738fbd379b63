//! How a service is that the log says will answer.

/// Each text says what is wrong.
pub enum Health {
    /// It answers, or is unloaded.
    Up,
    /// It may come back by itself.
    Silent(String),
    Gone(String),
}
