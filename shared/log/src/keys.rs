//! The hashes of developers' keys and of admin tokens.

use std::collections::BTreeMap;

use async_nats::jetstream::stream::Config;
use futures_util::{Stream as AsyncStream, TryStreamExt};
use jiff::Timestamp;
use prost::Message;
use tiltyard_wire::{admin::Key, internal::StoredKey, to_proto_time};

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct Keys(pub(crate) Stream);

impl Keys {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config { republish: Stream::announcing("keys"), ..kept_for_ever("KEYS") };
        bus.streams.open(&["keys.>"], config).await.map(Self)
    }

    /// `id` must be one token of a subject.
    pub async fn get(&self, id: &str) -> Result<Option<StoredKey>, Unavailable> {
        let latest = self.0.last(&format!("keys.{id}")).await?;
        Ok(latest.and_then(|message| StoredKey::decode(message.payload).ok()))
    }

    pub async fn put(&self, id: &str, key: &StoredKey) -> Result<(), Unavailable> {
        self.0.append(format!("keys.{id}"), key.encode_to_vec()).await
    }

    /// Returns `false`, and stores nothing, if there has ever been a key with this id.
    pub async fn put_new(&self, id: &str, key: &StoredKey) -> Result<bool, Unavailable> {
        let stored =
            self.0.append_if(format!("keys.{id}"), Expected::after(0), key.encode_to_vec());
        Ok(stored.await?.is_some())
    }

    pub async fn valid(&self) -> Result<Vec<Key>, Unavailable> {
        let keys = self.all().await?.into_iter().filter_map(|stored| stored.details);
        Ok(keys.filter(|key| key.revoked.is_none()).collect())
    }

    /// Revokes every valid key in such a way that an admin can enable it again. Returns those.
    pub async fn suspend_all(&self) -> Result<Vec<Key>, Unavailable> {
        let mut suspended = Vec::new();
        for mut stored in self.all().await? {
            let Some(key) = stored.details.as_mut().filter(|key| key.revoked.is_none()) else {
                continue;
            };
            (key.revoked, key.suspended) = (Some(to_proto_time(Timestamp::now())), true);
            let key = suspended.push_mut(key.clone());
            self.put(&key.id, &stored).await?;
        }
        Ok(suspended)
    }

    /// By id.
    pub async fn all(&self) -> Result<Vec<StoredKey>, Unavailable> {
        let messages = self.0.scan(0, self.0.last_sequence().await?);
        let latest: BTreeMap<_, _> = messages
            .map_ok(|message| (message.subject.to_string(), message.payload))
            .try_collect::<Vec<_>>()
            .await?
            .into_iter()
            .collect();
        Ok(latest.into_values().filter_map(|payload| StoredKey::decode(payload).ok()).collect())
    }

    /// All the keys, now and after each change.
    pub fn follow(&self) -> impl AsyncStream<Item = Result<Vec<StoredKey>, Unavailable>> {
        async_stream::try_stream! {
            let (mut news, mut seen) = (self.0.notifications("keys.>").await?, None);
            loop {
                let last = self.0.last_sequence().await?;
                if seen.replace(last) != Some(last) {
                    yield self.all().await?;
                }
                news.wait().await;
            }
        }
    }
}
