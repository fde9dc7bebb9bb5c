//! `ixbuild plan`.

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use console::style;
use indexmap::IndexMap;
use serde::Serialize;

use super::output::{self, cell, heading, hours, number};
use super::{Done, Pick, Session};
use crate::explain;
use crate::job::{JobId, JobKind, Params, Scenario};
use crate::manifest::Fingerprint;
use crate::plan::change::Status;
use crate::plan::verdict::Stale;
use crate::plan::{self, Action, Item};
use crate::rule::Severity;
use crate::text::{clip, count, some_of};

/// Show which jobs would run, which are reused, and why
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild plan
  ixbuild plan 'dsr1-*-h200-*' --each
  ixbuild plan --base origin/main --format markdown")]
pub struct Plan {
    #[command(flatten)]
    pick: Pick,
    /// List each job, not each key
    #[arg(long)]
    each: bool,
    /// `github` appends job matrices to $GITHUB_OUTPUT, and a summary to $GITHUB_STEP_SUMMARY
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Markdown,
    Github,
}

impl Plan {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let (span, store, selection) = self.pick.open(session)?;
        // What CI books is never decided from memory.
        let selection = plan::Selection { may_recall: !matches!(self.format, Format::Github), ..selection };
        let plan = Box::leak(Box::new(plan::Plan::new(span, &store, &selection)?));
        warn_of_faults(plan);
        let gaps = plan.gaps()?;
        let gaps: Vec<Gap> = gaps
            .iter()
            .map(|(curve, jobs)| Gap { curve, jobs: jobs.iter().map(|job| &job.id).collect() })
            .collect();
        match self.format {
            Format::Table => table(out, plan, &gaps, self.each)?,
            Format::Json => json(out, plan, &gaps)?,
            Format::Markdown => markdown(out, plan, &gaps)?,
            Format::Github => {
                let mut summary = Vec::new();
                markdown(&mut summary, plan, &gaps)?;
                super::github::write(session, plan, &String::from_utf8_lossy(&summary))?;
                table(out, plan, &gaps, self.each)?;
            }
        }
        Ok(0)
    }
}

/// Shows, once each, what blocks jobs or casts doubt on the plan.
pub fn warn_of_faults(plan: &plan::Plan) {
    let mut shown = BTreeSet::new();
    let blockers = plan.items.iter().flat_map(|item| &item.resolved.blockers);
    for fault in plan.faults.iter().chain(&plan.span.head.config.runners.faults).chain(blockers) {
        if shown.insert(fault.problem.to_string()) {
            super::warn(Severity::Error, &fault.problem);
        }
    }
    for item in &plan.items {
        if let Err(Stale::Damaged(what)) = &item.verdict {
            output::say(format_args!(
                "warning: the stored result of {} is damaged: {}",
                item.job.id,
                cell(what)
            ));
        }
    }
}

#[derive(Serialize)]
pub struct Gap<'a> {
    curve: &'a str,
    jobs: Vec<&'a JobId>,
}

impl Gap<'_> {
    fn describe(&self) -> String {
        let keys: indexmap::IndexSet<_> =
            self.jobs.iter().map(|job| crate::tree::path::parent(job.as_str())).collect();
        format!("{} would still lack {}, of {}", self.curve, count(self.jobs.len(), "job"), some_of(keys, 3))
    }
}

/// The jobs with one action and reason, by key.
type Groups<'p, 'a> = IndexMap<(Action, String), IndexMap<&'p str, Vec<&'p Item<'a>>>>;

fn groups<'p, 'a>(plan: &'p plan::Plan<'a>) -> Groups<'p, 'a> {
    let mut groups = Groups::new();
    for item in &plan.items {
        let mut reasons = plan.reasons(item);
        let held =
            reasons.pop_if(|_| item.action == Action::Hold).map(|why| format!("; {why}")).unwrap_or_default();
        let more = if reasons.len() > 1 && matches!(item.action, Action::Run | Action::Hold) {
            format!(", and {} more", reasons.len() - 1)
        } else {
            String::new()
        };
        let reason = format!("{}{more}{held}", clip(reasons.first().map_or("", String::as_str), 200));
        groups.entry((item.action, reason)).or_default().entry(&*item.job.key).or_default().push(item);
    }
    // What needs attention comes last, where the eye lands.
    groups.sort_by_key(|(action, _), _| {
        [Action::Reuse, Action::Run, Action::Hold, Action::Blocked].iter().position(|each| each == action)
    });
    groups
}

fn of_kind(items: &[&Item], kind: JobKind) -> usize {
    items.iter().filter(|item| item.job.kind == kind).count()
}

