//! Keys, models and scripts that come back from `deprecated/`.

use std::collections::{HashMap, HashSet};

use ixbuild_analysis::{self as analysis, recipe};
use ixbuild_config::changelog::Entry;
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::tree::{Tree, path};
use ixbuild_core::yaml::{Document, Node};
use ixbuild_sweep::preset::rows::MODEL;

use super::{Finding, ResolvedSweep};
use ixbuild_sweep::load::{configs_folder, masters_in};

const RETIRED: &str = "deprecated";
/// The share of word pairs that a near copy has in common with its original.
const NEAR_COPY: f64 = 0.9;

pub(super) fn is_retired(path: &str) -> bool {
    path::ancestors(path).any(|folder| path::name(folder) == RETIRED)
}

pub(super) fn findings(
    head: &ResolvedSweep,
    base: &ResolvedSweep,
    entries: &[&Entry],
) -> Result<Vec<Finding>> {
    let mut findings = keys(head, base)?;
    findings.extend(scripts(head, base)?);
    let accepts = |finding: &Finding| {
        let revivals = || entries.iter().filter(|entry| entry.revive);
        revivals().next().is_some()
            && finding.keys.iter().all(|key| revivals().any(|entry| entry.names_key(key)))
    };
    findings.retain(|finding| !accepts(finding));
    Ok(findings)
}

fn finding(diagnostic: Diagnostic, keys: super::Keys) -> Finding {
    let diagnostic = diagnostic.hint("leave it retired, or say `revive: true` in its changelog entry");
    Finding::new(Rule::DeprecatedRevived, diagnostic, keys)
}

fn keys(head: &ResolvedSweep, base: &ResolvedSweep) -> Result<Vec<Finding>> {
    let tree = &base.snapshot.tree;
    let keys = head.snapshot.config.keys.iter();
    let new: Vec<_> = keys.filter(|key| base.snapshot.config.key(&key.name).is_none()).collect();
    let folder = tree.node(&path::join(base.snapshot.config.folder, RETIRED)).filter(|_| !new.is_empty());
    let mut retired: Vec<(String, Option<String>)> = Vec::new();
    let files = folder.into_iter().flat_map(|folder| tree.files_under(folder, false));
    for file in files.filter(|file| recipe::is_yaml(&file.path)) {
        let document = Document::parse(&file.path, &tree.read(&file.path)?.unwrap_or_default());
        let keys = document.iter().flat_map(|document| document.root.fields());
        retired.extend(
            keys.map(|key| (key.name.clone(), key.value.get(MODEL).and_then(Node::text).map(str::to_owned))),
        );
    }
    let model_of = |job: &Job| job.params.get(MODEL).and_then(|model| model.as_str()).map(str::to_owned);
    let live: HashSet<_> = base.jobs.iter().filter_map(|&job| model_of(base.snapshot.job(job))).collect();

    let mut findings = Vec::new();
    for key in new {
        let model = key.jobs().first().and_then(|job| model_of(job)).filter(|model| !live.contains(model));
        let same_model = retired.iter().filter(|(_, other)| model.is_some() && *other == model);
        let same_model: Vec<_> = same_model.map(|(name, _)| &**name).collect();
        let (what, names) = match (retired.iter().any(|(name, _)| **name == *key.name), &model) {
            (true, _) => (format!("`{}`", key.name), vec![&*key.name]),
            (false, Some(model)) if !same_model.is_empty() => {
                (format!("the model `{model}`, of `{}`,", key.name), same_model)
            }
            _ => continue,
        };
        let was_live = |tree: &Tree| {
            for master in masters_in(tree, configs_folder(tree)) {
                let text = tree.read(&master)?.unwrap_or_default();
                let defines =
                    |line: &str| line.split_once(':').is_some_and(|(name, _)| names.contains(&name));
                if String::from_utf8_lossy(&text).lines().any(defines) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let when = retirement(tree, |tree| path::join(configs_folder(tree), RETIRED), was_live)?;
        let diagnostic = Diagnostic::new(format!("{what} was retired{when}, and returns"));
        findings.push(finding(diagnostic.at(key.span.clone()), [key.name.clone()].into()));
    }
    Ok(findings)
}

fn scripts(head: &ResolvedSweep, base: &ResolvedSweep) -> Result<Vec<Finding>> {
    let tree = &base.snapshot.tree;
    let new: Vec<_> = head.scripts().filter(|path| tree.node(path).is_none()).collect();
    let paths = tree.files().iter().map(|file| &*file.path);
    let old = paths.filter(|path| analysis::is_shell_name(path) && !new.is_empty());
    let old: Vec<_> = old.filter_map(|path| Some((path, base.script(path)?))).collect();
    let old: Vec<_> = old.iter().map(|(path, script)| (*path, word_pairs(&script.words))).collect();

    let mut findings = Vec::new();
    for path in new {
        let Some(script) = head.script(path) else { continue };
        let pairs = word_pairs(&script.words);
        // A new script that is as similar to a live script as to a retired one counts as a copy of the live one.
        let scored = old.iter().map(|(other, theirs)| {
            (similarity(&pairs, theirs), !is_retired(other), path::name(other) == path::name(path), *other)
        });
        let nearest = scored.max_by(|one, other| one.partial_cmp(other).expect("a similarity is a number"));
        let Some((share, .., original)) =
            nearest.filter(|&(share, is_live, ..)| share >= NEAR_COPY && !is_live)
        else {
            continue;
        };
        let when = retirement(tree, |_| original.to_owned(), |tree| Ok(tree.node(original).is_none()))?;
        let diagnostic = Diagnostic::new(format!(
            "{path} is {:.0}% the same as {original}, which was retired{when}",
            share * 100.0
        ));
        findings.push(finding(diagnostic.at(head.span(path, 1)?), head.keys_using(path)));
    }
    Ok(findings)
}

type Pairs<'a> = HashMap<(&'a str, &'a str), usize>;

fn word_pairs(words: &str) -> Pairs<'_> {
    let mut pairs = Pairs::new();
    words.lines().zip(words.lines().skip(1)).for_each(|pair| *pairs.entry(pair).or_default() += 1);
    pairs
}

/// The Dice coefficient.
fn similarity(one: &Pairs, other: &Pairs) -> f64 {
    let shared: usize =
        one.iter().map(|(pair, &count)| count.min(other.get(pair).copied().unwrap_or(0))).sum();
    2.0 * shared as f64 / one.values().chain(other.values()).sum::<usize>().max(1) as f64
}

/// Says " by COMMIT" of the commit that retired something: the newest to touch `retired` whose parent `was_live`.
fn retirement(
    base: &Tree,
    retired: impl Fn(&Tree) -> String,
    was_live: impl Fn(&Tree) -> Result<bool>,
) -> Result<String> {
    let Some((repo, tip)) = base.repo().zip(base.commit()) else { return Ok(String::new()) };
    let mut path = retired(base);
    for commit in repo.history(tip) {
        let commit = commit?;
        if let (true, Some(&parent)) = (repo.touches(&commit, &path)?, commit.parents.first()) {
            let before = base.at(parent)?;
            if was_live(&before)? {
                return Ok(format!(" by {commit}"));
            }
            path = retired(&before);
        }
    }
    Ok(String::new())
}
