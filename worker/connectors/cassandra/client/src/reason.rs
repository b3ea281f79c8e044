//! The reason that a run gives for each of this crate's errors that need no advice.

use bulkload_base::error::{Error, Reason};

use crate::{cluster::ClusterError, verify::VerifyError};

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        let reason = match error {
            ClusterError::PasswordNeeded
            | ClusterError::WrongPassword
            | ClusterError::Unauthorized(_) => Reason::AccessDenied,
            ClusterError::NoContact(_)
            | ClusterError::Connect(_)
            | ClusterError::HungUp(_)
            | ClusterError::Request(_)
            | ClusterError::Reply(_)
            | ClusterError::SchemaDisagreement(_) => Reason::Unavailable,
            ClusterError::Version(_)
            | ClusterError::Refused(_)
            | ClusterError::Partitioner(_)
            | ClusterError::UnknownKeyspace(_)
            | ClusterError::UnknownTable { .. }
            | ClusterError::View(_)
            | ClusterError::CompactStorage
            | ClusterError::Schema(_)
            | ClusterError::Ring(_) => Reason::InvalidSpec,
        };
        Self::new(reason, error)
    }
}

impl From<VerifyError> for Error {
    fn from(error: VerifyError) -> Self {
        match error {
            VerifyError::Cluster(error) => error.into(),
            VerifyError::Wrong { .. } => Self::new(Reason::VerificationFailed, error),
        }
    }
}
