//! Adds the evidence to a request for a waiver, and refuses one that the evidence contradicts.

use ixbuild_core::error::{Error, Result};
use ixbuild_core::text::some_of;
use ixbuild_plan::edit::add::Request;
use ixbuild_plan::{Plan, Selection};
use ixbuild_store::Store;
use ixbuild_validity::Revisions;
use ixbuild_validity::ledger::{Depth, PENDING};

use super::{Backlog, Finding};

/// The jobs of the requested keys that did not move across a change, and those that it alone moved.
fn evidence(backlog: &Backlog, depth: Depth, request: &Request) -> [Vec<String>; 2] {
    let (mut still, mut moved) = (Vec::new(), Vec::new());
    for check in backlog.checks.iter().filter(|check| check.lags.iter().any(|lag| lag.depth == depth)) {
        let job = backlog.job(check.job);
        match &check.finding {
            _ if !request.takes_key(&job.key) => {}
            Finding::Still { .. } => still.push(job.id.to_string()),
            Finding::Moved(how) if check.lags.len() == 1 => moved.push(format!("{} ({how})", job.id)),
            _ => {}
        }
    }
    [still, moved]
}

/// Completes a request to waive these landed commits.
pub fn waive_commits(
    revisions: &Revisions,
    store: &Store,
    commits: &[String],
    request: &mut Request,
) -> Result<()> {
    let (plan, mut depths) = (Plan::new(revisions, store, &Selection::default())?, Vec::new());
    for revision in commits {
        let commit = revisions.head.workspace.repo("--commit")?.resolve(revision)?;
        let Some(depth) = plan.freshness.decisions.history.depth_of(revision)? else {
            let message = format!("{revision} is no first-parent commit of the base branch");
            return Err(Error::input(
                message,
                "`ixbuild plan --behind` lists the commits that can be waived",
            ));
        };
        depths.push(depth);
        request.commits.push(commit);
    }
    let backlog = Backlog::of(&plan, &depths)?;
    for (revision, depth) in commits.iter().zip(depths) {
        let [still, moved] = evidence(&backlog, depth, request);
        if !moved.is_empty() {
            let hint =
                "name the keys that it does not move, and measure the others with `ixbuild run --catch-up`";
            return Err(Error::input(format!("{revision} was seen to move {}", some_of(moved, 3)), hint));
        }
        request.checked.push(still);
    }
    Ok(())
}

/// Completes a request to waive the edits of the change itself. It may be for some files only, so no move contradicts it.
pub fn cite_checks(revisions: &Revisions, store: &Store, request: &mut Request) -> Result<()> {
    // A fault of the changelog is reported where the entry is written.
    if let Ok(plan) = Plan::new(revisions, store, &Selection::default()) {
        let [still, _] = evidence(&Backlog::of(&plan, &[])?, PENDING, request);
        request.checked.push(still);
    }
    Ok(())
}
