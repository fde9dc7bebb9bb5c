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
use super::namespace::{BLOB_FOLDERS, readable_name};
use super::{Derivation, Namespace, Record, RecordName, RecordStatus, Scope, Store, Unreadable};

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
    pub dropped: Vec<(String, RecordStatus, Option<Record>)>,
    /// The results that stay, each with its scope.
    pub kept: Vec<(Scope, RecordName)>,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

/// A record that could be dropped.
struct Candidate {
    namespace: usize,
    record_status: RecordStatus,
    name: RecordName,
    size: u64,
    /// The age by the record's date or its file's, whichever is later: a clock may be wrong, and imports are backdated.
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

/// All that some namespaces hold. Blobs are known by their namespace's index and their digest.
#[derive(Default)]
struct Inventory {
    candidates: Vec<Candidate>,
    blobs: HashMap<(usize, Digest), Blob>,
    /// What killed writers left, with its namespace and size.
    partial_files: Vec<(usize, String, u64)>,
    /// The blobs that each list of sources names.
    sources: HashMap<Digest, Vec<Digest>>,
}

impl Inventory {
    fn add_blobs(&mut self, index: usize, namespace: &Namespace) -> Result<()> {
        for folder in BLOB_FOLDERS.map(|folder| namespace.folder(folder)) {
            for (name, stat) in namespace.stats_in(&folder)? {
                let is_young = !namespace.is_local && stat.modified.elapsed().unwrap_or_default() < GRACE;
                if let Ok(digest) = name.parse() {
                    let blob = self.blobs.entry((index, digest)).or_default();
                    blob.paths.push(format!("{folder}/{name}"));
                    blob.size += stat.size;
                    blob.users += usize::from(is_young);
                } else if name.starts_with(PARTIAL) && !is_young {
                    self.partial_files.push((index, format!("{folder}/{name}"), stat.size));
                }
            }
        }
        Ok(())
    }

