//! Following the files, without ever acting on a save that is half done.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use laneway_manifest as manifest;
use laneway_manifest::Source;
use notify::{
    Event, EventKind, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::{
    Refusal,
    state::{Local, Settled},
};

/// How long the files must stay the same before they are read as an edit.
const QUIET: Duration = Duration::from_millis(100);
/// The first half of a file is often valid, so an edit that shortens one must stand for longer.
const QUIET_IF_SHORTER: Duration = Duration::from_secs(3);
/// How long a writer that keeps a file open is waited for.
const PATIENCE: Duration = Duration::from_secs(10);
/// For links and network file systems, which send no events.
const POLL: Duration = Duration::from_secs(2);

type Requests = mpsc::UnboundedReceiver<Settled>;
type Reading = Result<Vec<Source>, Refusal>;

pub struct Files {
    paths: Vec<PathBuf>,
    /// Standard input, which can be read only once.
    piped: Vec<Source>,
    changed: Arc<Notify>,
    /// The files that were written and not yet closed.
    open: Arc<Mutex<HashMap<PathBuf, Instant>>>,
    _watcher: Option<notify::RecommendedWatcher>,
}

impl Files {
    pub fn new(paths: Vec<PathBuf>, state: &Path) -> Result<Self, Refusal> {
        let (piped, paths): (Vec<PathBuf>, Vec<PathBuf>) = paths.into_iter().partition(|path| path.as_os_str() == "-");
        let piped = manifest::gather(&piped)?;
        let mut files = Self { piped, paths, changed: Arc::default(), open: Arc::default(), _watcher: None };
        files._watcher =
            files.watch(state).map_err(|error| tracing::warn!("edits are noticed by polling only: {error}")).ok();
        Ok(files)
    }

    fn watch(&self, state: &Path) -> notify::Result<notify::RecommendedWatcher> {
        let roots: Vec<PathBuf> = self.paths.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        let changed = self.changed.clone();
        let open = self.open.clone();
        let state = std::path::absolute(state)?;
        let named = roots.clone();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let Ok(Event { kind, paths, .. }) = event else { return };
            let read = |path: &PathBuf| {
                named.iter().any(|root| path == root || path.starts_with(root) && manifest::is_manifest(path))
            };
            for path in paths.into_iter().filter(|path| read(path) && !path.starts_with(&state)) {
                match kind {
                    // Only Linux says when a file is closed.
                    EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                        _ = open.lock().insert(path, Instant::now())
                    }
                    EventKind::Access(AccessKind::Close(AccessMode::Write))
                    | EventKind::Remove(_)
                    | EventKind::Modify(ModifyKind::Name(_)) => {
                        open.lock().remove(&path);
                    }
                    EventKind::Access(_) => continue,
                    _ => {}
                }
                changed.notify_one();
            }
        })?;
        for root in roots.iter().filter(|root| root.exists()) {
            // An editor replaces a file by renaming another over it, so its folder is what is watched.
            match root.parent() {
                Some(folder) if !root.is_dir() => watcher.watch(folder, RecursiveMode::NonRecursive)?,
                _ => watcher.watch(root, RecursiveMode::Recursive)?,
            }
        }
        Ok(watcher)
    }

    pub fn read(&self) -> Reading {
        Ok([tokio::task::block_in_place(|| manifest::gather(&self.paths))?, self.piped.clone()].concat())
    }

    fn are_being_written(&self) -> bool {
        let mut open = self.open.lock();
        open.retain(|_, written| written.elapsed() < PATIENCE);
        !open.is_empty()
    }

    /// Waits until the files have stood still, or are `seen` again.
    async fn settled(&self, seen: &Reading, in_force: &[Source]) -> Reading {
        let mut reading = self.read();
        let mut since = Instant::now();
        while reading != *seen {
            let is_shorter = reading.as_ref().is_ok_and(|sources| is_shorter(sources, in_force));
            let quiet = if is_shorter { QUIET_IF_SHORTER } else { QUIET };
            if since.elapsed() >= quiet && !self.are_being_written() {
                break;
            }
            tokio::time::sleep(QUIET).await;
            let again = self.read();
            if again != reading {
                reading = again;
                since = Instant::now();
            }
        }
        reading
    }
}

fn is_shorter(sources: &[Source], before: &[Source]) -> bool {
    // An unfinished last line is not counted.
    let lines = |source: &Source| source.text.matches('\n').count();
    let now = HashMap::<_, _>::from_iter(sources.iter().map(|source| (&source.name, lines(source))));
    before.iter().any(|old| now.get(&old.name).is_none_or(|now| *now < lines(old)))
}

pub async fn follow(local: Arc<Local>, files: Files, mut seen: Reading, mut requests: Requests) {
    loop {
        let (saved, request) = tokio::select! {
            () = files.changed.notified() => (true, None),
            () = tokio::time::sleep(POLL) => (false, None),
            Some(request) = requests.recv() => (false, Some(request)),
        };
        let (in_force, refused) = {
            let state = local.state();
            (state.sources.clone(), !state.problems.is_empty())
        };
        let reading = files.settled(&seen, &in_force).await;
        // Saving the same text again is a way to retry, as when a port has become free.
        if reading != seen || refused && saved {
            match local.apply(&reading).await {
                Ok(()) => tracing::info!("the edit is in force"),
                Err(problems) if problems == local.state().problems => {}
                Err(problems) => local.refuse(problems),
            }
            seen = reading;
        }
        if let Some(request) = request {
            let _ = request.send(());
        }
    }
}
