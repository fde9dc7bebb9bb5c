//! Scripts that should stay alike, and edits that no job sees.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_analysis::{self as analysis, Script, recipe};
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity, Source, Span};
use ixbuild_core::error::Result;
use ixbuild_core::lazy::Cache;
use ixbuild_core::text::some_of;
use ixbuild_core::tree::path;
use rayon::prelude::*;

use super::{Finding, ResolvedSweep, revived};

const MIRRORS: &str = "ixbuild: mirrors ";

impl ResolvedSweep<'_> {
    pub(super) fn script(&self, path: &str) -> Option<Arc<Script>> {
        self.snapshot.analyzer.script(self.snapshot.tree.resolve(path).node?).ok()
    }

    pub(super) fn text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.snapshot.tree.read(path)?.unwrap_or_default()).into_owned())
    }

    pub(super) fn span(&self, path: &str, line: u32) -> Result<Span> {
        Ok(Source::new(path, self.text(path)?).at(line, 0))
    }

    /// The shell scripts that are not retired.
    pub(super) fn scripts(&self) -> impl Iterator<Item = &str> {
        let tree = &self.snapshot.tree;
        let paths = tree.files().iter().map(|file| &*file.path).filter(|path| !tree.resolve(path).escapes);
        paths.filter(|path| analysis::is_shell_name(path) && !revived::is_retired(path))
    }

    /// The first line of `path` that differs from `other`, comments and indentation aside.
    fn first_difference(&self, path: &str, other: &str) -> Result<Span> {
        let (ours, theirs) = (self.text(path)?, self.text(other)?);
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#');
        let mut theirs = theirs.lines().map(str::trim).filter(is_code);
        let mut lines = ours.lines().map(str::trim).enumerate().filter(|(_, line)| is_code(line));
        let line = lines
            .find(|&(_, line)| theirs.next() != Some(line))
            .map_or(ours.lines().count(), |(index, _)| index + 1);
        self.span(path, line.max(1) as u32)
    }
}

fn words(sweep: &ResolvedSweep, path: &str) -> Option<String> {
    sweep.script(path).map(|script| script.words.clone())
}

/// The scripts that a file says it mirrors, each with the line that says so.
fn mirrored(sweep: &ResolvedSweep, script: &str) -> Result<Vec<(String, u32)>> {
    let named = |(line, number): (&str, u32)| {
        let name = line.trim().strip_prefix('#')?.trim_start().strip_prefix(MIRRORS)?.trim();
        let beside = sweep.snapshot.tree.resolve(&path::join(path::parent(script), name)).node;
        let node = sweep.snapshot.tree.resolve(name).node.or(beside);
        Some((node.map_or(name, |node| &node.path).to_owned(), number))
    };
    Ok(sweep.text(script)?.lines().zip(1..).filter_map(named).collect())
}

pub(super) fn broken_mirrors(head: &ResolvedSweep, base: Option<&ResolvedSweep>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for script in head.scripts() {
        for (model, line) in mirrored(head, script)? {
            let is_as_it_was = |path| base.is_some_and(|base| words(base, path) == words(head, path));
            let is_model_behind = is_as_it_was(&model) && !is_as_it_was(script);
            let (behind, ahead) = if is_model_behind { (&*model, script) } else { (script, &*model) };
            let diagnostic = if head.snapshot.tree.node(&model).is_none() {
                Diagnostic::new(format!("{script} mirrors {model}, which does not exist"))
                    .at(head.span(script, line)?)
                    .hint("mend the path, or remove the comment")
            } else if words(head, script) != words(head, &model) {
                Diagnostic::new(format!("{script} says that it mirrors {model}, but they differ"))
                    .at(head.first_difference(behind, ahead)?)
                    .hint(format!("carry the edit over from {ahead}, or remove the `mirrors` comment"))
            } else {
                continue;
            };
            findings.push(Finding {
                severity: Severity::Error,
                ..Finding::new(Rule::TwinDrift, diagnostic, head.keys_using(behind))
            });
        }
    }
    Ok(findings)
}

/// The longer runs of letters and digits in a script's words. Any script that has the same words holds them all.
fn vocabulary(words: &str) -> HashSet<String> {
    words
        .split(|char: char| !char.is_ascii_alphanumeric())
        .filter(|run| run.len() > 5)
        .map(str::to_owned)
        .collect()
}

