//! Who sent a request.
//!
//! A key comes only in a header that the caller has to set, never in a cookie or an address. So no
//! other site can make a browser act with it, even on the routes that change state on GET.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    ops::Deref,
};

use axum::{
    extract::{ConnectInfo, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tiltyard_host::net::grpc::{Clients, Key};

use crate::{Shared, error::ApiError};

/// Chaiverse's older clients send it in this one.
const KEY_HEADER: &str = "developer_key";

/// Somebody who gave a key.
pub(crate) struct Caller(Clients);

impl Deref for Caller {
    type Target = Clients;

    fn deref(&self) -> &Clients {
        &self.0
    }
}

impl FromRequestParts<Shared> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Shared) -> Result<Self, ApiError> {
        let key = key(&parts.headers)?.ok_or_else(|| ApiError::unauthorized(NO_KEY))?;
        Ok(Self(gateway.manager.with(key)))
    }
}

pub(crate) const NO_KEY: &str =
    "this needs a key; send `Authorization: Bearer <key>` with one from `tiltyard keys create`";

pub(crate) fn key(headers: &HeaderMap) -> Result<Option<Key>, ApiError> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let (authorization, bare) = (text(header::AUTHORIZATION.as_str()), text(KEY_HEADER));
    // Another scheme may be meant for a proxy in front.
    let bearer = authorization.as_deref().and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let given = bearer.map(|(_, key)| key).or(bare.as_deref());
    given.map(str::parse).transpose().map_err(ApiError::unauthorized)
}

/// Where a request came from. An IPv6 host has a whole /64 to choose from, so that counts as one.
pub(crate) fn address(parts: &Parts, behind_proxy: bool) -> IpAddr {
    let forwarded = || {
        let last = parts.headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
        let last = last.rsplit(',').next()?.trim();
        last.parse().ok().or_else(|| last.parse::<SocketAddr>().ok().map(|socket| socket.ip()))
    };
    let peer = || parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
    let address = behind_proxy.then(forwarded).flatten().or_else(peer);
    match address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()).to_canonical() {
        IpAddr::V6(host) => Ipv6Addr::from_bits(host.to_bits() >> 64 << 64).into(),
        v4 @ IpAddr::V4(_) => v4,
    }
}

/// What the platform says of its own faults can name its files, which are nothing to a guest.
pub(crate) async fn discreet_to_guests(request: Request, next: Next) -> Response {
    let is_guest = matches!(key(request.headers()), Ok(None));
    let response = next.run(request).await;
    match response.extensions().get::<ApiError>() {
        Some(&ApiError { status, code, .. }) if is_guest && status.is_server_error() => {
            ApiError::new(status, code, "the platform cannot do that just now; try again shortly")
                .into_response()
        }
        _ => response,
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    #[test]
    fn a_forwarded_address_counts_only_behind_a_proxy_and_only_the_proxys_own() {
        let seen = |forwarded: &str, behind_proxy| {
            let peer = ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 9)));
            let request = Request::builder().header("x-forwarded-for", forwarded).extension(peer);
            address(&request.body(()).unwrap().into_parts().0, behind_proxy).to_string()
        };
        assert_eq!(seen("192.0.2.1, 192.0.2.2", false), "127.0.0.1");
        assert_eq!(seen("192.0.2.1, 192.0.2.2", true), "192.0.2.2");
        assert_eq!(seen("[2001:db8:1:2:3::4]:80", true), "2001:db8:1:2::");
        assert_eq!(seen("unknown", true), "127.0.0.1");
    }
}
