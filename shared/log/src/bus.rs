//! One connection to NATS, and the streams that live there.

use std::time::Duration;

use async_nats::{
    Client, ConnectOptions,
    jetstream::stream::{Config, DiscardPolicy, RetentionPolicy},
};
use futures_util::future::BoxFuture;
use prost::Message;
use tiltyard_domain::event::Stage;
use tiltyard_host::{DataDir, net::Trust};

use crate::{
    Catalog, EventLog, Journal, Queue, Unavailable,
    settings::NatsSettings,
    stream::{Stream, Streams},
};

const LOG_LINES_MAX_BYTES: i64 = 256 << 20;
const INTAKE_MAX_BYTES: i64 = 64 << 20;
const REQUEST_MAX_BYTES: i32 = 128 << 10;
/// Short, so that a server that has vanished is noticed well within a minute.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// The roots of the subjects that users see. One token follows each.
pub mod subjects {
    /// Then the developer's name.
    pub const SUBMIT: &str = "tiltyard.submit";
    /// What NATS turns [`SUBMIT`] into when the sender has only a developer's key.
    pub const SUBMIT_BY_KEY: &str = "tiltyard.submit-by-key";
    /// Then the developer's name.
    pub const RECEIPT: &str = "tiltyard.receipt";
    /// Then the submission's id.
    pub const STATUS: &str = "tiltyard.status";
    /// Then the developer's name and the id. NATS shows it to that developer as [`STATUS`].
    pub const STATUS_OF: &str = "tiltyard.status-of";
    /// Then the name of a feed.
    pub const VOTE: &str = "tiltyard.vote";
    /// Then the name of a feed.
    pub const VOTE_RECEIPT: &str = "tiltyard.vote-receipt";
}

#[derive(Clone)]
pub struct Bus {
    pub(crate) client: Client,
    pub(crate) streams: Streams,
    pub events: EventLog,
    pub catalog: Catalog,
    pub journal: Journal,
}

impl Bus {
    /// `service` becomes the actor of the facts that this process decides by itself.
    pub fn connect<'a>(
        settings: &'a NatsSettings,
        trust: &'a Trust,
        data_dir: &'a DataDir,
        service: &'static str,
    ) -> BoxFuture<'a, Result<Self, Unavailable>> {
        Box::pin(async move {
            let client = sign_in(settings, trust, service).await?;
            // Earlier ones acknowledge what they have not synced, and lose requests when keys change.
            if !client.is_server_compatible(2, 10, 0) {
                let version = client.server_info().version;
                return Err(Unavailable::new(format!(
                    "it is {version}; upgrade it to 2.10 or later"
                )));
            }
            let streams = Streams::new(client.clone(), settings.nats_replicas.into()).await?;

            let lines = Config {
                name: "LOGS".to_owned(),
                max_bytes: LOG_LINES_MAX_BYTES,
                republish: Stream::announcing("logs"),
                ..Config::default()
            };
            let journal = Journal::start(client.clone(), streams.open(&["logs.>"], lines).await?);
            let facts = Config { republish: Stream::announcing("facts"), ..kept_for_ever("FACTS") };
            let facts = streams.open(&["facts.>"], facts).await?;
            let events = EventLog::new(facts, journal.clone(), service);
            let catalog = Catalog::new(events.clone(), data_dir.checkpoints().join("catalog"));
            Ok(Self { client, streams, events, catalog, journal })
        })
    }

    /// Whether the server is up and knows this user.
    pub async fn admits(settings: &NatsSettings, trust: &Trust) -> bool {
        sign_in(settings, trust, "probe").await.is_ok()
    }

    /// Delivers every fact to one of the readers that share `name`. A new queue starts at the oldest
    /// fact that makes one of `stages` due, and not at the start of the log.
    pub async fn facts(
        &self,
        name: &str,
        stages: &'static [Stage],
        lease: Duration,
    ) -> Result<Queue, Unavailable> {
        Queue::open(self.events.facts.clone(), name, lease, Some((self.catalog.clone(), stages)))
            .await
    }

    /// Submission requests as users published them. Each is removed once it is acknowledged.
    pub async fn intake(&self, lease: Duration) -> Result<Queue, Unavailable> {
        let config = Config {
            max_bytes: INTAKE_MAX_BYTES,
            max_message_size: REQUEST_MAX_BYTES,
            // The least there is. The server would match one developer's `Nats-Msg-Id` with another's.
            duplicate_window: Duration::from_millis(100),
            ..requests("INTAKE")
        };
        let [by_operator, by_key] =
            [subjects::SUBMIT, subjects::SUBMIT_BY_KEY].map(|root| format!("{root}.*"));
        let stream = self.streams.open(&[&by_operator, &by_key], config).await?;
        Queue::open(stream, "intake", lease, None).await
    }

    /// Reaches whoever is subscribed now, and is not kept.
    pub async fn broadcast(
        &self,
        subject: String,
        message: &impl Message,
    ) -> Result<(), Unavailable> {
        self.client.publish(subject, message.encode_to_vec().into()).await.map_err(Unavailable::new)
    }
}

async fn sign_in(
    settings: &NatsSettings,
    trust: &Trust,
    name: &str,
) -> Result<Client, Unavailable> {
    let NatsSettings { nats_url, nats_user, nats_password, .. } = settings.clone();
    let mut options = ConnectOptions::with_user_and_password(nats_user, nats_password)
        .name(name)
        .ping_interval(PING_INTERVAL);
    if let Some(authority) = &trust.tls_ca {
        options = options.add_root_certificates(authority.clone());
    }
    let servers = Vec::from_iter(nats_url.split(',').map(str::trim));
    options.connect(&servers[..]).await.map_err(Unavailable::new)
}

/// What users publish, until it is answered. When it is full, the sender hears so.
pub(crate) fn requests(name: &str) -> Config {
    Config {
        name: name.to_owned(),
        retention: RetentionPolicy::WorkQueue,
        discard: DiscardPolicy::New,
        ..Config::default()
    }
}

pub(crate) fn kept_for_ever(name: &str) -> Config {
    Config {
        name: name.to_owned(),
        discard: DiscardPolicy::New,
        deny_delete: true,
        deny_purge: true,
        ..Config::default()
    }
}

/// As [`kept_for_ever`], for people's text.
pub(crate) fn kept_until_erased(name: &str) -> Config {
    Config { deny_delete: false, ..kept_for_ever(name) }
}
