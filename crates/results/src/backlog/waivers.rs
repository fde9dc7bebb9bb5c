//! Adds the evidence to a request for a waiver, and refuses one that the evidence contradicts.

use std::collections::BTreeSet;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::text::some_of;
use ixbuild_plan::edit::add::Request;
use ixbuild_plan::{Plan, Selection};
use ixbuild_store::Store;
use ixbuild_validity::Revisions;
use ixbuild_validity::ledger::{Depth, PENDING};

use super::{Backlog, Check, Finding};

/// The checks of the requested keys that span a change.
fn checks<'b>(
    backlog: &'b Backlog,
    depth: Depth,
    request: &'b Request,
) -> impl Iterator<Item = (&'b Check, String)> {
    let spanning = backlog.checks.iter().filter(move |check| check.lags.iter().any(|lag| lag.depth == depth));
    let requested = spanning.filter(|check| request.takes_key(&backlog.job(check.job).key));
    requested.map(|check| (check, backlog.job(check.job).id.to_string()))
}

/// The jobs that did not move across a change.
fn still(backlog: &Backlog, depth: Depth, request: &Request) -> Vec<String> {
    checks(backlog, depth, request)
        .filter(|(check, _)| matches!(check.finding, Finding::Still { .. }))
        .map(|(_, job)| job)
        .collect()
}

/// Refuses to waive every change across which a job has moved or failed.
fn refuse_moves(
    backlog: &Backlog,
    depths: &[Depth],
    request: &Request,
    (what, remedy): (&str, &str),
) -> Result<()> {
    let all = depths.iter().flat_map(|&depth| checks(backlog, depth, request));
    let within = all.filter(|(check, _)| {
        check.other_cause.is_none() && check.lags.iter().all(|lag| depths.contains(&lag.depth))
    });
    let moved = BTreeSet::from_iter(
        within.filter_map(|(check, job)| Some(format!("{job} ({})", check.finding.how()?))),
    );
    if moved.is_empty() {
        return Ok(());
    }
    Err(Error::input(
        format!("{what} was seen to move {}", some_of(moved, 3)),
        format!("name the keys that it does not move, and {remedy}"),
    ))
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
    let remedy = "measure the others with `ixbuild run --catch-up`";
    refuse_moves(&backlog, &depths, request, (&commits.join(" with "), remedy))?;
    request.checked = depths.iter().map(|&depth| still(&backlog, depth, request)).collect();
    Ok(())
}

/// Completes a request to waive the edits of the change itself.
pub fn cite_checks(revisions: &Revisions, store: &Store, request: &mut Request) -> Result<()> {
    // A fault of the changelog is reported where the entry is written.
    let Ok(plan) = Plan::new(revisions, store, &Selection::default()) else { return Ok(()) };
    let backlog = Backlog::of(&plan, &[])?;
    // No move contradicts a waiver of only some files.
    if matches!(&request.covers[..], [(_, files)] if files.is_empty()) {
        refuse_moves(&backlog, &[PENDING], request, ("this change", "declare the others"))?;
    }
    request.checked.push(still(&backlog, PENDING, request));
    Ok(())
}
