//! What the handlers share. It follows the platform once for all browsers, so that no page waits for it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use laneway_api::listing::Listing;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::{
    page::Site,
    series::{self, Recorder},
};
use crate::{arguments::Place, output::Failure, target::Target};

/// A busy platform always has a newer listing, so `follow` would never rest without this pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(250);

pub struct Dashboard {
    pub place: Place,
    pub target: Target,
    pub site: Site,
    pub latest: Mutex<Arc<Listing>>,
    /// The recent samples of traffic.
    pub recorder: Mutex<Recorder>,
}

impl Dashboard {
    pub fn listing(&self) -> Arc<Listing> {
        self.latest.lock().clone()
    }

    pub async fn follow(&self) {
        loop {
            let last = self.listing();
            let next = self.target.list(Some(last.version), false).await.unwrap_or_else(|failure| {
                let notices = vec![format!("this is what was last seen: {}", failure.sentences().join("; "))];
                Listing { live: false, notices, ..Listing::clone(&last) }
            });
            *self.latest.lock() = Arc::new(next);
            sleep(BETWEEN_LISTINGS).await;
        }
    }

    /// A cluster's controller is in the namespace `installed`.
    pub async fn sample(&self, installed: &str) {
        let mut ticks = interval(series::PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let silence = |_| Err(Failure::Undecided("the controller does not answer".to_owned()));
            let traffic = timeout(series::PERIOD * 2, self.target.traffic(installed, series::WINDOW)).await;
            let traffic = traffic.unwrap_or_else(silence).map_err(|failure| failure.sentences().join("; "));
            let listing = self.listing();
            self.recorder.lock().record(&listing, traffic, Timestamp::now());
        }
    }
}
