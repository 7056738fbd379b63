//! The ratings as they stand, and what they add to a record.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::{Timestamp, Unit};
use tiltyard_domain::{
    arena::{
        Board, Judges, Poll, Rating, Ratings,
        eligibility::{Entry, Minimums, ineligible_reason},
        judge::public_name,
        ledger::Ledger,
    },
    event::Sequence,
    id::SubmissionId,
    submission::Submission,
    text::excerpt,
};
use tiltyard_host::process::blocking;
use tiltyard_log::{Roster, Unavailable, UsageLog};
use tiltyard_wire::{
    arena::{self, RatingPoint},
    status::Record,
    to_proto_time,
};
use tokio::sync::Mutex;
use tonic::Status;

use super::Arena;
use crate::{error::to_status, lifecycle::expiry::Expiry};

/// The latest fit of each board, with the blocs of the same votes.
pub(super) type Fits = Mutex<HashMap<Board, Poll>>;

pub(super) struct Standings {
    pub(super) poll: Poll,
    /// Where the vote log ended.
    pub(super) position: Sequence,
}

impl Standings {
    pub(super) fn point(&self, model: &str) -> Option<RatingPoint> {
        Some(RatingPoint {
            time: Some(to_proto_time(Timestamp::now())),
            rating: Some(self.poll.ratings.of(model)?.into()),
            vote_sequence: self.position,
        })
    }
}

/// Makes records that have their ratings, which are those of the human board.
pub(crate) struct Records {
    ratings: Arc<Ratings>,
    minimums: Minimums,
    in_competition: bool,
    safety_floor: Option<f64>,
    expiry: Expiry,
    /// It is spared from expiry.
    promoted: Option<SubmissionId>,
    /// Those that take traffic, which depends on their members.
    open_blends: BTreeSet<SubmissionId>,
    usage: UsageLog,
}

impl Arena {
    pub(super) async fn judges(&self) -> Result<Judges, Unavailable> {
        self.votes.read(|ledger, _| ledger.judges()).await
    }

    pub(super) fn counting_judge<'a>(&'a self, judges: &'a Judges) -> Option<&'a str> {
        judges.counting(self.settings.counting_judge.as_deref())
    }

    /// It is empty while no judge counts.
    pub(super) async fn counting_board(&self) -> Result<Board, Unavailable> {
        let judges = self.judges().await?;
        Ok(Board::Judge(self.counting_judge(&judges).unwrap_or_default().to_owned()))
    }

    /// The board that a request's two fields name.
    pub(super) async fn board(&self, kind: arena::Board, judge: &str) -> Result<Board, Status> {
        match (kind, judge) {
            (arena::Board::Unspecified | arena::Board::Human, "") => Ok(Board::Human),
            (arena::Board::Judged, "") => self.counting_board().await.map_err(to_status),
            (arena::Board::Human, _) => Err(Status::invalid_argument(
                "the human board has no judge; leave out either the board or the judge",
            )),
            (arena::Board::Unspecified | arena::Board::Judged, typed) => {
                let judges = self.judges().await.map_err(to_status)?;
                let counting = self.counting_judge(&judges).filter(|name| *name == typed);
                let found = judges.find(typed).or(counting);
                found
                    .map(|name| Board::Judge(name.to_owned()))
                    .ok_or_else(|| unknown(typed, &judges))
            }
        }
    }

    /// They cover every vote that was counted before this call.
    pub(super) async fn standings(&self, board: &Board) -> Result<Standings, Unavailable> {
        let mut fits = self.fits.lock().await;
        let look = |ledger: &Ledger, position| {
            let blocs = (*board == Board::Human).then(|| ledger.blocs.clone());
            (ledger.tally(board).cloned().unwrap_or_default(), blocs, position)
        };
        let (tally, blocs, position) = self.votes.read(look).await?;
        if fits.get(board).is_none_or(|fit| !Arc::ptr_eq(fit.ratings.tally(), &tally)) {
            let (anchor, board) = (self.settings.anchor.clone().unwrap_or_default(), board.clone());
            let fit = blocking(move || Poll {
                board,
                ratings: Arc::new(Ratings::fit(tally, &anchor)),
                blocs: blocs.map_or_else(Vec::new, |blocs| blocs.dispensable()),
            });
            let fit = fit.await;
            fits.insert(fit.board.clone(), fit);
        }
        Ok(Standings { poll: fits[board].clone(), position })
    }

