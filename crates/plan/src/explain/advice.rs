//! The one command that settles a change which no entry declares.

use indexmap::IndexMap;
use ixbuild_core::text::{count, shell_word};
use ixbuild_core::tree::Tree;
use ixbuild_sweep::preset;

use crate::{Action, Item, Plan};
use ixbuild_sweep::keys::Key;
use ixbuild_validity::Base;

/// The most keys and jobs that a suggested command names.
const MOST_NAMES: usize = 4;

/// How to declare a change or, where only files changed, to avoid paying for it.
pub fn declare(head: &Tree, base: &Base, is_coverable: bool) -> String {
    let command = format!("ixbuild changelog add -m 'What changed' --base {}", shell_word(&base.revision));
    let otherwise = match preset::of(head).gate_against_waivers(head) {
        _ if !is_coverable => "",
        _ if base.snapshot.config.settings.defer_landed.0 => {
            ". Without that, their results are behind once it lands"
        }
        Ok(Some(_)) => {
            ". To land edits without paying for them, set `defer-landed: true` in configs/ixbuild.yaml"
        }
        _ => ". Add --perf-neutral if no measurement can move, or --defer to pay later",
    };
    format!("{command}{otherwise}")
}

/// What to do about these jobs, if any is held or behind. A sentence a line.
pub fn next_steps(plan: &Plan, items: &[&Item]) -> Vec<String> {
    let held = items.iter().filter(|item| item.action == Action::Hold);
    let (undeclared, others): (Vec<&&Item>, Vec<_>) =
        held.partition(|item| item.impact.as_ref().is_some_and(|impact| impact.is_undeclared()));
    let mut lines = Vec::new();
    if let Some(base) = plan.revisions.base.as_ref().filter(|_| !undeclared.is_empty()) {
        let is_coverable =
            undeclared.iter().flat_map(|item| &item.impact).any(|impact| impact.diff.is_coverable);
        let (jobs, head) = (count(undeclared.len(), "held job"), &plan.revisions.head.tree);
        lines.push(match plan.revisions.has_landed {
            true => format!("To measure {jobs} that no entry declared: {}", run(plan, &undeclared)),
            false => format!("To declare {jobs}: {}", declare(head, base, is_coverable)),
        });
    }
    if !others.is_empty() {
        let jobs = count(others.len(), "held job");
        lines.push(format!("To measure {jobs} with no result to reuse: {}", run(plan, &others)));
    }
    let behind: Vec<_> = items.iter().filter(|item| item.is_behind()).collect();
    if let Some(why) = &plan.over_budget {
        lines.push(why.clone());
    } else if !behind.is_empty() {
        let jobs = count(behind.len(), "job");
        lines.push(format!("To bring {jobs} up to date: {} --catch-up", run(plan, &behind)));
    }
    lines.extend(unpinned(plan, items));
    lines
}

/// Counts what can move under the reused results without making them stale.
fn unpinned(plan: &Plan, items: &[&Item]) -> Option<String> {
    let reused = items.iter().filter(|item| item.action == Action::Reuse);
    let all = reused.map(|item| super::unpinned(&plan.revisions.head, &item.job, &item.resolved));
    let all = Vec::from_iter(all.filter(|unpinned| !unpinned.is_empty()));
    let distinct = indexmap::IndexSet::<_>::from_iter(all.iter().flatten());
    (!all.is_empty()).then(|| {
        let (results, what) = (count(all.len(), "reused result"), ixbuild_core::text::some_of(&distinct, 2));
        format!("Unpinned, so a change would go unnoticed for {results}: {what}. `ixbuild why` lists them.")
    })
}

/// A key stands for its jobs only if they are all meant.
fn run(plan: &Plan, items: &[&&Item]) -> String {
    let mut by_key: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for item in items {
        by_key.entry(&item.job.key).or_default().push(item.job.id.as_str());
    }
    let mut names = Vec::new();
    for (key, ids) in by_key {
        let all = plan.revisions.head.config.key(key).map_or(&[][..], Key::jobs);
        let is_whole = ids.len() >= all.iter().filter(|job| job.is_selected(false)).count();
        names.extend(if is_whole { vec![key] } else { ids }.into_iter().map(shell_word));
    }
    let names = if names.len() > MOST_NAMES { "KEY|JOB...".to_owned() } else { names.join(" ") };
    format!("ixbuild run {names}")
}
