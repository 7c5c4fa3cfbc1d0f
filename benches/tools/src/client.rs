//! Bare sockets: the floor, which moves a conversation's bytes and parses none, and a load generator.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::model::{self, RESULT_END};

const TOKEN: &str = "bench-token-0123456789abcdef0123456789";

async fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// Sends a request, and gives the last 64 kB or so of the response.
async fn exchange(socket: &mut TcpStream, path: &str, body: &[u8]) -> Vec<u8> {
    let host = socket.peer_addr().unwrap();
    let head = format!("POST {path} HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {TOKEN}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len());
    socket.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    let mut response = Vec::with_capacity(4096);
    while !response.ends_with(b"\r\n0\r\n\r\n") {
        if response.len() > 1 << 16 {
            response.drain(..response.len() - 1024);
        }
        assert!(socket.read_buf(&mut response).await.unwrap() > 0, "{}", String::from_utf8_lossy(&response));
        // A refusal is not chunked, so waiting for its last chunk would never end.
        let is_refusal = response.strip_prefix(b"HTTP/1.1 ").and_then(<[u8]>::first).is_some_and(|&digit| digit != b'2');
        assert!(!is_refusal, "{}", String::from_utf8_lossy(&response));
    }
    response
}

/// Prints `done` for each conversation that the model ended.
pub async fn floor(address: &str, message: &str, count: usize, jobs: usize) {
    let turn = format!(
        r#",{{"role":"assistant","tool_calls":[{{"id":"call_6_0_0","type":"function","function":{{"name":"lookup","arguments":"{{\"key\":\"k0\"}}"}}}}]}},{{"role":"tool","tool_call_id":"call_6_0_0","content":"{}{RESULT_END}"}}"#,
        "x".repeat(2000)
    );
    let mut all = JoinSet::new();
    for _ in 0..jobs {
        let (address, message, turn) = (address.to_owned(), message.to_owned(), turn.clone());
        all.spawn(async move {
            let mut socket = connect(&address).await;
            for _ in 0..count / jobs {
                let (mut body, mut response) = (format!(r#"{{"stream":true,"messages":[{{"role":"user","content":"{message}"}}"#), Vec::new());
                for _ in 0..=model::order(message.as_bytes(), "turns").unwrap() {
                    response = exchange(&mut socket, "/v1/chat/completions", body.as_bytes()).await;
                    body += &turn;
                }
                assert!(memmem::find(&response, br#""finish_reason":"stop""#).is_some());
            }
        });
    }
    all.join_all().await;
    print!("{}", "done\n".repeat(count));
}

/// Starts `rate` requests a second, whatever becomes of the earlier ones.
/// Prints the median and the 99th percentile in milliseconds, and the most that were open at once.
pub async fn load(address: &str, path: &str, body: &str, count: usize, rate: f64) {
    let (idle, open) = (Arc::new(Mutex::new(Vec::new())), Arc::new(()));
    let (mut all, start, mut most) = (JoinSet::new(), tokio::time::Instant::now(), 0);
    for index in 0..count {
        tokio::time::sleep_until(start + Duration::from_secs_f64(index as f64 / rate)).await;
        let (address, path, body, idle, open) = (address.to_owned(), path.to_owned(), body.to_owned(), idle.clone(), open.clone());
        most = most.max(Arc::strong_count(&open) - 1);
        all.spawn(async move {
            let (since, socket) = (Instant::now(), idle.lock().unwrap().pop());
            let mut socket = if let Some(socket) = socket { socket } else { connect(&address).await };
            let response = exchange(&mut socket, &path, body.as_bytes()).await;
            assert!(memmem::find(&response, b"done after").is_some(), "{}", String::from_utf8_lossy(&response));
            idle.lock().unwrap().push(socket);
            drop(open);
            since.elapsed().as_secs_f64() * 1000.0
        });
    }
    let mut times = all.join_all().await;
    times.sort_by(f64::total_cmp);
    println!("{} {} {most}", times[count / 2], times[count * 99 / 100]);
}
