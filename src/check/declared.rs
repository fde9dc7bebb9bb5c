//! Whether a change's entries match what it does: undeclared changes, `append-only`, refreshes and waivers.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;

use super::{Finding, Keys};
use crate::config::changelog::Entry;
use crate::error::{Place, Problem, Result, Source};
use crate::inferencex;
use crate::job::{Job, JobKind};
use crate::manifest::Difference;
use crate::plan::Base;
use crate::plan::change::{Change, Effect, Status};
use crate::plan::ledger::Ledger;
use crate::plan::verdict::{Judge, Scrutiny};
use crate::rule::Rule;
use crate::snapshot::Snapshot;
use crate::text::{count, shell_word, some_of};

pub(super) fn findings<'a>(change: &Change<'a>, base: &'a Base<'a>) -> Result<Vec<Finding>> {
    let effects = change.all_effects()?;
    let mut findings = undeclared(change.after, base, &effects)?;
    let ledger = Ledger::new(&base.snapshot, &base.changelog, Some(&base.snapshot), change.results.clone());
    let judge = Judge::new(ledger, None, Scrutiny::Quick);
    for entry in &change.entries {
        let covered: Vec<_> = effects.iter().filter(|(job, _)| entry.covers(job, false)).collect();
        if entry.append_only {
            findings.extend(altered_points(change, entry, &covered));
        } else if entry.perf_neutral {
            let waived: Vec<_> =
                covered.iter().filter(|(_, effect)| effect.waived).map(|(job, _)| *job).collect();
            let problem = Problem::new(format!(
                "this entry carries over the results of {}",
                count(waived.len(), "job")
            ))
            .hint("remove `perf-neutral` if the edit could move a measurement");
            findings.push(about(Rule::Waiver, problem.at(entry.place.clone()), waived));
        } else if change.is_refresh(entry)? {
            let mut measured = 0;
            for (job, effect) in covered.iter().filter(|(_, effect)| effect.status == Status::Unchanged) {
                let verdict = effect.before.as_ref().map(|before| judge.verdict(job, before)).transpose()?;
                measured += usize::from(verdict.is_some_and(|verdict| verdict.is_ok()));
            }
            findings.push(about(
                Rule::Refresh,
                refresh(entry, covered.len(), measured),
                covered.iter().map(|(job, _)| *job),
            ));
        }
    }
    Ok(findings)
}

fn about<'a>(rule: Rule, problem: Problem, jobs: impl IntoIterator<Item = &'a Job>) -> Finding {
    Finding::new(rule, problem, jobs.into_iter().map(|job| job.key.clone()))
}

fn refresh(entry: &Entry, jobs: usize, measured: usize) -> Problem {
    let why =
        if entry.rerun { "it says `rerun`" } else { "it names jobs that this change leaves as they were" };
    let message = format!("this entry measures {} again, because {why}", count(jobs, "job"));
    let problem = match measured {
        0 => Problem::new(message)
            .hint("keep it if the cause lies outside git, and else drop the names whose jobs are unchanged"),
        _ => Problem::new(format!(
            "{message}; today's inputs have been measured already for {measured} of them"
        ))
        .hint("if it only records an earlier change, mark it `perf-neutral: true` to keep those results"),
    };
    problem.at(entry.place.clone())
}

/// A job with one cause of its change. A new job has none.
type Undeclared<'a> = (&'a Job, &'a Effect, Option<&'a Difference>);

