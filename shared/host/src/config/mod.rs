//! The one configuration file that every program reads.
//!
//! Each key stands for an environment variable, and gives it a value only if it has none. So a
//! flag wins over a variable, a variable wins over the file, and child processes inherit all three.

mod file;
mod schema;

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command},
};

use anyhow::Context;
use clap::{Arg, Parser, ValueHint};

pub use self::{file::read_text, schema::Schema};

const VARIABLE: &str = "TILTYARD_CONFIG";
const FLAG: &str = "--config";
/// As clap's own for a wrong command line.
const USAGE_ERROR: i32 = 2;

/// Gives the settings of all programs, since they share the file. It is called only if there is one.
pub type AllSettings = fn() -> Schema;

/// As [`Parser::parse`], with the configuration file applied.
pub fn parse<A: Parser>(all: AllSettings) -> A {
    A::from_arg_matches(&matches(A::command(), all)).unwrap_or_else(|error| error.exit())
}

/// As [`clap::Command::get_matches`], with the configuration file applied.
pub fn matches(command: clap::Command, all: AllSettings) -> clap::ArgMatches {
    let (named, arguments) = take_flag(env::args_os().skip(1));
    let path = named.or_else(|| env::var_os(VARIABLE).filter(|it| !it.is_empty()).map(Into::into));
    if let Some(path) = path {
        let Err(error) = start_again_with(&path, &all(), arguments);
        eprintln!("error: {error:#}");
        process::exit(USAGE_ERROR);
    }
    with_flag(command).get_matches()
}

/// Only so that help and completions know it: [`matches`] has taken it out by then.
pub fn with_flag(command: clap::Command) -> clap::Command {
    let flag = Arg::new("config").long("config").env(VARIABLE).hide_env_values(true).global(true);
    let flag = flag
        .value_parser(clap::value_parser!(OsString))
        .value_name("FILE")
        .value_hint(ValueHint::FilePath);
    command.arg(flag.help("A TOML file of settings; variables and flags override it"))
}

/// A process cannot safely change its own environment, so it replaces itself with one that has it.
fn start_again_with(
    path: &Path,
    schema: &Schema,
    arguments: Vec<OsString>,
) -> anyhow::Result<std::convert::Infallible> {
    let settings =
        file::read(path, schema).with_context(|| format!("cannot use {}", path.display()))?;
    let mut command = Command::new(env::current_exe()?);
    command.arg0(env::args_os().next().unwrap_or_default()).args(arguments).env_remove(VARIABLE);
    command.envs(settings.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    Err(command.exec()).context("cannot start again with the configuration")
}

/// The file that `--config` names, and all the other arguments.
fn take_flag(arguments: impl Iterator<Item = OsString>) -> (Option<PathBuf>, Vec<OsString>) {
    let (mut arguments, mut path, mut others) = (arguments.peekable(), None, Vec::new());
    while let Some(argument) = arguments.next_if(|argument| argument != "--") {
        match argument.as_bytes().strip_prefix(FLAG.as_bytes()) {
            Some([]) if arguments.peek().is_some() => path = arguments.next(),
            Some([b'=', value @ ..]) => path = Some(OsStr::from_bytes(value).to_owned()),
            _ => others.push(argument),
        }
    }
    others.extend(arguments);
    (path.map(Into::into), others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_is_found_in_either_form_and_not_among_another_programs_arguments() {
        for (line, path, rest) in [
            ("up --config a.toml --port 1", Some("a.toml"), "up --port 1"),
            ("--config=a.toml up", Some("a.toml"), "up"),
            ("tether 1 nats -- --config nats.conf", None, "tether 1 nats -- --config nats.conf"),
            ("up --configure --config", None, "up --configure --config"),
        ] {
            let (found, others) = take_flag(line.split(' ').map(Into::into));
            assert_eq!((found, others.join(" ".as_ref())), (path.map(Into::into), rest.into()));
        }
    }
}
