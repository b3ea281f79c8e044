//! What real clusters do to a Job, such as queue it, and what they ask of its pods, such as a proxy.

use bulkload_e2e::{
    cli::bulkload,
    gateways::{SECURE_S3, https_proxy, registry},
    kubernetes::{REPOSITORY, S3_SECRET, TAG, object, process_of},
    output,
    s3::Bucket,
    secrets,
    stack::variable,
};
use tempfile::TempDir;

use super::*;

#[test]
fn a_stage_finishes_behind_a_queue_beside_a_plain_sidecar_and_under_an_assigned_user() {
    let (namespace, table) = (Namespace::create(), versioned_table());
    namespace.install(&["assignedIds=true,rbac.aggregate=true"]);
    let operator = namespace.list(OPERATOR_PODS).remove(0);
    assert!(operator["spec"]["securityContext"]["runAsUser"].is_null());
    let sockets =
        std::fs::read_to_string(format!("/proc/{}/net/tcp6", process_of(&operator))).unwrap();
    assert_says(&sockets, &[&format!("{:032}:{:X} ", 0, 8080)]);

    for row in ["a", "b", "c"] {
        namespace
            .bucket
            .put(&format!("input/{row}.csv"), format!("k,v\n{row},1\n"));
    }
    let changes = json!({
        "sources": [{"name": "input", "uri": namespace.bucket.uri("input/*.csv")}],
        "workers": {"taskSize": "1Ki", "parallelism": 2},
    });
    // The plan's Job fits the quota, and so does none after it.
    gitops::quota(&namespace, json!({"count/pods": "2"}));
    namespace.apply(&simple_load(&namespace, "load", &table, changes));
    let scan = namespace.until("scan's Job", || {
        namespace
            .list("jobs --selector bulkload.dev/stage=scan")
            .pop()
    });
    assert!(scan["spec"]["template"]["spec"]["securityContext"]["runAsUser"].is_null());
    namespace.kubectl("scale deployment/bulkload --replicas 0");
    namespace.kubectl(&format!("wait --for=delete {OPERATOR_PODS} --timeout 2m"));
    let name = text(&scan["metadata"]["name"]);
    namespace.kubectl(&format!("delete job/{name} --cascade=foreground"));
    namespace.apply(&as_admitted(&scan));
    namespace.kubectl("delete resourcequota/limit");
    namespace.kubectl("scale deployment/bulkload --replicas 1");

    namespace.await_reason("load", "Queued", &[]);
    namespace.kubectl(&format!(
        r#"patch job/{name} --patch {{"spec":{{"suspend":false}}}}"#
    ));
    namespace.await_runs("load", 1);
    assert_eq!(table.dump(), ["a f:v=1", "b f:v=1", "c f:v=1"]);
    assert_eq!(
        namespace.get(&format!("job/{name}"))["status"]["succeeded"],
        3
    );

    namespace.kubectl("create rolebinding ann --clusterrole view --user ann");
    let may = |verb: &str| {
        let mut asking = namespace.command(&format!("auth can-i {verb} bulkloads --as ann"));
        asking.output().unwrap().status.success()
    };
    namespace.until("the right to view", || may("list").then_some(()));
    assert!(!may("create"));
    namespace.kubectl(&format!(
        "delete clusterrole bulkload-{0}-view bulkload-{0}-edit",
        namespace.name
    ));
}

/// The Job as the webhooks of Kueue, a mesh and OpenShift would have left it.
fn as_admitted(job: &Value) -> Value {
    let mut spec = job["spec"].clone();
    spec.as_object_mut().unwrap().remove("selector");
    spec["suspend"] = true.into();
    spec["template"]["metadata"]["labels"] = job["metadata"]["labels"].clone();
    let pod = &mut spec["template"]["spec"];
    pod["securityContext"]["runAsUser"] = 1_000_650_000.into();
    let sidecar = json!({
        "name": "proxy", "image": "localhost/pause:stack", "securityContext": pod["containers"][0]["securityContext"],
        "command": ["/bin/busybox", "sh", "-c", "trap exit TERM; while :; do /bin/busybox sleep 1; done"],
    });
    pod["containers"].as_array_mut().unwrap().push(sidecar);
    let metadata =
        ["name", "labels", "ownerReferences"].map(|field| (field, job["metadata"][field].clone()));
    object(
        "batch/v1",
        "Job",
        json!({"metadata": Value::from_iter(metadata), "spec": spec}),
    )
}

