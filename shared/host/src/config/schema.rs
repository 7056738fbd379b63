//! Every setting of every program, with its type, as the programs' flags declare them.

use std::{
    any::TypeId,
    collections::BTreeMap,
    env,
    ffi::OsStr,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Arg, Command};
use tiltyard_domain::spec::nearest;
use toml::Value;

use crate::{process::TETHERED, settings::bytes, telemetry};

const PREFIX: &str = "TILTYARD_";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Text,
    OneOf(Vec<String>),
    Words,
    /// A relative one starts from the file's folder.
    Path,
    Paths,
    Address,
    Count,
    Share,
    Size,
    Time,
    Switch,
}

/// The variables that the configuration file can set.
#[derive(Debug)]
pub struct Schema(BTreeMap<String, Kind>);

impl Schema {
    /// Each flag that has a variable, of these programs and their subcommands.
    pub fn of(programs: &[Command]) -> Self {
        let mut schema = Self(BTreeMap::new());
        telemetry::variables().iter().for_each(|flag| schema.add(flag));
        let mut unread = Vec::from_iter(programs);
        while let Some(command) = unread.pop() {
            unread.extend(command.get_subcommands());
            command.get_arguments().for_each(|flag| schema.add(flag));
        }
        schema
    }

    fn add(&mut self, flag: &Arg) {
        let Some(variable) = flag.get_env().and_then(OsStr::to_str) else { return };
        // Where several programs have a variable, some only pass its text on.
        let kind = self.0.entry(variable.to_owned()).or_insert(Kind::Text);
        if *kind == Kind::Text {
            *kind = Kind::of(flag);
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Each variable that is set and looks like a slip for one of ours, with the one that it resembles.
    pub fn misspelt_variables(&self) -> Vec<(String, &str)> {
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let unknown = names.filter(|name| name.starts_with(PREFIX) && name != TETHERED);
        let unknown = unknown.filter(|name| !self.0.contains_key(name));
        unknown.filter_map(|name| self.resembling(&name).map(|meant| (name, meant))).collect()
    }

    /// The variable that a key stands for.
    pub(super) fn find(&self, key: &str) -> Result<(&String, &Kind), String> {
        let setting = self.0.iter().find(|(variable, _)| key_of(variable) == key);
        setting.ok_or_else(|| match self.resembling(key) {
            Some(variable) => format!("is not a setting; did you mean {}?", key_of(variable)),
            None => "is not a setting; docs/configuration.md says which there are".to_owned(),
        })
    }

    fn resembling(&self, name: &str) -> Option<&str> {
        let keys = Vec::from_iter(self.variables().map(key_of));
        let key = nearest(&key_of(name), keys.iter().map(String::as_str))?;
        self.variables().find(|variable| key_of(variable) == key)
    }
}

fn key_of(variable: &str) -> String {
    variable.trim_start_matches(PREFIX).to_lowercase()
}

impl Kind {
    fn of(flag: &Arg) -> Self {
        let is = |id: TypeId| flag.get_value_parser().type_id() == id;
        let shown = flag.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
        let counts = [
            TypeId::of::<u8>(),
            TypeId::of::<u16>(),
            TypeId::of::<i32>(),
            TypeId::of::<u32>(),
            TypeId::of::<u64>(),
            TypeId::of::<usize>(),
            TypeId::of::<NonZeroU32>(),
            TypeId::of::<NonZeroU64>(),
            TypeId::of::<NonZeroUsize>(),
        ];
        let choices = flag.get_possible_values();
        match flag.get_value_delimiter() {
            Some(':') => Self::Paths,
            Some(_) => Self::Words,
            None if shown.ends_with(",...") => Self::Words,
            None if shown == "SIZE" => Self::Size,
            None if is(TypeId::of::<bool>()) => Self::Switch,
            None if is(TypeId::of::<PathBuf>()) => Self::Path,
            None if is(TypeId::of::<SocketAddr>()) => Self::Address,
            None if is(TypeId::of::<Duration>()) => Self::Time,
            None if is(TypeId::of::<f64>()) => Self::Share,
            None if counts.into_iter().any(is) => Self::Count,
            None if choices.is_empty() => Self::Text,
            None => Self::OneOf(choices.iter().map(|it| it.get_name().to_owned()).collect()),
        }
    }

    /// The value as its variable would have it.
    pub(super) fn read(&self, value: &Value, folder: &Path) -> Result<String, String> {
        let text = || value.as_str().map(str::to_owned);
        let count = || value.as_integer().filter(|count| *count >= 0).map(|it| it.to_string());
        let path = |text: String| folder.join(text).display().to_string();
        let list = || match value {
            Value::Array(items) => items.iter().map(|it| it.as_str().map(str::to_owned)).collect(),
            _ => text().map(|one| vec![one]),
        };
        let list = || list().filter(|items: &Vec<String>| !items.is_empty());
        let read = match self {
            Self::Text => text(),
            Self::OneOf(choices) => text().filter(|text| choices.contains(text)),
            Self::Words => list().map(|words| words.join(",")),
            Self::Path => text().map(path),
            Self::Paths => list().map(|all| Vec::from_iter(all.into_iter().map(path)).join(":")),
            Self::Address => text().filter(|text| text.parse::<SocketAddr>().is_ok()),
            Self::Count => count(),
            Self::Share => (value.as_float().or(value.as_integer().map(|whole| whole as f64)))
                .filter(|share| (0.0..=1.0).contains(share))
                .map(|share| share.to_string()),
            Self::Size => count().or_else(|| text().filter(|text| bytes(text).is_ok())),
            Self::Time => text().filter(|text| humantime::parse_duration(text).is_ok()),
            Self::Switch => value.as_bool().map(|on| on.to_string()),
        };
        read.ok_or_else(|| format!("use {}", self.described()))
    }

    fn described(&self) -> String {
        let words = match self {
            Self::OneOf(choices) => return format!("one of {}", choices.join(", ")),
            Self::Text | Self::Path => "text in quotes",
            Self::Words | Self::Paths => r#"a list such as ["a", "b"], or leave it out"#,
            Self::Address => r#"an address and a port, such as "0.0.0.0:8080""#,
            Self::Count => "a whole number, without quotes",
            Self::Share => "a number from 0 to 1, without quotes",
            Self::Size => r#"a size such as "500MB" or "20GB""#,
            Self::Time => r#"a time such as "30s" or "2h""#,
            Self::Switch => "true or false, without quotes",
        };
        words.to_owned()
    }
}
