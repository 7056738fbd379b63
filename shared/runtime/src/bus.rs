//! One connection to NATS, and the streams that live there.

use std::time::Duration;

use async_nats::{
    Client, ConnectOptions,
    jetstream::stream::{Config, DiscardPolicy, RetentionPolicy},
};
use prost::Message;

use crate::{
    EventLog, Journal, Queue, Reservations, Unavailable, settings::NatsSettings, stream::Stream,
};

const LOG_LINES_MAX_BYTES: i64 = 256 << 20;
const INTAKE_MAX_BYTES: i64 = 64 << 20;
const REQUEST_MAX_BYTES: i32 = 128 << 10;

/// The roots of the subjects that users see. One token follows each.
pub mod subjects {
    /// Then the developer's name.
    pub const SUBMIT: &str = "tiltyard.submit";
    /// Then the developer's name.
    pub const RECEIPT: &str = "tiltyard.receipt";
    /// Then the submission's id.
    pub const STATUS: &str = "tiltyard.status";
}

#[derive(Clone)]
pub struct Bus {
    client: Client,
    pub events: EventLog,
    pub journal: Journal,
}

impl Bus {
    /// `service` becomes the actor of the facts that this process decides by itself.
    pub async fn connect(
        settings: &NatsSettings,
        service: &'static str,
    ) -> Result<Self, Unavailable> {
        let NatsSettings { nats_url, nats_user, nats_password } = settings.clone();
        let options =
            ConnectOptions::with_user_and_password(nats_user, nats_password).name(service);
        let client = options.connect(nats_url).await.map_err(Unavailable::new)?;

        let lines = Config {
            name: "LOGS".to_owned(),
            max_bytes: LOG_LINES_MAX_BYTES,
            republish: Stream::announcing("logs"),
            ..Config::default()
        };
        let journal = Journal::start(client.clone(), Stream::open(&client, "logs.>", lines).await?);
        let facts = Config { republish: Stream::announcing("facts"), ..kept_for_ever("FACTS") };
        let facts = Stream::open(&client, "facts.>", facts).await?;
        Ok(Self { client, events: EventLog::new(facts, journal.clone(), service), journal })
    }

    /// Submission requests as users published them. Each is removed once it is acknowledged.
    pub async fn intake(&self, lease: Duration) -> Result<Queue, Unavailable> {
        let config = Config {
            name: "INTAKE".to_owned(),
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_bytes: INTAKE_MAX_BYTES,
            max_message_size: REQUEST_MAX_BYTES,
            ..Config::default()
        };
        let stream = Stream::open(&self.client, &format!("{}.*", subjects::SUBMIT), config).await?;
        Queue::open(stream, "intake", lease).await
    }

    pub async fn reservations(&self) -> Result<Reservations, Unavailable> {
        Stream::open(&self.client, "requests.>", kept_for_ever("REQUESTS")).await.map(Reservations)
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

fn kept_for_ever(name: &str) -> Config {
    Config {
        name: name.to_owned(),
        discard: DiscardPolicy::New,
        deny_delete: true,
        deny_purge: true,
        ..Config::default()
    }
}
