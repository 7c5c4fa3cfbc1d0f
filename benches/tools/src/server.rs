//! A fast streaming model server on loopback, over HTTP and HTTPS. `/tool` is a tool's endpoint.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::model;

const CHUNK: usize = 16 << 10;

fn listen() -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_nodelay(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket.listen(8192).unwrap()
}

/// Prints its two ports, then serves until it is killed.
pub async fn serve(certificate: &str, key: &str) {
    let (certificate, key) = (CertificateDer::from_pem_file(certificate).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    #[expect(deprecated, reason = "the same provider as the client under test")]
    let tls = TlsAcceptor::from(Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()));
    let (plain, secure) = (listen(), listen());
    println!("{} {}", plain.local_addr().unwrap().port(), secure.local_addr().unwrap().port());
    loop {
        tokio::select! {
            Ok((socket, _)) = plain.accept() => tokio::spawn(converse(socket)),
            Ok((socket, _)) = secure.accept() => {
                let handshake = tls.accept(socket);
                tokio::spawn(async { converse(handshake.await.ok()?).await })
            }
        };
    }
}

async fn converse(mut socket: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    let mut buffer = Vec::with_capacity(4096);
    loop {
        buffer.clear();
        let (path, body) = loop {
            socket.read_buf(&mut buffer).await.ok().filter(|&count| count > 0)?;
            let mut headers = [httparse::EMPTY_HEADER; 48];
            let mut request = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(start) = request.parse(&buffer).ok()? else { continue };
            let length = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
            let length: usize = length.map_or(Some(0), |header| str::from_utf8(header.value).ok()?.parse().ok())?;
            if buffer.len() >= start + length {
                break (request.path?.to_owned(), &buffer[start..]);
            }
            buffer.reserve(start + length - buffer.len());
        };
        let content = if path.starts_with("/tool") {
            vec![("x".repeat(2000) + model::RESULT_END, 1)]
        } else {
            if let Some(delay) = model::order(body, "delay") {
                tokio::time::sleep(Duration::from_millis(delay as u64)).await;
            }
            let (reply, turn) = model::reply(body);
            model::stream(&path, &reply, turn)
        };
        let mut out = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
        let mut chunk = Vec::new();
        for (event, times) in content {
            for _ in 0..times {
                chunk.extend_from_slice(event.as_bytes());
                if chunk.len() >= CHUNK {
                    frame(&mut chunk, &mut out);
                    socket.write_all(&out).await.ok()?;
                    out.clear();
                }
            }
        }
        frame(&mut chunk, &mut out);
        out.extend(b"0\r\n\r\n");
        socket.write_all(&out).await.ok()?;
        socket.flush().await.ok()?;
    }
}

fn frame(chunk: &mut Vec<u8>, out: &mut Vec<u8>) {
    if !chunk.is_empty() {
        out.extend_from_slice(format!("{:x}\r\n", chunk.len()).as_bytes());
        out.append(chunk);
        out.extend(b"\r\n");
    }
}
