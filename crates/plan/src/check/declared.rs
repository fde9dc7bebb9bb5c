//! Whether a change's entries match what it does: undeclared changes, `append-only` and refreshes.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_config::changelog::Entry;
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity, Source, Span};
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::manifest::{Difference, Section};
use ixbuild_core::text::{count, some_of};
use ixbuild_sweep::graph;
use ixbuild_sweep::preset::rows;

use super::{Finding, Keys};
use crate::explain::{self, Earlier, Edits, advice, effects};
use ixbuild_sweep::snapshot::Snapshot;
use ixbuild_validity::Base;
use ixbuild_validity::change::{Change, Impact};
use ixbuild_validity::diff::{ChangeKind, jobs_named_by};

pub(super) fn findings<'a>(change: &Change<'a>, base: &'a Base<'a>) -> Result<Vec<Finding>> {
    let impacts = change.impacts_on(|_| true)?;
    let mut findings = undeclared(change.diff.after, base, &impacts)?;
    findings.extend(super::covered::findings(change, base, &impacts)?);
    let (then, now) = (base.freshness(change.diff.results.clone()), &change.decisions);
    for (entry, &position) in change.entries.iter().zip(&change.unseen.entries) {
        let covered: Vec<_> = impacts.iter().filter(|(job, _)| entry.covers(job, false)).collect();
        let unchanged = || covered.iter().filter(|(_, impact)| impact.diff.status == ChangeKind::Unchanged);
        let jobs = covered.iter().map(|(job, _)| *job);
        if entry.append_only {
            findings.extend(altered_points(change, entry, &covered));
        } else if now.is_refresh(position)? {
            let mut measured = 0;
            for (job, impact) in unchanged() {
                let verdict =
                    impact.diff.before.as_ref().map(|before| then.best_result(job, before)).transpose()?;
                measured +=
                    usize::from(verdict.is_some_and(|verdict| verdict.is_ok_and(|valid| !valid.is_behind())));
            }
            findings.push(about(Rule::Refresh, refresh(entry, covered.len(), measured), jobs));
        } else if entry.is_ordinary() && entry.rerun.is_none() && now.is_refresh_by_own_commit(position)? {
            let diagnostic = Diagnostic::new("this entry is in another commit than its edits, and alone there it would be a refresh")
                .hint("before a rebase or fast-forward onto the base branch, add `rerun: false` to keep the results");
            findings.push(about(Rule::Refresh, diagnostic.at(entry.span.clone()), jobs));
        }
    }
    Ok(findings)
}

pub(super) fn about<'a>(rule: Rule, fault: Diagnostic, jobs: impl IntoIterator<Item = &'a Job>) -> Finding {
    Finding::new(rule, fault, jobs.into_iter().map(|job| job.key.clone()))
}

fn refresh(entry: &Entry, jobs: usize, measured: usize) -> Diagnostic {
    let why = match entry.rerun {
        Some(true) => "it says `rerun`",
        _ => "it names jobs that this change leaves as they were",
    };
    let message = format!("this entry measures {} again, because {why}", count(jobs, "job"));
    let diagnostic = match measured {
        0 => Diagnostic::new(message)
            .hint("keep it if the cause lies outside git, and else drop the names whose jobs are unchanged"),
        _ => Diagnostic::new(format!(
            "{message}; today's inputs have been measured already for {measured} of them"
        ))
        .hint("if it only records an earlier change, add `rerun: false` to keep those results"),
    };
    diagnostic.at(entry.span.clone())
}

/// A job with one cause of its change. A new job has none.
type Undeclared<'a> = (&'a Job, &'a Impact, Option<&'a Difference>);

/// One finding for each cause.
fn undeclared(head: &Snapshot, base: &Base, impacts: &[(&Job, Impact)]) -> Result<Vec<Finding>> {
    let defers_landed = base.snapshot.config.settings.defer_landed.0;
    let mut by_cause: IndexMap<(Option<String>, bool), Vec<Undeclared>> = IndexMap::new();
    for (job, impact) in impacts.iter().filter(|(_, impact)| impact.is_undeclared()) {
        let causes = impact.diff.causes();
        for difference in causes.iter().copied().map(Some).chain(causes.is_empty().then_some(None)) {
            let group = (difference.map(Difference::cause), defers_landed && impact.is_deferred_on_landing);
            by_cause.entry(group).or_default().push((job, impact, difference));
        }
    }
    let mut edits = Edits::new(&head.tree);
    let finding = |((_, will_be_behind), jobs): ((_, bool), Vec<Undeclared>)| {
        let (first, impact, difference) = jobs[0];
        let keys: Keys = jobs.iter().map(|(job, ..)| job.key.clone()).collect();
        let what = explain::jobs::describe(
            &Vec::from_iter(jobs.iter().map(|(job, ..)| *job)),
            impacts.iter().map(|(job, _)| *job),
        );
        let causes = jobs.iter().filter_map(|(.., cause)| cause.map(ToString::to_string));
        let variety = HashSet::<_>::from_iter(causes).len();
        let like = if variety > 1 { format!(" (and {} like it)", variety - 1) } else { String::new() };
        let mut message = match difference {
            None => format!("no entry declares what is new: {what}"),
            Some(difference) => format!("{difference}{like}, and no entry declares {what}"),
        };
        let detail =
            difference.map(|cause| detail([&base.snapshot, head], &mut edits, (first, impact), cause));
        let Detail { phrase, diff, place } = detail.transpose()?.unwrap_or_default();
        message.extend(phrase.map(|phrase| format!("; {phrase}")));
        let is_coverable = jobs.iter().all(|(_, impact, _)| impact.diff.is_coverable);
        let command = advice::declare(&head.tree, base, is_coverable && !will_be_behind);
        let hint = match will_be_behind {
            true => format!("their results will be behind once it lands. To measure them now: {command}"),
            false => format!("declare them: {command}"),
        };
        let span = place.unwrap_or_else(|| head.key_of(first).span.clone());
        let finding =
            Finding::new(Rule::UndeclaredChange, Diagnostic::new(message).at(span).hint(hint), keys);
        let finding = Finding { edits: Vec::from_iter(diff), ..finding };
        Ok(if defers_landed { Finding { severity: Severity::Warning, ..finding } } else { finding })
    };
    by_cause.into_iter().map(finding).collect()
}

