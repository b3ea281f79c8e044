//! Which edits of a spec change the data that it loads.

use sha2::{Digest, Sha256};

use crate::{BulkLoadSpec, S3};

impl BulkLoadSpec {
    /// Sixteen hex digits that change with the fields that affect data, and with no others. Receipts hold them, so
    /// they must stay the same across releases.
    pub fn fingerprint(&self) -> String {
        let mut data = Self {
            time_zone: self.time_zone.clone(),
            s3: self.s3.clone(),
            staging: self.staging.clone(),
            sources: self.sources.clone(),
            targets: self.targets.clone(),
            bad_records: self.bad_records.clone(),
            ..Self::default()
        };
        drop_credentials(&mut data.s3);
        data.staging.iter_mut().for_each(|staging| drop_credentials(&mut staging.s3));
        data.sources.iter_mut().for_each(|source| drop_credentials(&mut source.s3));
        for target in &mut data.targets {
            target.load = Default::default();
            target.cassandra.iter_mut().for_each(|cassandra| cassandra.credentials_secret = None);
        }
        let mut json = serde_json::json!(data);
        json.sort_all_objects();
        hex::encode(&Sha256::digest(json.to_string())[..8])
    }
}

fn drop_credentials(s3: &mut Option<S3>) {
    *s3 = s3.take().map(|s3| S3 { credentials_secret: None, ..s3 }).filter(|s3| *s3 != S3::default());
}
