//! `ixbuild compare`.

use std::io::Write;

use clap::Args;
use ixbuild_core::error::Error;
use ixbuild_core::job::JobKind;
use ixbuild_core::text::figure;
use ixbuild_engine::results::compare::{self, Comparison, Sample};

use crate::output::{self, Format, cell, heading};
use crate::{Done, Range, Session};

/// Show stored metrics before and after a change, point by point
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild compare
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
    /// A field of the JSON outputs, with dots between nested names; repeat it for more
    #[arg(long, value_name = "FIELD")]
    metric: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Compare {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = match self.since {
            None => session.branch(self.base, self.head.as_deref())?,
            since => Range { base: None, since, head: self.head }.open(session)?,
        };
        let (head, base) = (&revisions.head, revisions.base.as_ref().expect("a branch has a base"));
        let mut jobs = revisions.named(&self.names)?;
        jobs.retain(|&job| head.job(job).kind == JobKind::Throughput);
        let sides =
            compare::sides(revisions, base, &revisions.index(&session.store(head.workspace)?)?, &jobs)?;
        let comparisons: Vec<_> = sides.iter().flat_map(|sides| sides.compare(&self.metric)).collect();
        let has_results = sides.iter().any(|sides| sides.before.len() + sides.after.len() > 0);
        if let Some(name) = self
            .metric
            .iter()
            .find(|name| has_results && !comparisons.iter().any(|found| found.metric == **name))
        {
            return Err(Error::input(
                format!("no result has a number named `{name}`"),
                "`ixbuild export` shows the fields",
            )
            .into());
        }
        let names = ["Job", "Metric", "Before", "After", "Change"];
        match self.format {
            Format::Json => output::json(out, &serde_json::json!({ "points": comparisons }))?,
            _ if comparisons.is_empty() => {
                writeln!(out, "No job has a stored result that the change replaces or adds.")?
            }
            Format::Markdown => output::markdown_table(out, &names, comparisons.iter().map(row))?,
            Format::Table => output::table(
                out,
                [heading(names)]
                    .into_iter()
                    .chain(comparisons.iter().map(|found| row(found).iter().map(cell).collect())),
            )?,
        }
        Ok(0)
    }
}

fn row(found: &Comparison) -> Vec<String> {
    let show = |sample: &Sample| {
        let Sample { value, least, most, results, behind } = *sample;
        let range = (results > 1).then(|| format!(" ({} to {} in {results})", figure(least), figure(most)));
        format!("{}{}{}", figure(value), range.unwrap_or_default(), if behind { ", behind" } else { "" })
    };
    let job = found.point.as_ref().map_or(found.job.to_string(), |point| format!("{}, {point}", found.job));
    vec![
        job,
        found.metric.clone(),
        found.before.as_ref().map_or("no result".to_owned(), show),
        found.after.as_ref().map_or(if found.behind { "behind" } else { "no result" }.to_owned(), show),
        found.percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
    ]
}
