//! The gRPC server: who may call it, health and reflection.

use std::str::FromStr;

use subtle::ConstantTimeEq;
use tiltyard_wire::{DESCRIPTORS, admin::admin_service_server::AdminServiceServer};
use tokio::net::TcpListener;
use tonic::{
    Request, Status,
    service::Interceptor,
    transport::{Server, server::TcpIncoming},
};

use crate::admin::Admin;

const TOKEN_MIN_BYTES: usize = 16;

#[derive(Clone)]
pub(crate) struct AdminToken(String);

impl FromStr for AdminToken {
    type Err = String;

    fn from_str(token: &str) -> Result<Self, String> {
        if token.len() < TOKEN_MIN_BYTES {
            return Err(format!("use at least {TOKEN_MIN_BYTES} random characters"));
        }
        Ok(Self(token.to_owned()))
    }
}

impl Interceptor for AdminToken {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let given = request
            .metadata()
            .get("authorization")
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        if given.is_some_and(|given| given.ct_eq(self.0.as_bytes()).into()) {
            Ok(request)
        } else {
            Err(Status::unauthenticated(
                "the token is missing or wrong; send `authorization: Bearer <token>` with the token in connection.json",
            ))
        }
    }
}

/// Health and reflection need no token: probes have none, and the protos are public.
pub(crate) async fn serve(
    listener: TcpListener,
    admin: Admin,
    token: AdminToken,
) -> anyhow::Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AdminServiceServer<Admin>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(AdminServiceServer::with_interceptor(admin, token));
    Ok(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await?)
}
