//! The text of experiments: their chats, the replies, and the judge's words.

use futures_util::TryStreamExt;
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::id::ExperimentId;
use tiltyard_wire::{
    arena::JudgedChat,
    internal::{ChatPage, Erasure, TranscriptEntry, TrialFailures, transcript_entry::Content},
    to_proto_time,
};

use crate::{
    Bus, Erasures, Unavailable,
    bus::kept_until_erased,
    stream::{Expected, Stream},
};

/// A page with more than one chat has at most this much.
const PAGE_MAX_BYTES: usize = 256 << 10;
const SCAN_BATCH: usize = 128;
const RUBRIC: &str = "rubric";
const FAILURES: &str = "failures";

#[derive(Clone)]
pub struct Transcripts {
    pub(crate) stream: Stream,
    erasures: Erasures,
}

impl Transcripts {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let stream = bus.streams.open(&["transcripts.>"], kept_until_erased("TRANSCRIPTS")).await?;
        Ok(Self { stream: stream.scanned_by(SCAN_BATCH), erasures: Erasures::open(bus).await? })
    }

    /// Safe to repeat with the same chats and rubric.
    pub async fn put_chats(
        &self,
        id: &ExperimentId,
        chats: Vec<JudgedChat>,
        rubric: Option<String>,
    ) -> Result<(), Unavailable> {
        let (mut pages, mut room) = (Vec::<(u32, ChatPage)>::new(), 0);
        for (number, chat) in (0..).zip(chats) {
            let bytes = chat.encoded_len();
            match pages.last_mut().filter(|_| bytes <= room) {
                Some((_, page)) => page.chats.push(chat),
                None => {
                    pages.push((number, ChatPage { chats: vec![chat] }));
                    room = PAGE_MAX_BYTES;
                }
            }
            room = room.saturating_sub(bytes);
        }
        let pages =
            pages.into_iter().map(|(at, page)| (format!("chats.{at}"), at, Content::Page(page)));
        let rubric = rubric.map(|rubric| (RUBRIC.to_owned(), 0, Content::Rubric(rubric)));
        for (part, chat, content) in pages.chain(rubric) {
            let entry = TranscriptEntry { chat, content: Some(content) }.encode_to_vec();
            self.stream.append_if(subject(id, &part), Expected::after(0), entry).await?;
        }
        Ok(())
    }

    /// In their order.
    pub async fn chats(&self, id: &ExperimentId) -> Result<Vec<JudgedChat>, Unavailable> {
        let mut pages = self.read(id, "chats.*").await?;
        pages.sort_by_key(|page| page.chat);
        let chats = pages.into_iter().flat_map(|page| match page.content {
            Some(Content::Page(page)) => page.chats,
            _ => Vec::new(),
        });
        Ok(chats.collect())
    }

    pub async fn rubric(&self, id: &ExperimentId) -> Result<Option<String>, Unavailable> {
        Ok(match self.latest(id, RUBRIC).await? {
            Some(Content::Rubric(rubric)) => Some(rubric),
            _ => None,
        })
    }

    /// A reply to that chat, or what the judge made of some.
    pub async fn add(&self, id: &ExperimentId, entry: &TranscriptEntry) -> Result<(), Unavailable> {
        let part = format!("played.{}", entry.chat);
        self.stream.append(subject(id, &part), entry.encode_to_vec()).await
    }

    /// What was added for one chat, or for all, oldest first.
    pub async fn played(
        &self,
        id: &ExperimentId,
        chat: Option<u32>,
    ) -> Result<Vec<TranscriptEntry>, Unavailable> {
        self.read(id, &chat.map_or("played.*".to_owned(), |chat| format!("played.{chat}"))).await
    }

    pub async fn put_failures(
        &self,
        id: &ExperimentId,
        failures: TrialFailures,
    ) -> Result<(), Unavailable> {
        let entry = TranscriptEntry { chat: 0, content: Some(Content::Failures(failures)) };
        self.stream.append(subject(id, FAILURES), entry.encode_to_vec()).await
    }

    pub async fn failures(&self, id: &ExperimentId) -> Result<TrialFailures, Unavailable> {
        Ok(match self.latest(id, FAILURES).await? {
            Some(Content::Failures(failures)) => failures,
            _ => TrialFailures::default(),
        })
    }

    /// Safe to repeat.
    pub async fn erase(&self, id: &ExperimentId, actor: &str) -> Result<(), Unavailable> {
        let messages = self.stream.read(subject(id, ">"), 0, false);
        let sequences: Vec<_> = messages.map_ok(|message| message.sequence).try_collect().await?;
        let time = Some(to_proto_time(Timestamp::now()));
        let order = Erasure { actor: actor.to_owned(), time, ..Erasure::default() };
        self.erasures.erase_these(&self.stream, &order, &sequences).await
    }

    async fn read(
        &self,
        id: &ExperimentId,
        part: &str,
    ) -> Result<Vec<TranscriptEntry>, Unavailable> {
        let messages = self.stream.read(subject(id, part), 0, false);
        let entries = messages.map_ok(|it| TranscriptEntry::decode(it.payload).unwrap_or_default());
        entries.try_collect().await
    }

    async fn latest(&self, id: &ExperimentId, part: &str) -> Result<Option<Content>, Unavailable> {
        let latest = self.stream.last(&subject(id, part)).await?;
        Ok(latest.and_then(|latest| TranscriptEntry::decode(latest.payload).ok()?.content))
    }
}

fn subject(id: &ExperimentId, part: &str) -> String {
    format!("transcripts.{id}.{part}")
}
