//! Short stretches of a version, by which the next execution checks that the table still is as the version says.

use bulkload_base::error::Result;
use bulkload_connector::sink::{Detail, Layout, LiveRows, LiveScan, RowState};
use serde::{Deserialize, Serialize};

use super::keeper::digest;

/// For each table.
pub const SAMPLES: usize = 16;
const SAMPLE_ROWS: u64 = 64;

/// The first rows from the route `start` on, of those below `end`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    #[serde(with = "hex")]
    start: Vec<u8>,
    end: Option<Vec<u8>>,
    pub rows: u64,
    digest: u64,
}

impl Sample {
    pub fn scan(&self) -> LiveScan {
        LiveScan {
            start: self.start.clone(),
            end: self.end.clone(),
            detail: Detail::Values,
            only: None,
        }
    }

    /// Whether the rows of [`Self::scan`] are its own. Blocks.
    pub fn matches(&self, mut live: LiveRows) -> Result<bool> {
        let mut found = Self {
            rows: 0,
            digest: 0,
            ..self.clone()
        };
        let mut state = RowState::new(Detail::Values);
        while found.rows < SAMPLE_ROWS
            && let Some(states) = live.receive()?
        {
            for record in states.iter().take((SAMPLE_ROWS - found.rows) as usize) {
                state.set(&record);
                found.add(&state);
            }
        }
        Ok(found == *self)
    }

    #[inline]
    fn add(&mut self, state: &RowState) {
        self.rows += 1;
        self.digest = self.digest.wrapping_add(digest(state));
    }
}

/// Cuts the states into stretches, and keeps a few at random.
pub struct Sampler {
    open: Sample,
    /// The route of the row that filled it.
    last_route: Vec<u8>,
    /// Such rows are sent each time, and may be gone by then.
    expires: bool,
    seen: usize,
    most: usize,
    kept: Vec<Sample>,
}

impl Sampler {
    pub fn new(start: &[u8], tasks: usize) -> Self {
        Self {
            open: Sample {
                start: start.into(),
                ..Sample::default()
            },
            last_route: Vec::new(),
            expires: false,
            seen: 0,
            most: SAMPLES.div_ceil(tasks),
            kept: Vec::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, state: &RowState, layout: &dyn Layout) {
        if self.open.rows == SAMPLE_ROWS {
            if state.key.starts_with(&self.last_route) {
                return;
            }
            self.close(Some(layout.route_of(&state.key)));
        }
        self.open.add(state);
        self.expires |= state.expires;
        if self.open.rows == SAMPLE_ROWS {
            layout.route_of(&state.key).clone_into(&mut self.last_route);
        }
    }

    pub fn finish(mut self, end: Option<&[u8]>) -> Vec<Sample> {
        self.close(end);
        self.kept
    }

    fn close(&mut self, end: Option<&[u8]>) {
        let next = Sample {
            start: end.unwrap_or_default().into(),
            ..Sample::default()
        };
        let sample = Sample {
            end: end.map(Vec::from),
            ..std::mem::replace(&mut self.open, next)
        };
        if std::mem::take(&mut self.expires) {
            return;
        }
        self.seen += 1;
        if self.kept.len() < self.most {
            self.kept.push(sample);
        } else if let Some(kept) = self.kept.get_mut(rand::random_range(0..self.seen)) {
            *kept = sample;
        }
    }
}
