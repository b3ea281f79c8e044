//! When a table was made. HBase gives a table no id, so `hbase:meta` has to tell.
//!
//! The table's own row there has the last three versions of its state, and a region's name has the time at which the
//! region was made. Dropping or truncating a table removes both. Disabling it renews the first, and splits and merges
//! renew the second.

use std::ops::Bound;

use prost::Message;

use super::{Region, Result, Scan, Selection, Table, TableName};
use crate::proto;

const DISABLED: i32 = 1;
const DISABLING: i32 = 2;

impl Table {
    /// In milliseconds, by the master's clock. `None` if the table is older than all that `hbase:meta` has of it.
    pub async fn made(&self, families: impl Iterator<Item = &String>) -> Result<Option<i64>> {
        let selection = Selection {
            qualifiers: vec!["state".into()],
            versions: 3,
            ..Selection::family("table")
        };
        let meta = self.client.table(TableName::meta());
        let row = self.name.to_string().into_bytes();
        let own_row = Scan {
            start: row.clone(),
            stop: Bound::Included(row),
            selection,
            raw: false,
        };
        let states = meta.scan(own_row).next().await?.unwrap_or_default();
        let regions = self.boundaries().await?;
        let times = states
            .iter()
            .map(|state| state.timestamp)
            .chain(regions.iter().filter_map(Region::made));
        let Some(oldest) = times.min() else {
            return Ok(None);
        };

        let was_disabled = |state: &[u8]| {
            proto::TableState::decode(state)
                .is_ok_and(|table| [DISABLED, DISABLING].contains(&table.state))
        };
        if states.iter().count() > 1 && !states.iter().any(|state| was_disabled(state.value)) {
            return Ok(Some(oldest));
        }
        for family in families {
            let selection = Selection {
                time: 0..oldest,
                ..Selection::family(family.as_bytes())
            };
            let mut older = self.scan(Scan {
                start: Vec::new(),
                stop: Bound::Unbounded,
                selection,
                raw: true,
            });
            if older.next().await?.is_some() {
                return Ok(None);
            }
        }
        Ok(Some(oldest))
    }
}

impl Region {
    /// Its name is `table,start,time.hash.`.
    fn made(&self) -> Option<i64> {
        let rest = self.name.rsplit(|&byte| byte == b',').next()?;
        str::from_utf8(rest).ok()?.split('.').next()?.parse().ok()
    }
}
