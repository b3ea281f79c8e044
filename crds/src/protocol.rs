//! The contract between the operator and a stage's pods.
//!
//! A pod runs `bulkload stage NAME`, reads its [`Assignment`] from [`ASSIGNMENT_PATH`] and its Secrets from
//! [`SECRETS_PATH`], and leaves an [`Outcome`] as its termination message. A stage that is run again does only what
//! is missing and reports the same outcome, so the operator may always repeat one.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BulkLoadSpec, is_default};

/// The file that holds the [`Assignment`], as JSON.
pub const ASSIGNMENT_PATH: &str = "/etc/bulkload/assignment.json";
/// Each Secret that the spec names is mounted in a folder of its own name under this one.
pub const SECRETS_PATH: &str = "/etc/bulkload-secrets";
/// The writable folder for spills. Pods get it as `TMPDIR`.
pub const SCRATCH_PATH: &str = "/scratch";
/// Where the kubelet looks for the termination message.
pub const OUTCOME_PATH: &str = "/dev/termination-log";
/// A pod's containers share 12 KiB of termination messages equally, so this leaves room for five injected ones.
pub const MAX_OUTCOME_BYTES: usize = 2048;
/// Up to this many bytes, starting a pod takes longer than a stage's work.
pub const SMALL_BYTES: i64 = 16 << 20;
/// The exit code of a failure that another attempt may not meet.
const EXIT_TRANSIENT: u8 = 1;
/// The exit code of a failure that every attempt would meet.
pub const EXIT_PERMANENT: u8 = 2;
/// The exit code of a command whose diff has found a difference. A pod reports that as a success.
pub const EXIT_DIFFERENT: u8 = 3;

/// Ends the name of a failure's whole message in [`Outcome::rejects`]. The other objects there are JSON Lines.
pub const FAILURE_SUFFIX: &str = ".failure.txt";

/// Stands in front of a failure's own reason once tables may have been touched.
pub const PARTIALLY_LOADED: &str = "PartiallyLoaded";

/// A step of a run. Each is one Job, unless the pod of the one before goes on to do it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Stage {
    Plan,
    Scan,
    /// `cut-1`, `round-1`, `cut-2` and so on, for SQL whose rows must meet by key before the write stage.
    Round {
        number: u8,
        half: Half,
    },
    Cut,
    Write,
    Load,
    Verify,
    Clean,
    /// Not part of a run: removes a deleted BulkLoad's staged files and receipts.
    Forget,
    /// Not part of a run: makes plan's checks of a changed spec.
    Check,
    /// Not part of a run: finds out what a cancelled one has loaded, and says so in a note.
    Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Half {
    /// Chooses the round's key ranges.
    Cut,
    Work,
}

impl Stage {
    /// The stages of a run with so many rounds, in order.
    pub fn of_run(rounds: u8) -> Vec<Stage> {
        let rounds = (1..=rounds)
            .flat_map(|number| [Half::Cut, Half::Work].map(|half| Stage::Round { number, half }));
        let rest = [
            Stage::Cut,
            Stage::Write,
            Stage::Load,
            Stage::Verify,
            Stage::Clean,
        ];
        [Stage::Plan, Stage::Scan]
            .into_iter()
            .chain(rounds)
            .chain(rest)
            .collect()
    }

    /// Whether the stage is an Indexed Job. The others are one pod.
    pub fn is_indexed(self) -> bool {
        matches!(
            self,
            Stage::Scan
                | Stage::Round {
                    half: Half::Work,
                    ..
                }
                | Stage::Write
                | Stage::Load
                | Stage::Verify
        )
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&match self {
            Stage::Round {
                number,
                half: Half::Cut,
            } => format!("cut-{number}"),
            Stage::Round {
                number,
                half: Half::Work,
            } => format!("round-{number}"),
            other => format!("{other:?}").to_lowercase(),
        })
    }
}

impl From<Stage> for String {
    fn from(stage: Stage) -> Self {
        stage.to_string()
    }
}

impl std::str::FromStr for Stage {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let rounds = name
            .split_once('-')
            .and_then(|(_, number)| number.parse().ok());
        let stages = Stage::of_run(rounds.unwrap_or(0)).into_iter();
        stages
            .chain([Stage::Forget, Stage::Check, Stage::Tally])
            .find(|stage| stage.to_string() == name)
            .ok_or_else(|| format!("there is no stage `{name}`"))
    }
}

impl TryFrom<String> for Stage {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl JsonSchema for Stage {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Stage".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string"})
    }
}

/// What a run does with its tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    #[default]
    Load,
    /// Says what a load would add, change and delete.
    DryRun,
    /// Compares each SELECT with its live table.
    Diff,
    /// Loads what a diff finds.
    Repair,
    /// Puts the `sync` tables back to a version, by default the one before the latest.
    Rollback { to: Option<DateTime<Utc>> },
}

impl Action {
    pub fn loads(self) -> bool {
        !matches!(self, Self::DryRun | Self::Diff)
    }

    pub fn is_rollback(self) -> bool {
        matches!(self, Self::Rollback { .. })
    }
}

