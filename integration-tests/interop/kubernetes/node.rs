//! Plays a kubelet: runs a container as a process, from its manifest's own command, variables and files.
//!
//! All pods share this machine, so their ports, host names and mount points are rewritten.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::process::Command;

use super::api_server::ApiServer;
use crate::harness::{Scratch, free_address, program};

pub(super) struct Node {
    pub(super) api: Arc<ApiServer>,
    nats_server: String,
    addresses: Mutex<BTreeMap<(String, u16), SocketAddr>>,
    pub(super) scratch: Scratch,
}

pub(super) struct Pod {
    pub(super) namespace: &'static str,
    pub(super) name: String,
    pub(super) spec: Value,
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// In one pass, so that what was put in is not rewritten again.
pub(crate) fn rewrite(mut rest: &str, table: &[(String, String)]) -> String {
    let mut done = String::new();
    while let Some(next) = rest.chars().next() {
        match table.iter().find(|(old, _)| rest.starts_with(old)) {
            Some((old, new)) => (done, rest) = (done + new, &rest[old.len()..]),
            None => {
                done.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    done
}

impl Node {
    pub(super) fn new(api: Arc<ApiServer>, nats_server: String) -> Self {
        Self { api, nats_server, addresses: Mutex::default(), scratch: Scratch::new() }
    }

    /// Where a pod's port really is. It stays the same when the pod is replaced, as a Service's does.
    pub(super) fn address(&self, pod: &str, port: u16) -> SocketAddr {
        *self.addresses.lock().unwrap().entry((pod.to_owned(), port)).or_insert_with(free_address)
    }

    /// Where a path of a pod's really is.
    pub(super) fn path(&self, pod: &str, path: &str) -> String {
        self.scratch.path(&format!("{pod}{path}"))
    }

    pub(super) fn log(&self, pod: &str, container: &str) -> String {
        fs::read_to_string(self.path(pod, &format!(".{container}.log"))).unwrap_or_default()
    }

    fn table(&self, pod: &Pod, container: &Value) -> Vec<(String, String)> {
        let mut table = vec![("--host=0.0.0.0".to_owned(), "--host=127.0.0.1".to_owned())];
        for port in [4222, 6222, 8000, 8080, 8222, 9000, 9090] {
            let own = self.address(&pod.name, port);
            table.extend(
                ["0.0.0.0", "127.0.0.1"].map(|host| (format!("{host}:{port}"), own.to_string())),
            );
            table.push((format!("--port={port}"), format!("--port={}", own.port())));
        }
        for (server, port) in
            ["nats-0", "nats-1", "nats-2"].into_iter().flat_map(|it| [(it, 4222), (it, 6222)])
        {
            table.push((format!("{server}.nats:{port}"), self.address(server, port).to_string()));
        }
        table.push((
            "deployment-manager:9000".to_owned(),
            self.address("deployment-manager-0", 9000).to_string(),
        ));
        // The test's own files are under /tmp too.
        let mounts =
            items(&container["volumeMounts"]).iter().map(|mount| text(&mount["mountPath"]));
        table.extend(
            mounts
                .filter(|path| *path != "/tmp")
                .map(|path| (path.to_owned(), self.path(&pod.name, path))),
        );
        table
    }

    pub(super) async fn command(&self, pod: &Pod, container: &Value) -> Command {
        let table = self.table(pod, container);
        self.mount(pod, container, &table).await;
        let variables = self.variables(pod, container, &table).await;
        let words = items(&container["command"]).iter().chain(items(&container["args"]));
        let words =
            Vec::from_iter(words.map(|word| expand(&rewrite(text(word), &table), &variables)));
        let mut command = match words[0].as_str() {
            "nats-server" => Command::new(&self.nats_server),
            ours if ours.starts_with("tiltyard") => program(ours),
            other => Command::new(other),
        };
        if let Some(account) = pod.spec["serviceAccountName"].as_str() {
            command.env("TILTYARD_KUBECONFIG", self.api.kubeconfig_of(account).await);
        }
        let log = self.path(&pod.name, &format!(".{}.log", text(&container["name"])));
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.args(&words[1..]).envs(variables).stderr(log).kill_on_drop(true);
        command
    }

    async fn mount(&self, pod: &Pod, container: &Value, table: &[(String, String)]) {
        for mount in items(&container["volumeMounts"]) {
            let folder = self.path(&pod.name, text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            let volume = items(&pod.spec["volumes"]).iter().find(|it| it["name"] == mount["name"]);
            if let Some(name) = volume.and_then(|volume| volume["configMap"]["name"].as_str()) {
                for (file, content) in self.data(pod, "configmaps", name).await {
                    fs::write(format!("{folder}/{file}"), rewrite(&content, table)).unwrap();
                }
            }
            let secret = volume.map_or(&Value::Null, |volume| &volume["secret"]);
            for item in items(&secret["items"]) {
                let content = &self.data(pod, "secrets", text(&secret["secretName"])).await
                    [text(&item["key"])];
                fs::write(
                    format!("{folder}/{}", text(&item["path"])),
                    BASE64_STANDARD.decode(content).unwrap(),
                )
                .unwrap();
            }
        }
    }

    async fn variables(
        &self,
        pod: &Pod,
        container: &Value,
        table: &[(String, String)],
    ) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for source in items(&container["envFrom"]) {
            variables
                .extend(self.data(pod, "configmaps", text(&source["configMapRef"]["name"])).await);
        }
        for variable in items(&container["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = if secret.is_object() {
                let found = self
                    .data(pod, "secrets", text(&secret["name"]))
                    .await
                    .remove(text(&secret["key"]));
                assert!(found.is_some() || secret["optional"] == true, "{secret}");
                found
                    .map(|found| String::from_utf8(BASE64_STANDARD.decode(found).unwrap()).unwrap())
            } else if variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name" {
                Some(pod.name.clone())
            } else {
                Some(expand(&rewrite(text(&variable["value"]), table), &variables))
            };
            variables.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
        }
        variables
    }

    async fn data(&self, pod: &Pod, kind: &str, name: &str) -> BTreeMap<String, String> {
        let path = format!("api/v1/namespaces/{}/{kind}/{name}", pod.namespace);
        serde_json::from_value(self.api.get(&path).await["data"].take()).expect(&path)
    }
}

/// `$(NAME)` stands for an earlier variable.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    rewrite(
        text,
        &Vec::from_iter(
            variables.iter().map(|(name, value)| (format!("$({name})"), value.clone())),
        ),
    )
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in fs::read_dir(self.scratch.path("")).unwrap().flatten() {
                let text = fs::read_to_string(log.path()).unwrap_or_default();
                for line in text.lines().rev().take(6).collect::<Vec<_>>().into_iter().rev() {
                    eprintln!("{}: {line}", log.file_name().display());
                }
            }
        }
    }
}
