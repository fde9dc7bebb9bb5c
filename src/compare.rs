//! `ixbuild compare`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::Args;
use console::style;
use ixbuild_core::error::{Context, Error};
use ixbuild_core::job::Job;
use ixbuild_core::text::{clip, count, some_of};
use ixbuild_plan::failing::Failures;
use ixbuild_plan::{Action, Plan};
use ixbuild_results::compare;
use ixbuild_results::compare::sides;
use ixbuild_results::compare::{Comparison, Criteria, Outcome, Review};
use ixbuild_results::judge::Verdict;
use ixbuild_run::pairs::{Ending, Measurer, Runner, Stage};
use ixbuild_run::{Options, Report};
use ixbuild_store::Store;
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::Revisions;
use serde_json::{Value, json};

use crate::output::{self, Format, cell, heading, say};
use crate::{Done, Limits, Range, Session, run};

/// Rows of one verdict in Markdown. GitHub limits a comment to 65,536 characters.
const MOST_MARKDOWN_ROWS: usize = 40;
/// A pull request with this label is meant to be slower.
const SLOWER_OK: &str = "slower-ok";

/// Say whether a change is worse, not worse or inconclusive, and for which benchmarks
#[derive(Args)]
#[command(mut_arg("max_gpu_hours", |flag| flag.requires("measuring").help("Spend no more GPU-hours, going by past durations")))]
#[command(mut_arg("max_jobs", |flag| flag.requires("measuring")))]
#[command(mut_arg("timeout", |flag| flag.requires("measuring")))]
#[command(after_help = "Examples:
  ixbuild compare
  ixbuild compare --base origin/main --measure --check
  ixbuild compare 'dsr1-*' --base HEAD~1 --metric p99_e2el --format markdown")]
pub struct Compare {
    /// Keys, job ids, or globs over either; all jobs by default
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
    /// Exit 1 if the change is worse, and 3 if it is inconclusive
    #[arg(long)]
    check: bool,
    /// First measure the base and the change in turns, until each point is decided
    #[arg(long, group = "measuring")]
    measure: bool,
    /// First run only the base's side of the changed jobs, where it lacks samples
    #[arg(long, group = "measuring")]
    measure_base: bool,
    #[command(flatten)]
    limits: Limits,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// Reads the labels of the pull request that CI runs for: from GitHub's event, or from GitLab's variable.
pub fn criteria(session: &Session, metrics: Vec<String>) -> Result<Criteria, Error> {
    let read = |path: &str| {
        let event = std::fs::read(path).and_then(|bytes| Ok(serde_json::from_slice::<Value>(&bytes)?));
        event.context(|| format!("cannot read {path}, which GITHUB_EVENT_PATH names"))
    };
    let event = session.variable("GITHUB_EVENT_PATH").map(read).transpose()?.unwrap_or_default();
    let labels = event["pull_request"]["labels"].as_array().into_iter().flatten();
    let on_github = labels.filter_map(|label| label["name"].as_str());
    let on_gitlab = session.variable("CI_MERGE_REQUEST_LABELS").unwrap_or_default().split(',');
    Ok(Criteria { metrics, accepts_slower: on_github.chain(on_gitlab).any(|label| label == SLOWER_OK) })
}

impl Compare {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = match self.since.clone() {
            None => session.branch(self.base.clone(), self.head.as_deref())?,
            since => Range { base: None, since, head: self.head.clone() }.open(session)?,
        };
        let (jobs, store) = (revisions.named(&self.names)?, session.store(revisions.head.workspace)?);
        let (criteria, mut last_notes) = (criteria(session, self.metric.clone())?, Vec::new());
        if self.measure || self.measure_base {
            let mut runner = Reporter { store: &store, stage: Stage::Head, signal: 0 };
            match self.measure(session, revisions, &jobs, &criteria, &mut runner)? {
                Ending::Done => {}
                Ending::Interrupted => return Ok(128 + runner.signal as u8),
                Ending::OverBudget(why) => {
                    last_notes.push(format!("No more pairs were taken: with them, {why}."))
                }
            }
        }
        let index = revisions.index(&store)?;
        let mut changed = sides::changed(revisions, &index, &Failures::of(&store), &jobs)?;
        let is_asked = |job: &&Job| self.names.iter().any(|name| job.id.is_named(&job.key, name));
        changed.gone.retain(|job| self.names.is_empty() || is_asked(job));
        let review = Review::of(&changed.sides, &criteria);
        let lacking = compare::lacking_metrics(revisions, &index, &changed.sides, (&review, &criteria))?;
        last_notes.extend(
            (!lacking.is_empty()).then(|| format!("No compared result has: {}", some_of(lacking, 4))),
        );

