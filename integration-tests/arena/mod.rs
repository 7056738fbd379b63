//! Battles, votes, ratings and retirement, on a running platform.

mod battles;
mod boards;
mod champion;
mod feed;
mod judges;
mod judging;
mod retirement;
mod voters;

use std::ops::Range;

use prost::Message;
use serde_json::Value;
use tiltyard_wire::arena::{
    CountedVote, CountedVotes, FeedVote, VoteBatch, VoteReceipt, Winner,
    arena_service_client::ArenaServiceClient, counted_vote::Origin,
};
use tonic::{Request, transport::Channel};

use crate::{
    harness::{Platform, eventually, fixture},
    intake::next,
};

/// Deploys the tiny model once with each of the settings.
async fn deploy<const N: usize>(platform: &Platform, settings: [&str; N]) -> [String; N] {
    let (model, mut ids) = (fixture("tiny-llama"), Vec::new());
    for setting in settings {
        let short = ["--set", "best_of=1", "--set", "max_output_tokens=8"];
        ids.push(
            platform
                .submit(&[&[&*model, "--wait"], &short[..], &["--set", setting]].concat())
                .await,
        );
    }
    ids.try_into().unwrap()
}

async fn client(platform: &Platform) -> ArenaServiceClient<Channel> {
    ArenaServiceClient::connect(platform.connection("grpc")).await.unwrap()
}

fn with_key<T>(key: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    request
}

fn column(board: &Value, pointer: &str) -> Value {
    let rows = board["standings"].as_array().unwrap().iter();
    rows.map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// One vote for each number, each by a voter of its own. `a` wins `percent` of every hundred.
pub(crate) fn votes(numbers: Range<u32>, [a, b]: [&str; 2], percent: u32) -> Vec<FeedVote> {
    let vote = |number: u32| FeedVote {
        battle_id: format!("{a}-{b}-{number}"),
        voter: number.to_string(),
        winner: if number % 100 < percent { Winner::A } else { Winner::B }.into(),
        model_a: a.to_owned(),
        model_b: b.to_owned(),
        played_at: Some(prost_types::Timestamp {
            seconds: 1_700_000_000 + i64::from(number),
            nanos: 0,
        }),
        ..FeedVote::default()
    };
    numbers.map(vote).collect()
}

/// Sends the batch until NATS has stored it, as a feed in doubt would.
pub(crate) async fn send_until_stored(nats: &async_nats::Client, votes: Vec<FeedVote>) {
    let payload = VoteBatch { votes, ..VoteBatch::default() }.encode_to_vec();
    eventually("a batch to be stored", async || {
        let answer = nats.request("tiltyard.vote.app", payload.clone().into()).await.ok()?;
        serde_json::from_slice::<Value>(&answer.payload).unwrap()["error"].is_null().then_some(())
    })
    .await;
}

/// Writes a judge's verdicts into the vote log, as a manager does. Returns their position there.
pub(crate) async fn store_verdicts(platform: &Platform, judge: &str, votes: Vec<FeedVote>) -> u64 {
    let verdict = |FeedVote { battle_id, played_at, model_a, model_b, winner, .. }| CountedVote {
        battle_id: format!("{judge}/{battle_id}"),
        origin: Some(Origin::Judge(judge.to_owned())),
        played_at,
        model_a,
        model_b,
        winner,
        ..CountedVote::default()
    };
    let batch = CountedVotes { votes: votes.into_iter().map(verdict).collect(), voiding: None };
    let jetstream = platform.jetstream().await;
    let sent = jetstream.publish("votes.counted", batch.encode_to_vec().into()).await.unwrap();
    sent.await.unwrap().sequence
}

/// A chat product that sends its votes over NATS.
struct Feed {
    nats: async_nats::Client,
    receipts: async_nats::Subscriber,
}

impl Feed {
    async fn open(nats: async_nats::Client) -> Self {
        Self { receipts: nats.subscribe("tiltyard.vote-receipt.app").await.unwrap(), nats }
    }

    /// Returns once NATS has stored it.
    async fn publish(&self, payload: Vec<u8>) {
        self.nats.request("tiltyard.vote.app", payload.into()).await.unwrap();
    }

    async fn send(&self, batch_id: &str, votes: Vec<FeedVote>) {
        self.publish(VoteBatch { batch_id: batch_id.to_owned(), votes }.encode_to_vec()).await;
    }

    async fn cast(&mut self, votes: Vec<FeedVote>) -> VoteReceipt {
        let batch_id = format!("{:x}", rand::random::<u64>());
        self.send(&batch_id, votes).await;
        loop {
            let receipt: VoteReceipt = next(&mut self.receipts).await;
            if receipt.batch_id == batch_id {
                return receipt;
            }
        }
    }
}
