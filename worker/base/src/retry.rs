//! Pauses between the attempts of one request. They double, with jitter, so that pods do not return in step.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::error::{Reason, Result};

/// Tries again after each fault that may pass. The patience starts anew when an attempt has raised `progress`.
pub async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    progress: impl Fn() -> u64,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (mut backoff, mut reported) = (Backoff::within(patience), String::new());
    loop {
        let before = progress();
        let error = match attempt().await {
            Err(error) if error.reason == Reason::Unavailable => error,
            outcome => return outcome,
        };
        if progress() > before {
            backoff = Backoff::within(patience);
        }
        let message = error.to_string();
        backoff.after(error).await?;
        if message != reported {
            tracing::warn!("{message}; trying again");
            reported = message;
        }
    }
}

pub struct Backoff {
    pauses: ExponentialBackoff,
    /// Counts from the first failure, and includes the time that the attempts take.
    patience: Option<Duration>,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// Allows this many further attempts.
    pub fn times(retries: usize, first_pause: Duration) -> Self {
        Self::new(
            ExponentialBuilder::new()
                .with_min_delay(first_pause)
                .without_max_delay()
                .with_max_times(retries),
            None,
        )
    }

    /// Allows further attempts for this long.
    pub fn within(patience: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(30));
        Self::new(
            pauses
                .with_max_delay(Duration::from_millis(1500))
                .without_max_times(),
            Some(patience),
        )
    }

    fn new(pauses: ExponentialBuilder, patience: Option<Duration>) -> Self {
        Self {
            pauses: pauses.with_jitter().build(),
            patience,
            first_failure: None,
        }
    }

    /// Waits for the next attempt, or gives the error back if there is none.
    pub async fn after<E>(&mut self, error: E) -> Result<(), E> {
        let failing = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        sleep(self.pause(failing).ok_or(error)?).await;
        Ok(())
    }

    fn pause(&mut self, failing: Duration) -> Option<Duration> {
        self.pauses.next().filter(|pause| {
            self.patience
                .is_none_or(|patience| failing + *pause <= patience)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_differ_between_requests() {
        let pauses = || {
            let mut backoff = Backoff::times(4, Duration::from_secs(100));
            Vec::from_iter(std::iter::from_fn(|| backoff.pause(Duration::ZERO)))
        };
        let one = pauses();
        assert_eq!(one.len(), 4);
        for (pause, least) in one.iter().zip([100, 200, 400, 800]) {
            assert!((least..=2 * least).contains(&pause.as_secs()), "{one:?}");
        }
        assert_ne!(one, pauses());
    }

    #[test]
    fn patience_ends_by_the_clock_and_not_by_the_count() {
        let mut backoff = Backoff::within(Duration::from_secs(60));
        assert!((0..100).all(|_| backoff.pause(Duration::from_secs(50)).is_some()));
        assert_eq!(backoff.pause(Duration::from_secs(60)), None);
    }
}
