//! PostgreSQL and MySQL tables as sources. The servers' own clients fill them.

mod mysql;
mod postgres;

use std::{
    io::{self, Read},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use bulkload_e2e::{
    assert_says,
    cassandra::Cassandra,
    cli::{Load, Report},
    json_lines, output,
    stack::{self, variable},
};
use serde_json::{Value, json};
use uuid::Uuid;

/// Dropped with this value.
struct Database {
    /// `postgres` or `mysql`.
    field: &'static str,
    name: String,
    host: String,
    login: [String; 2],
}

impl Database {
    fn create(field: &'static str, [host, port, user, password]: [&str; 4]) -> Self {
        let database = Self {
            field,
            name: format!("db_{}", Uuid::new_v4().simple()),
            host: format!("{}:{}", variable(host), variable(port)),
            login: [user, password].map(variable),
        };
        output(&mut database.client(None, &format!("CREATE DATABASE {}", database.name)));
        database
    }

    fn client(&self, database: Option<&str>, sql: &str) -> Command {
        let mut client = stack::command("client");
        client.arg(self.field);
        match self.field {
            "postgres" => client.args(["--set=ON_ERROR_STOP=1", "--command", sql]),
            _ => client
                .arg(format!("--port={}", variable("MYSQL_TCP_PORT")))
                .args(["--execute", sql]),
        };
        client.args(database);
        client
    }

    fn execute(&self, sql: &str) {
        output(&mut self.client(Some(&self.name), sql));
    }

    /// The source `t`.
    fn source(&self, table: &str) -> Value {
        let server = json!({"host": self.host, "database": self.name, "credentialsSecret": "db"});
        json!({"name": "t", self.field: server, "table": table})
    }

    fn load(&self, spec: Value) -> Load {
        Load::new(spec)
            .with("secrets/db/username", &self.login[0])
            .with("secrets/db/password", &self.login[1])
    }

    /// A load of CSV files, which is cut into ranges as `query` is not.
    fn export(&self, source: Value, select: &str) -> Load {
        let tables = json!([{"name": "t", "select": select}]);
        let target =
            json!({"name": "out", "files": {"uri": "out", "format": "csv"}, "tables": tables});
        self.load(json!({"sources": [source], "targets": [target]}))
    }

    fn query(&self, source: Value, sql: &str) -> Value {
        let load = self.load(json!({"sources": [source]}));
        json_lines(&output(load.command(&["query", "--json"]).arg(sql))).into()
    }

    /// Loads `kinds` into a Cassandra table with these columns, which must end as its twin does after these INSERTs.
    fn assert_arrives(&self, columns: &str, rows: &[Value]) {
        let keyspace = Cassandra::v5().keyspace();
        for table in ["loaded", "twin"] {
            keyspace.query(&format!("CREATE TABLE $ks.{table} ({columns})"));
        }
        for row in rows {
            let row = row.to_string().replace('\'', "''");
            keyspace.query(&format!("INSERT INTO $ks.twin JSON '{row}'"));
        }
        let tables =
            json!([{"name": format!("{}.loaded", keyspace.name), "select": "SELECT * FROM t"}]);
        let target =
            json!({"name": "c", "cassandra": keyspace.cluster.connection(), "tables": tables});
        let load = self.load(json!({"timeZone": "Europe/Oslo", "sources": [self.source("kinds")], "targets": [target]}));
        load.log_in();
        load.run();
        let (loaded, twin) = (keyspace.dump("loaded"), keyspace.dump("twin"));
        assert_eq!([loaded.len(), twin.len()], [rows.len(); 2]);
        for (loaded, twin) in loaded.iter().zip(&twin) {
            for (column, value) in twin {
                assert_eq!(&loaded[column], value, "{column} of {:?}", twin["id"]);
            }
        }
    }

    /// The table's column `n` counts from 1 to [`ROWS`]. It is read whole by `query` and in ranges by a load, and the
    /// connections are cut again and again.
    fn assert_read_once(&self, table: &str) {
        let (mut source, cuts) = (self.source(table), Arc::new(AtomicU64::new(0)));
        source[self.field]["host"] = cutting_proxy(self.host.clone(), cuts.clone()).into();
        // For pages of 500 rows.
        source["scan"] = json!({"maxRowsPerSecond": 16_000});
        let sql = "SELECT count(*) AS total, count(DISTINCT n) AS different FROM t";
        assert_eq!(
            self.query(source.clone(), sql),
            json!([{"total": ROWS, "different": ROWS}])
        );
        assert!(cuts.swap(0, SeqCst) > 0);

        let load = self.export(source, sql);
        let ranges = load.run().source("t")["objects"].as_u64().unwrap();
        assert_eq!(exported(&load), format!("{ROWS},{ROWS}"));
        // Only the last range may be too short to be cut.
        assert!(
            ranges >= 3 && cuts.load(SeqCst) >= ranges - 1,
            "{cuts:?} cuts in {ranges} ranges"
        );
    }

    /// For each condition on `filters`: the ids that it gives, and how many rows the server sent for it.
    fn assert_filters(&self, cases: &[(&str, &str, u64)]) {
        for (condition, ids, sent) in cases {
            let load = self.export(
                self.source("filters"),
                &format!("SELECT id FROM t WHERE {condition}"),
            );
            let report: Report = load.run();
            let found = exported(&load);
            assert_eq!(
                (found.as_str(), &report.source("t")["read"]),
                (*ids, &json!(sent)),
                "{condition}"
            );
        }
    }

    /// Each value of a column of `odd` is a bad record, until it is read as text.
    fn assert_bad_until_text(&self, cases: &[(&str, &str)]) {
        let mut source = self.source("odd");
        for (column, _) in cases {
            let load = self.export(source.clone(), &format!("SELECT {column} FROM t"));
            load.assert_fails(&[&format!("column {column}")]);
            source["columns"][column] = "text".into();
        }
        let row = &self.query(source, "SELECT * FROM t")[0];
        for (column, text) in cases {
            assert_eq!(row[column], *text);
        }
    }

    /// There is a table `one` with one row.
    fn assert_checks_login_and_certificate(&self) {
        let with = |field: &str, value: Value| {
            let mut source = self.source("one");
            source[self.field][field] = value;
            self.export(source, "SELECT * FROM t")
                .with_secrets(&["ca", "other-ca"])
        };
        let tls = json!({"caSecret": "ca", "serverName": "server.stack.test"});
        assert_eq!(with("tls", tls).run().source("t")["read"], 1);
        with("tls", json!({"caSecret": "other-ca"}))
            .assert_fails(&["TLS failed", &format!("{}.tls.caSecret", self.field)]);
        with("tls", json!({"caSecret": "ca", "serverName": "other.test"}))
            .assert_fails(&["tls.serverName"]);
        with("database", json!("absent")).assert_fails(&["absent"]);
        let wrong =
            with("tls", json!({"enabled": false})).with("secrets/db/password", "not-the-password");
        let message = wrong.error(&["run"]);
        assert_says(&message, &[&self.host, &self.login[0]]);
        assert!(!message.contains("not-the-password"), "{message}");
        self.export(self.source("one; DROP TABLE one"), "SELECT * FROM t")
            .assert_fails(&["table: ", "one; DROP TABLE one"]);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        _ = self
            .client(None, &format!("DROP DATABASE {}", self.name))
            .output();
    }
}

const ROWS: usize = 20_000;

/// The records, with spaces between.
fn exported(load: &Load) -> String {
    let parts = bulkload_e2e::files_below(&load.folder().join("out"));
    let part = parts.iter().find(|path| path.ends_with("part-00001.csv"));
    let text = std::fs::read_to_string(part.unwrap()).unwrap();
    text.lines().skip(1).collect::<Vec<_>>().join(" ")
}

/// Gives the address of a proxy that hangs up once a connection has brought a page or more, and part of another.
fn cutting_proxy(server: String, cuts: Arc<AtomicU64>) -> String {
    const BYTES: u64 = 40_003;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming() {
            let client = Arc::new(client.unwrap());
            let server = Arc::new(TcpStream::connect(&server).unwrap());
            let (from, to, cuts) = (client.clone(), server.clone(), cuts.clone());
            thread::spawn(move || {
                _ = io::copy(&mut &*from, &mut &*to);
                _ = to.shutdown(Shutdown::Both);
            });
            thread::spawn(move || {
                if io::copy(&mut (&*server).take(BYTES), &mut &*client).is_ok_and(|it| it == BYTES)
                {
                    cuts.fetch_add(1, SeqCst);
                }
                _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    address
}
