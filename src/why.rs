//! `ixbuild why`.

use std::cmp::Reverse;
use std::io::{self, Write};

use clap::Args;
use console::style;
use indexmap::IndexMap;
use ixbuild_analysis::NoteKind;
use ixbuild_config::changelog::Cover;
use ixbuild_core::job::Step;
use ixbuild_core::manifest::Section;
use ixbuild_core::text::{clip, count, shell_word, some_of};
use ixbuild_core::tree::path;
use ixbuild_observe as observe;
use ixbuild_plan::explain;
use ixbuild_plan::explain::{Author, Explainer, Explanation, advice};
use ixbuild_plan::{Item, Plan, Selection};
use ixbuild_sweep::snapshot::steps;
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::freshness::{Valid, VerifyLevel};
use ixbuild_validity::lags::Lag;
use ixbuild_validity::stale::Stale;

use crate::output::{self, cell, number, plain};
use crate::{Done, Pick, Session};

/// Lines of one file's diff that are shown.
const MOST_DIFF_LINES: usize = 60;
/// Changes of a job's effects that are shown.
const MOST_EFFECTS: usize = 12;
/// Observed inputs of one kind that are named.
const MOST_OBSERVED: usize = 20;

/// Explain why a job runs or is reused
#[derive(Args)]
#[command(mut_arg("names", |names| names.required(true).help("Keys, job ids, or globs over either")), after_help = "Examples:
  ixbuild why gzip-text
  ixbuild why gzip-text/conc1-level9 --base main
  ixbuild why gzip-text/conc1-level9 --effects")]
pub struct Why {
    #[command(flatten)]
    pick: Pick,
    /// Print all that one job will execute, in place of the reasons
    #[arg(long)]
    effects: bool,
}

impl Why {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let (revisions, store, selection) = self.pick.open(session)?;
        let plan = Plan::new(
            revisions,
            &store,
            &Selection { only_picks: true, verify_level: VerifyLevel::Sizes, ..selection },
        )?;
        if self.effects {
            return effects(out, &plan);
        }
        let mut groups: IndexMap<_, Vec<&Item>> = IndexMap::new();
        for item in &plan.items {
            let declared =
                item.impact.as_ref().map(|impact| (impact.diff.status.to_string(), impact.declared));
            groups.entry((&item.job.key, item.action, plan.reasons(item), declared)).or_default().push(item);
        }
        groups.sort_by_key(|_, items| Reverse((items[0].action.urgency(), items[0].is_behind())));
        for point in &plan.skipped {
            writeln!(
                out,
                "{}: {}\n  {}\n",
                style(&point.job.id).bold(),
                style("skipped").bold(),
                cell(&point.reason)
            )?;
        }
        let mut explainer = Explainer::new(&plan);
        for ((key, action, reasons, declared), items) in groups {
            let names = match items[..] {
                [only] => only.job.id.to_string(),
                _ => format!(
                    "{} of {} ({})",
                    count(items.len(), "job"),
                    cell(key),
                    some_of(items.iter().map(|item| item.job.id.point()), 3)
                ),
            };
            let behind = if items[0].is_behind() { ", behind" } else { "" };
            writeln!(out, "{}: {}", style(names).bold(), style(format!("{action}{behind}")).bold())?;
            if let Some((status, declared)) = declared {
                writeln!(
                    out,
                    "  {status} since the base, and {}",
                    if declared { "declared by a new entry" } else { "not declared by a new entry" }
                )?;
            }
            let (explanation, lags) =
                (explainer.explain(items[0])?, plan.freshness.lags(items[0].behind().as_slice())?.concat());
            let carried = items[0].verdict.iter().flat_map(|valid| &valid.carried);
            let deferrals =
                carried.filter(|decision| decision.cover() == Cover::Deferral && !lags.is_empty());
            let differences = detailed_causes(&explanation).map(|cause| cause.difference.to_string());
            let detailed: Vec<_> =
                differences.chain(deferrals.map(|&decision| plan.describe(decision))).collect();
            reasons
                .iter()
                .filter(|reason| !detailed.contains(reason))
                .try_for_each(|reason| writeln!(out, "  {}", cell(reason)))?;
            plan.steps_note(items[0]).iter().try_for_each(|note| writeln!(out, "  {note}."))?;
            for hint in items[0].resolved.blockers.iter().filter_map(|fault| fault.hint.as_ref()) {
                writeln!(out, "  hint: {}", cell(hint))?;
            }
            if let Err(Stale::Refreshed { entry, .. }) = &items[0].verdict {
                let Decisions { history, ledger, .. } = &plan.freshness.decisions;
                match (history.commit(ledger.depth(*entry)?)?, history.merge_base()?) {
                    (Some(commit), _) => writeln!(out, "    added by {}", cell(commit))?,
                    (_, None) => writeln!(
                        out,
                        "    added after the result; outside git, every such entry is a refresh"
                    )?,
                    _ => writeln!(out, "    added since the base branch")?,
                }
            }
            for Lag { commit, entry, .. } in &lags {
                let commit = commit.as_ref().map_or("uncommitted edits".to_owned(), ToString::to_string);
                let entry = entry
                    .map(|entry| format!(", deferred by {}", revisions.changelog.entries[entry].label()));
                writeln!(out, "  behind by {}", cell(commit + &entry.unwrap_or_default()))?;
            }
            causes(out, &explanation)?;
            items.iter().try_for_each(|item| provenance(out, item, items.len() > 1))?;
            observed(out, items[0])?;
            advice::next_steps(&plan, &items)
                .iter()
                .try_for_each(|step| writeln!(out, "  {}", cell(step)))?;
            writeln!(out)?;
        }
        Ok(notes(out, &plan).map(|()| 0)?)
    }
}

