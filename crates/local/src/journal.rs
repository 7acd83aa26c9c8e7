//! Keeps what an instance remembers on disk: a snapshot of everything, and a journal of the changes since.
//!
//! A change costs one appended line, however many releases there are. The snapshot is rewritten only when the journal
//! has outgrown it, or for an edit of the files.

use std::{fs::File, io, os::unix::fs::FileExt};

use derive_more::Deref;
use laneway_api::{meta::Key, problem::Problem};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::{
    folder::{Folder, create, failed},
    permits::{self, revision_to_abort},
    stored::{Change, MANIFESTS, Stored},
};

const SNAPSHOT: &str = "state.json";
const JOURNAL: &str = "state.journal";
/// Format 1 had neither a journal nor permits.
const FORMAT: u32 = 2;
/// A journal of this size is read in no time, so it is not worth a new snapshot.
const SHORT_JOURNAL: u64 = 1 << 20;

/// One line of the journal.
#[derive(Serialize, Deserialize)]
struct Line<C> {
    sequence: u64,
    change: C,
}

/// What is in force, with its place on disk.
#[derive(Deref)]
pub struct Store {
    folder: Folder,
    #[deref]
    stored: Stored,
    /// That of the snapshot which was read; 0 in a new folder.
    format: u32,
    /// How many bytes the journal's whole lines take.
    journal_length: u64,
    /// The changes that are in force but not on disk, and why they could not be written.
    unsaved: Option<(Change, Problem)>,
}

impl Store {
    /// Reads a folder without changing it.
    pub fn read(folder: &Folder) -> Result<Self, Problem> {
        // The journal comes first: if a snapshot is made in between, it has all of these lines.
        let journal = folder.bytes(JOURNAL)?;
        let snapshot = folder.read_up_to(SNAPSHOT, FORMAT)?;
        if snapshot.is_none() && folder.root.join(MANIFESTS).exists() {
            return Err(folder.damaged(SNAPSHOT, "the file is missing"));
        }
        let (format, stored) = snapshot.unwrap_or_default();
        let mut store = Self { folder: folder.clone(), stored, format, journal_length: 0, unsaved: None };
        if format == FORMAT {
            store.replay(&journal.ok_or_else(|| folder.damaged(JOURNAL, "the file is missing"))?)?;
        }
        if let Some((key, _)) = store.workloads.iter().find(|(_, ledger)| !ledger.is_whole()) {
            return Err(folder.damaged(SNAPSHOT, &format!("it lacks the endpoints of {key}")));
        }
        Ok(store)
    }

    fn replay(&mut self, journal: &[u8]) -> Result<(), Problem> {
        // A last line without its end was cut short by a crash, and never acted on.
        let lines = journal.split_inclusive(|byte| *byte == b'\n').filter(|text| text.ends_with(b"\n"));
        for (number, text) in (1..).zip(lines) {
            let damaged = |why: &str| Problem { line: Some(number), ..self.folder.damaged(JOURNAL, why) };
            let line: Line<Change> = serde_json::from_slice(text).map_err(|_| damaged("this line cannot be read"))?;
            if line.sequence > self.sequence.saturating_add(1) {
                return Err(damaged("the changes before this line are missing"));
            }
            if line.sequence > self.sequence {
                self.stored.apply(line.change);
                self.stored.sequence = line.sequence;
            }
            self.journal_length += text.len() as u64;
        }
        Ok(())
    }

    /// The caller holds the folder's lock. A folder that is new or of format 1 is brought to the present format.
    pub fn open(folder: &Folder) -> Result<Self, Problem> {
        let mut store = Self::read(folder)?;
        if store.format < FORMAT {
            for key in store.rollouts.keys().filter(|key| store.is_under_way(key)) {
                permits::grant(folder, key)?;
            }
            store.empty_journal()?;
            store.replace(store.stored.clone())?;
        }
        Ok(store)
    }