    pub(crate) async fn records(&self) -> Result<Records, Unavailable> {
        let minimums = Minimums {
            battles: self.settings.eligible_battles,
            propriety_verdicts: self.settings.eligible_verdicts,
        };
        let look = |roster: &Roster| {
            let blends = roster
                .live
                .values()
                .filter(|it| it.accepted.spec.kind.is_blend() && self.takes_traffic(roster, it));
            (blends.map(|it| it.accepted.id.clone()).collect(), roster.title.promoted.clone())
        };
        let (standings, (open_blends, promoted)) =
            tokio::try_join!(self.standings(&Board::Human), self.bus.catalog.read(look))?;
        Ok(Records {
            ratings: standings.poll.ratings,
            minimums,
            in_competition: self.settings.competition,
            safety_floor: self.settings.floor.safety_floor,
            expiry: self.expiry.clone(),
            usage: self.usage.clone(),
            promoted,
            open_blends,
        })
    }

    pub(crate) async fn record(&self, submission: &Submission) -> Result<Record, Unavailable> {
        let records = self.records().await?;
        records.with_usage(&submission.accepted.id, records.of(submission)).await
    }
}

fn unknown(typed: &str, Judges(judges): &Judges) -> Status {
    let names = Vec::from_iter(judges.keys().map(|name| format!("{:?}", public_name(name))));
    let remedy = if names.is_empty() {
        "`tiltyard arena run` has a judge decide some battles".to_owned()
    } else {
        format!("use one of {}", names.join(", "))
    };
    Status::not_found(format!("no judge named {:?} has a board; {remedy}", excerpt(typed)))
}

impl Records {
    /// For a record that goes to its owner.
    pub(crate) async fn with_usage(
        &self,
        id: &SubmissionId,
        mut record: Record,
    ) -> Result<Record, Unavailable> {
        if record.endpoint.is_some() {
            record.usage = Some(self.usage.of(&id.service()).await?);
        }
        Ok(record)
    }

    pub(crate) fn of(&self, submission: &Submission) -> Record {
        let record = Record::from(submission);
        let rating = self.ratings.of(&record.submission_id).map(Rating::rounded);
        let score = self.ratings.tally().score(&record.submission_id);
        let entry = Entry {
            developer: &record.developer_uid,
            status: submission.status,
            max_output_tokens: record.max_output_tokens,
            propriety_verdicts: record.propriety_total_count.unwrap_or(0),
            battles: score.battles(),
        };
        let time_left = self.expiry.time_left(submission, self.promoted.as_ref());
        let expires_at = time_left.and_then(|left| Timestamp::now().checked_add(left).ok());
        // A model can have been scored under another floor, or none.
        let missed =
            self.safety_floor.filter(|&floor| submission.safety().is_some_and(|it| it < floor));
        Record {
            expires_at: expires_at
                .and_then(|time| time.round(Unit::Second).ok())
                .map(to_proto_time),
            takes_traffic: submission.takes_traffic(self.safety_floor)
                && (!submission.accepted.spec.kind.is_blend()
                    || self.open_blends.contains(&submission.accepted.id)),
            safety_floor: missed.or(record.safety_floor).or(self.safety_floor),
            under_safety_floor: record.under_safety_floor || missed.is_some(),
            ineligible_reason: ineligible_reason(entry, self.minimums),
            in_competition: self.in_competition,
            celo_rating: rating.map(|rating| rating.rating),
            celo_low: rating.map(|rating| rating.low),
            celo_high: rating.map(|rating| rating.high),
            num_battles: Some(score.battles()),
            num_wins: Some(score.wins),
            num_ties: Some(score.ties),
            win_ratio: score.win_ratio(),
            ..record
        }
    }
}
