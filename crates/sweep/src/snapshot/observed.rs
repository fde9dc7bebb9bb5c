//! A result's observed inputs, as one snapshot has them.

use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::{Difference, Part};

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
        let own = task.all_outputs().filter(|_| job.step != Step::Build);
        patterns(task.foreign_outputs.iter().chain(own), &self.env(job, task))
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

    /// How observed inputs differ between an earlier snapshot and this one.
    pub fn observed_edits(
        &self,
        earlier: &Snapshot,
        job: &Job,
        resolved: &Resolved,
        observed: &Part,
    ) -> Vec<Difference> {
        let [then, now] = [earlier, self].map(|snapshot| snapshot.changed_since(job, resolved, observed));
        let mut edits: indexmap::IndexMap<_, _> =
            now.iter().map(|edit| (&edit.entry, edit.clone())).collect();
        for Difference { entry, was: recorded, now: value } in then.iter() {
            let unchanged = || Difference { entry: entry.clone(), was: None, now: recorded.clone() };
            edits.entry(entry).or_insert_with(unchanged).was = value.clone();
        }
        edits.into_values().filter(|edit| edit.was != edit.now).collect()
    }
}