/// What a pod is told. An indexed pod also reads `JOB_COMPLETION_INDEX`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The BulkLoad's namespace.
    pub namespace: String,
    /// The BulkLoad's name.
    pub name: String,
    /// The cron slot. A one-off has none.
    pub slot: Option<DateTime<Utc>>,
    #[serde(default)]
    pub action: Action,
    /// What is being loaded for this slot. While it equals that of the slot's latest execution, plan resumes that
    /// execution or finds its receipt; any other value starts a new execution, with a later write time.
    pub identity: String,
    /// A receipt of the slot's latest execution also counts if that execution's identity starts with this.
    pub receipt_prefix: String,
    /// [`Outcome::plan`], for the stages after plan.
    pub plan: Option<String>,
    /// While the load is small, the pod goes on to do the whole of each stage up to this one.
    pub through: Option<Stage>,
    /// For check: the slots whose input it may try, latest first.
    #[serde(default)]
    pub past_slots: Vec<DateTime<Utc>>,
    pub spec: BulkLoadSpec,
}

/// What a pod reports. Of a stage with several pods, only a failure says anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Outcome {
    /// The later stage that the pod went on to, and finished or failed in.
    pub reached: Option<Stage>,
    /// From plan: the execution's key in staging.
    pub plan: Option<String>,
    /// From plan: the run's stages, in order.
    pub stages: Vec<Stage>,
    /// From plan, when it finds a receipt, and from clean: no further stage is needed.
    pub finished: bool,
    /// With `finished`: later writes overtook the run, so nothing of it shows in the tables.
    pub overtaken: bool,
    /// With `finished`: earlier runs had loaded the rows of every table.
    pub already_loaded: bool,
    /// With `finished`: the versions that all `sync` tables have, the current one first.
    pub versions: Vec<DateTime<Utc>>,
    /// The Job's `completions`: from plan for scan, from a cut for the stages up to the next. Zero skips the stage.
    pub completions: BTreeMap<Stage, u32>,
    /// From plan, cut and clean; each knows more than the one before.
    pub totals: Option<Totals>,
    /// The folder with the bad records, or with a failure's whole message, if there are any.
    pub rejects: Option<String>,
    /// What a person should know about a run that goes on: the first bad records, nodes that need a repair.
    pub notes: Vec<String>,
    pub failure: Option<Failure>,
    /// With a failure: the execution can't be finished, so a retry must start at plan.
    pub abandoned: bool,
    /// With a failure of load, and from tally: no file of the execution has been sent.
    pub untouched: bool,
}

/// A run's counts, over all sources and tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Totals {
    /// The size of the input objects.
    pub input_bytes: i64,
    /// Records read, the rejected ones included.
    pub read: i64,
    /// Bad records.
    pub rejected: i64,
    /// The size of the sorted runs that the write stage reads, or during a round those that it reads, before compression.
    pub shuffled_bytes: i64,
    /// Rows that the SELECTs gave: `written` plus `merged`.
    pub mapped: i64,
    /// The distinct rows among those, which the store files hold unless they are `unchanged`.
    pub written: i64,
    /// Rows that went into another row with the same key.
    pub merged: i64,
    /// Rows that the tables lacked, where the run compared them.
    #[serde(skip_serializing_if = "is_default")]
    pub added: i64,
    /// Rows that they had with other values.
    #[serde(skip_serializing_if = "is_default")]
    pub changed: i64,
    /// Rows that they had and the SELECTs lack.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: i64,
    /// Rows that they had with the same values.
    #[serde(skip_serializing_if = "is_default")]
    pub unchanged: i64,
    /// The size of the store files.
    pub file_bytes: i64,
    /// Cells that were read back from the database.
    pub verified: i64,
    /// Cells of the run that a later write hides.
    pub superseded: i64,
}

/// Why a stage stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

/// The kind of a failure. Its name is the condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The spec is wrong in itself or for its tables: bad SQL, an unknown table, family or column.
    InvalidSpec,
    /// A source matches nothing, has too few records, or its marker never came.
    MissingInput,
    /// An object is truncated, corrupt, past a limit, ambiguous or changed since plan, or its rows can't be stored.
    BadInput,
    /// More bad records than `badRecords` allows.
    BadRecords,
    /// A condition of `expect` does not hold, so nothing was loaded.
    ExpectationFailed,
    /// Credentials are missing or wrong, or lack a permission.
    AccessDenied,
    /// Plan could not reach a server.
    Unreachable,
    /// A server or a disk failed in a way that may pass.
    Unavailable,
    /// A staged object is missing or damaged.
    CorruptStaging,
    /// The files would swamp the cluster, so none was loaded.
    TooLarge,
    /// The rows are older than deletes that the store may have forgotten, so none was loaded.
    OlderThanDeletes,
    /// The database refused the files.
    LoadFailed,
    /// The table was dropped, altered or loaded by another run, so that the files no longer fit it.
    TableChanged,
    /// A loaded cell did not read back.
    VerificationFailed,
    /// A fault of this program.
    Internal,
}

impl Reason {
    pub fn exit_code(self) -> u8 {
        if self == Reason::Unavailable {
            EXIT_TRANSIENT
        } else {
            EXIT_PERMANENT
        }
    }

    /// Whether what the execution has pinned or staged is at fault, so that only a new one can succeed.
    pub fn spoils_execution(self) -> bool {
        use Reason::*;
        matches!(
            self,
            MissingInput
                | BadInput
                | BadRecords
                | ExpectationFailed
                | CorruptStaging
                | TableChanged
                | VerificationFailed
        )
    }
}
