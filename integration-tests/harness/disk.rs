//! A small disk that can really fill up. It is in a namespace of its own, which takes no privilege.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    process::Stdio,
};

use tokio::process::Command;

use super::{Running, Scratch};

pub(crate) struct SmallDisk {
    holder: Running,
    /// The way to it from outside its namespace.
    pub(crate) path: String,
}

impl SmallDisk {
    pub(crate) async fn mount(scratch: &Scratch, bytes: u64) -> Self {
        let mount = scratch.path("disk");
        fs::create_dir(&mount).unwrap();
        let script = r#"mount -t tmpfs -o size="$1" tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script, &mount, &bytes.to_string()]);
        let mut holder = Running::start(command.stderr(Stdio::inherit()).kill_on_drop(true));
        assert_eq!(holder.line().await.unwrap(), "mounted");
        Self { path: format!("/proc/{}/root{mount}", holder.pid()), holder }
    }

    /// A command that runs its arguments in the disk's namespace.
    pub(super) fn launcher(&self) -> Vec<String> {
        let holder = self.holder.pid().to_string();
        ["nsenter", "-t", &holder, "-U", "-m", "--preserve-credentials"].map(str::to_owned).into()
    }

    /// To the last byte.
    pub(crate) fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.ballast()).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub(crate) fn make_room(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }

    pub(crate) fn ballast(&self) -> String {
        format!("{}/ballast", self.path)
    }
}
