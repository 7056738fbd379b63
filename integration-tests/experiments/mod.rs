//! `compare` and what follows it. The contenders here are mocks or noise; `interop::experiments`
//! has real ones.

mod access;
mod chats;
mod resuming;
pub(crate) mod server;
mod sharing;
mod shipping;
mod verdicts;

use std::fs;

use serde_json::{Value, json};

use self::server::MARK;
use crate::harness::{Cli, Scratch};

fn rows(count: usize) -> Vec<Value> {
    let row =
        |number| json!({"conversations": [{"from": "human", "value": format!("{MARK} {number}")}]});
    (0..count).map(row).collect()
}

/// In ShareGPT's form. Returns the file.
fn write_chats(scratch: &Scratch, count: usize) -> String {
    fs::write(scratch.path("chats.json"), json!(rows(count)).to_string()).unwrap();
    scratch.path("chats.json")
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_else(|| panic!("there is no {field} in {value}"))
}

/// That field of each contender, the leader's first.
fn column(experiment: &Value, field: &str) -> Value {
    experiment["contenders"].as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

/// Of every submission, oldest first.
async fn statuses(cli: &Cli) -> Value {
    cli.json(&["list"]).await.as_array().unwrap().iter().map(|it| it["status"].clone()).collect()
}
