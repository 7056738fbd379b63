//! How often one caller may call.
//!
//! A key has an allowance of its own from the first time that it works. Until then, and without a
//! key, the address pays, so made-up keys gain nothing and cannot fill the table.

use std::{
    collections::HashSet,
    net::IpAddr,
    num::NonZeroU32,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use tiltyard_host::rate_limit::RateLimit;

use crate::{Shared, caller, error::ApiError};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct RateSettings {
    /// Requests a minute for each key
    #[arg(long, env = "TILTYARD_RATE_LIMIT", default_value = "6000")]
    rate_limit: NonZeroU32,
    /// Requests a minute for each address, without a key or with a wrong one
    #[arg(long, env = "TILTYARD_GUEST_RATE_LIMIT", default_value = "120")]
    guest_rate_limit: NonZeroU32,
}

type KeyHash = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address {
    /// With a key that has not worked yet. Guests at the same address cannot lock it out.
    Stranger(IpAddr),
    Guest(IpAddr),
}

pub(crate) struct Limiter {
    by_key: RateLimit<KeyHash>,
    by_address: RateLimit<Address>,
    working_keys: Mutex<HashSet<KeyHash>>,
}

#[derive(Debug, PartialEq)]
struct Refusal {
    limit: NonZeroU32,
    wait: Duration,
}

impl Limiter {
    pub(crate) fn new(settings: RateSettings) -> Self {
        Self {
            by_key: RateLimit::new(settings.rate_limit),
            by_address: RateLimit::new(settings.guest_rate_limit),
            working_keys: Mutex::default(),
        }
    }

    fn charge(&self, key: Option<KeyHash>, address: IpAddr) -> Result<(), Refusal> {
        let Self { by_key, by_address, .. } = self;
        let (charged, limit) = match key {
            Some(key) if self.working_keys().contains(&key) => {
                (by_key.charge(&key), by_key.per_minute)
            }
            Some(_) => (by_address.charge(&Address::Stranger(address)), by_address.per_minute),
            None => (by_address.charge(&Address::Guest(address)), by_address.per_minute),
        };
        charged.map_err(|wait| Refusal { limit, wait })
    }

    fn note(&self, key: KeyHash, status: StatusCode) {
        if status.is_success() {
            self.working_keys().insert(key);
        } else if status == StatusCode::UNAUTHORIZED {
            self.working_keys().remove(&key);
        }
    }

    fn working_keys(&self) -> MutexGuard<'_, HashSet<KeyHash>> {
        self.working_keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only for routes that have the manager check any key that they are given.
pub(crate) async fn limit(State(gateway): State<Shared>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let key = caller::key(&parts.headers).ok().flatten();
    let key = key.map(|key| Sha256::digest(key.as_bytes()).into());
    let address = caller::address(&parts, gateway.behind_proxy);
    if let Err(Refusal { limit, wait }) = gateway.limiter.charge(key, address) {
        let seconds = wait.as_secs() + 1;
        let detail = format!(
            "that is more than {limit} requests a minute; wait {seconds}s, or have the operator raise the limit"
        );
        let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", detail);
        return ([(header::RETRY_AFTER, seconds)], error).into_response();
    }
    let response = next.run(Request::from_parts(parts, body)).await;
    if let Some(key) = key {
        gateway.limiter.note(key, response.status());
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
    fn made_up_keys_spend_the_addresss_allowance_and_not_a_good_keys() {
        let (limiter, good) = (limiter(5, 2), [0; 32]);
        limiter.note(good, StatusCode::OK);
        let passes = |byte| limiter.charge(Some([byte; 32]), HOME).is_ok();
        assert_eq!([1, 2, 3, 0].map(passes), [true, true, false, true]);

        limiter.note(good, StatusCode::UNAUTHORIZED);
        assert!(!passes(0), "a revoked key is a made-up one");
    }
}
