//! `kubectl bulkload`. It acts with the user's own rights, and asks for runs by annotation, which GitOps leaves alone.

mod history;
mod logs;
mod rejects;
mod requests;
mod status;

use std::{env, io, path::Path};

use anyhow::{Context, Result};
use bulkload_crds::{BulkLoad, BulkLoadRun, Trigger, protocol::Stage};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams},
    config::KubeConfigOptions,
};
use serde_json::{Value, json};

/// kubectl completes a plugin's arguments by calling a program of this name, which may be a link to this one.
const COMPLETER: &str = "kubectl_complete-bulkload";
/// Flux keeps the fields of this manager, and reverts other edits.
const FIELD_MANAGER: &str = "flux-client-side-apply";

/// Watches and steers BulkLoads.
#[derive(Parser)]
#[command(name = "kubectl-bulkload", version)]
struct Arguments {
    /// The namespace. Default: the context's.
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context. Default: the current one.
    #[arg(long, global = true)]
    context: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Shows a load's health and the stages of its latest run.
    Status {
        name: String,
        /// Follows the load until no run is in progress, and fails if it ends Stalled.
        #[arg(short, long)]
        watch: bool,
    },
    /// Loads again: a one-off whole, or a slot.
    Run {
        name: String,
        /// The slot, such as 2026-12-01T02:00:00Z. Without an offset it is in the spec's time zone. Default: the latest.
        #[arg(long, value_name = "TIME")]
        slot: Option<String>,
        /// Waits for the run and its automatic retries, and fails unless it succeeds.
        #[arg(short, long)]
        wait: bool,
        #[arg(short, long)]
        output: Option<Output>,
    },
    /// Compares each SELECT with its live table in Jobs, and waits. Exits with 3 if any differs.
    Diff {
        name: String,
        /// The slot whose input is compared. Default: the latest.
        #[arg(long, value_name = "TIME")]
        slot: Option<String>,
        /// Loads the difference.
        #[arg(long)]
        repair: bool,
        #[arg(short, long)]
        output: Option<Output>,
    },
    /// Resumes failed runs where they stopped, with the current workers, load settings, `expect` and credentials.
    Retry {
        name: String,
        /// Passes the conditions of `expect` this once.
        #[arg(long)]
        ignore_expect: bool,
        /// Only this run.
        #[arg(long)]
        run: Option<String>,
    },
    /// Stops the runs in progress and those that wait, and says what they loaded.
    Cancel {
        name: String,
        /// Only this run.
        #[arg(long)]
        run: Option<String>,
    },
    /// Gives up missing slots, so that the load is Ready without them.
    Waive {
        name: String,
        /// Only this slot.
        #[arg(long, value_name = "TIME")]
        slot: Option<String>,
    },
    /// Lists the latest runs, with their slots, results, rows, bytes and times.
    History {
        name: String,
        #[arg(short, long)]
        output: Option<Output>,
    },
    /// Prints the logs of a run's pods, oldest first.
    Logs {
        #[command(flatten)]
        choice: RunChoice,
        /// Only this stage.
        #[arg(long)]
        stage: Option<Stage>,
        /// Goes on until the run ends.
        #[arg(short, long)]
        follow: bool,
    },
    /// Shows a run's bad records, the rows that a diff found, and the values that a failure's
    /// message leaves out. It reads staging with your own S3 credentials.
    Rejects {
        #[command(flatten)]
        choice: RunChoice,
        /// The most records to print.
        #[arg(long, default_value_t = 20)]
        limit: usize,
        /// Where you reach staging's S3. Default: the spec's endpoint.
        #[arg(long, value_name = "URL")]
        endpoint_url: Option<String>,
    },
    /// Starts no new run. One in progress finishes.
    Suspend { name: String },
    /// Undoes suspend.
    Resume { name: String },
    /// Prints a completion script for the command `kubectl-bulkload`.
    Completion { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Json,
}

#[derive(Args)]
struct RunChoice {
    /// The BulkLoad.
    name: String,
    /// The run. Default: the latest.
    #[arg(long)]
    run: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let is_completer = env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).ends_with(COMPLETER));
    let result = if is_completer {
        complete().await
    } else {
        execute(Arguments::parse()).await
    };
    let Err(error) = result else {
        return std::process::ExitCode::SUCCESS;
    };
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => eprintln!("error: {}", status.message),
        _ => eprintln!("error: {error:#}"),
    }
    std::process::ExitCode::FAILURE
}

