//! How often one caller may call.
//!
//! A key has an allowance of its own from the first time that it works. Until then, and without a
//! key, the address pays, so made-up keys gain nothing and cannot fill the table.

use std::{
    collections::HashMap,
    net::IpAddr,
    num::NonZeroU32,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};

use crate::{Shared, caller, error::ApiError};

const WINDOW: Duration = Duration::from_mins(1);
/// At this many, the callers who have their whole allowance back are forgotten.
const CALLERS_MAX: usize = 100_000;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct RateSettings {
    /// Requests a minute for each key
    #[arg(long, env = "TILTYARD_RATE_LIMIT", default_value = "6000")]
    rate_limit: NonZeroU32,
    /// Requests a minute for each address, without a key or with a wrong one
    #[arg(long, env = "TILTYARD_GUEST_RATE_LIMIT", default_value = "120")]
    guest_rate_limit: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Payer {
    /// By its hash.
    Key([u8; 32]),
    /// With a key that has not worked yet. Guests at the same address cannot lock it out.
    Stranger(IpAddr),
    Guest(IpAddr),
}

pub(crate) struct Limiter {
    settings: RateSettings,
    /// When each will have its whole allowance back. A request moves that on by its share of a minute.
    rested_at: Mutex<HashMap<Payer, Instant>>,
}

#[derive(Debug, PartialEq)]
struct Refusal {
    limit: NonZeroU32,
    wait: Duration,
}

impl Limiter {
    pub(crate) fn new(settings: RateSettings) -> Self {
        Self { settings, rested_at: Mutex::default() }
    }

    fn charge(&self, key: Option<Payer>, address: IpAddr, now: Instant) -> Result<(), Refusal> {
        let mut table = self.table();
        let (payer, limit) = match key.filter(|key| table.contains_key(key)) {
            Some(key) => (key, self.settings.rate_limit),
            None if key.is_some() => (Payer::Stranger(address), self.settings.guest_rate_limit),
            None => (Payer::Guest(address), self.settings.guest_rate_limit),
        };
        if table.len() >= CALLERS_MAX {
            table.retain(|payer, rested_at| matches!(payer, Payer::Key(_)) || *rested_at > now);
            // Rather than turn everyone away, or sweep on every request, let a crowd start afresh.
            if table.len() >= CALLERS_MAX / 2 {
                table.clear();
            }
        }
        let rested_at = table.entry(payer).or_insert(now);
        let next = now.max(*rested_at) + WINDOW / limit.get();
        if next > now + WINDOW {
            return Err(Refusal { limit, wait: next - (now + WINDOW) });
        }
        *rested_at = next;
        Ok(())
    }

    fn note(&self, key: Payer, status: StatusCode, now: Instant) {
        if status.is_success() {
            self.table().entry(key).or_insert(now);
        } else if status == StatusCode::UNAUTHORIZED {
            self.table().remove(&key);
        }
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Payer, Instant>> {
        self.rested_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only for routes that have the manager check any key that they are given.
pub(crate) async fn limit(State(gateway): State<Shared>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let key = caller::key(&parts.headers).ok().flatten();
    let key = key.map(|key| Payer::Key(Sha256::digest(key.as_bytes()).into()));
    let address = caller::address(&parts, gateway.behind_proxy);
    if let Err(Refusal { limit, wait }) = gateway.limiter.charge(key, address, Instant::now()) {
        let seconds = wait.as_secs() + 1;
        let detail = format!(
            "that is more than {limit} requests a minute; wait {seconds}s, or have the operator raise the limit"
        );
        let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", detail);
        return ([(header::RETRY_AFTER, seconds)], error).into_response();
    }
    let response = next.run(Request::from_parts(parts, body)).await;
    if let Some(key) = key {
        gateway.limiter.note(key, response.status(), Instant::now());
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOME: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    fn limiter(for_keys: u32, for_guests: u32) -> Limiter {
        let [rate_limit, guest_rate_limit] = [for_keys, for_guests].map(|n| n.try_into().unwrap());
        Limiter::new(RateSettings { rate_limit, guest_rate_limit })
    }

    #[test]
    fn an_allowance_is_spent_at_once_and_comes_back_evenly() {
        let (limiter, start) = (limiter(1, 6), Instant::now());
        let wait = |seconds| {
            let charged = limiter.charge(None, HOME, start + Duration::from_secs(seconds));
            charged.err().map(|refusal| refusal.wait.as_secs())
        };
        assert_eq!([0; 6].map(wait), [None; 6]);
        assert_eq!([0, 4, 10, 10].map(wait), [Some(10), Some(6), None, Some(10)]);
    }

    #[test]
    fn made_up_keys_spend_the_addresss_allowance_and_not_a_good_keys() {
        let (limiter, now, good) = (limiter(5, 2), Instant::now(), Payer::Key([0; 32]));
        limiter.note(good, StatusCode::OK, now);
        let passes = |byte| limiter.charge(Some(Payer::Key([byte; 32])), HOME, now).is_ok();
        assert_eq!([1, 2, 3, 0].map(passes), [true, true, false, true]);

        limiter.note(good, StatusCode::UNAUTHORIZED, now);
        assert!(!passes(0), "a revoked key is a made-up one");
    }
}
