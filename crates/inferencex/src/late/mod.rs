//! The late-2026 layout: its further fields, its recipes and clusters, and what its launcher chooses for a job.

mod clusters;
mod fingerprint;
mod launcher;
mod recipes;
pub(crate) mod schema;
mod serving;

pub use launcher::{Launch, Launcher};
pub use recipes::Recipes;

/// The package that launches every job.
pub(crate) const LAUNCHER: &str = "infx/launch";
const SINGLE_NODE_RECIPES: &str = "benchmarks/single_node/srt-slurm-recipes";
const MULTI_NODE_RECIPES: &str = "benchmarks/multi_node/srt-slurm-recipes";

/// Bash that maps a JSON list of rows on its input to their fingerprints, if the tree has that program.
pub fn fingerprinter(tree: &ixbuild_core::tree::Tree) -> Option<&'static str> {
    tree.node("infx/matrix/fingerprint.py").map(|_| "python3 -m infx.matrix.fingerprint")
}

pub(crate) fn is_recipe_path(path: &str) -> bool {
    path.starts_with(SINGLE_NODE_RECIPES) || path.starts_with(MULTI_NODE_RECIPES)
}
