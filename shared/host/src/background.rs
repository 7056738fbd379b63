//! Work that should have only the CPU time that nothing else wants.

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Background {
    /// How far scoring yields the CPU: from 0, not at all, to 19
    #[arg(long, env = "TILTYARD_BACKGROUND_NICE", default_value_t = 10, value_parser = clap::value_parser!(i32).range(0..=19))]
    background_nice: i32,
}

impl Background {
    /// Lowers the calling thread's priority for good. That yields to other processes too, and
    /// unlike a queue's priority it never starves the work. Only Linux has it for single threads.
    pub fn enter(self) {
        if cfg!(target_os = "linux")
            && let Err(error) = rustix::process::nice(self.background_nice)
        {
            tracing::warn!(%error, "cannot lower the priority of background work");
        }
    }
}
