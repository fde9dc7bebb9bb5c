//! The layouts that the repository has had, how each is recognised, and where each keeps things.

use ixbuild_config::runners::Runners;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::Result;
use ixbuild_core::job::Params;
use ixbuild_core::tree::Tree;
use ixbuild_core::yaml::Node;

use crate::{late, rows};

/// Oldest first.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Layout {
    /// Before `kv-p2p-transfer`: agentic rows had other fields, and some rules did not exist.
    Early,
    /// August 2026: a shell launcher for each family of nodes.
    August,
    /// Late 2026: one launcher in Python, and a recipe for every row.
    Late,
}

pub struct Places {
    pub preset: &'static str,
    /// The files whose rules ixbuild restates.
    pub generator_files: &'static [&'static str],
    /// Bash that starts the generator.
    pub generator: &'static str,
    /// What the sweep's workflow calls to vet changelog entries, and the file that has their fields.
    gate: &'static str,
    schema: &'static str,
    /// The least scores of evals, in the first of these that exists.
    pub thresholds: &'static [&'static str],
}

const AUGUST: Places = Places {
    preset: include_str!("preset.yaml"),
    generator_files: &[
        "utils/matrix_logic/generate_sweep_configs.py",
        "utils/matrix_logic/validation.py",
        "utils/process_changelog.py",
    ],
    generator: "python3 utils/matrix_logic/generate_sweep_configs.py",
    gate: "utils/process_changelog.py",
    schema: "utils/matrix_logic/validation.py",
    thresholds: &["utils/evals/thresholds.yaml", "utils/evals/thresholds.json"],
};

const LATE: Places = Places {
    preset: include_str!("late/preset.yaml"),
    generator_files: &[
        "infx/matrix/generate.py",
        "infx/matrix/validation.py",
        "infx/matrix/plan.py",
        "infx/matrix/fingerprint.py",
        "infx/srt_slurm/variants.py",
        "infx/srt_slurm/single_node.py",
        "infx/srt_slurm/workload.py",
    ],
    generator: "python3 -m infx.matrix.generate",
    gate: "infx.workflows.validate_perf_changelog",
    schema: "infx/matrix/validation.py",
    thresholds: &["infx/evals/thresholds.yaml"],
};

impl Layout {
    /// Only its keys tell an early tree from one of August.
    pub fn of(tree: &Tree) -> Self {
        if tree.node(late::LAUNCHER).is_some() { Self::Late } else { Self::August }
    }

    pub fn with_keys<'a>(self, mut keys: impl Iterator<Item = &'a Node>) -> Self {
        let is_early = self == Self::August && !keys.any(|key| key.get("kv-p2p-transfer").is_some());
        if is_early { Self::Early } else { self }
    }

    /// For a row that stands without its tree, as in a stored result.
    pub fn of_row(row: &Params) -> Self {
        let recipe = row.get("srt-recipe").and_then(|recipe| recipe.as_str());
        if recipe.is_some_and(late::is_recipe_path) { Self::Late } else { Self::August }
    }

    pub fn places(self) -> &'static Places {
        if self == Self::Late { &LATE } else { &AUGUST }
    }

    /// What to tell someone who asks for the rows of such configs.
    pub fn warning(self) -> Option<Diagnostic> {
        let message =
            "these configs predate August 2026, whose rules for evals and agentic rows are applied to them";
        (self == Self::Early)
            .then(|| Diagnostic::new(message).hint("the generator of their own commit may print other rows"))
    }
}

/// What vets changelog entries in this tree's CI, if it knows no `perf-neutral`.
pub fn gate_against_waivers(tree: &Tree) -> Result<Option<&'static str>> {
    let Places { gate, schema, .. } = Layout::of(tree).places();
    let holds =
        |bytes: Option<Vec<u8>>, text| String::from_utf8_lossy(&bytes.unwrap_or_default()).contains(text);
    let is_used = holds(tree.read_from_repo_root(".github/workflows/run-sweep.yml")?, *gate);
    Ok((is_used && !holds(tree.read(schema)?, "perf-neutral")).then_some(gate))
}

/// All that rows follow from, beside their keys.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub layout: Layout,
    pub runners: &'a Runners,
    pub tree: &'a Tree,
    pub recipes: &'a late::Recipes,
}

impl Sources<'_> {
    /// InferenceX's own identity of a row, which its results carry to the dashboard.
    pub fn recipe_fingerprint(&self, row: &Params) -> Result<String, Diagnostic> {
        match Layout::of_row(row) {
            Layout::Late => self.bound_fingerprint(row),
            _ => Ok(rows::row_fingerprint(row)),
        }
    }
}