/// One finding for each cause.
fn undeclared(head: &Snapshot, base: &Base, effects: &[(&Job, Effect)]) -> Result<Vec<Finding>> {
    let mut by_cause: IndexMap<Option<String>, Vec<Undeclared>> = IndexMap::new();
    for (job, effect) in effects.iter().filter(|(_, effect)| effect.is_undeclared()) {
        let causes = effect.causes();
        for difference in causes.iter().copied().map(Some).chain(causes.is_empty().then_some(None)) {
            by_cause.entry(difference.map(Difference::cause)).or_default().push((job, effect, difference));
        }
    }
    let gate = inferencex::gate_against_waivers(&head.tree)?;
    let finding = |jobs: Vec<Undeclared>| {
        let (first, _, difference) = jobs[0];
        let keys: Keys = jobs.iter().map(|(job, ..)| job.key.clone()).collect();
        let what = format!("{} of {}", count(jobs.len(), "job"), some_of(&keys, 3));
        let variety =
            jobs.iter().filter_map(|(.., own)| own.map(ToString::to_string)).collect::<BTreeSet<_>>().len();
        let message = match (difference, variety) {
            (None, _) => format!("no entry declares what is new: {what}"),
            (Some(difference), 1) => format!("{difference}, and no entry declares {what}"),
            (Some(difference), _) => {
                format!("{difference} (and {} like it), and no entry declares {what}", variety - 1)
            }
        };
        let mut hint = format!(
            "declare them: ixbuild changelog add -m 'What changed' --base {}",
            shell_word(&base.revision)
        );
        if jobs.iter().all(|(_, effect, _)| effect.is_waivable()) {
            hint += ". If no measurement can move, add --perf-neutral";
            hint.extend(
                gate.map(|gate| format!(", though {gate} rejects that field until ixbuild replaces it")),
            );
        }
        let place = difference.and_then(|difference| place_of(head, difference));
        let place = place.unwrap_or_else(|| head.key_of(first).place.clone());
        Finding::new(Rule::UndeclaredChange, Problem::new(message).at(place).hint(hint), keys)
    };
    Ok(by_cause.into_values().map(finding).collect())
}

/// The file that changed, at the function if one did.
fn place_of(head: &Snapshot, difference: &Difference) -> Option<Place> {
    let node = head.tree.node(difference.entry.path()?)?;
    let script = head.analyzer().script(node).ok();
    let is_it = |name: &str| name.split(['(', ' ', '`']).any(|word| *word == *difference.entry.name);
    let line = script.and_then(|script| {
        script.regions.iter().find(|region| is_it(&region.name)).map(|region| region.lines.0)
    });
    let text = line.and_then(|_| head.tree.read(&node.path).ok().flatten()).unwrap_or_default();
    Some(Source::new(&*node.path, String::from_utf8_lossy(&text)).at(line.unwrap_or(1), 0))
}

/// An `append-only` entry promises that every old point stays as it was.
fn altered_points(change: &Change, entry: &Entry, covered: &[&(&Job, Effect)]) -> Option<Finding> {
    let is_kept = |old: &Job| {
        // A multi-node row whose list has grown still has its old points.
        let row = inferencex::without_concurrency(&old.params);
        let same_row = covered
            .iter()
            .filter(|(job, _)| job.key == old.key && inferencex::without_concurrency(&job.params) == row);
        let now: HashSet<_> = same_row.flat_map(|(job, _)| inferencex::concurrencies(&job.params)).collect();
        old.is_multinode() && inferencex::concurrencies(&old.params).iter().all(|conc| now.contains(conc))
    };
    let identities: HashSet<_> = covered.iter().map(|(job, _)| job.identity()).collect();
    let others_declare = |job: &Job| {
        change
            .entries
            .iter()
            .any(|other| !other.append_only && !other.perf_neutral && other.covers(job, false))
    };
    let old = Change::covered(change.before, entry).into_iter().map(|job| change.before.job(job));
    let lost = old.filter(|job| {
        job.kind == JobKind::Throughput
            && !identities.contains(&job.identity())
            && !is_kept(job)
            && !others_declare(job)
    });
    let changed = covered
        .iter()
        .filter(|(_, effect)| effect.status == Status::Changed && !effect.accounted)
        .map(|(job, _)| *job);
    let altered: IndexMap<_, _> = changed.chain(lost).map(|job| (job.id.as_str(), job)).collect();
    let message = format!(
        "an `append-only` entry alters or drops {}: {}",
        count(altered.len(), "old point"),
        some_of(altered.keys(), 3)
    );
    let problem = Problem::new(message).at(entry.place.clone()).hint("restore them, or remove `append-only`");
    (!altered.is_empty()).then(|| about(Rule::Schema, problem, altered.into_values()))
}
