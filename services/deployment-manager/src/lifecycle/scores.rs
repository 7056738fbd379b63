//! A submission's scores, with the replies and verdicts behind them.

use jiff::Timestamp;
use tiltyard_domain::{scores::Score, submission::Submission};
use tiltyard_log::{Bus, ProprietyLog, Samples, Unavailable, arena::Battles};
use tiltyard_wire::{admin::ScoresResponse, from_proto_time, status::BattleReply};

use crate::{access::Caller, arena::OPEN_FOR};

const BATTLE_REPLIES_MAX: usize = 100;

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
            .extend(Samples::open(bus).await?.of(&id.service(), &card.run).await?.into_values());
    }
    let entries = ProprietyLog::open(bus).await?.latest(&id.service(), BATTLE_REPLIES_MAX).await?;
    response.scores.extend(entries.first().map(|latest| (&Score::from(latest)).into()));

    let (battles, id) = (Battles::open(bus).await?, id.to_string());
    for entry in entries {
        let judged = entry.judged.unwrap_or_default();
        let age =
            Timestamp::now().duration_since(from_proto_time(judged.played_at).unwrap_or_default());
        let battle = if caller.is_admin || age > OPEN_FOR {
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
