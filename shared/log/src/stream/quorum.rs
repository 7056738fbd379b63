//! Keeps a process from believing a server that is cut off from its cluster.
//!
//! A leader that has lost the others goes on answering reads for some seconds after they have chosen
//! a new one. It cannot store anything, though, so a recent write shows that the answers are current.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_nats::jetstream::{Context, stream::Config};

use super::Unavailable;

pub(super) const SUBJECT: &str = "quorum";
/// The others miss their leader no sooner than three seconds after they have lost it.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

/// When the latest write that was stored began.
#[derive(Clone, Default)]
pub(super) struct Quorum(Arc<Mutex<Option<Instant>>>);

impl Quorum {
    pub(super) fn stream() -> Config {
        Config { name: "QUORUM".to_owned(), max_messages: 1, ..Config::default() }
    }

    pub(super) async fn confirm(&self, context: &Context) -> Result<(), Unavailable> {
        let confirmed = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if confirmed().is_some_and(|then| then.elapsed() < TRUSTED_FOR) {
            return Ok(());
        }
        let began = Instant::now();
        let sent = context.publish(SUBJECT, Vec::new().into()).await.map_err(Unavailable::new)?;
        sent.await.map_err(Unavailable::new)?;
        *confirmed() = Some(began);
        Ok(())
    }
}
