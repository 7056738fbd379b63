//! Who is calling, and the keys by which they are known.

use std::str::FromStr;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tiltyard_domain::id::Developer;
use tiltyard_runtime::{Keys, Unavailable};
use tiltyard_wire::{
    admin::{CreateKeyResponse, Key},
    internal::StoredKey,
    to_proto_time,
};
use tonic::{Request, Status};

const TOKEN_MIN_BYTES: usize = 16;
const KEY_PREFIX: &str = "ty_";
const KEY_ID_CHARS: usize = 12;
/// The least there is. A key is random, so a slow hash would add nothing.
const BCRYPT_COST: u32 = 4;

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) name: Developer,
    pub(crate) is_admin: bool,
}

impl Caller {
    pub(crate) fn may_act_for(&self, developer: &Developer) -> bool {
        self.is_admin || self.name == *developer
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
        let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
        let given = header.and_then(|header| header.strip_prefix("Bearer ")).unwrap_or_default();
        if given.as_bytes().ct_eq(self.token.0.as_bytes()).into() {
            return Ok((Caller { name: Developer::admin(), is_admin: true }, message));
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
            return Err(Status::unauthenticated("that key was revoked; ask an admin for another"));
        }
        let name = key.developer_uid.parse().map_err(|_| wrong())?;
        Ok((Caller { name, is_admin: key.admin }, message))
    }

    pub(crate) async fn open_as_admin<T>(&self, request: Request<T>) -> Result<T, Status> {
        let (caller, message) = self.open(request).await?;
        caller.must_be_admin().map(|()| message)
    }

    pub(crate) async fn create(
        &self,
        developer: &str,
        admin: bool,
    ) -> Result<CreateKeyResponse, Status> {
        let developer: Developer =
            developer.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
        if developer == Developer::admin() && !admin {
            return Err(Status::invalid_argument(
                "the name admin is the operator's; choose another, or make an admin token",
            ));
        }
        let random = || uuid::Uuid::new_v4().simple().to_string();
        let id = format!("{:.KEY_ID_CHARS$}", random());
        let key = format!("{KEY_PREFIX}{id}_{}", random());
        let created = Some(to_proto_time(Timestamp::now()));
        let details = Some(Key {
            id: id.clone(),
            developer_uid: developer.to_string(),
            admin,
            created,
            revoked: None,
        });
        let bcrypt =
            bcrypt::hash(&key, BCRYPT_COST).map_err(|error| Status::internal(error.to_string()))?;
        let stored =
            StoredKey { details: details.clone(), sha256: Sha256::digest(&key).to_vec(), bcrypt };
        self.keys.put(&id, &stored).await.map_err(unavailable)?;
        Ok(CreateKeyResponse { details, key })
    }

    /// Oldest first.
    pub(crate) async fn list(&self) -> Result<Vec<Key>, Status> {
        let all = self.keys.all().await.map_err(unavailable)?;
        let mut keys = Vec::from_iter(all.into_iter().filter_map(|stored| stored.details));
        keys.sort_by_key(|key| key.created.map(|time| (time.seconds, time.nanos)));
        Ok(keys)
    }

    /// `name` is a key, its id, or a developer. Safe to repeat.
    pub(crate) async fn revoke(&self, name: &str) -> Result<Vec<Key>, Status> {
        let (name, mut revoked) = (id_of(name).unwrap_or(name), Vec::new());
        for mut stored in self.keys.all().await.map_err(unavailable)? {
            let Some(key) =
                stored.details.as_mut().filter(|key| key.id == name || key.developer_uid == name)
            else {
                continue;
            };
            let was_valid = key.revoked.is_none();
            key.revoked.get_or_insert_with(|| to_proto_time(Timestamp::now()));
            let key = revoked.push_mut(key.clone());
            if was_valid {
                self.keys.put(&key.id, &stored).await.map_err(unavailable)?;
            }
        }
        if revoked.is_empty() {
            return Err(Status::not_found(
                "no key has that id or that developer; `tiltyard keys list` shows them",
            ));
        }
        Ok(revoked)
    }
}

fn id_of(key: &str) -> Option<&str> {
    let (id, _) = key.strip_prefix(KEY_PREFIX)?.split_once('_')?;
    (id.len() == KEY_ID_CHARS && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

fn unavailable(error: Unavailable) -> Status {
    Status::unavailable(error.to_string())
}
