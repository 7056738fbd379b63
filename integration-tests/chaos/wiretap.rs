//! Sits between one service and NATS, and springs a trap at an exact point of an append.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI32, Ordering},
    },
};

use serde_json::Value;
use tiltyard_domain::event::{Event, Fact, Outcome, Sequence, Stage};
use tiltyard_wire::decode_fact;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::oneshot,
};

use crate::harness::patiently;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Point {
    /// The claim is stored, and the worker has not heard so.
    Claimed(Stage),
    /// The work is done, and its fact is not stored.
    Done(Stage),
    /// That fact is stored, and the worker has not heard so.
    Reported(Stage),
    /// Intake has reserved an id, and not stored the submission.
    Reserved,
    /// The submission is stored, and intake has not heard so.
    Accepted,
}

impl Point {
    fn of(fact: &Fact, is_stored: bool) -> Option<Self> {
        Some(match (&fact.event, is_stored) {
            (Event::Accepted(_), false) => Self::Reserved,
            (Event::Accepted(_), true) => Self::Accepted,
            (Event::Claimed { stage, .. }, true) => Self::Claimed(*stage),
            (Event::Reported { outcome: Outcome::Succeeded(success), .. }, false) => {
                Self::Done(success.stage())
            }
            (Event::Reported { outcome: Outcome::Succeeded(success), .. }, true) => {
                Self::Reported(success.stage())
            }
            _ => return None,
        })
    }
}

/// A service that is held at a point.
pub(super) struct Caught {
    pub(super) pid: i32,
    pub(super) service: String,
    /// Sending lets the message through, and dropping loses it.
    pub(super) release: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Wiretap {
    trap: Mutex<Option<(Point, oneshot::Sender<Caught>)>>,
    /// The id of each fact that NATS said it had stored, and where.
    pub(super) acknowledged: Mutex<Vec<(String, Sequence)>>,
}

/// One connection's appends that await their answers, by reply subject.
type Appends = Mutex<HashMap<String, (String, Fact)>>;

impl Wiretap {
    pub(super) async fn catch_at(&self, point: Point) -> Caught {
        let (sender, caught) = oneshot::channel();
        *self.trap.lock().unwrap() = Some((point, sender));
        patiently(&format!("a service to reach {point:?}"), caught).await.unwrap()
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        nats: SocketAddr,
        pid: Arc<AtomicI32>,
    ) {
        while let Ok((client, _)) = listener.accept().await {
            let (tap, pid) = (Arc::clone(&self), pid.load(Ordering::SeqCst));
            tokio::spawn(async move {
                let server = TcpStream::connect(nats).await?;
                [&client, &server].iter().try_for_each(|end| end.set_nodelay(true))?;
                let ((from_client, to_client), (from_server, to_server)) =
                    (client.into_split(), server.into_split());
                let appends = Appends::default();
                tokio::try_join!(
                    tap.pass(from_client, to_server, &appends, pid),
                    tap.pass(from_server, to_client, &appends, pid)
                )
            });
        }
    }

    async fn pass(
        &self,
        from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
        appends: &Appends,
        pid: i32,
    ) -> io::Result<()> {
        let mut from = BufReader::new(from);
        loop {
            let mut line = String::new();
            if from.read_line(&mut line).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let words: Vec<_> = line.split_whitespace().collect();
            let mut body = Vec::new();
            if let ["PUB" | "HPUB" | "MSG" | "HMSG", .., length] = words[..] {
                body.resize(length.parse::<usize>().unwrap() + 2, 0);
                from.read_exact(&mut body).await?;
            }
            if let Some((point, service)) = self.read(&words, &body, appends) {
                let trap = self.trap.lock().unwrap().take_if(|(wanted, _)| *wanted == point);
                let (release, released) = oneshot::channel();
                if trap.is_some_and(|(_, hunter)| {
                    hunter.send(Caught { pid, service, release }).is_ok()
                }) && released.await.is_err()
                {
                    continue;
                }
            }
            to.write_all(&[line.as_bytes(), &body].concat()).await?;
        }
    }

    fn read(&self, words: &[&str], body: &[u8], appends: &Appends) -> Option<(Point, String)> {
        let body = body.strip_suffix(b"\r\n")?;
        match *words {
            ["HPUB", subject, reply, headers, _] => {
                let service = subject.strip_prefix("facts.")?.to_owned();
                let fact = decode_fact(&body[headers.parse().unwrap()..]).unwrap();
                let point = Point::of(&fact, false);
                appends.lock().unwrap().insert(reply.to_owned(), (service.clone(), fact));
                Some((point?, service))
            }
            ["MSG", subject, ..] => {
                let (service, fact) = appends.lock().unwrap().remove(subject)?;
                let answer: Value = serde_json::from_slice(body).unwrap();
                let sequence = answer["seq"].as_u64().filter(|_| answer["error"].is_null())?;
                self.acknowledged.lock().unwrap().push((fact.id.0.clone(), sequence));
                Some((Point::of(&fact, true)?, service))
            }
            _ => None,
        }
    }
}