    /// Counts a record as a user of its blobs, and returns them.
    fn use_blobs(&mut self, index: usize, namespace: &Namespace, record: &Record) -> Result<HashSet<Digest>> {
        if let Entry::Vacant(slot) = self.sources.entry(record.sources) {
            match namespace.sources(record) {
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

    fn add_records(
        &mut self,
        index: usize,
        namespace: &Namespace,
        record_status: RecordStatus,
    ) -> Result<()> {
        for (text, stat) in namespace.stats_in(&namespace.folder(record_status))? {
            let Some(name) = readable_name(&text) else {
                // Every record's name starts with a fingerprint.
                if text.ends_with(".json")
                    && text.split('_').next().is_some_and(|start| start.parse::<Digest>().is_ok())
                {
                    return Err(newer(namespace));
                }
                continue;
            };
            let record = match namespace.record(record_status, &name) {
                Err(Unreadable::Failed(error)) => return Err(error),
                Err(_) if namespace.is_newer(record_status, &name)? => return Err(newer(namespace)),
                record => record.ok(),
            };
            let blobs = record.as_ref().map(|record| self.use_blobs(index, namespace, record)).transpose()?;
            let since_end = Timestamp::now().as_millisecond().saturating_sub(name.finished_ms).max(0);
            self.candidates.push(Candidate {
                age: Duration::from_millis(since_end as u64).min(stat.modified.elapsed().unwrap_or_default()),
                blobs: blobs.unwrap_or_default(),
                size: stat.size,
                namespace: index,
                record_status,
                name,
                record,
            });
        }
        Ok(())
    }

    fn of(namespaces: &[Arc<Namespace>], in_flight: &[Record]) -> Result<Self> {
        let mut inventory = Self::default();
        for (index, namespace) in namespaces.iter().enumerate() {
            inventory.add_blobs(index, namespace)?;
            for record in in_flight.iter().filter(|record| record.scope == namespace.scope.to_string()) {
                inventory.use_blobs(index, namespace, record)?;
            }
            for record_status in [RecordStatus::Results, RecordStatus::Failures, RecordStatus::Damaged] {
                inventory.add_records(index, namespace, record_status)?;
            }
        }
        Ok(inventory)
    }

    /// Drops the records that `should_drop` picks, given the store's size so far, and then the unused blobs.
    fn collect(
        mut self,
        namespaces: &[Arc<Namespace>],
        dry_run: bool,
        should_drop: impl Fn(&Candidate, u64) -> bool,
    ) -> Result<Collected> {
        let records: u64 = self.candidates.iter().map(|candidate| candidate.size).sum();
        let blobs = |used: bool| -> u64 {
            self.blobs.values().filter(|blob| (blob.users > 0) == used).map(|blob| blob.size).sum()
        };
        let mut collected = Collected {
            kept_bytes: records + blobs(true),
            freed_bytes: blobs(false) + self.partial_files.iter().map(|(.., size)| size).sum::<u64>(),
            ..Collected::default()
        };
        let derivations = namespaces.iter().map(Derivation::all).collect::<Result<Vec<_>>>()?;
        self.candidates
            .sort_by_key(|candidate| (candidate.record_status == RecordStatus::Results, candidate.name.rank));
        for candidate in self.candidates {
            let namespace = &namespaces[candidate.namespace];
            if !should_drop(&candidate, collected.kept_bytes) {
                if candidate.record_status == RecordStatus::Results {
                    collected.kept.push((namespace.scope.clone(), candidate.name));
                }
                continue;
            }
            if !dry_run {
                namespace.delete(candidate.record_status, &candidate.name)?;
                let derived = derivations[candidate.namespace].get(&candidate.name.measurement());
                derived.into_iter().flatten().try_for_each(|derivation| derivation.delete(namespace))?;
            }
            let mut freed = candidate.size;
            for digest in candidate.blobs {
                let blob = self.blobs.entry((candidate.namespace, digest)).or_default();
                blob.users -= 1;
                freed += if blob.users == 0 { blob.size } else { 0 };
            }
            collected.kept_bytes -= freed;
            collected.freed_bytes += freed;
            collected.dropped.push((namespace.scope.to_string(), candidate.record_status, candidate.record));
        }
        if !dry_run {
            for ((namespace, _), blob) in self.blobs.iter().filter(|(_, blob)| blob.users == 0) {
                blob.paths.iter().try_for_each(|path| delete_blob(&namespaces[*namespace], path))?;
            }
            for (namespace, path, _) in &self.partial_files {
                delete_blob(&namespaces[*namespace], path)?;
            }
        }
        Ok(collected)
    }
}

fn delete_blob(namespace: &Namespace, path: &str) -> Result<()> {
    // A writer may have stored the blob again since the listing.
    if !namespace.is_local {
        let stat = namespace.backend.stat(path).context(namespace.failed("read"))?;
        if stat.is_none_or(|stat| stat.modified.elapsed().unwrap_or_default() < GRACE) {
            return Ok(());
        }
    }
    namespace.remove(path)
}

fn newer(namespace: &Namespace) -> Error {
    Error::input(
        format!("scope {} of {} holds records of a newer ixbuild", namespace.scope, namespace.backend.name()),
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
    is_needless: impl Fn(&Scope, &RecordName) -> bool,
    in_flight: impl FnOnce() -> Result<Vec<Record>>,
) -> Result<Collected> {
    let _lock = (!shared && !policy.dry_run && store.home.exists()).then(|| lock(store)).transpose()?;
    let namespaces = store.all_namespaces(shared)?;
    Inventory::of(&namespaces, &in_flight()?)?.collect(&namespaces, policy.dry_run, |candidate, size| {
        let is_due = policy.older_than.is_some_and(|limit| candidate.age >= limit)
            || policy.max_bytes.is_some_and(|limit| size > limit);
        is_due
            && (candidate.record_status != RecordStatus::Results
                || is_needless(&namespaces[candidate.namespace].scope, &candidate.name))
    })
}

/// Drops this machine's copies of the records that `git clean` has taken out of `.ixcache` and that the shared
/// store holds whole. A CI runner, which cleans before each job, would otherwise fill its disk.
pub fn drop_sent(store: &Store, in_flight: impl FnOnce() -> Result<Vec<Record>>) -> Result<()> {
    let Some(mirrored) = store.mirrored.as_ref().filter(|_| store.is_shared()) else { return Ok(()) };
    let (mut namespaces, mut sent) = (Vec::new(), HashSet::new());
    for local in store.all_namespaces(false)? {
        let Some(shared) = store.namespaces(&local.scope).into_iter().find(|namespace| !namespace.is_local)
        else {
            continue;
        };
        let before = sent.len();
        for record_status in [RecordStatus::Results, RecordStatus::Failures] {
            let visible =
                mirrored.list_mirrors(&local.folder(record_status)).context(local.failed("list"))?;
            let check = |record| shared.check_outputs(&record, ixbuild_core::limits::SMALL_FILE_BYTES);
            let is_whole = |name: &RecordName| shared.record(record_status, name).and_then(check).is_ok();
            let cleaned =
                local.list(record_status)?.into_iter().filter(|name| !visible.contains(&name.to_string()));
            sent.extend(cleaned.filter(is_whole).map(|name| (namespaces.len(), name)));
        }
        if sent.len() > before {
            namespaces.push(local);
        }
    }
    if sent.is_empty() {
        return Ok(());
    }
    let _lock = lock(store)?;
    let is_sent = |candidate: &Candidate, _| sent.contains(&(candidate.namespace, candidate.name));
    Inventory::of(&namespaces, &in_flight()?)?.collect(&namespaces, false, is_sent).map(drop)
}
