//! The crates depend on each other as the code map in `docs/architecture.md` says.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::Value;
use tokio::process::Command;

use crate::harness::{SERVICES, repository, succeed};

fn names(cell: &str) -> BTreeSet<String> {
    cell.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

async fn packages() -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(repository(""));
    let mut metadata: Value = succeed(&mut cargo).await.parse().unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

#[tokio::test]
async fn each_crate_uses_and_owns_just_what_the_code_map_says() {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let rows = page
        .lines()
        .map(|line| Vec::from_iter(line.split('|').map(|cell| cell.trim_matches([' ', '`']))));
    let mapped = BTreeMap::from_iter(rows.filter_map(|row| match row[..] {
        [_, path, _, uses, owns, _]
            if path.starts_with("shared/") || path.starts_with("services/") =>
        {
            Some((path.to_owned(), (names(uses), names(owns))))
        }
        _ => None,
    }));
    let owned = BTreeSet::from_iter(mapped.values().flat_map(|(_, owns)| owns.clone()));

    let mut found = BTreeMap::new();
    for package in packages().await.iter().filter(|package| package["name"] != "tiltyard") {
        let path =
            package["manifest_path"].as_str().unwrap().strip_prefix(&repository("")).unwrap();
        let built_with =
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        let all = Vec::from_iter(built_with.map(|it| it["name"].as_str().unwrap().to_owned()));
        let uses = BTreeSet::from_iter(
            all.iter().filter_map(|name| Some(name.strip_prefix("tiltyard-")?.to_owned())),
        );
        assert!(
            uses.iter().all(|name| mapped.contains_key(&format!("shared/{name}"))),
            "{path} uses a service"
        );
        let owns = all.into_iter().filter(|name| owned.contains(name)).collect();
        found.insert(path.trim_end_matches("/Cargo.toml").to_owned(), (uses, owns));
    }
    assert_eq!(found, mapped);
}

#[tokio::test]
async fn the_root_package_alone_has_programs_so_one_install_gets_all_nine() {
    let mut found = BTreeSet::new();
    for package in packages().await {
        for program in
            package["targets"].as_array().unwrap().iter().filter(|it| it["kind"][0] == "bin")
        {
            assert_eq!(package["name"], "tiltyard");
            found.insert(program["name"].as_str().unwrap().to_owned());
        }
    }
    let services = SERVICES.into_iter().chain(["predictor"]).map(|name| format!("tiltyard-{name}"));
    assert_eq!(found, services.chain(["tiltyard".to_owned()]).collect());
}
