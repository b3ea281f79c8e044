//! The NameNodes' calls that the HDFS client lacks, made with the RPC library below it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use hadoop_native::{
    config::Configuration,
    rpc::{RpcCallError, RpcConnection, RpcConnectionSettings},
    security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal},
};
use hdfs_native::{HdfsError, Result};
use prost::Message;
use tokio::{net::lookup_host, runtime::Handle, sync::Mutex};

type Connection = Arc<RpcConnection<()>>;

/// In bytes, over all DataNodes.
#[derive(Message)]
pub struct Space {
    #[prost(uint64, tag = "1")]
    pub capacity: u64,
    #[prost(uint64, tag = "3")]
    pub remaining: u64,
}

pub struct NameNodes {
    config: Configuration,
    /// The NameNode's address, or the name of a service.
    host: String,
    auth: Option<Arc<ClientAuth>>,
    /// To the NameNode that answered last.
    active: Mutex<Option<Connection>>,
}

impl NameNodes {
    pub async fn new(
        server: &str,
        settings: &BTreeMap<String, String>,
        login: Option<(String, String)>,
    ) -> Result<Self> {
        let (principal, keytab) = login.unzip();
        let settings = HashMap::from_iter(settings.clone());
        Ok(Self {
            config: Configuration::new_async(None, Some(settings)).await?,
            host: server.trim_start_matches("hdfs://").into(),
            auth: KerberosCredentials::new(principal, keytab, None)?.map(ClientAuth::new),
            active: Mutex::default(),
        })
    }

    /// The request and the answer each have one field, with the number 1, as protobuf's wrappers of plain values do.
    pub async fn is_closed(&self, path: &str) -> Result<bool> {
        self.call("isFileClosed", path.to_owned()).await
    }

    pub async fn space(&self) -> Result<Space> {
        self.call("getFsStats", ()).await
    }

    async fn call<Answer: Message + Default>(
        &self,
        method: &'static str,
        request: impl Message,
    ) -> Result<Answer> {
        let request = request.encode_length_delimited_to_vec();
        let mut active = self.active.lock().await;
        if let Some(connection) = active.clone().filter(|it| it.is_alive()) {
            drop(active);
            match ask(&connection, method, &request).await {
                Err(error) if is_for_another(&error) => active = self.active.lock().await,
                outcome => return outcome,
            }
        }
        let mut outcome = Err(HdfsError::InvalidArgument("it has no NameNode".into()));
        for address in self.addresses().await? {
            let attempt = async {
                let connection = self.connect(&address).await?;
                Ok((ask(&connection, method, &request).await?, connection))
            };
            outcome = attempt.await;
            if !outcome.as_ref().is_err_and(is_for_another) {
                break;
            }
        }
        let (answer, connection) = outcome?;
        *active = Some(connection);
        Ok(answer)
    }

    async fn addresses(&self) -> Result<Vec<String>> {
        let (config, host) = (&self.config, &self.host);
        let Some(ids) = config.get(&format!("dfs.ha.namenodes.{host}")) else {
            return Ok(vec![host.clone()]);
        };
        // One name may stand for all of the NameNodes.
        let resolves =
            config.get_boolean(&format!("dfs.client.failover.resolve-needed.{host}"), false);
        let mut addresses = Vec::new();
        for id in ids.split(',') {
            match config.get(&format!("dfs.namenode.rpc-address.{host}.{id}")) {
                Some(name) if resolves => {
                    addresses.extend(lookup_host(name).await?.map(|it| it.to_string()))
                }
                name => addresses.extend(name.map(String::from)),
            }
        }
        Ok(addresses)
    }

    async fn connect(&self, address: &str) -> Result<Connection> {
        let setting = |key| {
            self.config
                .get(key)
                .map(str::trim)
                .filter(|it| !it.is_empty())
        };
        let pattern = setting("dfs.namenode.kerberos.principal.pattern").unwrap_or("*");
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &format!("ha-hdfs:{}", self.host),
            token_service_aliases: &[address.into()],
            token: None,
            effective_user: None,
            auth: self.auth.clone(),
            server_principal: Some(match setting("dfs.namenode.kerberos.principal") {
                Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
                None => KerberosServerPrincipal::Pattern(pattern.into()),
            }),
        };
        let runtime = Handle::current();
        let connection = RpcConnection::connect(address, settings, None, &self.config, &runtime);
        Ok(Arc::new(connection.await?))
    }
}

async fn ask<Answer: Message + Default>(
    connection: &Connection,
    method: &'static str,
    request: &[u8],
) -> Result<Answer> {
    let answer = connection.call(method, request).await;
    let answer = answer.map_err(RpcCallError::into_error)?;
    Ok(Answer::decode_length_delimited(answer)?)
}

/// Whether this NameNode is down or is not the active one.
fn is_for_another(error: &HdfsError) -> bool {
    match error {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            class.ends_with("StandbyException") || class.ends_with("RetryOnActiveException")
        }
        other => matches!(other, HdfsError::IOError(_)),
    }
}
