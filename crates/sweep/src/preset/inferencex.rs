//! The preset for SemiAnalysisAI/InferenceX.

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind, Step};
use ixbuild_core::manifest::Manifest;
use ixbuild_core::tree::Tree;
use ixbuild_inferencex::late::{Launch, Launcher};
use ixbuild_inferencex::{Layout, RECIPE_FINGERPRINT, is_late};

use super::{Drift, Preset};
use crate::snapshot::{Snapshot, steps};

#[derive(Debug)]
pub struct InferenceX;

impl Preset for InferenceX {
    fn settings(&self, tree: &Tree) -> Option<&'static str> {
        Some(Layout::of(tree).places().preset)
    }

    fn launch(&self, snapshot: &Snapshot, job: &Job) -> Launch {
        if job.step != Step::Measure || !is_late(job) {
            return Launch::default();
        }
        snapshot.launcher.get_or_init(|| Launcher::of(&snapshot.tree)).launch(job, snapshot.sources())
    }

    /// In the late layout, the job's model decides which of a cluster's facts count.
    fn launch_gives_hardware(&self, job: &Job) -> bool {
        is_late(job)
    }

    /// In the late layout, a row's `recipe-fingerprint` takes the recipe as well as the row.
    fn identifying_variable(&self, snapshot: &Snapshot, job: &Job) -> Option<(&'static str, String)> {
        if job.kind != JobKind::Throughput || !is_late(job) {
            return None;
        }
        Some((RECIPE_FINGERPRINT, snapshot.sources().recipe_fingerprint(&steps::measured_row(job)).ok()?))
    }

    fn ran_with_processing(&self, manifest: &Manifest) -> bool {
        ixbuild_inferencex::processed_in_command(manifest)
    }

    fn has_own_launchers(&self) -> bool {
        true
    }

    fn gate_against_waivers(&self, tree: &Tree) -> Result<Option<&'static str>> {
        ixbuild_inferencex::gate_against_waivers(tree)
    }

    fn has_dashboard(&self) -> bool {
        true
    }

    fn hub_token_secret(&self) -> &'static str {
        "INFERENCEX_OFFICIAL_RO_HF_TOKEN"
    }

    fn generator_drift(&self, head: &Snapshot, base: Option<&Snapshot>) -> Result<Vec<Drift>> {
        super::drift::find(head, base)
    }
}
