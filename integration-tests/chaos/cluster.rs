//! Three NATS servers with the shipped settings, on a network that can be split.

use std::{fs, io, net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

use crate::harness::{free_address, repository};

pub(super) const SERVERS: usize = 3;

pub(super) struct Network {
    /// Where each server listens for the others.
    routes: [SocketAddr; SERVERS],
    pub(super) monitors: [SocketAddr; SERVERS],
    /// The server that hears from no other.
    isolated: Arc<watch::Sender<Option<usize>>>,
    links: JoinSet<()>,
}

impl Network {
    pub(super) fn new() -> Self {
        let [routes, monitors] = [(); 2].map(|()| [(); SERVERS].map(|()| free_address()));
        Self {
            routes,
            monitors,
            isolated: Arc::new(watch::Sender::new(None)),
            links: JoinSet::new(),
        }
    }

    pub(super) fn isolate(&self, server: Option<usize>) {
        self.isolated.send_replace(server);
    }

    /// Its name is its number. `folder` must have a sibling named `run`.
    pub(super) async fn configure(
        &mut self,
        server: usize,
        clients: SocketAddr,
        folder: &str,
        password: &str,
    ) {
        // Its own is among them, as in the manifests.
        let mut routes = Vec::new();
        for other in 0..SERVERS {
            let link = if other == server {
                self.routes[server]
            } else {
                self.link([server, other]).await
            };
            routes.push(format!("nats://route:{password}@{link}"));
        }
        // Servers tell each other of their addresses, which must not lead around the links.
        let nowhere = format!("no_advertise: true\n  advertise: \"{}\"", free_address());
        let changes = [
            ("$POD_NAME", format!("\"{server}\"")),
            ("0.0.0.0:4222", clients.to_string()),
            ("0.0.0.0:8222", self.monitors[server].to_string()),
            ("0.0.0.0:6222", self.routes[server].to_string()),
            ("/nats/run", "../run".to_owned()),
            ("$ROUTE_PASSWORD", format!("{password:?}")),
            ("$ROUTES", format!("{routes:?}")),
            ("no_advertise: true", nowhere),
        ];
        let shipped = fs::read_to_string(repository("deploy/nats/cluster.conf")).unwrap();
        let config = changes.iter().fold(shipped, |config, (from, to)| config.replace(from, to));
        fs::write(format!("{folder}/nats.conf"), config).unwrap();
    }

    /// Returns the address at which the first of `ends` reaches the second.
    async fn link(&mut self, ends: [usize; 2]) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, target) = (listener.local_addr().unwrap(), self.routes[ends[1]]);
        let isolated = Arc::clone(&self.isolated);
        self.links.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let [out, back] = [isolated.subscribe(), isolated.subscribe()];
                tokio::spawn(async move {
                    let far = TcpStream::connect(target).await?;
                    [&near, &far].iter().try_for_each(|end| end.set_nodelay(true))?;
                    let ((from_near, to_near), (from_far, to_far)) =
                        (near.into_split(), far.into_split());
                    tokio::try_join!(
                        carry(from_near, to_far, ends, out),
                        carry(from_far, to_near, ends, back)
                    )
                });
            }
        });
        address
    }
}

/// As with TCP, what is sent during a split arrives after it, and nobody is told.
async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    ends: [usize; 2],
    mut isolated: watch::Receiver<Option<usize>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).await?;
        let is_joined = isolated.wait_for(|server| server.is_none_or(|it| !ends.contains(&it)));
        if is_joined.await.is_err() || count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        to.write_all(&buffer[..count]).await?;
    }
}
