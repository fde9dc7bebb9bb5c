//! Drafts the entry that says that some parameters' new values only describe what already ran.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexSet;
use ixbuild_config::changelog::Pin;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{self, Job};
use ixbuild_core::text::{change as old_to_new, some_of};
use ixbuild_validity::change::Change;
use ixbuild_validity::relabel::{Former, differing, label};

use super::add::Request;
use super::style::Draft;

const DECLARE: &str = "declare the change with `ixbuild changelog add` and no --relabel";

pub fn draft(change: &Change, request: &Request) -> Result<Draft> {
    let (before, after) = (change.diff.before, change.diff.after);
    let names = Vec::from_iter(request.relabel.iter().map(String::as_str));
    if let Some(name) = names.iter().find(|name| ["image", "runner", "gpus"].contains(name)) {
        return Err(Error::input(format!("`{name}` says what runs, so it cannot be relabelled"), DECLARE));
    }
    let [old, new] = [before, after].map(|side| side.jobs_of(|key| request.takes_key(key)));
    after.resolve(&new)?;
    let identities = |jobs: Vec<&Job>| HashSet::<_>::from_iter(jobs.iter().map(|job| job.identity()));
    let had = identities(old.iter().map(|&job| before.job(job)).collect());
    let has = identities(new.iter().map(|&job| after.job(job)).collect());
    let gone =
        Vec::from_iter(old.iter().map(|&job| before.job(job)).filter(|job| !has.contains(&job.identity())));
    let (mut draft, mut values) = (Draft::default(), BTreeMap::<_, IndexSet<_>>::new());
    let (mut keys, mut nearest) = (IndexSet::new(), None::<BTreeSet<&str>>);
    for (job, resolved) in new.iter().map(|&job| (after.job(job), after.resolved(job))) {
        if had.contains(&job.identity()) || is_pinned(change, job) {
            continue;
        }
        let alike = gone.iter().filter(|old| (&old.key, old.kind) == (&job.key, job.kind));
        let alike = Vec::from_iter(alike.map(|old| (*old, differing(&old.params, &job.params))));
        let fits = |differing: &BTreeSet<&str>| differing.iter().all(|name| names.contains(name));
        let (earlier, differing) =
            match &Vec::from_iter(alike.iter().filter(|(_, differing)| fits(differing)))[..] {
                [only] => *only,
                [] => {
                    let relevant = alike
                        .into_iter()
                        .map(|(_, all)| all)
                        .filter(|all| names.iter().any(|name| all.contains(name)));
                    nearest = relevant.chain(nearest).min_by_key(BTreeSet::len);
                    continue;
                }
                several => return Err(ambiguous(job, several.iter().map(|(old, _)| old.id.as_str()))),
            };
        if let Err(why) = Former::of(after, (job, resolved), (earlier.id.clone(), earlier.params.clone()))? {
            return Err(Error::input(format!("{} cannot be relabelled: {why}", job.id), DECLARE));
        }
        let pin =
            Pin { path: earlier.id.to_string(), before: label(&earlier.params), after: label(&job.params) };
        if draft.jobs.iter().any(|other| other.before == pin.before && other.after != pin.after) {
            return Err(ambiguous(job, [earlier.id.as_str()]));
        }
        for &name in differing {
            let [was, now] = [earlier, job].map(|job| job.params.get(name).map(job::text_of));
            values.entry(name.to_owned()).or_default().insert(old_to_new(was.as_deref(), now.as_deref()));
        }
        keys.insert(job.key.to_string());
        draft.jobs.push(pin);
    }
    if draft.jobs.is_empty() {
        let hint = nearest
            .map(|all| format!("the nearest differs in {}; name all that are labels", some_of(all, 8)));
        let message =
            format!("no job of this change differs from an earlier one in {} alone", names.join(" and "));
        return Err(Error::input(message, hint.unwrap_or("--base starts the change elsewhere".to_owned())));
    }
    let relabel = values.into_iter().map(|(name, values)| (name, some_of(values, 3))).collect();
    Ok(Draft { keys: keys.into_iter().collect(), relabel, ..draft })
}

/// Whether an entry of the change relabels a job already.
fn is_pinned(change: &Change, job: &Job) -> bool {
    change.entries.iter().flat_map(|entry| &entry.relabelled).any(|pin| pin.after == label(&job.params))
}

fn ambiguous<'a>(job: &Job, earlier: impl IntoIterator<Item = &'a str>) -> Error {
    let message =
        format!("{} cannot be paired with one earlier job alone: see {}", job.id, some_of(earlier, 3));
    Error::input(message, "relabel one value at a time, and add new points in another change")
}
