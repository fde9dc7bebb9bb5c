//! The results on some namespaces, found by fingerprint or by job.

use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_core::error::Result;
use ixbuild_core::job::JobId;
use ixbuild_core::manifest::{self, Fingerprint, Part};

use super::{Derivation, Derived, Loaded, Namespace, Record, RecordName, RecordStatus, short_hash};

/// A result, by its name and where it lies.
#[derive(Clone)]
pub struct Stored {
    pub name: RecordName,
    pub namespace: Arc<Namespace>,
    /// What this release has made of it, if it has an older fingerprint version.
    pub derivation: Option<Arc<Derivation>>,
}

impl Stored {
    pub fn new(name: RecordName, namespace: &Arc<Namespace>) -> Self {
        Self { name, namespace: namespace.clone(), derivation: None }
    }

    /// Every result on these namespaces, with no fingerprint derived yet.
    pub fn list(namespaces: &[Arc<Namespace>]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for namespace in namespaces {
            let names = namespace.list(RecordStatus::Results)?;
            all.extend(names.into_iter().map(|name| Self::new(name, namespace)));
        }
        Ok(all)
    }

    /// Sorts the newest first, and this machine's copy before a shared one.
    pub fn order(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.name.rank), !self.namespace.is_local, self.name.check)
    }

    pub fn record(&self) -> Loaded<Record> {
        self.namespace.record(RecordStatus::Results, &self.name)
    }

    pub fn observed(&self) -> Loaded<Option<Arc<Part>>> {
        self.namespace.observed(&self.name)
    }

    /// Whether both were measured with the same inputs, as far as is known.
    pub fn is_repeat_of(&self, other: &Self) -> bool {
        let observed = |stored: &Self| stored.observed().ok().map(Option::unwrap_or_default);
        self.fingerprint().unwrap_or(self.name.fingerprint)
            == other.fingerprint().unwrap_or(other.name.fingerprint)
            && observed(self).zip(observed(other)).is_some_and(|(one, other)| one.agrees_with(&other))
    }

    /// Its fingerprint by this release's rules. An older one says nothing, even where the two are equal.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self.derivation.as_ref().map(|derivation| derivation.derived) {
            Some(Derived::Fingerprint(fingerprint)) => Some(fingerprint),
            _ => (self.name.version == manifest::VERSION).then_some(self.name.fingerprint),
        }
    }
}

/// Results, newest first.
#[derive(Default, Clone)]
pub struct Index {
    all: Arc<[Stored]>,
    by_fingerprint: Arc<HashMap<Fingerprint, Vec<usize>>>,
    by_job: Arc<HashMap<u64, Vec<usize>>>,
}

impl Index {
    pub fn new(mut all: Vec<Stored>) -> Self {
        all.sort_by_key(Stored::order);
        let (mut by_fingerprint, mut by_job) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (position, stored) in all.iter().enumerate() {
            if let Some(fingerprint) = stored.fingerprint() {
                by_fingerprint.entry(fingerprint).or_default().push(position);
            }
            by_job.entry(stored.name.job).or_default().push(position);
        }
        Self { all: all.into(), by_fingerprint: Arc::new(by_fingerprint), by_job: Arc::new(by_job) }
    }

    pub fn all(&self) -> &[Stored] {
        &self.all
    }

    pub fn with_fingerprint(&self, fingerprint: Fingerprint) -> impl Iterator<Item = &Stored> {
        self.by_fingerprint.get(&fingerprint).into_iter().flatten().map(|&position| &self.all[position])
    }

    /// The results that were measured under this id, whatever their inputs were.
    pub fn of_job(&self, job: &JobId) -> impl Iterator<Item = &Stored> + use<'_> {
        self.of_job_hash(if self.all.is_empty() { 0 } else { short_hash(job.as_str()) })
    }

    /// As [`Index::of_job`], by the id's [`short_hash`].
    pub fn of_job_hash(&self, job: u64) -> impl Iterator<Item = &Stored> + use<'_> {
        self.by_job.get(&job).into_iter().flatten().map(|&position| &self.all[position])
    }
}
