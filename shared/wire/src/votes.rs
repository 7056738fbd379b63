//! Votes and ratings on the wire.

use std::sync::LazyLock;

use tiltyard_domain::{
    arena::{
        Board, Rating, Winner,
        champion::{Challenge, Crowning},
        ledger::{Origin, Role, Vote, Voter},
        retirement::Retirement,
    },
    id::Developer,
};

use crate::{
    arena::{self, counted_vote},
    events, from_proto_time, to_proto_time,
};

impl From<&Board> for arena::Board {
    fn from(board: &Board) -> Self {
        match board {
            Board::Human => Self::Human,
            Board::Judge(_) => Self::Judged,
        }
    }
}

impl From<Winner> for arena::Winner {
    fn from(winner: Winner) -> Self {
        match winner {
            Winner::A => Self::A,
            Winner::B => Self::B,
            Winner::Tie => Self::Tie,
        }
    }
}

impl arena::Winner {
    pub fn read(self) -> Option<Winner> {
        match self {
            Self::Unspecified => None,
            Self::A => Some(Winner::A),
            Self::B => Some(Winner::B),
            Self::Tie => Some(Winner::Tie),
        }
    }
}

impl From<Rating> for arena::Rating {
    fn from(rating: Rating) -> Self {
        let Rating { rating, low, high, score, group } = rating.rounded();
        let (battles, win_ratio) = (score.battles(), score.win_ratio().unwrap_or_default());
        Self { rating, low, high, battles, wins: score.wins, ties: score.ties, win_ratio, group }
    }
}

impl From<&Vote> for arena::CountedVote {
    fn from(vote: &Vote) -> Self {
        Self {
            battle_id: vote.battle_id.clone(),
            played_at: Some(to_proto_time(vote.played_at)),
            model_a: vote.models[0].to_string(),
            model_b: vote.models[1].to_string(),
            winner: arena::Winner::from(vote.winner).into(),
            origin: Some(match &vote.origin {
                Origin::Voter(voter, _) => counted_vote::Origin::Voter(voter.0),
                Origin::Feed(voter) => counted_vote::Origin::FeedVoter(voter.0),
                Origin::Judge(judge) => counted_vote::Origin::Judge(judge.clone()),
            }),
            role: match vote.origin.person() {
                Some((_, Role::Admin)) => arena::VoterRole::Admin,
                Some((_, Role::Guest)) => arena::VoterRole::Guest,
                Some((_, Role::Member)) | None => arena::VoterRole::Unspecified,
            }
            .into(),
        }
    }
}

impl arena::CountedVote {
    /// `None` for junk.
    pub fn read(self) -> Option<Vote> {
        // Votes from before there were roles have none.
        static OPERATOR: LazyLock<Voter> =
            LazyLock::new(|| Voter::developer(&Developer::admin().to_string()));
        let stated = self.role();
        let role = |voter| match stated {
            arena::VoterRole::Guest => Role::Guest,
            arena::VoterRole::Unspecified if voter != *OPERATOR => Role::Member,
            arena::VoterRole::Unspecified | arena::VoterRole::Admin => Role::Admin,
        };
        Some(Vote {
            played_at: from_proto_time(self.played_at)?,
            models: [self.model_a.parse().ok()?, self.model_b.parse().ok()?],
            winner: self.winner().read()?,
            origin: match self.origin? {
                counted_vote::Origin::Voter(voter) => {
                    Origin::Voter(Voter(voter), role(Voter(voter)))
                }
                counted_vote::Origin::FeedVoter(voter) => Origin::Feed(Voter(voter)),
                counted_vote::Origin::Judge(judge) => Origin::Judge(judge),
            },
            battle_id: self.battle_id,
        })
    }
}

impl arena::Battle {
    /// The vote that gives this battle its result. `None` for junk.
    pub fn vote(&self, battle_id: &str, winner: Winner, origin: Origin) -> Option<Vote> {
        let [a, b] = &self.replies[..] else { return None };
        Some(Vote {
            battle_id: battle_id.to_owned(),
            played_at: from_proto_time(self.played_at)?,
            models: [a.submission_id.parse().ok()?, b.submission_id.parse().ok()?],
            winner,
            origin,
        })
    }
}

impl From<Retirement> for events::Retired {
    fn from(why: Retirement) -> Self {
        Self {
            board: why.board.kind().to_owned(),
            judge: why.board.judge().map(str::to_owned),
            battles: why.battles,
            rating: why.rating,
            field_rating: why.field_rating,
            field_size: why.field_size,
            evidence: why.evidence,
            evidence_needed: why.evidence_needed,
            rule: why.rule,
            margin: why.rival.as_ref().map_or(0.0, |(_, margin)| *margin),
            rival: why.rival.map(|(rival, _)| rival),
        }
    }
}

impl events::Retired {
    pub(crate) fn read(self) -> Option<Retirement> {
        Some(Retirement {
            board: read_board(&self.board, self.judge)?,
            battles: self.battles,
            rating: self.rating,
            field_rating: self.field_rating,
            field_size: self.field_size,
            evidence: self.evidence,
            evidence_needed: self.evidence_needed,
            rule: self.rule,
            rival: self.rival.map(|rival| (rival, self.margin)),
        })
    }
}

impl From<Crowning> for events::Crowned {
    fn from(Crowning { board, battles, rating, challenge }: Crowning) -> Self {
        Self {
            board: board.kind().to_owned(),
            judge: board.judge().map(str::to_owned),
            battles,
            rating,
            challenge: challenge.map(|Challenge { holder, evidence, evidence_needed }| {
                events::Challenge { holder: holder.to_string(), evidence, evidence_needed }
            }),
        }
    }
}

impl events::Crowned {
    pub(crate) fn read(self) -> Option<Crowning> {
        let Self { board, judge, battles, rating, challenge } = self;
        let challenge = match challenge {
            Some(events::Challenge { holder, evidence, evidence_needed }) => {
                Some(Challenge { holder: holder.parse().ok()?, evidence, evidence_needed })
            }
            None => None,
        };
        Some(Crowning { board: read_board(&board, judge)?, battles, rating, challenge })
    }
}

fn read_board(kind: &str, judge: Option<String>) -> Option<Board> {
    [Board::Human, Board::Judge(judge.unwrap_or_default())]
        .into_iter()
        .find(|board| board.kind() == kind)
}
