//! Stands between a loader and the stack's S3, so that a test can spoil any one request or act at that moment.
//!
//! Each connection carries one request. Its signature covers the proxy's address, which is passed on as it is.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, RwLock},
    thread,
};

use crate::stack;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Pass,
    /// The answer has this status and this body, and the server never sees the request.
    Answer(&'static str, &'static str),
    /// The connection closes, and the server never sees the request.
    Refuse,
    /// The server carries the request out, and the connection closes in place of the reply.
    LoseReply,
    /// The connection closes in the middle of the reply's body.
    CutBody,
    /// The reply's body stops in the middle, until the client hangs up.
    Stall,
    /// The server gets the body with one bit changed.
    Corrupt,
    /// A refusal under `If-None-Match` is turned into a success.
    IgnoreCondition,
}

impl Fate {
    pub const BUSY: Self = Self::Answer("503 Slow Down", "");
}

#[derive(Debug)]
pub struct Request {
    pub method: String,
    /// The bucket, the key and the query.
    pub path: String,
    pub is_conditional: bool,
}

impl Request {
    /// Whether the method is this one, and the path has these words.
    pub fn is(&self, method: &str, words: &str) -> bool {
        self.method == method && self.path.contains(words)
    }
}

type Judge = Arc<dyn Fn(&Request) -> Fate + Send + Sync>;

/// Serves until the process ends.
pub struct Proxy {
    pub endpoint: String,
    fate: Arc<RwLock<Judge>>,
}

impl Proxy {
    pub fn start() -> Self {
        Self::start_at("127.0.0.1")
    }

    /// On S3's own host, which the stack's pods reach.
    pub fn for_pods() -> Self {
        Self::start_at(&stack::host())
    }

    pub fn start_at(host: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let fate: Arc<RwLock<Judge>> = Arc::new(RwLock::new(Arc::new(|_| Fate::Pass)));
        let shared = fate.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let fate = shared.read().unwrap().clone();
                thread::spawn(move || relay(&client, &*fate));
            }
        });
        Self { endpoint, fate }
    }

    /// From now on, `fate` sees each request before the server does.
    pub fn set(&self, fate: impl Fn(&Request) -> Fate + Send + Sync + 'static) {
        *self.fate.write().unwrap() = Arc::new(fate);
    }
}

fn relay(mut client: &TcpStream, fate: &dyn Fn(&Request) -> Fate) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let [method, path, ..] = head.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };

    let is_conditional = header("if-none-match: ").is_some();
    let fate = fate(&Request {
        method: method.into(),
        path: path.into(),
        is_conditional,
    });
    let middle = body.len() / 2;
    match fate {
        Fate::Answer(status, body) => return client.write_all(&own_reply(status, body)),
        Fate::Refuse => return Ok(()),
        Fate::Corrupt => body
            .iter_mut()
            .skip(middle)
            .take(1)
            .for_each(|byte| *byte ^= 1),
        _ => {}
    }
    let mut server =
        TcpStream::connect(stack::variable("AWS_ENDPOINT_URL").trim_start_matches("http://"))?;
    server.write_all(
        &[
            head.trim_end().as_bytes(),
            b"\r\nconnection: close\r\n\r\n",
            &body,
        ]
        .concat(),
    )?;
    let mut reply = Vec::new();
    // A server that refuses a body without reading it resets the connection after its reply.
    server.read_to_end(&mut reply).ok();

    let body_start = reply
        .windows(4)
        .position(|window| window == b"\r\n\r\n")
        .map_or(0, |end| end + 4);
    match fate {
        Fate::LoseReply => reply.clear(),
        Fate::CutBody | Fate::Stall => reply.truncate(body_start.midpoint(reply.len())),
        Fate::IgnoreCondition if reply.starts_with(b"HTTP/1.1 412") => {
            reply = own_reply("200 OK", "")
        }
        _ => {}
    }
    client.write_all(&reply)?;
    if fate == Fate::Stall {
        io::copy(&mut reader, &mut io::sink())?;
    }
    Ok(())
}

fn own_reply(status: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}")
        .into()
}
