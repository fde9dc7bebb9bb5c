//! What Slurm is asked to run: a job's `sbatch` arguments, and its batch script.

use ixbuild_config::runners::Runners;
use ixbuild_config::sbatch::{asks_for_cpus, asks_for_gpus, value_of, words};
use ixbuild_core::job::Job;
use ixbuild_core::text::shell_word;
use ixbuild_core::tree::path::Glob;

use crate::executor::Launch;
use crate::serve::{fill, path_word};

/// A job's `sbatch` arguments: those of its label, and the GPUs, CPUs and nodes that its parameters ask for, unless the label
/// sets them.
pub fn arguments(job: &Job, runners: &Runners, of_label: &[String]) -> Vec<String> {
    let mut arguments = words(of_label);
    let gpus = job.profile.gpus;
    let named = job.profile.nodes;
    let per_node = runners.fact(job.runner(), "gpus-per-node").filter(|_| job.profile.is_multinode);
    let nodes = named
        .or(per_node.map(|per_node| (gpus + per_node - 1) / per_node))
        .or((!job.profile.is_multinode).then_some(1))
        .map(|nodes| nodes.max(1));
    if let Some(nodes) = nodes.filter(|_| value_of(&arguments, &["-N", "--nodes"]).is_none()) {
        arguments.insert(0, format!("--nodes={nodes}"));
    }
    if let Some(cpus) = job.params.get("cpus").filter(|_| !asks_for_cpus(&arguments)) {
        arguments.push(format!("--cpus-per-task={}", ixbuild_core::job::text_of(cpus)));
    }
    if gpus > 0 && !asks_for_gpus(&arguments) {
        // Only the last `--gres` counts, so it repeats the label's other resources.
        let others = value_of(&arguments, &["--gres"]).map(|others| format!(",{others}")).unwrap_or_default();
        arguments.push(match nodes {
            Some(nodes) => format!("--gres=gpu:{}{others}", (gpus + nodes - 1) / nodes),
            None => format!("--gpus={gpus}"),
        });
    }
    arguments
}

pub fn script(launch: &Launch) -> String {
    let list = |items: Vec<String>| {
        format!("({})", items.iter().map(|item| shell_word(item)).collect::<Vec<_>>().join(" "))
    };
    let globs = launch.outputs.required.iter().chain(&launch.outputs.optional);
    let outputs = globs.filter(|glob| !glob.starts_with('!')).map(|glob| Glob::new(glob).for_find());
    let data = [
        ("outputs", list(outputs.collect())),
        ("folder", path_word(&launch.folder)),
        ("workspace", path_word(&launch.workspace)),
        ("command", shell_word(&launch.command)),
        ("accept", shell_word(launch.accept.as_deref().unwrap_or_default())),
        ("cleanup", shell_word(launch.cleanup.as_deref().unwrap_or_default())),
        ("reset", shell_word(launch.reset.as_deref().unwrap_or_default())),
        ("handover", shell_word(launch.handover.as_deref().unwrap_or_default())),
        ("is_server", launch.is_server.to_string()),
        (
            "stall_tenth",
            launch.stall.map(|limit| (limit.as_secs_f64() / 10.0).to_string()).unwrap_or_default(),
        ),
        ("timeout", launch.timeout.map_or(0, |limit| limit.as_secs_f64().ceil() as u64).to_string()),
        ("family", shell_word(launch.family.as_deref().unwrap_or_default())),
        ("nodes", list(launch.nodes.clone())),
        ("passed", list(launch.passed.keys().cloned().collect())),
        ("env", list(launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect())),
    ];
    fill(include_str!("batch.sh"), data)
}
