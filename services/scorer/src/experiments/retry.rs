//! Doing many paid calls, none of them twice.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::ready, stream};
use tiltyard_domain::failure::Fault;
use tiltyard_log::settings::WorkerSettings;

use super::Stop;

/// They share a predictor's batches, and two experiments together fill its queue for background work.
const AT_ONCE: usize = 8;
const WAIT_POLL: Duration = Duration::from_secs(1);

/// Does `work` for each item, and tries it again after a passing fault, as a stage would. After a
/// failure no more is begun, but what is under way may end, since it is paid for. The error has the
/// first item that failed.
pub(super) async fn for_each<T>(
    settings: &WorkerSettings,
    items: Vec<T>,
    work: impl AsyncFn(&T) -> Result<(), Stop>,
) -> Result<(), (T, Stop)> {
    let first = RefCell::new(None);
    let one = async |item: T| {
        if let Err(stop) = with_retries(settings, async || work(&item).await).await {
            first.borrow_mut().get_or_insert((item, stop));
        }
    };
    let items = stream::iter(items).take_while(|_| ready(first.borrow().is_none()));
    items.for_each_concurrent(AT_ONCE, one).await;
    first.into_inner().map_or(Ok(()), Err)
}

pub(super) async fn with_retries<T>(
    settings: &WorkerSettings,
    work: impl AsyncFn() -> Result<T, Stop>,
) -> Result<T, Stop> {
    let (began, mut attempts, mut delay) = (Instant::now(), 1, settings.retry_delay);
    loop {
        match work().await {
            Err(Stop::Failure(failure))
                if (failure.is_waited_out() || failure.code == "log_unavailable")
                    && began.elapsed() < settings.wait_limit =>
            {
                tokio::time::sleep(WAIT_POLL).await;
            }
            Err(Stop::Failure(failure))
                if failure.fault == Fault::Passing && attempts < settings.attempts.get() =>
            {
                tokio::time::sleep(delay).await;
                (attempts, delay) = (attempts + 1, delay.saturating_mul(2));
            }
            result => return result,
        }
    }
}
