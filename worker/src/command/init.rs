//! `bulkload init`: a first spec, from the columns of some files and of the table that they are for.

use arrow::datatypes::{DataType, Field, Schema};
use bulkload_base::{
    access,
    access::Access,
    error::{At, Error, Result},
};
use bulkload_connector::source::{Pinned, Surroundings, Untyped, is_hidden};
use bulkload_crds::{
    BulkLoad, BulkLoadSpec, Files, Source as SourceSpec, Staging, Table, Target, Uris,
};
use bulkload_engine::stage::{Connectors, plan};
use bulkload_sql::quote;
use bulkload_values::fold;
use clap::{ArgGroup, Args};
use itertools::Itertools;

use super::cluster::ClusterArguments;
use crate::connectors::BuiltIn;

const SOURCE: &str = "input";
/// Sources skip folders whose names start so, even a source that is the whole bucket.
const OWN_FOLDER: &str = "_bulkload";

#[derive(Args)]
#[command(group = ArgGroup::new("cluster").requires("table"))]
pub struct InitArguments {
    /// An object, a folder or a glob, as a path or an s3:// URI
    uri: String,
    #[command(flatten)]
    database: ClusterArguments,
    /// The table to load: namespace:table in HBase, keyspace.table in Cassandra [default: Parquet files]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    table: Option<String>,
}

/// The items of a SELECT, and what its reader should know of them.
type Draft = (Vec<String>, Vec<String>);

pub async fn init(
    InitArguments {
        uri,
        database,
        table,
    }: InitArguments,
) -> Result<String> {
    let access = Access::local(".");
    let bucket = uri
        .strip_prefix("s3://")
        .and_then(|rest| rest.split('/').next());
    let own = bucket.map_or(OWN_FOLDER.into(), |bucket| {
        format!("s3://{bucket}/{OWN_FOLDER}")
    });
    let staging = bucket.map(|_| Staging {
        uri: format!("{own}/staging"),
        s3: None,
    });
    // A spec's paths start from its own folder, which is not known yet.
    let uri = if uri.contains("://") {
        uri
    } else {
        access.local_path(&uri)?.display().to_string()
    };
    let (mut source, files) = read_files(
        SourceSpec {
            name: SOURCE.into(),
            uri: Uris::One(uri),
            ..SourceSpec::default()
        },
        &access,
    )
    .await?;
    let columns = visible(&files.schema);

    let mut target = Target {
        name: "main".into(),
        ..Target::default()
    };
    let (items, notes) = match &table {
        None => {
            target.files = Some(Files {
                uri: own,
                ..Files::default()
            });
            let note =
                "It writes Parquet files. For a database, add --table with --hbase or --cassandra.";
            (
                columns.iter().map(|column| quote(column.name())).collect(),
                vec![note.into()],
            )
        }
        Some(table) => {
            let live = database.source(table)?;
            let schema = pin(&live, &access).await.at(table)?.schema;
            (target.hbase, target.cassandra) = (live.hbase, live.cassandra);
            match &mut target.cassandra {
                Some(cluster) => {
                    let login = cluster
                        .credentials_secret
                        .iter_mut()
                        .filter(|name| *name == access::ENVIRONMENT);
                    login.for_each(|name| *name = "bulkload-cassandra".into());
                    for_cassandra(&columns, &visible(&schema)).at(table)?
                }
                None => {
                    // HBase keeps no types, so one that was guessed from a sample must not change from day to day.
                    let guesses = files.untyped.guesses.iter();
                    source.columns.extend(
                        guesses.map(|(name, guess)| (name.clone(), sql_type(guess).into())),
                    );
                    for_hbase(&columns, &visible(&schema), &files.untyped)?
                }
            }
        }
    };
    let select = format!("SELECT\n  {}\nFROM {SOURCE}\n", items.join(",\n  "));
    let name = table.unwrap_or_else(|| "output".into());
    let load_name = resource_name(&name);
    target.tables.push(Table {
        name,
        select: Some(select),
        ..Table::default()
    });
    let spec = BulkLoadSpec {
        staging,
        sources: vec![source],
        targets: vec![target],
        ..BulkLoadSpec::default()
    };
    let yaml =
        serde_saphyr::to_string(&BulkLoad::new(&load_name, spec)).map_err(Error::internal)?;
    let next = "Try it with `bulkload preview`, then `bulkload check` and `bulkload run`.";
    let comments = notes
        .iter()
        .map(String::as_str)
        .chain([next])
        .map(|note| note.replace(char::is_control, " "));
    Ok(comments.map(|note| format!("# {note}\n")).join("") + &yaml)
}

