//! The arena: plays battles, counts votes, rates the models and retires those that are surely worse.

mod api;
mod battle;
mod boards;
mod champion;
mod disclosure;
mod export;
pub(crate) mod feed;
mod judges;
mod judging;
mod leaderboard;
mod pace;
mod review;
mod settings;
mod voters;
mod voting;

use std::sync::Arc;

use tiltyard_cluster::Cluster;
use tiltyard_judge::Judge;
use tiltyard_runtime::{
    Bus, FeedbackLog, Service,
    arena::{Battles, JudgeNames, RatingLog, VoteLog},
};

pub(crate) use self::{
    api::Api, boards::Records, champion::CHAMPION, settings::Settings, voting::OPEN_FOR,
};
use self::{boards::Fits, champion::LatestDecision, judges::EndpointClients, pace::Pace};
use crate::expiry::Expiry;

pub(crate) struct Arena {
    settings: Settings,
    bus: Bus,
    cluster: Cluster,
    /// The operator's endpoint, which judges unless a request names another judge.
    judge: Option<Judge>,
    endpoint_clients: EndpointClients,
    judge_names: JudgeNames,
    battles: Battles,
    pub(crate) votes: VoteLog,
    pub(crate) feedback: FeedbackLog,
    expiry: Expiry,
    rating_log: RatingLog,
    fits: Fits,
    latest_decision: LatestDecision,
    pace: Pace,
}

impl Arena {
    /// Reads the vote log, so that no request waits for that.
    pub(crate) async fn open(
        service: &Service,
        cluster: Cluster,
        settings: Settings,
        expiry: Expiry,
    ) -> anyhow::Result<Arc<Self>> {
        let bus = service.bus.clone();
        let arena = Self {
            judge: settings.judge.judge()?,
            endpoint_clients: EndpointClients::default(),
            judge_names: bus.judge_names().await?,
            battles: bus.battles().await?,
            votes: bus.vote_log(&service.data_dir).await?,
            feedback: bus.feedback().await?,
            expiry,
            rating_log: bus.rating_log().await?,
            fits: Fits::default(),
            latest_decision: LatestDecision::default(),
            pace: Pace::default(),
            settings,
            bus,
            cluster,
        };
        arena.records().await?;
        Ok(Arc::new(arena))
    }
}
