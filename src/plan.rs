//! `ixbuild plan`.

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::{ArgGroup, Args, ValueEnum};
use console::style;
use indexmap::IndexMap;
use ixbuild_config::changelog::Cover;
use ixbuild_core::diagnostic::Severity;
use ixbuild_core::job::{JobId, JobKind, Params, Scenario};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_core::text::{clip, count, some_of};
use ixbuild_plan as plan;
use ixbuild_plan::cost::{Basis, Total};
use ixbuild_plan::explain;
use ixbuild_plan::explain::{Explainer, advice};
use ixbuild_plan::{Action, Item};
use ixbuild_results::backlog::{self, Backlog};
use ixbuild_validity::diff::ChangeKind;
use ixbuild_validity::freshness::Valid;
use ixbuild_validity::judge::Decision;
use ixbuild_validity::lags::Lag;
use ixbuild_validity::stale::Stale;
use serde::Serialize;

use crate::output::{self, cell, heading, hours, number};
use crate::{Done, Limits, Pick, Session};

/// Show which jobs would run, which are reused, and why
#[derive(Args)]
#[command(group(ArgGroup::new("settling").args(["catch_up", "spot_check"])))]
#[command(mut_arg("max_gpu_hours", |arg| arg.requires("settling").help("Catch up or check as far as this many GPU-hours go")))]
#[command(mut_arg("max_jobs", |arg| arg.requires("settling")))]
#[command(mut_arg("timeout", |arg| arg.help("Budget this long for a job that has never run here")))]
#[command(after_help = "Examples:
  ixbuild plan
  ixbuild plan 'dsr1-*-h200-*' --each
  ixbuild plan --behind
  ixbuild plan --base origin/main --format markdown")]
pub struct Plan {
    #[command(flatten)]
    pick: Pick,
    #[command(flatten)]
    limits: Limits,
    /// List each job, not each key
    #[arg(long)]
    each: bool,
    /// Choose a few cheap jobs for each commit that results are behind by or, with --base, for the undeclared edits
    #[arg(long, conflicts_with_all = ["catch_up", "undeclared", "trim_conc"])]
    spot_check: bool,
    /// List the commits that results are behind by, each with its edit, its jobs and their cost
    #[arg(long, conflicts_with_all = ["settling", "each"])]
    behind: bool,
    /// `github` appends job matrices to $GITHUB_OUTPUT, and a summary to $GITHUB_STEP_SUMMARY
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// With `--format github`, put the cheapest job in a shard like the others
    #[arg(long)]
    no_canary: bool,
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
        let (revisions, store, selection) = self.pick.open(session)?;
        let catch_up = selection.catch_up.map(|_| self.limits.budget());
        let selection = plan::Selection { catch_up, ..selection };
        let plan = Box::leak(Box::new(match self.spot_check {
            true => backlog::spot_check(revisions, &store, &selection, &self.limits.budget())?.0,
            false => backlog::plan(revisions, &store, &selection)?,
        }));
        warn_of_faults(plan);
        if self.behind {
            let backlog = Backlog::of(plan, &[])?;
            return match self.format {
                Format::Table => crate::backlog::table(out, &backlog),
                Format::Json => crate::backlog::json(out, &backlog),
                Format::Markdown | Format::Github => crate::backlog::markdown(out, &backlog),
            };
        }
        // Someone who settles what is behind asks what will run.
        let shown =
            Shown { each: self.each || self.spot_check, reused: !self.pick.catch_up && !self.spot_check };
        let gaps = plan.gaps()?;
        let gaps: Vec<Gap> = gaps
            .iter()
            .map(|(curve, jobs)| Gap { curve, jobs: jobs.iter().map(|job| &job.id).collect() })
            .collect();
        match self.format {
            Format::Table => table(out, plan, &gaps, shown)?,
            Format::Json => _ = json(out, plan, &gaps)?,
            Format::Markdown => markdown(out, plan, &gaps, shown)?,
            Format::Github => {
                let mut summary = Vec::new();
                markdown(&mut summary, plan, &gaps, shown)?;
                crate::github::write(session, plan, &String::from_utf8_lossy(&summary), !self.no_canary)?;
                table(out, plan, &gaps, shown)?;
            }
        }
        Ok(0)
    }
}

/// Which jobs a table lists.
#[derive(Clone, Copy)]
struct Shown {
    /// Each job, and not each key.
    each: bool,
    reused: bool,
}

