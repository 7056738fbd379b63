//! One page of submissions.

use futures_util::{StreamExt, TryStreamExt, stream};
use tiltyard_domain::id::SubmissionId;
use tiltyard_log::{Bus, LogError, Roster};
use tiltyard_wire::{admin::ListResponse, status::Record};

use crate::{
    access::Caller,
    arena::Records,
    paging::{CONCURRENT_READS, page_size, readable},
};

pub(super) async fn page(
    bus: &Bus,
    records: &Records,
    caller: &Caller,
    size: u32,
    before: Option<SubmissionId>,
) -> Result<ListResponse, LogError> {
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
        let page = visible.by_ref().take(page_size(size)).map(|(id, _)| {
            (id.clone(), roster.live.get(&id.service()).map(|live| records.of(live)))
        });
        Ok::<_, LogError>((Vec::from_iter(page), visible.next().is_some()))
    };
    let (newest_first, has_more) = bus.catalog.read(choose).await??;
    let next_before = newest_first.last().filter(|_| has_more).map(|(id, _)| id.to_string());
    let record = async |(id, live): (SubmissionId, Option<Record>)| {
        let record = match live {
            Some(live) => Some(live),
            None => readable(bus, &id).await?.map(|finished| records.of(&finished)),
        };
        let Some(record) = record else { return Ok::<_, LogError>(None) };
        Ok(Some(records.with_usage(&id, record).await?))
    };
    let records = stream::iter(newest_first.into_iter().rev()).map(record);
    let records: Vec<_> = records.buffered(CONCURRENT_READS).try_collect().await?;
    Ok(ListResponse { records: records.into_iter().flatten().collect(), next_before })
}
