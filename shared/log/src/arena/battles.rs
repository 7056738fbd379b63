//! The text of battles: of the latest that were played, and for ever of those that have a vote.

use std::{collections::HashSet, time::Duration};

use async_nats::{HeaderMap, jetstream::stream::Config};
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_domain::arena::ledger::{Origin, Vote};
use tiltyard_wire::{arena::Battle, internal::Erasure};

use crate::{
    Bus, Erasures, Queue, Unavailable,
    bus::kept_until_erased,
    stream::{Expected, Stream},
};

const SUBJECT: &str = "battles.played";
const VOTED_ROOT: &str = "texts.";
/// About half a million battles.
const MAX_BYTES: i64 = 1 << 30;
/// A battle can have a quarter of a megabyte.
const SCAN_BATCH: usize = 128;

#[derive(Clone)]
pub struct Battles {
    latest: Stream,
    pub(crate) voted: Stream,
}

impl Battles {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config =
            Config { name: "BATTLES".to_owned(), max_bytes: MAX_BYTES, ..Config::default() };
        let latest = bus.streams.open(&[SUBJECT], config).await?;
        let voted = bus.streams.open(&["texts.>"], kept_until_erased("TEXTS")).await?;
        Ok(Self { latest: latest.scanned_by(SCAN_BATCH), voted: voted.scanned_by(SCAN_BATCH) })
    }

    /// Gives the battle its secret, and returns its id.
    pub async fn add(&self, battle: &mut Battle) -> Result<String, Unavailable> {
        battle.secret = uuid::Uuid::new_v4().simple().to_string();
        let sent =
            self.latest.send(SUBJECT.to_owned(), HeaderMap::new(), battle.encode_to_vec()).await?;
        Ok(id(sent.await.map_err(Unavailable::new)?.sequence, battle))
    }

    /// `None` if it never was, or is no longer kept.
    pub async fn get(&self, battle_id: &str) -> Result<Option<Battle>, Unavailable> {
        if sequence(battle_id).is_none() {
            return Ok(None);
        }
        if let Some(battle) = self.among_latest(battle_id).await? {
            return Ok(Some(battle));
        }
        self.among_voted(&format!("{VOTED_ROOT}{battle_id}")).await
    }

    /// The one that it is on, whoever played it.
    pub async fn of(&self, vote: &Vote) -> Result<Option<Battle>, Unavailable> {
        match vote.origin {
            Origin::Feed(_) => self.among_voted(&feed_subject(vote)).await,
            Origin::Voter(..) | Origin::Judge(_) => self.get(&vote.battle_id).await,
        }
    }

    /// Keeps for ever the battle that a feed's vote is on. Safe to repeat.
    pub async fn keep_from_feed(&self, vote: &Vote, battle: &Battle) -> Result<(), Unavailable> {
        let (subject, payload) = (feed_subject(vote), battle.encode_to_vec());
        self.voted.append_if(subject, Expected::after(0), payload).await.map(drop)
    }

    /// Keeps it for ever, if it is still there. Safe to repeat.
    pub async fn keep(&self, battle_id: &str) -> Result<(), Unavailable> {
        let Some(battle) = self.among_latest(battle_id).await? else { return Ok(()) };
        let subject = format!("{VOTED_ROOT}{battle_id}");
        self.voted.append_if(subject, Expected::after(0), battle.encode_to_vec()).await.map(drop)
    }

    /// Whether any has ever been kept for a vote.
    pub async fn any_has_a_vote(&self) -> Result<bool, Unavailable> {
        Ok(self.voted.last_sequence().await? > 0)
    }

    /// Erases those that are `chosen` by their id and their text. Returns how many there were.
    pub async fn erase(
        &self,
        erasures: &Erasures,
        order: &Erasure,
        chosen: impl Fn(&str, &Battle) -> bool,
    ) -> Result<usize, Unavailable> {
        let mut erased = HashSet::new();
        // In this order, nothing is left from which one could be kept again.
        for stream in [&self.latest, &self.voted] {
            let ids = erasures.erase(stream, order, |message| {
                let battle = Battle::decode(&*message.payload).ok()?;
                let voted = message.subject.strip_prefix(VOTED_ROOT).map(str::to_owned);
                Some(voted.unwrap_or_else(|| id(message.sequence, &battle)))
                    .filter(|id| chosen(id, &battle))
            });
            erased.extend(ids.await?);
        }
        Ok(erased.len())
    }

    async fn among_voted(&self, subject: &str) -> Result<Option<Battle>, Unavailable> {
        Ok(self.voted.last(subject).await?.and_then(|one| Battle::decode(one.payload).ok()))
    }

    async fn among_latest(&self, battle_id: &str) -> Result<Option<Battle>, Unavailable> {
        let Some(sequence) = sequence(battle_id) else { return Ok(None) };
        let message = self.latest.at(sequence).await?;
        let battle = message.and_then(|one| Battle::decode(one.payload).ok());
        Ok(battle.filter(|battle| id(sequence, battle) == battle_id))
    }

    /// Delivers each [`Battle`] at least once to one of the readers that share `name`, starting
    /// with the oldest that is kept.
    pub async fn queue(&self, name: &str, lease: Duration) -> Result<Queue, Unavailable> {
        Queue::open(self.latest.clone(), name, lease, None).await
    }
}

fn id(sequence: u64, battle: &Battle) -> String {
    format!("{sequence}-{}", battle.secret)
}

/// A feed's id may be any text, and it is with its time that the ledger knows it.
fn feed_subject(vote: &Vote) -> String {
    let name = format!("{} {}", vote.played_at.as_microsecond(), vote.battle_id);
    format!("{VOTED_ROOT}feed.{}", hex::encode(&Sha256::digest(name)[..16]))
}

/// `None` for what cannot be such an id. That costs no request, and feeds bring many of their own.
fn sequence(battle_id: &str) -> Option<u64> {
    let (digits, secret) = battle_id.split_once('-')?;
    let is_secret =
        secret.len() == uuid::fmt::Simple::LENGTH && uuid::Uuid::try_parse(secret).is_ok();
    digits
        .parse()
        .ok()
        .filter(|&sequence: &u64| is_secret && sequence > 0 && sequence.to_string() == digits)
}
