//! What ixbuild knows of one particular repository. A tree's [`Preset`] is chosen when its configs are loaded, and the
//! other stages ask that preset instead of asking which repository they are in.

mod drift;
mod inferencex;

use std::sync::Arc;

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::Manifest;
use ixbuild_core::tree::Tree;
pub use ixbuild_inferencex::late::Launch;

pub use self::drift::recipe_fingerprints;
use crate::snapshot::Snapshot;

/// The conventions for rows that InferenceX set, and that any sweep may use: its scenarios, the parameters `conc`, `tp`
/// and `model-prefix`, and recipes with variants.
pub mod rows {
    pub use ixbuild_inferencex::late::{Launcher, Recipes};
    pub use ixbuild_inferencex::matrix::Key;
    pub use ixbuild_inferencex::{
        KEY_FIELDS, Layout, MODEL, Sources, Sweep, VARIANTS, ZIPPED_VARIANTS, container, has_points_of,
        profile, trim,
    };
}

/// The master configs that mark a preset's workspace, and the folder of a repository that may hold them.
pub const MASTERS: [&str; 2] = ixbuild_inferencex::MASTERS;
pub const SUBFOLDER: &str = ixbuild_inferencex::SUBFOLDER;

/// A difference between ixbuild's rules and those of the repository's own job generator.
pub struct Drift {
    pub diagnostic: Diagnostic,
    pub keys: Vec<Arc<str>>,
    /// ixbuild would run other jobs than the generator asks for.
    pub changes_jobs: bool,
}

/// Each method's default is the answer for a plain sweep.
pub trait Preset: std::fmt::Debug + Sync {
    /// The settings that apply unless the workspace's own replace them, as YAML.
    fn settings(&self, _tree: &Tree) -> Option<&'static str> {
        None
    }

    /// What the repository's launcher will choose for a job, where analysis cannot tell.
    fn launch(&self, _snapshot: &Snapshot, _job: &Job) -> Launch {
        Launch::default()
    }

    /// Whether [`Preset::launch`] gives the job's hardware facts, in place of those that its runner label lists.
    fn launch_gives_hardware(&self, _job: &Job) -> bool {
        false
    }

    /// The name and value of a variable that identifies the job to the repository's own tools. The value follows from
    /// what is hashed, and so is not hashed itself.
    fn identifying_variable(&self, _snapshot: &Snapshot, _job: &Job) -> Option<(&'static str, String)> {
        None
    }

    /// Whether a stored job ran an earlier command of this preset, which processed its own outputs.
    fn ran_with_processing(&self, _manifest: &Manifest) -> bool {
        false
    }

    /// Whether the repository's launchers ask Slurm for nodes and cache images by tag, without ixbuild.
    fn has_own_launchers(&self) -> bool {
        false
    }

    /// The program that vets changelog entries in the repository's CI, if it would reject a waiver or deferral.
    fn gate_against_waivers(&self, _tree: &Tree) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// Whether the generated workflows send results to a dashboard.
    fn has_dashboard(&self) -> bool {
        false
    }

    /// The GitHub secret that holds the Hugging Face token.
    fn hub_token_secret(&self) -> &'static str {
        "HF_TOKEN"
    }

    fn generator_drift(&self, _head: &Snapshot, _base: Option<&Snapshot>) -> Result<Vec<Drift>> {
        Ok(Vec::new())
    }
}

#[derive(Debug)]
struct Plain;

impl Preset for Plain {}

/// Chooses the preset by the names of the master configs.
pub fn of(tree: &Tree) -> &'static dyn Preset {
    let folder = crate::load::configs_folder(tree);
    let has_masters = MASTERS.iter().any(|name| tree.node(&format!("{folder}/{name}")).is_some());
    if has_masters { &inferencex::InferenceX } else { &Plain }
}
