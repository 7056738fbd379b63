//! The gRPC server's routes.

use std::{convert::Infallible, time::Duration};

use axum::Router;
use tiltyard_domain::experiment::chats::CHATS_MAX_BYTES;
use tiltyard_host::DataDir;
use tiltyard_wire::{
    DESCRIPTORS, admin::admin_service_server::AdminServiceServer,
    arena::arena_service_server::ArenaServiceServer,
    experiments::experiment_service_server::ExperimentServiceServer,
    gateway::gateway_service_server::GatewayServiceServer,
};
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{arena, experiments, inference::api::Gateway, lifecycle::api::Admin};

/// What a request for an experiment may have beside its chats.
const SPECS_MAX_BYTES: usize = 2 << 20;

/// Health and reflection need no token: probes have none, and the protos are public.
pub(crate) async fn routes(
    admin: Admin,
    arena: arena::Api,
    experiments: experiments::Api,
    gateway: Gateway,
) -> anyhow::Result<(HealthReporter, Router)> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AdminServiceServer<Admin>>().await;
    health.set_serving::<ArenaServiceServer<arena::Api>>().await;
    health.set_serving::<ExperimentServiceServer<experiments::Api>>().await;
    let experiments = ExperimentServiceServer::new(experiments)
        .max_decoding_message_size(CHATS_MAX_BYTES + SPECS_MAX_BYTES);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(AdminServiceServer::new(admin))
        .add_service(ArenaServiceServer::new(arena))
        .add_service(experiments)
        .add_service(GatewayServiceServer::new(gateway));
    Ok((health, routes.into_axum_router()))
}

/// The server as a whole is not serving while its disk is full.
pub(crate) async fn report_room(health: HealthReporter, data_dir: &DataDir) -> Infallible {
    loop {
        let status =
            data_dir.check_room().map_or(ServingStatus::NotServing, |()| ServingStatus::Serving);
        health.set_service_status("", status).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
