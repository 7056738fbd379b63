//! The arena: plays battles, counts votes, rates the models and retires those that are surely worse.

mod api;
mod battle;
mod boards;
mod champion;
mod export;
pub(crate) mod feed;
mod judges;
mod judging;
mod leaderboard;
mod pace;
mod review;
mod settings;
mod voting;

use std::sync::Arc;

use tiltyard_cluster::Cluster;
use tiltyard_judge::Judge;
use tiltyard_runtime::{
    Bus, Service,
    arena::{Battles, JudgeNames, RatingLog, VoteLog},
};

pub(crate) use self::{
    api::Api, boards::Records, champion::CHAMPION, settings::Settings, voting::OPEN_FOR,
};
use self::{boards::Fits, champion::LatestDecision, judges::EndpointClients, pace::Pace};

pub(crate) struct Arena {
    settings: Settings,
    bus: Bus,
    cluster: Cluster,
    /// The operator's endpoint, which judges unless a request names another judge.
    judge: Option<Judge>,
    endpoint_clients: EndpointClients,
    judge_names: JudgeNames,
    battles: Battles,
    votes: VoteLog,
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
    ) -> anyhow::Result<Arc<Self>> {
        let bus = service.bus.clone();
        let arena = Self {
            judge: settings.judge.judge()?,
            endpoint_clients: EndpointClients::default(),
            judge_names: bus.judge_names().await?,
            battles: bus.battles().await?,
            votes: bus.vote_log(&service.data_dir).await?,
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
