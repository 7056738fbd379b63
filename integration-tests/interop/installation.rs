//! The tarball, as a stranger has it: outside the checkout, without root, in an empty home.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};
use tokio::process::Command;

use super::succeed;
use crate::harness::{Scratch, files_under, repository};

const NOBODY: u32 = 65534;

/// With nothing of this user's but the way to the Hub.
fn as_a_stranger(scratch: &Scratch, program: &str) -> Command {
    let mut command = Command::new(program);
    let is_network = |name: &str| {
        name.starts_with("SSL_") || name == "HF_ENDPOINT" || name.to_lowercase().ends_with("_proxy")
    };
    command.env_clear().envs(env::vars().filter(|(name, _)| is_network(name)));
    command.env("PATH", format!("{}:/usr/bin:/bin", scratch.path("tiltyard/bin")));
    command.env("HOME", scratch.path("home")).env("TMPDIR", scratch.path("tmp"));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(scratch.path("home")).kill_on_drop(true);
    command
}

#[tokio::test]
#[ignore = "make interop"]
async fn from_the_tarball_the_demo_finds_the_best_temperature_for_smollm2() {
    let scratch = Scratch::new();
    for folder in ["", "home", "tmp"].map(|name| scratch.path(name)) {
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    }
    // What `make dist` does, with the tests' programs and without compressing.
    let (programs, archive) =
        (Path::new(env!("CARGO_BIN_EXE_tiltyard")).parent().unwrap(), scratch.path("tiltyard.tar"));
    succeed(Command::new(repository("tools/pack")).arg(programs).arg(&archive)).await;
    succeed(as_a_stranger(&scratch, "tar").args(["-xf", &archive, "-C", &scratch.path("")])).await;

    let programs = files_under(scratch.path("tiltyard/bin"));
    assert_eq!(programs.len(), 9);
    for program in programs {
        let version = succeed(as_a_stranger(&scratch, &program).arg("--version")).await;
        assert_eq!(version.trim(), format!("{program} {}", env!("CARGO_PKG_VERSION")));
        let help = succeed(as_a_stranger(&scratch, &program).arg("--help")).await;
        assert!(help.contains(&format!("Examples:\n  {program} ")), "{help}");
    }
    let complete = "source ../tiltyard/completions/tiltyard.bash; COMP_WORDS=(tiltyard tear); COMP_CWORD=1; \
                    _tiltyard tiltyard tear tiltyard; echo $COMPREPLY";
    assert_eq!(succeed(as_a_stranger(&scratch, "bash").args(["-c", complete])).await, "teardown\n");
    let notices = fs::read_to_string(scratch.path("tiltyard/THIRD-PARTY-LICENSES")).unwrap();
    assert!(
        notices
            .split("==== ")
            .any(|part| part.starts_with("tokio v") && part.contains("Copyright"))
    );

    let found: Value = succeed(as_a_stranger(&scratch, "tiltyard").args(["demo", "--json"]))
        .await
        .parse()
        .unwrap();
    let best = &found["contenders"][0];
    assert_eq!(
        json!([found["outcome"], best["varied"]]),
        json!(["winner", {"temperature": "0.3"}]),
        "{found}"
    );
    assert!(best["empty_ratio"].as_f64().unwrap() < 0.2, "{found}");
    assert_eq!(
        [files_under(scratch.path("tmp")), files_under(scratch.path("home"))].concat(),
        Vec::<String>::new()
    );
}
