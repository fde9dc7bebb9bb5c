//! `inputs` and `overrides` that match nothing, as a typo makes them.

use std::collections::BTreeSet;

use ixbuild_analysis::recipe;
use ixbuild_config as config;
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::Result;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::{Tree, path};

use super::{Finding, ResolvedSweep};
use ixbuild_sweep::snapshot::patterns;

pub(super) fn findings(sweep: &ResolvedSweep) -> Result<Vec<Finding>> {
    let (snapshot, settings) = (sweep.snapshot, &sweep.snapshot.config.settings);
    let jobs = || sweep.jobs.iter().map(|&job| (snapshot.job(job), &snapshot.resolved(job).setup.task));
    let mut findings = Vec::new();
    // A preset's patterns have no place in the settings, and serve many layouts.
    let span = |text: &str| config::span_in_settings(&snapshot.tree, text);
    let mut report = |diagnostic: Diagnostic, span| {
        findings.push(Finding::new(Rule::UnusedPattern, diagnostic.at(span), None))
    };
    let inputs: BTreeSet<_> =
        settings.inputs.iter().chain(settings.overrides.iter().flat_map(|rule| rule.inputs.iter())).collect();
    for input in inputs.into_iter().filter(|input| !input.starts_with('!')) {
        let Some(span) = span(input) else { continue };
        let users = jobs().filter(|(_, task)| task.inputs.contains(input));
        let globs: BTreeSet<_> =
            users.flat_map(|(job, task)| patterns([input], &snapshot.env(job, task))).collect();
        if !globs.is_empty()
            && !globs.iter().any(|glob| matches_a_file(&snapshot.tree, recipe::split(glob).0))
        {
            let diagnostic = Diagnostic::new(format!("the input `{input}` matches no file"));
            report(diagnostic.hint("mend or remove it"), span);
        }
    }
    for rule in &settings.overrides {
        let names = rule.when.key.iter().flat_map(|names| names.iter()).filter(|name| !name.starts_with('!'));
        for (name, span) in names.filter_map(|name| Some((name, span(name)?))) {
            if !jobs().any(|(job, _)| wildcard(name, &job.key) && rule.when.picks(job)) {
                let diagnostic = Diagnostic::new(format!("the override for `{name}` picks no job"));
                let others = snapshot.config.key_names().filter(|key| key != name);
                report(diagnostic.suggest(name, others, "mend or remove it"), span);
            }
        }
    }
    // A folder that could not be listed looks empty, until this reports it.
    snapshot.tree.verify().map(|()| findings)
}

fn matches_a_file(tree: &Tree, glob: &str) -> bool {
    let globs = path::Globs::new(&[glob.to_owned()]);
    let start = tree.resolve(&path::fixed_part(glob));
    start.escapes
        || start.node.is_some_and(|node| {
            !path::is_glob(glob)
                || !start.through.is_empty()
                || tree.files_under(node, true).iter().any(|file| globs.covers(&file.path))
        })
}
