//! Submitters' Hub tokens, which are kept apart from the log so that they can be erased.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use jiff::Timestamp;

use crate::{Bus, Unavailable, stream::Stream};

/// Each is kept under the key of its request, since it must be there before the submission is.
#[derive(Clone)]
pub struct Secrets(pub(crate) Stream);

impl Secrets {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config { name: "SECRETS".to_owned(), ..Config::default() };
        bus.streams.open(&["secrets.>"], config).await.map(Self)
    }

    pub async fn put(&self, key: &str, secret: &str) -> Result<(), Unavailable> {
        self.0.append(subject(key), secret.into()).await
    }

    pub async fn get(&self, key: &str) -> Result<Option<String>, Unavailable> {
        let latest = self.0.last(&subject(key)).await?;
        Ok(latest.map(|message| String::from_utf8_lossy(&message.payload).into_owned()))
    }

    pub async fn erase(&self, key: &str) -> Result<(), Unavailable> {
        while let Some(message) = self.0.next(&subject(key), 0).await? {
            self.0.erase(message.sequence).await?;
        }
        Ok(())
    }

    pub async fn keys_older_than(&self, age: Duration) -> Result<Vec<String>, Unavailable> {
        let limit = Timestamp::now().as_second() - age.as_secs() as i64;
        let all: Vec<_> = self.0.read(subject("*"), 0, false).try_collect().await?;
        let old = all.iter().filter(|message| message.time.unix_timestamp() < limit);
        Ok(old.filter_map(|message| Some(message.subject.split_once('.')?.1.to_owned())).collect())
    }
}

fn subject(key: &str) -> String {
    format!("secrets.{key}")
}
