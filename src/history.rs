//! `ixbuild history`.

use std::io::Write;

use clap::Args;
use console::style;
use ixbuild_core::text::clip;
use ixbuild_plan::failing::Failures;
use ixbuild_results::compare::{noise_text, unknown_metric};
use ixbuild_results::history::{Entry, Historian};
use ixbuild_results::judge::Verdict;
use ixbuild_validity::freshness::VerifyLevel;

use crate::output::{self, Format, cell, heading};
use crate::{Done, Session};

/// Show metrics over the commits that were measured, and mark where they stepped
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild history gzip-text/conc1-level9
  ixbuild history gzip-text --metric mb_per_second --last 10")]
pub struct History {
    #[arg(value_name = "KEY|JOB|GLOB", required = true)]
    names: Vec<String>,
    /// A metric, or a path into the outputs such as runs.0.ms; repeat it for more
    #[arg(long, value_name = "FIELD")]
    metric: Vec<String>,
    /// Show this many measurements of each job
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    last: u32,
    /// Follow the history of this commit in place of the work tree's
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

const COLUMNS: [&str; 8] = ["Commit", "Measured", "Value", "Samples", "Change", "Noise", "Step", "Subject"];

impl History {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = session.revisions(None, self.head.as_deref())?;
        let (head, jobs) = (&revisions.head, revisions.named(&self.names)?);
        head.resolve(&jobs)?;
        let store = session.store(head.workspace)?;
        let freshness = revisions.freshness(revisions.index(&store)?, VerifyLevel::Quick);
        let historian = Historian::new(&freshness)?;
        let timelines = historian.timelines(&jobs, &self.metric, self.last as usize)?;
        if let Some(name) = self.metric.iter().find(|name| timelines.iter().all(|own| own.metric != **name)) {
            let usual = historian.timelines(&jobs, &[], 1)?;
            if !usual.is_empty() {
                return Err(unknown_metric(name, usual.iter().map(|own| &*own.metric)).into());
            }
        }
        if let Format::Json = self.format {
            output::json(out, &serde_json::json!({ "timelines": timelines }))?;
            return Ok(0);
        }
        if timelines.is_empty() {
            writeln!(out, "No result with a number was measured on this branch.")?;
        }
        for timeline in &timelines {
            let point = timeline.point.iter().map(|point| format!(", {point}")).collect::<String>();
            let unit = timeline.unit.iter().map(|unit| format!(", in {unit}")).collect::<String>();
            let (title, rows) = (
                format!("{}{point}: {}{unit}", timeline.job, timeline.metric),
                timeline.entries.iter().map(row),
            );
            if let Format::Markdown = self.format {
                writeln!(out, "### {}\n", output::markdown(title))?;
                output::markdown_table(out, &COLUMNS, rows)?;
            } else {
                writeln!(out, "{}", style(cell(title)).bold())?;
                let rows = rows.map(|row| row.iter().map(cell).collect());
                output::table(out, [heading(COLUMNS)].into_iter().chain(rows))?;
                writeln!(out)?;
            }
        }
        let entries = || timelines.iter().flat_map(|own| &own.entries);
        if entries().any(|entry| entry.credit()[0].ends_with('+')) {
            writeln!(out, "A + marks uncommitted edits on top of that commit.")?;
        }
        if entries()
            .any(|entry| entry.is_step() && entry.change.is_some_and(|own| own.noise_percent.is_none()))
        {
            writeln!(
                out,
                "One sample at each commit cannot tell a step from noise. To take more, set `repeat: 5`."
            )?;
        }
        let failures = Failures::of(&store);
        for (job, resolved) in jobs.iter().map(|&job| (head.job(job), head.resolved(job))) {
            if freshness.best_result(job, resolved)?.is_err()
                && let Some(failure) = failures.last(&freshness, job, resolved, None)?
            {
                let line = format!("{} {failure} with today's inputs.", job.id);
                writeln!(
                    out,
                    "{}",
                    if self.format == Format::Markdown { output::markdown(line) } else { cell(line) }
                )?;
            }
        }
        Ok(0)
    }
}

fn row(entry: &Entry) -> Vec<String> {
    let (Entry { version, estimate, change, .. }, [commit, subject]) = (entry, entry.credit());
    vec![
        commit,
        version.measured.strftime("%Y-%m-%d").to_string(),
        estimate.to_string(),
        estimate.samples.to_string(),
        change.and_then(|own| own.percent).map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
        change.map(|own| own.noise_percent.map_or("unknown".to_owned(), noise_text)).unwrap_or_default(),
        change
            .map(|own| own.verdict)
            .filter(|&own| own != Verdict::WithinNoise)
            .map(|own| own.to_string())
            .unwrap_or_default(),
        clip(&subject, 300),
    ]
}
