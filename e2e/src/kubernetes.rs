//! The stack's Kubernetes, seen through kubectl and Helm. A failed call panics.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    cli::binary,
    output,
    s3::Bucket,
    stack::{self, checkout, variable},
    unique,
};

pub const REPOSITORY: &str = "localhost/bulkload";
/// Holds the stack's S3 keys in every [`Namespace`].
pub const S3_SECRET: &str = "bulkload-s3";
/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(420);

/// The tag of the built binaries' image. Its first use also installs the CRDs, by client-side apply.
pub static TAG: LazyLock<String> = LazyLock::new(|| {
    let tag = unique("test-");
    let binaries = binary("bulkload-operator");
    output(
        stack::command("image")
            .arg(format!("{REPOSITORY}:{tag}"))
            .arg(binaries.parent().expect("a folder")),
    );
    output(
        Command::new("kubectl")
            .args(["apply", "--filename"])
            .arg(checkout("crds")),
    );
    output(
        Command::new("kubectl")
            .args(["wait", "--for=condition=Established", "--filename"])
            .arg(checkout("crds")),
    );
    tag
});

/// A namespace that admits only restricted pods, with a bucket of its own. Both are deleted with this value.
pub struct Namespace {
    pub name: String,
    pub bucket: Bucket,
}

impl Namespace {
    pub fn create() -> Self {
        LazyLock::force(&TAG);
        let namespace = Self {
            name: unique("test-"),
            bucket: Bucket::create(),
        };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        namespace.apply(&object(
            "v1",
            "Namespace",
            json!({"metadata": {"name": namespace.name, "labels": labels}}),
        ));
        let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
            .map(|key| (key.to_owned(), variable(key).into()));
        namespace.secret(S3_SECRET, Value::Object(keys.into_iter().collect()));
        namespace
    }

    /// With an operator that watches it alone.
    pub fn with_operator() -> Self {
        let namespace = Self::create();
        namespace.install(&[]);
        namespace
    }

    /// Installs or upgrades this namespace's own operator.
    pub fn install(&self, values: &[&str]) {
        self.helm(
            &checkout("charts/bulkload"),
            &[
                &["allNamespaces=false,crds.install=false,rbac.aggregate=false"],
                values,
            ]
            .concat(),
        );
    }

    /// Installs or upgrades the release `bulkload`, and waits for its pods.
    pub fn helm(&self, chart: &Path, values: &[&str]) {
        let mut helm = Command::new("helm");
        helm.args([
            "upgrade",
            "--install",
            "--take-ownership",
            "--force-conflicts",
            "--wait",
            "--namespace",
            &self.name,
        ]);
        helm.args([
            "--set-string",
            "env.AWS_EC2_METADATA_DISABLED=true",
            "--set",
            "image.pullPolicy=Never",
        ]);
        helm.args([
            "--set",
            &format!("image.repository={REPOSITORY},image.tag={}", *TAG),
        ]);
        helm.args([
            "--set",
            "workers.resources.requests.cpu=10m,workers.resources.requests.memory=64Mi",
        ]);
        output(
            helm.args(values.iter().flat_map(|value| ["--set", value]))
                .arg("bulkload")
                .arg(chart),
        );
    }

    /// kubectl with arguments that hold no spaces, not yet started.
    pub fn command(&self, arguments: &str) -> Command {
        let mut kubectl = Command::new("kubectl");
        kubectl
            .args(["--namespace", &self.name])
            .args(arguments.split_whitespace());
        kubectl
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        output(&mut self.command(arguments))
    }

    /// `kubectl bulkload`, found on the path as kubectl finds plugins, and not yet started.
    pub fn plugin(&self, arguments: &str) -> Command {
        let folder = binary("kubectl-bulkload").with_file_name("");
        let mut kubectl = Command::new("kubectl");
        kubectl.env("PATH", format!("{}:{}", folder.display(), variable("PATH")));
        kubectl
            .arg("bulkload")
            .args(arguments.split_whitespace())
            .args(["--namespace", &self.name]);
        kubectl
    }

