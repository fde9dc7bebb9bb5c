//! All that is particular to SemiAnalysisAI/InferenceX: its scenarios, eval selection, job environment,
//! curves and result rows, and the settings that describe its launchers.

pub mod artifacts;
mod environment;
mod evals;
pub mod matrix;
mod rows;
mod schema;
pub mod sweep_of_changelog;
mod validators;

pub use environment::{DIGESTS, environment};
pub use rows::{
    KEY_FIELDS, Sweep, concurrencies, curve, recipe_fingerprint, resources, trim, without_concurrency,
};
pub use schema::Era;

use crate::error::Result;
use crate::job::{self, Job, JobKind, LOCAL, Scenario};
use crate::tree::{Tree, path};

pub const MASTERS: [&str; 2] = ["amd-master.yaml", "nvidia-master.yaml"];
/// Where the late-2026 layout keeps its workspace.
pub const SUBFOLDER: &str = "inferencex-e2e";

/// The built-in settings, if the master configs in `folder` are InferenceX's.
pub fn preset(tree: &Tree, folder: &str) -> Option<&'static str> {
    let is_late = tree.node("infx/launch").is_some();
    MASTERS.iter().any(|name| tree.node(&path::join(folder, name)).is_some()).then_some(if is_late {
        include_str!("late-preset.yaml")
    } else {
        include_str!("preset.yaml")
    })
}

/// The script that vets changelog entries in this tree's CI, if it knows no `perf-neutral`.
pub fn gate_against_waivers(tree: &Tree) -> Result<Option<&'static str>> {
    const GATE: &str = "utils/process_changelog.py";
    let holds =
        |bytes: Option<Vec<u8>>, text| String::from_utf8_lossy(&bytes.unwrap_or_default()).contains(text);
    let is_used = holds(tree.read_from_repo_root(".github/workflows/run-sweep.yml")?, GATE);
    Ok((is_used && !holds(tree.read("utils/matrix_logic/validation.py")?, "perf-neutral")).then_some(GATE))
}

/// The fields of a job's result rows that the dashboard leads with: interactivity, throughput and first-token time.
pub fn headline(job: &Job) -> Option<[&'static str; 3]> {
    match job.scenario {
        Scenario::FixedSeqLen => Some(["median_intvty", "tput_per_gpu", "median_ttft"]),
        Scenario::AgenticCoding => Some([
            "request_metrics.latency.intvty.p90",
            "request_metrics.throughput.per_gpu.total_tput_tps",
            "request_metrics.latency.ttft.p90",
        ]),
        Scenario::Matrix => None,
    }
}

/// The parameter that names a job's model.
pub const MODEL: &str = "model-prefix";

/// How long a job measures for, if its `duration` says. A multi-node one does so at each concurrency in turn.
pub fn stated_seconds(job: &Job) -> Option<f64> {
    let stated = job.params.get("duration").filter(|_| job.kind == JobKind::Throughput)?;
    let turns = if job.is_multinode() { concurrencies(&job.params).len() } else { 1 };
    Some(crate::text::parse_duration(&job::text_of(stated)).ok()?.as_secs_f64() * turns as f64)
}

/// The GPUs that a job holds: from `gpus` or, on a GPU runner, from its parallelism.
pub fn gpus(job: &Job) -> i64 {
    let parallel =
        job.runner() != LOCAL && (job.scenario != Scenario::Matrix || job.params.contains_key("tp"));
    job::integer(&job.params, "gpus").unwrap_or(if parallel { resources(&job.params).0 } else { 0 })
}
