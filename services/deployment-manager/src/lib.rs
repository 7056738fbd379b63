//! The deployment manager: takes submissions, publishes their status, runs the arena, starts
//! experiments, and serves the admin API.

mod access;
mod arena;
mod error;
mod experiments;
mod grpc;
mod inference;
mod lifecycle;
mod paging;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser};
use tiltyard_cluster::ClusterSettings;
use tiltyard_domain::event::Stage;
use tiltyard_host::{config, net::Listener, process, vllm::VllmSettings};
use tiltyard_log::{Keys, Service, arena::VoteLog, settings::ServiceSettings};
use tiltyard_serving::EndpointSettings;
use tokio::sync::Semaphore;

use crate::{
    access::{Access, AdminToken, allowance::Allowance},
    arena::Arena,
    experiments::Experiments,
    inference::{api::Gateway, visitors::VISITORS_MAX},
    lifecycle::{
        api::Admin,
        expiry::{self, Expiry},
        intake::Intake,
        reconciler::Reconciler,
        requests, status,
    },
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
    expiry: expiry::Limits,
    #[command(flatten)]
    arena: arena::Settings,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    endpoints: EndpointSettings,
    #[command(flatten)]
    vllm: VllmSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments = config::parse::<Arguments>(all_settings);
    // Nothing here needs winding down: whatever is cut short is delivered or asked for again.
    process::run(|shutdown| async move {
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        listen,
        admin_token,
        allowance,
        expiry,
        arena,
        cluster,
        endpoints,
        vllm,
        service,
    } = arguments;
    let listener = Listener::bind(listen, &service.tls).await?;
    let service = Service::start("deployment-manager", service).await?;
    let (bus, lease) = (&service.bus, service.settings.worker.lease);
    // Read now, so that ready means that no request waits for it.
    bus.catalog.read(|_| ()).await?;

    let expiry = Expiry::open(expiry, &service.data_dir);
    let requests = bus.intake(lease).await?;
    let facts = bus.facts("status", Stage::ALL, lease).await?;
    let access = Access { token: admin_token, keys: Keys::open(bus).await? };
    let router = cluster.open(&service).await?.router(&service, endpoints).await?;
    let arena = Arena::open(&service, router.clone(), arena, expiry.clone()).await?;
    let (votes, counted) =
        (VoteLog::intake(bus, lease).await?, arena.votes.queue("texts", lease).await?);
    let intake = Intake::open(&service, allowance, vllm, arena.votes.clone()).await?;
    let arena_api = arena::Api { access: access.clone(), arena: Arc::clone(&arena) };
    let gateway = Gateway {
        access: access.clone(),
        arena: Arc::clone(&arena),
        bus: bus.clone(),
        router: router.clone(),
        feedback: arena.feedback.clone(),
        visitors: Semaphore::new(VISITORS_MAX).into(),
    };
    let experiments = Experiments::open(bus, intake.clone(), Arc::clone(&arena)).await?;
    let experiments_api =
        experiments::Api { access: access.clone(), experiments: Arc::clone(&experiments) };
    let admin = Admin {
        access,
        bus: bus.clone(),
        intake: intake.clone(),
        router,
        arena: Arc::clone(&arena),
        experiments,
    };
    let (health, routes) = grpc::routes(admin, arena_api, experiments_api, gateway).await?;
    let routes = service.metrics.observe(routes);
    let reconciler = Reconciler { service: &service, secrets: &intake.secrets, expiry };

    service.announce_ready(Some(&listener.url()));
    tokio::select! {
        result = listener.serve(routes) => result,
        never = requests.serve(async |one| requests::answer(one, &requests, &intake, bus).await) => match never {},
        never = facts.serve(async |fact| status::publish(fact, bus, &intake.secrets, &arena).await) => match never {},
        never = votes.serve(async |batch| arena::feed::answer(batch, &arena).await) => match never {},
        never = counted.serve(async |batch| arena.keep_texts(batch).await) => match never {},
        never = grpc::report_room(health, &service.data_dir) => match never {},
        never = arena.review_every(service.settings.worker.sweep_interval) => match never {},
        never = reconciler.run() => match never {},
    }
}
