//! Callers who connect, and then say little or nothing.

use std::process::Stdio;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Api;
use crate::harness::{Cli, Running, free_address, patiently};

const FILES_MAX: usize = 128;

#[tokio::test]
async fn more_idle_connections_than_it_has_files_for_crowd_out_nobody_and_are_closed() {
    let launcher = vec!["prlimit".to_owned(), format!("--nofile={FILES_MAX}")];
    let mut command = Cli::default().launched_by(launcher).program("tiltyard-gateway");
    command.args(["--listen", "127.0.0.1:0", "--server", &format!("http://{}", free_address())]);
    let mut gateway = Running::start(command.stderr(Stdio::null()));
    let api = Api { url: gateway.ready().await, key: None };

    let mut idle = Vec::new();
    for words in ["", "GET / HTTP/1.1\r\nHost:"].iter().cycle().take(2 * FILES_MAX) {
        let mut connection = TcpStream::connect(&api.url["http://".len()..]).await.unwrap();
        connection.write_all(words.as_bytes()).await.unwrap();
        idle.push(connection);
    }
    api.get("/openapi.json").await.ok();
    // It was not their time limit that made room: the latest is still open.
    let latest = idle.last().unwrap().try_read(&mut [0]);
    assert_eq!(latest.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    for mut connection in idle {
        patiently("it to be closed", connection.read_to_end(&mut Vec::new())).await.ok();
    }
}
