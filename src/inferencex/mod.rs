//! All that is particular to SemiAnalysisAI/InferenceX: its scenarios, eval selection, job environment,
//! curves and result rows, and the settings that describe its launchers.

mod environment;
mod evals;
pub mod matrix;
mod rows;
mod schema;
pub mod sweep_of_changelog;

pub use environment::environment;
pub use rows::{
    KEY_FIELDS, Sweep, concurrencies, curve, recipe_fingerprint, resources, trim, without_concurrency,
};
pub use schema::Era;

use crate::tree::{Tree, path};

pub const MASTERS: [&str; 2] = ["amd-master.yaml", "nvidia-master.yaml"];
/// Where the late-2026 layout keeps its workspace.
pub const SUBFOLDER: &str = "inferencex-e2e";

/// The built-in settings, if the master configs in `folder` are InferenceX's.
pub fn preset(tree: &Tree, folder: &str) -> Option<&'static str> {
    MASTERS
        .iter()
        .any(|name| tree.node(&path::join(folder, name)).is_some())
        .then_some(include_str!("preset.yaml"))
}
