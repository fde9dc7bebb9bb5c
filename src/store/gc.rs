//! Frees space. Records go first and blobs last, so that a crash in between leaves no record without its blobs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::backend::PARTIAL;
use super::{Drawer, Name, Record, Shelf, Store, Unreadable};
use crate::digest::Digest;
use crate::error::{Context, Result};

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
    pub kept_results: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

struct Candidate {
    shelf: usize,
    drawer: Drawer,
    name: Name,
    size: u64,
    record: Option<Record>,
    blobs: HashSet<Digest>,
}

/// Collects this machine's store, or the shared one. `needed` says which results must stay.
/// `in_flight` gives the records of jobs that have not ended.
pub fn collect(
    store: &Store,
    shared: bool,
    policy: Policy,
    needed: impl Fn(&Name) -> bool,
    in_flight: impl FnOnce() -> Result<Vec<Record>>,
) -> Result<Collected> {
    let lock =
        (!shared && !policy.dry_run && store.folder.exists()).then(|| store.lock_file()).transpose()?;
    lock.iter().try_for_each(|lock| lock.lock()).context(store.own.failed("lock"))?;
    let shelves = store.all_shelves(shared)?;
    let (mut candidates, mut sizes, mut users) = (Vec::new(), HashMap::new(), HashMap::<_, usize>::new());
    let mut lists: HashMap<Digest, Vec<Digest>> = HashMap::new();
    let mut blobs_of = |shelf: &Shelf, record: &Record| -> Result<HashSet<Digest>> {
        if let Entry::Vacant(slot) = lists.entry(record.sources) {
            match shelf.sources(record) {
                Ok(files) => _ = slot.insert(files.into_iter().map(|file| file.blob).collect()),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Failed(error)) => return Err(error),
            }
        }
        Ok(record.blobs().chain(lists.get(&record.sources).into_iter().flatten().copied()).collect())
    };
    let flying = in_flight()?;
    let mut strays = Vec::new();
    for (index, shelf) in shelves.iter().enumerate() {
        let listed = |folder: String| shelf.backend.list_stats(&folder).context(shelf.failed("list"));
        for (name, stat) in listed(shelf.folder("blobs"))? {
            let young = shared && stat.modified.elapsed().unwrap_or_default() < GRACE;
            match name.parse::<Digest>() {
                Ok(digest) => {
                    sizes.insert((index, digest), stat.size);
                    *users.entry((index, digest)).or_default() += usize::from(young);
                }
                Err(_) => strays.extend(
                    (name.starts_with(PARTIAL) && !young)
                        .then(|| (index, shelf.folder(format_args!("blobs/{name}")), stat.size)),
                ),
            }
        }
        for record in flying.iter().filter(|record| record.scope == shelf.scope.to_string()) {
            blobs_of(shelf, record)?
                .into_iter()
                .for_each(|digest| *users.entry((index, digest)).or_default() += 1);
        }
        for drawer in [Drawer::Results, Drawer::Failures, Drawer::Damaged] {
            for (name, stat) in listed(shelf.folder(drawer))? {
                let Ok(name) = name.parse() else { continue };
                let record = match shelf.record(drawer, &name) {
                    Err(Unreadable::Failed(error)) => return Err(error),
                    record => record.ok(),
                };
                let blobs =
                    record.as_ref().map(|record| blobs_of(shelf, record)).transpose()?.unwrap_or_default();
                blobs.iter().for_each(|&digest| *users.entry((index, digest)).or_default() += 1);
                candidates.push(Candidate { shelf: index, drawer, name, size: stat.size, record, blobs });
            }
        }
    }

    let used = |key: &(usize, Digest), users: &HashMap<_, usize>| users[key] > 0;
    let before = sizes.values().sum::<u64>() + candidates.iter().map(|candidate| candidate.size).sum::<u64>();
    let mut size =
        before - sizes.iter().filter(|(key, _)| !used(key, &users)).map(|(_, size)| size).sum::<u64>();
    let mut collected = Collected::default();
    candidates.sort_by_key(|candidate| (candidate.drawer == Drawer::Results, candidate.name.finished_ms));
    for Candidate { shelf, drawer, name, size: own_size, record, blobs } in candidates {
        let age = Duration::from_millis(
            Timestamp::now().as_millisecond().saturating_sub(name.finished_ms).max(0) as u64,
        );
        let wanted_gone = policy.older_than.is_some_and(|limit| age >= limit)
            || policy.max_bytes.is_some_and(|limit| size > limit);
        if !wanted_gone || (drawer == Drawer::Results && needed(&name)) {
            collected.kept_results += usize::from(drawer == Drawer::Results);
            continue;
        }
        if !policy.dry_run {
            shelves[shelf].delete(drawer, &name)?;
        }
        size -= own_size;
        for key in blobs.into_iter().map(|digest| (shelf, digest)) {
            users.entry(key).and_modify(|count| *count -= 1);
            size -= if used(&key, &users) { 0 } else { sizes.get(&key).copied().unwrap_or(0) };
        }
        collected.dropped.push((shelves[shelf].scope.to_string(), drawer, record));
    }
    (collected.kept_bytes, collected.freed_bytes) =
        (size, before - size + strays.iter().map(|(.., size)| size).sum::<u64>());

    let unused = sizes
        .keys()
        .filter(|key| !used(key, &users))
        .map(|&(shelf, digest)| (shelf, shelves[shelf].blob_path(digest)));
    for (shelf, path) in
        unused.chain(strays.into_iter().map(|(shelf, path, _)| (shelf, path))).filter(|_| !policy.dry_run)
    {
        let shelf = &shelves[shelf];
        // A writer may have made it young again since the listing.
        let still_old = !shared
            || shelf
                .backend
                .stat(&path)
                .context(shelf.failed("read"))?
                .is_some_and(|stat| stat.modified.elapsed().unwrap_or_default() >= GRACE);
        if still_old {
            shelf.backend.delete(&path).context(shelf.failed("write to"))?;
        }
    }
    Ok(collected)
}