#[test]
fn pods_use_their_pull_secret_storage_class_and_proxy_and_what_init_prints_loads_as_it_is() {
    let volumes = TempDir::new().unwrap();
    let (namespace, table, far) = (Namespace::create(), versioned_table(), Bucket::secure());
    // The chart's variables stand in for the role of the pods' account.
    let role = ["ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"]
        .map(|name| format!("env.AWS_{name}={}", variable(&format!("AWS_{name}"))));
    namespace.install(&[&role.join(","), "image.pullPolicy=IfNotPresent"]);

    let registry = registry(&format!("{REPOSITORY}:{}", *TAG), "ann:secret");
    let image = format!("{registry}/{}:1", namespace.name);
    namespace.set_worker_image(&image);
    namespace.kubectl(&format!(
        "create secret docker-registry bulkload-registry --docker-server {registry} \
         --docker-username ann --docker-password secret"
    ));
    let authority = String::from_utf8(secrets::read("ca")["ca.crt"].clone()).unwrap();
    namespace.secret("bulkload-ca", json!({"ca.crt": authority}));
    offer_volumes(&namespace, &volumes);

    far.put("rows.csv", "k,v\na,1\n");
    let s3 = json!({
        "endpoint": format!("https://{SECURE_S3}"), "caSecret": "bulkload-ca", "credentialsSecret": S3_SECRET,
    });
    let pod = json!({
        "imagePullSecrets": [{"name": "bulkload-registry"}],
        "containers": [{"name": "worker", "env": [{"name": "HTTPS_PROXY", "value": https_proxy()}]}],
    });
    let changes = json!({
        "sources": [{"name": "input", "uri": far.uri("rows.csv"), "s3": s3}],
        "workers": {"podTemplate": {"spec": pod}, "scratch": {"size": "1Gi", "storageClassName": namespace.name}},
    });
    namespace.apply(&simple_load(&namespace, "load", &table, changes));
    namespace.await_runs("load", 1);
    assert_eq!(table.dump(), ["a f:v=1"]);
    assert_eq!(namespace.list("bulkloadruns")[0]["status"]["image"], image);
    let pulled = format!("Successfully pulled image \"{image}\"");
    namespace.until("the pull from the registry", || {
        let mut events = namespace
            .list("events --field-selector reason=Pulled")
            .into_iter();
        events.find(|event| text(&event["message"]).contains(&pulled))
    });
    // A worker leaves its process id in scratch, for its probe.
    let used = bulkload_e2e::files_below(volumes.path());
    assert!(
        used.iter().any(|file| file.ends_with(".worker")),
        "{used:?}"
    );

    namespace.bucket.put("input/rows.csv", "k,v\nb,2\n");
    let spec = output(
        bulkload()
            .args(["init", &namespace.bucket.uri("input/")])
            .args(["--hbase", &hbase::master(), "--table", &table.name]),
    );
    namespace.try_apply(&spec, "").unwrap();
    let name = serde_saphyr::from_str::<Value>(&spec).unwrap()["metadata"]["name"].take();
    namespace.await_runs(text(&name), 1);
    assert_eq!(table.dump(), ["a f:v=1", "b f:v=2"]);
}

/// Local volumes of a class that has the namespace's name. Each serves one pod.
fn offer_volumes(namespace: &Namespace, folder: &TempDir) {
    let class = json!({
        "metadata": {"name": namespace.name},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    });
    namespace.apply_owned(object("storage.k8s.io/v1", "StorageClass", class));
    let any_node =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    for number in 0..4 {
        let name = format!("{}-{number}", namespace.name);
        let path = folder.path().join(&name);
        std::fs::create_dir(&path).unwrap();
        let spec = json!({
            "storageClassName": namespace.name, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
        });
        let volume = json!({"metadata": {"name": name}, "spec": spec});
        namespace.apply_owned(object("v1", "PersistentVolume", volume));
    }
}
