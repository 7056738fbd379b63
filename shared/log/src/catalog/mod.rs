//! A view of all submissions at once, for decisions that concern more than one.

mod checkpoint;
mod roster;

use std::{path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use tiltyard_domain::event::Sequence;
use tokio::sync::Mutex;

pub use self::roster::Roster;
use crate::{EventLog, Unavailable, projection::Projection};

/// A restart reads at most about this many facts again.
const FACTS_PER_CHECKPOINT: u64 = 10_000;

#[derive(Clone)]
pub struct Catalog {
    events: EventLog,
    checkpoint: PathBuf,
    /// `None` until the first read.
    state: Arc<Mutex<Option<State>>>,
}

struct State {
    roster: Projection<Roster>,
    checkpointed: Sequence,
}

impl Catalog {
    pub(crate) fn new(events: EventLog, checkpoint: PathBuf) -> Self {
        Self { events, checkpoint, state: Arc::default() }
    }

    /// `look` sees every fact that was stored before this call.
    pub async fn read<T>(&self, look: impl FnOnce(&Roster) -> T) -> Result<T, Unavailable> {
        let mut state = self.state.lock().await;
        Ok(look(self.catch_up(&mut state).await?))
    }

    fn catch_up<'a>(
        &'a self,
        state: &'a mut Option<State>,
    ) -> BoxFuture<'a, Result<&'a Roster, Unavailable>> {
        Box::pin(async move {
            let State { roster, checkpointed } = match state {
                Some(state) => state,
                unread => {
                    let roster = checkpoint::load(&self.checkpoint, &self.events).await?;
                    unread.insert(State { checkpointed: roster.cursor.position, roster })
                }
            };
            roster.catch_up(&self.events.facts).await?;
            if roster.cursor.position.abs_diff(*checkpointed) >= FACTS_PER_CHECKPOINT {
                *checkpointed = roster.cursor.position;
                checkpoint::save(&self.checkpoint, roster).await;
            }
            Ok(&roster.state)
        })
    }
}
