//! What is owed to submissions that no message would wake: lost work, expiry and stale tokens.
//!
//! Each decision is an append on the condition that nothing has changed, so copies need no leader.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use jiff::Timestamp;
use tiltyard_domain::{
    event::{Action, Event, Stage},
    id::SubmissionId,
    submission::{Refusal, Status, Submission},
};
use tiltyard_log::{LogError, Secrets, Service};

use crate::lifecycle::expiry::Expiry;

/// A token is stored just before its submission, so a young one may have none yet.
const SECRET_GRACE: Duration = Duration::from_mins(1);
/// How many rounds pass before a teardown that gave up is begun again; it doubles each time.
const TEARDOWN_PATIENCE: u32 = 10;
const TEARDOWN_PATIENCE_MAX: Duration = Duration::from_hours(7 * 24);

pub(crate) struct Reconciler<'a> {
    pub(crate) service: &'a Service,
    pub(crate) secrets: &'a Secrets,
    pub(crate) expiry: Expiry,
}

impl Reconciler<'_> {
    pub(crate) async fn run(&self) -> Infallible {
        loop {
            if let Err(error) = self.round().await {
                tracing::warn!(%error, "cannot reconcile");
            }
            tokio::time::sleep(self.service.settings.worker.sweep_interval).await;
        }
    }

    async fn round(&self) -> Result<(), LogError> {
        let bus = &self.service.bus;
        // Both are read before the log, so what the log then still shows as owed really is.
        let mut stale_secrets = self.secrets.keys_older_than(SECRET_GRACE).await?;
        let mut acknowledged = BTreeMap::new();
        for stage in Stage::ALL {
            acknowledged.insert(stage.worker(), bus.events.acknowledged_by(stage.worker()).await);
        }
        let (live, ever, promoted) = bus
            .catalog
            .read(|roster| {
                (
                    Vec::from_iter(roster.live.values().cloned()),
                    roster.all.len(),
                    roster.title.promoted.clone(),
                )
            })
            .await?;
        self.count(&live, ever);
        self.expiry.count(&live, promoted.as_ref());

        for seen in &live {
            let event = match &seen.work {
                Some(work) => (Some(work.trigger) <= acknowledged[work.stage.worker()])
                    .then_some(Event::Retriggered),
                None => self
                    .reason_to_tear_down(seen, promoted.as_ref())
                    .map(|reason| Event::Requested { action: Action::Teardown, reason }),
            };
            let Some(event) = event else { continue };
            let if_unchanged =
                |now: &Submission| (now == seen).then(|| event.clone()).ok_or(Refusal::OutOfTurn);
            match bus.events.append(&seen.accepted.id, if_unchanged).await {
                Ok(_) | Err(LogError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }

        for quantizing in live.iter().filter(|one| one.stage() == Some(Stage::Quantize)) {
            stale_secrets.retain(|key| *key != quantizing.accepted.request_key());
        }
        for key in stale_secrets {
            self.secrets.erase(&key).await?;
        }
        Ok(())
    }

    fn reason_to_tear_down(
        &self,
        submission: &Submission,
        promoted: Option<&SubmissionId>,
    ) -> Option<String> {
        let limit = match submission.failure {
            // Somebody has asked for it already.
            Some((Stage::Delete, _)) => {
                let rounds = TEARDOWN_PATIENCE
                    .saturating_mul(2_u32.saturating_pow(submission.teardowns - 1));
                let patience = self.service.settings.worker.sweep_interval.saturating_mul(rounds);
                let rest =
                    Duration::try_from(Timestamp::now().duration_since(submission.updated_at))
                        .ok()?;
                Some(patience.min(TEARDOWN_PATIENCE_MAX)).filter(|patience| rest >= *patience)?
            }
            _ => {
                self.expiry.time_left(submission, promoted).filter(Duration::is_zero)?;
                self.expiry.limit(submission, promoted)?
            }
        };
        Some(format!("{} for {}", submission.status, humantime::format_duration(limit)))
    }

    fn count(&self, live: &[Submission], ever: usize) {
        let metrics = &self.service.metrics;
        for status in [Status::Pending, Status::Deployed, Status::Failed, Status::Inactive] {
            metrics.count_submissions(
                &status.to_string(),
                live.iter().filter(|one| one.status == status).count(),
            );
        }
        metrics
            .count_submissions("waiting", live.iter().filter(|one| one.wait().is_some()).count());
        metrics.count_submissions(&Status::TornDown.to_string(), ever - live.len());
    }
}
