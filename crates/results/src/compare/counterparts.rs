//! Matches the points that a change adds with those that it removes.
//!
//! Changing `batch: 256` to `batch: 8` gives every job of a key a new id. Each new job is then compared with the removed
//! one that differs from it only in `batch`.

use std::collections::{HashMap, HashSet};

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{self, Job, JobKind};
use ixbuild_core::rows::flat;

use ixbuild_sweep::snapshot::{JobRef, Snapshot};

/// A removed job, with the parameter in which it may differ from a new one.
type Candidate = (JobRef, Option<String>);

/// The base's jobs that the head lacks.
pub struct Removed<'a> {
    base: &'a Snapshot<'a>,
    pub jobs: Vec<JobRef>,
    /// By key, kind and parameters, with one parameter left out or with none.
    alike: HashMap<(&'a str, JobKind, Digest), Vec<Candidate>>,
    /// The jobs of keys that are gone, by their parameters.
    of_lost_keys: HashMap<Digest, Vec<JobRef>>,
    keys: HashSet<&'a str>,
}

/// The digest of all of a job's parameters, and then one with each parameter left out in turn.
fn digests(job: &Job) -> Vec<(Digest, Option<String>)> {
    let params = flat(&job.params);
    let without = |name: &String| (job::digest_of(&params, &[name]), Some(name.clone()));
    [(job::digest_of(&params, &[]), None)].into_iter().chain(params.keys().map(without)).collect()
}

impl<'a> Removed<'a> {
    /// `matched` are the base's jobs that the head has under another id.
    pub fn of(base: &'a Snapshot<'a>, head: &Snapshot, matched: &HashSet<JobRef>) -> Self {
        let mut jobs = base.default_jobs();
        jobs.retain(|job| !matched.contains(job) && head.counterpart(base.job(*job)).is_none());
        let mut removed =
            Self { base, jobs, alike: HashMap::new(), of_lost_keys: HashMap::new(), keys: HashSet::new() };
        for (&reference, job) in removed.jobs.iter().map(|reference| (reference, base.job(*reference))) {
            match head.config.key(&job.key) {
                None => removed.of_lost_keys.entry(job.identity()).or_default().push(reference),
                // A point that is skipped will come back, and nothing replaces it.
                Some(key) if key.skipped().iter().any(|skipped| skipped.job.id == job.id) => {}
                Some(_) => {
                    removed.keys.extend((job.kind == JobKind::Throughput).then_some(&*job.key));
                    for (digest, left_out) in digests(job) {
                        let alike = removed.alike.entry((&job.key, job.kind, digest)).or_default();
                        alike.push((reference, left_out));
                    }
                }
            }
        }
        removed
    }

    /// The one removed job that an added job replaces. Either the two have the same key and differ in at most one
    /// parameter, or they have the same parameters and the key has been renamed.
    pub fn replaced_by(&self, added: &Job) -> Option<JobRef> {
        let mut found = HashSet::new();
        for (digest, left_out) in digests(added) {
            let alike = self.alike.get(&(&added.key, added.kind, digest)).into_iter().flatten();
            let fitting =
                alike.filter(|(_, other)| left_out.is_none() || other.is_none() || *other == left_out);
            found.extend(fitting.map(|(job, _)| *job));
        }
        if self.base.config.key(&added.key).is_none() {
            found.extend(self.of_lost_keys.get(&added.identity()).into_iter().flatten());
        }
        found.iter().next().copied().filter(|_| found.len() == 1)
    }

    /// Whether a key that is still there has lost points.
    pub fn has_any_of(&self, key: &str) -> bool {
        self.keys.contains(key)
    }
}
