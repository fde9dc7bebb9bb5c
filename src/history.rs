//! `ixbuild history`.

use std::io::Write;

use clap::Args;
use console::style;
use ixbuild_core::text::clip;
use ixbuild_plan::failing::Failures;
use ixbuild_results::compare::noise_text;
use ixbuild_results::history::{Entry, Historian};
use ixbuild_results::judge::Verdict;
use ixbuild_validity::freshness::VerifyLevel;

use crate::output::{self, Format, cell};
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
        historian.refuse_unknown_metrics(&jobs, &self.metric, &timelines)?;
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
            let title = format!("{}{point}: {}{unit}", timeline.job, timeline.metric);
            let rows = timeline.entries.iter().map(row);
            if let Format::Markdown = self.format {
                writeln!(out, "### {}\n", output::markdown(title))?;
                output::markdown_table(out, &COLUMNS, rows)?;
            } else {
                writeln!(out, "{}", style(cell(title)).bold())?;
                output::headed_table(out, COLUMNS, rows)?;
                writeln!(out)?;
            }
        }
        let entries = || timelines.iter().flat_map(|timeline| &timeline.entries);
        if entries().any(|entry| entry.credit()[0].ends_with('+')) {
            writeln!(out, "A + marks uncommitted edits on top of that commit.")?;
        }
        let mut steps = entries().filter(|entry| entry.is_step()).filter_map(|entry| entry.change);
        if steps.any(|step| step.noise_percent.is_none()) {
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
                let escape = if self.format == Format::Markdown { output::markdown } else { cell };
                writeln!(out, "{}", escape(line))?;
            }
        }
        Ok(0)
    }
}

fn row(entry: &Entry) -> Vec<String> {
    let (Entry { version, estimate, change, .. }, [commit, subject]) = (entry, entry.credit());
    let percent = change.and_then(|change| change.percent);
    let noise = change.map(|change| change.noise_percent.map_or("unknown".to_owned(), noise_text));
    let step = change.filter(|change| change.verdict != Verdict::WithinNoise);
    vec![
        commit,
        version.measured.strftime("%Y-%m-%d").to_string(),
        estimate.to_string(),
        estimate.samples.to_string(),
        percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
        noise.unwrap_or_default(),
        step.map(|change| change.verdict.to_string()).unwrap_or_default(),
        clip(&subject, 300),
    ]
}
