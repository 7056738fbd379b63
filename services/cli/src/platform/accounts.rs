//! The NATS accounts of those who have keys.
//!
//! A developer has an account to themselves, which imports only their own subjects. That also
//! keeps their reply subjects away from the facts and from each other.

use std::{
    collections::BTreeMap, convert::Infallible, fs, io, path::Path, pin::pin, time::Duration,
};

use futures_util::TryStreamExt;
use serde_json::json;
use tiltyard_runtime::{Keys, subjects::*};
use tiltyard_wire::internal::StoredKey;
use tokio::sync::Notify;

use crate::console::note;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// No developer's account can have this name, since theirs start with `KEYS_OF_`.
const ADMINS: &str = "ADMINS";

/// Rewrites `file`, which the server's settings include, and has it reloaded when the keys change.
pub(super) async fn keep_current(keys: &Keys, file: &Path, reload: &Notify) -> Infallible {
    loop {
        let follow = async {
            let mut changes = pin!(keys.follow());
            while let Some(all) = changes.try_next().await? {
                if write(file, &all)? {
                    reload.notify_one();
                }
            }
            anyhow::Ok(())
        };
        // An outage of NATS is reported by its supervisor, and the file stays as it was.
        if let Err(error) = follow.await
            && error.is::<io::Error>()
        {
            note(&format!("warning: cannot write {}: {error}", file.display()));
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Returns whether that changed the file.
pub(super) fn write(file: &Path, keys: &[StoredKey]) -> io::Result<bool> {
    let text = render(keys);
    if fs::read_to_string(file).is_ok_and(|present| present == text) {
        return Ok(false);
    }
    let unfinished = file.with_extension("new");
    fs::write(&unfinished, text)?;
    fs::rename(unfinished, file).map(|()| true)
}

/// NATS reads JSON as its own format.
fn render(keys: &[StoredKey]) -> String {
    let mut accounts = BTreeMap::<Option<&str>, Vec<_>>::new();
    for StoredKey { details, bcrypt, .. } in keys {
        let Some(key) = details.as_ref().filter(|key| key.revoked.is_none()) else { continue };
        let developer = (!key.admin).then_some(key.developer_uid.as_str());
        let permissions = json!({"publish": [format!("{SUBMIT}.{}", developer.unwrap_or("*"))]});
        accounts
            .entry(developer)
            .or_default()
            .push(json!({"user": key.id, "password": bcrypt, "permissions": permissions}));
    }
    let from = |subject: String| json!({"account": "PLATFORM", "subject": subject});
    let lines = accounts.into_iter().map(|(developer, users)| {
        let imports = match developer {
            Some(name) => json!([
                {"service": from(format!("{SUBMIT_BY_KEY}.{name}")), "to": format!("{SUBMIT}.{name}")},
                {"stream": from(format!("{RECEIPT}.{name}"))},
                {"stream": from(format!("{STATUS_OF}.{name}.*")), "to": format!("{STATUS}.*")},
            ]),
            None => json!([
                {"service": from(format!("{SUBMIT}.*"))},
                {"stream": from(format!("{RECEIPT}.>"))},
                {"stream": from(format!("{STATUS}.>"))},
            ]),
        };
        let account = developer.map_or(ADMINS.to_owned(), |name| format!("KEYS_OF_{name}"));
        format!("{account}: {}\n", json!({"users": users, "imports": imports}))
    });
    lines.collect()
}
