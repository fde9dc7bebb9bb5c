//! Writes a run's outputs where the caller wants them.

use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::Step;
use ixbuild_core::tree::path;
use ixbuild_store::{self as store, Store, Unreadable, short_hash};

use crate::{Outcome, Report};
use ixbuild_plan::Plan;
use ixbuild_results::deliver;
use ixbuild_results::deliver::{BEHIND, Delivery, ORIGINS, Origin, Written};

/// In the store: for each folder that was given as `--out`, the files that were written there.
const LISTS: &str = "delivered";

impl Report {
    /// Writes each job's outputs to `folder/<job id>`. Its earlier outputs go, even if it has no result now, so
    /// that they cannot pass for new ones. Gives the files of the user's that had to be renamed.
    pub fn deliver(&mut self, plan: &Plan, store: &Store, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut delivery = Delivery::to(folder, &plan.revisions.head.tree)?;
        let absolute = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let list = store
            .home
            .join(LISTS)
            .join(format!("{:016x}.json", short_hash(absolute.as_os_str().as_encoded_bytes())));
        let listed: Written =
            fs::read(&list).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let ids: std::collections::HashSet<_> = plan.items.iter().map(|item| item.job.id.as_str()).collect();
        let (mut earlier, others): (Written, Written) = listed.into_iter().partition(|(file, _)| {
            path::ancestors(file).chain(file.strip_suffix(BEHIND)).any(|job| ids.contains(job))
                || file == ORIGINS
        });
        // The other jobs' files stay, and so does what is known of them.
        let mut origins = deliver::read_origins(folder).unwrap_or_default();
        if let Some(bytes) = fs::read(folder.join(ORIGINS)).ok().filter(|_| !origins.is_empty()) {
            earlier.insert((ORIGINS.to_owned(), Digest::of(bytes)));
        }
        origins.retain(|id, _| !ids.contains(id.as_str()));
        for ((item, outcome), sample) in plan.items.iter().zip(&mut self.outcomes).zip(&self.samples) {
            let id = item.job.id.as_str();
            // Another clone or release may have written the folder.
            if folder.join(id).exists() {
                let index = &plan.freshness.index;
                let results =
                    index.of_job(&item.job.id).chain(index.of_job(&item.job.id.of_step(Step::Process)));
                let records = results.filter_map(|stored| stored.record().ok());
                records.for_each(|record| earlier.extend(deliver::outputs(id, &record)));
            }
            if item.is_behind() {
                delivery.add(&format!("{id}{BEHIND}"), (plan.reasons(item).join("\n") + "\n").as_bytes())?;
            }
            let mut add = |sample| {
                let origin = Origin::of(
                    &plan.revisions.head.tree,
                    item.resolved.fingerprint,
                    sample,
                    item.is_behind(),
                )?;
                delivery.add_sample(id, sample).map(|()| origins.insert(id.to_owned(), origin))
            };
            match sample.as_ref().map(&mut add) {
                Some(Err(Unreadable::Failed(error))) => return Err(error),
                Some(Err(Unreadable::Damaged(what))) => {
                    *outcome =
                        Outcome::failed(format!("its stored result was damaged during the run: {what}"));
                    self.summary.failed += 1;
                }
                _ => {}
            }
        }
        delivery.add_origins("", &origins)?;
        let all: Written = others.into_iter().chain(delivery.files.clone()).collect();
        let moved = delivery.finish(&earlier)?;
        // Without the list, the records still say what was written, until `gc` drops them.
        if let (Ok(_writing), Ok(bytes)) = (store.writing(), serde_json::to_vec(&all)) {
            _ = store::make_folder(&store.home.join(LISTS)).and_then(|()| fs::write(list, bytes));
        }
        Ok(moved)
    }
}
