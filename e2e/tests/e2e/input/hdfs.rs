//! Sources in a Kerberized HDFS, which Hadoop's own shell fills.

use std::process::Command;

use bulkload_e2e::{
    assert_says,
    cli::Load,
    jvm::Jvm,
    output,
    s3::Bucket,
    secrets,
    stack::{self, variable},
    unique,
};
use serde_json::{Value, json};

use super::{rows, spec};

pub fn as_loader(class: &str) -> Command {
    let mut java = stack::java("hdfs", class);
    java.arg("loader@STACK.TEST");
    java.arg(secrets::folder("loader").join("keytab"));
    java
}

/// Copies a folder of the load to HDFS, and gives its path there.
pub fn upload(load: &Load, local: &str) -> String {
    let (mut shell, folder) = (as_loader("Shell"), format!("/loader/{}", unique("in")));
    shell.args(["-put", local, &folder]);
    output(shell.current_dir(load.folder()));
    folder
}

/// It needs the Secret `loader`. The first NameNode of `hdfs://service` is down.
pub fn source(uri: Value) -> Value {
    json!({
        "uri": uri,
        "kerberos": {"principal": "loader@STACK.TEST", "credentialsSecret": "loader"},
        "hdfs": {
            "dfs.data.transfer.protection": "privacy",
            "dfs.ha.namenodes.service": "a,b",
            "dfs.namenode.rpc-address.service.a": "127.0.0.1:1",
            "dfs.namenode.rpc-address.service.b": variable("HDFS_URI").trim_start_matches("hdfs://"),
        },
    })
}

#[test]
fn a_file_that_is_still_open_stops_the_run_until_it_is_closed() {
    let folder = format!("/loader/{}", unique("in"));
    let source = source(json!(format!("hdfs://service{folder}")));
    let load = Load::new(spec(source, "SELECT v FROM input", json!({}))).with_secrets(&["loader"]);
    let writer = Jvm::start(as_loader("OpenFile").arg(format!("{folder}/open.csv")));
    let take = |steps: &[&str]| {
        for step in steps {
            writer.call::<()>(&json!(step)).unwrap();
        }
    };
    // The NameNode gives no length at first, and then one that is too short.
    for steps in [&["create"][..], &["v", "a", "close", "append", "b"]] {
        take(steps);
        assert_says(
            &load.error(&["preview"]),
            &[&format!(
                "{folder}/open.csv: a writer still has this file open"
            )],
        );
    }
    take(&["close"]);
    assert_eq!(json!(rows(&load)), json!([{"v": "a"}, {"v": "b"}]));
}

#[test]
fn a_list_reads_hdfs_beside_s3_once_its_marker_is_there() {
    let (load, bucket) = (Load::new("").with_secrets(&["loader"]), Bucket::create());
    let large: String = (0..30_000).map(|n| format!("{n},{n:0100}\n")).collect();
    load.write("in/dt=1/a b.csv", "k,v\n1,a\n");
    load.write("in/dt=1/c.csv._COPYING_", "k,v\n1,half");
    load.write("in/dt=2/b.csv", "k,v\n2,b\n");
    load.write("in/_large/c.csv", format!("k,v\n{large}"));
    load.write("in/_SUCCESS", "");
    bucket.put("x.csv", "k,v\n3,s3\n");
    let (server, folder) = (variable("HDFS_URI"), upload(&load, "in"));

    let source = |uri: Value| {
        let mut source = source(uri);
        source["waitFor"] = json!({"uri": format!("{server}{folder}/_SUCCESS"), "timeout": "0s"});
        source
    };
    let select = "SELECT v, dt FROM input";
    let uris = json!([bucket.uri("x.csv"), format!("hdfs://service{folder}")]);
    let mut listed = source(uris);
    listed["hdfs"]["dfs.client.failover.resolve-needed.service"] = "true".into();
    listed["hdfs"]["dfs.client.failover.resolver.useFQDN.service"] = "false".into();
    load.edit(spec(listed, select, json!({})));
    let expected = json!([{"v": "s3", "dt": null}, {"v": "a", "dt": "1"}, {"v": "b", "dt": "2"}]);
    assert_eq!(json!(rows(&load)), expected);

    let tables = json!([{"name": "t", "select": "SELECT k, v FROM input"}]);
    let export = json!({"targets": [{"name": "out", "files": {"uri": "out"}, "tables": tables}]});
    let mut large = source(json!(format!("{server}{folder}/_large/*.csv")));
    load.edit(spec(large.clone(), "", export.clone()));
    assert_eq!(load.run().table("t")["written"], 30_000);
    large["waitFor"]["uri"] = format!("{server}{folder}/absent/_SUCCESS").into();
    load.edit(spec(large.clone(), "", export));
    load.assert_fails(&["absent/_SUCCESS did not appear"]);
    large["kerberos"] = Value::Null;
    load.edit(spec(large, select, json!({})));
    assert_says(&load.error(&["preview"]), &["hdfs://", "`kerberos`"]);
}
