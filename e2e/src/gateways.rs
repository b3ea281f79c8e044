//! What a company puts between its pods and the world. Each serves until the process ends.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{output, stack};

/// The name of the stack's S3 with TLS. Only [`https_proxy`] can resolve it.
pub const SECURE_S3: &str = "server.stack.test:9443";

/// The URL of a proxy that pods reach, and that tunnels only to [`SECURE_S3`].
pub fn https_proxy() -> String {
    let address = serve(&stack::host(), |head, mut client| {
        if !head.starts_with(&format!("CONNECT {SECURE_S3} ")) {
            return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        let endpoint = stack::variable("S3_SECURE_ENDPOINT");
        let server = TcpStream::connect(endpoint.trim_start_matches("https://"))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        };
        thread::scope(|scope| {
            scope.spawn(|| pass(client, &server));
            pass(&server, client)
        })
    });
    format!("http://{address}")
}

/// A registry that has one of the node's images under every name, for `login`, which is
/// `USER:PASSWORD`. The node has the layers, so it asks only for the manifest.
pub fn registry(image: &str, login: &str) -> SocketAddr {
    let manifest = output(stack::command("manifest").arg(image));
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(login));
    serve("127.0.0.1", move |head, mut client| {
        let (status, body) = if head.contains(&authorization) {
            (
                "200 OK\r\ncontent-type: application/vnd.oci.image.manifest.v1+json",
                manifest.as_str(),
            )
        } else {
            (
                "401 Unauthorized\r\nwww-authenticate: Basic realm=\"stack\"",
                "",
            )
        };
        let length = body.len();
        let body = if head.starts_with("HEAD") { "" } else { body };
        write!(
            client,
            "HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
        )
    })
}

/// `answer` gets the head of each connection's first request.
fn serve(
    host: &str,
    answer: impl Fn(&str, &TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    const TLS_HANDSHAKE: u8 = 22;
    let (listener, answer) = (TcpListener::bind((host, 0)).unwrap(), Arc::new(answer));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || {
                let (mut reader, mut head) = (BufReader::new(&client), String::new());
                // From 1.7 on, containerd tries TLS first, and gives it up at an answer in plain HTTP.
                if reader.fill_buf()?.first() != Some(&TLS_HANDSHAKE) {
                    while reader.read_line(&mut head)? > "\r\n".len() {}
                }
                answer(&head, &client)
            });
        }
    });
    address
}
