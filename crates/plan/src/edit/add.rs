//! New entries that name exactly what a change reaches.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use ixbuild_config::changelog::{self, Changelog, Cover};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobKind, Scenario};
use ixbuild_core::text::{some_of, wildcard};
use ixbuild_core::tree::CommitId;
use ixbuild_store::Index;

use super::style::{Draft, Style};
use super::{cover, line_ending, link_of, not_a_block_list, relabel};
use ixbuild_sweep::load::Config;
use ixbuild_validity::Revisions;
use ixbuild_validity::change::{Change, Impact};
use ixbuild_validity::diff::ChangeKind;

#[derive(Debug, Default)]
pub struct Request {
    /// Keys and globs. Without any, the entries name those that the change reaches.
    pub keys: Vec<String>,
    pub description: Vec<String>,
    pub pull: Option<String>,
    /// The edits to waive and to defer, as files, folders and globs. An empty list takes those that the other does not.
    pub covers: Vec<(Cover, Vec<String>)>,
    /// The landed commits to waive.
    pub commits: Vec<CommitId>,
    /// The jobs in which a spot check found no move: for each of those commits, or else for the change.
    pub checked: Vec<Vec<String>>,
    /// The parameters to relabel.
    pub relabel: Vec<String>,
    pub rerun: bool,
    pub append_only: bool,
    pub revive: bool,
}

impl Request {
    pub(super) fn keys_or(&self, otherwise: impl FnOnce() -> Vec<String>) -> Vec<String> {
        if self.keys.is_empty() { otherwise() } else { self.keys.clone() }
    }

    pub fn takes_key(&self, key: &str) -> bool {
        self.keys.is_empty() || self.keys.iter().any(|name| wildcard(name, key))
    }

    fn declarations(&self, groups: IndexMap<Extent, Vec<String>>, denies_refresh: bool) -> Vec<Draft> {
        let Self { append_only, rerun, .. } = *self;
        let draft = |(extent, keys): (Extent, _)| {
            let flags = [("evals-only", extent.evals_only), ("append-only", append_only), ("rerun", rerun)];
            let mut flags: Vec<_> = flags.into_iter().filter(|(_, given)| *given).collect();
            if denies_refresh && !rerun && !append_only {
                flags.push(("rerun", false));
            }
            Draft { keys, scenarios: Vec::from_iter(extent.scenarios), flags, ..Draft::default() }
        };
        groups.into_iter().map(draft).collect()
    }
}

/// What one entry declares.
#[derive(Default, PartialEq, Eq, Hash)]
struct Extent {
    /// Empty for all but video.
    scenarios: BTreeSet<Scenario>,
    evals_only: bool,
}

/// The changelog's text with the entries added, and their text alone. `None` if there is nothing to declare.
pub fn add(
    revisions: &Revisions,
    results: &Index,
    text: &str,
    request: &Request,
) -> Result<Option<(String, String)>> {
    let keys = || revisions.head.config.key_names();
    if let Some(name) = request.keys.iter().find(|name| !keys().any(|key| wildcard(name, key))) {
        let diagnostic = Diagnostic::new(format!("no key matches `{name}`"));
        Err(diagnostic.suggest(name, keys(), "`ixbuild plan` lists the keys"))?;
    }
    let waiver = |commit| Draft {
        keys: request.keys_or(|| vec!["*".to_owned()]),
        flags: vec![(Cover::Waiver.field(), true)],
        commit: Some(commit),
        ..Draft::default()
    };
    let mut drafts = match revisions.change(results) {
        _ if !request.commits.is_empty() => request.commits.iter().copied().map(waiver).collect(),
        Some(change) if !request.relabel.is_empty() => vec![relabel::draft(&change, request)?],
        change => {
            let mut drafts = drafts(&revisions.head.config, change.as_ref(), request)?;
            // Someone who waives their own edit has not said that of an upgrade too.
            drafts.extend(super::outside::drafts(revisions, results, request, drafts.is_empty())?);
            drafts
        }
    };
    let waivers = drafts.iter_mut().filter(|draft| draft.flags.contains(&(Cover::Waiver.field(), true)));
    waivers.zip(&request.checked).for_each(|(draft, checked)| draft.checked.clone_from(checked));
    if drafts.is_empty() {
        return Ok(None);
    }
    drafts.iter_mut().for_each(|draft| draft.flags.extend(request.revive.then_some(("revive", true))));
    let style = Style::of(text);
    let link = link_of(request.pull.as_deref(), &revisions.changelog);
    let entries: Vec<_> =
        drafts.iter().map(|draft| style.entry(draft, &request.description, &link)).collect();
    let added = entries.join(style.gap).replace('\n', line_ending(text));

    let mut whole = match revisions.changelog.entries.is_empty() {
        true => text.split_inclusive('\n').filter(|line| line.trim() != "[]").collect(),
        false => text.to_owned(),
    };
    if !whole.is_empty() && !whole.ends_with('\n') {
        whole += line_ending(text);
    }
    if whole.lines().last().is_some_and(|line| !line.trim().is_empty()) {
        whole += &style.gap.replace('\n', line_ending(text));
    }
    whole += &added;

    let log = Changelog::parse(changelog::PATH, whole.as_bytes()).map_err(|_| not_a_block_list())?;
    let (old, new) =
        log.entries.split_at_checked(revisions.changelog.entries.len()).ok_or_else(not_a_block_list)?;
    if new.len() != drafts.len()
        || !old.iter().map(|entry| &entry.entry_id).eq(&revisions.changelog.entry_ids())
    {
        return Err(not_a_block_list());
    }
    match new.iter().flat_map(|entry| &entry.faults).next() {
        Some(fault) => Err(Diagnostic { span: None, ..fault.clone() }.into()),
        None => Ok(Some((whole, added))),
    }
}

