//! `ixbuild run --commits` and `ixbuild bisect`.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use console::style;
use ixbuild_core::text::{count, shell_word, some_of};
use ixbuild_plan::Selection;
use ixbuild_results::compare::Comparison;
use ixbuild_run::Options;
use ixbuild_run::backfill::Backfill;
use ixbuild_run::bisect::{Bisection, Conclusion};
use ixbuild_run::budgeted::{BudgetedRunner, Halt};
use ixbuild_store::Store;
use ixbuild_validity::range::CommitRange;

use crate::measuring::Reporter;
use crate::output::{self, cell};
use crate::{Done, Limits, Session, run};

/// How many reasons for gaps, suspects or rows are listed.
const MOST_LISTED: usize = 12;

pub fn backfill(
    range: &CommitRange,
    store: &Store,
    selection: &Selection,
    options: Options,
    out: &mut dyn Write,
) -> Done {
    let (mut reporter, mut backfill) = (Reporter::new(store), Backfill::default());
    let mut runner =
        BudgetedRunner::new(store, Options { lent: range.lent.clone(), ..options }, &mut reporter);
    let ending = backfill.run(range, selection, &mut runner);
    let has_unsent = runner.has_unsent;
    let Backfill { commits, ran, reused, failed, gaps, has_blocked, .. } = backfill;
    let mut lines = Vec::from_iter(gaps.iter().take(MOST_LISTED).map(|(why, commits)| {
        format!("No result at {}: {why}", some_of(commits.iter().map(|commit| commit.short()), 3))
    }));
    if has_blocked {
        lines.push("`--with PATH` lends old commits a benchmark that they lack.".to_owned());
    }
    let failures = if failed > 0 { format!(", {} failed", failed) } else { String::new() };
    lines.push(format!("{}: {} ran, {} reused{failures}.", count(commits, "commit"), ran, reused));
    let left = count(range.commits.len() - commits, "commit");
    let code = match ending {
        Err(Halt::Error(error)) => return Err(error.into()),
        Err(Halt::Interrupted) => reporter.exit_code(),
        Err(Halt::OverBudget(why)) => {
            lines.push(format!(
                "The budget leaves out {left}: with the next, {why}. The same command goes on from there."
            ));
            u8::from(failed > 0 || has_unsent || commits == 0)
        }
        Ok(()) => u8::from(failed > 0 || has_unsent || ran + reused == 0),
    };
    if ran + reused > 0 {
        let names = Vec::from_iter(selection.names.iter().map(|name| shell_word(name))).join(" ");
        lines.push(format!(
            "`ixbuild history {}` shows the results.",
            if names.is_empty() { "'*'" } else { &names }
        ));
    }
    // The exit code must say how the jobs went, whether or not anyone reads this.
    _ = lines.iter().try_for_each(|line| writeln!(out, "{}", cell(line)));
    Ok(code)
}

/// Find the commit at which a benchmark got slower or faster
#[derive(Args)]
#[command(mut_arg("max_gpu_hours", |flag| flag.help("Spend no more GPU-hours, going by past durations")))]
#[command(mut_arg("max_jobs", |flag| flag.help("Measure no more jobs, counting each once for each commit")))]
#[command(after_help = "Examples:
  ixbuild bisect v1.0..HEAD sort
  ixbuild bisect HEAD~100.. sort/size1000 --metric peak_mb --with benchmarks/

Exit codes: 0 it names a commit or a range; 1 nothing moved; 3 it is inconclusive.")]
pub struct Bisect {
    /// The move came after A, and no later than B
    #[arg(value_name = "A..B")]
    range: String,
    /// Keys, job ids, or globs over either. Of several jobs, it follows the one that moved most
    #[arg(value_name = "KEY|JOB|GLOB", required = true)]
    names: Vec<String>,
    /// A metric, or a path into the outputs such as runs.0.ms; repeat it for more
    #[arg(long, value_name = "FIELD")]
    metric: Vec<String>,
    /// Take this file or folder from the work tree at every commit, such as a benchmark that is new
    #[arg(long, value_name = "PATH")]
    with: Vec<String>,
    #[command(flatten)]
    limits: Limits,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
}