/// What a reader needs in order to see one cause of a job's change.
#[derive(Default)]
struct Detail {
    phrase: Option<String>,
    /// The source's own diff, where no short phrase says it all.
    diff: Option<String>,
    place: Option<Span>,
}

fn detail(
    [base, head]: [&Snapshot; 2],
    edits: &mut Edits,
    (job, impact): (&Job, &Impact),
    cause: &Difference,
) -> Result<Detail> {
    let Some((old, new)) = impact.diff.before.as_deref().zip(head.counterpart(job)) else {
        return Ok(Detail::default());
    };
    let (earlier, sides) = (Earlier::Tree(&base.tree), [old, &**head.resolved(new)]);
    let is_workflow = |file: &&Arc<str>| head.workflows().any(|workflow| workflow == ***file);
    let is_setup = matches!(cause.entry.section, Section::Env | Section::Setting);
    let workflow = impact.diff.files.iter().find(is_workflow).filter(|_| is_setup).map(|file| &**file);
    let Some(path) = cause.entry.path().or(workflow) else { return Ok(Detail::default()) };
    let lines = edits.reached(earlier, path, sides);
    let mut phrase = None;
    if cause.is_of_effects() || workflow.is_some() {
        phrase = effects::phrase(&effects::changes(base, head, job).unwrap_or_default());
    }
    let mut diff = edits.show(earlier, path, sides).filter(|_| phrase.is_none());
    // A line that was added, removed or rewritten fits in the message.
    if lines.len() == 1
        && diff.as_ref().is_some_and(|diff| diff.lines().count() <= 3 && !diff.contains(['\\', '…']))
        && let Some(edit) =
            edits.first(earlier, cause, sides[1]).filter(|edit| edit.was.len().max(edit.now.len()) <= 90)
        && diff
            .as_ref()
            .is_some_and(|diff| diff.lines().count() == 2 || !edit.was.is_empty() && !edit.now.is_empty())
    {
        (phrase, diff) = (Some(edit.to_string()), None);
    }
    if cause.was.is_none() && phrase.is_none() {
        let route = graph::routes(head, job)?.remove(path).filter(|route| !route.is_empty());
        phrase = route.map(|route| format!("{} reaches it via {route}", job.id));
    }
    Ok(Detail { phrase, diff, place: place_of(head, path, cause, lines.first().map(|&line| line as u32)) })
}

/// The file that changed, at the edited line if that is known, and else at the function if one changed.
fn place_of(head: &Snapshot, path: &str, difference: &Difference, line: Option<u32>) -> Option<Span> {
    let node = head.tree.node(path)?;
    let script = head.analyzer.script(node).ok();
    let is_it = |name: &str| name.split(['(', ' ', '`']).any(|word| *word == *difference.entry.name);
    let line = line.or_else(|| Some(script?.regions.iter().find(|region| is_it(&region.name))?.lines.0));
    let text = line.and_then(|_| head.tree.read(&node.path).ok().flatten()).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    // A deletion at the end has no line after it.
    let line = line.unwrap_or(1).min(text.lines().count() as u32).max(1);
    Some(Source::new(&*node.path, text).at(line, 0))
}

/// An `append-only` entry promises that every old point stays as it was.
fn altered_points(change: &Change, entry: &Entry, covered: &[&(&Job, Impact)]) -> Option<Finding> {
    let is_kept = |old: &Job| rows::has_points_of(covered.iter().map(|(job, _)| *job), old);
    let identities: HashSet<_> = covered.iter().map(|(job, _)| job.identity()).collect();
    let others_declare =
        |job: &Job| change.entries.iter().any(|other| other.is_ordinary() && other.covers(job, false));
    let old = jobs_named_by(change.diff.before, entry).into_iter().map(|job| change.diff.before.job(job));
    let lost = old.filter(|job| {
        job.kind == JobKind::Throughput
            && !identities.contains(&job.identity())
            && !is_kept(job)
            && !others_declare(job)
    });
    let changed = covered
        .iter()
        .filter(|(_, impact)| impact.diff.status == ChangeKind::Changed && impact.is_undeclared())
        .map(|(job, _)| *job);
    let altered: IndexMap<_, _> = changed.chain(lost).map(|job| (job.id.as_str(), job)).collect();
    let message = format!(
        "an `append-only` entry alters or drops {}: {}",
        count(altered.len(), "old point"),
        some_of(altered.keys(), 3)
    );
    let diagnostic =
        Diagnostic::new(message).at(entry.span.clone()).hint("restore them, or remove `append-only`");
    (!altered.is_empty()).then(|| about(Rule::Schema, diagnostic, altered.into_values()))
}
