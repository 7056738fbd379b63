//! A submission's scores, with the replies and verdicts behind them.

use jiff::{SignedDuration, Timestamp};
use tiltyard_domain::{scores::Score, submission::Submission};
use tiltyard_runtime::{Bus, Unavailable};
use tiltyard_wire::{admin::ScoresResponse, from_proto_time, status::BattleReply};

use crate::access::Caller;

const BATTLE_REPLIES_MAX: usize = 100;
/// A developer who saw their model's reply sooner would know which side to vote for.
const BLIND_FOR: SignedDuration = SignedDuration::from_hours(1);

pub(super) async fn with_samples(
    bus: &Bus,
    caller: &Caller,
    submission: &Submission,
) -> Result<ScoresResponse, Unavailable> {
    let (id, mut response) = (&submission.accepted.id, ScoresResponse::default());
    if let Some(card) = &submission.scorecard {
        response.scores.extend(card.scores.iter().map(Into::into));
        response
            .conversations
            .extend(bus.samples().await?.of(&id.service(), &card.run).await?.into_values());
    }
    let entries = bus.propriety().await?.latest(&id.service(), BATTLE_REPLIES_MAX).await?;
    response.scores.extend(entries.first().map(|latest| (&Score::from(latest)).into()));

    let (battles, id) = (bus.battles().await?, id.to_string());
    for entry in entries {
        let judged = entry.judged.unwrap_or_default();
        let age =
            Timestamp::now().duration_since(from_proto_time(judged.played_at).unwrap_or_default());
        let battle = if caller.is_admin || age > BLIND_FOR {
            battles.get(&entry.battle_id).await?
        } else {
            None
        };
        let own = battle
            .into_iter()
            .flat_map(|battle| battle.replies)
            .find(|reply| reply.submission_id == id);
        response.battle_replies.push(BattleReply { reply: own.map(|own| own.text), ..judged });
    }
    Ok(response)
}
