//! The one command that settles a change which no entry declares.

use crate::inferencex;
use crate::plan::{Action, Base, Item, Plan};
use crate::text::{count, shell_word};
use crate::tree::Tree;

/// The most keys that a suggested command names.
const MOST_KEYS: usize = 4;

/// How to declare a change or, where only files changed, to avoid paying for it.
pub fn declare(head: &Tree, base: &Base, is_coverable: bool) -> String {
    let command = format!("ixbuild changelog add -m 'What changed' --base {}", shell_word(&base.revision));
    let otherwise = match inferencex::gate_against_waivers(head) {
        _ if !is_coverable => "",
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
        held.partition(|item| item.effect.as_ref().is_some_and(|effect| effect.is_undeclared()));
    let mut lines = Vec::new();
    if let Some(base) = plan.span.base.as_ref().filter(|_| !undeclared.is_empty()) {
        let is_coverable = undeclared.iter().flat_map(|item| &item.effect).any(|effect| effect.is_coverable);
        lines.push(match plan.span.has_landed {
            true => format!(
                "To measure {} that no entry declared: {}",
                count(undeclared.len(), "held job"),
                run(&undeclared)
            ),
            false => format!(
                "To declare {}: {}",
                count(undeclared.len(), "held job"),
                declare(&plan.span.head.tree, base, is_coverable)
            ),
        });
    }
    if !others.is_empty() {
        lines.push(format!(
            "To measure {} that no entry has to declare: {}",
            count(others.len(), "held job"),
            run(&others)
        ));
    }
    let behind: Vec<_> = items.iter().filter(|item| item.is_behind()).collect();
    if !behind.is_empty() {
        lines.push(format!(
            "To bring {} up to date: {} --catch-up",
            count(behind.len(), "job"),
            run(&behind)
        ));
    }
    lines
}

fn run(items: &[&&Item]) -> String {
    let keys: indexmap::IndexSet<_> = items.iter().map(|item| shell_word(&item.job.key)).collect();
    let names = if keys.len() > MOST_KEYS { "KEY...".to_owned() } else { Vec::from_iter(keys).join(" ") };
    format!("ixbuild run {names}")
}
