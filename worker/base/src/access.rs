//! What a spec may reach from this process: its Secrets and, outside Kubernetes, local files.

use std::path::PathBuf;

use bulkload_crds::protocol::SECRETS_PATH;

use crate::error::{Error, Reason, Result};

/// Names a folder of Secrets for the `bulkload` command, laid out as in a pod.
const SECRETS_VARIABLE: &str = "BULKLOAD_SECRETS";

/// Stands for a Secret that is in the environment even where others are in a folder. Kubernetes has no such name.
pub const ENVIRONMENT: &str = "(environment)";

#[derive(Clone, Debug)]
pub struct Access {
    /// Without a folder, a Secret's keys come from the environment.
    secrets: Option<PathBuf>,
    /// What relative paths start from. A pod has none, and refuses local paths.
    base: Option<PathBuf>,
    /// A pod keeps out of the staging of every namespace but this.
    pub namespace: Option<String>,
}

impl Access {
    pub fn pod(namespace: &str) -> Self {
        Self {
            secrets: Some(SECRETS_PATH.into()),
            base: None,
            namespace: Some(namespace.to_owned()),
        }
    }

    /// For a spec file in the folder `base`.
    pub fn local(base: impl Into<PathBuf>) -> Self {
        Self {
            secrets: std::env::var_os(SECRETS_VARIABLE).map(PathBuf::from),
            base: Some(base.into()),
            namespace: None,
        }
    }

    /// The value of `key` in the Secret `name`, or where no Secrets are mounted, of the environment's `variable`.
    pub fn secret(&self, name: &str, key: &str, variable: &str) -> Result<String> {
        self.optional_secret(name, key, variable).ok_or_else(|| {
            let cause = match self.folder_with(name) {
                Some(_) => format!("the Secret `{name}` has no key `{key}`"),
                None => format!("set {variable}, or put `{name}/{key}` in the folder that {SECRETS_VARIABLE} names"),
            };
            Error::new(Reason::AccessDenied, cause).at("credentialsSecret")
        })
    }

    pub fn optional_secret(&self, name: &str, key: &str, variable: &str) -> Option<String> {
        let value = match self.folder_with(name) {
            Some(_) => self
                .secret_file(name, key)
                .ok()
                .and_then(|file| std::fs::read_to_string(file).ok()),
            None => std::env::var(variable).ok(),
        };
        // `echo` and editors leave a line break that is never part of the secret.
        value.map(|value| value.trim_end_matches(['\r', '\n']).to_owned())
    }

    fn folder_with(&self, name: &str) -> Option<&PathBuf> {
        self.secrets
            .as_ref()
            .filter(|_| name != ENVIRONMENT || self.namespace.is_some())
    }

    /// The file of `key` in the Secret `name`. Where no Secrets are mounted, `name` is a folder beside the spec.
    pub fn secret_file(&self, name: &str, key: &str) -> Result<PathBuf> {
        let (file, advice) = match &self.secrets {
            Some(_) if name.contains('/') || name.starts_with('.') => (None, String::new()),
            Some(folder) => (Some(folder.join(name).join(key)), String::new()),
            None => (
                Some(self.local_path(name)?.join(key)),
                format!(
                    "; put `{name}/{key}` beside the spec, or in the folder that {SECRETS_VARIABLE} names"
                ),
            ),
        };
        let missing = || {
            Error::new(
                Reason::AccessDenied,
                format!("the Secret `{name}` has no key `{key}`{advice}"),
            )
        };
        file.filter(|file| file.is_file()).ok_or_else(missing)
    }

    pub fn secret_bytes(&self, name: &str, key: &str) -> Result<Vec<u8>> {
        let read = std::fs::read(self.secret_file(name, key)?);
        read.map_err(|error| Error::new(Reason::AccessDenied, error).at(format!("{name}/{key}")))
    }

    /// The absolute form of a local path from the spec.
    pub fn local_path(&self, path: &str) -> Result<PathBuf> {
        let base = self
            .base
            .as_ref()
            .ok_or_else(|| Error::spec(format!("`{path}` is not an s3:// URI")))?;
        Ok(std::path::absolute(base.join(path))?)
    }
}
