//! `ixbuild compare`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::Args;
use console::style;
use indexmap::IndexSet;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::Error;
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::text::{clip, count, shell_word, some_of};
use ixbuild_engine::plan::verdict::VerifyLevel;
use ixbuild_engine::plan::{Action, Base, Plan, Revisions, Selection};
use ixbuild_engine::results::compare::{self, Comparison, Sides};
use ixbuild_engine::results::judge::Verdict;
use ixbuild_engine::run::Options;
use ixbuild_store::{Index, Store};

use crate::output::{self, Format, cell, heading};
use crate::{Done, Limits, Range, Session, run};

/// Rows of one verdict in Markdown. GitHub limits a comment to 65,536 characters.
const MOST_MARKDOWN_ROWS: usize = 40;

/// Say what a change made worse or better, and what is within noise
#[derive(Args)]
#[command(mut_arg("max_gpu_hours", |own| own.requires("measure_base").help("Refuse to spend more GPU-hours on the base")))]
#[command(mut_arg("max_jobs", |own| own.requires("measure_base")))]
#[command(mut_arg("timeout", |own| own.requires("measure_base")))]
#[command(after_help = "Examples:
  ixbuild compare
  ixbuild compare --base origin/main --measure-base --check
  ixbuild compare 'dsr1-*' --base HEAD~1 --metric p99_e2el --format markdown")]
pub struct Compare {
    #[arg(value_name = "KEY|JOB|GLOB")]
    names: Vec<String>,
    /// The change starts at the merge base with REV [default: origin/HEAD, main or master]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// As --base, for commits that have landed on the base branch
    #[arg(long, value_name = "REV", conflicts_with = "base")]
    since: Option<String>,
    /// Take this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// A metric, or a path into the outputs such as runs.0.ms; repeat it for more
    #[arg(long, value_name = "FIELD")]
    metric: Vec<String>,
    /// Exit 1 if a metric is worse by more than its tolerance and the noise, or a side has no result
    #[arg(long)]
    check: bool,
    /// First run the base's side of the changed jobs, where it lacks samples
    #[arg(long)]
    measure_base: bool,
    #[command(flatten)]
    limits: Limits,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn unknown_metric<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known = IndexSet::<_>::from_iter(known);
    let hint = format!("the results offer {}; `ixbuild export` shows all fields", some_of(&known, 6));
    Diagnostic::new(format!("no result has a number named `{name}`")).suggest(name, known, &hint).into()
}

