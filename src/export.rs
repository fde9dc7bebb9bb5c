//! `ixbuild export`.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use ixbuild_core::text::count;
use ixbuild_results::export;

use crate::output::{cell, say};
use crate::{Done, Range, Session};

/// Write whole curves, fresh and reused points together, each point with its provenance
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild export gzip-text --out results
  ixbuild export --base origin/main --out results")]
pub struct Export {
    /// Export the curves of these keys; by default all, or those that the change touches
    #[arg(value_name = "KEY|GLOB")]
    names: Vec<String>,
    #[command(flatten)]
    range: Range,
    /// Receives results.json, results.csv, outputs/ and, for InferenceX's scenarios, agg_bmk.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write curves that lack points too, though publishing them removes those points
    #[arg(long)]
    partial: bool,
    /// Write every sample too: in results.json, in samples.csv and under samples/
    #[arg(long)]
    samples: bool,
}

impl Export {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = self.range.open(session)?;
        let store = session.store(revisions.head.workspace)?;
        let export = export::Export::gather(revisions, &store, &self.names, self.partial)?;
        export.warnings.iter().for_each(|warning| say(format_args!("warning: {}", cell(warning))));
        for skipped in &export.skipped {
            say(format_args!("skipped: {}: {}", skipped.job.id, cell(&skipped.reason)));
        }
        for (curve, jobs) in &export.lacking {
            let (level, fate) =
                if self.partial { ("warning", "is partial") } else { ("error", "is refused") };
            let results = count(jobs.len(), "result");
            say(format_args!("{level}: the curve {} {fate}, for lack of {results}:", cell(curve)));
            jobs.iter().for_each(|(job, why)| say(format_args!("  {}: {}", job.id, cell(why))));
        }
        let refused = !export.lacking.is_empty() && !self.partial;
        if refused {
            say("hint: run those jobs, or pass --partial to drop their points");
        }
        if refused && export::is_export(&self.out) {
            writeln!(
                out,
                "Exported nothing. The earlier export in {} is left as it was.",
                self.out.display()
            )?;
            return Ok(1);
        }
        if !refused || !export.points.is_empty() {
            crate::output::warn_of_renamed(&export.write(&self.out, &revisions.head.tree, self.samples)?);
        }
        let curves: HashSet<_> = export.points.iter().map(|point| point.curve()).collect();
        let behind = export.points.iter().filter(|point| point.is_behind()).count();
        let behind = (behind > 0).then(|| format!(" Marked as behind: {}.", count(behind, "result")));
        writeln!(
            out,
            "Exported {} of {} to {}.{}",
            count(export.points.len(), "result"),
            count(curves.len(), "curve"),
            self.out.display(),
            behind.unwrap_or_default()
        )?;
        Ok(refused.into())
    }
}