pub(super) fn drifted_twins(head: &ResolvedSweep, base: &ResolvedSweep) -> Result<Vec<Finding>> {
    let mut twins: BTreeMap<String, Vec<(&str, String)>> = BTreeMap::new();
    let used = head.scripts().filter(|path| head.users.contains_key(path) && base.users.contains_key(path));
    let versions = |script| Some((script, words(base, script)?, words(head, script)?));
    // Parsing takes long, so it is left to the edited scripts, and to those that have all of the words of one.
    let changed = head.snapshot.tree.changed_paths(&base.snapshot.tree)?;
    let (edited, others): (Vec<_>, Vec<_>) =
        used.partition(|path| changed.iter().any(|file| **file == **path));
    let mut parsed: Vec<_> = edited.into_par_iter().filter_map(versions).collect();
    let drifted = parsed.iter().filter(|(_, then, now)| then != now);
    let vocabularies = Vec::from_iter(drifted.map(|(_, then, _)| vocabulary(then)));
    let may_be_twin = |path: &&str| {
        let has_all =
            |text: &String| vocabularies.iter().any(|words| words.iter().all(|word| text.contains(word)));
        !vocabularies.is_empty() && head.text(path).is_ok_and(|text| has_all(&text.replace("\\\n", "")))
    };
    let unedited: Vec<_> = others.into_par_iter().filter(may_be_twin).filter_map(versions).collect();
    parsed.extend(unedited);
    parsed.sort();
    for (script, then, now) in parsed.into_iter().filter(|(_, then, _)| !then.is_empty()) {
        twins.entry(then).or_default().push((script, now));
    }
    let mut findings = Vec::new();
    for (then, mut group) in twins {
        // The script whose length has changed most is taken to hold the edit that the others lack.
        group.sort_by_key(|(_, now)| (*now != then, now.len().abs_diff(then.len())));
        let Some((ahead, newest)) = group.last() else { continue };
        let leaders = some_of(group.iter().filter(|(_, now)| now == newest).map(|(path, _)| path), 2);
        for (behind, _) in group.iter().filter(|(_, now)| now != newest) {
            let mirrors = |one, other: &str| -> Result<bool> {
                Ok(mirrored(head, one)?.iter().any(|(model, _)| model == other))
            };
            if !mirrors(behind, ahead)? && !mirrors(ahead, behind)? {
                let diagnostic = Diagnostic::new(format!(
                    "{behind} was the same as {leaders}, apart from comments, and now differs"
                ))
                .at(head.first_difference(behind, ahead)?)
                .hint("make the same edit here, unless it is meant for the other alone");
                findings.push(Finding::new(Rule::TwinDrift, diagnostic, head.keys_using(behind)));
            }
        }
    }
    Ok(findings)
}

/// Edited scripts and recipes that lie among those of jobs, but that no job reaches.
pub(super) fn unused_edits(head: &ResolvedSweep, base: &ResolvedSweep) -> Result<Vec<Finding>> {
    let tree = &head.snapshot.tree;
    let kind =
        |path: &str| (path::parent(path).to_owned(), analysis::is_shell_name(path), recipe::is_yaml(path));
    let used: HashSet<_> =
        head.users.keys().map(|path| kind(path)).filter(|&(_, shell, yaml)| shell || yaml).collect();
    let (mut findings, reached_later) = (Vec::new(), Cache::default());
    for path in tree.changed_paths(&base.snapshot.tree)? {
        let is_config = head.snapshot.config.files.iter().any(|file| **file == *path);
        let is_edited = tree.node(&path).is_some()
            && (!analysis::is_shell_name(&path) || words(head, &path) != words(base, &path));
        if is_edited
            && !is_config
            && used.contains(&kind(&path))
            && !head.users.contains_key(&*path)
            && !reached_later
                .get((), || head.snapshot.reached_after_measuring(&head.jobs).map(Rc::new))?
                .contains(&path)
        {
            let diagnostic = Diagnostic::new(format!("{path} is edited, but unused: no job reaches it"))
                .at(head.span(&path, 1)?)
                .hint("`ixbuild graph KEY` shows the files that a key does use");
            findings.push(Finding::new(Rule::UnusedFile, diagnostic, []));
        }
    }
    Ok(findings)
}
