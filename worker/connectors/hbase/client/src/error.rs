//! What can go wrong in a call, and whether it may pass.

use std::{io, time::Duration};

use bulkload_base::retry::Backoff;
use bulkload_hfile::{Escaped, Malformed};
use bulkload_values::private;
use tokio_rustls::rustls;

use super::{Protection, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The server did nothing with the call, because the region is elsewhere or the server is starting or stopping.
const TURNED_AWAY: [&str; 9] = [
    "NotServingRegionException",
    "RegionMovedException",
    "RegionOpeningException",
    "RegionServerStoppedException",
    "RegionServerAbortedException",
    "ServerNotRunningYetException",
    "PleaseHoldException",
    "MasterStoppedException",
    "MasterNotRunningException",
];
/// The same because it has too much to do. The region is still there.
const BUSY: [&str; 5] = [
    "RegionTooBusyException",
    "CallQueueTooBigException",
    "CallDroppedException",
    THROTTLED,
    "MultiActionResultTooLarge",
];
const THROTTLED: &str = "RpcThrottlingException";
/// What these say is about users, tables, paths and servers. Any other may quote a row, if only in a region's name.
const WITHOUT_ROWS: [&str; 13] = [
    "AccessDeniedException",
    "BadAuthException",
    "CallDroppedException",
    "CallQueueTooBigException",
    "FatalConnectionException",
    "MasterNotRunningException",
    "MasterStoppedException",
    "NamespaceNotFoundException",
    "PleaseHoldException",
    THROTTLED,
    "ServerNotRunningYetException",
    "SpaceLimitingException",
    "TableNotFoundException",
];
/// A read ended early and can be taken up again.
const INTERRUPTED: [&str; 5] = [
    "UnknownScannerException",
    "ScannerResetException",
    "OutOfOrderScannerNextException",
    "LeaseException",
    "TimeoutIOException",
];
/// A scanner's lease lasts a minute.
const MAX_THROTTLE_WAIT: Duration = Duration::from_secs(50);
const CAUSED_BY: &str = ", caused by ";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't connect to {server}: {cause}")]
    Connect { server: String, cause: io::Error },
    /// No call was sent.
    #[error("{server} hung up during the handshake: {cause}")]
    Handshake { server: String, cause: io::Error },
    #[error("TLS with {server} failed: {cause}")]
    Tls {
        server: String,
        cause: rustls::Error,
    },
    #[error(transparent)]
    Kerberos(#[from] bulkload_kerberos::Error),
    #[error("{server} refused our Kerberos ticket: {cause}")]
    TicketRefused { server: String, cause: String },
    #[error("{server} does not use Kerberos, so it can't prove who it is")]
    NoKerberos { server: String },
    #[error("{server} offers only these levels of protection: {}", format!("{offered:?}").to_lowercase())]
    Protection {
        server: String,
        offered: Vec<Protection>,
    },
    /// The call may have been carried out.
    #[error("the connection to {server} broke: {cause}")]
    Disconnected { server: String, cause: io::Error },
    /// The call may still be carried out.
    #[error("{server} did not answer `{method}` within {} s", .after.as_secs())]
    Timeout {
        server: String,
        method: &'static str,
        after: Duration,
    },
    #[error("{server} does not answer as HBase does: {cause}")]
    Protocol { server: String, cause: Malformed },
    /// `class` is the Java exception's, without its package.
    #[error("{server} answered {class}: {}", shown(.class, .message))]
    Remote {
        server: String,
        class: String,
        message: String,
        /// Whether the server has said that another attempt is worth it.
        is_worth_repeating: bool,
    },
    /// Neither the masters nor ZooKeeper said where the cluster's servers are.
    #[error("{0}")]
    NoCluster(String),
    #[error("the cluster has no active master")]
    NoActiveMaster,
    #[error("no master answers: {}", .0.iter().map(Error::to_string).collect::<Vec<_>>().join("; "))]
    NoMaster(Vec<Error>),
    #[error("the table `{0}` does not exist")]
    NoTable(TableName),
    #[error("the new table `{0}` has not come online; the master's log has the cause")]
    NotEnabled(TableName),
    #[error("no region of `{table}` is open at the row {}", private(Escaped(.row)))]
    NoRegion { table: TableName, row: Vec<u8> },
    #[error("the row {} is larger than the limit of {} MiB", private(Escaped(.0)), super::rows::MAX_SCANNED_ROW_BYTES >> 20)]
    RowTooLarge(Vec<u8>),
}

fn shown(class: &str, message: &str) -> String {
    match message.split_once(CAUSED_BY) {
        _ if !WITHOUT_ROWS.contains(&class) => private(message),
        Some((own, cause)) => format!("{own}{CAUSED_BY}{}", private(cause)),
        None => message.to_owned(),
    }
}

impl Error {
    /// Keeps the first line of the trace, and its deepest cause.
    pub(super) fn remote(server: &str, class: &str, trace: &str, is_worth_repeating: bool) -> Self {
        let first = trace.lines().next().unwrap_or_default();
        let mut message = first
            .strip_prefix(class)
            .unwrap_or(first)
            .trim_start_matches([':', ' '])
            .to_owned();
        if let Some(cause) = trace
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("Caused by: "))
            && !message.contains(cause)
        {
            message = format!("{message}{CAUSED_BY}{cause}");
        }
        message.truncate(message.floor_char_boundary(1000));
        let class = class.rsplit('.').next().unwrap_or(class).to_owned();
        Self::Remote {
            server: server.to_owned(),
            class,
            message,
            is_worth_repeating,
        }
    }

    pub(super) fn protocol(server: &str) -> impl Fn(Malformed) -> Self {
        move |cause| Self::Protocol {
            server: server.to_owned(),
            cause,
        }
    }

    pub(super) fn handshake(server: &str) -> impl Fn(io::Error) -> Self {
        move |cause| match Self::broken(server, cause) {
            Self::Disconnected { server, cause } => Self::Handshake { server, cause },
            other => other,
        }
    }

    /// Under TLS 1.3, a server's verdict on our certificate only comes with the first read.
    pub(super) fn broken(server: &str, cause: io::Error) -> Self {
        let server = server.to_owned();
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            None | Some(rustls::Error::DecryptError) => Self::Disconnected { server, cause },
            Some(objection) => Self::Tls {
                server,
                cause: objection.clone(),
            },
        }
    }

    /// Whether we and a server do not accept each other, or it does not allow the call.
    pub fn is_denial(&self) -> bool {
        match self {
            Self::Tls { .. }
            | Self::TicketRefused { .. }
            | Self::NoKerberos { .. }
            | Self::Protection { .. } => true,
            Self::Kerberos(error) => !error.may_pass(),
            _ => self.class() == Some("AccessDeniedException"),
        }
    }

    /// Whether a server took the connection and then said nothing that we understand.
    pub fn is_hang_up(&self) -> bool {
        match self {
            Self::NoMaster(failures) => failures.iter().any(Self::is_hang_up),
            _ => matches!(
                self,
                Self::Handshake { .. } | Self::Disconnected { .. } | Self::Protocol { .. }
            ),
        }
    }

    /// The whole text, for a call that concerns no row.
    pub fn in_full(&self) -> String {
        match self {
            Self::Remote {
                server,
                class,
                message,
                ..
            } => format!("{server} answered {class}: {message}"),
            other => other.to_string(),
        }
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
            Self::Connect { .. } | Self::Handshake { .. } | Self::NoRegion { .. } => true,
            Self::Kerberos(error) => error.may_pass(),
            Self::Remote {
                is_worth_repeating, ..
            } => *is_worth_repeating || self.is_known_to_pass(),
            _ => self.lost_reply(),
        }
    }

    /// Whether the exception's class alone says so.
    pub(super) fn is_known_to_pass(&self) -> bool {
        let mut passing = TURNED_AWAY.iter().chain(&BUSY).chain(&INTERRUPTED);
        passing.any(|class| self.class() == Some(class))
    }

    pub fn is_busy(&self) -> bool {
        self.class().is_some_and(|class| BUSY.contains(&class))
    }

    /// How long a quota asks us to wait, which it words as in `wait 1mins, 2sec, 30ms`.
    pub(super) fn throttle_wait(&self) -> Option<Duration> {
        let Self::Remote { class, message, .. } = self else {
            return None;
        };
        let (_, wait) = message
            .rsplit_once("wait ")
            .filter(|_| class == THROTTLED)?;
        let part = |part: &str| {
            let units = [("hrs", 3600.0), ("mins", 60.0), ("sec", 1.0), ("ms", 0.001)];
            units.iter().find_map(|(unit, seconds)| {
                Some(part.trim().strip_suffix(unit)?.parse::<f64>().ok()? * seconds)
            })
        };
        Duration::try_from_secs_f64(wait.split(',').filter_map(part).sum()).ok()
    }

    /// Waits for the next attempt, or gives the error back if it will not pass or has lasted too long.
    pub async fn wait_out(self, backoff: &mut Backoff) -> Result<()> {
        if !self.may_pass() {
            return Err(self);
        }
        tracing::debug!(error = %self, "trying again");
        let wait = self.throttle_wait().unwrap_or_default();
        backoff.after(self).await?;
        tokio::time::sleep(wait.min(MAX_THROTTLE_WAIT)).await;
        Ok(())
    }

    /// Whether the request was sent, and what became of it is unknown.
    pub fn lost_reply(&self) -> bool {
        matches!(self, Self::Disconnected { .. } | Self::Timeout { .. })
    }
}

#[cfg(test)]
mod tests {
    use bulkload_values::redact;

    use super::*;

    fn remote(class: &str, trace: &str) -> Error {
        Error::remote("server", &format!("org.apache.{class}"), trace, false)
    }

    #[test]
    fn what_a_server_says_is_private_unless_its_class_never_quotes_a_row() {
        for (class, trace, public) in [
            ("IOException", "could not seek to ann/f:v", "‹…›"),
            ("Unheard", "ann", "‹…›"),
            ("AccessDeniedException", "user=loader", "user=loader"),
            (
                "PleaseHoldException",
                "wait\nCaused by: t,ann,1",
                "wait, caused by ‹…›",
            ),
        ] {
            assert_eq!(
                redact(&remote(class, trace).to_string()),
                format!("server answered {class}: {public}")
            );
        }
    }

    #[test]
    fn a_quota_says_how_long_to_wait() {
        for (words, millis) in [
            ("1mins, 2sec, 500ms", 62_500),
            ("6.00sec", 6000),
            ("soon", 0),
        ] {
            let error = remote(
                THROTTLED,
                &format!("read size limit exceeded - wait {words}"),
            );
            assert_eq!(error.throttle_wait(), Some(Duration::from_millis(millis)));
        }
    }
}
