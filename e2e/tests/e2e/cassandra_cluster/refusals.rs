//! Faults that are found before anything is streamed.

use bulkload_e2e::{
    cassandra::{Cassandra, Keyspace, text},
    cassandra_proxy::{Faults, Proxy, replace},
};
use serde_json::json;

use super::{Load, TABLE, assert_says, eventually, load, load_rows, mentions, on_reply, simple};

/// Runs a load through a proxy, and gives its error if the proxy saw no session.
fn refusal(keyspace: &Keyspace, faults: Faults, load: impl FnOnce(&Proxy) -> Load) -> String {
    let proxy = Proxy::start(&keyspace.cluster, faults);
    let error = load(&proxy).fail();
    assert!(
        proxy.sessions().iter().all(|count| *count == 0),
        "something was streamed before: {error}"
    );
    error
}

#[test]
fn a_table_that_cannot_be_loaded_fails_in_plan() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.counted (k int PRIMARY KEY, v counter)");
    keyspace.query("CREATE TABLE $ks.clustered (k int, day date, v text, PRIMARY KEY (k, day))");
    keyspace.query(
        "CREATE MATERIALIZED VIEW $ks.by_day AS SELECT * FROM $ks.clustered \
         WHERE k IS NOT NULL AND day IS NOT NULL PRIMARY KEY (day, k)",
    );
    for (name, causes) in [
        ("$ks.counted", &["counter"][..]),
        ("$ks.clustered", &["day", "key"]),
        ("$ks.by_day", &["materialized view", "`clustered`"]),
        ("$ks.conted", &["no table `conted`", "counted"]),
        ("nowhere.t", &["no keyspace `nowhere`"]),
        ("t", &["keyspace.table"]),
    ] {
        let name = json!(name.replace("$ks", &keyspace.name));
        let named = |proxy: &Proxy| {
            load(&keyspace, &proxy.contact(), 3)
                .with("/targets/0/load", json!({"allowViews": true}))
                .with("/targets/0/tables/0/name", name)
        };
        assert_says(&refusal(&keyspace, Faults::default(), named), causes);
    }
}

#[test]
fn a_bad_record_names_its_object_line_and_column_and_nothing_is_streamed() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.t (name text PRIMARY KEY, small tinyint)");
    let long_key = format!("{},1", "x".repeat(65_536));
    for (line, column) in [("b,128", "small"), (",1", "name"), (&long_key, "name")] {
        let rows = format!("name,small\na,1\n{line}\nc,3\n");
        let error = refusal(&keyspace, Faults::default(), |proxy| {
            load_rows(&keyspace, &proxy.contact(), &rows)
        });
        assert_says(&error, &["rows.csv", "line 3", column]);
    }
}

#[test]
fn a_cluster_that_cannot_be_loaded_fails_in_plan() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(2));
    keyspace.query(TABLE);
    let refused = |faults| {
        refusal(&keyspace, faults, |proxy| {
            load(&keyspace, &proxy.contact(), 3)
        })
    };

    let other_partitioner =
        on_reply(|_, reply| replace(reply, b"Murmur3Partitioner", b"AnotherPartitioner"));
    assert_says(
        &refused(other_partitioner),
        &["partitioner is org.apache.cassandra.dht.AnotherPartitioner"],
    );
    assert_says(
        &refused(Faults {
            demands_tls: true,
            ..Faults::default()
        }),
        &["3 of 3 replicas", "demand TLS"],
    );
    assert_says(
        &refused(Faults {
            unreachable: vec![0],
            ..Faults::default()
        }),
        &["contactPoints", "no contact point"],
    );

    let proxy = Proxy::start(
        &keyspace.cluster,
        Faults {
            unreachable: vec![1, 2],
            ..Faults::default()
        },
    );
    let peers = format!("{}:7000, {}:7000", proxy.hosts[1], proxy.hosts[2]);
    assert_says(
        &load(&keyspace, &proxy.contact(), 3).fail(),
        &["2 of 3 replicas cannot be reached", &peers],
    );
    assert_eq!(proxy.sessions(), [0; 3]);
}