impl Bisect {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let workspace = session.workspace()?;
        let range = CommitRange::parse(workspace, &self.range, &self.with, &session.folder)?;
        let store = session.store(workspace)?;
        run::recover(workspace, &store, session)?;
        let (mut reporter, mut found) = (Reporter::new(&store), Bisection::default());
        let mut runner = BudgetedRunner::new(
            &store,
            Options { lent: range.lent.clone(), ..self.limits.options(session) },
            &mut reporter,
        );
        let halt = match found.run(&range, &self.names, &self.metric, &mut runner) {
            Err(Halt::Error(error)) => return Err(error.into()),
            Err(Halt::Interrupted) => Some(("it was interrupted".to_owned(), reporter.exit_code())),
            Err(Halt::OverBudget(why)) => Some((format!("with the next step, {why}"), 3)),
            Ok(()) => None,
        };
        if let Some((why, _)) = &halt {
            found.conclusion = Conclusion::Inconclusive;
            found.summary = format!("{why}. The same command goes on from the stored results");
        }
        // The exit code must give the answer, whether or not anyone reads this.
        _ = match self.format {
            Format::Json => output::json(out, &found),
            Format::Table => self.print(&found, &range, out),
        };
        Ok(halt.map(|(_, code)| code).unwrap_or(match found.conclusion {
            Conclusion::Commit | Conclusion::Failures | Conclusion::Gradual => 0,
            Conclusion::NoMove => 1,
            Conclusion::Inconclusive => 3,
        }))
    }

    fn print(&self, found: &Bisection, range: &CommitRange, out: &mut dyn Write) -> io::Result<()> {
        let summary = found.summary.trim_end_matches('.');
        let (after, last) = (found.after.as_ref().map(|commit| commit.id.short()), found.commits.last());
        let span = after
            .as_ref()
            .zip(last)
            .map(|(after, last)| format!("{after}..{}", last.id.short()))
            .unwrap_or_default();
        let headline = match found.conclusion {
            Conclusion::Commit => format!("At {}, {summary}.", found.commits[0].id.short()),
            Conclusion::Failures => {
                format!("Within {span}, {summary}. The job fails in between, so that cannot be split.")
            }
            Conclusion::Gradual => {
                format!("Within {span}, {summary}. Neither half moves it past the tolerance and the noise.")
            }
            Conclusion::NoMove => format!("Nothing moved in {}: {summary}.", self.range),
            Conclusion::Inconclusive if span.is_empty() => format!("Inconclusive: {summary}."),
            Conclusion::Inconclusive => format!("Inconclusive: {summary}. So far it points to {span}."),
        };
        writeln!(out, "{}", style(cell(headline)).bold())?;
        let Some((after, last)) = after.zip(last) else { return Ok(()) };
        writeln!(out)?;
        found.commits.iter().take(MOST_LISTED).try_for_each(|commit| writeln!(out, "{}", cell(commit)))?;
        if found.commits.len() > MOST_LISTED {
            writeln!(
                out,
                "and {} that change the job",
                count(found.commits.len() - MOST_LISTED, "more commit")
            )?;
        }
        found.edit.iter().try_for_each(|line| writeln!(out, "  {}", cell(line)))?;
        if !found.rows.is_empty() {
            writeln!(out)?;
            output::headed_table(out, Comparison::COLUMNS, found.rows.iter().take(MOST_LISTED))?;
        }
        let commits = count(range.commits.len(), "commit");
        writeln!(
            out,
            "\nOf {commits}, {} may change the job. {} had no result, and {} measured.",
            found.versions,
            found.measured,
            if found.measured == 1 { "was" } else { "were" }
        )?;
        let id = last.id.short();
        if !found.elsewhere.is_empty() {
            let (first, end) = (&range.commits[0], range.commits[range.commits.len() - 1].id.short());
            let start = first.parents.first().unwrap_or(&first.id).short();
            let rest = [(&start, &after), (&id, &end)]
                .into_iter()
                .filter(|(from, to)| from != to)
                .map(|(from, to)| format!("{from}..{to}"));
            let (moves, rest) = (some_of(&found.elsewhere, 3), Vec::from_iter(rest).join(" and "));
            if !rest.is_empty() {
                writeln!(
                    out,
                    "{}",
                    cell(format_args!(
                        "The samples at the range's ends differ otherwise: {moves}. Unless that is noise, the rest lies in {rest}."
                    ))
                )?;
            }
        }
        if found.conclusion == Conclusion::Commit && last.parents.len() > 1 {
            writeln!(out, "It is a merge. To look inside, bisect {id}^1..{id}^2.")?;
        }
        Ok(())
    }
}
