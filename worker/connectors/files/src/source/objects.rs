//! A source that is a set of objects.

use std::{sync::Arc, time::Duration};

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_connector::{
    source::{Demand, Fetch, Pinned, Source, Split, SplitReader, Surroundings},
    template,
};
use bulkload_crds::{Codec, Format, Source as SourceSpec};
use bulkload_storage::{Location, Object};
use bulkload_values::fold;
use itertools::Itertools;
use tokio::time::Instant;

use super::{
    FileSplit,
    avro::Avro,
    codec::by_extension,
    columns,
    columns::Selection,
    csv::Csv,
    find,
    find::{Found, Pattern},
    json::Json,
    lake::{Lake, Origin},
    parquet,
    parquet::Parquet,
    reader::{Reader, Reading, Records, name_object},
    sample,
    settings::{Settings, format_name},
    stored::Stored,
    stores::Stores,
    table_formats::iceberg_version,
};

/// Such an object is fetched whole while earlier ones are read.
const SMALL_OBJECT_BYTES: u64 = 8 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Files {
    settings: Arc<Settings>,
    lake: Lake,
    /// None for a table in a catalog.
    patterns: Vec<Pattern>,
    /// The location of each pattern.
    origins: Arc<[Location]>,
    /// The marker, and how long to wait for it.
    marker: Option<(Pattern, bulkload_crds::Duration)>,
}

enum Input<'a> {
    Table(Origin),
    Objects {
        /// Those that may hold records.
        objects: Vec<Object>,
        format: Format,
        /// The first URI that matches no object.
        unmatched: Option<&'a Location>,
    },
}

pub async fn open(source: &SourceSpec, surroundings: &Surroundings<'_>) -> Result<Arc<dyn Source>> {
    let is_in_catalog = source.iceberg.is_some();
    if source.uri.all().is_empty() != is_in_catalog || source.table.is_some() != is_in_catalog {
        return Err(Error::spec(
            "set either `uri`, or `table` with `hbase`, `cassandra`, `postgres`, `mysql` or `iceberg`",
        ));
    }
    if source.scan != Default::default() {
        return Err(Error::spec("it applies to a live table, not to files").at("scan"));
    }
    let settings = Arc::new(Settings::new(source, surroundings.time_zone)?);
    let slot = surroundings.slot.with_timezone(&surroundings.time_zone);
    let (stores, mut patterns) = (Arc::new(Stores::new(source, surroundings)), Vec::new());
    for uri in source.uri.all() {
        for uri in template::expand_range(uri, slot).at("uri")? {
            patterns.push(Pattern::open(&uri, &stores).await.at("uri")?);
        }
    }
    let mut marker = None;
    if let Some(wait) = &source.wait_for {
        let uri = template::expand(&wait.uri, slot).at("waitFor.uri")?;
        marker = Some((
            Pattern::open(&uri, &stores).await.at("waitFor.uri")?,
            wait.timeout(),
        ));
    }
    Ok(Arc::new(Files {
        lake: Lake::new(settings.clone(), stores, slot)?,
        settings,
        origins: patterns.iter().map(|it| it.location.clone()).collect(),
        patterns,
        marker,
    }))
}

impl Files {
    fn name(&self, object: &Object) -> String {
        let store = self
            .lake
            .store()
            .unwrap_or_else(|| &self.origins[object.origin]);
        store.at(&object.key).to_string()
    }

    fn split(
        &self,
        pinned: &Pinned,
        object: &Object,
        bytes: u64,
    ) -> impl Iterator<Item = FileSplit> {
        let splittable = pinned.format.is_some_and(|format| {
            matches!(format, Format::Parquet | Format::Avro)
                || (self.is_plain_text(format, object)
                    && self.settings.encoding == encoding_rs::UTF_8)
        });
        FileSplit::cut(object, if splittable { bytes } else { u64::MAX })
    }

    fn stored(&self, object: &Object) -> Stored {
        Stored::new(&self.origins, object)
    }

    fn is_plain_text(&self, format: Format, object: &Object) -> bool {
        !matches!(format, Format::Parquet | Format::Avro)
            && self
                .settings
                .source
                .compression
                .unwrap_or_else(|| by_extension(&object.key).1)
                == Codec::None
    }

