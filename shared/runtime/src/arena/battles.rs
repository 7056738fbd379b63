//! The text of the battles that were played. It is chat, so only the latest are kept.

use std::time::Duration;

use async_nats::{HeaderMap, jetstream::stream::Config};
use prost::Message;
use tiltyard_wire::arena::Battle;

use crate::{Bus, Queue, Unavailable, stream::Stream};

const SUBJECT: &str = "battles.played";
/// About half a million battles.
const MAX_BYTES: i64 = 1 << 30;

#[derive(Clone)]
pub struct Battles(Stream);

impl Bus {
    pub async fn battles(&self) -> Result<Battles, Unavailable> {
        let config =
            Config { name: "BATTLES".to_owned(), max_bytes: MAX_BYTES, ..Config::default() };
        self.streams.open(&[SUBJECT], config).await.map(Battles)
    }
}

impl Battles {
    /// Gives the battle its secret, and returns its id.
    pub async fn add(&self, battle: &mut Battle) -> Result<String, Unavailable> {
        battle.secret = uuid::Uuid::new_v4().simple().to_string();
        let sent =
            self.0.send(SUBJECT.to_owned(), HeaderMap::new(), battle.encode_to_vec()).await?;
        Ok(id(sent.await.map_err(Unavailable::new)?.sequence, battle))
    }

    /// `None` if it never was, or is no longer kept.
    pub async fn get(&self, battle_id: &str) -> Result<Option<Battle>, Unavailable> {
        // What cannot be such an id costs no request, since feeds bring many of their own.
        let sequence = battle_id
            .split_once('-')
            .filter(|(_, secret)| secret.len() == uuid::fmt::Simple::LENGTH)
            .and_then(|(sequence, _)| sequence.parse().ok());
        let Some(sequence @ 1..) = sequence else { return Ok(None) };
        let battle = self.0.at(sequence).await?.and_then(|one| Battle::decode(one.payload).ok());
        // The whole id is compared, or "07-x" would be a second id for "7-x", with a vote of its own.
        Ok(battle.filter(|battle| id(sequence, battle) == battle_id))
    }

    /// Delivers each [`Battle`] at least once to one of the readers that share `name`, starting
    /// with the oldest that is kept.
    pub async fn queue(&self, name: &str, lease: Duration) -> Result<Queue, Unavailable> {
        Queue::open(self.0.clone(), name, lease, None).await
    }
}

fn id(sequence: u64, battle: &Battle) -> String {
    format!("{sequence}-{}", battle.secret)
}
