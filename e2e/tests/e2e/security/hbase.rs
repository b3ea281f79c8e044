//! HBase with Kerberos, TLS and its access controller, on a Kerberized HDFS.

use std::{
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use bulkload_e2e::{
    hbase::{self, Family, Table},
    output,
    running::Running,
    s3::Bucket,
    s3_proxy::{Fate, Proxy},
    unique,
};

use super::*;
use crate::input::hdfs::as_loader;

const SETTINGS: &str = "/targets/0/hbase";

fn has_tls() -> bool {
    stack::variable("HBASE_SECURE_TLS") == "true"
}

/// A table of two regions on which `user` has the documented permissions alone, and a folder in HDFS to load from.
pub fn protected_table(user: &str) -> (Table, String, Value) {
    let table = Table::secure(&[Family::new("f")], &[b"r0020"]);
    table.grant(
        user,
        documented("ruby")
            .split('\'')
            .nth(3)
            .expect("a grant names its actions"),
    );
    let folder = format!("{}/loader/{}", stack::variable("HDFS_URI"), unique("load"));
    let settings = json!({
        "masters": [stack::variable("HBASE_SECURE_MASTER")],
        "tls": has_tls().then(mutual_tls),
        "kerberos": {"principal": format!("{user}@STACK.TEST"), "credentialsSecret": user},
        "loadFrom": folder,
        "hdfs": {"dfs.data.transfer.protection": "privacy"},
    });
    let target = json!({"name": "hbase", "hbase": settings, "tables": [{"name": table.name, "select": CELLS}]});
    (table, folder, target)
}

fn protected(user: &str) -> (Table, String, Case) {
    let (table, folder, target) = protected_table(user);
    (
        table,
        folder,
        Case::new(
            target,
            &[
                "ca", "other-ca", "client", "stranger", "outsider", "outdated", user,
            ],
        ),
    )
}

/// Staging lasts as long as the bucket is kept.
fn stage_through_proxy(case: &mut Case) -> (Bucket, Proxy) {
    let (bucket, proxy) = (Bucket::create(), Proxy::start());
    case.spec["staging"]["uri"] = bucket.uri("staging").into();
    case.spec["s3"] = json!({"endpoint": proxy.endpoint});
    (bucket, proxy)
}

#[test]
fn a_user_with_the_documented_permissions_loads_through_hdfs_at_every_level_of_protection() {
    for (protection, chosen) in [
        (None, "Privacy"),
        (Some("integrity"), "Integrity"),
        (Some("authentication"), "Auth"),
    ] {
        let (table, folder, mut case) = protected("loader");
        case.spec["targets"][0]["hbase"]["kerberos"]["protection"] = json!(protection);
        let log = case.run("", json!({}));
        assert_says(&log, &[&format!("protection={chosen}")]);
        assert_eq!(table.dump(), cells());
        case.reads_back("hbase", "masters");
        assert_eq!(
            table.hdfs_entries(&folder),
            ["default", "default/test", "default/test/runs"]
        );
        let audit = fs::read(format!("{}/hdfs.log", stack::variable("STACK_STATE"))).unwrap();
        let path = folder.trim_start_matches(&stack::variable("HDFS_URI"));
        let renames = String::from_utf8_lossy(&audit)
            .matches(&format!("cmd=rename\tsrc={path}/"))
            .count();
        assert_eq!(renames, 2, "each region's file is renamed, and not copied");
    }
}

#[test]
fn a_retry_loads_the_same_files_although_a_rename_has_taken_them() {
    let (table, _, mut case) = protected("loader");
    let (_bucket, proxy) = stage_through_proxy(&mut case);
    proxy.set(|request| match request.is("PUT", "/loaded/") {
        true => Fate::Answer("403 Forbidden", ""),
        false => Fate::Pass,
    });
    let stopped = case.command(&["run"], "", json!({})).output().unwrap();
    assert_says(&case.printed(stopped, false).1, &["S3 refused access"]);
    assert!(!table.dump().is_empty());

    proxy.set(|_| Fate::Pass);
    assert_says(&case.run("", json!({})), &["resuming with the files"]);
    assert_eq!(table.dump(), cells());
}

#[test]
fn a_file_that_was_damaged_in_staging_does_not_get_through_hdfs() {
    let (table, folder, mut case) = protected("loader");
    let (_bucket, proxy) = stage_through_proxy(&mut case);
    proxy.set(|request| match request.is("PUT", "/e2e/") {
        true => Fate::Corrupt,
        false => Fate::Pass,
    });
    table.merge_regions();
    let stopped = case.command(&["run"], "", json!({})).output().unwrap();
    let phrases = ["fails its checksum", "loads everything anew"];
    assert_says(&case.printed(stopped, false).1, &phrases);
    assert_eq!(table.raw(), []);
    let left = table.hdfs_entries(&folder);
    let is_offer =
        |entry: &String| entry.split('/').count() > "default/test/runs/key".split('/').count();
    assert!(!left.iter().any(is_offer), "{left:?}");

    proxy.set(|_| Fate::Pass);
    case.run("", json!({}));
    assert_eq!(table.dump(), cells());
}

/// Loads one file, and returns the log. During each upload, HDFS's shell runs the next command on the upload's folder.
fn load_while_offers_get(commands: &'static [&'static [&'static str]]) -> String {
    let (table, folder, mut case) = protected("loader");
    let (_bucket, proxy) = stage_through_proxy(&mut case);
    table.merge_regions();
    let offers = format!("{folder}/default/test/runs/*/*");
    let reads = AtomicUsize::new(0);
    proxy.set(move |request| {
        if request.is("GET", "/e2e/")
            && let Some(command) = commands.get(reads.fetch_add(1, SeqCst))
        {
            output(as_loader("Shell").args(*command).arg(&offers));
        }
        Fate::Pass
    });
    let log = case.run("", json!({}));
    assert_eq!((table.dump(), table.store_files()), (cells(), 1));
    assert_eq!(
        table.hdfs_entries(&folder),
        ["default", "default/test", "default/test/runs"]
    );
    log
}

/// As between encryption zones.
#[test]
fn a_server_that_cannot_rename_a_file_is_asked_to_copy_it() {
    let log = load_while_offers_get(&[&["-chmod", "511"], &["-chmod", "711"]]);
    assert_says(&log, &["so it is asked to copy them"]);
}

#[test]
fn an_upload_that_hdfs_breaks_off_is_made_again() {
    let log = load_while_offers_get(&[&["-rm", "-r"]]);
    assert_says(&log, &["an upload to HDFS failed"]);
    assert!(!log.contains("asked to copy"));
}

#[test]
fn replies_of_many_megabytes_survive_wrapping() {
    let (table, _, case) = protected("loader");
    let select = r#"SELECT k AS rowkey, repeat(md5(v), 4000) AS "f:v" FROM input"#;
    let mut target = case.spec["targets"][0].clone();
    target["tables"][0]["select"] = select.into();
    case.run("", json!({"verify": "full", "targets": [target]}));
    assert_eq!(table.get(["r0049"])[0].value.len(), 128_000);
}

#[test]
fn a_run_that_outlasts_its_tickets_takes_new_ones() {
    let (table, _, mut case) = protected("brief");
    let bucket = Bucket::create();
    let direct = json!({"masters": null, "zookeeper": [stack::variable("HBASE_SECURE_ZOOKEEPER")], "loadFrom": null, "hdfs": null});
    merge(&mut case.spec["targets"][0]["hbase"], direct);
    case.spec["staging"]["uri"] = bucket.uri("staging").into();
    let mut run = Running::start(&mut case.command(
        &["run"],
        "/sources/0",
        json!({"waitFor": {"uri": "marker"}}),
    ));
    run.await_log("authenticated by Kerberos");

    // The tickets that the run holds now last ten seconds, and it can't end before the marker is there.
    thread::sleep(Duration::from_secs(11));
    case.load.write("marker", "");
    run.await_success();
    assert_eq!(table.dump(), cells());
    let issued = fs::read_to_string(format!("{}/kdc.log", stack::variable("STACK_STATE"))).unwrap();
    assert!(
        issued
            .lines()
            .filter(|line| line.contains("ISSUE") && line.contains("brief@STACK.TEST for krbtgt"))
            .count()
            > 1
    );
}

#[test]
fn a_fault_in_kerberos_tls_or_hdfs_names_its_field() {
    let (table, _, case) = protected("loader");
    let login = |principal: &str, secret: &str| json!({"kerberos": {"principal": principal, "credentialsSecret": secret}});
    let service = |principal: String| json!({"kerberos": {"servicePrincipal": principal}});
    let plain_server = json!({"masters": [hbase::master()], "tls": null});
    let mut faults = vec![
        (
            json!({"kerberos": null}),
            &["Authentication is required", "set `hbase.kerberos`"][..],
        ),
        (
            login("outsider", "outdated"),
            &[
                "Preauthentication failed",
                "hbase.kerberos.credentialsSecret",
            ],
        ),
        (
            login("loader", "outsider"),
            &["`loader` can't log in", "hbase.kerberos.principal"],
        ),
        (
            login("loader", "ca"),
            &["hbase.kerberos.credentialsSecret", "has no key `keytab`"],
        ),
        (
            login("outsider", "outsider"),
            &["Insufficient permissions", "outsider", "R and C"],
        ),
        (
            service("nothing/_HOST".into()),
            &[
                "not found in Kerberos database",
                "hbase.kerberos.servicePrincipal",
            ],
        ),
        (
            service("hdfs/_HOST".into()),
            &[
                "refused our Kerberos ticket",
                "hbase.kerberos.servicePrincipal",
            ],
        ),
        (plain_server, &["does not use Kerberos", "hbase.kerberos"]),
        (
            json!({"loadFrom": format!("{}/hbase/closed", stack::variable("HDFS_URI"))}),
            &["hbase.loadFrom", "denied"],
        ),
        (
            json!({"hdfs": {"hadoop.security.authentication": "simple"}}),
            &["hbase.loadFrom", "hbase.hdfs"],
        ),
        (
            json!({"hdfs": null}),
            &["hbase.loadFrom", "dfs.data.transfer.protection"],
        ),
    ];
    if has_tls() {
        faults.extend([
            (json!({"tls": null}), &["demand TLS", "set `hbase.tls`"][..]),
            (
                json!({"tls": null, "kerberos": null}),
                &["demand TLS", "set `hbase.tls`"],
            ),
            (
                json!({"tls": {"caSecret": "other-ca"}}),
                &["UnknownIssuer", "`hbase.tls.caSecret`"],
            ),
            (
                json!({"tls": {"serverName": "other.stack.test"}}),
                &["other.stack.test", "`hbase.tls.serverName`"],
            ),
            (
                json!({"tls": {"certificateSecret": null}}),
                &["hbase.tls.certificateSecret"],
            ),
            (
                json!({"tls": {"certificateSecret": "stranger"}}),
                &["hbase.tls.certificateSecret"],
            ),
            (
                json!({"masters": [hbase::master()]}),
                &["does not speak TLS", "hbase.tls.enabled"],
            ),
        ]);
    }
    faults
        .into_iter()
        .for_each(|(changes, phrases)| case.refuses(SETTINGS, changes, phrases));

    // Loading without reading would only fail after the load, in verify.
    table.grant("outsider", "C");
    case.refuses(
        SETTINGS,
        login("outsider", "outsider"),
        &["Insufficient permissions", "R and C"],
    );
    assert_eq!(table.raw(), []);
}

mod outage {
    use super::*;

    /// Returns once the NameNode says so.
    fn make_hdfs_nearly_full(is_full: bool) {
        let marker = format!("{}/hdfs/nearly-full", stack::variable("STACK_STATE"));
        match is_full {
            true => fs::write(marker, "").unwrap(),
            false => fs::remove_file(marker).unwrap(),
        }
        let capacity = (1_u64 << 50).to_string();
        let says_full = || output(as_loader("Shell").arg("-df")).contains(&capacity);
        assert!((0..30).any(|_| says_full() == is_full));
    }

    #[test]
    fn a_load_stops_before_hdfs_is_full_and_goes_on_once_there_is_room() {
        let (table, _, mut case) = protected("loader");
        let (_bucket, proxy) = stage_through_proxy(&mut case);
        case.spec["targets"][0]["hbase"]["hdfs"]["dfs.replication"] = "2".into();
        proxy.set(|request| {
            if request.is("PUT", "/admitted.json") {
                make_hdfs_nearly_full(true);
            }
            Fate::Pass
        });
        let [in_load, in_plan] =
            ["run", "check"].map(|verb| case.command(&[verb], "", json!({})).output().unwrap());
        proxy.set(|_| Fate::Pass);
        make_hdfs_nearly_full(false);
        for stopped in [in_load, in_plan] {
            let phrases = [
                "hbase.loadFrom",
                "of 1073741824 MiB",
                "a replication of 2",
                "make room",
            ];
            assert_says(&case.printed(stopped, false).1, &phrases);
        }
        assert_eq!(table.raw(), []);

        assert_says(&case.run("", json!({})), &["resuming with the files"]);
        assert_eq!(table.dump(), cells());
    }

    #[test]
    fn an_upload_stops_when_others_fill_hdfs_during_it() {
        let (table, _, mut case) = protected("loader");
        let (_bucket, proxy) = stage_through_proxy(&mut case);
        // With one file, no later upload can find HDFS full at its start.
        table.merge_regions();
        let filled = Once::new();
        proxy.set(move |request| {
            if request.is("GET", "/e2e/") {
                filled.call_once(|| {
                    make_hdfs_nearly_full(true);
                    thread::sleep(Duration::from_secs(3));
                });
            }
            Fate::Pass
        });
        let stopped = case.command(&["run"], "", json!({})).output().unwrap();
        make_hdfs_nearly_full(false);
        assert_says(&case.printed(stopped, false).1, &["make room"]);
        assert_eq!(table.raw(), []);
    }
}