    /// The format that the source states, or that all of the objects' names agree on.
    fn format(&self, objects: &[Object]) -> Result<Format> {
        if let Some(format) = self.settings.source.format {
            return Ok(format);
        }
        // In a dialect, each object's own name and first record tell its layout.
        let named = objects
            .iter()
            .map(|object| match by_extension(&object.key).0 {
                None | Some(Format::Tsv) if self.settings.source.dialect.is_some() => {
                    (object, Some(Format::Csv))
                }
                format => (object, format),
            });
        let mut named =
            named.filter(|(object, _)| object.size > 0 || by_extension(&object.key).0.is_some());
        let cause = match named.next() {
            None => return Ok(Format::Csv),
            Some((first, None)) => {
                return Err(Error::spec(format!(
                    "the name of {} does not tell its format; set `format`, or `dialect` for an export of hive, \
                     postgres, mysql or cqlsh, or narrow `uri` with a glob such as *.csv",
                    self.name(first)
                )));
            }
            Some((first, Some(format))) => match named.find(|(_, other)| *other != Some(format)) {
                None => return Ok(format),
                Some((other, _)) => {
                    format!(
                        "{} is {}, unlike {}",
                        self.name(first),
                        format_name(format),
                        self.name(other)
                    )
                }
            },
        };
        Err(Error::spec(format!(
            "{cause}; set `format`, or narrow `uri` with a glob such as *.csv"
        )))
    }

    async fn find(&self) -> Result<Input<'_>> {
        let source = &self.settings.source;
        let only = self.patterns.iter().exactly_one().ok();
        let only = only
            .filter(|it| !it.is_glob())
            .map(|it| it.location.clone());
        let name = only.as_ref().and_then(|it| it.key().rsplit('/').next());
        let stated = source
            .format
            .or(name.and_then(iceberg_version).map(|_| Format::Iceberg));
        let found = match stated {
            None | Some(Format::Iceberg) if source.iceberg.is_some() => {
                return Ok(Input::Table(Origin::Catalog));
            }
            _ if source.iceberg.is_some() => {
                return Err(Error::spec("a catalog's table is `iceberg`").at("format"));
            }
            Some(format @ (Format::Delta | Format::Iceberg)) => Found::Table(format),
            _ => find::objects(&self.patterns, only.is_some() && stated.is_none())
                .await
                .at("uri")?,
        };
        let found = match (found, only) {
            (Found::Table(Format::Delta), Some(folder)) => {
                return Ok(Input::Table(Origin::Delta(folder)));
            }
            (Found::Table(_), Some(place)) => return Ok(Input::Table(Origin::Iceberg(place))),
            (Found::Table(_), None) => {
                return Err(Error::spec("a table is one folder, with no wildcard").at("uri"));
            }
            _ if source.version.is_some() || source.as_of.is_some() => {
                let cause = "`version` and `asOf` are for a Delta Lake or Iceberg table, and there is none here";
                return Err(Error::spec(cause).at("uri"));
            }
            (Found::Objects(found), _) => found,
        };
        let unmatched = found.iter().position(Vec::is_empty);
        let mut objects = found.concat();
        if self.patterns.len() > 1 {
            objects = objects.into_iter().unique_by(|it| self.name(it)).collect();
        }
        let format = self.format(&objects)?;
        // An empty text has no records. An empty object of any other kind has lost them, unless it is some marker.
        objects.retain(|object| {
            object.size > 0
                || !(self.is_plain_text(format, object)
                    || by_extension(&object.key) == (None, Codec::None))
        });
        Ok(Input::Objects {
            objects,
            format,
            unmatched: unmatched.map(|at| &self.origins[at]),
        })
    }
}

fn is_table(pinned: &Pinned) -> bool {
    matches!(pinned.format, Some(Format::Delta | Format::Iceberg))
}