/// Shows, once each, what blocks jobs or casts doubt on the plan.
pub fn warn_of_faults(plan: &plan::Plan) {
    let mut shown = BTreeSet::new();
    let blockers = plan.items.iter().flat_map(|item| &item.resolved.blockers);
    for fault in plan.faults.iter().chain(&plan.revisions.head.config.runners.faults).chain(blockers) {
        if shown.insert(fault.to_string()) {
            crate::warn(Severity::Error, fault);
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
            self.jobs.iter().map(|job| ixbuild_core::tree::path::parent(job.as_str())).collect();
        format!("{} would still lack {}, of {}", self.curve, count(self.jobs.len(), "job"), some_of(keys, 3))
    }
}

/// What the jobs of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Heading {
    action: Action,
    is_behind: bool,
    reason: String,
    /// The line behind that reason.
    edit: Option<String>,
    steps: Option<&'static str>,
}

/// The jobs with one action and reason, by key.
type Groups<'p, 'a> = IndexMap<Heading, IndexMap<&'p str, Vec<&'p Item>>>;

fn groups<'p, 'a>(plan: &'p plan::Plan<'a>, shown: Shown) -> Groups<'p, 'a> {
    let (mut groups, mut explainer) = (Groups::new(), Explainer::new(plan));
    for item in plan.items.iter().filter(|item| shown.reused || item.action != Action::Reuse) {
        let (mut reasons, is_due) = (plan.reasons(item), matches!(item.action, Action::Run | Action::Hold));
        let held =
            reasons.pop_if(|_| item.action == Action::Hold).map(|why| format!("; {why}")).unwrap_or_default();
        let carried = item.verdict.iter().flat_map(|valid| &valid.carried);
        let deferrals =
            carried.filter(|decision| matches!(decision, Decision::Entry(Cover::Deferral, _))).count();
        let more = match if is_due { reasons.len() } else { deferrals } {
            0 | 1 => String::new(),
            all => format!(", and {} more", all - 1),
        };
        let first = reasons.first().map_or("", String::as_str);
        let edit = is_due
            .then(|| explainer.first_edit(item))
            .flatten()
            .filter(|(cause, _)| cause.to_string() == first);
        let heading = Heading {
            action: item.action,
            is_behind: item.is_behind(),
            reason: format!("{}{more}{held}", clip(first, 200)).trim_start_matches("; ").to_owned(),
            edit: edit.map(|(_, edit)| edit.to_string()),
            steps: plan.steps_note(item),
        };
        groups.entry(heading).or_default().entry(&*item.job.key).or_default().push(item);
    }
    // What needs attention comes last, where the eye lands.
    groups.sort_by_key(|heading, _| (heading.action.urgency(), heading.is_behind));
    groups
}

fn of_kind(items: &[&Item], kind: JobKind) -> usize {
    items.iter().filter(|item| item.job.kind == kind).count()
}

/// A table's cell for the GPU-hours of some jobs.
fn gpu_hours(items: &[&Item]) -> String {
    let total = Total::of(items.iter().copied());
    match (total.basis, total.unknown) {
        (_, 0) if total.hours == 0.0 => String::new(),
        _ if total.hours == 0.0 => "unknown".to_owned(),
        (Basis::Measured, 0) => hours(total.hours),
        (Basis::Estimate, 0) => format!("~{}", hours(total.hours)),
        _ => format!(">{}", hours(total.hours)),
    }
}

/// The same in words.
pub fn in_words(total: Total) -> String {
    let bound = match (total.basis, total.unknown) {
        (_, 1..) if total.hours == 0.0 => return "an unknown number".to_owned(),
        (Basis::Measured, 0) => "",
        (Basis::Estimate, 0) => "about ",
        _ => "at least ",
    };
    format!("{bound}{}", hours(total.hours))
}

