//! What InferenceX's late launcher chooses for a snapshot's jobs.

use ixbuild_core::job::{Job, JobKind, Step};
use ixbuild_inferencex::late::{Launch, Launcher};
use ixbuild_inferencex::{self as inferencex, Layout, Sources};

use super::Snapshot;

impl Snapshot<'_> {
    pub fn sources(&self) -> Sources<'_> {
        let (tree, recipes) = (&*self.tree, &self.workspace.loader.recipes);
        Sources { layout: Layout::of(tree), runners: &self.config.runners, tree, recipes }
    }

    /// It is empty for any other job.
    pub(super) fn launch(&self, job: &Job) -> Launch {
        if job.step != Step::Measure || !inferencex::is_late(job) {
            return Launch::default();
        }
        self.launcher.get_or_init(|| Launcher::of(&self.tree)).launch(job, self.sources())
    }

    /// A job's `recipe-fingerprint`, if that takes more than its row. It follows from what is hashed, and so is not
    /// hashed itself.
    pub fn recipe_fingerprint(&self, job: &Job) -> Option<String> {
        let has_one = job.kind == JobKind::Throughput && inferencex::is_late(job);
        has_one.then(|| self.sources().recipe_fingerprint(&super::steps::measured_row(job)).ok()).flatten()
    }
}
