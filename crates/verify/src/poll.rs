//! Waiting for something in the cluster.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);

/// Looks until `is_done`, an error, or the end of `patience`. Returns what it saw last.
pub async fn poll<T, E>(
    patience: Duration,
    look: impl AsyncFn() -> Result<T, E>,
    is_done: impl Fn(&T) -> bool,
) -> Result<T, E> {
    let began = Instant::now();
    loop {
        let seen = look().await?;
        if is_done(&seen) || began.elapsed() > patience {
            return Ok(seen);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
