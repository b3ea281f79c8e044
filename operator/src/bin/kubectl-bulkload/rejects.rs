//! `rejects`: the places from a run's status, then the values from staging, for a caller who may read them there.

use std::io::{Write, stdout};

use anyhow::{Context, Result, anyhow};
use aws_config::Region;
use aws_sdk_s3::{Client, config::Builder, error::ProvideErrorMetadata};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use bulkload_crds::{BulkLoadRun, S3, protocol::FAILURE_SUFFIX};
use bulkload_operator::conditions::Health;
use kube::ResourceExt;
use tokio::io::AsyncBufReadExt;

pub async fn show(run: BulkLoadRun, limit: usize, endpoint: Option<String>) -> Result<()> {
    let name = run.name_any();
    let spec = run.spec.snapshot;
    let status = run.status.unwrap_or_default();
    let stopped = Health::of(&status.conditions).filter(|health| health.reason == "BadRecords");
    for line in stopped
        .iter()
        .map(|health| &health.message)
        .chain(&status.notes)
    {
        println!("{line}");
    }
    let Some(folder) = status.rejects else {
        if stopped.is_none() {
            println!("{name} has reported no bad records");
        }
        return Ok(());
    };
    let settings = spec
        .staging
        .and_then(|staging| staging.s3)
        .or(spec.s3)
        .unwrap_or_default();
    let client = connect(S3 {
        endpoint: endpoint.or(settings.endpoint),
        ..settings
    })
    .await;
    // The places are of use without the values.
    if let Err(error) = print_staged(&client, &folder, limit).await {
        eprintln!(
            "the values are only in staging, which your S3 credentials could not read: {error:#}"
        );
    }
    println!("All of them:\n  aws s3 cp --recursive '{folder}' rejects");
    Ok(())
}

async fn connect(
    S3 {
        endpoint, region, ..
    }: S3,
) -> Client {
    let http =
        aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut builder = Connector::builder().proxy_config(ProxyConfig::from_env());
            builder
                .set_connector_settings(settings.cloned())
                .set_sleep_impl(components.and_then(|it| it.sleep_impl()));
            builder
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .build()
        });
    let mut loader = aws_config::from_env().http_client(http);
    if let Some(region) = region {
        loader = loader.region(Region::new(region));
    }
    let shared = loader.load().await;
    let shared = shared
        .to_builder()
        .region(shared.region().cloned().unwrap_or(Region::new("us-east-1")))
        .build();
    let mut config = Builder::from(&shared)
        .force_path_style(endpoint.is_some() || shared.endpoint_url().is_some());
    if let Some(endpoint) = endpoint {
        config = config.endpoint_url(endpoint);
    }
    Client::from_conf(config.build())
}

/// Every failure's message, and the first `limit` records.
async fn print_staged(client: &Client, folder: &str, mut limit: usize) -> Result<()> {
    let (bucket, prefix) = folder
        .strip_prefix("s3://")
        .and_then(|it| it.split_once('/'))
        .context("it is not in S3")?;
    let mut pages = client
        .list_objects_v2()
        .bucket(bucket)
        .prefix(format!("{prefix}/"))
        .into_paginator()
        .send();
    while let Some(page) = pages.try_next().await.map_err(refusal)? {
        for key in page.contents().iter().filter_map(|object| object.key()) {
            let is_message = key.ends_with(FAILURE_SUFFIX);
            if !is_message && limit == 0 {
                continue;
            }
            let object = client
                .get_object()
                .bucket(bucket)
                .key(key)
                .send()
                .await
                .map_err(refusal)?;
            let mut lines = object.body.into_async_read().lines();
            while (is_message || limit > 0)
                && let Some(line) = lines.next_line().await?
            {
                // The input is not to steer the terminal.
                writeln!(stdout(), "{}", line.replace(char::is_control, "\u{fffd}"))?;
                limit -= usize::from(!is_message);
            }
        }
    }
    Ok(())
}

fn refusal(
    error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
) -> anyhow::Error {
    match error.code() {
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or_default()),
        None => error.into(),
    }
}
