//! Frees space. Records go first and blobs last, so that a crash in between leaves no record without its blobs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use jiff::Timestamp;

use super::backend::PARTIAL;
use super::shelf::{BLOB_FOLDERS, readable_name};
use super::{Derivation, Drawer, Name, Record, Scope, Shelf, Store, Unreadable};

/// A shared store has no lock, so a blob this young may belong to a record that is still to be written.
pub const GRACE: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// Drop what nothing needs once it is this old.
    pub older_than: Option<Duration>,
    /// Drop what nothing needs, oldest first, until the store is this small.
    pub max_bytes: Option<u64>,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct Collected {
    /// Each record dropped, with its scope.
    pub dropped: Vec<(String, Drawer, Option<Record>)>,
    /// The results that stay, each with its scope.
    pub kept: Vec<(Scope, Name)>,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

/// A record that could be dropped.
struct Candidate {
    shelf: usize,
    drawer: Drawer,
    name: Name,
    size: u64,
    /// By its own date or by its file's, whichever is later: a clock may be wrong, and an import is dated back.
    age: Duration,
    record: Option<Record>,
    blobs: HashSet<Digest>,
}

#[derive(Default)]
struct Blob {
    paths: Vec<String>,
    size: u64,
    users: usize,
}

/// All that some shelves hold. Blobs are known by their shelf's index and their digest.
#[derive(Default)]
struct Inventory {
    candidates: Vec<Candidate>,
    blobs: HashMap<(usize, Digest), Blob>,
    /// What killed writers left, with its shelf and size.
    strays: Vec<(usize, String, u64)>,
    /// The blobs that each list of sources names.
    sources: HashMap<Digest, Vec<Digest>>,
}

impl Inventory {
    fn add_blobs(&mut self, index: usize, shelf: &Shelf) -> Result<()> {
        for folder in BLOB_FOLDERS.map(|folder| shelf.folder(folder)) {
            for (name, stat) in shelf.backend.list_stats(&folder).context(shelf.failed("list"))? {
                let is_young = !shelf.is_local && stat.modified.elapsed().unwrap_or_default() < GRACE;
                if let Ok(digest) = name.parse() {
                    let blob = self.blobs.entry((index, digest)).or_default();
                    blob.paths.push(format!("{folder}/{name}"));
                    blob.size += stat.size;
                    blob.users += usize::from(is_young);
                } else if name.starts_with(PARTIAL) && !is_young {
                    self.strays.push((index, format!("{folder}/{name}"), stat.size));
                }
            }
        }
        Ok(())
    }

    /// Counts a record as a user of its blobs, and gives them.
    fn use_blobs(&mut self, index: usize, shelf: &Shelf, record: &Record) -> Result<HashSet<Digest>> {
        if let Entry::Vacant(slot) = self.sources.entry(record.sources) {
            match shelf.sources(record) {
                Ok(files) => _ = slot.insert(files.into_iter().map(|file| file.blob).collect()),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Failed(error)) => return Err(error),
            }
        }
        let sources = self.sources.get(&record.sources).into_iter().flatten().copied();
        let blobs: HashSet<_> = record.blobs().chain(sources).collect();
        for &digest in &blobs {
            self.blobs.entry((index, digest)).or_default().users += 1;
        }
        Ok(blobs)
    }

    fn add_records(&mut self, index: usize, shelf: &Shelf, drawer: Drawer) -> Result<()> {
        for (text, stat) in shelf.backend.list_stats(&shelf.folder(drawer)).context(shelf.failed("list"))? {
            let Some(name) = readable_name(&text) else {
                // Every record's name starts with a fingerprint.
                if text.ends_with(".json")
                    && text.split('_').next().is_some_and(|start| start.parse::<Digest>().is_ok())
                {
                    return Err(newer(shelf));
                }
                continue;
            };
            let record = match shelf.record(drawer, &name) {
                Err(Unreadable::Failed(error)) => return Err(error),
                Err(_) if shelf.is_newer(drawer, &name)? => return Err(newer(shelf)),
                record => record.ok(),
            };
            let blobs = record.as_ref().map(|record| self.use_blobs(index, shelf, record)).transpose()?;
            let since_end = Timestamp::now().as_millisecond().saturating_sub(name.finished_ms).max(0);
            self.candidates.push(Candidate {
                age: Duration::from_millis(since_end as u64).min(stat.modified.elapsed().unwrap_or_default()),
                blobs: blobs.unwrap_or_default(),
                size: stat.size,
                shelf: index,
                drawer,
                name,
                record,
            });
        }
        Ok(())
    }

    fn of(shelves: &[Arc<Shelf>], in_flight: &[Record]) -> Result<Self> {
        let mut inventory = Self::default();
        for (index, shelf) in shelves.iter().enumerate() {
            inventory.add_blobs(index, shelf)?;
            for record in in_flight.iter().filter(|record| record.scope == shelf.scope.to_string()) {
                inventory.use_blobs(index, shelf, record)?;
            }
            for drawer in [Drawer::Results, Drawer::Failures, Drawer::Damaged] {
                inventory.add_records(index, shelf, drawer)?;
            }
        }
        Ok(inventory)
    }

    /// Drops the records that `goes` picks, given the store's size so far, and then the blobs that nothing uses.
    fn collect(
        mut self,
        shelves: &[Arc<Shelf>],
        dry_run: bool,
        goes: impl Fn(&Candidate, u64) -> bool,
    ) -> Result<Collected> {
        let records: u64 = self.candidates.iter().map(|candidate| candidate.size).sum();
        let blobs = |used: bool| -> u64 {
            self.blobs.values().filter(|blob| (blob.users > 0) == used).map(|blob| blob.size).sum()
        };
        let mut collected = Collected {
            kept_bytes: records + blobs(true),
            freed_bytes: blobs(false) + self.strays.iter().map(|(.., size)| size).sum::<u64>(),
            ..Collected::default()
        };
        let derivations = shelves.iter().map(Derivation::all).collect::<Result<Vec<_>>>()?;
        self.candidates.sort_by_key(|candidate| (candidate.drawer == Drawer::Results, candidate.name.rank));
        for candidate in self.candidates {
            let shelf = &shelves[candidate.shelf];
            if !goes(&candidate, collected.kept_bytes) {
                if candidate.drawer == Drawer::Results {
                    collected.kept.push((shelf.scope.clone(), candidate.name));
                }
                continue;
            }
            if !dry_run {
                shelf.delete(candidate.drawer, &candidate.name)?;
                let derived = derivations[candidate.shelf].get(&candidate.name.measurement());
                derived.into_iter().flatten().try_for_each(|derivation| derivation.delete(shelf))?;
            }
            let mut freed = candidate.size;
            for digest in candidate.blobs {
                let blob = self.blobs.entry((candidate.shelf, digest)).or_default();
                blob.users -= 1;
                freed += if blob.users == 0 { blob.size } else { 0 };
            }
            collected.kept_bytes -= freed;
            collected.freed_bytes += freed;
            collected.dropped.push((shelf.scope.to_string(), candidate.drawer, candidate.record));
        }
        if !dry_run {
            let unused = self.blobs.into_iter().filter(|(_, blob)| blob.users == 0);
            let paths =
                unused.flat_map(|((shelf, _), blob)| blob.paths.into_iter().map(move |path| (shelf, path)));
            for (shelf, path) in paths.chain(self.strays.into_iter().map(|(shelf, path, _)| (shelf, path))) {
                delete_blob(&shelves[shelf], &path)?;
            }
        }
        Ok(collected)
    }
}

