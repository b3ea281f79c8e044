//! A cluster whose nodes are each read and loaded at the pace that their other readers can bear.

use std::{net::IpAddr, ops::Deref, sync::Arc};

use async_trait::async_trait;
use bulkload_base::error::Result;
use bulkload_cassandra_client::{
    cluster::{
        Cluster,
        scan::{Page, Pages},
    },
    ring::Node,
};
use bulkload_connector::pace::{Gauge, Pacer, Pacers, Probed, Vitals};
use uuid::Uuid;

pub struct PacedCluster {
    cluster: Arc<Cluster>,
    pacers: Pacers,
}

impl PacedCluster {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster: cluster.into(),
            pacers: Pacers::default(),
        }
    }

    pub fn pacer(&self, node: &Node) -> Arc<Pacer> {
        self.pacer_of((node.host_id, node.address.ip()))
    }

    /// A scan's next page, once its coordinator can bear to be asked for another.
    pub async fn next_page(&self, pages: &mut Pages<'_>) -> Result<Option<Page>> {
        let page = pages.next().await?;
        if let Some((page, node)) = page.as_ref().zip(pages.coordinator()) {
            self.pacer_of(node)
                .scanned(page.rows as u64, page.size())
                .await;
        }
        Ok(page)
    }

    fn pacer_of(&self, (host_id, address): (Uuid, IpAddr)) -> Arc<Pacer> {
        self.pacers.of(&address.to_string(), || NodeGauge {
            cluster: self.cluster.clone(),
            host_id,
        })
    }
}

impl Deref for PacedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

struct NodeGauge {
    cluster: Arc<Cluster>,
    host_id: Uuid,
}

#[async_trait]
impl Gauge for NodeGauge {
    async fn vitals(&self) -> Vitals {
        let (reads, is_behind) = tokio::join!(
            self.cluster.reads_served(self.host_id),
            self.cluster.has_queued_compactions(self.host_id)
        );
        Vitals {
            reads: reads.ok(),
            is_behind: is_behind.unwrap_or(false),
        }
    }

    async fn probe(&self) -> Probed {
        let outcome = self.cluster.ping(self.host_id).await;
        outcome.map_or(Probed::Overloaded, |()| Probed::Served)
    }
}
