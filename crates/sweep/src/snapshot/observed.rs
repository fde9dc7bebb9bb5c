//! A result's observed inputs, as one snapshot has them.

use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::{Difference, ManifestEntry, Part, Section};

use super::{Resolved, Snapshot, patterns};
use ixbuild_observe as observe;
use ixbuild_observe::View;

/// By the inputs' digest, the job's output globs, and how often the host's files have been forgotten.
pub(super) type Known = HashMap<(Digest, Vec<String>, usize), Arc<[Difference]>>;

impl Snapshot<'_> {
    /// The globs of what a job and its other steps write, which it must not find left over.
    pub fn outputs(&self, job: &Job, resolved: &Resolved) -> Vec<String> {
        let task = &resolved.setup.task;
        // The tree itself hides what builds have left.
        let written = task.all_outputs().filter(|_| job.step != Step::Build);
        patterns(task.foreign_outputs.iter().chain(written), &self.env(job, task))
    }

    /// How observed inputs differ here from what their result found.
    pub fn changed_since(&self, job: &Job, resolved: &Resolved, observed: &Part) -> Arc<[Difference]> {
        let known = || self.observed.lock().expect("no thread panics under this lock");
        let host = &self.workspace.host;
        let key = (observed.digest(), self.outputs(job, resolved), host.generation());
        if let Some(differences) = known().get(&key) {
            return differences.clone();
        }
        let differences = observe::differences(
            &View::new(&self.tree, &key.1),
            host,
            &host.ignored(&self.config.settings.ignore),
            observed,
        );
        known().entry(key).or_insert(differences.into()).clone()
    }

    /// As [`Snapshot::changed_since`], for the repository's files alone.
    pub fn edited_since(&self, job: &Job, resolved: &Resolved, observed: &Part) -> Vec<Difference> {
        let changes = self.changed_since(job, resolved, observed);
        changes.iter().filter(|change| !change.entry.section.is_of_host()).cloned().collect()
    }

    /// What a job would have observed of the same paths, had it run on this snapshot.
    pub fn with_values_here(&self, job: &Job, resolved: &Resolved, observed: Arc<Part>) -> Arc<Part> {
        let edits = self.edited_since(job, resolved, &observed);
        if edits.is_empty() {
            return observed;
        }
        let values: HashMap<_, _> = edits.iter().map(|edit| (&edit.entry, &edit.now)).collect();
        let here = |entry: &ManifestEntry| match values.get(entry) {
            None => Some(entry.clone()),
            Some(Some(value)) => Some(ManifestEntry { value: value.clone(), ..entry.clone() }),
            Some(None) if entry.section == Section::Withheld => None,
            Some(None) => Some(ManifestEntry::new(Section::Exists, entry.name.clone(), "none")),
        };
        Arc::new(Vec::from_iter(observed.entries().iter().filter_map(here)).into())
    }
}
