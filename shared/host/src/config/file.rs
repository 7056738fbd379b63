//! Reads the configuration file into the variables that its keys stand for.

use std::{collections::BTreeMap, fs, path::Path};

use tiltyard_domain::spec::Problems;
use tiltyard_formats::text;
use toml::{Table, Value};

use super::schema::Schema;

type Variables = BTreeMap<String, String>;

/// A file that a person wrote: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(text::decode(&fs::read(path)?)?.into_owned())
}

pub(super) fn read(path: &Path, schema: &Schema) -> anyhow::Result<Variables> {
    let path = std::path::absolute(path)?;
    parse(&read_text(&path)?, path.parent().unwrap_or(&path), schema)
}

/// Reports every problem at once, and repeats no value, since some are secrets.
fn parse(text: &str, folder: &Path, schema: &Schema) -> anyhow::Result<Variables> {
    let table = text.parse::<Table>().map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
        anyhow::anyhow!("line {line} is not TOML: {}. Write it as key = \"value\"", error.message())
    })?;
    let (mut variables, mut problems) = (Variables::new(), Problems::default());
    for (key, value) in flatten(table) {
        let setting = schema.find(&key.replace('.', "_")).and_then(|(variable, kind)| {
            match variables.insert(variable.clone(), kind.read(&value, folder)?) {
                Some(_) => Err("is set twice; leave one out".to_owned()),
                None => Ok(()),
            }
        });
        problems.note(&key, setting);
    }
    if problems.is_empty() { Ok(variables) } else { Err(problems.into()) }
}

/// `url` under `[nats]` is `nats.url`, which is another way to write `nats_url`.
fn flatten(table: Table) -> Vec<(String, Value)> {
    let entries = table.into_iter().flat_map(|(key, value)| match value {
        Value::Table(inner) => flatten(inner)
            .into_iter()
            .map(|(rest, value)| (format!("{key}.{rest}"), value))
            .collect(),
        value => vec![(key, value)],
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use clap::{Arg, Command, value_parser};

    use super::*;
    use crate::settings::positive_duration;

    fn schema() -> Schema {
        let flag = |variable: &'static str| Arg::new(variable).env(variable);
        let service = Command::new("work").args([
            flag("TILTYARD_LEASE").value_parser(positive_duration),
            flag("TILTYARD_ATTEMPTS").value_parser(value_parser!(u32)),
            flag("TILTYARD_QUEUE").value_parser(value_parser!(usize)),
            flag("TILTYARD_SHARD_BYTES").value_parser(value_parser!(usize)),
            flag("TILTYARD_STORAGE_BUDGET").value_name("SIZE"),
            flag("TILTYARD_SAFETY_FLOOR").value_parser(value_parser!(f64)),
            flag("TILTYARD_BEHIND_PROXY").value_parser(value_parser!(bool)),
            flag("TILTYARD_BACKEND").value_parser(["local", "kserve"]),
            flag("TILTYARD_PUBLIC").value_delimiter(','),
            flag("TILTYARD_FOLDER_ROOTS").value_delimiter(':').value_parser(value_parser!(PathBuf)),
            flag("TILTYARD_NATS_URL").value_name("URL,..."),
        ]);
        let texts =
            ["HF_TOKEN", "TILTYARD_NATS_URL", "TILTYARD_NATS_USER", "TILTYARD_NATS_PASSWORD"];
        Schema::of(&[Command::new("program").args(texts.map(flag)).subcommand(service)])
    }

    #[test]
    fn each_kind_of_value_becomes_its_variable() {
        let text = r#"
            lease = "3s"
            attempts = 4
            storage_budget = "2 GB"
            shard_bytes = 1000
            safety_floor = 0.5
            behind_proxy = true
            public = ["voting", "leaderboard"]
            folder_roots = ["models", "/srv"]
            hf_token = "t"
            [nats]
            url = ["a:1", "b:2"]
        "#;
        let variables = parse(text, "/etc/tiltyard".as_ref(), &schema()).unwrap();
        let lines = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
        assert_eq!(
            lines.join(" ").replace("TILTYARD_", ""),
            "HF_TOKEN=t ATTEMPTS=4 BEHIND_PROXY=true FOLDER_ROOTS=/etc/tiltyard/models:/srv \
             LEASE=3s NATS_URL=a:1,b:2 PUBLIC=voting,leaderboard SAFETY_FLOOR=0.5 SHARD_BYTES=1000 STORAGE_BUDGET=2 GB"
        );
    }

    #[test]
    fn every_unknown_key_and_wrong_type_is_named_at_once() {
        let text = "leese = '3s'\nlease = 3\nTILTYARD_QUEUE = 1\nbackend = 'k8s'\nnats_user = 'a'\n\
                    [nats]\nuser = 'b'\npasword = 'hunter2'";
        let error = parse(text, "/".as_ref(), &schema()).unwrap_err().to_string();
        for expected in [
            "leese: is not a setting; did you mean lease?",
            "lease: use a time",
            "TILTYARD_QUEUE: is not a setting; did you mean queue?",
            "backend: use one of local, kserve",
            "is set twice",
            "nats.pasword: is not a setting; did you mean nats_password?",
        ] {
            assert!(error.contains(expected), "{error}");
        }
        let torn =
            parse("\nadmin_token = hunter2", "/".as_ref(), &schema()).unwrap_err().to_string();
        assert!(torn.starts_with("line 2") && !(torn + &error).contains("hunter2"));
    }
}
