//! Runs the commands and examples of the README and the docs, as `docs/testing.md` describes.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use reqwest::Method;
use serde_json::Value;
use tokio::process::Command;

use super::kubernetes::ApiServer;
use crate::harness::{
    Cli, Platform, Scratch, assert_in_order, free_address, patiently, repository, tool_path,
};

struct Block {
    /// The comment on the line before it, if there is one.
    note: String,
    language: String,
    text: String,
}

fn blocks() -> Vec<Block> {
    let mut pages = Vec::from_iter(
        fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path()),
    );
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    pages.sort();
    pages.insert(0, repository("README.md").into());
    let mut blocks = Vec::new();
    for page in pages.iter().map(|page| fs::read_to_string(page).unwrap()) {
        for pair in Vec::from_iter(page.split("\n```")).chunks_exact(2) {
            let note = pair[0]
                .lines()
                .last()
                .and_then(|line| line.strip_prefix("<!-- ")?.strip_suffix(" -->"));
            let (language, text) = pair[1].split_once('\n').unwrap();
            blocks.push(Block {
                note: note.unwrap_or_default().into(),
                language: language.into(),
                text: text.into(),
            });
        }
    }
    blocks
}

fn script(note: &str) -> String {
    let commands = blocks().into_iter().filter(|block| block.note == note).map(
        |Block { language, text, .. }| {
            let python = if text.contains("chai_guanaco") {
                tool_path("../chaiverse/bin/python")
            } else {
                "python".into()
            };
            match language.as_str() {
                "sh" => text + "\n",
                "python" => format!("'{python}' - <<'END'\n{text}\nEND\n"),
                "text" => String::new(),
                _ => panic!("nothing runs this block:\n{text}"),
            }
        },
    );
    commands.collect()
}

/// In a folder that looks like a checkout. Returns standard output.
async fn run(mut shell: Command, scratch: &Scratch, script: &str) -> String {
    for folder in ["deploy", "examples", "proto"] {
        symlink(repository(folder), scratch.path(folder)).unwrap();
    }
    let programs = Path::new(env!("CARGO_BIN_EXE_tiltyard")).parent().unwrap().display();
    shell.env("PATH", format!("{programs}:{}:{}", tool_path(""), env::var("PATH").unwrap()));
    // What it starts in the background must not outlive a failure.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}");
    shell.args(["-euxo", "pipefail", "-c", &script]).current_dir(scratch.path(""));
    let output = patiently("the docs' commands", shell.output()).await.unwrap();
    // The trace is long, and only its end shows the command that failed.
    let trace = String::from_utf8_lossy(&output.stderr);
    let end = Vec::from_iter(trace.lines().skip(trace.lines().count().saturating_sub(40)));
    assert!(output.status.success(), "{}", end.join("\n"));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "make interop"]
async fn every_command_and_example_of_the_docs_works() {
    let scratch = Scratch::new();
    for Block { note, text, .. } in blocks() {
        match note.strip_prefix("saved as ") {
            Some(file) => fs::write(scratch.path(file), text).unwrap(),
            None => assert!(
                ["", "run last", "run on kubernetes"].contains(&&*note)
                    || note.starts_with("not run: "),
                "{note}"
            ),
        }
    }
    let [config, conversations, overlay] =
        ["tiltyard.toml", "conversations.toml", "overlay.yaml"].map(|file| scratch.path(file));
    let files = [
        ("TILTYARD_CONFIG", &*config),
        ("TILTYARD_CONVERSATIONS", &conversations),
        ("TILTYARD_OVERLAY", &overlay),
    ];
    let platform = Platform::start(&files).await;

    let port = free_address().port();
    let script = (script("") + &script("run last"))
        .replace("--port 8000", &format!("--port {port}"))
        .replace("127.0.0.1:8000", &format!("127.0.0.1:{port}"))
        .replace("http://127.0.0.1:8080", &platform.connection("http"));
    let said = run(platform.program("/bin/bash"), &scratch, &script).await;

    let (completion, overlaid) = (r#""object":"chat.completion""#, "--queue=64");
    assert_in_order(
        &said,
        &[
            "60 model-labelled votes",
            completion,
            "Counted",
            "A visitor!",
            overlaid,
            "Restored",
            "model_output",
        ],
    );
    let records = platform.json(&["list"]).await;
    assert_eq!(
        Vec::from_iter(records.as_array().unwrap().iter().map(|record| &record["status"])),
        ["torndown"; 4]
    );
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_guide_to_kubernetes_makes_every_secret_that_a_pod_needs() {
    let (api, scratch) = (ApiServer::start().await, Scratch::new());
    let keys = ["WRITER_ID", "WRITER_SECRET", "READER_ID", "READER_SECRET"].map(|name| (name, "k"));
    let cli = Cli::default()
        .with(&keys)
        .with(&[("KUBECONFIG", &api.admins_kubeconfig()), ("HOME", &scratch.path(""))]);
    run(cli.program("/bin/bash"), &scratch, &script("run on kubernetes")).await;

    let get = async |path: &str| api.call(Method::GET, path, Value::Null).await.unwrap();
    let secret = get("api/v1/namespaces/tiltyard/secrets/tiltyard").await;
    let mut needed = 0;
    for kind in ["deployments", "statefulsets"] {
        let workloads = get(&format!("apis/apps/v1/namespaces/tiltyard/{kind}")).await;
        let each = |value: &Value, pointer| {
            value.pointer(pointer).and_then(Value::as_array).cloned().unwrap()
        };
        let containers = each(&workloads, "/items")
            .into_iter()
            .flat_map(|it| each(&it, "/spec/template/spec/containers"));
        for variable in containers.flat_map(|container| each(&container, "/env")) {
            let reference = &variable["valueFrom"]["secretKeyRef"];
            if let Some(key) = reference["key"].as_str().filter(|_| reference["optional"] != true) {
                assert!(secret["data"][key].is_string(), "{key}");
                needed += 1;
            }
        }
    }
    assert!(needed > 0);
}
