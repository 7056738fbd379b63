//! Thumbs up and down, with the conversations that they are about.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use async_nats::jetstream::{message::StreamMessage, stream::Config};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tiltyard_domain::{event::Sequence, id::SubmissionId};
use tiltyard_wire::{
    gateway::{Feedback, ListFeedbackResponse, Thumbs},
    internal::Erasure,
};
use tokio::sync::Mutex;

use crate::{
    Bus, Erasures, Unavailable,
    bus::kept_until_erased,
    projection::{Fold, Projection},
    stream::Stream,
};

/// When it is full, new feedback is refused and the old stays.
const STREAM_MAX_BYTES: i64 = 256 << 20;
const PAGE_SIZE: usize = 1000;
/// Chaiverse's form repeats long ids in each message, so this is what bounds a page's size.
const PAGE_MESSAGES_MAX: usize = 20_000;
const CONCURRENT_READS: usize = 16;

#[derive(Clone)]
pub struct FeedbackLog {
    pub(crate) stream: Stream,
    index: Arc<Mutex<Projection<Index>>>,
}

/// A fold of the stream that leaves the text out.
#[derive(Default)]
struct Index {
    by_submission: BTreeMap<String, HashMap<Conversation, Verdict>>,
    bytes: HashMap<String, usize>,
}

/// The bot, the user, and when they began.
type Conversation = (String, String, Option<(i64, i32)>);

#[derive(Clone, Copy)]
struct Verdict {
    sequence: Sequence,
    messages: usize,
    /// `None` once it is withdrawn. Its text is still there to be erased.
    thumbs_up: Option<bool>,
    public: bool,
}

impl FeedbackLog {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config { max_bytes: STREAM_MAX_BYTES, ..kept_until_erased("FEEDBACK") };
        let stream = bus.streams.open(&["feedback.>"], config).await?;
        Ok(Self { stream, index: Arc::default() })
    }

    pub async fn add(&self, id: &SubmissionId, feedback: &Feedback) -> Result<(), Unavailable> {
        self.stream.append(format!("feedback.{id}"), feedback.encode_to_vec()).await
    }

    /// Whether the conversation of `item` has a thumb now.
    pub async fn has_thumb(&self, item: &Feedback) -> Result<bool, Unavailable> {
        self.read(|index| {
            let all = index.by_submission.get(&item.submission_id);
            all.and_then(|all| all.get(&conversation(item))?.thumbs_up).is_some()
        })
        .await
    }

    /// A stream that version 0.1.0 created forbids it, and NATS cannot change that.
    pub fn allows_erasing(&self) -> bool {
        !self.stream.handle.cached_info().config.deny_delete
    }

    /// The items of those users for whom `is_theirs` holds.
    pub async fn count_of(&self, is_theirs: impl Fn(&str) -> bool) -> Result<usize, Unavailable> {
        self.read(|index| {
            let all = index.by_submission.values().flat_map(HashMap::keys);
            all.filter(|(_, user, _)| is_theirs(user)).count()
        })
        .await
    }

    /// Erases those, with the ones that they replaced. Returns how many there were.
    pub async fn erase(
        &self,
        erasures: &Erasures,
        order: &Erasure,
        is_theirs: impl Fn(&str) -> bool,
    ) -> Result<usize, Unavailable> {
        let erased = erasures.erase(&self.stream, order, |message| {
            let item = Feedback::decode(&*message.payload).ok()?;
            (!item.user_id.is_empty() && is_theirs(&item.user_id)).then_some(())
        });
        Ok(erased.await?.len())
    }

    /// By submission id.
    pub async fn counts(&self) -> Result<BTreeMap<String, Thumbs>, Unavailable> {
        self.read(|index| {
            index.by_submission.iter().map(|(id, all)| (id.clone(), count(all.values()))).collect()
        })
        .await
    }

    /// By submission id, with the items that were replaced.
    pub async fn bytes(&self) -> Result<HashMap<String, usize>, Unavailable> {
        self.read(|index| index.bytes.clone()).await
    }

    /// The newest items that are older than `before`.
    pub async fn page(
        &self,
        id: &SubmissionId,
        before: Option<Sequence>,
        public_only: bool,
    ) -> Result<ListFeedbackResponse, Unavailable> {
        let own = |index: &Index| {
            let all = index.by_submission.get(id.as_str());
            Vec::from_iter(all.into_iter().flat_map(HashMap::values).copied())
        };
        let verdicts = self.read(own).await?;
        let shown =
            verdicts.iter().filter(|one| one.thumbs_up.is_some() && (one.public || !public_only));
        let mut older =
            Vec::from_iter(shown.filter(|one| before.is_none_or(|before| one.sequence < before)));
        older.sort_unstable_by_key(|one| one.sequence);
        let totals = older.iter().rev().take(PAGE_SIZE).scan(0, |total, one| {
            *total += one.messages;
            Some(*total)
        });
        let size = totals.take_while(|total| *total <= PAGE_MESSAGES_MAX).count();
        let page =
            Vec::from_iter(older.split_off(older.len() - size).iter().map(|one| one.sequence));
        let next_before = page.first().copied().filter(|_| !older.is_empty());

        let reads = stream::iter(page).map(|at| self.stream.at(at)).buffered(CONCURRENT_READS);
        let messages: Vec<_> = reads.try_collect().await?;
        let items = messages.into_iter().filter_map(|one| Feedback::decode(one?.payload).ok());
        Ok(ListFeedbackResponse {
            thumbs: Some(count(&verdicts)),
            items: items.collect(),
            next_before,
        })
    }

    /// `look` sees all that was stored before this call.
    async fn read<T>(&self, look: impl FnOnce(&Index) -> T) -> Result<T, Unavailable> {
        let mut index = self.index.lock().await;
        index.catch_up(&self.stream).await?;
        Ok(look(&index.state))
    }
}

impl Fold for Index {
    /// Damage costs an item, and the doctor names it. It must not cost the leaderboard.
    const SKIPS_GAPS: bool = true;

    fn apply(&mut self, message: &StreamMessage) {
        let item = Feedback::decode(&*message.payload).ok();
        let Some(item) = item.filter(|item| !item.submission_id.is_empty()) else { return };
        *self.bytes.entry(item.submission_id.clone()).or_default() += message.payload.len();
        let verdict = Verdict {
            sequence: message.sequence,
            messages: item.messages.len(),
            thumbs_up: (!item.withdrawn).then_some(item.thumbs_up),
            public: item.public,
        };
        let conversation = conversation(&item);
        self.by_submission.entry(item.submission_id).or_default().insert(conversation, verdict);
    }
}

fn conversation(item: &Feedback) -> Conversation {
    (item.bot_name.clone(), item.user_id.clone(), item.started_at.map(|at| (at.seconds, at.nanos)))
}

fn count<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Thumbs {
    let mut thumbs = Thumbs::default();
    for verdict in verdicts {
        thumbs.thumbs_up += u64::from(verdict.thumbs_up == Some(true));
        thumbs.thumbs_down += u64::from(verdict.thumbs_up == Some(false));
    }
    thumbs
}
