//! Opens streams, and creates them with as many copies as the operator asked for.

use async_nats::{
    Client,
    jetstream::{self, stream::Config},
};
use futures_util::future::BoxFuture;

use super::{Quorum, RetryWindow, Stream, Unavailable, quorum};

const SCAN_BATCH: usize = 4096;

#[derive(Clone)]
pub(crate) struct Streams {
    pub(crate) client: Client,
    replicas: usize,
    quorum: Option<Quorum>,
}

impl Streams {
    pub(crate) async fn new(client: Client, replicas: usize) -> Result<Self, Unavailable> {
        let streams = Self { client, replicas, quorum: (replicas > 1).then(Quorum::default) };
        if streams.quorum.is_some() {
            streams.open(&[quorum::SUBJECT], Quorum::stream()).await?;
        }
        Ok(streams)
    }

    /// A stream that has too few copies is given more. None is ever taken away, so a program that
    /// was not told of the cluster does no harm.
    pub(crate) fn open<'a>(
        &'a self,
        subjects: &'a [&'a str],
        config: Config,
    ) -> BoxFuture<'a, Result<Stream, Unavailable>> {
        Box::pin(async move {
            let (client, num_replicas) = (self.client.clone(), self.replicas);
            let context = jetstream::new(client.clone());
            let retry_window =
                if num_replicas > 1 { RetryWindow::ELECTION } else { RetryWindow::RELOAD };
            let subjects = subjects.iter().map(ToString::to_string).collect();
            let config = Config { subjects, num_replicas, ..config };
            let open = || async {
                // Of two services that create it at once, the loser finds it in its next try.
                let handle =
                    context.get_or_create_stream(config.clone()).await.map_err(Unavailable::new)?;
                let found = &handle.cached_info().config;
                if found.num_replicas < num_replicas {
                    let wanted = Config { num_replicas, ..found.clone() };
                    context.update_stream(wanted).await.map_err(Unavailable::new)?;
                }
                Ok(handle)
            };
            let handle = retry_window.with(open).await?;
            let quorum = self.quorum.clone();
            Ok(Stream { client, context, handle, scan_batch: SCAN_BATCH, retry_window, quorum })
        })
    }
}
