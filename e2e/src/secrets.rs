//! The keys and certificates that the stack has made, as Secrets. `keys.sh` and `kdc.sh` in `e2e/stack.d` list them.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{cli::Load, stack};

pub fn folder(name: &str) -> PathBuf {
    PathBuf::from(stack::variable("STACK_SECRETS")).join(name)
}

/// Each key of a Secret, with its value.
pub fn read(name: &str) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(folder(name)).unwrap().map(Result::unwrap);
    files
        .map(|file| {
            (
                file.file_name().into_string().unwrap(),
                fs::read(file.path()).unwrap(),
            )
        })
        .collect()
}

/// For a server of a test's own, which shows this Secret's certificate.
pub fn tls_server(name: &str) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(folder(name).join("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder(name).join("tls.key")).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    Arc::new(config.unwrap())
}

impl Load {
    /// Lets the spec name these Secrets of the stack.
    pub fn with_secrets(self, names: &[&str]) -> Self {
        for name in names {
            read(name)
                .into_iter()
                .for_each(|(key, value)| self.write(&format!("secrets/{name}/{key}"), value));
        }
        self
    }
}