#[test]
fn a_replica_that_takes_connections_and_says_nothing_is_named() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    let proxy = Proxy::start(
        &keyspace.cluster,
        Faults {
            frozen: vec![1],
            ..Faults::default()
        },
    );
    let frozen = format!("1 of 3 replicas cannot be reached: {}:7000", proxy.hosts[1]);
    assert_says(
        &load(&keyspace, &proxy.contact(), 3).fail(),
        &[&frozen, "timed out"],
    );
}

#[test]
fn nodes_that_disagree_on_the_schema_fail_in_plan() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    let disagreement = on_reply(|node, reply| {
        if node == 2 && mentions(reply, "schema_version") {
            *reply.last_mut().unwrap() ^= 1;
        }
    });
    let error = refusal(&keyspace, disagreement, |proxy| {
        load(&keyspace, &proxy.contact(), 3)
    });
    assert_says(&error, &["disagree on the schema", "version"]);
}

#[test]
fn two_nodes_that_claim_one_token_fail_in_plan() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    let peers = keyspace.query("SELECT tokens FROM system.peers_v2");
    // The proxy can only swap tokens of one length.
    let [kept, taken] = [0, 1].map(|peer| {
        let mut tokens = text(&peers[peer], "tokens").split('\'');
        let token = tokens.find(|token| token.len() == 19 && token.parse::<i64>().is_ok());
        token.unwrap().to_owned()
    });
    let rivalry = on_reply(move |_, reply| replace(reply, taken.as_bytes(), kept.as_bytes()));
    let error = refusal(&keyspace, rivalry, |proxy| {
        load(&keyspace, &proxy.contact(), 3)
    });
    assert_says(&error, &["the same token", "remove the old one's row"]);
}

#[test]
fn a_role_needs_its_password_and_only_the_documented_rights() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(2));
    keyspace.query(TABLE);
    let role = &keyspace.name;
    keyspace.query("CREATE ROLE $ks WITH LOGIN = true AND PASSWORD = 'planted-right'");
    let as_role = |contact: &str, password| load(&keyspace, contact, 20).login(role, password);
    let refused = |password| {
        refusal(&keyspace, Faults::default(), |proxy| {
            as_role(&proxy.contact(), password)
        })
    };

    let error = refused("planted-wrong");
    assert_says(
        &error,
        &["credentialsSecret", "refused the user name or the password"],
    );
    assert!(!error.contains("planted"), "{error}");
    let anonymous = |proxy: &Proxy| {
        load(&keyspace, &proxy.contact(), 3)
            .with("/targets/0/cassandra/credentialsSecret", json!(null))
    };
    assert_says(
        &refusal(&keyspace, Faults::default(), anonymous),
        &["credentialsSecret", "asks for a user name"],
    );

    assert_says(
        &refused("planted-right"),
        &["no SELECT permission", "gossip_info"],
    );
    // Nodes cache a role's rights for a moment.
    let contact = &keyspace.cluster.contacts[0];
    keyspace.query("GRANT SELECT ON system_views.gossip_info TO $ks");
    eventually(|| {
        as_role(contact, "planted-right")
            .fail()
            .contains(&format!("<table {role}.t>"))
    });
    assert_eq!(keyspace.dump("t"), []);
    keyspace.query("GRANT SELECT ON $ks.t TO $ks");
    eventually(|| as_role(contact, "planted-right").passes_check());
    as_role(contact, "planted-right").run();
    assert_eq!(keyspace.dump("t").len(), 20);
    keyspace.query("DROP ROLE $ks");
}

#[test]
fn ignoring_a_stranger_or_the_only_replica_fails_in_plan() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(1));
    keyspace.query(TABLE);
    let ignoring = |proxy: &Proxy, node: String| {
        load(&keyspace, &proxy.contact(), 3).with("/targets/0/load", json!({"ignoreNodes": [node]}))
    };
    let error = refusal(&keyspace, Faults::default(), |proxy| {
        ignoring(proxy, proxy.hosts[1].to_string())
    });
    assert_says(&error, &["load.ignoreNodes", "no replica but"]);
    let error = refusal(&keyspace, Faults::default(), |proxy| {
        ignoring(proxy, "127.0.0.99".into())
    });
    assert_says(&error, &["load.ignoreNodes", "127.0.0.99 is not a node"]);
}
