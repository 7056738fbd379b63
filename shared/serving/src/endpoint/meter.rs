//! Counts one request to an endpoint, even one that is cut off, since that costs money too.

use serde_json::Value;
use tiltyard_domain::id::ServiceName;
use tiltyard_log::UsageLog;
use tiltyard_wire::status::Usage;

/// It counts when it is dropped, if it has not been finished or waived.
pub(super) struct Meter {
    account: Option<(UsageLog, ServiceName)>,
    tokens: Option<(u64, u64)>,
}

impl Meter {
    pub(super) fn start(log: &UsageLog, service: &ServiceName) -> Self {
        Self { account: Some((log.clone(), service.clone())), tokens: None }
    }

    /// Notes the `usage` of an answer or of a chunk, if it has one.
    pub(super) fn read(&mut self, answer: &Value) {
        let count = |name| answer["usage"][name].as_u64();
        self.tokens = count("prompt_tokens").zip(count("completion_tokens")).or(self.tokens);
    }

    /// For a request that the server did not take.
    pub(super) fn waive(mut self) {
        self.account = None;
    }

    pub(super) async fn finish(mut self) {
        if let Some(counting) = self.count() {
            counting.await.ok();
        }
    }

    /// In a task of its own, so that a caller who leaves does not stop it.
    fn count(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (log, service) = self.account.take()?;
        let (prompt_tokens, completion_tokens) = self.tokens.unwrap_or_default();
        let uncounted_requests = self.tokens.is_none().into();
        let usage = Usage { requests: 1, prompt_tokens, completion_tokens, uncounted_requests };
        Some(tokio::runtime::Handle::try_current().ok()?.spawn(async move {
            if let Err(error) = log.add(&service, usage).await {
                tracing::warn!(%error, %service, ?usage, "cannot count an endpoint's tokens");
            }
        }))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.count();
    }
}
