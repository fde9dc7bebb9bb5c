//! What builds are known to give. Two trees on which a job's build gives the same outputs are alike to that job.

use std::cell::RefCell;
use std::collections::HashSet;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{Fingerprint, Manifest};
use ixbuild_store::{Index, RecordName, Stored};

use ixbuild_sweep::snapshot::{Resolved, Snapshot};

/// How many of the newest results with one fingerprint are asked.
const ASKED_RESULTS: usize = 8;

/// A job's manifest on one tree, with all outputs that its build is known to give there.
pub struct BuildOutputs {
    manifest: Manifest,
    pub digests: HashSet<Digest>,
}

impl BuildOutputs {
    /// Whether the two jobs differ at most in the inputs of builds that give the same outputs.
    pub fn is_alike(&self, other: &Self) -> bool {
        self.manifest.differs_only_in_build(&other.manifest) && !self.digests.is_disjoint(&other.digests)
    }
}

pub struct KnownBuilds {
    results: Index,
    /// The builds that have run since the store was listed.
    recent: RefCell<Vec<Stored>>,
    outputs: Cache<RecordName, [Digest; 2]>,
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
            self.recent.borrow().iter().filter(|build| build.name.fingerprint == fingerprint).cloned(),
        );
        recent.into_iter().chain(self.results.with_fingerprint(fingerprint).cloned())
    }

    /// The digests by which a build's outputs are known, or those that a measurement was given: with and without symbols.
    pub fn outputs_of(&self, stored: &Stored) -> Option<[Digest; 2]> {
        let read = || {
            let record = stored.record().map_err(drop)?;
            if record.step == Step::Build {
                let exact = record.outputs_digest();
                Ok([exact, record.program.unwrap_or(exact)])
            } else {
                record.built.map(|built| [built.outputs; 2]).ok_or(())
            }
        };
        self.outputs.get(stored.name, read).ok()
    }

    /// Gives `None` for a job with no build.
    pub fn outputs(&self, side: &Snapshot, job: &Job, resolved: &Resolved) -> Option<BuildOutputs> {
        let (build, mut digests) = (resolved.build.as_ref()?, HashSet::new());
        for (job, resolved) in [(&*build.job, &*build.resolved), (job, resolved)] {
            let holds = |stored: &Stored| {
                let is_same =
                    |observed: std::sync::Arc<_>| side.changed_since(job, resolved, &observed).is_empty();
                stored.observed().is_ok_and(|observed| observed.is_none_or(is_same))
            };
            let results = self.with_fingerprint(resolved.fingerprint).take(ASKED_RESULTS).filter(holds);
            digests.extend(results.filter_map(|stored| self.outputs_of(&stored)).flatten());
        }
        Some(BuildOutputs { manifest: resolved.manifest.clone(), digests })
    }
}
