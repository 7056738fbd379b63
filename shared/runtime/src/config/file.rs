//! Reads the configuration file into the variables that its keys stand for.

use std::{collections::BTreeMap, fs, path::Path};

use tiltyard_domain::{spec::Problems, text};
use toml::{Table, Value};

use super::schema;

type Variables = BTreeMap<&'static str, String>;

/// A file that a person wrote: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(text::decode(&fs::read(path)?)?.into_owned())
}

pub(super) fn read(path: &Path) -> anyhow::Result<Variables> {
    let path = std::path::absolute(path)?;
    parse(&read_text(&path)?, path.parent().unwrap_or(&path))
}

/// Reports every problem at once, and repeats no value, since some are secrets.
fn parse(text: &str, folder: &Path) -> anyhow::Result<Variables> {
    let table = text.parse::<Table>().map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
        anyhow::anyhow!("line {line} is not TOML: {}. Write it as key = \"value\"", error.message())
    })?;
    let (mut variables, mut problems) = (Variables::new(), Problems::default());
    for (key, value) in flatten(table) {
        let setting = schema::find(&key.replace('.', "_")).and_then(|(variable, kind)| {
            match variables.insert(variable, kind.read(&value, folder)?) {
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
    use super::*;

    #[test]
    fn each_kind_of_value_becomes_its_variable() {
        let text = r#"
            lease = "3s"
            attempts = 4
            cache_size = "2 GB"
            shard_bytes = 1000
            safety_floor = 0.5
            behind_proxy = true
            public = ["voting", "leaderboard"]
            folder_roots = ["models", "/srv"]
            hf_token = "t"
            [nats]
            url = ["a:1", "b:2"]
        "#;
        let variables = parse(text, "/etc/tiltyard".as_ref()).unwrap();
        let lines = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
        assert_eq!(
            lines.join(" ").replace("TILTYARD_", ""),
            "HF_TOKEN=t ATTEMPTS=4 BEHIND_PROXY=true CACHE_SIZE=2 GB FOLDER_ROOTS=/etc/tiltyard/models:/srv \
             LEASE=3s NATS_URL=a:1,b:2 PUBLIC=voting,leaderboard SAFETY_FLOOR=0.5 SHARD_BYTES=1000"
        );
    }

    #[test]
    fn every_unknown_key_and_wrong_type_is_named_at_once() {
        let text = "leese = '3s'\nlease = 3\nTILTYARD_QUEUE = 1\nbackend = 'k8s'\nnats_user = 'a'\n\
                    [nats]\nuser = 'b'\npasword = 'hunter2'";
        let error = parse(text, "/".as_ref()).unwrap_err().to_string();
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
        let torn = parse("\nadmin_token = hunter2", "/".as_ref()).unwrap_err().to_string();
        assert!(torn.starts_with("line 2") && !(torn + &error).contains("hunter2"));
    }
}
