//! `ixbuild report`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use ixbuild_core::error::Context;
use ixbuild_plan::Plan;
use ixbuild_results::backlog::Backlog;
use ixbuild_results::report;
use ixbuild_results::report::Axes;

use crate::{Done, Pick, Session};

/// Write one HTML page with the verdict on the change, charts, history, the plan and provenance
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild report --out report.html
  ixbuild report --base main --x conc --y mb_per_second --out report.html")]
pub struct Report {
    #[command(flatten)]
    pick: Pick,
    /// The horizontal axis: a parameter, a metric, or a path into the outputs
    #[arg(long, value_name = "FIELD")]
    x: Option<String>,
    /// The vertical axis
    #[arg(long, value_name = "FIELD")]
    y: Option<String>,
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Report {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let (revisions, store, selection) = self.pick.open(session)?;
        let plan = Plan::new(revisions, &store, &selection)?;
        // Outside git, or with no base branch to find, there is only no verdict.
        let branch =
            revisions.base.is_none().then(|| session.branch(None, self.pick.range.head.as_deref()).ok());
        let compared = branch.flatten().unwrap_or(revisions);
        let mut summary = Vec::from_iter(crate::plan::title(&plan).map(|title| title + "."));
        summary.extend(crate::plan::totals(&plan));
        let criteria = crate::compare::criteria(session, Vec::new())?;
        // With a base, the plan lists only the change's own jobs.
        let whole = revisions.base.as_ref().map(|_| {
            Plan::new(session.revisions(None, self.pick.range.head.as_deref())?, &store, &selection)
        });
        let backlog = crate::backlog::rows(&Backlog::of(whole.transpose()?.as_ref().unwrap_or(&plan), &[])?)?;
        let axes = Axes { x: self.x, y: self.y };
        let page = report::page(&plan, compared, &criteria, &axes, &summary.join(" "), backlog)?;
        let folder = self.out.parent().unwrap_or(&self.out);
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(&self.out, page))
            .context(|| format!("cannot write {}", self.out.display()))?;
        store.note_written(&revisions.head.tree, [self.out.clone()]);
        writeln!(out, "Wrote {}.", self.out.display())?;
        Ok(0)
    }
}
