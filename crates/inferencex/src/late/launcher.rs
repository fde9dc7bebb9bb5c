//! What `infx.launch` will choose for a job: its recipe's variant and shared blocks, its setup scripts, its acceptance
//! curves, and its cluster's facts.
//!
//! The preset lists the files that are chosen among under `analysis.chosen`, so that only these count. A job is given
//! no others, and so fails if the launcher reads one.

use std::collections::HashSet;
use std::sync::LazyLock;

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{Choices, Job, JobKind, Params, Scenario};
use ixbuild_core::tree::{Tree, path};
use regex::Regex;
use serde_json::Value;

use super::recipes::{self, DCGM_BLOCK, NATIVE_BLOCK};
use super::serving::serving;
use super::{LAUNCHER, clusters};
use crate::Sources;
use crate::evals::DEFAULT_FRAMEWORK;
use crate::rows::text;

/// Setup scripts, for single-node jobs too. Containers have this folder at `/configs`.
const SCRIPTS: &str = "benchmarks/multi_node/srt-slurm-recipes/configs";
const CURVES: &str = "infx/golden_al_distribution";
const VIDEO: &str = "../video-generation";

/// What can be read from the source of a tree's launcher.
pub struct Launcher {
    /// The quoted words in the launcher's Python, whose tables name staged models and setup scripts that way.
    quoted: HashSet<String>,
    /// The setup scripts that the launcher may add to a job, each with its framework if it names one.
    scripts: Vec<(Option<String>, String)>,
    /// The launcher gives a multi-node job a telemetry block even without `power: true`.
    always_measures_power: bool,
}

#[derive(Default)]
pub struct Launch {
    pub choices: Choices,
    /// The facts of each cluster that may run the job. Each name starts with the cluster's and a space.
    pub facts: Vec<(String, String)>,
    pub spans_clusters: bool,
    /// Why the launcher would refuse the job.
    pub fault: Option<Diagnostic>,
}

fn quoted_words(code: &str) -> impl Iterator<Item = &str> {
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"["']([^"'\s]+)["']"#).expect("it is valid"));
    QUOTED.captures_iter(code).map(|found| found.extract::<1>().1[0])
}

impl Launcher {
    pub fn of(tree: &Tree) -> Self {
        static BY_FRAMEWORK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"setup_scripts["']?\s*[:=]\s*\{((?:\s*"[^"]+"\s*:\s*"[^"]+"\s*,?)*)\s*\}"#)
                .expect("it is valid")
        });
        let files = |folder| tree.node(folder).into_iter().flat_map(|folder| tree.files_under(folder, false));
        let read =
            |file| Some(String::from_utf8_lossy(tree.content(file).ok()?.bytes.as_ref()?).into_owned());
        let python = files(LAUNCHER).filter(|file| file.path.ends_with(".py"));
        let code: String = python.filter_map(|file| read(file)).collect();

        let mut scripts = Vec::new();
        for table in BY_FRAMEWORK.captures_iter(&code) {
            let words: Vec<_> = quoted_words(&table[1]).map(str::to_owned).collect();
            scripts.extend(words.chunks_exact(2).map(|pair| (Some(pair[0].clone()), pair[1].clone())));
        }
        let quoted: HashSet<_> =
            quoted_words(&BY_FRAMEWORK.replace_all(&code, "")).map(str::to_owned).collect();
        let names: HashSet<_> = quoted.iter().map(|word| path::name(word)).collect();
        let named = files(SCRIPTS).filter(|file| names.contains(path::name(&file.path)));
        scripts.extend(named.filter_map(|file| Some((None, path::below(&file.path, SCRIPTS)?.to_owned()))));
        let binder = tree.node("infx/srt_slurm/workload.py").and_then(|file| read(file));
        let always_measures_power = binder.is_some_and(|code| code.contains("--gpu-power"));
        Self { quoted, scripts, always_measures_power }
    }

    pub fn launch(&self, job: &Job, sources: Sources) -> Launch {
        let (row, is_eval, mut launch) = (&job.params, job.kind == JobKind::Eval, Launch::default());
        let field =
            if is_eval && row.contains_key("eval-srt-recipe") { "eval-srt-recipe" } else { "srt-recipe" };
        let (reference, inputs) = (text(row, field), &mut launch.choices.inputs);
        let (file, named) = recipes::split(&reference);
        let recipe = sources.recipes.read(sources.tree, file);
        let variants =
            recipe.as_ref().map_err(Clone::clone).and_then(|recipe| serving(recipe, &reference, row));
        let variants = variants.unwrap_or_else(|fault| {
            inputs.push(file.to_owned());
            launch.fault = Some(fault);
            Vec::new()
        });
        inputs.extend(variants.iter().map(|variant| match &*variant.selector {
            "" => file.to_owned(),
            selector if named.is_empty() => format!("{file}:{}", selector.replace('[', "[~")),
            selector => format!("{file}:{selector}"),
        }));

        let (is_multinode, always) = (job.profile.is_multinode, self.always_measures_power);
        let block = recipes::shared_block(row);
        let telemetry = [
            (row.contains_key("power") || is_multinode && always).then_some(DCGM_BLOCK),
            (!is_multinode || always).then_some(NATIVE_BLOCK),
        ];
        // An eval starts the same servers, and then runs its own client.
        inputs.push(if is_eval { format!("{block}:!benchmark.command") } else { block.to_owned() });
        inputs.extend(telemetry.iter().flatten().map(|&path| path.to_owned()));

        let blocks = telemetry.into_iter().flatten().chain([block]);
        let blocks: Vec<_> =
            blocks.filter_map(|path| sources.recipes.read(sources.tree, path).ok()).collect();
        let stated =
            || variants.iter().map(|variant| &variant.value).chain(blocks.iter().map(|block| &block.value));
        let framework = text(row, "framework");
        let added =
            self.scripts.iter().filter(|(only, _)| only.as_ref().is_none_or(|only| *only == framework));
        let added = added.map(|(_, script)| &**script);
        for script in stated().filter_map(|recipe| recipe["setup_script"].as_str()).chain(added) {
            inputs.extend([format!("{SCRIPTS}/{script}"), format!("{SCRIPTS}/patches/{script}")]);
        }
        inputs.extend(curves(job, sources));
        inputs.extend(vendor_adapter(row));
        launch.choices.present = ["configs/runners.yaml", SCRIPTS].map(str::to_owned).into();
        if job.scenario == Scenario::VideoGeneration {
            launch.choices.outside = video_files(&text(row, "spec"), sources.tree);
        }

        let (model, mut recipe_texts) = (text(row, "model"), String::new());
        stated().for_each(|recipe| clusters::write_texts(recipe, &mut recipe_texts));
        let may_load = |entry: &str| {
            entry.split('@').next().is_some_and(|name| name.eq_ignore_ascii_case(path::name(&model)))
                || self.quoted.contains(entry)
                || recipe_texts.contains(entry)
        };
        let all = clusters::of_label(sources.runners, job.runner());
        launch.spans_clusters = all.len() > 1;
        for (cluster, record) in all {
            let record = clusters::measured_part(record, may_load);
            launch.facts.extend(clusters::facts(cluster, &record));
            clusters::write_texts(&record, &mut launch.choices.text);
        }
        launch
    }
}

