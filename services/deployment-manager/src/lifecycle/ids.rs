//! Finds an id that nothing knows.
//!
//! The facts are not enough for that. They can have lost their end, or be from an older backup, and
//! the next holder of an id would inherit its rating, its feedback and its place in the store.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tiltyard_domain::{id::SubmissionId, spec::Kind};
use tiltyard_log::{Bus, KeptStreams, Topic, Unavailable, arena::VoteLog};
use tiltyard_wire::internal::{StoreAnswer, StoreQuestion};

const STORE_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Ids {
    pub(crate) bus: Bus,
    pub(crate) streams: KeptStreams,
    pub(crate) votes: VoteLog,
}

impl Ids {
    /// Versions are given out in order, so a free one is found by doubling, then halving.
    pub(crate) async fn next(&self, model: &Kind) -> Result<SubmissionId, Unavailable> {
        let store_answers = AtomicBool::new(true);
        let is_taken =
            async |version| self.is_known(&SubmissionId::new(model, version), &store_answers).await;
        let (mut taken, mut free) = (0, 1);
        while is_taken(free).await? {
            (taken, free) = (free, free * 2);
        }
        while free - taken > 1 {
            let middle = taken.midpoint(free);
            *(if is_taken(middle).await? { &mut taken } else { &mut free }) = middle;
        }
        Ok(SubmissionId::new(model, free))
    }

    async fn is_known(
        &self,
        id: &SubmissionId,
        store_answers: &AtomicBool,
    ) -> Result<bool, Unavailable> {
        if self.streams.mention(id).await?
            || self.bus.journal.has_lines_of(&id.service()).await?
            || self.votes.read(|ledger, _| ledger.knows(id)).await?
        {
            return Ok(true);
        }
        if !store_answers.load(Relaxed) {
            return Ok(false);
        }
        // An outage of the store must not stop intake. The mkmlizer looks again, and overwrites nothing.
        let question = StoreQuestion { service: id.service().to_string() };
        let answer = self.bus.ask::<StoreAnswer>(Topic::Store, &question, STORE_LIMIT).await;
        store_answers.store(answer.is_ok(), Relaxed);
        Ok(answer.is_ok_and(|answer| answer.is_in_use))
    }
}
