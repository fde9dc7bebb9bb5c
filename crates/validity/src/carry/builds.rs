//! What builds are known to give. Two trees on which a job's build gives the same outputs are alike to that job.

use std::cell::RefCell;
use std::collections::HashSet;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::Fingerprint;
use ixbuild_store::{Index, RecordName, Stored};

use ixbuild_sweep::snapshot::{Resolved, Snapshot};

/// How many of the newest results with one fingerprint are asked.
const ASKED_RESULTS: usize = 8;

pub struct KnownBuilds {
    results: Index,
    /// The builds that have run since the store was listed.
    recent: RefCell<Vec<Stored>>,
    outputs: Cache<RecordName, Digest>,
}

impl KnownBuilds {
    pub fn new(results: Index) -> Self {
        Self { results, recent: RefCell::default(), outputs: Cache::default() }
    }

    pub fn add(&self, build: &Stored) {
        let mut recent = self.recent.borrow_mut();
        if recent.iter().all(|known| known.name != build.name) {
            recent.insert(0, build.clone());
        }
    }

    /// Newest first.
    pub fn with_fingerprint(&self, fingerprint: Fingerprint) -> impl Iterator<Item = Stored> {
        let recent = Vec::from_iter(
            self.recent.borrow().iter().filter(|own| own.name.fingerprint == fingerprint).cloned(),
        );
        recent.into_iter().chain(self.results.with_fingerprint(fingerprint).cloned())
    }

    /// The digest of a build's outputs, or of those that a measurement was given.
    pub fn outputs_of(&self, stored: &Stored) -> Option<Digest> {
        let read = || {
            let record = stored.record().map_err(drop)?;
            if record.step == Step::Build {
                Ok(record.outputs_digest())
            } else {
                record.built.map(|own| own.outputs).ok_or(())
            }
        };
        self.outputs.get(stored.name, read).ok()
    }

    /// All outputs that a job's build has given for the inputs that it has in this snapshot.
    pub fn outputs(&self, side: &Snapshot, job: &Job, resolved: &Resolved) -> HashSet<Digest> {
        let mut all = HashSet::new();
        let Some(build) = &resolved.build else { return all };
        for (job, resolved) in [(&build.job, &*build.resolved), (job, resolved)] {
            let holds = |stored: &Stored| {
                let is_same =
                    |observed: std::sync::Arc<_>| side.changed_since(job, resolved, &observed).is_empty();
                stored.observed().is_ok_and(|observed| observed.is_none_or(is_same))
            };
            let results = self.with_fingerprint(resolved.fingerprint).take(ASKED_RESULTS).filter(holds);
            all.extend(results.filter_map(|stored| self.outputs_of(&stored)));
        }
        all
    }
}
