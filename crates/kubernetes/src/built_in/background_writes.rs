//! The built-in router's writes to the cluster. They run beside the publisher, so a slow API server delays no abort.

use std::{collections::BTreeMap, time::Duration};

use laneway_api::meta::ObjectId;
use tokio::{sync::watch, time::sleep};

use crate::{
    write::Write,
    writer::{Writer, Written},
};

const RETRY: Duration = Duration::from_secs(5);

/// Why each object could not be written.
pub type Failures = BTreeMap<ObjectId, String>;

/// Carries out the newest writes that are due. What fails, or was out of date, is worked out again.
pub async fn run(writer: Writer, mut due: watch::Receiver<Vec<Write>>, failed: watch::Sender<Failures>) {
    loop {
        let writes = due.borrow_and_update().clone();
        let mut failures = Failures::new();
        let mut is_outdated = false;
        for write in &writes {
            match (writer.write(write).await, write.target()) {
                (Ok(written), _) => is_outdated |= matches!(written, Written::Outdated),
                (Err(why), Some((kind, key))) => _ = failures.insert(ObjectId::new(&kind.name, &key), why.message),
                (Err(_), None) => {}
            }
        }
        let is_progress = failures.len() < writes.len();
        let before = failed.send_replace(failures.clone());
        failures.values().filter(|why| !before.values().any(|old| old == *why)).for_each(|why| tracing::warn!("{why}"));
        if !writes.is_empty() {
            sleep(Duration::from_millis(if is_outdated || !failures.is_empty() { 200 } else { 20 })).await;
        }
        // Those that were worked out meanwhile may have been done just now, so they are worked out again.
        if before != failures || is_progress {
            due.mark_unchanged();
            writer.store.router().everything();
        }
        tokio::select! {
            _ = due.changed() => {}
            () = sleep(RETRY), if !failures.is_empty() => writer.store.router().everything(),
        }
    }
}
