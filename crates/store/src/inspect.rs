//! Going through all that is stored: listing attempts, and verifying results.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;

use crate::{Loaded, Namespace, Record, RecordName, RecordStatus, Scope, Store, Unreadable};

/// An attempt that has a record in the store.
pub struct Listed {
    pub name: RecordName,
    pub record_status: RecordStatus,
    pub namespace: Arc<Namespace>,
}

impl Listed {
    pub fn record(&self) -> Loaded<Record> {
        self.namespace.record(self.record_status, &self.name)
    }

    /// Whether a later release wrote the record, which is then unreadable but not damaged.
    pub fn is_newer(&self) -> Result<bool> {
        self.namespace.is_newer(self.record_status, &self.name)
    }
}

pub struct Damage {
    /// The result's job or, if the record cannot be read, its fingerprint.
    pub label: String,
    pub scope: Scope,
    pub what: String,
    /// The measurement itself is damaged, and no longer served.
    pub is_set_aside: bool,
}

impl Store {
    /// The attempts that this scope can read, newest first. Of several copies, this machine's is returned.
    pub fn attempts(
        &self,
        record_statuses: &[RecordStatus],
        wanted: impl Fn(&RecordName) -> bool,
    ) -> Result<Vec<Listed>> {
        let mut all = Vec::new();
        for namespace in self.readable() {
            for &record_status in record_statuses {
                let names = namespace.list(record_status)?.into_iter().filter(&wanted);
                all.extend(names.map(|name| Listed { name, record_status, namespace: namespace.clone() }));
            }
        }
        all.sort_by_key(|listed| (Reverse(listed.name.rank), !listed.namespace.is_local));
        let mut seen = HashSet::new();
        all.retain(|listed| seen.insert(listed.name));
        Ok(all)
    }

    /// Reads every result whole, here or in the shared store. Returns how many are sound, and the others.
    pub fn verify(&self, shared: bool) -> Result<(usize, Vec<Damage>)> {
        let (mut sound, mut damaged) = (0, Vec::new());
        for namespace in self.all_namespaces(shared)? {
            let mut checked = HashSet::new();
            for name in namespace.list(RecordStatus::Results)? {
                let record = namespace.record(RecordStatus::Results, &name);
                if record.is_err() && namespace.is_newer(RecordStatus::Results, &name)? {
                    continue;
                }
                let label = record
                    .as_ref()
                    .map_or(format!("result {:?}", name.fingerprint.0), |record| record.job.to_string());
                let measurement = record.and_then(|record| {
                    namespace.check_outputs(&record, u64::MAX)?;
                    namespace.blob(record.seen).map(|_| record)
                });
                let is_set_aside = measurement.is_err();
                match measurement.and_then(|record| check_the_rest(&namespace, &record, &mut checked)) {
                    Ok(()) => sound += 1,
                    Err(Unreadable::Failed(error)) => return Err(error),
                    Err(Unreadable::Damaged(what)) => {
                        if is_set_aside {
                            namespace.set_aside(&name)?;
                        }
                        damaged.push(Damage { label, scope: namespace.scope.clone(), what, is_set_aside });
                    }
                }
            }
        }
        Ok((sound, damaged))
    }

    /// Fetches the shared results that this scope reads. Returns how many, and the damaged ones.
    pub fn pull(&self, wanted: impl Fn(&RecordName) -> bool) -> Result<(usize, Vec<String>)> {
        let (_writing, mut copied, mut damaged) = (self.writing()?, 0, Vec::new());
        for scope in HashSet::from([self.scope.clone(), Scope::Trusted]) {
            if let [local, shared] = &self.namespaces(&scope)[..] {
                let (count, left_out) = Self::copy_missing(shared, local, &wanted)?;
                copied += count;
                damaged.extend(left_out);
            }
        }
        self.fill_mirror().map(|()| (copied, damaged))
    }
}

/// Verifies the blobs that only explain a result, and that it can be served without.
fn check_the_rest(namespace: &Namespace, record: &Record, checked: &mut HashSet<Digest>) -> Loaded<()> {
    let named = [
        (record.log, "its log"),
        (Some(record.manifest.setup), "its manifest"),
        (Some(record.manifest.files), "its manifest"),
        (record.circumstances, "its list of inputs"),
    ];
    let named = named.into_iter().filter_map(|(blob, what)| Some((blob?, what.to_owned())));
    let sources =
        namespace.sources(record)?.into_iter().map(|file| (file.blob, format!("its copy of {}", file.path)));
    let mut blobs = named.chain(sources).filter(|(blob, _)| checked.insert(*blob));
    blobs.try_for_each(|(blob, what)| namespace.copy_blob(blob, &what, &mut std::io::sink()))
}
