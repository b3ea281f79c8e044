//! The top of a BulkLoad's spec.

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BulkLoadStatus, Role, Source, Target, Workers, is_default};

/// What to read, which tables to derive from it, and when.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "bulkload.dev",
    version = "v1alpha1",
    kind = "BulkLoad",
    namespaced,
    status = "BulkLoadStatus"
)]
#[kube(
    shortname = "bl",
    doc = "Loads files or tables, through SQL, into HBase and Cassandra tables."
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BulkLoadSpec {
    /// A cron line of five fields, or a name such as `@daily`. Each time that it names is a slot. Without it the load
    /// runs once. With `@manual` it runs only the slots that `kubectl bulkload run` asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// The IANA time zone of the schedule, of `{{ slot }}` and of the SQL. Default: `UTC`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// Starts no new run while true. A run in progress finishes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Drops a slot that could not start within this many seconds of its time. Default: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starting_deadline_seconds: Option<u32>,
    /// What happens to a slot that comes while a run is in progress. Default: `Queue`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency_policy: ConcurrencyPolicy,
    /// How many succeeded runs to keep. Default: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successful_jobs_history_limit: Option<u32>,
    /// How many failed runs to keep. Default: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_jobs_history_limit: Option<u32>,
    /// Fails a run that has not finished this many seconds after its start, its last retry or the opening of its
    /// `load.window`. Default: 86400, a day.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<u32>,
    /// How a run is retried after a temporary fault.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: Retry,
    /// A slot waits until each of these BulkLoads has loaded its latest slot up to that one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// Change it to load again: the whole load if there is no schedule, otherwise the latest slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun_token: Option<String>,
    /// Puts the `sync` tables back to this version, one of `status.versions`. Nothing else is loaded while it is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback_to: Option<DateTime<Utc>>,
    /// Past slots of the schedule to load, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backfill: Option<Backfill>,
    /// How to reach S3. Default: AWS, with the pod's identity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub s3: Option<S3>,
    /// Where the stages keep their files. Required on Kubernetes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub staging: Option<Staging>,
    /// The input. Each source is a table that the SQL can select from.
    pub sources: Vec<Source>,
    /// The databases to load, or the files to write.
    #[serde(default)]
    #[schemars(!default)]
    pub targets: Vec<Target>,
    /// The pods that do the work. Changing them starts no run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workers: Workers,
    /// How many bad records a run may leave out. By default one stops the run before anything is loaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bad_records: BadRecords,
    /// How much to read back after loading. Default: `sample`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Verify,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum ConcurrencyPolicy {
    #[default]
    Queue,
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retry {
    /// How many times a run is retried by itself, after pauses that grow from 15 seconds to an hour. Default: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dependency {
    /// A BulkLoad in the same namespace.
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backfill {
    /// The first slot to load: an RFC 3339 time, or a date in `timeZone`.
    pub from: String,
    /// The last slot to load: an RFC 3339 time, or a date, which includes that whole day.
    pub to: String,
    /// Change it to load the range again, finished slots included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun_token: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct S3 {
    /// The URL of an S3-compatible store. Default: AWS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
    /// The bucket's region.
    #[serde(default, skip_serializing_if = "is_default")]
    pub region: Option<String>,
    /// A Secret in this namespace with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's
    /// identity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_secret: Option<String>,
    /// A role to assume with those credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Role>,
    /// A Secret whose `ca.crt` holds the authorities to trust. Default: the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_secret: Option<String>,
    /// The KMS key that encrypts what is written. Default: the bucket's own encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kms_key_id: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Staging {
    /// A prefix such as `s3://scratch/bulkload`. HBase's RegionServers must be able to read it.
    pub uri: String,
    /// Replaces `spec.s3` for staging.
    #[serde(default, skip_serializing_if = "is_default")]
    pub s3: Option<S3>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BadRecords {
    /// The most bad records in the whole run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Option<u64>,
    /// The most bad records, as a percentage of the records that the run read. With `max`, both must hold.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100))]
    pub max_percent: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verify {
    #[default]
    Sample,
    Full,
    None,
}
