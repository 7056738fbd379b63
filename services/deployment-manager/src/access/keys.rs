//! Making keys, and ending them.

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tiltyard_domain::id::Developer;
use tiltyard_host::sign_in;
use tiltyard_wire::{
    admin::{CreateKeyResponse, Key},
    internal::StoredKey,
    to_proto_time,
};
use tonic::Status;

use super::{Access, Caller, unavailable};

const KEY_PREFIX: &str = "ty_";
const KEY_ID_CHARS: usize = 12;
/// The least there is. A key is random, so a slow hash would add nothing.
const BCRYPT_COST: u32 = 4;

impl Access {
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
        let details =
            Key { id: random(), developer_uid: developer.to_string(), admin, ..Key::default() };
        self.issue(details).await?.ok_or_else(|| Status::aborted("that id is taken; try again"))
    }

    /// The code's random part becomes the key's id, so a code gives only one.
    pub(crate) async fn sign_in(&self, code: &str) -> Result<String, Status> {
        let refusal = |why| {
            Status::unauthenticated(format!("that link {why}; `tiltyard console` prints another"))
        };
        let id = sign_in::check(code, &self.token.0, Timestamp::now());
        let id = id.ok_or_else(|| refusal("has expired, or is cut short"))?.to_owned();
        let developer_uid = Developer::admin().to_string();
        let details = Key { id, developer_uid, admin: true, console: true, ..Key::default() };
        Ok(self.issue(details).await?.ok_or_else(|| refusal("has been used"))?.key)
    }

    /// A key that somebody typed in is still theirs to use elsewhere.
    pub(crate) async fn sign_out(&self, caller: &Caller) -> Result<(), Status> {
        let Some(id) = caller.key.as_ref().filter(|_| !caller.is_guest) else { return Ok(()) };
        self.change(id, |key| {
            if key.console {
                revoke(key)
            }
        })
        .await
        .map(drop)
    }

    /// `None` if the id is taken.
    async fn issue(&self, mut details: Key) -> Result<Option<CreateKeyResponse>, Status> {
        details.id.truncate(KEY_ID_CHARS);
        details.created = Some(to_proto_time(Timestamp::now()));
        let key = format!("{KEY_PREFIX}{}_{}", details.id, random());
        let bcrypt =
            bcrypt::hash(&key, BCRYPT_COST).map_err(|error| Status::internal(error.to_string()))?;
        let sha256 = Sha256::digest(&key).to_vec();
        let stored = StoredKey { details: Some(details.clone()), sha256, bcrypt };
        let is_new = self.keys.put_new(&details.id, &stored).await.map_err(unavailable)?;
        Ok(is_new.then_some(CreateKeyResponse { details: Some(details), key }))
    }

    /// Oldest first.
    pub(crate) async fn list(&self) -> Result<Vec<Key>, Status> {
        let all = self.keys.all().await.map_err(unavailable)?;
        let mut keys = Vec::from_iter(all.into_iter().filter_map(|stored| stored.details));
        keys.sort_by_key(|key| key.created.map(|time| (time.seconds, time.nanos)));
        Ok(keys)
    }

    pub(crate) async fn revoke(&self, name: &str) -> Result<Vec<Key>, Status> {
        self.change(name, revoke).await
    }

    /// One that an admin revoked stays so.
    pub(crate) async fn enable(&self, name: &str) -> Result<Vec<Key>, Status> {
        let enable = |key: &mut Key| {
            key.revoked.take_if(|_| key.suspended);
            key.suspended = false;
        };
        let keys = self.change(name, enable).await?;
        if keys.iter().all(|key| key.revoked.is_some()) {
            let refusal = "an admin revoked that, and not a restore; make a new key with `tiltyard keys create`";
            return Err(Status::failed_precondition(refusal));
        }
        Ok(keys)
    }

    /// `name` is a key, its id, or a developer. Returns those keys. Safe to repeat.
    async fn change(&self, name: &str, change: impl Fn(&mut Key)) -> Result<Vec<Key>, Status> {
        let (name, mut named) = (id_of(name).unwrap_or(name), Vec::new());
        for stored in self.keys.all().await.map_err(unavailable)? {
            let key =
                stored.details.clone().filter(|key| key.id == name || key.developer_uid == name);
            let Some(key) = key else { continue };
            let key = named.push_mut(key);
            change(key);
            if stored.details.as_ref() != Some(key) {
                let changed = StoredKey { details: Some(key.clone()), ..stored };
                self.keys.put(&key.id, &changed).await.map_err(unavailable)?;
            }
        }
        if named.is_empty() {
            return Err(Status::not_found(
                "no key has that id or that developer; `tiltyard keys list` shows them",
            ));
        }
        Ok(named)
    }
}

fn revoke(key: &mut Key) {
    key.revoked.get_or_insert_with(|| to_proto_time(Timestamp::now()));
    key.suspended = false;
}

fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub(super) fn id_of(key: &str) -> Option<&str> {
    let (id, _) = key.strip_prefix(KEY_PREFIX)?.split_once('_')?;
    (id.len() == KEY_ID_CHARS && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
