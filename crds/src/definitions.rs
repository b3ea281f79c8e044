//! The CustomResourceDefinitions: the derived schemas, plus the rules that hold on Kubernetes alone.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{BulkLoad, BulkLoadRun};

/// A column of `kubectl get`: its heading, type and path, and 1 if only `-o wide` shows it.
type Column = (&'static str, &'static str, &'static str, u8);

const LOAD_COLUMNS: &[Column] = &[
    ("Ready", "string", ".status.conditions[0].status", 0),
    ("Reason", "string", ".status.conditions[0].reason", 0),
    ("Stage", "string", ".status.progress.stage", 0),
    ("Tasks", "string", ".status.progress.tasks", 0),
    ("Rows", "integer", ".status.progress.totals.written", 0),
    ("Schedule", "string", ".spec.schedule", 0),
    ("Last success", "date", ".status.lastSuccessfulTime", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Next", "string", ".status.nextScheduleTime", 1),
    ("Message", "string", ".status.conditions[0].message", 1),
];

const RUN_COLUMNS: &[Column] = &[
    ("Phase", "string", ".status.phase", 0),
    ("Stage", "string", ".status.progress.stage", 0),
    ("Tasks", "string", ".status.progress.tasks", 0),
    ("Rows", "integer", ".status.progress.totals.written", 0),
    ("Rate", "string", ".status.progress.rate", 0),
    ("Left", "string", ".status.progress.timeLeft", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Trigger", "string", ".spec.trigger", 1),
    ("Message", "string", ".status.conditions[0].message", 1),
];

/// Both definitions, BulkLoad's first.
pub fn definitions() -> [Value; 2] {
    [
        define(json!(BulkLoad::crd()), LOAD_COLUMNS, constrain_load),
        define(json!(BulkLoadRun::crd()), RUN_COLUMNS, constrain_run),
    ]
}

fn define(mut definition: Value, columns: &[Column], constrain: fn(&mut Value)) -> Value {
    let version = &mut definition["spec"]["versions"][0];
    let column =
        |(name, kind, path, wide): &Column| json!({"name": name, "type": kind, "jsonPath": path, "priority": wide});
    version["additionalPrinterColumns"] = columns.iter().map(column).collect();
    let root = &mut version["schema"]["openAPIV3Schema"];
    constrain(root);
    // Without this, kstatus takes a resource that the operator has not seen yet for finished.
    extend(root, "status", json!({"default": {"observedGeneration": -1}}));
    tidy(root);
    definition.sort_all_objects();
    definition
}

fn constrain_load(root: &mut Value) {
    rule(root, "", "size(self.metadata.name) <= 63", "metadata.name must have at most 63 characters");
    extend(root, "spec", json!({"required": ["sources", "staging", "targets"]}));
    extend(root, "spec.staging", json!({"nullable": false}));
    rule(root, "spec", "!has(self.backfill) || has(self.schedule)", "backfill needs a schedule");
    for text in ["spec.schedule", "spec.timeZone", "spec.rerunToken"] {
        extend(root, text, json!({"maxLength": 256}));
    }
    rule(root, "spec.badRecords", "!(has(self.max) && has(self.maxPercent))", "give max or maxPercent, not both");

    for (list, most) in [("spec.sources", 64), ("spec.targets", 16), ("spec.targets[].tables", 256)] {
        let unique_names = json!({
            "minItems": 1, "maxItems": most, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        });
        extend(root, list, unique_names);
        extend(root, &format!("{list}[].name"), json!({"minLength": 1, "maxLength": 255}));
    }
    for uri in ["spec.staging.uri", "spec.sources[].uri", "spec.sources[].waitFor.uri", "spec.targets[].files.uri"] {
        extend(root, uri, json!({"maxLength": 2048}));
        rule(root, uri, "self.matches('^s3://[^/]+(/.*)?$')", "must look like s3://bucket/path");
    }
    for s3 in ["spec.s3", "spec.staging.s3", "spec.sources[].s3", "spec.targets[].files.s3"] {
        let endpoint = format!("{s3}.endpoint");
        extend(root, &endpoint, json!({"maxLength": 2048}));
        rule(
            root,
            &endpoint,
            "self.matches('^https?://[^/?#]+/?$')",
            "must be http:// or https:// and a host, with no path",
        );
    }
    constrain_secrets(root);

    let one_store =
        "has(self.files) ? !has(self.hbase) && !has(self.cassandra) : has(self.hbase) != has(self.cassandra)";
    rule(root, "spec.targets[]", one_store, "give either hbase or cassandra, or else files");
    let given = |list: &str| format!("(has(self.{list}) && size(self.{list}) > 0)");
    let one_way = format!("{} != {}", given("masters"), given("zookeeper"));
    for list in ["spec.sources[]", "spec.targets[]"] {
        rule(root, &format!("{list}.hbase"), &one_way, "give either masters or zookeeper");
        rule(root, &format!("{list}.cassandra"), &given("contactPoints"), "give contactPoints");
    }
    let one_origin = "has(self.uri) ? !has(self.hbase) && !has(self.cassandra) && !has(self.table) \
                      : has(self.table) && has(self.hbase) != has(self.cassandra)";
    rule(root, "spec.sources[]", one_origin, "give either uri, or table with hbase or cassandra");

    leave_open(root, "spec.workers.affinity");
    leave_open(root, "spec.workers.tolerations[]");
}

/// A Secret's name becomes a folder's, and can't lead to another namespace.
fn constrain_secrets(schema: &mut Value) {
    for (name, field) in schema.as_object_mut().into_iter().flatten() {
        if name.ends_with("Secret") {
            extend(field, "", json!({"maxLength": 253, "pattern": "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}));
        } else {
            constrain_secrets(field);
        }
    }
}

fn constrain_run(root: &mut Value) {
    rule(root, "spec", "self == oldSelf", "a run never changes; edit its BulkLoad");
    leave_open(root, "spec.snapshot");
    leave_open(root, "status.refreshed");
}

/// The schema at a path such as `spec.sources[].uri`.
fn field<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    let steps = path.split_terminator('.').map(|name| format!("/properties/{}", name.replace("[]", "/items")));
    root.pointer_mut(&steps.collect::<String>()).unwrap_or_else(|| panic!("the schema has no field {path}"))
}

fn extend(root: &mut Value, path: &str, keywords: Value) {
    let schema = field(root, path);
    for (keyword, value) in keywords.as_object().into_iter().flatten() {
        schema[keyword] = value.clone();
    }
}

fn rule(root: &mut Value, path: &str, rule: &str, message: &str) {
    extend(root, path, json!({"x-kubernetes-validations": [{"rule": rule, "message": message}]}));
}

/// Drops a large schema that is checked elsewhere, so that the definition stays small enough for `kubectl apply`.
fn leave_open(root: &mut Value, path: &str) {
    let schema = field(root, path);
    *schema = json!({
        "type": "object", "description": schema["description"], "x-kubernetes-preserve-unknown-fields": true,
    });
}

/// Unwraps the doc comments' lines, and turns unsigned formats, which the API server does not know, into ranges.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::String(format)) = keywords.get_mut("format")
        && format.starts_with("uint")
    {
        let is_32_bits = format == "uint32";
        *format = "int64".into();
        if is_32_bits {
            keywords.entry("maximum").or_insert(json!(u32::MAX));
        }
    }
    keywords.values_mut().for_each(tidy);
}
