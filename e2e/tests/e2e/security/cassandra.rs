//! TLS on both of Cassandra's ports, and nodes behind NAT.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use bulkload_e2e::{
    cassandra::{Cassandra, Keyspace, SUPERUSER, text},
    cassandra_proxy::{Faults, Proxy},
};
use rustls::ServerConnection;

use super::*;

const SETTINGS: &str = "/targets/0/cassandra";

/// A table `t`, and a role named after its keyspace with the documented permissions alone.
pub fn protected_table() -> (Keyspace, Value) {
    let keyspace = Cassandra::secure().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k text PRIMARY KEY, v int)");
    keyspace.query(&format!(
        "CREATE ROLE $ks WITH LOGIN = true AND PASSWORD = '{PLANTED}'"
    ));
    for grant in documented("sql").lines() {
        keyspace.query(
            &grant
                .replace("ads.events", "$ks.t")
                .replace("loader", "$ks"),
        );
    }
    let settings = json!({"contactPoints": keyspace.cluster.contacts, "credentialsSecret": "login", "tls": mutual_tls()});
    let target = json!({"name": "cassandra", "cassandra": settings, "tables": [{"name": format!("{}.t", keyspace.name)}]});
    (keyspace, target)
}

fn protected() -> (Keyspace, Case) {
    let (keyspace, target) = protected_table();
    let case = Case::new(target, &["ca", "other-ca", "client", "stranger", "expired"]);
    case.secret(
        "login",
        &[("username", &keyspace.name), ("password", PLANTED)],
    );
    (keyspace, case)
}

#[track_caller]
pub fn assert_loaded(keyspace: &Keyspace) {
    let rows = keyspace.query("SELECT k, v FROM $ks.t");
    let mut lines: Vec<_> = rows
        .iter()
        .map(|row| format!("{},{}\n", text(row, "k"), text(row, "v")))
        .collect();
    lines.sort();
    assert_eq!(format!("k,v\n{}", lines.concat()), csv(ROWS));
}

/// Serves each connection to a new port on loopback, which it returns.
fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
    port
}

/// A port that leads to `server`, as NAT would, and the count of its connections.
fn forward(server: String) -> (u16, Arc<AtomicUsize>) {
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    let port = listen(move |client| {
        counter.fetch_add(1, Ordering::Relaxed);
        let server = TcpStream::connect(&server).unwrap();
        thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                scope.spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        });
    });
    (port, connections)
}

fn expired_server() -> u16 {
    let config = secrets::tls_server("expired");
    listen(move |mut client| {
        drop(
            ServerConnection::new(config.clone())
                .unwrap()
                .complete_io(&mut client),
        )
    })
}

#[test]
fn a_role_with_the_documented_permissions_loads_and_counts_over_mutual_tls() {
    let (keyspace, case) = protected();
    case.run("", json!({}));
    assert_loaded(&keyspace);
    case.reads_back("cassandra", "contactPoints");

    let mut count = case.verbose(bulkload());
    count.args([
        "count",
        "--cassandra",
        &keyspace.cluster.contacts[0],
        &format!("{}.t", keyspace.name),
    ]);
    count.args(["--connection", &json!({"tls": mutual_tls()}).to_string()]);
    count.env("BULKLOAD_SECRETS", case.load.folder().join("secrets"));
    count
        .env("CASSANDRA_USERNAME", &keyspace.name)
        .env("CASSANDRA_PASSWORD", PLANTED);
    assert_eq!(
        case.printed(count.output().unwrap(), true).0,
        format!("{ROWS}\n")
    );
}