fn drafts(config: &Config, change: Option<&Change>, request: &Request) -> Result<Vec<Draft>> {
    let named = || {
        let keys = config.keys.iter().filter(|key| request.keys.iter().any(|name| wildcard(name, &key.name)));
        let mut scenarios: BTreeSet<_> = keys.flat_map(|key| key.jobs()).map(|job| job.scenario).collect();
        if !scenarios.contains(&Scenario::VideoGeneration) {
            scenarios.clear();
        }
        IndexMap::from([(Extent { scenarios, evals_only: false }, request.keys.clone())])
    };
    let Some(change) = change else { return Ok(request.declarations(named(), false)) };
    let impacts = change.impacts_on(|key| request.takes_key(key))?;
    let (mut drafts, rest) = cover::drafts(change, &impacts, request)?;
    if request.keys.is_empty() {
        let groups = reached(&impacts, &rest, request)?;
        drafts.extend(request.declarations(groups, is_apart_from_edits(change)?));
    } else if request.covers.is_empty() {
        let changed = impacts.iter().filter(|(_, impact)| impact.diff.status != ChangeKind::Unchanged);
        let has_changed = |name: &String| changed.clone().any(|(job, _)| wildcard(name, &job.key));
        let denies_refresh = request.keys.iter().all(has_changed) && is_apart_from_edits(change)?;
        drafts.extend(request.declarations(named(), denies_refresh));
    }
    Ok(drafts)
}

/// Whether some of the change is committed already. A rebase or fast-forward would then land the entry in a commit of
/// its own, where it would read as a refresh unless it says otherwise. A repository's own gate may know no such field.
fn is_apart_from_edits(change: &Change) -> Result<bool> {
    let tree = &change.diff.after.tree;
    Ok(tree.tip()? != change.diff.before.tree.commit()
        && change.diff.after.config.preset.gate_against_waivers(tree)?.is_none())
}

/// The keys of the undeclared jobs, grouped so that no entry declares a scenario that is unchanged.
fn reached(
    impacts: &[(&Job, Impact)],
    undeclared: &[&(&Job, Impact)],
    request: &Request,
) -> Result<IndexMap<Extent, Vec<String>>> {
    let unfit = undeclared.iter().filter(|(job, impact)| {
        request.append_only && job.kind == JobKind::Throughput && impact.diff.status != ChangeKind::New
    });
    let unfit: BTreeSet<_> = unfit.map(|(job, _)| &job.key).collect();
    if !unfit.is_empty() {
        return Err(Error::input(
            format!("--append-only cannot cover {}: old points change", some_of(unfit, 5)),
            "declare those first, with `ixbuild changelog add KEY...` and no --append-only",
        ));
    }

    // For each key and scenario, whether only evals are reached.
    let mut by_key: IndexMap<&str, BTreeMap<Scenario, bool>> = IndexMap::new();
    for (job, _) in undeclared {
        let only_evals =
            by_key.entry(&job.key).or_default().entry(job.scenario).or_insert(!request.append_only);
        *only_evals &= job.kind == JobKind::Eval;
    }
    let mut has: BTreeMap<&str, BTreeSet<Scenario>> = BTreeMap::new();
    impacts.iter().for_each(|(job, _)| _ = has.entry(&job.key).or_default().insert(job.scenario));
    let mut groups: IndexMap<Extent, Vec<String>> = IndexMap::new();
    for (key, reached) in by_key {
        for evals_only in [false, true] {
            let scenarios = reached.keys().copied().filter(|scenario| reached[scenario] == evals_only);
            let scenarios = BTreeSet::from_iter(scenarios);
            if !scenarios.is_empty() {
                let is_implied = scenarios == has[key] && !scenarios.contains(&Scenario::VideoGeneration);
                let scenarios = if is_implied { BTreeSet::new() } else { scenarios };
                groups.entry(Extent { scenarios, evals_only }).or_default().push(key.to_owned());
            }
        }
    }
    Ok(groups)
}