    /// `kubectl apply`, with the API server's refusal as the error.
    pub fn try_apply(&self, manifest: &str, options: &str) -> Result<(), String> {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, manifest).unwrap();
        let ended = self
            .command(&format!("apply {options} --filename"))
            .arg(file.path())
            .output()
            .unwrap();
        if ended.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&ended.stderr).into_owned())
        }
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_apply(&object.to_string(), "").unwrap();
    }

    /// Applies an object of the whole cluster, which goes with this namespace.
    #[track_caller]
    pub fn apply_owned(&self, mut owned: Value) {
        let uid = self.get(&format!("namespace/{}", self.name))["metadata"]["uid"].take();
        let owner = object("v1", "Namespace", json!({"name": self.name, "uid": uid}));
        owned["metadata"]["ownerReferences"] = json!([owner]);
        self.apply(&owned);
    }

    /// Posts to a path of the core API below this namespace, such as a pod's subresource.
    #[track_caller]
    pub fn post(&self, path: &str, object: &Value) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        let create = format!(
            "create --raw /api/v1/namespaces/{}/{path} --filename",
            self.name
        );
        output(self.command(&create).arg(file.path()));
    }

    /// Gives the workers another image than the operator's.
    pub fn set_worker_image(&self, image: &str) {
        let path = "/spec/template/spec/containers/0/args/2";
        let patch =
            json!([{"op": "replace", "path": path, "value": format!("--worker-image={image}")}]);
        self.kubectl(&format!(
            "patch deployment/bulkload --type json --patch {patch}"
        ));
        self.kubectl("rollout status deployment/bulkload");
    }

    pub fn secret(&self, name: &str, keys: Value) {
        self.apply(&object(
            "v1",
            "Secret",
            json!({"metadata": {"name": name}, "stringData": keys}),
        ));
    }

    /// A BulkLoad that reaches the stack's S3 and stages in this namespace's bucket, under `staging/`.
    pub fn load(&self, name: &str, fields: Value) -> Value {
        let s3 = json!({
            "endpoint": variable("AWS_ENDPOINT_URL"), "region": variable("AWS_REGION"), "credentialsSecret": S3_SECRET,
        });
        let mut spec = json!({"s3": s3, "staging": {"uri": self.bucket.uri("staging")}});
        merge(&mut spec, fields);
        object(
            "bulkload.dev/v1alpha1",
            "BulkLoad",
            json!({"metadata": {"name": name}, "spec": spec}),
        )
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get --output json {what}")))
            .expect("kubectl prints JSON")
    }

    /// The objects, oldest first.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        let list = self.get(&format!("{what} --sort-by .metadata.creationTimestamp"));
        list["items"].as_array().expect("a list").clone()
    }

    /// Waits for a BulkLoad's status to describe its spec and pass the test, and returns that status.
    #[track_caller]
    pub fn await_status(&self, load: &str, test: impl Fn(&Value) -> bool) -> Value {
        self.until(load, || {
            let load = self.get(&format!("bulkload/{load}"));
            let is_current = load["status"]["observedGeneration"] == load["metadata"]["generation"];
            (is_current && test(&load["status"])).then(|| load["status"].clone())
        })
    }

    /// Waits until a BulkLoad has started that many runs and they have ended, and asserts that it is Ready.
    #[track_caller]
    pub fn await_runs(&self, load: &str, count: u32) -> Value {
        let status = self.await_status(load, |status| {
            holds(status, "Stalled")
                || status["runCount"].as_u64() >= Some(count.into()) && status["active"].is_null()
        });
        assert!(
            holds(&status, "Ready") && status["runCount"] == count,
            "{status:#}"
        );
        status
    }

    /// Waits for a BulkLoad's [`verdict`] to have that reason and each of the phrases. One reason may pass through
    /// several messages.
    #[track_caller]
    pub fn await_reason(&self, load: &str, reason: &str, phrases: &[&str]) {
        self.await_status(load, |status| {
            let verdict = verdict(status);
            status["conditions"][0]["reason"] == reason
                && phrases.iter().all(|phrase| verdict.contains(phrase))
        });
    }

    /// Waits for a running pod that has these labels.
    #[track_caller]
    pub fn await_pod(&self, labels: &str) -> Value {
        self.until(labels, || {
            self.list(&format!(
                "pods --selector {labels} --field-selector status.phase=Running"
            ))
            .pop()
        })
    }

    #[track_caller]
    pub fn until<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match check() {
                Some(value) => return value,
                None => thread::sleep(Duration::from_secs(1)),
            }
        }
        panic!("gave up on {what} in {}", self.name);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            for evidence in [
                "get bulkloads,bulkloadruns,jobs,pods --output wide",
                "logs deployment/bulkload --tail 40",
            ] {
                if let Ok(printed) = self.command(evidence).output() {
                    eprintln!("{}", String::from_utf8_lossy(&printed.stdout));
                }
            }
        }
        let _ = self
            .command(&format!("delete namespace {} --wait=false", self.name))
            .output();
    }
}

pub fn object(api_version: &str, kind: &str, fields: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind});
    merge(&mut object, fields);
    object
}

/// Adds the fields of `more`, at any depth. Other values replace what was there.
pub fn merge(value: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if value.is_object() => {
            fields
                .into_iter()
                .for_each(|(name, field)| merge(&mut value[name], field));
        }
        more => *value = more,
    }
}

/// Whether a status has that condition, and it is true.
pub fn holds(status: &Value, condition: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|entry| entry["type"] == condition && entry["status"] == "True")
}

/// The Ready condition of a status, as `Reason: message`.
pub fn verdict(status: &Value) -> String {
    ["reason", "message"]
        .map(|field| status["conditions"][0][field].as_str().unwrap_or_default())
        .join(": ")
}

/// The id on this machine of the process that a pod's container started with.
pub fn process_of(pod: &Value) -> u32 {
    let container = pod["status"]["containerStatuses"][0]["containerID"]
        .as_str()
        .expect("the pod has started");
    let ids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let read =
        |id: &u32, file: &str| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let is_first = |id: &u32| {
        read(id, "status")
            .lines()
            .any(|line| line.starts_with("NSpid") && line.ends_with("\t1"))
    };
    let mut own =
        ids.filter(|id| read(id, "cgroup").contains(container.trim_start_matches("containerd://")));
    own.find(is_first).expect("the container runs")
}
