//! Finds a source's columns in some of its objects.

use std::sync::{Arc, Mutex};

use arrow::datatypes::FieldRef;
use bulkload_base::{compute::blocking, error::Result};
use bulkload_crds::Format;
use bulkload_storage::{Location, Object};
use bulkload_values::{Matcher, fold};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    avro, columns, csv, find, json::Inference, parquet, reader::name_object, settings::Settings,
    stored::Stored,
};

/// About how many objects plan looks into, evenly spread. Of text it reads others only until it has found a column.
const SAMPLED_TEXTS: usize = 8;
/// A schema grows over time, so any object may be the one that has a column. Plan reads the rest only to find a name in
/// `columns`.
const SAMPLED_SCHEMAS: usize = 1000;
const OBJECTS_AT_ONCE: usize = 16;

pub async fn columns(
    origins: &[Location],
    objects: &[Object],
    settings: &Arc<Settings>,
    format: Format,
) -> Result<Vec<FieldRef>> {
    let is_text = !matches!(format, Format::Parquet | Format::Avro);
    let step = (objects.len()).div_ceil(if is_text {
        SAMPLED_TEXTS
    } else {
        SAMPLED_SCHEMAS
    });
    let (sampled, rest): (Vec<_>, Vec<_>) = (0..objects.len())
        .partition(|index| index.is_multiple_of(step) || index + 1 == objects.len());
    // JSON's types follow from all the values so far, so its objects take turns with one inference.
    let (is_json, inference) = (format == Format::Json, Arc::<Mutex<Inference>>::default());
    let read = |index: usize| {
        let stored = Stored::new(origins, &objects[index]);
        let (settings, inference) = (settings.clone(), inference.clone());
        blocking(move || {
            let own = match format {
                Format::Avro => avro::columns(&stored),
                Format::Parquet => parquet::columns(&stored),
                Format::Json => {
                    let mut inference = inference.lock().expect("no holder panics");
                    inference.sample(&stored, &settings)
                }
                _ => csv::columns(&stored, &settings),
            };
            Ok((own.map_err(|error| name_object(error, &stored))?, stored))
        })
    };
    let is_enough = |seen: &[FieldRef]| match is_text {
        true => !seen.is_empty(),
        false => has_declared(seen, objects, settings),
    };
    let mut seen = Vec::new();
    for (indexes, may_stop) in [(sampled, false), (rest, is_text)] {
        let at_once = if is_json { 1 } else { OBJECTS_AT_ONCE };
        let mut schemas = stream::iter(indexes).map(read).buffered(at_once);
        while !(may_stop && is_enough(&seen))
            && let Some((own, stored)) = schemas.try_next().await?
        {
            match is_json {
                true => seen = own.into_iter().map(Arc::new).collect(),
                false => columns::merge(&mut seen, own),
            }
            columns::check_size(&seen).map_err(|error| name_object(error, &stored))?;
        }
        if is_enough(&seen) {
            break;
        }
    }
    Ok(seen)
}

/// Whether each name in `columns` is that of a column or of a folder.
fn has_declared(seen: &[FieldRef], objects: &[Object], settings: &Settings) -> bool {
    let folders = objects.iter().take(1);
    let folders = folders.flat_map(|object| find::folders(&object.key));
    let folders: Vec<_> = folders.map(|(name, _)| fold(&name)).collect();
    let mut matcher = Matcher::new(seen);
    let mut declared = settings.source.columns.keys();
    declared.all(|name| matcher.find(name).is_some() || folders.contains(&fold(name)))
}
