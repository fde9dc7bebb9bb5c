//! `ixbuild compare`.

mod variants;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use clap::Args;
use console::style;
use ixbuild_core::error::{Context, Error};
use ixbuild_core::job::{Job, JobId, LOCAL};
use ixbuild_core::text::{clip, count, some_of};
use ixbuild_plan::failing::Failures;
use ixbuild_plan::{Action, Plan, Selection};
use ixbuild_results::compare;
use ixbuild_results::compare::sides::{self, Sides};
use ixbuild_results::compare::{Comparison, Criteria, Outcome, Review};
use ixbuild_results::judge::Verdict;
use ixbuild_run::budgeted::{BudgetedRunner, Halt};
use ixbuild_run::pairs::Measurer;
use ixbuild_store::Store;
use ixbuild_validity::Revisions;
use serde_json::{Value, json};

use crate::measuring::Reporter;
use crate::output::{self, Format, cell, heading};
use crate::{Done, INFERENCEX, Limits, Range, Session, run};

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
  ixbuild compare sort --by algorithm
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
    /// Compare no change, but the values of this parameter with its first; `key` compares keys
    #[arg(long, value_name = "PARAM", conflicts_with_all = ["base", "since", "measure_base"])]
    by: Option<String>,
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
    /// Leave out the jobs whose runner is not `local`
    #[arg(long, conflicts_with = "by")]
    local_only: bool,
    /// Leave out the jobs that `run --trim-conc` does not measure
    #[arg(long, help_heading = INFERENCEX, conflicts_with = "by")]
    trim_conc: bool,
    /// Leave out the jobs that `run --evals-only` does not measure
    #[arg(long, help_heading = INFERENCEX, conflicts_with = "by")]
    evals_only: bool,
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
    Ok(Criteria {
        metrics,
        accepts_slower: on_github.chain(on_gitlab).any(|label| label == SLOWER_OK),
        only: None,
    })
}

impl Compare {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        if let Some(by) = &self.by {
            return self.variants(by, session, out);
        }
        let revisions = match self.since.clone() {
            None => session.branch(self.base.clone(), self.head.as_deref())?,
            since => Range { base: None, since, head: self.head.clone() }.open(session)?,
        };
        let (mut all, store) = (revisions.named(&self.names)?, session.store(revisions.head.workspace)?);
        all.retain(|&job| revisions.head.job(job).runner() == LOCAL || !self.local_only);
        let left_out = self.left_out(revisions, &store)?;
        let jobs = Vec::from_iter(
            all.iter().copied().filter(|&job| !left_out.contains(&revisions.head.job(job).id)),
        );
        let (criteria, mut last_notes) = (criteria(session, self.metric.clone())?, Vec::new());
        let start = revisions.base.as_ref().expect("a branch has a base");
        if !start.lent.is_empty() {
            last_notes.push(format!("The base lacks {}, and so gets the change's.", some_of(&start.lent, 4)));
        }
        if self.measure || self.measure_base {
            if let Some((repo, commit)) = start.snapshot.tree.repo().zip(start.snapshot.tree.commit()) {
                output::say(cell(format_args!(
                    "The base is {} {}",
                    commit.short(),
                    repo.commit(commit)?.subject
                )));
            }
            let base = session.base_alone(start.measurable())?;
            let sides = || {
                Ok(sides::changed(revisions, &revisions.index(&store)?, &Failures::of(&store), &jobs)?.sides)
            };
            if let Some(code) =
                self.measure(session, &store, [base, revisions], (&sides, &criteria), &mut last_notes)?
            {
                return Ok(code);
            }
        }
        let index = revisions.index(&store)?;
        let mut changed = sides::changed(revisions, &index, &Failures::of(&store), &jobs)?;
        // A change must not pass because all that it affects was left out.
        if !left_out.is_empty() && changed.sides.is_empty() {
            changed = sides::changed(revisions, &index, &Failures::of(&store), &all)?;
        } else if !left_out.is_empty() {
            last_notes.push(format!("This sweep leaves out {} of the change.", count(left_out.len(), "job")));
        }
        let is_asked = |job: &&Job| self.names.iter().any(|name| job.id.is_named(&job.key, name));
        changed.gone.retain(|job| self.names.is_empty() || is_asked(job));
        let review = Review::of(&changed.sides, &criteria);
        let lacking = compare::lacking_metrics(revisions, &index, &changed.sides, (&review, &criteria))?;
        last_notes.extend(
            (!lacking.is_empty()).then(|| format!("No compared result has: {}", some_of(lacking, 4))),
        );

        let commit = start.snapshot.tree.commit();
        let base = self.base.clone().or(commit.map(|commit| commit.short())).unwrap_or_default();
        let notes = [review.notes(&changed, &base), last_notes].concat();
        let written = match self.format {
            Format::Json => output::json(out, &as_json(&review, &changed.gone, &notes)),
            Format::Markdown => markdown(out, &review, &notes),
            Format::Table => table(out, &review, &notes),
        };
        self.exit_code(written, review.outcome())
    }

    /// The jobs that the change needs, and that `--trim-conc` or `--evals-only` keeps a run from measuring as they are.
    fn left_out(
        &self,
        revisions: &'static Revisions<'static>,
        store: &Store,
    ) -> Result<HashSet<JobId>, Error> {
        let Self { trim_conc, evals_only, .. } = *self;
        if !trim_conc && !evals_only {
            return Ok(HashSet::new());
        }
        let selection = Selection { names: self.names.clone(), ..Selection::default() };
        let whole = Plan::new(revisions, store, &selection)?;
        let part = Plan::new(revisions, store, &Selection { trim_conc, evals_only, ..selection })?;
        let kept = HashMap::<_, _>::from_iter(part.items.iter().map(|item| (&item.job.id, &item.job.params)));
        let due = whole.items.iter().filter(|item| item.action == Action::Run).map(|item| &item.job);
        Ok(due.filter(|job| kept.get(&job.id) != Some(&&job.params)).map(|job| job.id.clone()).collect())
    }

    /// Measures what the verdict needs, if the caller asks for that. Gives an exit code if it is interrupted.
    fn measure<'a>(
        &self,
        session: &Session,
        store: &Store,
        [base, head]: [&'a Revisions<'a>; 2],
        (find_sides, criteria): (&dyn Fn() -> Result<Vec<Sides<'a>>, Error>, &Criteria),
        notes: &mut Vec<String>,
    ) -> Result<Option<u8>, Error> {
        run::recover(head.head.workspace, store, session)?;
        let mut reporter = Reporter::new(store);
        let runner = &mut BudgetedRunner::new(store, self.limits.options(session), &mut reporter);
        let measurer = Measurer { head, base, find_sides, criteria, runner };
        match if self.measure { measurer.measure() } else { measurer.measure_base() } {
            Err(Halt::Error(error)) => return Err(error),
            Err(Halt::Interrupted) => return Ok(Some(reporter.exit_code())),
            Err(Halt::OverBudget(why)) => notes.push(format!("No more pairs were taken: with them, {why}.")),
            Ok(()) => {}
        }
        Ok(None)
    }

    /// The exit code must give the verdict, whether or not anyone reads all that is written.
    fn exit_code(&self, written: io::Result<()>, outcome: Outcome) -> Done {
        written
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
        Ok(match outcome {
            Outcome::Worse if self.check => 1,
            Outcome::Inconclusive if self.check => 3,
            _ => 0,
        })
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