#[test]
fn a_fault_in_tls_names_its_field() {
    let (_keyspace, case) = protected();
    let key = String::from_utf8(secrets::read("client")["tls.key"].clone()).unwrap();
    let certificate = String::from_utf8(secrets::read("stranger")["tls.crt"].clone()).unwrap();
    case.secret(
        "mismatched",
        &[("tls.crt", &certificate), ("tls.key", &key)],
    );
    case.secret(
        "garbled",
        &[
            ("ca.crt", PLANTED),
            ("tls.crt", &certificate),
            ("tls.key", PLANTED),
        ],
    );
    let expired = format!("127.0.0.1:{}", expired_server());
    for (changes, phrases) in [
        (
            json!({"tls": null}),
            &["demand TLS", "set `cassandra.tls`"][..],
        ),
        (
            json!({"tls": {"caSecret": "other-ca"}}),
            &["UnknownIssuer", "`cassandra.tls.caSecret`"],
        ),
        (
            json!({"tls": {"caSecret": "other-ca", "verifyHostname": false}}),
            &["UnknownIssuer"],
        ),
        (json!({"tls": {"caSecret": null}}), &["caSecret"]),
        (
            json!({"tls": {"caSecret": null, "verifyHostname": false}}),
            &["cassandra.tls: verifyHostname"],
        ),
        (
            json!({"tls": {"caSecret": "garbled"}}),
            &["cassandra.tls: caSecret: `ca.crt` holds no certificates"],
        ),
        (
            json!({"tls": {"serverName": "other.stack.test"}}),
            &["other.stack.test", "`cassandra.tls.serverName`"],
        ),
        (
            json!({"contactPoints": [expired]}),
            &["certificate expired", "renew"],
        ),
        (
            json!({"tls": {"certificateSecret": null}}),
            &["cassandra.tls.certificateSecret"],
        ),
        (
            json!({"tls": {"certificateSecret": "expired"}}),
            &["cassandra.tls.certificateSecret"],
        ),
        (
            json!({"tls": {"certificateSecret": "stranger"}}),
            &["cassandra.tls.certificateSecret"],
        ),
        (
            json!({"tls": {"certificateSecret": "mismatched"}}),
            &["certificateSecret: `tls.key` is not the key"],
        ),
        (
            json!({"tls": {"certificateSecret": "garbled"}}),
            &["certificateSecret: `tls.key` holds no private key"],
        ),
        (
            json!({"storageTls": {"enabled": false}}),
            &["storage port", "demand TLS", "`cassandra.storageTls`"],
        ),
        (
            json!({"storageTls": {"caSecret": "other-ca"}}),
            &["storage port", "`cassandra.storageTls.caSecret`"],
        ),
        (
            json!({"storageTls": {"caSecret": "ca"}}),
            &["storage port", "cassandra.storageTls.certificateSecret"],
        ),
        (
            json!({"contactPoints": Cassandra::v5().contacts}),
            &["does not speak TLS", "cassandra.tls.enabled"],
        ),
    ] {
        case.refuses(SETTINGS, changes, phrases);
    }
}

#[test]
fn a_node_behind_nat_is_reached_on_other_ports_and_still_has_its_name_checked() {
    let (keyspace, case) = protected();
    let host = keyspace.cluster.hosts()[0];
    let [(cql, _), (storage, streams)] = [9042, 7000].map(|port| forward(format!("{host}:{port}")));
    let contacts = json!([format!("127.0.0.1:{cql}")]);
    case.refuses(
        SETTINGS,
        json!({"contactPoints": contacts}),
        &["not valid for name", "`cassandra.tls.serverName`"],
    );
    let unchecked = json!({"serverName": "other.stack.test", "verifyHostname": false});
    for tls in [json!({"serverName": "server.stack.test"}), unchecked] {
        case.refuses(
            SETTINGS,
            json!({"contactPoints": contacts, "tls": tls}),
            &["`cassandra.addressMap`"],
        );
    }

    let map = json!({host: {"host": "127.0.0.1", "cqlPort": cql, "storagePort": storage}});
    case.run(
        SETTINGS,
        json!({"contactPoints": contacts, "addressMap": map}),
    );
    assert_loaded(&keyspace);
    assert!(
        streams.load(Ordering::Relaxed) >= 2,
        "plan's probe and the stream both take the mapped port"
    );
}

#[test]
fn peers_that_announce_dead_addresses_are_loaded_through_the_address_map() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k text PRIMARY KEY, v int)");
    let proxy = Proxy::start(
        &keyspace.cluster,
        Faults {
            unreachable: vec![1, 2],
            ..Faults::default()
        },
    );
    let settings = json!({"contactPoints": [proxy.contact()], "credentialsSecret": "login"});
    let table = json!({"name": format!("{}.t", keyspace.name)});
    let case = Case::new(
        json!({"name": "ring", "cassandra": settings, "tables": [table]}),
        &[],
    );
    case.secret("login", &[("username", SUPERUSER), ("password", SUPERUSER)]);
    case.refuses("", json!({}), &["2 of 3 replicas cannot be reached"]);

    let detour = |node: usize| {
        (
            proxy.hosts[node].to_string(),
            json!({"host": keyspace.cluster.hosts()[node]}),
        )
    };
    case.run(
        SETTINGS,
        json!({"addressMap": Value::from_iter([1, 2].map(detour))}),
    );
    assert_loaded(&keyspace);
    assert_eq!(
        keyspace.holders("t", &["r0000".into()]),
        [keyspace.cluster.hosts()]
    );
}
