//! Finds the objects that a URI names.

use std::borrow::Cow;

use bulkload_base::error::{Error, Result};
use bulkload_crds::Format;
use bulkload_storage::{Location, Object};
use futures::{StreamExt, TryStreamExt, stream};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use percent_encoding::percent_decode_str;

use super::{stores::Stores, table_formats::Tables};

const LISTINGS_AT_ONCE: usize = 16;

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// An object, a folder or a glob.
pub struct Pattern {
    /// The URI as it is written.
    pub location: Location,
    glob: Option<Glob>,
}

struct Glob {
    /// The key of the folder above the first wildcard.
    folder: String,
    /// The rest of the URI.
    text: String,
    set: GlobSet,
}

/// What comes before the first wildcard.
fn literal_head(text: &str) -> &str {
    text.split(WILDCARDS).next().unwrap_or(text)
}

impl Pattern {
    pub async fn open(uri: &str, stores: &Stores) -> Result<Self> {
        let location = stores.open(uri).await?;
        let head = literal_head(uri);
        if head == uri {
            return Ok(Self {
                location,
                glob: None,
            });
        }
        // The folder of the spec is no part of the glob, whatever its name.
        let text = &uri[head.rfind('/').map_or(0, |slash| slash + 1)..];
        let Some(folder) = location.key().strip_suffix(text) else {
            return Err(Error::spec(format!(
                "`{uri}` has a wildcard in its bucket, or `.` or `//` after one"
            )));
        };
        // A glob that matches a folder matches all that is in it.
        let mut set = GlobSetBuilder::new();
        for glob in [
            text.to_owned(),
            format!("{}/**", text.trim_end_matches('/')),
        ] {
            set.add(
                GlobBuilder::new(&glob)
                    .literal_separator(true)
                    .build()
                    .map_err(Error::spec)?,
            );
        }
        let glob = Glob {
            folder: folder.to_owned(),
            text: text.to_owned(),
            set: set.build().map_err(Error::spec)?,
        };
        Ok(Self {
            location,
            glob: Some(glob),
        })
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// The folder or the object above any wildcard.
    fn top(&self) -> Location {
        let glob = self.glob.as_ref();
        self.location
            .at(glob.map_or(self.location.key(), |glob| &glob.folder))
    }

    /// The objects, in key order. One that is named outright is never hidden. With `takes_table`, the listing
    /// ends early if the pattern turns out to be a table's folder.
    async fn matches(&self, tables: &mut Tables, takes_table: bool) -> Result<Vec<Object>> {
        if let Some(Glob { folder, text, set }) = &self.glob {
            let matches = |path: &str| set.is_match(path) && !is_hidden(path, text);
            let objects = self
                .list(folder, literal_head(text), matches, tables, false)
                .await?;
            if !objects.is_empty() {
                return Ok(objects);
            }
        }
        let key = self.location.key();
        if !key.is_empty()
            && !key.ends_with('/')
            && let Some(object) = self
                .location
                .head()
                .await?
                .filter(|object| object.size > 0 || is_file_name(key))
        {
            return Ok(vec![object]);
        }
        self.list(
            self.location.child("").key(),
            "",
            |path| !is_hidden(path, ""),
            tables,
            takes_table,
        )
        .await
    }

    /// Whether there is such an object, even an empty one.
    pub async fn exists(&self) -> Result<bool> {
        match self.glob.is_none() && !self.location.key().ends_with('/') {
            true => Ok(self.location.head().await?.is_some()),
            false => Ok(!self
                .matches(&mut Tables::default(), false)
                .await?
                .is_empty()),
        }
    }

    /// The objects in `folder` whose paths there start with `prefix` and are wanted.
    async fn list(
        &self,
        folder: &str,
        prefix: &str,
        wanted: impl Fn(&str) -> bool,
        tables: &mut Tables,
        takes_table: bool,
    ) -> Result<Vec<Object>> {
        let (mut listing, mut objects) = (
            self.location.at(format!("{folder}{prefix}")).list(),
            Vec::new(),
        );
        while let Some(object) = listing.try_next().await? {
            if tables.note(&self.location, &object.key)
                && takes_table
                && tables.readable_in(&self.location).is_some()
            {
                break;
            }
            if object.key.strip_prefix(folder).is_some_and(&wanted) {
                objects.push(object);
            }
        }
        objects.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }
}

pub enum Found {
    /// By pattern.
    Objects(Vec<Vec<Object>>),
    /// The only pattern is the folder of a table.
    Table(Format),
}

/// It fails if an object belongs to a table with a log, unless the source `takes_table` and names just that.
pub async fn objects(patterns: &[Pattern], takes_table: bool) -> Result<Found> {
    let listings = patterns.iter().map(async |pattern| {
        let mut tables = Tables::default();
        Ok::<_, Error>((pattern.matches(&mut tables, takes_table).await?, tables))
    });
    let listings = stream::iter(Vec::from_iter(listings)).buffered(LISTINGS_AT_ONCE);
    let (mut found, tables): (Vec<_>, Vec<_>) = listings.try_collect().await?;
    let mut tables = Tables::merged(tables);
    if let Some(format) = tables
        .readable_in(&patterns[0].location)
        .filter(|_| takes_table)
    {
        return Ok(Found::Table(format));
    }
    tables
        .look_above(patterns.iter().map(Pattern::top).collect())
        .await?;
    for (origin, (pattern, objects)) in patterns.iter().zip(&mut found).enumerate() {
        tables.refuse_any_of(objects, &pattern.location)?;
        pattern.location.check_closed(objects).await?;
        objects.iter_mut().for_each(|object| object.origin = origin);
    }
    Ok(Found::Objects(found))
}

/// Some tools mark a folder with an empty object of the same name.
fn is_file_name(key: &str) -> bool {
    key.rsplit('/')
        .next()
        .is_some_and(|name| name.contains('.'))
}

/// Whether a path is a folder's marker, or has a part such as `_SUCCESS`, `_temporary` or `.part.crc` that `glob` does
/// not ask for.
fn is_hidden(path: &str, glob: &str) -> bool {
    let is_asked_for = |part: &str| {
        glob.split('/')
            .map(literal_head)
            .any(|head| head.starts_with(['_', '.']) && part.starts_with(head))
    };
    let is_hidden =
        |part: &str| part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
    path.is_empty()
        || path.ends_with('/')
        || path.ends_with("_$folder$")
        || path.ends_with("._COPYING_")
        || path
            .split('/')
            .any(|part| is_hidden(part) && !is_asked_for(part))
}

/// The names and values of the `name=value` folders in a key, as Hive writes them.
pub fn folders(key: &str) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decode = |text| {
        percent_decode_str(text)
            .decode_utf8()
            .unwrap_or(Cow::Borrowed(text))
    };
    let folders = key
        .rsplit_once('/')
        .map_or("", |(folders, _)| folders)
        .split('/');
    let pairs = folders
        .filter_map(|folder| folder.split_once('='))
        .filter(|(name, _)| !name.is_empty());
    pairs.map(move |(name, value)| {
        (
            decode(name),
            (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)),
        )
    })
}