fn gpu_hours(items: &[&Item]) -> String {
    let known = items.iter().filter_map(|item| item.gpu_hours()).fold(0.0, |sum, hours| sum + hours);
    if known > 0.0 { hours(known) } else { String::new() }
}

pub fn title(plan: &plan::Plan) -> Option<String> {
    let base = plan.span.base.as_ref()?;
    let commit = base.snapshot.tree.commit()?.short();
    let head = plan.span.head.tree.commit().map_or("the work tree".to_owned(), |commit| commit.short());
    let named =
        if base.revision.starts_with(&commit) { String::new() } else { format!(" ({})", base.revision) };
    Some(format!(
        "From {commit}{named} to {head}, with {}",
        count(base.new_entries.len(), "new changelog entry")
    ))
}

/// The totals, a sentence a line.
pub fn totals(plan: &plan::Plan) -> Vec<String> {
    if plan.items.is_empty() {
        return vec![
            if plan.span.base.is_some() {
                "No job is declared, new or changed."
            } else {
                "There are no jobs."
            }
            .to_owned(),
        ];
    }
    let keys: BTreeSet<_> = plan.items.iter().map(|item| &item.job.key).collect();
    let all: Vec<_> = plan.items.iter().collect();
    let listed = |parts: Vec<(usize, String)>| {
        parts
            .into_iter()
            .filter(|(size, _)| *size > 0)
            .map(|(size, what)| format!("{} {what}", number(size)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let actions = [
        (Action::Run, "to run"),
        (Action::Reuse, "reused"),
        (Action::Hold, "held"),
        (Action::Blocked, "blocked"),
    ];
    let mut lines = vec![format!(
        "{} in {}: {}.",
        count(all.len(), "job"),
        count(keys.len(), "key"),
        listed(actions.map(|(action, word)| (plan.count(action), word.to_owned())).into())
    )];
    for (kind, name) in [(JobKind::Throughput, "throughput job"), (JobKind::Eval, "eval")]
        .into_iter()
        .filter(|&(kind, _)| of_kind(&all, kind) > 0)
    {
        let with = |status| {
            all.iter()
                .filter(|item| {
                    item.job.kind == kind
                        && item.effect.as_ref().is_some_and(|effect| effect.status == status)
                })
                .count()
        };
        let changes = listed(
            [Status::New, Status::Changed, Status::Unchanged]
                .map(|status| (with(status), status.to_string()))
                .into(),
        );
        if !changes.is_empty() || of_kind(&all, JobKind::Eval) > 0 {
            lines.push(format!(
                "{}{}{changes}.",
                count(of_kind(&all, kind), name),
                if changes.is_empty() { "" } else { ": " }
            ));
        }
    }
    let ((spend, unknown), (saved, _)) = (plan.gpu_hours(Action::Run), plan.gpu_hours(Action::Reuse));
    if spend + saved > 0.0 {
        let rest = if unknown > 0 {
            format!(" (and {} with no past duration)", count(unknown, "job"))
        } else {
            String::new()
        };
        lines.push(format!("GPU-hours: {} to spend{rest}, {} saved.", hours(spend), hours(saved)));
    }
    lines
}

fn table(out: &mut dyn Write, plan: &plan::Plan, gaps: &[Gap], each: bool) -> io::Result<()> {
    title(plan).iter().try_for_each(|title| writeln!(out, "{}\n", cell(title)))?;
    let has_evals = plan.items.iter().any(|item| item.job.kind == JobKind::Eval);
    let has_hours = plan.items.iter().any(|item| item.gpu_hours().is_some_and(|hours| hours > 0.0));
    let name_of = |item: &Item| if each { item.job.id.to_string() } else { cell(&item.job.key) };
    let width = plan
        .items
        .iter()
        .map(|item| if each { item.job.id.as_str().len() } else { item.job.key.len() })
        .max()
        .unwrap_or(0);
    let shown = |row: Vec<String>| {
        row.into_iter()
            .zip([true, !each, has_evals && !each, has_hours, true])
            .filter(|(_, shown)| *shown)
            .map(|(cell, _)| cell)
            .collect()
    };
    for ((action, reason), keys) in groups(plan) {
        let word = style(action).bold();
        let word = match action {
            Action::Run => word.cyan(),
            Action::Reuse => word.green(),
            Action::Hold => word.yellow(),
            Action::Blocked => word.red(),
        };
        writeln!(out, "{word}: {}", cell(reason))?;
        let row = |items: &[&Item]| {
            let counts = [JobKind::Throughput, JobKind::Eval].map(|kind| number(of_kind(items, kind)));
            vec![
                format!("  {:width$}", name_of(items[0])),
                format!("{:>4}", counts[0]),
                format!("{:>5}", counts[1]),
                format!("{:>9}", gpu_hours(items)),
                cell(items[0].job.runner()),
            ]
        };
        let rows = keys.values().flat_map(|items| items.chunks(if each { 1 } else { items.len() })).map(row);
        output::table(
            out,
            [heading([if each { "  job" } else { "  key" }, "jobs", "evals", "GPU-hours", "runner"])]
                .into_iter()
                .chain(rows)
                .map(shown),
        )?;
        writeln!(out)?;
    }
    gaps.iter().try_for_each(|gap| writeln!(out, "The curve {}.", cell(gap.describe())))?;
    writeln!(out, "{}{}", if gaps.is_empty() { "" } else { "\n" }, totals(plan).join(" "))?;
    if plan.count(Action::Hold) > 0 {
        writeln!(out, "Declare held jobs with `ixbuild changelog add`, or run them with --undeclared.")?;
    }
    Ok(())
}

pub fn markdown(out: &mut dyn Write, plan: &plan::Plan, gaps: &[Gap]) -> io::Result<()> {
    writeln!(out, "## Plan\n")?;
    title(plan).iter().try_for_each(|title| writeln!(out, "{}.\n", output::markdown(title)))?;
    writeln!(out, "{}\n", totals(plan).join(" "))?;
    let mut groups = groups(plan);
    groups.reverse();
    let row = |action: Action, reason: &str, key: &str, items: &[&Item]| {
        vec![
            key.to_owned(),
            action.to_string(),
            number(of_kind(items, JobKind::Throughput)),
            number(of_kind(items, JobKind::Eval)),
            gpu_hours(items),
            reason.to_owned(),
        ]
    };
    let rows = groups.iter().flat_map(|((action, reason), keys)| {
        keys.iter().map(|(key, items)| row(*action, reason, key, items))
    });
    if !groups.is_empty() {
        output::markdown_table(out, &["Key", "Action", "Jobs", "Evals", "GPU-hours", "Why"], rows)?;
    }
    plan.faults
        .iter()
        .try_for_each(|fault| writeln!(out, "- **Error:** {}", output::markdown(&fault.problem)))?;
    gaps.iter().try_for_each(|gap| writeln!(out, "- The curve {}.", output::markdown(gap.describe())))
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct JobRow<'a> {
    id: &'a JobId,
    key: &'a str,
    kind: JobKind,
    scenario: Scenario,
    runner: &'a str,
    curve: String,
    params: &'a Params,
    fingerprint: Fingerprint,
    inputs: BTreeSet<&'a str>,
    unpinned: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared: Option<bool>,
    waived: bool,
    action: Action,
    reasons: Vec<String>,
    gpus: i64,
    seconds: Option<f64>,
}

fn json(out: &mut dyn Write, plan: &plan::Plan, gaps: &[Gap]) -> io::Result<()> {
    let head = &plan.span.head;
    write!(out, "{{\"jobs\":[")?;
    for (index, item) in plan.items.iter().enumerate() {
        let (job, effect) = (&*item.job, item.effect.as_ref());
        let row = JobRow {
            id: &job.id,
            key: &job.key,
            kind: job.kind,
            scenario: job.scenario,
            runner: job.runner(),
            curve: head.curve(job),
            params: &job.params,
            fingerprint: item.resolved.fingerprint,
            inputs: item.resolved.reach.inputs(),
            unpinned: explain::unpinned(head, job, &item.resolved),
            change: effect.map(|effect| effect.status),
            declared: effect.map(|effect| effect.declared),
            waived: effect.is_some_and(|effect| effect.waived)
                || item.verdict.as_ref().is_ok_and(|valid| !valid.waivers.is_empty()),
            action: item.action,
            reasons: plan.reasons(item),
            gpus: item.gpus(),
            seconds: item.seconds,
        };
        write!(out, "{}\n{}", if index == 0 { "" } else { "," }, serde_json::to_string(&row)?)?;
    }
    let commit = |tree: &crate::tree::Tree| tree.commit().map(|commit| commit.to_string());
    let (spend, unknown) = plan.gpu_hours(Action::Run);
    let rest = serde_json::json!({
        "base": plan.span.base.as_ref().and_then(|base| commit(&base.snapshot.tree)),
        "head": commit(&head.tree),
        "gpu-hours": { "spend": (unknown == 0).then_some(spend), "known-spend": spend, "saved": plan.gpu_hours(Action::Reuse).0 },
        "curve-gaps": gaps,
        "errors": plan.faults.iter().map(|fault| fault.problem.to_string()).collect::<Vec<_>>(),
    });
    writeln!(out, "\n],{}", &rest.to_string()[1..])
}