pub fn title(plan: &plan::Plan) -> Option<String> {
    let base = plan.revisions.base.as_ref()?;
    let commit = base.snapshot.tree.commit()?.short();
    let head = plan.revisions.head.tree.commit().map_or("the work tree".to_owned(), |commit| commit.short());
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
            if plan.revisions.base.is_some() {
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
        (
            Action::Reuse,
            &*if plan.behind() > 0 {
                format!("reused ({} behind)", number(plan.behind()))
            } else {
                "reused".to_owned()
            },
        ),
        (Action::Hold, "held"),
        (Action::Blocked, "blocked"),
    ];
    let mut lines = vec![format!(
        "{} in {}: {}.",
        count(all.len(), "job"),
        count(keys.len(), "key"),
        listed(actions.map(|(action, word)| (plan.count(action), word.to_owned())).into())
    )];
    let steps = plan.other_steps().into_iter().zip(["Builds to run", "Jobs to process only"]);
    lines
        .extend(steps.filter(|(size, _)| *size > 0).map(|(size, what)| format!("{what}: {}.", number(size))));
    let has_evals = of_kind(&all, JobKind::Eval) > 0;
    for (kind, name) in [(JobKind::Throughput, "throughput job"), (JobKind::Eval, "eval")]
        .into_iter()
        .filter(|&(kind, _)| of_kind(&all, kind) > 0)
    {
        let with = |status| {
            all.iter()
                .filter(|item| {
                    item.job.kind == kind
                        && item.impact.as_ref().is_some_and(|impact| impact.diff.status == status)
                })
                .count()
        };
        let changes = listed(
            [ChangeKind::New, ChangeKind::Changed, ChangeKind::Unchanged]
                .map(|status| (with(status), status.to_string()))
                .into(),
        );
        match (has_evals, changes.is_empty()) {
            (false, true) => {}
            (false, false) => lines.push(format!("Since the base: {changes}.")),
            (true, true) => lines.push(format!("{}.", count(of_kind(&all, kind), name))),
            (true, false) => lines.push(format!("{}: {changes}.", count(of_kind(&all, kind), name))),
        }
    }
    let (spend, saved) = (plan.total(Action::Run), plan.total(Action::Reuse));
    if spend.hours + saved.hours > 0.0 || spend.unknown > 0 {
        let rest = (spend.unknown > 0 && spend.hours > 0.0)
            .then(|| format!(" (unknown for {})", count(spend.unknown, "job")));
        let saved = (saved.hours > 0.0).then(|| format!(", {} saved", in_words(saved)));
        lines.push(format!(
            "GPU-hours: {} to spend{}{}.",
            in_words(spend),
            rest.unwrap_or_default(),
            saved.unwrap_or_default()
        ));
    }
    lines
}

/// The points that the planned keys skip, a line for each reason.
fn skipped(plan: &plan::Plan) -> impl Iterator<Item = String> {
    let mut by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for point in &plan.skipped {
        by_reason.entry(&point.reason).or_default().push(point.job.id.as_str());
    }
    by_reason.into_iter().map(|(reason, jobs)| format!("Skipped: {} ({reason}).", some_of(jobs, 3)))
}

/// Whether a table needs a column for evals, and one for GPU-hours.
fn columns(plan: &plan::Plan) -> (bool, bool) {
    (
        plan.items.iter().any(|item| item.job.kind == JobKind::Eval),
        plan.items.iter().any(|item| item.gpus() > 0),
    )
}

fn only<T, const N: usize>(cells: impl IntoIterator<Item = T>, shown: [bool; N]) -> Vec<T> {
    cells.into_iter().zip(shown).filter(|(_, shown)| *shown).map(|(cell, _)| cell).collect()
}