fn effects(out: &mut dyn Write, plan: &Plan) -> Done {
    let [item] = &plan.items[..] else {
        let example = plan.items.first().map(|item| format!(", such as {}", item.job.id)).unwrap_or_default();
        let message = format!("--effects is for one job, and this names {}", count(plan.items.len(), "job"));
        return Err(ixbuild_core::error::Error::input(message, format!("name one{example}")).into());
    };
    let process =
        item.resolved.setup.task.process.as_ref().map(|_| steps::later_job(&item.job, Step::Process, 0));
    let mut all = Vec::new();
    for job in item.resolved.shared_steps().map(|step| &*step.job).chain([&*item.job]).chain(&process) {
        all.extend(
            plan.revisions.head.effects(job)?.into_iter().map(|(family, lines)| (&job.id, family, lines)),
        );
    }
    for (id, family, lines) in all {
        let node = family.map(|family| format!(", on {family}")).unwrap_or_default();
        writeln!(out, "{}", style(cell(format_args!("{id}{node}:"))).bold())?;
        for line in lines {
            let is_ambiguous =
                |word: &str| word.is_empty() || word.contains(char::is_whitespace) && !word.contains('$');
            let quote = |word: &String| {
                if !line.is_heading && is_ambiguous(word) { shell_word(word) } else { word.clone() }
            };
            let text = Vec::from_iter(line.words.iter().map(quote)).join(" ").replace('\n', "\\n");
            let place = line.at.as_ref().map(|(file, line)| format!("  # {file}:{line}")).unwrap_or_default();
            let colon = if line.is_heading { ":" } else { "" };
            writeln!(out, "{}{}{colon}{}", "  ".repeat(line.depth), cell(text), style(cell(place)).dim())?;
        }
    }
    Ok(0)
}

