//! Whether ixbuild's rows are still those of InferenceX's own generator, whose rules it restates.

use ixbuild_config::settings::WorkflowEnv;
use ixbuild_core::diagnostic::{Diagnostic, Source};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Params;
use ixbuild_core::text::{count, shell_word, some_of};
use ixbuild_core::tree::Tree;
use ixbuild_inferencex::{Layout, drift, late};

use super::Drift;
use crate::snapshot::Snapshot;
use crate::{generator, load};

fn warning(diagnostic: Diagnostic) -> Drift {
    Drift { diagnostic, keys: Vec::new(), changes_jobs: false }
}

pub fn find(head: &Snapshot, base: Option<&Snapshot>) -> Result<Vec<Drift>> {
    let (tree, config) = (&head.tree.hiding(&[]), &head.config);
    let files = Layout::of(tree).places().generator_files;
    if config.settings.generator.is_some() {
        return Ok(Vec::new());
    }
    // A faulty key is reported already, and the generator would refuse it.
    let is_run = head.workspace.allows_generator()
        && tree.node(files[0]).is_some()
        && config.keys.iter().all(|key| key.faults.is_empty());
    let mut findings = Vec::new();
    if is_run {
        findings.extend(differing_rows(head)?);
        findings.extend(differing_fingerprints(head)?);
    }
    let hint = match is_run {
        true => "its rows were compared, but not its choice of variants or of rows for an entry",
        false => "pass --allow-generator to run it and compare its rows with ixbuild's",
    };
    for (file, base) in files.iter().filter_map(|file| Some((file, base?))) {
        if !tree.has_same_version(&base.tree.hiding(&[]), file)? {
            let diagnostic = Diagnostic::new(format!("{file} changed, and ixbuild restates its rules"));
            let diagnostic = diagnostic.at(Source::new(*file, "").at(1, 0)).hint(hint);
            findings.push(warning(diagnostic));
        }
    }
    findings.extend(base.into_iter().flat_map(|base| changed_expressions(head, base)));
    Ok(findings)
}

/// The variables that a workflow computes are restated too, so an edit of one reaches no job.
fn changed_expressions(head: &Snapshot, base: &Snapshot) -> Vec<Drift> {
    let sources = head.config.settings.overrides.iter().filter_map(|rule| rule.workflow_env.as_ref());
    let changed = |source: &WorkflowEnv| {
        let read = |side: &Snapshot| side.workflow(source).ok();
        let (now, before) = (read(head)?.launch.computed, read(base)?.launch.computed);
        let is_changed =
            |name: &&String| now.get(*name) != before.get(*name) && !source.unhashed.matches(name);
        let names = Vec::from_iter(now.keys().filter(is_changed).cloned());
        (!names.is_empty()).then(|| {
            let message =
                format!("the workflow computes {} anew, and ixbuild does not follow", some_of(names, 3));
            let diagnostic = Diagnostic::new(message).at(Source::new(&*source.file, "").at(1, 0));
            let hint = "if jobs need the new value, set it under `env` in the settings or in the launch step";
            warning(diagnostic.hint(hint))
        })
    };
    sources.filter(|source| source.run.0).filter_map(changed).collect()
}

fn differing_rows(head: &Snapshot) -> Result<Vec<Drift>> {
    const HINT: &str =
        "ixbuild would measure other jobs than the repository asks for: upgrade it, or set `generator`";
    let (tree, config) = (&head.tree.hiding(&[]), &head.config);
    let keys: Vec<_> = config.keys.iter().map(|key| key.for_matrix()).collect();
    let masters: Vec<_> = load::masters_in(tree, config.folder).iter().map(|file| shell_word(file)).collect();
    let (program, masters) = (Layout::of(tree).places().generator, masters.join(" "));
    let mut findings = Vec::new();
    for mode in drift::MODES {
        let command = format!("{program} test-config --config-files {masters} --config-keys '*' {mode}");
        let theirs: Vec<Params> = generator::run(tree, &command, &[], "it must print a list of rows")?;
        for drift::Difference { key, what } in drift::differences(&keys, drift::rows(&keys, mode), theirs) {
            let key = key.and_then(|name| config.key(name));
            let diagnostic = Diagnostic::new(format!("the repository's generator {what}")).hint(HINT);
            let diagnostic = Diagnostic { span: key.map(|key| key.span.clone()), ..diagnostic };
            let keys = Vec::from_iter(key.map(|key| key.name.clone()));
            findings.push(Drift { diagnostic, keys, changes_jobs: true });
        }
    }
    Ok(findings)
}

/// A `recipe-fingerprint` only names a result, so a wrong one changes no job.
fn differing_fingerprints(head: &Snapshot) -> Result<Option<Drift>> {
    let jobs = head.default_jobs().into_iter().map(|job| head.job(job));
    let (jobs, ours): (Vec<_>, Vec<_>) =
        jobs.filter_map(|job| Some((job, head.identifying_variable(job)?.1))).unzip();
    let rows: Vec<_> = jobs.iter().map(|job| &job.params).collect();
    let theirs = recipe_fingerprints(&head.tree.hiding(&[]), &rows)?.unwrap_or_default();
    let differing =
        jobs.into_iter().zip(ours.iter().zip(&theirs)).filter(|(_, (ours, theirs))| ours != theirs);
    let differing: Vec<_> = differing.map(|(job, _)| job.key.clone()).collect();
    let message =
        format!("the repository gives {} another `recipe-fingerprint`", count(differing.len(), "row"));
    let diagnostic = Diagnostic::new(message)
        .hint("their results will carry ixbuild's, which the dashboard takes for another recipe");
    Ok((!differing.is_empty()).then(|| Drift { keys: differing, ..warning(diagnostic) }))
}

/// The `recipe-fingerprint` of each row, as InferenceX's own code gives it. `None` if the tree has no such code.
pub fn recipe_fingerprints(tree: &Tree, rows: &[&Params]) -> Result<Option<Vec<String>>> {
    const SHAPE: &str = "it must print one fingerprint for each row";
    let input = serde_json::to_vec(rows).expect("rows are JSON");
    let all = |command| {
        let all: Vec<_> = generator::run(tree, command, &input, SHAPE)?;
        (all.len() == rows.len())
            .then_some(all)
            .ok_or_else(|| Error::input(format!("`{command}` lost rows"), SHAPE))
    };
    late::fingerprinter(tree).map(all).transpose()
}
