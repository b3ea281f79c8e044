//! Sends SSTables to a node's storage port.
//!
//! A session is one connection and one table. Its files become visible together, and only the node's COMPLETE says
//! that they have. A session that fails is sent again whole, which is harmless if the first had got through.
//!
//! A node says COMPLETE even if the table was dropped meanwhile, and takes entire SSTables without looking at their
//! tokens. So the caller checks the table and the ring, before and after.

mod messages;
mod session;

use std::{
    io,
    net::SocketAddr,
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::Duration,
};

use bulkload_sstable::sstable::{Component, CompressionInfo, SsTable};
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::ClientConfig};
use uuid::Uuid;

use self::{
    messages::{Plan, VERSIONS},
    session::Session,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a node may take to answer, or to accept one more write.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("{0}")]
    Connect(io::Error),
    /// As a node does that disagrees with us about TLS.
    #[error("the handshake failed: {cause}")]
    HandshakeRefused { over_tls: bool, cause: io::Error },
    #[error("the reply is not that of a Cassandra storage port")]
    NotCassandra,
    #[error("the node streams with protocol version {0}, which is not supported")]
    Version(u8),
    #[error("timed out waiting for the node to {0}")]
    TimedOut(&'static str),
    #[error("the connection broke before the node had committed the files: {0}")]
    Broken(#[from] io::Error),
    #[error("the node refused the files; its log has the reason")]
    Refused,
    #[error("the node sent a message of type {0} out of turn")]
    Unexpected(u8),
    /// From [`Outgoing::read`].
    #[error(transparent)]
    Source(io::Error),
    #[error("{component} is damaged: {cause}")]
    Damaged {
        component: &'static str,
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Every component, which the node copies to its disk.
    Entire,
    /// Only the rows, from which the node writes an SSTable of its own, at several times the cost.
    Partial,
}

/// A node's storage port.
pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Option<Arc<ClientConfig>>,
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// An SSTable to send.
pub trait Outgoing: Sync {
    fn sstable(&self) -> &SsTable;

    /// The only partitions to send, which makes the form partial.
    fn sections(&self) -> Option<&Sections> {
        None
    }

    fn read(&self, component: Component, range: Range<u64>) -> BoxStream<'_, io::Result<Bytes>>;
}

/// Runs of adjacent partitions of an SSTable, at least one. A node makes one SSTable of them all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sections {
    /// Where they lie in Data.db before compression, in order.
    pub data: Vec<Range<u64>>,
    pub partitions: u64,
}

impl Form {
    fn of(self, file: &dyn Outgoing) -> Self {
        if file.sections().is_some() {
            Self::Partial
        } else {
            self
        }
    }

    fn components(self, sstable: &SsTable) -> Vec<(Component, u64)> {
        let is_sent = |(component, _): &(Component, u64)| match self {
            Self::Entire => *component != Component::Toc,
            Self::Partial => *component == Component::Data,
        };
        sstable.components.iter().copied().filter(is_sent).collect()
    }

    /// The size of what is sent. That of sections is estimated from their part of the file.
    pub fn bytes(self, file: &dyn Outgoing) -> u64 {
        let whole: u64 = self
            .of(file)
            .components(file.sstable())
            .iter()
            .map(|(_, size)| size)
            .sum();
        file.sections().map_or(whole, |sections| {
            let length: u64 = sections.data.iter().map(|data| data.end - data.start).sum();
            (whole as f64 * length as f64 / file.sstable().data_length as f64).ceil() as u64
        })
    }
}

/// Checks that the node would take a stream, without starting one.
pub async fn probe(node: &Endpoint) -> Result<(), StreamError> {
    // Offered only a version that does not exist, a node names its own and hangs up. If we hung up on an agreed
    // version instead, it would log an error.
    connect(node, u8::MAX..=u8::MAX).await.map(drop)
}

/// Runs one session, of at least one file, and returns when the node has committed it.
pub async fn send(
    node: &Endpoint,
    table_id: Uuid,
    form: Form,
    files: &[&dyn Outgoing],
) -> Result<(), StreamError> {
    let (connection, sender) = connect(node, VERSIONS).await?;
    let plan = Plan::new(sender, table_id);
    let (replies, out) = tokio::io::split(connection);
    Session {
        out,
        plan,
        form,
        patience: STALL_TIMEOUT,
    }
    .run(replies, files)
    .await
}

/// Also returns our own address.
async fn connect(
    node: &Endpoint,
    offer: RangeInclusive<u8>,
) -> Result<(Box<dyn Connection>, SocketAddr), StreamError> {
    let connecting = timeout(CONNECT_TIMEOUT, TcpStream::connect(node.address)).await;
    let socket = connecting
        .map_err(|_| StreamError::TimedOut("connect"))?
        .map_err(StreamError::Connect)?;
    socket.set_nodelay(true)?;
    let sender = socket.local_addr()?;
    let mut connection: Box<dyn Connection> = match &node.tls {
        None => Box::new(socket),
        Some(config) => {
            let securing =
                TlsConnector::from(config.clone()).connect(node.address.ip().into(), socket);
            Box::new(in_handshake(securing, true).await?)
        }
    };
    handshake(
        &mut connection,
        &messages::handshake(sender.ip(), &offer),
        node.tls.is_some(),
    )
    .await?;
    Ok((connection, sender))
}

async fn in_handshake<T>(
    step: impl Future<Output = io::Result<T>>,
    over_tls: bool,
) -> Result<T, StreamError> {
    let ended = timeout(CONNECT_TIMEOUT, step)
        .await
        .map_err(|_| StreamError::TimedOut("answer the handshake"))?;
    ended.map_err(|cause| StreamError::HandshakeRefused { over_tls, cause })
}

async fn handshake(
    connection: &mut impl Connection,
    offer: &[u8],
    over_tls: bool,
) -> Result<(), StreamError> {
    let mut reply = [0; 12];
    let exchange = async {
        connection.write_all(offer).await?;
        connection.flush().await?;
        connection.read_exact(&mut reply).await
    };
    // A TLS alert is shorter than a reply, so it also ends up here.
    in_handshake(exchange, over_tls).await?;
    match messages::chosen_version(&reply).ok_or(StreamError::NotCassandra)? {
        version if VERSIONS.contains(&version) => Ok(()),
        version => Err(StreamError::Version(version)),
    }
}

/// The file's chunk offsets, if it is compressed.
pub async fn compression_info(file: &dyn Outgoing) -> Result<Option<CompressionInfo>, StreamError> {
    let mut components = file.sstable().components.iter();
    let Some(&(component, size)) =
        components.find(|(component, _)| *component == Component::CompressionInfo)
    else {
        return Ok(None);
    };
    let chunks: Vec<Bytes> = file
        .read(component, 0..size)
        .try_collect()
        .await
        .map_err(StreamError::Source)?;
    CompressionInfo::read(chunks.concat().as_slice())
        .map(Some)
        .map_err(|error| damaged(component, error.to_string()))
}

fn damaged(component: Component, cause: String) -> StreamError {
    StreamError::Damaged {
        component: component.name(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{join, sink};

    use super::*;

    #[tokio::test]
    async fn a_handshake_that_fails_says_why() {
        let shake = async |reply: &[u8]| handshake(&mut join(reply, sink()), b"offer", false).await;
        assert!(shake(&messages::handshake_reply(13)).await.is_ok());
        assert!(matches!(
            shake(&messages::handshake_reply(14)).await,
            Err(StreamError::Version(14))
        ));
        assert!(matches!(
            shake(b"HTTP/1.1 400 Bad Request").await,
            Err(StreamError::NotCassandra)
        ));
        assert!(matches!(
            shake(&[0x15, 3, 3, 0, 2, 2, 0x50]).await,
            Err(StreamError::HandshakeRefused { .. })
        ));
        for bit in 0..8 * messages::handshake_reply(13).len() {
            let mut damaged = messages::handshake_reply(13);
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(
                matches!(shake(&damaged).await, Err(StreamError::NotCassandra)),
                "bit {bit}"
            );
        }
    }
}