/// What analysis widened, assumed or could not pin, once for each key. It comes last, since it explains no change.
fn notes(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    let (head, mut by_key) = (&plan.revisions.head, IndexMap::<&str, IndexMap<_, _>>::new());
    for item in &plan.items {
        let of_key = by_key.entry(&item.job.key).or_default();
        for step in item.resolved.shared_steps().map(|step| &step.resolved).chain([&item.resolved]) {
            for note in step.dependencies.notes.iter().filter(|note| note.kind != NoteKind::Unpinned) {
                of_key.entry((note.kind, note.to_string())).or_insert_with(|| {
                    (note.kind == NoteKind::Widened).then(|| explain::source_of(head, step, note)).flatten()
                });
            }
        }
        let unpinned = explain::unpinned(head, &item.job, &item.resolved).into_iter();
        of_key.extend(unpinned.map(|what| ((NoteKind::Unpinned, what), None)));
    }
    for (key, notes) in by_key.iter().filter(|(_, notes)| !notes.is_empty()) {
        let mut lines = vec![format!("About the inputs of {key}:")];
        for ((kind, what), source) in notes {
            lines.push(format!("  {kind}: {what}"));
            lines.extend(source.as_ref().map(|line| format!("    | {}", clip(line, 140))));
        }
        if notes.keys().any(|(kind, _)| *kind == NoteKind::Widened) {
            lines.push(
                "  To narrow what is widened, list the files that jobs do not read under `ignore`."
                    .to_owned(),
            );
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", style(cell(line)).dim()))?;
        writeln!(out)?;
    }
    Ok(())
}

/// No commit or route is behind an outside file, and the job's reasons sum those up.
fn detailed_causes(explanation: &Explanation) -> impl Iterator<Item = &explain::Cause> {
    explanation.causes.iter().filter(|cause| !cause.difference.entry.section.is_of_host())
}

fn causes(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    for cause in detailed_causes(explanation) {
        writeln!(out, "  {}", cell(&cause.difference))?;
        match &cause.author {
            Author::Commit(commit) => writeln!(out, "    by {}", cell(commit))?,
            Author::Uncommitted => writeln!(out, "    not committed yet")?,
            Author::Unknown => {}
        }
        cause.route.iter().try_for_each(|route| writeln!(out, "    reached via {}", cell(route)))?;
    }
    for change in explanation.effects.iter().take(MOST_EFFECTS) {
        writeln!(out, "  {}", style(cell(change)).yellow())?;
    }
    if let Some(more @ 1..) = explanation.effects.len().checked_sub(MOST_EFFECTS) {
        writeln!(out, "  and {}; --effects lists all that it does", count(more, "more change"))?;
    }
    for (path, hunks) in &explanation.diffs {
        let mut left = MOST_DIFF_LINES;
        for hunk in hunks {
            let within: String = hunk.within.iter().map(|region| format!(", in `{region}`")).collect();
            writeln!(out, "  {}", style(cell(format_args!("{path}{within}"))).bold())?;
            for line in output::quoted(&plain(&hunk.text), "").lines().take(left) {
                let colour = if line.starts_with("| +") {
                    console::Style::new().green()
                } else if line.starts_with("| -") {
                    console::Style::new().red()
                } else {
                    console::Style::new()
                };
                writeln!(out, "    {}", colour.apply_to(ixbuild_core::text::clip(line, 240)))?;
            }
            left = left.saturating_sub(hunk.text.lines().count());
            if left == 0 {
                writeln!(out, "    (the rest of the diff is left out)")?;
                break;
            }
        }
    }
    Ok(())
}

/// The mode of a job's result, and what it was seen to read.
fn observed(out: &mut dyn Write, item: &Item) -> io::Result<()> {
    let (Ok(Valid { stored, .. }) | Err(Stale::InputsChanged { last: stored, .. })) = &item.verdict else {
        return Ok(());
    };
    let Some(record) = stored.record().ok().filter(|record| !record.provenance.imported) else {
        return Ok(());
    };
    writeln!(out, "  {}", style(format!("it ran {}", record.mode)).dim())?;
    let inputs = stored.observed().ok().flatten().unwrap_or_default();
    let mut lines = IndexMap::<String, Vec<_>>::new();
    for entry in inputs.entries() {
        let is_absent = *entry.value == *"none";
        let what = match entry.section {
            Section::Unfollowed => "not followed",
            Section::Found | Section::FoundLibrary => continue,
            section if section.is_remark() => continue,
            section if section.is_of_host() && !observe::Host::can_judge(entry) => {
                &format!("unchecked here, since they lie on {}", entry.file.as_deref().unwrap_or_default())
            }
            Section::Program | Section::Code => "observed programs, libraries and modules",
            Section::Packages => "observed packages of",
            Section::Listing | Section::Names => "observed listings of",
            Section::Importable | Section::Module | Section::Modules => "observed searches for modules",
            Section::Exists | Section::Status if is_absent => "observed absent",
            Section::Exists | Section::Status => "observed present",
            Section::Withheld => "observed that it lacked these, which look like its outputs",
            Section::Data | Section::Generated => "observed outside files",
            _ => "observed files",
        };
        lines.entry(what.to_owned()).or_default().push(entry);
    }
    for (what, entries) in lines {
        let groups = path::grouped(entries, |entry| &entry.name, MOST_OBSERVED).into_iter();
        let names = groups.map(|(folder, members)| match members.len() {
            1 => folder.to_owned(),
            _ if folder.is_empty() && !members[0].name.starts_with('/') => {
                some_of(members.iter().map(|entry| &*entry.name), MOST_OBSERVED)
            }
            size => format!("{} below {folder}/", number(size)),
        });
        writeln!(
            out,
            "  {}",
            style(cell(format_args!("{what}: {}", Vec::from_iter(names).join(", ")))).dim()
        )?;
    }
    Ok(())
}

fn provenance(out: &mut dyn Write, item: &Item, named: bool) -> io::Result<()> {
    let (what, stored) = match &item.verdict {
        Ok(valid) => ("measured", &valid.stored),
        Err(
            Stale::InputsChanged { last, .. }
            | Stale::Refreshed { last, .. }
            | Stale::Expired { last }
            | Stale::NotDerived { last, .. },
        ) if !named => ("last measured", last),
        Err(_) => return Ok(()),
    };
    let name = if named { format!("{}: ", item.job.id.point()) } else { String::new() };
    match stored.record() {
        Ok(record) => {
            let other_name =
                if record.job == item.job.id { String::new() } else { format!(", as {}", record.job) };
            let scope = if stored.namespace.scope == ixbuild_store::Scope::Unscoped {
                String::new()
            } else {
                format!(", in scope {}", record.scope)
            };
            let version = stored
                .derivation
                .as_ref()
                .map(|_| format!(", with fingerprint version {}", stored.name.version));
            let version = version.unwrap_or_default();
            writeln!(
                out,
                "  {name}{what} {}",
                cell(format_args!("{}{other_name}{scope}{version}", record.provenance))
            )
        }
        Err(unreadable) => writeln!(out, "  {name}{}", cell(ixbuild_core::error::Error::from(unreadable))),
    }
}
