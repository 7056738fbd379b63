//! The arena: plays battles, counts votes, rates the models and retires those that are surely worse.

mod agreement;
mod api;
mod battle;
mod boards;
mod champion;
mod check;
mod disclosure;
mod export;
pub(crate) mod feed;
mod field;
pub(crate) mod judges;
pub(crate) mod judging;
mod leaderboard;
mod review;
mod settings;
mod voters;
mod voting;

use std::sync::Arc;

use tiltyard_domain::arena::ledger::Voter;
use tiltyard_host::rate_limit::RateLimit;
use tiltyard_log::{
    Bus, FeedbackLog, Service, UsageLog,
    arena::{Agreements, Battles, JudgeNames, RatingLog, VoteLog},
};
use tiltyard_serving::{Router, judge::Judge};

pub(crate) use self::{
    agreement::KnownAgreement, api::Api, boards::Records, champion::CHAMPION, settings::Settings,
    voting::OPEN_FOR,
};
use self::{agreement::Upkeep, boards::Fits, champion::LatestDecision, judges::EndpointClients};
use crate::lifecycle::expiry::Expiry;

pub(crate) struct Arena {
    settings: Settings,
    bus: Bus,
    router: Router,
    /// The operator's endpoint, which judges unless a request names another judge.
    judge: Option<Judge>,
    endpoint_clients: EndpointClients,
    judge_names: JudgeNames,
    agreements: Agreements,
    agreement_upkeep: Upkeep,
    battles: Battles,
    pub(crate) votes: VoteLog,
    pub(crate) feedback: FeedbackLog,
    usage: UsageLog,
    expiry: Expiry,
    rating_log: RatingLog,
    fits: Fits,
    latest_decision: LatestDecision,
    /// Of starting battles, since each one runs other people's models.
    battle_limit: RateLimit<Voter>,
}

impl Arena {
    /// Reads the vote log, so that no request waits for that.
    pub(crate) async fn open(
        service: &Service,
        router: Router,
        settings: Settings,
        expiry: Expiry,
    ) -> anyhow::Result<Arc<Self>> {
        let bus = service.bus.clone();
        let arena = Self {
            judge: settings.judge.judge()?,
            endpoint_clients: EndpointClients::default(),
            judge_names: JudgeNames::open(&bus).await?,
            agreements: Agreements::open(&bus).await?,
            agreement_upkeep: Upkeep::default(),
            battles: Battles::open(&bus).await?,
            votes: VoteLog::open(&bus, &service.data_dir).await?,
            feedback: FeedbackLog::open(&bus).await?,
            usage: UsageLog::open(&bus).await?,
            expiry,
            rating_log: RatingLog::open(&bus).await?,
            fits: Fits::default(),
            latest_decision: LatestDecision::default(),
            battle_limit: RateLimit::new(settings.battles_per_minute),
            settings,
            bus,
            router,
        };
        arena.records().await?;
        Ok(Arc::new(arena))
    }
}
