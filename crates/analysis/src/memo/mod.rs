//! The one memo of analysis. It serves other jobs, other commits and later commands by a single rule: an entry holds
//! for a tree if each read that went into it gives the same answer there. "Build Systems à la Carte" calls such entries
//! constructive traces.

mod reads;
mod saved;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};

use ixbuild_core::digest::Digest;
use ixbuild_core::lazy::SharedCache;
use rustc_hash::FxHashMap;

pub use self::reads::{Answer, Query, Question, ReadId, ReadSet, UNPOISONED};
use crate::assumptions::Variants;
use crate::collected::{Collected, Scanned};
use crate::dependencies::Dependencies;
use crate::python;
use crate::recipe::Recipe;
use crate::syntax::Script;

/// How many entries one key has, each for other trees.
const VERSIONS: usize = 4;

/// A value, with the reads that it depends on. The value names files by path, since a node belongs to one tree.
#[derive(Debug)]
pub struct Tracked<T> {
    pub(crate) value: T,
    pub(crate) reads: Arc<ReadSet>,
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A job's dependencies, with the reads that they depend on.
pub type Analysis = Tracked<Dependencies>;

struct MemoEntry<T> {
    tracked: Arc<Tracked<T>>,
    /// This command has used the entry.
    is_used: AtomicBool,
}

/// Each key's entries, oldest first.
pub struct Table<T>(RwLock<FxHashMap<Digest, Vec<Arc<MemoEntry<T>>>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> Table<T> {
    /// The newest entry for `key` whose reads pass `holds`.
    pub fn get(&self, key: Digest, holds: impl Fn(&ReadSet) -> bool) -> Option<Arc<Tracked<T>>> {
        let entries = self.0.read().expect(UNPOISONED).get(&key).cloned()?;
        let entry = entries.iter().rfind(|entry| holds(&entry.tracked.reads))?;
        entry.is_used.store(true, Ordering::Relaxed);
        Some(entry.tracked.clone())
    }

    pub fn insert(&self, key: Digest, tracked: Arc<Tracked<T>>) {
        let mut table = self.0.write().expect(UNPOISONED);
        let entries = table.entry(key).or_default();
        if entries.len() == VERSIONS {
            entries.remove(0);
        }
        entries.push(Arc::new(MemoEntry { tracked, is_used: true.into() }));
    }
}

/// Parsed files, keyed by content, so that they serve every tree.
#[derive(Default)]
pub struct Parsed {
    pub scripts: SharedCache<Digest, Result<Arc<Script>, String>>,
    pub code: SharedCache<String, Option<Arc<Script>>>,
    pub python: SharedCache<Digest, Option<Arc<python::Module>>>,
    pub recipes: SharedCache<(Digest, Option<String>, Variants), Option<Arc<Recipe>>>,
}

#[derive(Default)]
pub struct Memo {
    pub(crate) reads: reads::Reads,
    pub(crate) parsed: Parsed,
    /// Analyses by a job's entry point. Only this table is saved.
    pub(crate) jobs: Table<Dependencies>,
    /// Closures by request.
    pub(crate) closures: Table<Collected>,
    /// What a file's text names, and what a script reaches when a program starts it: by the file and the job's folder.
    pub(crate) scans: Table<Scanned>,
    pub(crate) started: Table<Collected>,
    /// How many jobs this command has had to analyse.
    pub(crate) analysed: AtomicUsize,
}

impl Memo {
    pub fn analysed(&self) -> usize {
        self.analysed.load(Ordering::Relaxed)
    }
}
