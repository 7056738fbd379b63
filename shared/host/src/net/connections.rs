//! Keeps silent and slow callers from crowding out others.
//!
//! A connection is busy while a request has wholly arrived, and the caller is waiting for us.
//! While we wait for them, to send or to read, it is idle. Idle ones time out, and the longest idle gives its place to a newcomer.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch},
    time::timeout,
};

/// For the TLS handshake and the headers of the first request.
const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// Longer than proxies keep an idle connection, so that none is closed just as it is used again.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(75);
const PLACES_MAX: u64 = 16_384;
/// A process has two listeners, and an answer can need a connection of its own to another service.
const FILES_PER_PLACE: u64 = 4;
/// How soon a newcomer looks again for an idle connection to replace.
const EVICTION_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Connections {
    places: Arc<Semaphore>,
    idle: Arc<Mutex<Line>>,
}

/// The idle connections, longest first. Dropping one's sender ends it.
#[derive(Default)]
struct Line {
    tickets_given: u64,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

impl Connections {
    pub(super) fn within_file_limit() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let places = (files / FILES_PER_PLACE).clamp(1, PLACES_MAX) as usize;
        Self { places: Semaphore::new(places).into(), idle: Arc::default() }
    }

    /// Waits only while every connection is busy.
    pub(super) async fn admit(&self) -> Arc<Connection> {
        loop {
            if self.places.available_permits() == 0 {
                self.line().waiting.pop_first();
            }
            let place = timeout(EVICTION_POLL, Arc::clone(&self.places).acquire_owned()).await;
            if let Ok(Ok(_place)) = place {
                return Arc::new(Connection {
                    all: self.clone(),
                    busy: watch::Sender::new(0),
                    _place,
                });
            }
        }
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Connection {
    all: Connections,
    /// How many of its requests are being answered.
    busy: watch::Sender<usize>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    /// Returns once it has been idle for too long, or its place is needed.
    pub(super) async fn until_unwanted(&self) {
        let (mut busy, mut limit) = (self.busy.subscribe(), GREETING_LIMIT);
        loop {
            busy.wait_for(|requests| *requests == 0).await.ok();
            let (evict, evicted) = oneshot::channel();
            let _ticket = Ticket::take(&self.all, evict);
            tokio::select! {
                biased;
                _ = busy.changed() => limit = IDLE_LIMIT,
                _ = timeout(limit, evicted) => return,
            }
        }
    }

    /// For a request whose headers have arrived.
    pub(super) fn begin(self: &Arc<Self>) -> (Arc<Exchange>, Upload) {
        self.busy.send_modify(|_| ());
        let exchange = Arc::new(Exchange { connection: Arc::clone(self), turn: Mutex::default() });
        let upload = Upload(Arc::downgrade(&exchange));
        (exchange, upload)
    }
}

/// A place in the [`Line`].
struct Ticket<'a>(&'a Connections, u64);

impl<'a> Ticket<'a> {
    fn take(all: &'a Connections, evict: oneshot::Sender<()>) -> Self {
        let mut line = all.line();
        line.tickets_given += 1;
        let number = line.tickets_given;
        line.waiting.insert(number, evict);
        Self(all, number)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.line().waiting.remove(&self.1);
    }
}

/// One request and its answer.
pub(super) struct Exchange {
    connection: Arc<Connection>,
    turn: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    has_arrived: bool,
    /// We have something of the answer that the caller has not taken.
    awaits_reader: bool,
}

impl Turn {
    fn is_ours(&self) -> bool {
        self.has_arrived && !self.awaits_reader
    }
}

impl Exchange {
    pub(super) fn set_awaits_reader(&self, awaits_reader: bool) {
        self.change(|turn| turn.awaits_reader = awaits_reader);
    }

    fn change(&self, change: impl FnOnce(&mut Turn)) {
        let mut turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let was_ours = turn.is_ours();
        change(&mut turn);
        match (was_ours, turn.is_ours()) {
            (false, true) => self.connection.busy.send_modify(|requests| *requests += 1),
            (true, false) => self.connection.busy.send_modify(|requests| *requests -= 1),
            _ => {}
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_awaits_reader(true);
    }
}

/// To be dropped when the request's body has been read.
pub(super) struct Upload(Weak<Exchange>);

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(exchange) = self.0.upgrade() {
            exchange.change(|turn| turn.has_arrived = true);
        }
    }
}
