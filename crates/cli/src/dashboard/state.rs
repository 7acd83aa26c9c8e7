//! Follows the platform once for all browsers, so that no page waits for it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use laneway_api::listing::Listing;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::series::{self, Recorder};
use crate::{output::Failure, target::Target};

/// A busy platform always has a newer listing, so the feed would never rest without this pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(250);

/// The latest listing, and the recent samples of traffic.
pub struct Feed {
    listing: Mutex<Arc<Listing>>,
    recorder: Mutex<Recorder>,
}

impl Feed {
    pub fn new(listing: Listing) -> Self {
        Self { listing: Mutex::new(Arc::new(listing)), recorder: Mutex::default() }
    }

    pub fn listing(&self) -> Arc<Listing> {
        self.listing.lock().clone()
    }

    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock()
    }

    pub async fn follow(&self, target: &Target) {
        loop {
            let last = self.listing();
            let next = target.list(Some(last.version), false).await.unwrap_or_else(|failure| {
                let notices = vec![format!("this is what was last seen: {}", failure.sentences().join("; "))];
                Listing { live: false, notices, ..Listing::clone(&last) }
            });
            *self.listing.lock() = Arc::new(next);
            sleep(BETWEEN_LISTINGS).await;
        }
    }

    /// A cluster's controller is in the namespace `installed`.
    pub async fn sample(&self, target: &Target, installed: &str) {
        let mut ticks = interval(series::PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let silence = |_| Err(Failure::Undecided("the controller does not answer".to_owned()));
            let traffic = timeout(series::PERIOD * 2, target.traffic(installed, series::WINDOW)).await;
            let traffic = traffic.unwrap_or_else(silence).map_err(|failure| failure.sentences().join("; "));
            let listing = self.listing();
            self.recorder().record(&listing, traffic, Timestamp::now());
        }
    }
}
