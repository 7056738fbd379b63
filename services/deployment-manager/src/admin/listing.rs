//! One page of submissions.

use futures_util::{StreamExt, TryStreamExt, stream};
use tiltyard_domain::id::SubmissionId;
use tiltyard_runtime::{Bus, LogError, Roster};
use tiltyard_wire::{admin::ListResponse, status::Record};

use crate::access::Caller;

const PAGE_DEFAULT: usize = 100;
const PAGE_MAX: usize = 1000;
const CONCURRENT_READS: usize = 16;

pub(super) async fn page(
    bus: &Bus,
    caller: &Caller,
    size: u32,
    before: Option<SubmissionId>,
) -> Result<ListResponse, LogError> {
    let size = if size == 0 { PAGE_DEFAULT } else { PAGE_MAX.min(size as usize) };
    let choose = |roster: &Roster| {
        let end = match &before {
            Some(before) => roster
                .all
                .iter()
                .rposition(|(id, _)| id == before)
                .ok_or_else(|| LogError::NotFound(before.to_string()))?,
            None => roster.all.len(),
        };
        let mut visible =
            roster.all[..end].iter().rev().filter(|(_, developer)| caller.may_act_for(developer));
        let page = visible
            .by_ref()
            .take(size)
            .map(|(id, _)| (id.clone(), roster.live.get(&id.service()).map(Record::from)));
        Ok::<_, LogError>((Vec::from_iter(page), visible.next().is_some()))
    };
    let (newest_first, has_more) = bus.catalog.read(choose).await??;
    let next_before = newest_first.last().filter(|_| has_more).map(|(id, _)| id.to_string());
    let records =
        stream::iter(newest_first.into_iter().rev()).map(|(id, live)| record(bus, id, live));
    let records: Vec<_> = records.buffered(CONCURRENT_READS).try_collect().await?;
    Ok(ListResponse { records: records.into_iter().flatten().collect(), next_before })
}

/// `None` for one that only a newer Tiltyard can read.
async fn record(
    bus: &Bus,
    id: SubmissionId,
    live: Option<Record>,
) -> Result<Option<Record>, LogError> {
    if live.is_some() {
        return Ok(live);
    }
    match bus.events.submission(&id).await {
        Err(LogError::Parked { .. }) => Ok(None),
        submission => Ok(Some((&submission?).into())),
    }
}
