//! S3's faults.

use std::{
    collections::HashMap,
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use bulkload_e2e::{
    cli::Load,
    s3::Bucket,
    s3_proxy::{Fate, Proxy},
};
use serde_json::json;

use super::{
    assert_says,
    pods::Pods,
    scenario::{Scenario, Tables},
};

#[test]
fn busy_answers_lost_replies_short_bodies_and_a_stall_cost_no_retry() {
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    let tries = Mutex::new(HashMap::<_, usize>::new());
    scenario.s3.set(move |request| {
        let mut tries = tries.lock().unwrap();
        let count = tries.entry(format!("{request:?}")).or_default();
        *count += 1;
        match *count {
            1 if request.is("GET", "input.csv") => Fate::Stall,
            1 if request.method == "GET" => Fate::CutBody,
            1 if request.is_conditional => Fate::LoseReply,
            1 => Fate::BUSY,
            _ => Fate::Pass,
        }
    });
    scenario.attempt().unwrap();
    assert_eq!(scenario.leftovers(), [""; 0]);
}

#[test]
fn a_large_staged_file_is_read_in_ranges_and_arrives_whole_though_they_break() {
    let (bucket, proxy) = (Bucket::create(), Proxy::start());
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    proxy.set(move |request| {
        let is_part = request.is("GET", "/part-");
        match is_part && counted.fetch_add(1, SeqCst).is_multiple_of(2) {
            true => Fate::CutBody,
            false => Fate::Pass,
        }
    });
    let rows = (0..1000).map(|row| format!("r{row:03},{}\n", format!("v{row:03}").repeat(2500)));
    let input = format!("k,v\n{}", String::from_iter(rows));
    let load = Load::new(json!({
        "s3": {"endpoint": proxy.endpoint},
        "staging": {"uri": bucket.uri("staging")},
        "sources": [{"name": "input", "uri": "input.csv"}],
        "targets": [{"name": "files", "files": {"uri": "out", "format": "csv"}, "tables": [{"name": "t"}]}],
    }));
    load.write("input.csv", &input);
    load.run();

    let parts = fs::read_dir(load.folder().join("out/t")).unwrap().flatten();
    let parts = parts.filter(|part| part.file_name().to_string_lossy().starts_with("part-"));
    let published = String::from_iter(parts.map(|part| fs::read_to_string(part.path()).unwrap()));
    assert!(published.lines().skip(1).eq(input.lines().skip(1)));
    // The check and the copy each take four ranges, and half of all requests break.
    assert_eq!(reads.load(SeqCst), 2 * 2 * 4);
}

#[test]
fn all_files_targets_together_publish_as_many_parts_at_once_as_memory_allows() {
    let most_at_once = |memory: &str| {
        let (bucket, proxy) = (Bucket::create(), Proxy::start());
        let (under_way, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
        let seen = most.clone();
        proxy.set(move |request| {
            if request.is("PUT", "/out-") && request.path.contains("/part-") {
                seen.fetch_max(under_way.fetch_add(1, SeqCst) + 1, SeqCst);
                thread::sleep(Duration::from_secs(1));
                under_way.fetch_sub(1, SeqCst);
            }
            Fate::Pass
        });
        let targets = ["out-a", "out-b"].map(
            |name| json!({"name": name, "files": {"uri": bucket.uri(name)}, "tables": [{"name": "t"}]}),
        );
        let load = Load::new(json!({
            "s3": {"endpoint": proxy.endpoint},
            "staging": {"uri": "staging"},
            "sources": [{"name": "input", "uri": "input.csv"}],
            "targets": targets,
            "workers": {"taskSize": "1Ki", "resources": {"limits": {"memory": memory}}},
        }));
        let rows = (0..200).map(|row| format!("r{row:03},v{row:03}\n"));
        load.write("input.csv", format!("k,v\n{}", String::from_iter(rows)));
        load.run();
        most.load(SeqCst)
    };
    assert!(most_at_once("2Gi") > 2);
    assert_eq!(most_at_once("256Mi"), 2);
}

#[test]
fn a_bare_400_a_throttled_kms_and_a_key_that_a_batch_did_not_delete_cost_only_a_pod() {
    const UNDELETED: &str =
        "<DeleteResult><Error><Key>k</Key><Code>InternalError</Code></Error></DeleteResult>";
    const THROTTLED: &str = "<Error><Code>KMS.ThrottlingException</Code></Error>";
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    let steps = Arc::new(Mutex::new(vec![
        ("POST", "?delete", Fate::Answer("200 OK", UNDELETED)),
        ("PUT", "/receipts/", Fate::Pass),
        (
            "PUT",
            "cut.json",
            Fate::Answer("400 Bad Request", THROTTLED),
        ),
        ("HEAD", "/scan/0.json", Fate::Answer("400 Bad Request", "")),
    ]));
    let left = steps.clone();
    scenario.s3.set(move |request| {
        let mut steps = steps.lock().unwrap();
        let step = steps.pop_if(|(method, words, _)| request.is(method, words));
        step.map_or(Fate::Pass, |(.., fate)| fate)
    });
    Pods::new(&scenario, 1).attempt().unwrap();
    assert_eq!(*left.lock().unwrap(), []);
    assert_eq!(scenario.leftovers(), [""; 0]);
}

/// Sampling would not meet the damage, and the servers would take the files.
#[test]
fn a_store_file_that_was_damaged_in_staging_is_never_loaded_and_the_retry_writes_it_anew() {
    let tables = Tables::new();
    for (seed, file) in (0..).zip(["/f/", "Data.db", "Index.db", "Filter.db"]) {
        let mut scenario = Scenario::new(&tables, seed);
        scenario.spec["verify"] = "none".into();
        scenario.once(
            move |request| request.is("PUT", file) && request.path.contains("/write/"),
            || Fate::Corrupt,
        );
        let phrases = [
            file,
            "fails its checksum",
            "PartiallyLoaded",
            "not in: ",
            "loads everything anew",
        ];
        assert_says(&scenario.attempt().unwrap_err(), &phrases);
        scenario.attempt().unwrap();
        assert_eq!(scenario.leftovers(), [""; 0]);
    }
}

#[test]
fn a_damaged_run_or_manifest_fails_its_stage_and_the_retry_plans_anew() {
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    let mut pods = Pods::new(&scenario, 1);
    scenario.once(
        |request| request.is("PUT", "/scan/") && !request.is_conditional,
        || Fate::Corrupt,
    );
    assert_says(
        &pods.attempt().unwrap_err(),
        &["write failed", "CorruptStaging", "/scan/", "checksum"],
    );

    let (bucket, name) = (tables.bucket.clone(), scenario.name.clone());
    scenario.once(
        |request| request.is("PUT", "cut.json"),
        move || {
            let plans = bucket
                .keys(&name)
                .into_iter()
                .filter(|key| key.ends_with("plan.json"));
            plans.for_each(|key| bucket.put(&key, &bucket.text(&key).as_bytes()[..100]));
            Fate::Pass
        },
    );
    assert_says(
        &pods.attempt().unwrap_err(),
        &["write failed", "CorruptStaging", "plan.json", "damaged"],
    );
    pods.attempt().unwrap();
    assert_eq!(scenario.leftovers(), [""; 0]);
}

#[test]
fn an_input_that_is_replaced_after_plan_fails_the_run_and_the_retry_loads_the_new_one() {
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    let (bucket, key) = (
        tables.bucket.clone(),
        format!("{}/input.csv", scenario.name),
    );
    let corrected = bucket.text(&key);
    bucket.put(&key, corrected.replace(&scenario.name, "first-version"));
    scenario.once(
        |request| request.is("PUT", "/scan/0.json"),
        move || {
            bucket.put(&key, corrected);
            Fate::Pass
        },
    );
    let mut pods = Pods::new(&scenario, 1);
    assert_says(
        &pods.attempt().unwrap_err(),
        &["BadInput", "input.csv", "replaced or removed after plan"],
    );
    assert!(tables.read().iter().all(|rows| rows.is_empty()));
    pods.attempt().unwrap();
}

#[test]
fn a_store_that_ignores_conditional_writes_fails_in_plan() {
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    scenario.s3.set(|_| Fate::IgnoreCondition);
    let mut pods = Pods::new(&scenario, 1);
    for _ in ["the run", "its retry"] {
        assert_says(
            &pods.attempt().unwrap_err(),
            &["plan failed", "InvalidSpec", "ignores `If-None-Match`"],
        );
    }
}