impl Compare {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = match self.since.clone() {
            None => session.branch(self.base.clone(), self.head.as_deref())?,
            since => Range { base: None, since, head: self.head.clone() }.open(session)?,
        };
        let (base, jobs) =
            (revisions.base.as_ref().expect("a branch has a base"), revisions.named(&self.names)?);
        let store = session.store(revisions.head.workspace)?;
        let mut index = revisions.index(&store)?;
        let mut sides = compare::sides(revisions, base, &index, &jobs)?;
        if self.measure_base {
            if let interrupted @ 1.. = self.measure_base(session, base, &store, &sides)? {
                return Ok(interrupted);
            }
            index = revisions.index(&store)?;
            sides = compare::sides(revisions, base, &index, &jobs)?;
        }
        for own in &sides {
            let newest = own.before.first().into_iter().chain(own.after.first());
            let faults = IndexSet::<_>::from_iter(
                newest.flat_map(|own| own.unreadable.iter().chain(&own.passed_over)),
            );
            faults.iter().for_each(|why| output::say(format_args!("warning: {}: {}", own.job.id, cell(why))));
        }
        let comparisons = compare::compare(&sides, &self.metric);
        let lacking = self.lacking_metrics(revisions, &index, &sides, &comparisons)?;
        let is_asked = |job: &Job| {
            self.names.is_empty() || self.names.iter().any(|name| job.id.is_named(&job.key, name))
        };
        let gone = compare::gone(revisions, base, is_asked);
        let has = |verdict| comparisons.iter().any(|own| own.judgement.verdict == verdict);
        let fails = has(Verdict::Worse) || has(Verdict::Missing);
        let commit = base.snapshot.tree.commit().map(|commit| commit.short()).unwrap_or_default();
        let mut notes = notes(&sides, &comparisons, self.base.as_ref().unwrap_or(&commit));
        if !gone.is_empty() {
            notes.push(format!(
                "Gone or skipped, and so not compared: {}",
                some_of(gone.iter().map(|id| id.as_str()), 4)
            ));
        }
        if !lacking.is_empty() {
            notes.push(format!("No compared result has: {}", some_of(lacking, 4)));
        }
        match self.format {
            Format::Json => {
                let counts: BTreeMap<_, _> =
                    compare::by_verdict(&comparisons).map(|(own, all)| (own, all.len())).collect();
                output::json(
                    out,
                    &serde_json::json!({ "passed": !fails, "verdicts": counts, "points": comparisons, "gone": gone }),
                )?
            }
            Format::Markdown => markdown(out, &comparisons, &notes)?,
            Format::Table => table(out, &comparisons, &notes)?,
        }
        let has_pairs = sides.iter().any(|own| !own.before.is_empty() && !own.after.is_empty());
        if self.check && !fails && has_pairs && comparisons.iter().all(|own| own.better.is_none()) {
            let hint = "add a line like `metrics: { NAME: { better: lower } }` to configs/ixbuild.yaml";
            return Err(Error::input("--check cannot fail: no metric says which way is better", hint).into());
        }
        Ok(u8::from(self.check && fails))
    }

    /// The declared metrics that these jobs lack, and other keys may have. One that is misspelt is an error, since it
    /// would let every regression pass.
    fn lacking_metrics<'s>(
        &self,
        revisions: &Revisions,
        index: &Index,
        sides: &[Sides<'s>],
        comparisons: &[Comparison],
    ) -> Result<Vec<&'s String>, Error> {
        let measured =
            || sides.iter().filter(|own| own.before.iter().chain(&own.after).any(|own| !own.rows.is_empty()));
        let is_lacking = |name: &&String| comparisons.iter().all(|own| own.metric != **name);
        let unknown =
            |name: &str| unknown_metric(name, compare::compare(sides, &[]).iter().map(|own| &*own.metric));
        if let Some(name) = self.metric.iter().find(is_lacking).filter(|_| measured().next().is_some()) {
            return Err(unknown(name));
        }
        let throughput =
            measured().filter(|own| own.job.kind == JobKind::Throughput && self.metric.is_empty());
        let declared = IndexSet::<_>::from_iter(throughput.flat_map(|own| own.metrics.keys()));
        let lacking = Vec::from_iter(declared.iter().copied().filter(is_lacking));
        for name in &lacking {
            if lacking.len() == declared.len() || compare::is_unknown(revisions, index, name)? {
                return Err(unknown(name));
            }
        }
        Ok(lacking)
    }

    /// Runs the base's jobs that lack samples. Gives 0, or the exit code of an interrupted run.
    fn measure_base(&self, session: &Session, base: &Base, store: &Store, sides: &[Sides]) -> Done {
        let base = session.base_alone(base)?;
        let mut by_repeat: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for own in sides.iter().filter(|own| own.before.len() < own.repeat) {
            by_repeat.entry(own.repeat).or_default().extend(own.earlier.map(|job| job.id.to_string()));
        }
        run::recover(base.head.workspace, store, session)?;
        let options = Options {
            timeout: self.limits.timeout,
            budget: self.limits.budget(),
            ..run::default_options(session)
        };
        let mut plans = Vec::new();
        for (repeat, names) in by_repeat.into_iter().filter(|(_, names)| !names.is_empty()) {
            let (repeat, verify_level) = (Some(repeat), VerifyLevel::Local);
            plans.push(Plan::new(
                base,
                store,
                &Selection { names, exactly: true, repeat, verify_level, ..Selection::default() },
            )?);
        }
        let to_run = plans.iter().flat_map(|plan| &plan.items).filter(|item| item.action == Action::Run);
        options.budget.check(&Vec::from_iter(to_run), plans.first().map_or(&[], |plan| &plan.items))?;
        for plan in &plans {
            output::say(format_args!("Measuring {} of the base.", count(plan.items.len(), "job")));
            if let interrupted @ 2.. = run::execute(plan, store, &options, None, &mut io::stderr())? {
                return Ok(interrupted);
            }
        }
        Ok(0)
    }
}