async fn pin(source: &SourceSpec, access: &Access) -> Result<Pinned> {
    Ok(BuiltIn
        .source(source, &Surroundings::now(access))
        .await?
        .pin()
        .await
        .map_err(plan::fail_fast)?
        .0)
}

/// The reader finds other delimiters itself, but wants semicolons stated, since they often come with decimal commas.
async fn read_files(source: SourceSpec, access: &Access) -> Result<(SourceSpec, Pinned)> {
    let refusal = match pin(&source, access).await {
        Ok(pinned) => return Ok((source, pinned)),
        Err(error) => error,
    };
    let source = SourceSpec {
        delimiter: Some(";".into()),
        ..source
    };
    let pinned = pin(&source, access)
        .await
        .ok()
        .filter(|it| visible(&it.schema).len() > it.folder_columns.len() + 1);
    pinned.map(|pinned| (source, pinned)).ok_or(refusal)
}

fn visible(schema: &Schema) -> Vec<&Field> {
    schema
        .fields()
        .iter()
        .map(AsRef::as_ref)
        .filter(|field| !is_hidden(schema, field.name()))
        .collect()
}

fn sql_type(guess: &DataType) -> &'static str {
    match guess {
        DataType::Boolean => "boolean",
        integer if integer.is_integer() => "bigint",
        number if number.is_numeric() => "double",
        _ => "text",
    }
}

/// Matches by name. Each value is read as its column's type.
fn for_cassandra(columns: &[&Field], table: &[&Field]) -> Result<Draft> {
    let alike =
        |a: &Field, b: &Field| fold(a.name()).replace('_', "") == fold(b.name()).replace('_', "");
    let (mut items, mut notes) = Draft::default();
    for own in table {
        match columns
            .iter()
            .find(|it| it.name() == own.name())
            .or_else(|| columns.iter().find(|it| alike(it, own)))
        {
            Some(column) if column.name() == own.name() => items.push(quote(own.name())),
            Some(column) => {
                items.push(format!("{} AS {}", quote(column.name()), quote(own.name())))
            }
            None => notes.push(format!(
                "The files have nothing for the table's column {}.",
                own.name()
            )),
        }
    }
    let unused = columns
        .iter()
        .filter(|column| !table.iter().any(|own| alike(column, own)));
    notes.extend(unused.map(|column| {
        format!(
            "The table has no column for {}, so it is left out.",
            column.name()
        )
    }));
    if items.is_empty() {
        let names = |fields: &[&Field]| fields.iter().map(|field| field.name()).join(", ");
        return Err(Error::spec(format!(
            "it has the columns {}, and the files have none of them",
            names(table)
        )));
    }
    Ok((items, notes))
}

/// A live table shows each family as a column whose name ends in a colon.
fn for_hbase(columns: &[&Field], table: &[&Field], untyped: &Untyped) -> Result<Draft> {
    let family = table.iter().find(|field| field.name().ends_with(':'));
    let (Some(family), [key, cells @ ..]) = (family, columns) else {
        return Err(Error::spec(
            "the files have no column, or the table no family",
        ));
    };
    let cell = |column: &&Field| {
        let name = quote(column.name());
        let value = if column.data_type().is_nested() {
            format!("to_json({name})")
        } else {
            name
        };
        format!(
            "{value} AS {}",
            quote(&format!("{}{}", family.name(), column.name()))
        )
    };
    let key_type = untyped.guesses.get(key.name()).unwrap_or(key.data_type());
    let is_bytes = key_type.is_string() || key_type.is_binary();
    let row_key = if is_bytes {
        quote(key.name())
    } else {
        format!("CAST({} AS text)", quote(key.name()))
    };
    let notes = vec![
        format!("The row key is the first column, {}. Rows that share it become one.", key.name()),
        "Text is stored as text. For the bytes of a number, give its type in the source's `columns`.".into(),
    ];
    Ok((
        [format!("{row_key} AS rowkey")]
            .into_iter()
            .chain(cells.iter().map(cell))
            .collect(),
        notes,
    ))
}

/// A name that Kubernetes takes.
fn resource_name(table: &str) -> String {
    let words = table
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let name = format!(
        "{:.63}",
        ["load"].into_iter().chain(words).join("-").to_lowercase()
    );
    name.trim_end_matches('-').into()
}
