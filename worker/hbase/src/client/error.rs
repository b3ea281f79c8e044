//! What can go wrong in a call, and whether it may pass.

use std::{io, time::Duration};

use super::TableName;
use crate::{Escaped, Malformed};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The server did nothing with the call, because the region is elsewhere or the server is busy, starting or stopping.
const TURNED_AWAY: [&str; 12] = [
    "NotServingRegionException",
    "RegionMovedException",
    "RegionOpeningException",
    "RegionServerStoppedException",
    "RegionServerAbortedException",
    "ServerNotRunningYetException",
    "PleaseHoldException",
    "RegionTooBusyException",
    "CallQueueTooBigException",
    "CallDroppedException",
    "RpcThrottlingException",
    "MultiActionResultTooLarge",
];
/// A read ended early and can be taken up again.
const INTERRUPTED: [&str; 5] = [
    "UnknownScannerException",
    "ScannerResetException",
    "OutOfOrderScannerNextException",
    "LeaseException",
    "TimeoutIOException",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't connect to {server}: {cause}")]
    Connect { server: String, cause: io::Error },
    /// The call may have been carried out.
    #[error("the connection to {server} broke: {cause}")]
    Disconnected { server: String, cause: io::Error },
    /// The call may still be carried out.
    #[error("{server} did not answer `{method}` within {} s", .after.as_secs())]
    Timeout { server: String, method: &'static str, after: Duration },
    #[error("{server} does not answer as HBase does: {cause}")]
    Protocol { server: String, cause: Malformed },
    /// `class` is the Java exception's, without its package.
    #[error("{server} answered {class}: {message}")]
    Remote { server: String, class: String, message: String },
    /// Neither the masters nor ZooKeeper said where the cluster's servers are.
    #[error("{0}")]
    NoCluster(String),
    #[error("the table `{0}` does not exist")]
    NoTable(TableName),
    #[error("no region of `{table}` is open at the row `{}`", Escaped(.row))]
    NoRegion { table: TableName, row: Vec<u8> },
}

impl Error {
    /// Keeps the first line of the trace, and its deepest cause.
    pub(super) fn remote(server: &str, class: &str, trace: &str) -> Self {
        let first = trace.lines().next().unwrap_or_default();
        let mut message = first.strip_prefix(class).unwrap_or(first).trim_start_matches([':', ' ']).to_owned();
        if let Some(cause) = trace.lines().rev().find_map(|line| line.strip_prefix("Caused by: "))
            && !message.contains(cause)
        {
            message = format!("{message}, caused by {cause}");
        }
        message.truncate(message.floor_char_boundary(1000));
        let class = class.rsplit('.').next().unwrap_or(class).to_owned();
        Self::Remote { server: server.to_owned(), class, message }
    }

    pub(super) fn protocol(server: &str) -> impl Fn(Malformed) -> Self {
        move |cause| Self::Protocol { server: server.to_owned(), cause }
    }

    /// The Java exception's class, if the server sent one.
    pub fn class(&self) -> Option<&str> {
        match self {
            Self::Remote { class, .. } => Some(class),
            _ => None,
        }
    }

    /// Whether the same request may succeed soon, once its region is looked up again.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::NoRegion { .. } => true,
            Self::Remote { class, .. } => TURNED_AWAY.contains(&&**class) || INTERRUPTED.contains(&&**class),
            _ => self.lost_reply(),
        }
    }

    /// Whether the request was sent, and what became of it is unknown.
    pub fn lost_reply(&self) -> bool {
        matches!(self, Self::Disconnected { .. } | Self::Timeout { .. })
    }
}
