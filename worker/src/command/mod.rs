//! The command line.

mod alive;
mod check;
mod cluster;
mod count;
mod estimate;
mod held;
mod init;
mod logging;
mod pod;
mod preview;
mod query;
mod rows;
mod run;
#[cfg(test)]
mod tests;

use std::{
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use bulkload_base::{
    access::Access,
    compute::blocking,
    error::{At, Error, Result},
};
use bulkload_connector::budget::Budget;
use bulkload_crds::{
    BulkLoadSpec,
    protocol::{Action, EXIT_DIFFERENT, Stage},
};
use bulkload_engine::{
    report::{Outcome, Report},
    stage::Request,
};
use bulkload_storage::Location;
use chrono::{DateTime, Utc};
use clap::{Args, Parser, Subcommand};
use serde_json::json;

use crate::connectors;

/// SQL is planned and evaluated by recursion, to the depth that its limits allow.
const STACK_BYTES: usize = 64 << 20;

/// Reads input once, derives tables with SQL, and loads them into HBase and Cassandra as native files.
#[derive(Parser)]
#[command(name = "bulkload", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Prints a first spec for some files, and for a table if one is named
    Init(Box<init::InitArguments>),
    /// Prints the JSON Schema of a spec file, for editors
    Schema,
    /// Does the whole load in this process
    Run {
        #[command(flatten)]
        spec: SpecArguments,
        /// Prints the report as JSON
        #[arg(long)]
        json: bool,
        /// Stops at complete store files, and reports where they are
        #[arg(long)]
        no_load: bool,
        /// Changes nothing, and reports the rows that the load would add, change and delete
        #[arg(long, conflicts_with = "no_load")]
        dry_run: bool,
        /// Goes on although a condition of `expect` does not hold
        #[arg(long)]
        ignore_expect: bool,
    },
    /// Compares each SELECT with its live table, and exits with 3 if any differs
    Diff {
        #[command(flatten)]
        spec: SpecArguments,
        /// Prints the counts and the first differences as JSON
        #[arg(long)]
        json: bool,
        /// Loads the difference, so that each table holds its SELECT's rows
        #[arg(long)]
        repair: bool,
        /// Repairs although a condition of `expect` does not hold
        #[arg(long, requires = "repair")]
        ignore_expect: bool,
    },
    /// Puts the `sync` tables back to a version that staging keeps
    Rollback {
        /// A BulkLoad's YAML file
        spec: PathBuf,
        /// The version, or its slot. Default: the one before the latest
        #[arg(long, value_name = "VERSION")]
        to: Option<String>,
        /// Prints the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Prints each table's first rows, touching nothing
    Preview {
        #[command(flatten)]
        spec: SpecArguments,
        /// The most rows of each table
        #[arg(long, default_value_t = 10)]
        limit: u64,
        /// Prints one {table, row} object a line
        #[arg(long)]
        json: bool,
    },
    /// Checks a spec against its sources and tables, and prints how each column will be stored
    Check {
        #[command(flatten)]
        spec: SpecArguments,
    },
    /// Runs a SELECT over the spec's sources, files or live tables
    Query {
        #[command(flatten)]
        spec: SpecArguments,
        sql: String,
        /// Prints one row a line, as a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Prints the number of rows in a live table
    Count(Box<count::CountArguments>),
    /// Dumps the layout and cells of an HFile or an SSTable
    Inspect {
        /// A path or an s3:// URI; of an SSTable, any of its components
        file: String,
    },
    /// Runs one stage in a pod, for the operator
    #[command(hide = true)]
    Stage { stage: Stage },
    /// Fails if the pod's worker has been idle for this many seconds, for the kubelet
    #[command(hide = true)]
    Alive { seconds: u64 },
    /// Fails while a server holds the pod's worker back, for the kubelet
    #[command(hide = true)]
    Held,
}

#[derive(Args)]
struct SpecArguments {
    /// A BulkLoad's YAML file
    spec: PathBuf,
    /// The slot to load, such as 2026-12-01T02:00:00Z. Without an offset it is in the spec's time zone
    #[arg(long, value_name = "TIME")]
    slot: Option<String>,
}

pub fn main() -> ! {
    bulkload_kerberos::prepare();
    let command = Arguments::parse().command;
    let is_pod = matches!(command, Command::Stage { .. });
    if is_pod {
        logging::for_pod()
    } else {
        logging::for_terminal()
    }
    let failure = in_runtime(async move || execute(command).await).err();
    match &failure {
        Some(error) if is_pod => tracing::error!(reason = ?error.reason, "{error}"),
        Some(error) => eprintln!("error: {error}"),
        None => {}
    }
    bulkload_kerberos::exit(failure.map_or(0, |error| error.reason.exit_code()))
}

fn in_runtime<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        // Two tasks for each core may block, and must leave threads for DNS and files.
        .max_blocking_threads(4096)
        .build();
    let runtime = runtime.map_err(Error::internal)?;
    let handle = runtime.handle().clone();
    // Not on the main thread, whose stack is the system's to size.
    let result = runtime.block_on(blocking(move || handle.block_on(work())));
    // The process ends next. A shutdown would only make tasks that are still running panic.
    std::mem::forget(runtime);
    result
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Init(arguments) => print(&init::init(*arguments).await?),
        Command::Schema => print(&format!("{:#}\n", bulkload_crds::json_schema())),
        Command::Run {
            spec,
            json,
            no_load,
            dry_run,
            ignore_expect,
        } => {
            let action = match dry_run {
                true => Action::DryRun,
                false => Action::Load,
            };
            let request = spec.asking(action, ignore_expect)?;
            print_report(&run::run(request, !no_load).await?, json)
        }
        Command::Diff {
            spec,
            json,
            repair,
            ignore_expect,
        } => {
            let request = spec.asking(
                if repair { Action::Repair } else { Action::Diff },
                ignore_expect,
            )?;
            let report = run::run(request, true).await?;
            print_diff(&report, json)?;
            let differs = match repair {
                true => report.totals().superseded > 0 || report.is_overtaken(),
                false => report.differs(),
            };
            if differs {
                bulkload_kerberos::exit(EXIT_DIFFERENT);
            }
            Ok(())
        }
        Command::Rollback { spec, to, json } => {
            let request = SpecArguments { spec, slot: None }.read()?;
            let to = parse_time(&request.spec, to).at("--to")?;
            print_report(
                &run::run(request.doing(Action::Rollback { to })?, true).await?,
                json,
            )
        }
        Command::Preview { spec, limit, json } => {
            print(&preview::preview(spec.read()?, limit, json).await?)
        }
        Command::Check { spec } => print(&check::check(spec.read()?).await?),
        Command::Query { spec, sql, json } => {
            query::query(spec.read()?, &sql, json, &mut QuietPipe(io::stdout())).await
        }
        Command::Count(arguments) => print(&count::count(*arguments).await?),
        Command::Inspect { file } => {
            let file = Location::open(&file, None, &Access::local(".")).await?;
            blocking(move || {
                let mut out = io::BufWriter::new(QuietPipe(io::stdout().lock()));
                connectors::inspect(&file, &mut out)?;
                Ok(out.flush()?)
            })
            .await
        }
        Command::Stage { stage } => pod::run(stage).await,
        Command::Alive { seconds } => alive::probe(seconds),
        Command::Held => held::probe(),
    }
}

