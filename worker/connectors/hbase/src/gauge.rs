//! A table whose servers are each read and loaded at the pace that their other readers can bear.

use std::{ops::Deref, sync::Arc};

use async_trait::async_trait;
use bulkload_connector::pace::{Gauge, Pacer, Pacers, Probed, Vitals};
use bulkload_hbase_client::{Region, Table};

pub struct PacedTable {
    pub table: Table,
    pub pacers: Arc<Pacers>,
}

impl PacedTable {
    /// That of the region's server.
    pub fn pacer(&self, region: &Region) -> Arc<Pacer> {
        self.pacers.of(&region.server, || RegionServer {
            table: self.table.clone(),
            region: region.clone(),
        })
    }

    /// Waits, after a region's reply to a scan, until the next may be asked for.
    pub async fn scanned(&self, region: Option<&Region>, rows: u64, bytes: usize) {
        if let Some(region) = region {
            self.pacer(region).scanned(rows, bytes).await;
        }
    }
}

impl Deref for PacedTable {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

struct RegionServer {
    table: Table,
    /// If it moves away, the server's refusal can be timed as well.
    region: Region,
}

#[async_trait]
impl Gauge for RegionServer {
    async fn vitals(&self) -> Vitals {
        let load = self.table.server_load(&self.region.server).await;
        load.map_or_else(
            |_| Vitals::default(),
            |load| Vitals {
                reads: Some(load.reads),
                is_behind: load.is_behind,
            },
        )
    }

    async fn probe(&self) -> Probed {
        match self.table.ping(&self.region).await {
            Err(error) if error.is_busy() => Probed::Overloaded,
            _ => Probed::Served,
        }
    }
}
