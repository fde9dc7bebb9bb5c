//! The recipes that jobs use: repeated keys, a variant that is not there, and a container that is not the job's image.

use std::collections::{BTreeMap, BTreeSet};

use ixbuild_analysis::{self as analysis, recipe};
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity};
use ixbuild_core::error::Result;
use ixbuild_core::manifest::Section;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::path;
use ixbuild_core::yaml::{Document, Node};

use super::{Finding, Keys, ResolvedSweep};
use ixbuild_sweep::preset::rows;
use ixbuild_sweep::snapshot::JobRef;

/// The findings in the recipes of the keys that `is_wanted` picks.
pub(super) fn findings(sweep: &ResolvedSweep, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Finding>> {
    let (snapshot, analyzer) = (sweep.snapshot, &sweep.snapshot.analyzer);
    let mut by_file: BTreeMap<&str, Vec<(JobRef, Option<&str>)>> = BTreeMap::new();
    for &job in sweep.jobs.iter().filter(|&&job| is_wanted(&snapshot.job(job).key)) {
        let entries = snapshot.resolved(job).dependencies.part.entries();
        let recipes: Vec<_> = entries.iter().filter(|entry| entry.section == Section::Recipe).collect();
        let row = serde_json::to_string(&snapshot.job(job).params).expect("parameters are JSON");
        for (file, selector) in recipes.iter().map(|entry| recipe::split(&entry.name)) {
            // If analysis widened a job to several recipes, only the one that its parameters name is checked.
            if recipes.iter().all(|entry| entry.path() == Some(file)) || row.contains(path::name(file)) {
                by_file.entry(file).or_default().push((job, selector));
            }
        }
    }

    let mut findings = Vec::new();
    for (file, users) in by_file {
        let Some(node) = snapshot.tree.node(file) else { continue };
        let Ok(document) = Document::parse(file, &snapshot.tree.read(file)?.unwrap_or_default()) else {
            continue;
        };
        let keys: Keys = users.iter().map(|&(job, _)| snapshot.job(job).key.clone()).collect();
        for twice in &document.duplicates {
            let diagnostic = twice.diagnostic().hint("only the last one counts: remove the other");
            findings.push(Finding {
                severity: Severity::Warning,
                ..Finding::new(Rule::DuplicateKey, diagnostic, keys.clone())
            });
        }
        let mut seen = BTreeSet::new();
        for (reference, selector) in users {
            let job = snapshot.job(reference);
            let variants = || document.root.fields().iter().map(|field| field.name.as_str());
            if let Some(name) = selector
                .and_then(|selector| selector.split('[').next())
                .filter(|name| !name.starts_with('!') && !variants().any(|variant| wildcard(name, variant)))
            {
                let diagnostic = Diagnostic::new(format!("{file} has no variant `{name}`"))
                    .at(snapshot.key_of(job).span.clone())
                    .suggest(name, variants(), "name one of its top-level keys");
                findings.push(Finding::new(Rule::MissingFile, diagnostic, [job.key.clone()]));
            }
            let recipe = analyzer.recipe(node, selector);
            let container = recipe.as_ref().and_then(|recipe| rows::container(&recipe.value));
            let Some((container, image)) = container.zip(job.image()) else { continue };
            if !seen.insert((&job.key, selector, image))
                || !differ(container, image)
                || is_alias(sweep, reference, container)?
            {
                continue;
            }
            let key = snapshot.key_of(job);
            let span = document.at(find(&document.root, container).unwrap_or(&document.root));
            let diagnostic = Diagnostic::new(format!(
                "a recipe's container is {container}, but its key's image is {image}"
            ))
            .at(span)
            .hint(format!("make it agree with `{}` at {}", key.name, key.span));
            findings.push(Finding::new(Rule::ImageMismatch, diagnostic, [job.key.clone()]));
        }
    }
    Ok(findings)
}

fn find<'a>(node: &'a Node, container: &str) -> Option<&'a Node> {
    let here = node.get("container").filter(|value| value.text() == Some(container));
    here.or_else(|| node.fields().iter().find_map(|field| find(&field.value, container)))
}

/// Whether `container` is an image reference, and names another image than `image`.
fn differ(container: &str, image: &str) -> bool {
    let parts = |reference: &str| {
        let digest = reference.split_once('@').map(|(_, digest)| digest.to_owned());
        let name = reference.split('@').next().unwrap_or(reference);
        let name = name.replace('#', "/");
        let name = ["docker://", "docker.io/", "library/"]
            .iter()
            .fold(&*name, |name, start| name.trim_start_matches(start));
        (name.trim_end_matches(":latest").to_owned(), digest)
    };
    let is_reference = container.contains(['/', ':', '#'])
        && !container.starts_with(['/', '.'])
        && !container.contains(['$', '{']);
    is_reference
        && match (parts(container), parts(image)) {
            ((_, Some(one)), (_, Some(other))) => one != other,
            ((one, _), (other, _)) => one != other,
        }
}

/// Whether one of the job's scripts maps the name to something else, on a line that starts `NAME:`.
fn is_alias(sweep: &ResolvedSweep, job: JobRef, container: &str) -> Result<bool> {
    let inputs = sweep.snapshot.resolved(job).dependencies.inputs();
    for script in inputs.into_iter().filter(|path| analysis::is_shell_name(path)) {
        let registers = |line: &str| {
            let rest = line.trim_start().trim_start_matches(['"', '\'']).strip_prefix(container);
            rest.is_some_and(|rest| rest.trim_start_matches(['"', '\'']).starts_with(": "))
        };
        if sweep.text(script)?.lines().any(registers) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::differ;

    #[test]
    fn spellings_of_one_image_do_not_differ() {
        assert!(!differ("nvcr.io/a/b:1", "nvcr.io#a/b:1"));
        assert!(!differ("docker.io/library/b:1", "b:1@sha256:00"));
        assert!(!differ("an-alias", "a/b:1"));
        assert!(differ("a/b:2", "a/b:1"));
        assert!(differ("a/b:1@sha256:11", "a/b:1@sha256:00"));
    }
}