fn delete_blob(shelf: &Shelf, path: &str) -> Result<()> {
    // A writer may have made it young again since the listing.
    if !shelf.is_local {
        let stat = shelf.backend.stat(path).context(shelf.failed("read"))?;
        if stat.is_none_or(|stat| stat.modified.elapsed().unwrap_or_default() < GRACE) {
            return Ok(());
        }
    }
    shelf.backend.delete(path).context(shelf.failed("write to"))
}

fn newer(shelf: &Shelf) -> Error {
    Error::input(
        format!("scope {} of {} holds records of a newer ixbuild", shelf.scope, shelf.backend.name()),
        "collect it with that release: this one cannot tell which results and files they need",
    )
}

/// Holds off every writer of this machine's store until the file is dropped.
fn lock(store: &Store) -> Result<File> {
    let lock = store.lock_file()?;
    lock.lock().context(store.own.failed("lock"))?;
    Ok(lock)
}

/// Collects this machine's store, or the shared one. `is_needless` says which results may go at all.
/// `in_flight` gives the records of jobs that have not ended.
pub fn collect(
    store: &Store,
    shared: bool,
    policy: Policy,
    is_needless: impl Fn(&Scope, &Name) -> bool,
    in_flight: impl FnOnce() -> Result<Vec<Record>>,
) -> Result<Collected> {
    let _lock = (!shared && !policy.dry_run && store.home.exists()).then(|| lock(store)).transpose()?;
    let shelves = store.all_shelves(shared)?;
    Inventory::of(&shelves, &in_flight()?)?.collect(&shelves, policy.dry_run, |candidate, size| {
        let is_due = policy.older_than.is_some_and(|limit| candidate.age >= limit)
            || policy.max_bytes.is_some_and(|limit| size > limit);
        is_due
            && (candidate.drawer != Drawer::Results
                || is_needless(&shelves[candidate.shelf].scope, &candidate.name))
    })
}

/// Drops this machine's copies of the records that `git clean` has taken out of `.ixcache` and that the shared
/// store holds whole. A CI runner, which cleans before each job, would otherwise fill its disk.
pub fn drop_sent(store: &Store, in_flight: impl FnOnce() -> Result<Vec<Record>>) -> Result<()> {
    let Some(mirrored) = store.mirrored.as_ref().filter(|_| store.is_shared()) else { return Ok(()) };
    let (mut shelves, mut sent) = (Vec::new(), HashSet::new());
    for local in store.all_shelves(false)? {
        let Some(shared) = store.shelves(&local.scope).into_iter().find(|shelf| !shelf.is_local) else {
            continue;
        };
        let before = sent.len();
        for drawer in [Drawer::Results, Drawer::Failures] {
            let visible = mirrored.list_mirrors(&local.folder(drawer)).context(local.failed("list"))?;
            let is_whole = |name: &Name| {
                shared
                    .record(drawer, name)
                    .and_then(|record| shared.check_outputs(&record, ixbuild_core::limits::SMALL_FILE_BYTES))
                    .is_ok()
            };
            let cleaned = local.list(drawer)?.into_iter().filter(|name| !visible.contains(&name.to_string()));
            sent.extend(cleaned.filter(is_whole).map(|name| (shelves.len(), name)));
        }
        if sent.len() > before {
            shelves.push(local);
        }
    }
    if sent.is_empty() {
        return Ok(());
    }
    let _lock = lock(store)?;
    let is_sent = |candidate: &Candidate, _| sent.contains(&(candidate.shelf, candidate.name));
    Inventory::of(&shelves, &in_flight()?)?.collect(&shelves, false, is_sent).map(drop)
}
