//! Who is calling, and what they may do.

pub(crate) mod allowance;
mod keys;
pub(crate) mod lookup;

use std::{pin::pin, str::FromStr, time::Duration};

use futures_util::{Stream, StreamExt, stream::BoxStream};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tiltyard_domain::id::Developer;
use tiltyard_host::net::grpc::GUEST_HEADER;
use tiltyard_log::{Keys, Unavailable};
use tonic::{Request, Status};

use self::keys::id_of;

const TOKEN_MIN_BYTES: usize = 16;
/// How soon a stream that is silent ends after its key is revoked.
const REVOCATION_POLL: Duration = Duration::from_secs(1);
const REVOKED: &str = "that key was revoked; ask an admin for another";

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) name: Developer,
    pub(crate) is_admin: bool,
    /// Somebody without a key, for whom the gateway calls.
    pub(crate) is_guest: bool,
    /// The id of their key, unless it is one that cannot be revoked.
    key: Option<String>,
}

impl Caller {
    /// One whom something other than a stored key vouches for.
    pub(crate) fn new(name: Developer, is_admin: bool) -> Self {
        Self { name, is_admin, is_guest: false, key: None }
    }

    pub(crate) fn may_act_for(&self, developer: &Developer) -> bool {
        self.is_admin || (!self.is_guest && self.name == *developer)
    }

    pub(crate) fn must_be_admin(&self) -> Result<(), Status> {
        let refusal = || Status::permission_denied("that is for admins alone; use an admin token");
        self.is_admin.then_some(()).ok_or_else(refusal)
    }
}

/// The operator's own token, which works even while NATS has no keys.
#[derive(Clone)]
pub(crate) struct AdminToken(String);

impl FromStr for AdminToken {
    type Err = String;

    fn from_str(token: &str) -> Result<Self, String> {
        if token.len() < TOKEN_MIN_BYTES {
            return Err(format!("use at least {TOKEN_MIN_BYTES} random characters"));
        }
        Ok(Self(token.to_owned()))
    }
}

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) token: AdminToken,
    pub(crate) keys: Keys,
}

impl Access {
    /// Looks the key up afresh each time, so a revocation holds at once.
    pub(crate) async fn open<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (metadata, _, message) = request.into_parts();
        let header = |name| metadata.get(name)?.to_str().ok();
        let given = header("authorization").and_then(|header| header.strip_prefix("Bearer "));
        let caller = self.identify(given.unwrap_or_default()).await?;
        let Some(guest) = header(GUEST_HEADER) else { return Ok((caller, message)) };
        caller.must_be_admin()?;
        let name = guest.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
        Ok((Caller { name, is_admin: false, is_guest: true, ..caller }, message))
    }

    async fn identify(&self, given: &str) -> Result<Caller, Status> {
        if given.as_bytes().ct_eq(self.token.0.as_bytes()).into() {
            return Ok(Caller::new(Developer::admin(), true));
        }
        let wrong = || {
            Status::unauthenticated(
                "the token is missing or wrong; give a key from `tiltyard keys create`, or the token in connection.json, as --token or as `authorization: Bearer <token>`",
            )
        };
        let stored = self.keys.get(id_of(given).ok_or_else(wrong)?).await.map_err(unavailable)?;
        let stored = stored.filter(|stored| stored.sha256.ct_eq(&Sha256::digest(given)).into());
        let key = stored.and_then(|stored| stored.details).ok_or_else(wrong)?;
        if key.revoked.is_some() {
            let suspended =
                "a restore suspended that key; ask an admin to run `tiltyard keys enable`";
            return Err(Status::unauthenticated(if key.suspended { suspended } else { REVOKED }));
        }
        let name = key.developer_uid.parse().map_err(|_| wrong())?;
        Ok(Caller { key: Some(key.id), ..Caller::new(name, key.admin) })
    }

    pub(crate) async fn open_as_admin<T>(&self, request: Request<T>) -> Result<T, Status> {
        let (caller, message) = self.open(request).await?;
        caller.must_be_admin().map(|()| message)
    }

    /// Ends `items` with an error once the caller's key is revoked, and lets none through after that.
    pub(crate) fn while_valid<T: Send + 'static>(
        &self,
        caller: &Caller,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        let Some(id) = caller.key.clone() else { return items.boxed() };
        let keys = self.keys.clone();
        let checked = async_stream::try_stream! {
            let mut items = pin!(items);
            loop {
                let next = tokio::time::timeout(REVOCATION_POLL, items.next()).await;
                if matches!(next, Ok(None)) {
                    break;
                }
                let key = keys.get(&id).await.map_err(unavailable)?.and_then(|it| it.details);
                key.filter(|key| key.revoked.is_none()).ok_or_else(|| Status::unauthenticated(REVOKED))?;
                if let Ok(Some(item)) = next {
                    yield item?;
                }
            }
        };
        checked.boxed()
    }
}

fn unavailable(error: Unavailable) -> Status {
    Status::unavailable(error.to_string())
}