fn print_report(report: &Report, json: bool) -> Result<()> {
    print(&if json {
        format!("{:#}\n", json!(report))
    } else {
        report.to_string()
    })
}

fn print_diff(report: &Report, json: bool) -> Result<()> {
    let tables = report.diff_counts().map(|(table, [missing, extra, different, same])| {
        json!({
            "name": table.name, "target": table.target, "missing": missing, "extra": extra, "different": different,
            "same": same, "differences": table.differences, "repaired": table.outcome == Outcome::Loaded,
        })
    });
    let as_json = json!({"tables": Vec::from_iter(tables), "notes": report.notes});
    print(&if json {
        format!("{as_json:#}\n")
    } else {
        report.diff_text()
    })
}

impl SpecArguments {
    fn asking(self, action: Action, ignores_expect: bool) -> Result<Request> {
        let mut request = self.read()?.doing(action)?;
        if ignores_expect {
            request.spec.ignore_expectations();
        }
        Ok(request)
    }

    fn read(self) -> Result<Request> {
        let file = crate::spec::read(&self.spec)?;
        // Only the load stage needs it, and that comes too late for a mistake.
        file.spec.window_opening(Utc::now()).map_err(Error::spec)?;
        Ok(Request {
            namespace: file.namespace.unwrap_or_else(|| "default".into()),
            name: file.name,
            action: Action::Load,
            access: Access::local(self.spec.parent().unwrap_or(Path::new(""))),
            budget: Budget::local(&file.spec.workers)?,
            slot: parse_time(&file.spec, self.slot).at("--slot")?,
            spec: file.spec,
            connectors: std::sync::Arc::new(connectors::BuiltIn),
        })
    }
}

fn parse_time(spec: &BulkLoadSpec, text: Option<String>) -> Result<Option<DateTime<Utc>>> {
    let time = text.map(|text| spec.parse_slot(&text));
    time.transpose().map_err(Error::spec)
}

fn print(text: &str) -> Result<()> {
    Ok(QuietPipe(io::stdout().lock()).write_all(text.as_bytes())?)
}

/// Ends the program quietly when its reader has seen enough, as `head` does.
struct QuietPipe<W>(W);

impl<W: Write> Write for QuietPipe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(|error| {
            if error.kind() == ErrorKind::BrokenPipe {
                bulkload_kerberos::exit(0);
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
