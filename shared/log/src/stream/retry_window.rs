//! How long a request is repeated while NATS is briefly unable to answer.

use std::time::{Duration, Instant};

use super::Unavailable;

const DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct RetryWindow(Duration);

impl RetryWindow {
    /// While nats-server reloads its accounts, as after a change of keys, nobody answers requests.
    pub(super) const RELOAD: Self = Self(Duration::from_secs(2));
    /// A cluster takes up to nine seconds to miss a leader, and then has to elect one.
    pub(super) const ELECTION: Self = Self(Duration::from_secs(20));

    pub(super) async fn with<T, F: Future<Output = Result<T, Unavailable>>>(
        self,
        request: impl Fn() -> F,
    ) -> Result<T, Unavailable> {
        // Counted from the first failure, which for a lost request comes only at its timeout.
        let mut first_failure = None;
        loop {
            // The client's futures are large, and every caller up the chain would hold a copy.
            match Box::pin(request()).await {
                Err(_) if first_failure.get_or_insert_with(Instant::now).elapsed() < self.0 => {
                    tokio::time::sleep(DELAY).await
                }
                result => return result,
            }
        }
    }
}
