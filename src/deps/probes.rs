//! What analysis asked of the tree. If a change touches none of it, the answers still hold.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::found::Found;
use super::shell::pattern;
use crate::tree::path;

/// Hashes stand for what was asked. A collision only makes analysis run again.
#[derive(Debug, Default, Clone)]
pub struct Probes {
    hashes: Vec<u64>,
    /// Paths with holes. Each covers what fits it, and all below that.
    ranges: Vec<Arc<str>>,
}

#[derive(Hash)]
enum Probe<'a> {
    Path(&'a str),
    Name(&'a str),
    Start { folder: &'a str, start: &'a str },
}

impl Probe<'_> {
    fn hashed(self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

impl Probes {
    pub fn ask(&mut self, path: &str) {
        self.hashes.push(Probe::Path(path).hashed());
    }

    /// Asks after a name in any folder.
    pub fn ask_name(&mut self, name: &str) {
        self.hashes.push(Probe::Name(name).hashed());
    }

    /// Watches the names in a folder that start so, or with a digit if `start` is empty.
    pub fn watch_start(&mut self, folder: &str, start: &str) {
        self.hashes.push(Probe::Start { folder, start }.hashed());
    }

    pub fn watch(&mut self, vague: &str) {
        self.ranges.push(vague.into());
    }

    pub fn asked(&self, path: &str) -> bool {
        self.hashes.contains(&Probe::Path(path).hashed())
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty() && self.ranges.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        self.hashes.extend_from_slice(&other.hashes);
        self.ranges.extend_from_slice(&other.ranges);
    }

    /// Drops repeats, for probes that are to be kept.
    pub fn compact(&mut self) {
        let mut seen = FxHashSet::with_capacity_and_hasher(self.hashes.len(), FxBuildHasher);
        self.hashes.retain(|&hash| seen.insert(hash));
        self.hashes.shrink_to_fit();
        self.ranges.sort_unstable();
        self.ranges.dedup();
    }
}

/// Paths that differ between two trees, ready to be held against the probes of many jobs.
#[derive(Clone, Default)]
pub struct Changed {
    hashes: FxHashSet<u64>,
    /// The paths and the folders above them.
    paths: FxHashSet<Arc<str>>,
    ranges: FxHashMap<Arc<str>, bool>,
    /// By address, which holding the closure keeps from being used again.
    closures: FxHashMap<usize, (Arc<Found>, bool)>,
}

impl Changed {
    /// No widening takes in one of `configs`, so only asking for it by its path touches it.
    pub fn new(changed: &[Arc<str>], configs: &[String]) -> Self {
        let (mut hashes, mut paths) = (FxHashSet::default(), FxHashSet::default());
        for path in changed {
            hashes.insert(Probe::Path(path).hashed());
            if configs.iter().any(|config| **config == **path) {
                continue;
            }
            let (folder, name) = (path::parent(path), path::name(path));
            let first = usize::from(!name.starts_with(|char: char| char.is_ascii_digit()));
            let starts = (first..=name.len()).filter_map(|end| name.get(..end));
            hashes.extend(starts.map(|start| Probe::Start { folder, start }.hashed()));
            hashes.insert(Probe::Name(name).hashed());
            paths.extend(path::ancestors(path).map(Arc::from).chain([path.clone()]));
        }
        Self { hashes, paths, ..Self::default() }
    }

    pub(super) fn touches_closure(&mut self, closure: &Arc<Found>) -> bool {
        let address = Arc::as_ptr(closure).addr();
        if let Some(&(_, known)) = self.closures.get(&address) {
            return known;
        }
        let touches = self.touches(&closure.probes);
        self.closures.insert(address, (closure.clone(), touches));
        touches
    }

    pub(super) fn touches(&mut self, probes: &Probes) -> bool {
        if !self.hashes.is_empty() && probes.hashes.iter().any(|hash| self.hashes.contains(hash)) {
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
