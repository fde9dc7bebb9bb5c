//! All that is particular to SemiAnalysisAI/InferenceX: its scenarios, eval selection, job environment,
//! curves and result rows, and the settings that describe its launchers.

pub mod artifacts;
pub mod drift;
mod environment;
mod evals;
pub mod late;
mod layout;
pub mod matrix;
mod rows;
mod schema;
pub mod sweep_of_changelog;
mod trim;
mod validators;

use ixbuild_core::job::{self, Job, JobKind, LOCAL, Profile, Scenario, Variables};
use ixbuild_core::manifest::{Manifest, Section};
use ixbuild_core::text::parse_duration;
use sha2::{Digest as _, Sha256};

pub use layout::{Layout, Sources, gate_against_waivers};
use rows::concurrencies;
pub use rows::{KEY_FIELDS, Sweep};
pub use trim::trim;

pub const MASTERS: [&str; 2] = ["amd-master.yaml", "nvidia-master.yaml"];
/// How the names of the variants in srt-slurm's recipes start, and of those whose lists are axes.
pub const VARIANTS: &[&str] = &["override_"];
pub const ZIPPED_VARIANTS: &[&str] = &["zip_override_"];
/// Where the late-2026 layout keeps its workspace.
pub const SUBFOLDER: &str = "inferencex-e2e";

/// Whether the late layout's launcher starts this job.
pub fn is_late(job: &Job) -> bool {
    job.scenario != Scenario::Matrix && Layout::of_row(&job.params) == Layout::Late
}

/// Whether a job ran the preset's command as it was while that processed and validated the results too. It started
/// the same launcher as today's, so such a job's result stays valid, as it is.
pub fn processed_in_command(manifest: &Manifest) -> bool {
    const COMMAND: &str = "fb503c0e2615ba2ca7d3244256a73a2b493506cb8f59c3848cc28a65a044d941";
    let command = manifest.setup.get(Section::Setting, "command");
    command.is_some_and(|command| hex::encode(Sha256::digest(&*command.value)) == COMMAND)
}

/// The variable that holds a row's `recipe-fingerprint`.
pub const RECIPE_FINGERPRINT: &str = "RECIPE_FINGERPRINT";

/// The parameter that names a job's model.
pub const MODEL: &str = "model-prefix";

/// What InferenceX's conventions say of a job. They give a `matrix` job no variables, and a local one no curve.
pub fn profile(job: &Job) -> Profile {
    let (row, is_own, is_hosted) = (&job.params, job.scenario != Scenario::Matrix, job.runner() != LOCAL);
    let is_multinode = is_own && row.contains_key("prefill");
    let (parallel_gpus, nodes) = rows::resources(row);
    let is_parallel = is_hosted && (is_own || row.contains_key("tp"));
    let duration = row.get("duration").filter(|_| job.kind == JobKind::Throughput);
    let duration = duration.and_then(|stated| parse_duration(&job::text_of(stated)).ok());
    // A multi-node job measures at each concurrency in turn.
    let turns = if is_multinode { concurrencies(row).len() } else { 1 };
    Profile {
        variables: if is_own { environment::variables(job) } else { Variables::default() },
        curve: if is_own && is_hosted { rows::curve(job) } else { String::new() },
        chart: match row.get(MODEL).filter(|_| is_own) {
            Some(model) => format!("{}/{}", job::text_of(model), rows::lengths_name(row)),
            None => String::new(),
        },
        gpus: job::integer(row, "gpus").unwrap_or(if is_parallel { parallel_gpus } else { 0 }),
        nodes: job::integer(row, "nodes").or(nodes),
        is_multinode,
        groups: if is_multinode { &["prefill", "decode"] } else { &[] },
        stated_seconds: duration.map(|each| each.as_secs_f64() * turns as f64),
        load: concurrencies(row).into_iter().fold(0, i64::saturating_add),
        model: row.get(MODEL).and_then(|model| model.as_str()).map(str::to_owned),
        prefill_ep: rows::prefill_ep(row),
    }
}

/// Whether a multi-node job's points are all among those of these jobs, as they are when its list has only grown.
pub fn has_points_of<'j>(jobs: impl Iterator<Item = &'j Job>, old: &Job) -> bool {
    let row = rows::without_concurrency(&old.params);
    let same_row = jobs.filter(|job| job.key == old.key && rows::without_concurrency(&job.params) == row);
    let now: Vec<_> = same_row.flat_map(|job| concurrencies(&job.params)).collect();
    old.profile.is_multinode && concurrencies(&old.params).iter().all(|conc| now.contains(conc))
}

/// The image that one of srt-slurm's recipes names.
pub fn container(recipe: &serde_json::Value) -> Option<&str> {
    recipe.pointer("/model/container").or(recipe.get("container"))?.as_str()
}
