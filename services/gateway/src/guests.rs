//! What people without a key may do.

use axum::{
    extract::FromRequestParts,
    http::{Method, StatusCode, header, request::Parts},
};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tiltyard_host::net::grpc::{Clients, Key};

use crate::{
    Shared,
    caller::{self, NO_KEY},
    error::ApiError,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Public {
    /// Ratings, and the feedback that is marked public
    Leaderboard,
    /// Starting battles, and voting on them
    Voting,
}

#[derive(Clone, clap::Args)]
pub(crate) struct Guests {
    /// What needs no key, separated by commas [default: nothing]
    #[arg(long, env = "TILTYARD_PUBLIC", value_delimiter = ',', requires = "guest_key")]
    pub(crate) public: Vec<Public>,
    /// The admin token with which that is done for guests
    #[arg(long, env = "TILTYARD_GUEST_KEY", hide_env_values = true)]
    guest_key: Option<Key>,
}

/// Somebody with a key, or a guest. A guest borrows an admin's token, marked so that the manager
/// gives it only a guest's rights.
pub(crate) struct Visitor {
    pub(crate) clients: Clients,
}

impl Visitor {
    fn admit(parts: &Parts, gateway: &Shared, to: Public) -> Result<Self, ApiError> {
        if let Some(key) = caller::key(&parts.headers)? {
            return Ok(Self { clients: gateway.manager.with(key) });
        }
        let Guests { public, guest_key } = &gateway.guests;
        let key = guest_key.clone().filter(|_| public.contains(&to));
        let key = key.ok_or_else(|| ApiError::unauthorized(NO_KEY))?;

        // Another site's form cannot send this type, and its script must ask first and is refused.
        let kind = parts.headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes());
        if parts.method == Method::POST
            && !kind.is_some_and(|kind| kind.starts_with(b"application/json"))
        {
            let detail = "without a key, send `Content-Type: application/json`";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not_json", detail));
        }
        // With the key in the hash, nobody can find the address by trying them all.
        let address = caller::address(parts, gateway.behind_proxy).to_string();
        let hash = Sha256::new().chain_update(key.as_bytes()).chain_update(address).finalize();
        let guest = u64::from_be_bytes(hash.as_chunks().0[0]);
        Ok(Self { clients: gateway.manager.with(key.lent_to(guest)) })
    }
}

/// Somebody who may read the leaderboard.
pub(crate) struct Reader(pub(crate) Visitor);

/// Somebody who may vote.
pub(crate) struct Voter(pub(crate) Visitor);

/// Somebody who may do either.
pub(crate) struct Onlooker(pub(crate) Visitor);

impl FromRequestParts<Shared> for Onlooker {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Shared) -> Result<Self, ApiError> {
        let admit = |to| Visitor::admit(parts, gateway, to);
        admit(Public::Leaderboard).or_else(|_| admit(Public::Voting)).map(Self)
    }
}

impl FromRequestParts<Shared> for Reader {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Shared) -> Result<Self, ApiError> {
        Visitor::admit(parts, gateway, Public::Leaderboard).map(Self)
    }
}

impl FromRequestParts<Shared> for Voter {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Shared) -> Result<Self, ApiError> {
        Visitor::admit(parts, gateway, Public::Voting).map(Self)
    }
}