fn table(
    out: &mut dyn Write,
    plan: &plan::Plan,
    gaps: &[Gap],
    listed @ Shown { each, .. }: Shown,
) -> io::Result<()> {
    title(plan).iter().try_for_each(|title| writeln!(out, "{}\n", cell(title)))?;
    let (has_evals, has_hours) = columns(plan);
    let name_of = |item: &Item| if each { item.job.id.to_string() } else { cell(&item.job.key) };
    let width = plan
        .items
        .iter()
        .map(|item| if each { item.job.id.as_str().len() } else { item.job.key.len() })
        .max()
        .unwrap_or(0);
    let shown = |row| only(row, [true, !each, has_evals && !each, has_hours, true]);
    for (Heading { action, is_behind, reason, edit, steps }, keys) in groups(plan, listed) {
        let word = style(action).bold();
        let word = match action {
            Action::Run => word.cyan(),
            Action::Reuse if is_behind => word.magenta(),
            Action::Reuse => word.green(),
            Action::Hold => word.yellow(),
            Action::Blocked => word.red(),
        };
        writeln!(out, "{word}: {}", cell(reason))?;
        edit.iter().try_for_each(|edit| writeln!(out, "  {}", cell(edit)))?;
        steps.iter().try_for_each(|note| writeln!(out, "  {note}."))?;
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
    skipped(plan).try_for_each(|line| writeln!(out, "{}\n", cell(line)))?;
    gaps.iter().try_for_each(|gap| writeln!(out, "The curve {}.", cell(gap.describe())))?;
    writeln!(out, "{}{}", if gaps.is_empty() { "" } else { "\n" }, totals(plan).join(" "))?;
    advice::next_steps(plan, &Vec::from_iter(&plan.items))
        .iter()
        .try_for_each(|step| writeln!(out, "{}", cell(step)))
}

fn markdown(out: &mut dyn Write, plan: &plan::Plan, gaps: &[Gap], listed: Shown) -> io::Result<()> {
    writeln!(out, "## Plan\n")?;
    title(plan).iter().try_for_each(|title| writeln!(out, "{}.\n", output::markdown(title)))?;
    writeln!(out, "{}\n", totals(plan).join(" "))?;
    let mut groups = groups(plan, listed);
    groups.reverse();
    let (has_evals, has_hours) = columns(plan);
    let shown = [true, true, true, has_evals, has_hours, true];
    let row = |heading: &Heading, key: &str, items: &[&Item]| {
        let why = [&heading.reason].into_iter().chain(&heading.edit).cloned().collect::<Vec<_>>().join("; ");
        let why = heading.steps.iter().fold(why, |why, note| format!("{why}. {note}"));
        let [jobs, evals] = [JobKind::Throughput, JobKind::Eval].map(|kind| number(of_kind(items, kind)));
        only([key.to_owned(), heading.action.to_string(), jobs, evals, gpu_hours(items), why], shown)
    };
    let rows =
        groups.iter().flat_map(|(heading, keys)| keys.iter().map(|(key, items)| row(heading, key, items)));
    if !groups.is_empty() {
        output::markdown_table(
            out,
            &only(["Key", "Action", "Jobs", "Evals", "GPU-hours", "Why"], shown),
            rows,
        )?;
    }
    for step in advice::next_steps(plan, &Vec::from_iter(&plan.items)) {
        writeln!(out, "- {}", output::markdown(step))?;
    }
    skipped(plan).try_for_each(|line| writeln!(out, "- {}", output::markdown(line)))?;
    plan.faults.iter().try_for_each(|fault| writeln!(out, "- **Error:** {}", output::markdown(fault)))?;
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
    change: Option<ChangeKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared: Option<bool>,
    waived: bool,
    behind: bool,
    /// The commits, oldest first.
    behind_by: Vec<String>,
    action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    build: Option<Action>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    awaits_build: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<Action>,
    samples: usize,
    repeat: usize,
    reasons: Vec<String>,
    gpus: i64,
    seconds: Option<f64>,
    cost: Basis,
    gpu_hours: Option<f64>,
}

fn json(out: &mut dyn Write, plan: &plan::Plan, gaps: &[Gap]) -> Done {
    let head = &plan.revisions.head;
    let mut lags =
        plan.freshness.lags(&Vec::from_iter(plan.items.iter().filter_map(Item::behind)))?.into_iter();
    let commit_of = |lag: Lag| lag.commit.map_or("uncommitted".to_owned(), |commit| commit.id.to_string());
    write!(out, "{{\"jobs\":[")?;
    for (index, item) in plan.items.iter().enumerate() {
        let (job, impact) = (&*item.job, item.impact.as_ref());
        let row = JobRow {
            id: &job.id,
            key: &job.key,
            kind: job.kind,
            scenario: job.scenario,
            runner: job.runner(),
            curve: job.profile.curve.clone(),
            params: &job.params,
            fingerprint: item.resolved.fingerprint,
            inputs: item.resolved.inputs(),
            unpinned: explain::unpinned(head, job, &item.resolved),
            change: impact.map(|impact| impact.diff.status),
            declared: impact.map(|impact| impact.declared),
            waived: !item.is_behind()
                && (impact.is_some_and(|impact| impact.cover() == Some(Cover::Waiver))
                    || item.verdict.as_ref().is_ok_and(Valid::is_waived)),
            behind: item.is_behind(),
            behind_by: item.behind().and_then(|_| lags.next()).into_iter().flatten().map(commit_of).collect(),
            action: item.action,
            build: item.build_action(),
            awaits_build: item.awaits_build,
            process: item.process_action(),
            samples: item.samples.len(),
            repeat: item.repeat,
            reasons: plan.reasons(item),
            gpus: item.gpus(),
            seconds: item.cost.measured(),
            cost: item.cost.basis,
            gpu_hours: (item.gpus() == 0 || item.cost.basis != Basis::Unknown)
                .then(|| item.gpu_hours(item.cost.seconds) * item.runs() as f64),
        };
        write!(
            out,
            "{}\n{}",
            if index == 0 { "" } else { "," },
            serde_json::to_string(&row).map_err(io::Error::from)?
        )?;
    }
    let commit = |tree: &ixbuild_core::tree::Tree| tree.commit().map(|commit| commit.to_string());
    let spend = plan.total(Action::Run);
    let rest = serde_json::json!({
        "base": plan.revisions.base.as_ref().and_then(|base| commit(&base.snapshot.tree)),
        "head": commit(&head.tree),
        "gpu-hours": {
            "spend": (spend.unknown == 0).then_some(spend.hours),
            "known-spend": spend.hours,
            "basis": if spend.unknown > 0 { Basis::Unknown } else { spend.basis },
            "saved": plan.total(Action::Reuse).hours,
        },
        "curve-gaps": gaps,
        "skipped": plan.skipped,
        "errors": plan.faults.iter().map(|fault| fault.to_string()).collect::<Vec<_>>(),
    });
    writeln!(out, "\n],{}", &rest.to_string()[1..])?;
    Ok(0)
}
