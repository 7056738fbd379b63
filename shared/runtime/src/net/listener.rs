//! A port that serves HTTP or gRPC, with TLS or without.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, serve::ListenerExt};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use super::TlsSettings;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const HANDSHAKES_MAX: usize = 1024;

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    /// Each is a task of its own, so that a silent caller holds up nobody else.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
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
        Ok(Self { address: tcp.local_addr()?, tcp, tls, handshakes: JoinSet::new() })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A handler can have its peer's address as a `ConnectInfo<SocketAddr>`.
    pub async fn serve(self, routes: Router) -> anyhow::Result<()> {
        // axum knows the peers of its own listeners only, and a tapped one is among those.
        let listener = self.tap_io(|_| ());
        Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>())
            .await?)
    }
}

impl axum::serve::Listener for Listener {
    type Io = Either<TcpStream, TlsStream<TcpStream>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp), if self.handshakes.len() < HANDSHAKES_MAX => {
                    stream.set_nodelay(true).ok();
                    let Some(tls) = &self.tls else { return (Either::Left(stream), peer) };
                    let handshake = timeout(HANDSHAKE_LIMIT, tls.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some((stream, peer))) = ended {
                        return (Either::Right(stream), peer);
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