        let commit = revisions.base.as_ref().and_then(|base| base.snapshot.tree.commit());
        let base = self.base.clone().or(commit.map(|commit| commit.short())).unwrap_or_default();
        let notes = [review.notes(&changed, &base), last_notes].concat();
        let written = match self.format {
            Format::Json => output::json(out, &as_json(&review, &changed.gone, &notes)),
            Format::Markdown => markdown(out, &review, &notes),
            Format::Table => table(out, &review, &notes),
        };
        // The exit code must give the verdict, whether or not anyone reads all of this.
        written
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
        Ok(match review.outcome() {
            Outcome::Worse if self.check => 1,
            Outcome::Inconclusive if self.check => 3,
            _ => 0,
        })
    }

    fn measure(
        &self,
        session: &Session,
        revisions: &'static Revisions<'static>,
        jobs: &[JobRef],
        criteria: &Criteria,
        runner: &mut Reporter,
    ) -> Result<Ending, Error> {
        let (store, base) = (runner.store, revisions.base.as_ref().expect("a branch has a base"));
        run::recover(revisions.head.workspace, store, session)?;
        let options = Options {
            timeout: self.limits.timeout,
            budget: self.limits.budget(),
            ..run::default_options(session)
        };
        let base = session.base_alone(base.measurable())?;
        let measurer =
            Measurer { revisions, base, store, jobs, criteria, options, runner, spent: Default::default() };
        if self.measure { measurer.measure() } else { measurer.measure_base() }
    }
}

/// Runs the plans of `--measure`, and reports on standard error.
struct Reporter<'s> {
    store: &'s Store,
    stage: Stage,
    /// The signal that interrupted it.
    signal: usize,
}

impl Runner for Reporter<'_> {
    fn announce(&mut self, stage: Stage) {
        self.stage = stage;
        if let Stage::Pairs { jobs, until } = stage {
            say(format_args!(
                "Measuring {} on both sides in turns, up to {until} pairs.",
                count(jobs, "job")
            ));
        }
    }

    fn run(&mut self, plan: &Plan, options: &Options) -> Result<Option<Report>, Error> {
        let jobs = count(plan.items.len() - plan.count(Action::Reuse), "job");
        match self.stage {
            Stage::Builds => say("Building."),
            Stage::Head => say(format_args!("Measuring {jobs} of the change.")),
            Stage::Base => say(format_args!("Measuring {jobs} of the base.")),
            Stage::Pairs { .. } => {}
        }
        let is_pair = matches!(self.stage, Stage::Pairs { .. });
        let (report, signal) = run::carry_out(plan, self.store, options, is_pair)?;
        // Standard error may be closed, which is no reason to stop.
        _ = run::failures(&mut io::stderr(), plan, &report);
        run::warn_of_unsent(&report);
        self.signal = signal;
        Ok((signal == 0).then_some(report))
    }
}

fn as_json(review: &Review, gone: &[&Job], notes: &[String]) -> Value {
    json!({
        "outcome": review.outcome(),
        "passed": review.outcome() == Outcome::NotWorse,
        "headline": review.headline(),
        "verdicts": BTreeMap::from_iter(review.by_verdict().map(|(verdict, all)| (verdict, all.len()))),
        "points": review.comparisons,
        "gone": Vec::from_iter(gone.iter().map(|job| &job.id)),
        "notes": notes,
    })
}

fn table(out: &mut dyn Write, review: &Review, notes: &[String]) -> io::Result<()> {
    writeln!(out, "{}", style(cell(review.headline())).bold())?;
    for (verdict, all) in review.by_verdict() {
        let word = style(verdict).bold();
        let word = match verdict {
            Verdict::Failed | Verdict::Worse | Verdict::Missing => word.red(),
            Verdict::Inconclusive => word.yellow(),
            Verdict::Better => word.green(),
            _ => word,
        };
        writeln!(out, "\n{word}:")?;
        let rows = all.iter().map(|row| row.cells().iter().map(cell).collect());
        let indented = |mut row: Vec<String>| {
            row[0].insert_str(0, "  ");
            row
        };
        output::table(out, [heading(Comparison::COLUMNS)].into_iter().chain(rows).map(indented))?;
    }
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "{}", cell(note)))
}

fn markdown(out: &mut dyn Write, review: &Review, notes: &[String]) -> io::Result<()> {
    writeln!(out, "## {}\n", output::markdown(review.headline().trim_end_matches('.')))?;
    for (verdict, all) in review.by_verdict() {
        let open = if verdict <= Verdict::Changed { " open" } else { "" };
        writeln!(out, "<details{open}><summary><b>{} {verdict}</b></summary>\n", all.len())?;
        let clipped = |row: &Comparison| row.cells().iter().map(|text| clip(text, 90)).collect();
        output::markdown_table(out, &Comparison::COLUMNS, all.iter().take(MOST_MARKDOWN_ROWS).map(clipped))?;
        if all.len() > MOST_MARKDOWN_ROWS {
            writeln!(out, "And {} more.\n", all.len() - MOST_MARKDOWN_ROWS)?;
        }
        writeln!(out, "</details>\n")?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "- {}", output::markdown(note)))
}
