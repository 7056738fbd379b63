//! The Compose file, as Compose itself reads it. There is no Docker here, so each container's
//! command runs as a process, with its ports and paths rewritten.

use std::{env, fs, path::Path, process::Stdio};

use serde_json::Value;
use tokio::process::Child;

use super::{kubernetes::rewrite, succeed, tool};
use crate::harness::{
    Cli, Scratch, eventually, fixture, free_address, http, judges, program, repository, tool_path,
};

const SECRET: &str = "0123456789abcdef";

#[tokio::test]
#[ignore = "make interop"]
async fn the_commands_of_the_compose_file_make_a_working_platform() {
    let mut compose = tool("docker-compose");
    compose.args([
        "--file",
        &repository("deploy/compose.yaml"),
        "config",
        "--format=json",
        "--no-env-resolution",
    ]);
    compose.envs(
        ["TILTYARD_TOKEN", "NATS_SERVICES_PASSWORD", "NATS_OPERATOR_PASSWORD"]
            .map(|name| (name, SECRET)),
    );
    let project: Value = succeed(&mut compose).await.parse().unwrap();

    // The script has these paths without quotes.
    let (scratch, [nats, grpc, web]) =
        (tempfile::tempdir().unwrap(), [(); 3].map(|()| free_address()));
    let (root, programs) = (scratch.path().to_str().unwrap(), Scratch::new());
    std::os::unix::fs::symlink(tool_path("nats-server-newest"), programs.path("nats-server"))
        .unwrap();
    let table = [
        ("0.0.0.0", "127.0.0.1".to_owned()),
        ("4222", nats.port().to_string()),
        ("9000", grpc.port().to_string()),
        ("8080", web.port().to_string()),
        ("/var/lib/tiltyard", format!("{root}/data")),
        ("/etc/nats", root.to_owned()),
    ];
    let table = table.map(|(old, new)| (old.to_owned(), new));
    let local = |text: &Value| rewrite(text.as_str().unwrap(), &table);
    let start = async |service: &Value| -> Child {
        for volume in
            service["volumes"].as_array().unwrap().iter().filter(|it| it["type"] == "bind")
        {
            fs::copy(volume["source"].as_str().unwrap(), local(&volume["target"])).unwrap();
        }
        let words = Vec::from_iter(service["command"].as_array().unwrap().iter().map(local));
        let mut command = program(if words[0] == "sh" { "/bin/sh" } else { &words[0] });
        let variables = service["environment"].as_object().unwrap().iter();
        command.args(&words[1..]).envs(variables.map(|(name, value)| (name, local(value))));
        command.env("PATH", format!("{}:{}", programs.path(""), env::var("PATH").unwrap()));
        command.env("TILTYARD_DATA_DIR", Path::new(root).join("data")).envs(judges::small().await);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let sign_in = async |user: &str, password: &str| {
        let options =
            || async_nats::ConnectOptions::with_user_and_password(user.into(), password.into());
        eventually(user, async || options().connect(nats.to_string()).await.ok()).await;
    };

    let mut containers = vec![start(&project["services"]["nats"]).await];
    sign_in("operator", &format!("ty{SECRET}")).await;
    for (_, service) in
        project["services"].as_object().unwrap().iter().filter(|(name, _)| *name != "nats")
    {
        containers.push(start(service).await);
    }
    let health = format!("http://{web}/healthz");
    eventually(&health, async || http().get(&health).send().await.ok()?.error_for_status().ok())
        .await;

    let cli =
        Cli::default().with(&[("TILTYARD_SERVER", &grpc.to_string()), ("TILTYARD_TOKEN", SECRET)]);
    let id = cli.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let created = cli.json(&["keys", "create", "ada"]).await;
    sign_in(created["id"].as_str().unwrap(), created["key"].as_str().unwrap()).await;
    cli.json(&["teardown", &id, "--wait"]).await;
    assert!(containers.iter_mut().all(|container| container.try_wait().unwrap().is_none()));
}
