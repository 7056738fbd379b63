//! The platform's front desk: takes submissions, publishes their status, and serves the admin API.

mod admin;
mod grpc;
mod intake;
mod requests;
mod status;

use std::{net::SocketAddr, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use tiltyard_cluster::Cluster;
use tiltyard_runtime::{Bus, process, settings::ServiceSettings};
use tokio::net::TcpListener;

use crate::{admin::Admin, grpc::AdminToken, intake::Intake};

/// Takes submissions, publishes their status, and serves the gRPC admin API.
#[derive(Parser)]
#[command(name = "tiltyard-deployment-manager", version)]
struct Arguments {
    /// Where to serve gRPC; port 0 takes a free one
    #[arg(
        long,
        env = "TILTYARD_GRPC_LISTEN",
        default_value = "127.0.0.1:0",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// What callers must send as their bearer token
    #[arg(long, env = "TILTYARD_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: AdminToken,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // Nothing here needs winding down: whatever is cut short is delivered or asked for again.
    process::run(|shutdown| async move {
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(Arguments { listen, admin_token, service }: Arguments) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let bus = Bus::connect(&service.nats, "deployment-manager").await?;
    let intake = Intake::new(bus.events.clone(), bus.reservations().await?);
    let requests = bus.intake(service.worker.lease).await?;
    let facts = bus.events.queue("status", service.worker.lease).await?;
    let cluster = Cluster::local(service.data_dir.resolve()?.services());
    let admin = Admin { bus: bus.clone(), intake: intake.clone(), cluster };

    process::announce_ready(Some(&format!("http://{}", listener.local_addr()?)));
    tokio::select! {
        result = grpc::serve(listener, admin, admin_token) => result,
        never = requests.serve(async |one| requests::answer(one, &intake, &bus).await) => match never {},
        never = facts.serve(async |fact| status::publish(fact, &bus).await) => match never {},
    }
}
