//! The NATS accounts of those who have keys.
//!
//! A developer has an account to themselves, which imports only their own subjects. That also
//! keeps their reply subjects away from the facts and from each other.

use std::{
    collections::BTreeMap, convert::Infallible, fs, io, path::PathBuf, pin::pin, time::Duration,
};

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tiltyard_host::net::Trust;
use tiltyard_log::{Bus, Keys, settings::NatsSettings, subjects::*};
use tiltyard_wire::internal::StoredKey;
use tokio::time::sleep;

use crate::output::note;

const PROBE_DELAY: Duration = Duration::from_millis(50);
const PROBES_MAX: usize = 200;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// No developer's account can have this name, since theirs start with `KEYS_OF_`.
const ADMINS: &str = "ADMINS";

pub(crate) struct Accounts {
    /// The server's settings include it.
    pub(crate) file: PathBuf,
    /// Has the server read its settings again.
    pub(crate) reload: Box<dyn Fn() -> io::Result<()>>,
    pub(crate) nats_url: String,
    pub(crate) trust: Trust,
}

impl Accounts {
    pub(crate) async fn keep_current(&self, keys: &Keys) -> Infallible {
        let (mut loaded, mut is_first) = (self.in_the_file(), true);
        loop {
            let follow = async {
                let mut changes = pin!(keys.follow());
                while let Some(all) = changes.try_next().await? {
                    let wanted = accounts_of(&all);
                    // The file may have been written, and the server not told.
                    if wanted != loaded || (is_first && !wanted.is_empty()) {
                        self.introduce(&wanted, &loaded).await?;
                        self.load(&wanted)?;
                        (loaded, is_first) = (wanted, false);
                    }
                }
                anyhow::Ok(())
            };
            // An outage of NATS is reported by its supervisor, and the file stays as it was.
            if let Err(error) = follow.await
                && error.is::<io::Error>()
            {
                note(&format!(
                    "warning: cannot update the keys in {}: {error}",
                    self.file.display()
                ));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// nats-server serves a new account's imports only from the reload after the one that made
    /// it. So new accounts are loaded first with no users, and a probe shows when that has happened.
    async fn introduce(
        &self,
        wanted: &BTreeMap<String, Value>,
        loaded: &BTreeMap<String, Value>,
    ) -> io::Result<()> {
        let mut interim = wanted.clone();
        for (_, account) in interim.iter_mut().filter(|(name, _)| !loaded.contains_key(*name)) {
            account["users"] = json!([]);
        }
        if interim == *wanted {
            return Ok(());
        }
        let secret = uuid::Uuid::new_v4().simple().to_string();
        let probe = NatsSettings::new(&self.nats_url, "probe", &secret);
        interim.insert(
            "PROBE".to_owned(),
            json!({"users": [{"user": probe.nats_user, "password": probe.nats_password}]}),
        );
        self.load(&interim)?;
        for _ in 0..PROBES_MAX {
            sleep(PROBE_DELAY).await;
            if Bus::admits(&probe, &self.trust).await {
                return Ok(());
            }
        }
        Err(io::Error::other("nats-server did not load it; see its log"))
    }

    /// After a restart of this program, the server still has those, and their users stay connected.
    fn in_the_file(&self) -> BTreeMap<String, Value> {
        let text = fs::read_to_string(&self.file).unwrap_or_default();
        let accounts = text.lines().filter_map(|line| line.split_once(": "));
        accounts
            .filter_map(|(name, account)| Some((name.to_owned(), account.parse().ok()?)))
            .collect()
    }

    /// NATS reads JSON as its own format.
    fn load(&self, accounts: &BTreeMap<String, Value>) -> io::Result<()> {
        let text: String =
            accounts.iter().map(|(name, account)| format!("{name}: {account}\n")).collect();
        let unfinished = self.file.with_extension("new");
        fs::write(&unfinished, text)?;
        fs::rename(unfinished, &self.file).and_then(|()| (self.reload)())
    }
}

fn accounts_of(keys: &[StoredKey]) -> BTreeMap<String, Value> {
    let mut accounts = BTreeMap::<Option<&str>, Vec<_>>::new();
    for StoredKey { details, bcrypt, .. } in keys {
        let Some(key) = details.as_ref().filter(|key| key.revoked.is_none() && !key.console) else {
            continue;
        };
        let developer = (!key.admin).then_some(key.developer_uid.as_str());
        let mut subjects = vec![format!("{SUBMIT}.{}", developer.unwrap_or("*"))];
        subjects.extend(key.admin.then(|| format!("{VOTE}.*")));
        let permissions = json!({"publish": subjects});
        accounts
            .entry(developer)
            .or_default()
            .push(json!({"user": key.id, "password": bcrypt, "permissions": permissions}));
    }
    let from = |subject: String| json!({"account": "PLATFORM", "subject": subject});
    let accounts = accounts.into_iter().map(|(developer, users)| {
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
                {"service": from(format!("{VOTE}.*"))},
                {"stream": from(format!("{VOTE_RECEIPT}.>"))},
            ]),
        };
        let account = developer.map_or(ADMINS.to_owned(), |name| format!("KEYS_OF_{name}"));
        (account, json!({"users": users, "imports": imports})) });
    accounts.collect()
}