    /// Why some of what is in force is not on disk.
    pub fn problem(&self) -> Option<&Problem> {
        self.unsaved.as_ref().map(|(_, problem)| problem)
    }

    /// Makes a change, on disk first. If that fails, nothing has changed.
    pub fn save(&mut self, change: &Change) -> Result<(), Problem> {
        // No permit may be granted while the disk still has a release that was aborted since.
        self.save_the_unsaved()?;
        for (key, rollout) in &change.rollouts {
            if !self.is_under_way(key) && rollout.as_ref().and_then(revision_to_abort).is_some() {
                permits::grant(&self.folder, key)?;
            }
        }
        self.append(change)?;
        self.apply(change.clone());
        Ok(())
    }

    /// Makes a change that is safe without a record, whether or not it can be written.
    pub fn save_or_keep(&mut self, change: Change) {
        let Err(problem) = self.save(&change) else { return };
        if self.unsaved.is_none() {
            tracing::error!("{problem}");
        }
        let mut unsaved = self.unsaved.take().map(|(earlier, _)| earlier).unwrap_or_default();
        unsaved.extend(change.clone());
        self.unsaved = Some((unsaved, problem));
        self.apply(change);
    }

    /// Replaces everything, on disk first. No release may begin or end by it.
    pub fn replace(&mut self, stored: Stored) -> Result<(), Problem> {
        self.folder.write_in_format(SNAPSHOT, FORMAT, &stored)?;
        self.stored = stored;
        self.unsaved = None;
        // Lines that stay are older than the snapshot, and are passed over.
        if let Err(problem) = self.empty_journal() {
            tracing::warn!("{problem}");
        }
        Ok(())
    }

    /// Writes what could not be written before, and folds a long journal into the snapshot.
    pub fn maintain(&mut self) -> Result<(), Problem> {
        self.save_the_unsaved()?;
        if self.journal_length > self.folder.size_of(SNAPSHOT).max(SHORT_JOURNAL) {
            self.replace(self.stored.clone())?;
        }
        Ok(())
    }

    fn is_under_way(&self, key: &Key) -> bool {
        self.rollouts.get(key).and_then(revision_to_abort).is_some()
    }

    fn apply(&mut self, change: Change) {
        for (key, rollout) in &change.rollouts {
            if self.is_under_way(key)
                && rollout.as_ref().and_then(revision_to_abort).is_none()
                && let Err(problem) = permits::revoke(&self.folder, key)
            {
                tracing::error!(rollout = %key, "a restart may resume this release: {problem}");
            }
        }
        self.stored.apply(change);
    }

    fn save_the_unsaved(&mut self) -> Result<(), Problem> {
        if let Some((unsaved, _)) = self.unsaved.clone() {
            self.append(&unsaved)?;
            self.unsaved = None;
            tracing::info!("the state folder is up to date again");
        }
        Ok(())
    }

    fn append(&mut self, change: &Change) -> Result<(), Problem> {
        let path = self.folder.root.join(JOURNAL);
        let line = Line { sequence: self.stored.sequence + 1, change };
        let write = || -> io::Result<u64> {
            let mut text = serde_json::to_vec(&line)?;
            text.push(b'\n');
            let file = File::options().write(true).open(&path)?;
            let written = file.write_all_at(&text, self.journal_length).and_then(|()| file.sync_data());
            if written.is_err() {
                // A change that was refused must not come into force at the next start.
                let _ = file.set_len(self.journal_length);
            }
            written.map(|()| text.len() as u64)
        };
        self.journal_length += block_in_place(write).map_err(failed(&path))?;
        self.stored.sequence += 1;
        Ok(())
    }

    fn empty_journal(&mut self) -> Result<(), Problem> {
        let path = self.folder.root.join(JOURNAL);
        let file = create(&path).map_err(failed(&path))?;
        self.journal_length = 0;
        block_in_place(|| file.sync_all()).map_err(failed(&path))
    }
}
