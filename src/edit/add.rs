//! New entries that name exactly what a change reaches, in the file's own style.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::{line_ending, link_of, not_a_block_list, quoted, scalar};
use crate::config::changelog::{self, Changelog};
use crate::error::{Error, Problem, Result};
use crate::job::{JobKind, Scenario};
use crate::plan::Span;
use crate::plan::change::{Change, Status};
use crate::store::Index;
use crate::text::{some_of, wildcard};

#[derive(Debug, Default)]
pub struct Request {
    /// Keys and globs. Without any, the entry names those that the change reaches.
    pub keys: Vec<String>,
    pub description: Vec<String>,
    pub pull: Option<String>,
    pub perf_neutral: bool,
    pub rerun: bool,
    pub append_only: bool,
    pub revive: bool,
}

/// What one entry declares.
#[derive(Default, PartialEq, Eq, Hash)]
struct Extent {
    /// Empty for all of them.
    scenarios: BTreeSet<Scenario>,
    evals_only: bool,
}

/// The changelog's text with the entries added, and their text alone. `None` if there is nothing to declare.
pub fn add(span: &Span, results: &Index, text: &str, request: &Request) -> Result<Option<(String, String)>> {
    if let Some(name) =
        request.keys.iter().find(|name| !span.head.config.key_names().any(|key| wildcard(name, key)))
    {
        let problem = Problem::new(format!("no key matches `{name}`"));
        Err(problem.suggest(name, span.head.config.key_names(), "`ixbuild plan` lists the keys"))?;
    }
    let groups = match span.change(results).filter(|_| request.keys.is_empty()) {
        Some(change) => reached(&change, request)?,
        None => IndexMap::from([(Extent::default(), request.keys.clone())]),
    };
    if groups.is_empty() {
        return Ok(None);
    }
    let style = Style::of(text);
    let link = link_of(request.pull.as_deref(), &span.changelog);
    let entries: Vec<_> =
        groups.iter().map(|(extent, keys)| style.entry(keys, extent, request, &link)).collect();
    let added = entries.join(style.gap).replace('\n', line_ending(text));

    let mut whole = match span.changelog.entries.is_empty() {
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
        log.entries.split_at_checked(span.changelog.entries.len()).ok_or_else(not_a_block_list)?;
    if new.len() != groups.len() || !old.iter().map(|entry| &entry.mark).eq(&span.changelog.marks()) {
        return Err(not_a_block_list());
    }
    match new.iter().flat_map(|entry| &entry.faults).next() {
        Some(fault) => Err(Problem { place: None, ..fault.problem.clone() }.into()),
        None => Ok(Some((whole, added))),
    }
}

/// The keys that have undeclared jobs, grouped so that no entry declares a scenario that is unchanged.
fn reached(change: &Change, request: &Request) -> Result<IndexMap<Extent, Vec<String>>> {
    let effects = change.all_effects()?;
    let undeclared = || effects.iter().filter(|(_, effect)| effect.is_undeclared());
    let unfit = undeclared().filter(|(job, effect)| {
        request.perf_neutral && !effect.is_waivable()
            || request.append_only && job.kind == JobKind::Throughput && effect.status != Status::New
    });
    let unfit: BTreeSet<_> = unfit.map(|(job, _)| &job.key).collect();
    if !unfit.is_empty() {
        let (what, flag) = match request.perf_neutral {
            true => ("a parameter, image or hardware changes, or a job is new", "--perf-neutral"),
            false => ("old points change", "--append-only"),
        };
        let hint = format!("declare those first, with `ixbuild changelog add KEY...` and no {flag}");
        return Err(Error::input(format!("{flag} cannot cover {}: {what}", some_of(unfit, 5)), hint));
    }

    // For each key and scenario, whether only evals are reached.
    let mut by_key: IndexMap<&str, BTreeMap<Scenario, bool>> = IndexMap::new();
    for (job, _) in undeclared() {
        let only_evals =
            by_key.entry(&job.key).or_default().entry(job.scenario).or_insert(!request.append_only);
        *only_evals &= job.kind == JobKind::Eval;
    }
    let mut has: BTreeMap<&str, BTreeSet<Scenario>> = BTreeMap::new();
    effects.iter().for_each(|(job, _)| _ = has.entry(&job.key).or_default().insert(job.scenario));
    let mut groups: IndexMap<Extent, Vec<String>> = IndexMap::new();
    for (key, reached) in by_key {
        for evals_only in [false, true] {
            let scenarios: BTreeSet<_> = reached
                .iter()
                .filter(|(_, only)| **only == evals_only)
                .map(|(scenario, _)| *scenario)
                .collect();
            if !scenarios.is_empty() {
                let scenarios = if scenarios == has[key] { BTreeSet::new() } else { scenarios };
                groups.entry(Extent { scenarios, evals_only }).or_default().push(key.to_owned());
            }
        }
    }
    Ok(groups)
}

/// How the file's last entry is laid out.
struct Style {
    /// What stands before an entry's dash.
    margin: String,
    /// What stands before a list item's dash; `None` if keys are listed in brackets.
    item: Option<String>,
    /// What stands between entries.
    gap: &'static str,
}

impl Style {
    fn of(text: &str) -> Self {
        let pieces = changelog::split(text).1;
        let indent = |line: &str| {
            line.chars()
                .filter(|&char| char != '\u{feff}')
                .take_while(|&char| char == ' ')
                .collect::<String>()
        };
        let last = pieces.last().copied().unwrap_or_default();
        let margin = indent(last);
        let item = last
            .lines()
            .skip(1)
            .find(|line| line.trim_start().starts_with("- "))
            .map_or(format!("{margin}    "), indent);
        let is_tight = |piece: &&str| piece.lines().all(|line| !line.trim().is_empty());
        let gap = if pieces.iter().nth_back(1).is_some_and(is_tight) { "" } else { "\n" };
        Self { item: (!last.contains("config-keys: [")).then_some(item), margin, gap }
    }

    fn entry(&self, keys: &[String], extent: &Extent, request: &Request, link: &str) -> String {
        let list = |name: &str, items: Vec<String>| match &self.item {
            Some(indent) => {
                items.iter().fold(format!("{name}:"), |text, item| format!("{text}\n{indent}- {item}"))
            }
            None => format!("{name}: [{}]", items.join(", ")),
        };
        let mut fields = vec![list("config-keys", keys.iter().map(|key| scalar(key)).collect())];
        if !extent.scenarios.is_empty() {
            fields.push(list("scenario-type", extent.scenarios.iter().map(ToString::to_string).collect()));
        }
        fields.push(list("description", request.description.iter().map(|line| quoted(line)).collect()));
        let flags = [
            ("evals-only", extent.evals_only),
            ("append-only", request.append_only),
            ("perf-neutral", request.perf_neutral),
            ("rerun", request.rerun),
            ("revive", request.revive),
        ];
        fields.extend(flags.iter().filter(|(_, given)| *given).map(|(name, _)| format!("{name}: true")));
        fields.push(format!("pr-link: {}", scalar(link)));
        format!("{0}- {1}\n", self.margin, fields.join(&format!("\n{}  ", self.margin)))
    }
}
