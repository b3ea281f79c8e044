//! Stands between a loader and a real Cassandra cluster, so that a test can inject faults that no other test sees.
//!
//! Each node gets a loopback address of its own, with the usual two ports. CQL replies are rewritten to show those
//! addresses in place of the real ones, so the loader never learns another way in.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    thread,
};

use crate::cassandra::Cassandra;

const CQL_PORT: u16 = 9042;
const STORAGE_PORT: u16 = 7000;
const FRAME_HEADER_LENGTH: usize = 9;
const HANDSHAKE_LENGTH: usize = 19;

/// No two proxies of a process share an address. The random start keeps those of other processes away.
static NEXT_SUBNET: LazyLock<AtomicU16> = LazyLock::new(|| rand::random_range(256..60_000).into());

/// What becomes of a streaming session.
pub enum Fate {
    Forward,
    /// The connection breaks after this many bytes.
    CutAfter(u64),
    /// The first bytes become the second wherever the loader sends them.
    Replace(Vec<u8>, Vec<u8>),
}

type OnSession = dyn Fn(usize) -> Fate + Send + Sync;
type OnReply = dyn Fn(usize, &mut Vec<u8>) + Send + Sync;

/// Nodes are known by their position in [`Cassandra::contacts`].
#[derive(Default)]
pub struct Faults {
    /// Nothing listens at these nodes' addresses.
    pub unreachable: Vec<usize>,
    /// These nodes take connections and never answer.
    pub frozen: Vec<usize>,
    /// Every storage port hangs up on a handshake in the clear.
    pub demands_tls: bool,
    /// Called when the loader opens a session, before the node hears of it.
    pub on_session: Option<Box<OnSession>>,
    /// May change the body of each CQL reply.
    pub on_reply: Option<Box<OnReply>>,
}

/// Serves until the process ends.
pub struct Proxy {
    real: Vec<Ipv4Addr>,
    /// Each node's address as the loader sees it.
    pub hosts: Vec<Ipv4Addr>,
    faults: Faults,
    sessions: Mutex<Vec<usize>>,
}

impl Proxy {
    pub fn start(cluster: &Cassandra, faults: Faults) -> Arc<Self> {
        let real: Vec<Ipv4Addr> = cluster
            .hosts()
            .iter()
            .map(|host| host.parse().expect("an IPv4 address"))
            .collect();
        let [second, third] = NEXT_SUBNET.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let hosts = (1..=real.len() as u8)
            .map(|number| Ipv4Addr::new(127, second, third, number))
            .collect();
        let proxy = Arc::new(Self {
            sessions: Mutex::new(vec![0; real.len()]),
            real,
            hosts,
            faults,
        });
        for node in (0..proxy.hosts.len()).filter(|node| !proxy.faults.unreachable.contains(node)) {
            proxy.listen(node, CQL_PORT, Self::serve_cql);
            proxy.listen(node, STORAGE_PORT, Self::serve_storage);
        }
        proxy
    }

    /// The first node's CQL address.
    pub fn contact(&self) -> String {
        format!("{}:{CQL_PORT}", self.hosts[0])
    }

    /// How many streaming sessions have been opened to each node.
    pub fn sessions(&self) -> Vec<usize> {
        self.sessions.lock().unwrap().clone()
    }

    fn listen(
        self: &Arc<Self>,
        node: usize,
        port: u16,
        serve: fn(&Self, usize, &TcpStream) -> io::Result<()>,
    ) {
        let listener = TcpListener::bind((self.hosts[node], port)).expect("the address is free");
        let proxy = self.clone();
        thread::spawn(move || {
            for loader in listener.incoming().flatten() {
                if proxy.faults.frozen.contains(&node) {
                    thread::spawn(move || io::copy(&mut &loader, &mut io::sink()));
                    continue;
                }
                let proxy = proxy.clone();
                thread::spawn(move || {
                    loader
                        .set_nodelay(true)
                        .and_then(|()| serve(&proxy, node, &loader))
                });
            }
        });
    }

    fn serve_cql(&self, node: usize, mut loader: &TcpStream) -> io::Result<()> {
        let server = TcpStream::connect((self.real[node], CQL_PORT))?;
        let inet = |ip: &Ipv4Addr| [[0, 0, 0, 4], ip.octets()].concat();
        copy_beside(loader, &server, || {
            loop {
                let (mut header, mut length) = ([0; FRAME_HEADER_LENGTH - 4], [0; 4]);
                (&server).read_exact(&mut header)?;
                (&server).read_exact(&mut length)?;
                let mut body = vec![0; u32::from_be_bytes(length) as usize];
                (&server).read_exact(&mut body)?;
                for (real, shown) in self.real.iter().zip(&self.hosts) {
                    replace(&mut body, &inet(real), &inet(shown));
                }
                if let Some(on_reply) = &self.faults.on_reply {
                    on_reply(node, &mut body);
                }
                let length = (body.len() as u32).to_be_bytes();
                loader.write_all(&[&header[..], &length, &body].concat())?;
            }
        })
    }

    fn serve_storage(&self, node: usize, mut loader: &TcpStream) -> io::Result<()> {
        let mut handshake = [0; HANDSHAKE_LENGTH];
        loader.read_exact(&mut handshake)?;
        if self.faults.demands_tls {
            return Ok(());
        }
        let is_probe = handshake[4] == u8::MAX;
        self.sessions.lock().unwrap()[node] += usize::from(!is_probe);
        let on_session = self.faults.on_session.as_ref().filter(|_| !is_probe);
        let fate = on_session.map_or(Fate::Forward, |on_session| on_session(node));

        let server = TcpStream::connect((self.real[node], STORAGE_PORT))?;
        (&server).write_all(&handshake)?;
        copy_beside(&server, loader, || {
            let mut sent = loader.take(if let Fate::CutAfter(length) = fate {
                length
            } else {
                u64::MAX
            });
            // Larger than any test's session, so that no read ends inside one of the loader's writes.
            let mut buffer = vec![0; 1 << 20];
            loop {
                let length = sent.read(&mut buffer)?;
                if length == 0 {
                    return Ok(());
                }
                if let Fate::Replace(from, to) = &fate {
                    replace(&mut buffer[..length], from, to);
                }
                (&server).write_all(&buffer[..length])?;
            }
        })
    }
}

/// Copies one direction as it is while `other_way` runs. The end of either direction ends both.
fn copy_beside(
    mut from: &TcpStream,
    mut to: &TcpStream,
    other_way: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let hang_up = move || {
        for side in [from, to] {
            side.shutdown(Shutdown::Both).ok();
        }
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            io::copy(&mut from, &mut to).ok();
            hang_up();
        });
        let outcome = other_way();
        hang_up();
        outcome
    })
}

/// `from` and `to` have the same length.
pub fn replace(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(from) {
            bytes[start..start + from.len()].copy_from_slice(to);
        }
    }
}