#[async_trait::async_trait]
impl Source for Files {
    async fn wait(&self) -> Result<()> {
        let Some((marker, timeout)) = &self.marker else {
            return Ok(());
        };
        let (deadline, mut pause) = (Instant::now() + timeout.0, Duration::from_millis(250));
        for attempt in 0.. {
            if marker.exists().await.at("waitFor")? {
                break;
            }
            if Instant::now() >= deadline {
                let cause = format!("{} did not appear within {timeout}", marker.location);
                return Err(Error::new(Reason::MissingInput, cause).at("waitFor"));
            }
            if attempt == 0 {
                tracing::warn!("waiting up to {timeout} for {}", marker.location);
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }

    async fn list(&self) -> Result<Option<Vec<Object>>> {
        Ok(match self.find().await? {
            Input::Objects { objects, .. } => Some(objects),
            Input::Table(_) => None,
        })
    }

    async fn pin(&self) -> Result<(Pinned, Option<Vec<Object>>)> {
        let (objects, format, unmatched) = match self.find().await? {
            Input::Objects {
                objects,
                format,
                unmatched,
            } => (objects, format, unmatched),
            Input::Table(origin) => {
                let (pinned, files) = self.lake.pin(origin).await?;
                return Ok((pinned, Some(files)));
            }
        };
        let missing = |cause: String| match self.settings.source.min_records {
            Some(0) => Ok(()),
            _ => Err(Error::new(Reason::MissingInput, cause).at("uri")),
        };
        if let Some(uri) = unmatched {
            missing(match self.patterns.len() {
                1 => format!(
                    "{uri} matches no object; it may name an object, a folder or a glob such as part-*.csv"
                ),
                _ => format!("{uri} matches no object; to allow that, set `minRecords: 0`"),
            })?;
        }
        if !objects.is_empty() {
            self.settings.check_for(format)?;
        }

        let seen = sample::columns(&self.origins, &objects, &self.settings, format).await?;
        if seen.is_empty() {
            let uri = &self.origins[0];
            missing(format!(
                "{uri} is empty: it has no records, and `minRecords` is not 0"
            ))?;
        }
        let folders = objects
            .iter()
            .flat_map(|object| find::folders(&object.key))
            .map(|(name, _)| name);
        let folders: Vec<String> = folders
            .unique()
            .unique_by(|name| fold(name))
            .map(String::from)
            .collect();
        let complete = format != Format::Json && !seen.is_empty();
        Ok((
            columns::pin(&seen, complete, &folders, format, &self.settings)?,
            Some(objects),
        ))
    }

    async fn splits(
        &self,
        pinned: &Pinned,
        objects: &[Object],
        demand: &Demand,
        bytes: u64,
    ) -> Result<Vec<Split>> {
        if is_table(pinned) {
            return self.lake.splits(pinned, demand, bytes);
        }
        let ranges = objects
            .iter()
            .flat_map(|object| self.split(pinned, object, bytes));
        ranges
            .map(|range| Split::new(&range, Some(range.end - range.start)))
            .collect()
    }

    fn uri(&self, split: &Split) -> Result<String> {
        Ok(self.name(&split.details::<FileSplit>()?.object))
    }

    /// A table's split starts by reading its deletes.
    fn may_open_early(&self, pinned: &Pinned) -> bool {
        !is_table(pinned)
    }

    fn fetch(&self, pinned: &Pinned, split: &Split) -> Option<Fetch> {
        if is_table(pinned) {
            return self.lake.fetch(pinned, split);
        }
        let FileSplit {
            object, start, end, ..
        } = split.details().ok()?;
        let bytes = match pinned.format {
            Some(Format::Parquet) => parquet::bytes_ahead(&object),
            _ if start == 0 && end == object.size && end <= SMALL_OBJECT_BYTES => end,
            _ => 0,
        };
        self.stored(&object).ending(bytes)
    }

    fn read(
        &self,
        pinned: &Pinned,
        split: &Split,
        demand: &Demand,
    ) -> Result<Box<dyn SplitReader>> {
        if is_table(pinned) {
            return self.lake.read(pinned, split, demand);
        }
        let (content, split) = (
            split.content.clone(),
            &split.details::<FileSplit>()?.following(split.after),
        );
        let selection = Selection::new(pinned, demand, &self.settings);
        let reading = Arc::new(Reading {
            stored: self.stored(&split.object).holding(content),
            settings: self.settings.clone(),
            selection,
            table: None,
        });
        let open = || {
            let format = pinned
                .format
                .ok_or_else(|| Error::internal("the plan has no format"))?;
            let records: Box<dyn Records> = match format {
                Format::Csv | Format::Tsv => Box::new(Csv::open(reading.clone(), split)?),
                Format::Json => Box::new(Json::open(reading.clone(), split)?),
                Format::Parquet | Format::Delta | Format::Iceberg => {
                    Box::new(Parquet::open(reading.clone(), split, demand)?)
                }
                Format::Avro => Box::new(Avro::open(reading.clone(), split)?),
            };
            Reader::new(reading.clone(), records, demand)
        };
        Ok(Box::new(
            open().map_err(|error| name_object(error, &reading.stored))?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use crate::source::testing::{Fixture, file, folder};

    fn tree(settings: &str) -> Fixture {
        let read = [
            "t/dt=2026-03-03/h=1/a.csv",
            "t/dt=2026-03-03/h=10/b.csv",
            "t/dt=2026-03-04/c.csv",
            "t-old/d.csv",
        ];
        let hidden = [
            "t/_SUCCESS",
            "t/dt=2026-03-03/h=1/.a.csv.crc",
            "t/_temporary/0/e.csv",
            "t/dt=x_$folder$",
        ];
        let content = |path: &str| format!("v\n{}\n", path.rsplit('/').next().unwrap());
        let fixture = folder(settings).with("t/empty.csv", "").select(&["v"]);
        read.into_iter()
            .chain(hidden)
            .fold(fixture, |fixture, path| fixture.with(path, content(path)))
    }

    #[test]
    fn a_uri_names_an_object_a_folder_or_a_glob() {
        for (uri, found) in [
            ("t", "a.csv b.csv c.csv"),
            ("t/**/*.csv", "a.csv b.csv c.csv"),
            ("t/*/*.csv", "c.csv"),
            ("t/dt=*3", "a.csv b.csv"),
            ("t/*/h=1/", "a.csv"),
            ("{t,t-old}/**/[ad].csv", "d.csv a.csv"),
            ("t/dt={{ slot - 1d | %F }}/h=1", "a.csv"),
            ("t/_temporary/0/e.csv", "e.csv"),
            ("*/_temp*/*/*.csv", "e.csv"),
        ] {
            assert_eq!(
                tree(&format!("uri: '{uri}'")).rows().join(" "),
                found,
                "{uri}"
            );
        }
        assert_eq!(
            file("b [2].csv", "v\n1\n", "uri: 'b [2].csv'").rows(),
            ["1"]
        );
    }

    #[test]
    fn a_list_is_read_in_its_order_and_each_object_once() {
        let rows = |settings: &str| tree(settings).rows().join(" ");
        assert_eq!(
            rows("uri: [t-old, 't/*/*.csv', t]"),
            "d.csv c.csv a.csv b.csv"
        );
        assert_eq!(
            rows("uri: 't/dt={{ slot - 1d .. slot | %F }}'"),
            "a.csv b.csv c.csv"
        );
        let gap = "uri: 't/dt={{ slot - 2d .. slot - 1d | %F }}'";
        tree(gap).fails_with("dt=2026-03-02 matches no object");
        assert_eq!(rows(&format!("{gap}, minRecords: 0")), "a.csv b.csv");
    }

    #[test]
    fn a_source_with_nothing_in_it_fails_unless_that_is_allowed() {
        tree("uri: t/dt=2026-03").fails_with("matches no object");
        tree("uri: t/empty.csv").fails_with("is empty");
        assert_eq!(
            tree("uri: none/, minRecords: 0, columns: {v: text}")
                .rows()
                .len(),
            0
        );
    }

    #[test]
    fn folders_and_the_key_are_columns() {
        let outcome = tree("uri: t, columns: {dt: date, h: int}")
            .select(&["dt", "h"])
            .read();
        assert_eq!(outcome.columns, ["dt date", "h int"]);
        assert_eq!(
            outcome.rows,
            ["2026-03-03|1", "2026-03-03|10", "2026-03-04|NULL"]
        );
        assert!(tree("uri: t-old").select(&["_file"]).rows()[0].ends_with("/t-old/d.csv"));
        assert_eq!(
            file(
                "a=x%2Fy/b=__HIVE_DEFAULT_PARTITION__/V=0/f.csv",
                "v\n1\n",
                ""
            )
            .rows(),
            ["1|x/y|NULL"]
        );
        file("n=x/f.csv", "v\n1\n", "columns: {n: int}")
            .fails_with("folder `n`: cannot read ‹x› as int");
    }

    #[test]
    fn a_format_that_the_names_do_not_tell_is_asked_for() {
        file("part-0", "v\n1\n", "").fails_with("does not tell its format; set `format`");
        file("a.csv", "v\n1\n", "")
            .with("manifest.json", "{}")
            .fails_with("is CSV, unlike");
        file("a.json", "{}", "delimiter: ;").fails_with("delimiter: it does not apply to JSON");
    }

    #[test]
    fn a_column_that_plan_did_not_see_is_not_lost_from_a_table_that_takes_all() {
        let many = (10..40).fold(folder(""), |fixture, name| {
            fixture.with(&format!("{name}.csv"), "a\n1\n")
        });
        many.with("11.csv", "a,b\n1,2\n")
            .fails_with("11.csv: it has a column \"b\"");
    }

    #[test]
    fn a_run_waits_for_its_marker_until_the_deadline() {
        let waiting = |timeout| {
            file(
                "a.csv",
                "v\n1\n",
                &format!("uri: a.csv, waitFor: {{uri: done, timeout: {timeout}}}"),
            )
        };
        waiting("0s").fails_with("done did not appear within 0s");
        let fixture = waiting("1m");
        std::thread::scope(|scope| {
            let rows = scope.spawn(|| fixture.rows());
            std::thread::sleep(std::time::Duration::from_millis(100));
            fixture.write("a.csv", "v\n2\n");
            fixture.write("done", "");
            assert_eq!(rows.join().unwrap(), ["2"]);
        });
    }
}