/// Globs of the video harness and its data. Of the specs, only the job's counts, and those that it names in turn.
fn video_files(spec: &str, tree: &Tree) -> Vec<String> {
    let mut others: Vec<_> =
        tree.files_above(&format!("{VIDEO}/specs")).into_iter().map(|(file, _)| file).collect();
    let (mut specs, mut next) = (vec![format!("{VIDEO}/specs/{spec}")], 0);
    while let Some(path) = specs.get(next) {
        let bytes = tree.above(path).and_then(|(top, file)| top.read(&file).ok()?).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        specs.extend(others.extract_if(.., |file| text.contains(path::name(file))));
        next += 1;
    }
    let unused = ["!**/*.md", "!**/tests", "!**/test_*.py", &format!("!{VIDEO}/specs/*.{{yaml,yml}}")];
    [VIDEO].into_iter().chain(unused).map(str::to_owned).chain(specs).collect()
}

/// The acceptance curves that a job reads: an index if it speculates, and its model's curve if it is agentic too.
fn curves(job: &Job, sources: Sources) -> Vec<String> {
    if text(&job.params, "spec-decoding") == "none" {
        return Vec::new();
    }
    let (index, model) = (format!("{CURVES}/identities.yaml"), Value::from(text(&job.params, crate::MODEL)));
    if job.scenario != Scenario::AgenticCoding {
        return vec![index];
    }
    let recipe = sources.recipes.read(sources.tree, &index).ok();
    let entries = recipe.iter().filter_map(|recipe| recipe.value.as_object()).flatten();
    let listed = entries.map(|(name, entry)| Some((name, entry["select"]["model_prefixes"].as_array()?)));
    let listed = listed.collect::<Option<Vec<_>>>().into_iter().flatten();
    let matching = listed.filter(|(_, prefixes)| prefixes.contains(&model));
    let files: Vec<_> = matching.map(|(name, _)| format!("{CURVES}/{name}.yaml")).collect();
    if files.is_empty() { vec![format!("{CURVES}/*.yaml")] } else { [vec![index], files].concat() }
}

/// A glob of the files of a vendor's eval framework. Those of `kimi-vendor` start with `kimi`.
fn vendor_adapter(row: &Params) -> Option<String> {
    let framework = row.get("eval-framework")?.as_str().filter(|name| *name != DEFAULT_FRAMEWORK)?;
    Some(format!("infx/evals/{}*", framework.split('-').next()?))
}
