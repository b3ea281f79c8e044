//! The servers of `e2e/stack`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::output;

/// The value of a variable that `e2e/stack exec` sets.
pub fn variable(name: &str) -> String {
    env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run the tests through `e2e/stack exec`"))
}

/// The address of S3's host, which the stack's pods reach.
pub fn host() -> String {
    let endpoint = variable("AWS_ENDPOINT_URL");
    let (host, _) = endpoint
        .trim_start_matches("http://")
        .split_once(':')
        .expect("a port");
    host.to_owned()
}

/// A path in this checkout.
pub fn checkout(path: &str) -> PathBuf {
    // Read at run time, because checkouts share their build folder.
    let e2e = env::var("CARGO_MANIFEST_DIR").expect("cargo runs this program");
    Path::new(&e2e).with_file_name(path)
}

/// `e2e/stack` with its first argument.
pub fn command(name: &str) -> Command {
    let mut stack = Command::new(checkout("e2e/stack"));
    stack.arg(name);
    stack
}

/// A class of `e2e/java`, or a stock tool, on the classpath of `hbase`, `cassandra` or `cassandra-4.1`.
pub fn java(part: &str, class: &str) -> Command {
    let mut java = command("java");
    java.args([part, class]);
    java
}

/// A part that is stopped, with its data kept, until this value is dropped.
///
/// A test that causes one belongs in a module named `outage`: `make test` runs those last, one at a time.
pub struct Outage(String);

impl Outage {
    pub fn of(part: &str) -> Self {
        output(command("stop").arg(part));
        Self(part.to_owned())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let restarted = command("up")
            .arg(&self.0)
            .status()
            .is_ok_and(|status| status.success());
        assert!(
            restarted || std::thread::panicking(),
            "{} did not start again",
            self.0
        );
    }
}
