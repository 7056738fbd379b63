//! Makes a service smaller when the submission that needed the most has left it.
//!
//! The memory budget counts only what the remaining ones need.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    time::Duration,
};

use tiltyard_domain::{
    failure::Failure,
    id::ServiceName,
    submission::{Status, Submission},
};
use tiltyard_log::Roster;

use crate::deployer::Deployer;

pub(crate) async fn run(deployer: &Deployer, interval: Duration) -> Infallible {
    let mut settled = BTreeMap::new();
    loop {
        tokio::time::sleep(interval).await;
        if let Err(error) = round(deployer, &mut settled).await {
            tracing::warn!(%error, "cannot shrink the inference services");
        }
    }
}

/// `settled` has the tokens of KV cache that each service is known not to exceed.
async fn round(
    deployer: &Deployer,
    settled: &mut BTreeMap<ServiceName, u32>,
) -> Result<(), Failure> {
    let largest = deployer.bus.catalog.read(largest_users).await?;
    settled.retain(|service, tokens| {
        largest.get(service).is_some_and(|it| it.pool_tokens() == *tokens)
    });
    for (service, user) in largest {
        if let Entry::Vacant(entry) = settled.entry(service) {
            deployer.launcher.shrink(&deployer.launch(&user).await?).await?;
            entry.insert(user.pool_tokens());
        }
    }
    Ok(())
}

/// Leaves out a service that somebody is joining, who may be enlarging it just now.
fn largest_users(roster: &Roster) -> BTreeMap<ServiceName, Submission> {
    let mut users = Vec::from_iter(roster.live.values().filter(|it| it.pool_tokens() > 0));
    users.sort_by_cached_key(|it| it.pool_tokens());
    let with = |status| users.iter().filter(move |it| it.status == status);
    let mut largest =
        BTreeMap::from_iter(with(Status::Deployed).map(|&it| (it.service(), it.clone())));
    with(Status::Pending).for_each(|it| _ = largest.remove(&it.service()));
    largest
}