/// What to do next, a sentence each.
fn notes(sides: &[Sides], comparisons: &[Comparison], base: &str) -> Vec<String> {
    let mut notes = Vec::new();
    if sides.iter().any(|own| own.after.is_empty()) {
        let flag =
            if sides.iter().any(|own| own.after.is_empty() && own.behind[1]) { " --catch-up" } else { "" };
        notes.push(format!(
            "To measure the change: ixbuild run --base {} --undeclared{flag}",
            shell_word(base)
        ));
    }
    if sides.iter().any(|own| own.earlier.is_some() && own.before.is_empty()) {
        notes.push("To measure the base: add --measure-base".to_owned());
    }
    let mut moved = comparisons
        .iter()
        .filter(|own| own.judgement.percent.is_some() && own.judgement.verdict != Verdict::WithinNoise);
    if moved.any(|own| own.judgement.noise_percent.is_none()) {
        notes.push(
            "One sample on each side cannot tell a change from noise. To take more, set repeat: 5".to_owned(),
        );
    }
    if let Some(own) = comparisons.iter().find(|own| own.is_patchy) {
        notes.push(format!(
            "Some samples lack a metric that others have, such as {} of {}.",
            own.metric, own.job
        ));
    }
    if let hidden @ 1.. = comparisons.iter().filter(|own| own.judgement.is_hidden_by_noise()).count() {
        let moves = count(hidden, "move");
        notes.push(format!(
            "Noise hides {moves} past the tolerance. More samples or a quieter machine would tell."
        ));
    }
    if comparisons.iter().any(|own| own.judgement.verdict == Verdict::Changed) {
        notes.push("To have a changed metric judged, say under metrics which way it is better.".to_owned());
    }
    notes
}

fn table(out: &mut dyn Write, comparisons: &[Comparison], notes: &[String]) -> io::Result<()> {
    writeln!(out, "{}", style(compare::headline(comparisons)).bold())?;
    for (verdict, all) in compare::by_verdict(comparisons) {
        let word = style(verdict).bold();
        let word = match verdict {
            Verdict::Worse | Verdict::Missing => word.red(),
            Verdict::Better => word.green(),
            _ => word,
        };
        writeln!(out, "\n{word}:")?;
        let rows = all.iter().map(|own| own.cells().iter().map(cell).collect());
        let indented = |mut row: Vec<String>| {
            row[0].insert_str(0, "  ");
            row
        };
        output::table(out, [heading(Comparison::COLUMNS)].into_iter().chain(rows).map(indented))?;
    }
    notes
        .iter()
        .enumerate()
        .try_for_each(|(at, note)| writeln!(out, "{}{}", if at == 0 { "\n" } else { "" }, cell(note)))
}

fn markdown(out: &mut dyn Write, comparisons: &[Comparison], notes: &[String]) -> io::Result<()> {
    writeln!(out, "## {}\n", compare::headline(comparisons).trim_end_matches('.'))?;
    for (verdict, all) in compare::by_verdict(comparisons) {
        let open = if verdict <= Verdict::Changed { " open" } else { "" };
        writeln!(out, "<details{open}><summary><b>{} {verdict}</b></summary>\n", all.len())?;
        let clipped = |own: &Comparison| own.cells().iter().map(|text| clip(text, 90)).collect();
        output::markdown_table(out, &Comparison::COLUMNS, all.iter().take(MOST_MARKDOWN_ROWS).map(clipped))?;
        if all.len() > MOST_MARKDOWN_ROWS {
            writeln!(out, "And {} more.\n", all.len() - MOST_MARKDOWN_ROWS)?;
        }
        writeln!(out, "</details>\n")?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "- {}", output::markdown(note)))
}
