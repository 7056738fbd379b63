//! What is owed as votes come in: points of each rating's history, the title, and retirements.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tiltyard_domain::{
    arena::{
        Board,
        retirement::{self, Contender, Rule},
    },
    blend,
    event::Event,
    id::SubmissionId,
    submission::Submission,
};
use tiltyard_host::process::blocking;
use tiltyard_log::{LogError, Roster};
use tiltyard_wire::arena::RatingPoint;

use super::{Arena, settings::RetireBy};

impl Arena {
    pub(crate) async fn review_every(&self, interval: Duration) -> Infallible {
        loop {
            if let Err(error) = self.review().await {
                tracing::warn!(%error, "cannot review the ratings");
            }
            tokio::time::sleep(interval).await;
        }
    }

    async fn review(&self) -> Result<(), LogError> {
        let judged = self.judges().await?.0.into_keys().map(Board::Judge);
        for board in [Board::Human].into_iter().chain(judged) {
            self.extend_histories(&board).await?;
        }
        self.review_title().await?;
        let retiring = match self.settings.retire_by {
            RetireBy::Human => Board::Human,
            RetireBy::Judged => self.counting_board().await?,
            RetireBy::Nobody => return Ok(()),
        };
        while self.retire_one(&retiring).await? {}
        Ok(())
    }

    async fn extend_histories(&self, board: &Board) -> Result<(), LogError> {
        let standings = self.standings(board).await?;
        let ids = |roster: &Roster| {
            Vec::from_iter(roster.live.values().map(|submission| submission.accepted.id.clone()))
        };
        for id in self.bus.catalog.read(ids).await? {
            let battles = standings.poll.ratings.tally().score(id.as_str()).battles();
            let after_a_tenth_more = |last: Option<RatingPoint>| {
                let before = last.and_then(|last| last.rating).map_or(0, |last| last.battles);
                (battles > before + before / 10).then(|| standings.point(id.as_str()))?
            };
            if battles > 0 {
                self.rating_log.extend(board, &id, after_a_tenth_more).await?;
            }
        }
        Ok(())
    }

    /// Whether to look again at once.
    async fn retire_one(&self, board: &Board) -> Result<bool, LogError> {
        let poll = self.standings(board).await?.poll;
        let (position, spared, live) = (self.bus.catalog)
            .read(|roster| {
                let live = roster
                    .live
                    .values()
                    .filter(|submission| self.takes_traffic(roster, submission));
                let mut spared =
                    blend::needed_members(&roster.live, self.settings.floor.safety_floor);
                spared.extend(roster.title.promoted.clone());
                (roster.position, spared, Vec::from_iter(live.cloned()))
            })
            .await?;
        let rule = Rule {
            margin: self.settings.retire_margin.into(),
            live_min: self.settings.live_models_min,
        };
        let decide = move || {
            let contenders =
                Vec::from_iter(live.iter().map(|one| contender(one, &poll.board, &spared)));
            let (name, why) = retirement::next(&contenders, &poll, rule)?;
            Some((name.parse().ok()?, Event::Retired(Box::new(why))))
        };
        let Some((id, event)) = blocking(decide).await else { return Ok(false) };

        // Only if the whole log is as it was, so that two managers cannot each take the last spare model.
        let retire = |_: &Submission| Ok(event.clone());
        match self.bus.events.append_as("arena", &id, Some(position), retire).await {
            Ok(_) | Err(LogError::Contended(_)) => Ok(true),
            Err(LogError::Refused(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn contender<'a>(
    submission: &'a Submission,
    board: &Board,
    spared: &BTreeSet<SubmissionId>,
) -> Contender<'a> {
    Contender {
        name: submission.accepted.id.as_str(),
        is_pinned: submission.is_pinned || spared.contains(&submission.accepted.id),
        battles_heard: submission.retirement.as_ref().map_or(0, |why| why.battles_heard(board)),
    }
}
