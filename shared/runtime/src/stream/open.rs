//! Opens streams, and creates them with as many copies as the operator asked for.

use async_nats::{
    Client,
    jetstream::{self, stream::Config},
};

use super::{Patience, Stream, Unavailable};

const SCAN_BATCH: usize = 4096;

#[derive(Clone)]
pub(crate) struct Streams {
    pub(crate) client: Client,
    pub(crate) replicas: usize,
}

impl Streams {
    /// A stream that has too few copies is given more. None is ever taken away, so a program that
    /// was not told of the cluster does no harm.
    pub(crate) async fn open(
        &self,
        subjects: &[&str],
        config: Config,
    ) -> Result<Stream, Unavailable> {
        let (client, num_replicas) = (self.client.clone(), self.replicas);
        let context = jetstream::new(client.clone());
        let patience = if num_replicas > 1 { Patience::ELECTION } else { Patience::RELOAD };
        let subjects = subjects.iter().map(ToString::to_string).collect();
        let config = Config { subjects, num_replicas, ..config };
        let open = || async {
            let handle = match context.get_or_create_stream(config.clone()).await {
                Ok(handle) => handle,
                // When two services create it at once, 2.9 tells the loser that its subjects are taken.
                Err(error) => {
                    context.get_stream(&config.name).await.map_err(|_| Unavailable::new(error))?
                }
            };
            let found = &handle.cached_info().config;
            if found.num_replicas < num_replicas {
                let wanted = Config { num_replicas, ..found.clone() };
                context.update_stream(wanted).await.map_err(Unavailable::new)?;
            }
            Ok(handle)
        };
        let handle = patience.with(open).await?;
        let is_replicated = num_replicas.max(handle.cached_info().config.num_replicas) > 1;
        Ok(Stream { client, context, handle, scan_batch: SCAN_BATCH, patience, is_replicated })
    }
}
