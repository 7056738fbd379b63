//! Version 0.1.0 ran on Debian 12's nats-server 2.9.10, which is now too old.

use std::{fs, process::Stdio};

use async_nats::{
    ConnectOptions, HeaderMap,
    jetstream::{self, Context, stream::Config},
};
use futures_util::TryStreamExt;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    compatibility::{RELEASES, assert_is_whole, restored},
    harness::{
        Platform, Running, assert_in_order, eventually, free_address, patiently, repository, send,
        tool, tool_path,
    },
};

const OLD: &str = "nats-server-2.9";
const ADDED_SINCE: [&str; 3] = ["JUDGES", "TEXTS", "ERASURES"];

/// Has the old server write 0.1.0's streams, with their consumers, in place of the platform's own.
async fn rewrite_with_the_old_server(platform: &mut Platform) {
    let (address, folder) = (free_address(), platform.scratch.path("old"));
    let config = format!(
        "listen: \"{address}\"\njetstream {{store_dir: store, max_file_store: 100GB}}\n\
         accounts {{PLATFORM {{jetstream: enabled, users: [{{user: old, password: old}}]}}}}"
    );
    fs::create_dir(&folder).unwrap();
    fs::write(format!("{folder}/nats.conf"), config).unwrap();
    let mut command = tool(OLD);
    command.args(["--config", "nats.conf"]).current_dir(&folder).stderr(Stdio::null());
    let mut server = Running::start(&mut command);
    let client = eventually("the old server", async || {
        let options = ConnectOptions::with_user_and_password("old".to_owned(), "old".to_owned());
        options.connect(address.to_string()).await.ok()
    });
    let client = client.await;
    assert_eq!(client.server_info().version, "2.9.10");

    let (from, to) = (platform.jetstream().await, jetstream::new(client));
    // The server answers nobody while it loads the restored developers' accounts.
    let names: Vec<String> =
        eventually("the streams", async || from.stream_names().try_collect().await.ok()).await;
    for name in names.iter().filter(|name| !ADDED_SINCE.contains(&name.as_str())) {
        copy_stream(name, &from, &to).await;
    }
    send(Signal::INT, server.pid());
    patiently("the old server to stop", server.child.wait()).await.unwrap();
    platform.stop(Signal::TERM).await;
    fs::remove_dir_all(platform.data("nats/store")).unwrap();
    fs::rename(format!("{folder}/store"), platform.data("nats/store")).unwrap();
}

async fn copy_stream(name: &str, from: &Context, to: &Context) {
    let source = eventually(name, async || from.get_stream(name).await.ok()).await;
    let info = source.cached_info();
    let deny_delete = info.config.deny_delete || name == "FEEDBACK";
    let copy = to.create_stream(Config { deny_delete, ..info.config.clone() }).await.unwrap();
    for sequence in info.state.first_sequence.max(1)..=info.state.last_sequence {
        let message = eventually(name, async || source.get_raw_message(sequence).await.ok()).await;
        let sent = match message.headers == HeaderMap::new() {
            true => to.publish(message.subject, message.payload).await,
            false => {
                to.publish_with_headers(message.subject, message.headers, message.payload).await
            }
        };
        assert_eq!(sent.unwrap().await.unwrap().sequence, sequence);
    }
    let consumers =
        eventually(name, async || source.consumers().try_collect::<Vec<_>>().await.ok());
    for consumer in consumers.await {
        if consumer.config.durable_name.is_some() {
            copy.create_consumer(consumer.config).await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_old_server_is_refused_and_what_it_wrote_opens_whole() {
    let version = repository(&format!("{RELEASES}/0.1.0"));
    let mut platform = restored(&version).await;
    rewrite_with_the_old_server(&mut platform).await;

    let on_the_old = platform.clone().with(&[("TILTYARD_NATS_SERVER", &tool_path(OLD))]);
    assert!(on_the_old.error(&["up", "--port", "0"]).await.contains("2.10 or later"));
    platform.start_again(&[]).await;
    assert_is_whole(&platform, &version).await;

    // That version made its stream of feedback so that nothing can be deleted from it.
    let erase = ["arena", "erase", "--voter", "ada"];
    assert_in_order(&platform.error(&erase).await, &["version 0.1.0", "backup", "restore"]);
    platform.rebuild_from_a_backup().await;
    assert_eq!(platform.json(&erase).await, json!({"battles": 0, "feedback": 1}));
}
