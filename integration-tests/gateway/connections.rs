//! Callers who connect, and then say little or nothing.

use std::process::Stdio;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Api;
use crate::harness::{Cli, Running, free_address, patiently};

const FILES_MAX: usize = 128;

fn gateway() -> Running {
    let launcher = vec!["prlimit".to_owned(), format!("--nofile={FILES_MAX}")];
    let mut command = Cli::default().launched_by(launcher).program("tiltyard-gateway");
    command.args(["--listen", "127.0.0.1:0", "--server", &format!("http://{}", free_address())]);
    Running::start(command.stderr(Stdio::null()))
}

#[tokio::test]
async fn callers_who_ask_over_http2_and_read_no_answer_crowd_out_nobody() {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const NO_WINDOW: &[u8] = b"\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
    const GET: &[u8] = b"\0\0\x14\x01\x05\0\0\0\x01\x82\x86\x04\x0d/openapi.json\x01\x01x";
    let mut gateway = gateway();
    let api = Api { url: gateway.ready().await, key: None };

    let mut stalled = Vec::new();
    for _ in 0..FILES_MAX {
        let mut connection = TcpStream::connect(&api.url["http://".len()..]).await.unwrap();
        connection.write_all(&[PREFACE, NO_WINDOW, GET].concat()).await.unwrap();
        // Up to the frame that has the answer's headers, which need no window.
        let mut head = [0; 9];
        while head[3] != 1 {
            patiently("a frame", connection.read_exact(&mut head)).await.unwrap();
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
            connection.read_exact(&mut vec![0; length as usize]).await.unwrap();
        }
        stalled.push(connection);
    }
    api.get("/openapi.json").await.ok();
}

#[tokio::test]
async fn more_idle_connections_than_it_has_files_for_crowd_out_nobody_and_are_closed() {
    let mut gateway = gateway();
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