async fn connect(context: Option<String>, namespace: Option<String>) -> Result<Client> {
    let mut config = match context {
        Some(_) => {
            Config::from_kubeconfig(&KubeConfigOptions {
                context,
                ..Default::default()
            })
            .await?
        }
        None => Config::infer().await?,
    };
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    Ok(Client::try_from(config)?)
}

async fn execute(
    Arguments {
        namespace,
        context,
        command,
    }: Arguments,
) -> Result<()> {
    let client = connect(context, namespace);
    match command {
        Command::Status { name, watch } => status::print(client.await?, &name, watch).await,
        Command::Run {
            name,
            slot,
            wait,
            output,
        } => requests::run(&client.await?, (&name, Trigger::Rerun), slot, wait, output).await,
        Command::Diff {
            name,
            slot,
            repair,
            output,
        } => {
            let trigger = if repair {
                Trigger::Repair
            } else {
                Trigger::Diff
            };
            requests::run(&client.await?, (&name, trigger), slot, true, output).await
        }
        Command::Retry {
            name,
            run,
            ignore_expect,
        } => requests::retry(&client.await?, &name, run, ignore_expect).await,
        Command::Cancel { name, run } => requests::cancel(&client.await?, &name, run).await,
        Command::Waive { name, slot } => requests::waive(&client.await?, &name, slot).await,
        Command::History { name, output } => {
            history::show(get(&client.await?, &name).await?, output)
        }
        Command::Logs {
            choice,
            stage,
            follow,
        } => {
            let client = client.await?;
            logs::print(
                &client,
                &choose(&client, choice).await?.name_any(),
                stage,
                follow,
            )
            .await
        }
        Command::Rejects {
            choice,
            limit,
            endpoint_url,
        } => rejects::show(choose(&client.await?, choice).await?, limit, endpoint_url).await,
        Command::Suspend { name } => suspend(client.await?, &name, true).await,
        Command::Resume { name } => suspend(client.await?, &name, false).await,
        Command::Completion { shell } => {
            clap_complete::generate(
                shell,
                &mut Arguments::command(),
                "kubectl-bulkload",
                &mut io::stdout(),
            );
            Ok(())
        }
    }
}

async fn get(client: &Client, name: &str) -> kube::Result<BulkLoad> {
    Api::default_namespaced(client.clone()).get(name).await
}

async fn patch(client: &Client, name: &str, patch: Value) -> kube::Result<BulkLoad> {
    let params = PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    };
    Api::default_namespaced(client.clone())
        .patch(name, &params, &Patch::Merge(patch))
        .await
}

async fn suspend(client: Client, name: &str, suspend: bool) -> Result<()> {
    patch(&client, name, json!({"spec": {"suspend": suspend}})).await?;
    println!("{name} {}", if suspend { "suspended" } else { "resumed" });
    Ok(())
}

async fn choose(client: &Client, RunChoice { name, run }: RunChoice) -> Result<BulkLoadRun> {
    let load = get(client, &name).await?;
    let run = run
        .or_else(|| load.status?.last_run)
        .with_context(|| format!("{name} has not run yet"))?;
    Ok(Api::default_namespaced(client.clone()).get(&run).await?)
}

/// Prints the candidates for the last argument, then Cobra's directive not to offer files.
async fn complete() -> Result<()> {
    let words: Vec<_> = env::args().skip(1).collect();
    let (partial, before) = words
        .split_last()
        .map_or(("", &[][..]), |(last, before)| (last, before));
    let value_of = |flags: &[&str]| {
        Some(
            before
                .windows(2)
                .find(|pair| flags.contains(&pair[0].as_str()))?[1]
                .clone(),
        )
    };
    let root = Arguments::command();
    let candidates: Vec<String> = match before.iter().find_map(|word| root.find_subcommand(word)) {
        None => root
            .get_subcommands()
            .map(|command| command.get_name().into())
            .collect(),
        Some(command) if partial.starts_with('-') => {
            let flags = command.get_arguments().chain(root.get_arguments());
            flags
                .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
                .collect()
        }
        Some(_) => {
            let client =
                connect(value_of(&["--context"]), value_of(&["-n", "--namespace"])).await?;
            let loads = Api::<BulkLoad>::default_namespaced(client)
                .list_metadata(&Default::default())
                .await?;
            loads.iter().map(ResourceExt::name_any).collect()
        }
    };
    candidates
        .iter()
        .filter(|word| word.starts_with(partial))
        .for_each(|word| println!("{word}"));
    println!(":4");
    Ok(())
}
