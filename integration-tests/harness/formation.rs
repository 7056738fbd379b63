//! Whether three new NATS servers have become one cluster.
//!
//! In a few starts of a hundred, nats-server 2.10 forms one of only two, and never admits the third.
//! Nothing is stored by then, so a test that finds this starts again from empty disks.

use std::{net::SocketAddr, time::Duration};

use serde_json::Value;

use super::{eventually, http};

const FORMING_LIMIT: Duration = Duration::from_secs(20);

/// `monitors` are the servers' monitoring ports. Only the leader lists the others.
pub(crate) async fn has_formed(monitors: &[SocketAddr]) -> bool {
    let leads_two = async |monitor: &SocketAddr| {
        let answer = http().get(format!("http://{monitor}/jsz")).send().await.ok()?;
        let report: Value = answer.json().await.ok()?;
        (report["meta_cluster"]["replicas"].as_array()?.len() == 2).then_some(())
    };
    let formed = eventually("a cluster", async || {
        for monitor in monitors {
            if leads_two(monitor).await.is_some() {
                return Some(());
            }
        }
        None
    });
    tokio::time::timeout(FORMING_LIMIT, formed).await.is_ok()
}

/// So that a cluster which can never form fails its test.
pub(crate) const FORMATIONS_MAX: usize = 4;
