//! Passes HTTP on to a real server, and can break a transfer in its middle.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::patiently;

/// Only weights are this large.
const MIDDLE_BYTES: usize = 70_000;
const CEPH_OVER_QUOTA: &str = r#"<?xml version="1.0" encoding="UTF-8"?><Error><Code>QuotaExceeded</Code><Message></Message></Error>"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Trouble {
    /// These two befall the next transfer that reaches its middle.
    Cut,
    Stall(Duration),
    /// The same, but only an upload.
    StallUpload(Duration),
    /// Every PUT is answered as Ceph answers one that is over quota.
    CephIsFull,
}

pub(crate) struct Relay {
    pub(crate) url: String,
    trouble: Arc<watch::Sender<Option<Trouble>>>,
    /// The path of the request that was last troubled.
    victim: Arc<Mutex<String>>,
    _server: JoinSet<()>,
}

impl Relay {
    pub(crate) async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (trouble, mut task) = (Arc::new(watch::Sender::new(None)), JoinSet::new());
        let victim = Arc::default();
        let shared = (Arc::clone(&trouble), Arc::clone(&victim));
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, shared.clone()));
            }
        });
        Self { url, trouble, victim, _server: task }
    }

    pub(crate) fn set(&self, trouble: Option<Trouble>) {
        self.trouble.send_replace(trouble);
    }

    /// Returns the request's path, once it has happened.
    pub(crate) async fn cause(&self, trouble: Trouble) -> String {
        self.set(Some(trouble));
        patiently("a transfer to break", self.trouble.subscribe().wait_for(Option::is_none))
            .await
            .unwrap();
        self.victim.lock().unwrap().clone()
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    (trouble, victim): (Arc<watch::Sender<Option<Trouble>>>, Arc<Mutex<String>>),
) -> io::Result<()> {
    let mut path = String::new();
    let mut ends = [client, TcpStream::connect(server).await?];
    ends.iter().try_for_each(|end| end.set_nodelay(true))?;
    let (mut speaker, mut run, mut buffers) = (0, 0, [vec![0; 16 << 10], vec![0; 16 << 10]]);
    loop {
        let ([client, server], [request, response]) = (&mut ends, &mut buffers);
        let (from, count) = tokio::select! {
            count = client.read(request) => (0, count?),
            count = server.read(response) => (1, count?),
        };
        let bytes = &buffers[from][..count];
        (speaker, run) = (from, if from == speaker { run + count } else { count });
        if from == 0 && (bytes.starts_with(b"PUT /") || bytes.starts_with(b"GET /")) {
            path = String::from_utf8_lossy(bytes).split(' ').nth(1).unwrap().to_owned();
        }
        let now = *trouble.borrow();
        match now {
            _ if count == 0 => return Ok(()),
            Some(Trouble::CephIsFull) if bytes.starts_with(b"PUT ") => {
                return refuse(&mut ends[0]).await;
            }
            Some(Trouble::StallUpload(_)) if from != 0 => {}
            Some(Trouble::Cut | Trouble::Stall(_) | Trouble::StallUpload(_))
                if run > MIDDLE_BYTES =>
            {
                victim.lock().unwrap().clone_from(&path);
                match trouble.send_replace(None) {
                    Some(Trouble::Stall(time) | Trouble::StallUpload(time)) => {
                        tokio::time::sleep(time).await
                    }
                    _ => return Ok(()),
                }
            }
            _ => {}
        }
        ends[1 - from].write_all(bytes).await?;
    }
}

async fn refuse(client: &mut TcpStream) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        CEPH_OVER_QUOTA.len()
    );
    client.write_all((head + CEPH_OVER_QUOTA).as_bytes()).await?;
    tokio::io::copy(client, &mut tokio::io::sink()).await.map(drop)
}
