//! What the boards show.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use tiltyard_domain::{
    arena::{Board, Ratings},
    id::SubmissionId,
    submission::Status,
};
use tiltyard_host::process::blocking;
use tiltyard_log::{LogError, Roster};
use tiltyard_wire::arena::{
    self, LeaderboardRequest, LeaderboardResponse, Matchup, RatingPoint, Standing,
};

use super::{
    Arena,
    disclosure::{judge_for, record_for, words_for},
};
use crate::{
    access::Caller,
    paging::{CONCURRENT_READS, page_size, readable},
};

impl Arena {
    pub(super) async fn leaderboard(
        &self,
        caller: &Caller,
        board: &Board,
        request: LeaderboardRequest,
    ) -> Result<LeaderboardResponse, LogError> {
        let judges = self.judges().await?;
        let ratings = self.standings(board).await?.poll.ratings;
        let champion = self.review_title().await?;
        let (deployed, live) =
            self.bus.catalog.read(|roster| (deployed(roster), roster.live.clone())).await?;

        let mut response = LeaderboardResponse {
            board: arena::Board::from(board).into(),
            anchor: ratings.anchor().to_string(),
            votes: ratings.tally().votes(),
            champion: champion.id.map(|id| id.to_string()),
            champion_reason: words_for(caller, &judges, champion.reason),
            judge: board.judge().map(|it| judge_for(caller, it)),
            counting_judge: self.counting_judge(&judges).map(|it| judge_for(caller, it)),
            ..LeaderboardResponse::default()
        };
        if *board != Board::Human {
            response.judges =
                judges.0.iter().map(|(name, &count)| (judge_for(caller, name), count)).collect();
        }

        let (total, standings) = blocking(move || page(&ratings, &deployed, &request)).await;
        let records = self.records().await?;
        let with_record = async |standing: Standing| {
            let submission = match standing.submission_id.parse() {
                Ok(id) => match live.get(&SubmissionId::service(&id)) {
                    Some(submission) => Ok(Some(submission.clone())),
                    None => readable(&self.bus, &id).await,
                },
                Err(_) => Ok(None),
            };
            // A backup of a running platform can have votes on a model that came after its facts.
            let submission = match submission {
                Err(LogError::NotFound(_)) => None,
                other => other?,
            };
            let record = submission.map(|one| record_for(caller, &judges, &one, records.of(&one)));
            Ok::<_, LogError>(Standing { record, ..standing })
        };
        let standings = stream::iter(standings).map(with_record).buffered(CONCURRENT_READS);
        Ok(LeaderboardResponse { total, standings: standings.try_collect().await?, ..response })
    }

    pub(super) async fn head_to_head(
        &self,
        board: &Board,
        ids: &[SubmissionId],
    ) -> Result<Vec<Matchup>, LogError> {
        let ratings = self.standings(board).await?.poll.ratings;
        for untried in ids.iter().filter(|id| ratings.tally().score(id.as_str()).battles() == 0) {
            self.bus.events.submission(untried).await?;
        }
        let matchup = |a: &str, b: &str| {
            let score = ratings.tally().head_to_head(a, b);
            Matchup {
                model_a: a.to_owned(),
                model_b: b.to_owned(),
                wins_a: score.wins,
                wins_b: score.losses,
                ties: score.ties,
                chance_a: ratings.win_chance(a, b),
            }
        };
        let pairs = (1..).zip(ids).flat_map(|(next, a)| ids[next..].iter().map(move |b| (a, b)));
        Ok(pairs.map(|(a, b)| matchup(a.as_str(), b.as_str())).collect())
    }

    pub(super) async fn rating_history(
        &self,
        board: &Board,
        id: &SubmissionId,
    ) -> Result<Vec<RatingPoint>, LogError> {
        self.bus.events.submission(id).await?;
        let first_judge = self.votes.first_judge().await?;
        let mut points = self.rating_log.points(board, id, first_judge).await?;
        points.extend(self.standings(board).await?.point(id.as_str()));
        Ok(points)
    }
}

fn deployed(roster: &Roster) -> Vec<String> {
    let deployed = roster.live.values().filter(|one| one.status == Status::Deployed);
    deployed.map(|one| one.accepted.id.to_string()).collect()
}

/// The number of rows on all pages, and those of this one, which have no records yet.
fn page(
    ratings: &Ratings,
    deployed: &[String],
    request: &LeaderboardRequest,
) -> (u32, Vec<Standing>) {
    let mut ranked = BTreeMap::new();
    let rated = ratings.ranking().into_iter().map(|name| {
        (name, Some(*ranked.entry(ratings.group(name)).and_modify(|rank| *rank += 1).or_insert(1)))
    });
    let unrated = deployed.iter().filter(|name| ratings.group(name).is_none());
    let is_deployed: HashSet<&str> = deployed.iter().map(String::as_str).collect();
    let rows: Vec<(&str, Option<u32>)> = (rated.chain(unrated.map(|name| (name.as_str(), None))))
        .filter(|(name, _)| !request.deployed_only || is_deployed.contains(name))
        .collect();

    let standing = |(row, &(name, rank)): (usize, _)| Standing {
        submission_id: str::to_owned(name),
        rank,
        rating: ratings.of(name).map(Into::into),
        chance_against_next: rows.get(row + 1).and_then(|(next, _)| ratings.win_chance(name, next)),
        record: None,
    };
    let wanted = rows.iter().enumerate().skip(request.offset as usize);
    (rows.len() as u32, wanted.take(page_size(request.page_size)).map(standing).collect())
}
