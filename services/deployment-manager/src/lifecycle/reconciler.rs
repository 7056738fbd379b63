//! What is owed to submissions that no message would wake: lost work, expiry and stale secrets.
//!
//! Each decision is an append on the condition that nothing has changed, so copies need no leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use jiff::Timestamp;
use tiltyard_domain::{
    event::{Action, Event, Sequence, Stage},
    id::SubmissionId,
    submission::{Refusal, Status, Submission},
};
use tiltyard_log::{LogError, SecretKind, Secrets, Service};

use crate::lifecycle::{blends, expiry::Expiry};

/// A secret is stored just before its submission, so a young one may have none yet.
const SECRET_GRACE: Duration = Duration::from_mins(1);
/// How many rounds pass before a teardown that gave up is begun again; it doubles each time.
const TEARDOWN_RETRY_ROUNDS: u32 = 10;
const TEARDOWN_RETRY_DELAY_MAX: Duration = Duration::from_hours(7 * 24);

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
        // These are read before the log, so what the log then still shows as owed really is.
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
                Some(work) => is_forgotten(work.trigger, acknowledged[work.stage.worker()])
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

        blends::deactivate_incomplete(bus).await?;
        self.erase_stale(SecretKind::HubToken, |one| one.stage() == Some(Stage::Quantize)).await?;
        self.erase_stale(SecretKind::EndpointKey, |one| one.teardowns == 0).await
    }

    /// The secrets are listed before the log is read, so none is missed by a submission that `needs` it.
    async fn erase_stale(
        &self,
        kind: SecretKind,
        needs: fn(&Submission) -> bool,
    ) -> Result<(), LogError> {
        let mut stale = self.secrets.keys_older_than(kind, SECRET_GRACE).await?;
        let spare = self.service.bus.catalog.read(|roster| {
            let needed = roster.live.values().filter(|one| needs(one));
            let needed = BTreeSet::from_iter(needed.map(|one| one.accepted.request_key()));
            // A submission whose facts cannot be read may need a key for as long as it lives.
            let is_known = roster.parked.is_empty() || kind == SecretKind::HubToken;
            stale.retain(|key| is_known && !needed.contains(key));
        });
        spare.await?;
        for key in stale {
            self.secrets.erase(kind, &key).await?;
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
                let interval = self.service.settings.worker.sweep_interval;
                let delay = teardown_retry_delay(submission.teardowns, interval);
                let waited = Timestamp::now().duration_since(submission.updated_at);
                (Duration::try_from(waited).ok()? >= delay).then_some(delay)?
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

/// Whether the workers have acknowledged the message for work that is still owed, so that none will come to it.
fn is_forgotten(trigger: Sequence, acknowledged: Option<Sequence>) -> bool {
    acknowledged.is_some_and(|acknowledged| trigger <= acknowledged)
}

fn teardown_retry_delay(failed_teardowns: u32, interval: Duration) -> Duration {
    let doublings = 2_u32.saturating_pow(failed_teardowns.saturating_sub(1));
    let rounds = TEARDOWN_RETRY_ROUNDS.saturating_mul(doublings);
    interval.saturating_mul(rounds).min(TEARDOWN_RETRY_DELAY_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_forgotten_once_its_message_is_acknowledged_and_not_while_that_is_unknown() {
        let verdicts = [None, Some(6), Some(7), Some(8)].map(|floor| is_forgotten(7, floor));
        assert_eq!(verdicts, [false, false, true, true]);
    }

    #[test]
    fn a_teardown_that_keeps_failing_is_tried_ever_more_rarely_and_at_least_weekly() {
        let minutes = |failed| teardown_retry_delay(failed, Duration::from_mins(1)).as_secs() / 60;
        assert_eq!([1, 2, 3, 11, u32::MAX].map(minutes), [10, 20, 40, 10_080, 10_080]);
    }
}
