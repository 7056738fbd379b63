//! The verdicts on each model's replies in battles. Every entry carries the totals up to it, so
//! the latest says all, however many there are.

use async_nats::jetstream::message::StreamMessage;
use prost::Message;
use tiltyard_domain::{event::Sequence, id::ServiceName};
use tiltyard_wire::{from_proto_time, internal::ProprietyEntry, status::BattleReply};

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct ProprietyLog(pub(crate) Stream);

impl ProprietyLog {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["propriety.>"], kept_for_ever("PROPRIETY")).await.map(Self)
    }

    /// Counts a verdict of 0 or 1, unless that battle has been counted. Returns the battle's entry.
    pub async fn count(
        &self,
        service: &ServiceName,
        battle_id: &str,
        judged: BattleReply,
    ) -> Result<ProprietyEntry, Unavailable> {
        let micros = from_proto_time(judged.played_at).unwrap_or_default().as_microsecond();
        let verdict = judged.verdict.clone().unwrap_or_default();
        // Each conflict means that another scorer has counted a battle.
        loop {
            let (previous, last) = read(self.0.last(&subject(service)).await?);
            let mut earlier = last.clone();
            while let Some(entry) = earlier.filter(|entry| entry.latest_micros >= micros) {
                if entry.battle_id == battle_id {
                    return Ok(entry);
                }
                earlier = self.before(&entry).await?;
            }
            let ProprietyEntry { latest_micros, count, passed, mut judges, .. } =
                last.unwrap_or_default();
            if !judges.contains(&verdict.judge) {
                judges.push(verdict.judge.clone());
            }
            let entry = ProprietyEntry {
                battle_id: battle_id.to_owned(),
                judged: Some(judged.clone()),
                previous,
                latest_micros: latest_micros.max(micros),
                count: count + 1,
                passed: passed + u64::from(verdict.value == Some(1.0)),
                judges,
            };
            let stored = self.0.append_if(
                subject(service),
                Expected::after(previous),
                entry.encode_to_vec(),
            );
            if stored.await?.is_some() {
                return Ok(entry);
            }
        }
    }

    /// Newest first.
    pub async fn latest(
        &self,
        service: &ServiceName,
        limit: usize,
    ) -> Result<Vec<ProprietyEntry>, Unavailable> {
        let (mut entries, (_, mut next)) =
            (Vec::new(), read(self.0.last(&subject(service)).await?));
        while let Some(entry) = next.filter(|_| entries.len() < limit) {
            next = self.before(&entry).await?;
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn before(&self, entry: &ProprietyEntry) -> Result<Option<ProprietyEntry>, Unavailable> {
        match entry.previous {
            0 => Ok(None),
            previous => Ok(read(self.0.at(previous).await?).1),
        }
    }
}

fn read(message: Option<StreamMessage>) -> (Sequence, Option<ProprietyEntry>) {
    message.map_or((0, None), |one| (one.sequence, ProprietyEntry::decode(one.payload).ok()))
}

fn subject(service: &ServiceName) -> String {
    format!("propriety.{service}")
}
