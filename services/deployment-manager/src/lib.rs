//! The platform's front desk: takes submissions, publishes their status, runs the arena, and serves
//! the admin API.

mod access;
mod admin;
mod allowance;
mod arena;
mod error;
mod gateway;
mod grpc;
mod intake;
mod lookup;
mod paging;
mod reconciler;
mod requests;
mod serving;
mod status;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use clap::Parser;
use tiltyard_cluster::ClusterSettings;
use tiltyard_domain::event::Stage;
use tiltyard_runtime::{Service, config, net::Listener, process, settings::ServiceSettings};

use tokio::sync::Semaphore;

use crate::{
    access::{Access, AdminToken},
    admin::Admin,
    allowance::Allowance,
    arena::Arena,
    gateway::Gateway,
    intake::Intake,
    reconciler::{Expiry, Reconciler},
};

/// Takes submissions, publishes their status, and serves the gRPC admin API.
#[derive(Parser)]
#[command(name = "tiltyard-deployment-manager", version)]
#[command(
    after_help = "Examples:\n  tiltyard-deployment-manager --config tiltyard.toml --listen 127.0.0.1:9000"
)]
struct Arguments {
    /// Where to serve gRPC; port 0 takes a free one
    #[arg(
        long,
        env = "TILTYARD_GRPC_LISTEN",
        default_value = "127.0.0.1:0",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// The bearer token of the first admin, who can make keys for others
    #[arg(long, env = "TILTYARD_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: AdminToken,
    #[command(flatten)]
    allowance: Allowance,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    arena: arena::Settings,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let arguments = config::parse::<Arguments>();
    // Nothing here needs winding down: whatever is cut short is delivered or asked for again.
    process::run(|shutdown| async move {
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { listen, admin_token, allowance, expiry, arena, cluster, service } = arguments;
    let listener = Listener::bind(listen, &service.tls).await?;
    let service = Service::start("deployment-manager", service).await?;
    let (bus, lease) = (&service.bus, service.settings.worker.lease);
    // Read now, so that ready means that no request waits for it.
    bus.catalog.read(|_| ()).await?;

    let intake = Intake::open(bus, allowance, service.settings.backend).await?;
    let requests = bus.intake(lease).await?;
    let facts = bus.facts("status", Stage::ALL, lease).await?;
    let access = Access { token: admin_token, keys: bus.keys().await? };
    let cluster = cluster.open(&service).await?;
    let (arena, votes) =
        (Arena::open(&service, cluster.clone(), arena).await?, bus.vote_intake(lease).await?);
    let arena_api = arena::Api { access: access.clone(), arena: Arc::clone(&arena) };
    let gateway = Gateway {
        access: access.clone(),
        arena: Arc::clone(&arena),
        bus: bus.clone(),
        cluster: cluster.clone(),
        feedback: bus.feedback().await?,
        visitors: Semaphore::new(gateway::VISITORS_MAX).into(),
    };
    let admin = Admin {
        access,
        bus: bus.clone(),
        intake: intake.clone(),
        cluster,
        arena: Arc::clone(&arena),
    };
    let routes = service.metrics.observe(grpc::routes(admin, arena_api, gateway).await?);
    let reconciler = Reconciler { service: &service, secrets: &intake.secrets, expiry };

    service.announce_ready(Some(&listener.url()));
    tokio::select! {
        result = listener.serve(routes) => result,
        never = requests.serve(async |one| requests::answer(one, &requests, &intake, bus).await) => match never {},
        never = facts.serve(async |fact| status::publish(fact, bus, &intake.secrets, &arena).await) => match never {},
        never = votes.serve(async |batch| arena::feed::answer(batch, &arena).await) => match never {},
        never = arena.review_every(service.settings.worker.sweep_interval) => match never {},
        never = reconciler.run() => match never {},
    }
}
