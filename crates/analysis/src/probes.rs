//! What analysis asked of the tree. If a change touches none of it, the answers still hold.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::shell::pattern;
use ixbuild_core::tree::path;

/// Hashes stand for what was asked. A collision only makes analysis run again.
#[derive(Debug, Default, Clone)]
pub struct Probes {
    hashes: FxHashSet<u64>,
    /// Paths with holes. Each covers what fits it, and all below that.
    ranges: FxHashSet<Arc<str>>,
}

/// What the jobs of one tree sought in vain. That is most of what they ask, and only a new path can touch it,
/// so they keep it together.
pub type Misses = Arc<Mutex<Probes>>;

#[derive(Hash)]
enum Probe<'a> {
    Name { folder: &'a str, name: &'a str },
    Start { folder: &'a str, start: &'a str },
    Opened(&'a str),
}

impl<'a> Probe<'a> {
    fn path(path: &'a str) -> Self {
        let (folder, name) = path::split(path);
        Self::Name { folder, name }
    }

    fn hashed(self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

impl Probes {
    pub fn ask(&mut self, path: &str) {
        self.hashes.insert(Probe::path(path).hashed());
    }

    pub fn ask_in(&mut self, folder: &str, name: &str) {
        self.hashes.insert(Probe::Name { folder, name }.hashed());
    }

    /// Evaluation has looked inside this file, and not only found it.
    pub fn open(&mut self, path: &str) {
        self.hashes.insert(Probe::Opened(path).hashed());
    }

    /// Watches the names in a folder that start so, or with a digit if `start` is empty.
    pub fn watch_start(&mut self, folder: &str, start: &str) {
        self.hashes.insert(Probe::Start { folder, start }.hashed());
    }

    pub fn watch(&mut self, vague: &str) {
        if !self.ranges.contains(vague) {
            self.ranges.insert(vague.into());
        }
    }

    pub fn asked(&self, path: &str) -> bool {
        self.hashes.contains(&Probe::path(path).hashed())
    }

    pub fn len(&self) -> usize {
        self.hashes.len() + self.ranges.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn extend(&mut self, other: &Self) {
        self.hashes.extend(&other.hashes);
        self.ranges.extend(other.ranges.iter().cloned());
    }
}

/// Paths that differ between two trees, ready to be held against the probes of many jobs.
#[derive(Clone, Default)]
pub struct Changed {
    hashes: FxHashSet<u64>,
    /// The paths and the folders above them.
    paths: FxHashSet<Arc<str>>,
    ranges: FxHashMap<Arc<str>, bool>,
    /// For what many jobs share, by its address and its size, since another thread may still be adding to it. Holding
    /// it keeps the address from being used again.
    shared: FxHashMap<(usize, usize), (Arc<dyn Send + Sync>, bool)>,
}

impl Changed {
    /// No widening takes in one of `configs`, so only asking for it by its path touches it.
    pub fn new(changed: &[Arc<str>], configs: &[String]) -> Self {
        let (mut hashes, mut paths) = (FxHashSet::default(), FxHashSet::default());
        for path in changed {
            hashes.insert(Probe::path(path).hashed());
            if configs.iter().any(|config| **config == **path) {
                continue;
            }
            let (folder, name) = (path::parent(path), path::name(path));
            let first = usize::from(!name.starts_with(|char: char| char.is_ascii_digit()));
            let starts = (first..=name.len()).filter_map(|end| name.get(..end));
            hashes.extend(starts.map(|start| Probe::Start { folder, start }.hashed()));
            paths.extend(path::ancestors(path).map(Arc::from).chain([path.clone()]));
        }
        Self { hashes, paths, ..Self::default() }
    }

    /// As [`Changed::new`], to hold against evaluations alone. An edit only touches one that opened the file.
    pub fn for_evaluations(changed: &[Arc<str>], configs: &[String], is_edit: impl Fn(&str) -> bool) -> Self {
        let (edited, others): (Vec<_>, Vec<_>) = changed.iter().cloned().partition(|path| is_edit(path));
        let mut changed = Self::new(&others, configs);
        changed.hashes.extend(edited.iter().map(|path| Probe::Opened(path).hashed()));
        changed
    }

    pub(super) fn touches_shared<T: Send + Sync + 'static>(
        &mut self,
        shared: &Arc<T>,
        size: usize,
        touches: impl FnOnce(&mut Self, &T) -> bool,
    ) -> bool {
        let address = (Arc::as_ptr(shared).addr(), size);
        if let Some(&(_, known)) = self.shared.get(&address) {
            return known;
        }
        let touches = touches(self, shared);
        self.shared.insert(address, (shared.clone(), touches));
        touches
    }

    pub(super) fn touches(&mut self, probes: &Probes) -> bool {
        if !self.hashes.is_disjoint(&probes.hashes) {
            return true;
        }
        let mut in_range = |vague: &Arc<str>| match self.ranges.get(vague) {
            Some(&known) => known,
            None => {
                let fits = self.paths.iter().any(|path| pattern::fits(vague, path));
                *self.ranges.entry(vague.clone()).or_insert(fits)
            }
        };
        !self.paths.is_empty() && probes.ranges.iter().any(&mut in_range)
    }
}
