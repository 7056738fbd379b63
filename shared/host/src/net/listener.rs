//! A port that serves HTTP or gRPC, with TLS or without.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, body::Body, extract::ConnectInfo, http::Request};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::{
    TlsSettings,
    answer::Answer,
    connections::{Connection, Connections},
};

/// A peer that has vanished, or takes nothing of an answer, is given up after about this long.
const STALL_LIMIT: Duration = Duration::from_mins(1);
/// It needs no key and never ends, so it does not keep a connection from being idle.
const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, settings: &TlsSettings) -> anyhow::Result<Self> {
        let tls = settings.server()?.map(TlsAcceptor::from);
        ensure!(
            tls.is_some() || address.ip().is_loopback() || settings.allow_plaintext,
            "{address} can be reached from other machines, and there is no TLS; \
             give --tls-cert and --tls-key, or --allow-plaintext"
        );
        let tcp = TcpListener::bind(address).await;
        let tcp =
            tcp.with_context(|| format!("cannot listen on {address}; choose another port"))?;
        Ok(Self { address: tcp.local_addr()?, tcp, tls })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A handler can have its peer's address as a `ConnectInfo<SocketAddr>`.
    pub fn serve(mut self, routes: Router) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let connections = Connections::within_file_limit();
            // That builds each route once, and not for every request.
            let routes: Router = routes.with_state(());
            loop {
                let (stream, peer) = axum::serve::Listener::accept(&mut self.tcp).await;
                let connection = connections.admit().await;
                let talk = converse(
                    stream,
                    peer,
                    self.tls.clone(),
                    routes.clone(),
                    Arc::clone(&connection),
                );
                tokio::spawn(async move {
                    tokio::select! {
                        _ = talk => {}
                        () = connection.until_unwanted() => {}
                    }
                });
            }
        })
    }
}

async fn converse(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    routes: Router,
    connection: Arc<Connection>,
) -> Result<(), axum::BoxError> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_LIMIT))?;
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_LIMIT))?;
    let stream = match tls {
        Some(tls) => Either::Right(tls.accept(stream).await?),
        None => Either::Left(stream),
    };
    let answer = move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        let (exchange, upload) = connection.begin();
        let request = match hyper::body::Body::is_end_stream(request.body()) {
            true => request.map(Body::new),
            false => request.map(|body| holding(Body::new(body), upload)),
        };
        let keeps_place = request.uri().path() != HEALTH_WATCH;
        let (response, exchange) =
            (routes.clone().oneshot(request), keeps_place.then_some(exchange));
        async move { Ok::<_, Infallible>(response.await?.map(|body| Answer::new(body, exchange))) }
    };
    let builder = Builder::new(TokioExecutor::new());
    builder.serve_connection(TokioIo::new(stream), service_fn(answer)).await
}

/// The same body, with which `guard` is dropped.
fn holding(body: Body, guard: impl Send + 'static) -> Body {
    Body::new(body.map_err(move |error| {
        let _held = &guard;
        error
    }))
}
