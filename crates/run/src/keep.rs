//! Carries a build tool's cache, such as Cargo's `target`, from one build to the next.
//!
//! The outputs must equal those of a clean build. A build tool only promises that for the inputs that it knows of, so the
//! cache is kept with all that earlier builds read into it:
//!
//! - If one of those files outside the workspace has changed, such as the compiler, the cache is dropped beforehand.
//! - If one inside has changed and the build does not read it again, as when a Makefile omits a header, the build is
//!   repeated without the cache.
//! - All of them count as inputs of the new build, which may not have had to read them.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{ManifestEntry, Part, Section};
use ixbuild_core::tree::checkout::Contents;
use ixbuild_core::tree::path;
use ixbuild_observe::Findings;
use ixbuild_store::{JOBS, Store, remove_folder};
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};
use serde::{Deserialize, Serialize};

use crate::executor::Launch;

/// The file that holds the [`Past`]. It is taken out of the cache during a build, so a build that is killed leaves none.
const PAST: &str = "past.json";

/// What earlier builds have read into a cache.
#[derive(Default, Serialize, Deserialize)]
struct Past {
    observed: Vec<ManifestEntry>,
    /// The files of the workspace that they read, each with its content then.
    sources: BTreeMap<String, Digest>,
    /// The paths among `observed` that have changed, and that no build has looked at since.
    changed: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Kept {
    cache: PathBuf,
    folders: Vec<String>,
}

fn read_past(folder: &Path) -> Option<Past> {
    serde_json::from_slice(&fs::read(folder.join(PAST)).ok()?).ok()
}

impl Kept {
    /// Moves a build's cache into the folder where it is about to run. With `is_clean`, it starts with none.
    pub fn restore(
        store: &Store,
        head: &Snapshot,
        (job, resolved): (&Job, &Resolved),
        launch: &Launch,
        is_clean: bool,
    ) -> Result<Self> {
        let folders = patterns(resolved.setup.task.keep.iter(), &launch.env);
        let folders = Vec::from_iter(
            folders.iter().map(|name| name.trim_start_matches("./").trim_end_matches('/').to_owned()),
        );
        // Other flags need other objects, and a pull request's cache must not reach a trusted build.
        let [own, setup, _] = resolved.manifest.parts().map(|part| part.digest().to_string());
        let key = Digest::of_parts([own, setup, store.scope.to_string()].iter().chain(&folders));
        let cache = store.folder.join(JOBS).join(format!("kept-{}", key.short(16)));
        let restoring = || format!("cannot move the build's cache from {}", cache.display());

        let usable = read_past(&cache).filter(|_| !is_clean).and_then(|mut past| {
            let changes = head.changed_since(job, resolved, &Part::from(past.observed.clone()));
            past.changed.extend(changes.iter().map(|change| change.entry.name.to_string()));
            past.observed.retain(|entry| changes.iter().all(|change| change.entry != *entry));
            changes.iter().all(|change| !change.entry.section.is_of_host()).then_some(past)
        });
        _ = fs::remove_file(cache.join(PAST));
        for (number, name) in folders.iter().enumerate() {
            let (from, to) = (cache.join(number.to_string()), path::on_disk(&launch.workspace, name));
            if fs::read_dir(&to).is_ok_and(|mut entries| entries.next().is_some()) {
                return Err(Error::input(
                    format!("`keep` names {name}, which holds tracked files"),
                    "name a folder that only the build writes to",
                ));
            }
            if usable.is_some() && from.exists() {
                fs::create_dir_all(to.parent().unwrap_or(&to))
                    .and_then(|()| fs::rename(from, to))
                    .context(restoring)?;
            }
        }
        let past = serde_json::to_vec(&usable.unwrap_or_default()).expect("it is plain data");
        fs::write(launch.folder.join(PAST), past).context(restoring)?;
        _ = remove_folder(&cache);
        Ok(Self { cache, folders })
    }

    /// Moves the cache out of the folder where the build ran, and adds what earlier builds read to its `findings`. Without
    /// findings the cache is dropped. Gives a changed input that a build which passed has overlooked, if there is one.
    pub fn save(&self, launch: &Launch, findings: Option<&mut Findings>, has_passed: bool) -> Option<String> {
        let followed = findings.filter(|findings| findings.is_complete);
        let mut past = read_past(&launch.folder).zip(launch.outputs.contents());
        let overlooked = match (&mut past, followed) {
            (Some((past, contents)), Some(findings)) => {
                self.merge(past, contents, findings).filter(|_| has_passed)
            }
            // The cache has entered a build of which too little is known.
            (past, _) => past
                .take()
                .filter(|(past, _)| has_passed && !past.sources.is_empty())
                .map(|_| "its inputs".to_owned()),
        };
        // The next build must make its outputs anew, so that one which it no longer makes cannot pass for its own.
        let outputs = launch.outputs.declared(&launch.workspace);
        let save = |past: &Past| {
            fs::create_dir_all(&self.cache)?;
            outputs
                .keys()
                .filter(|name| self.holds(name))
                .try_for_each(|name| fs::remove_file(path::on_disk(&launch.workspace, name)))?;
            for (number, name) in self.folders.iter().enumerate() {
                let from = path::on_disk(&launch.workspace, name);
                if from.is_dir() && !from.is_symlink() {
                    fs::rename(from, self.cache.join(number.to_string()))?;
                }
            }
            fs::write(self.cache.join(PAST), serde_json::to_vec(past)?)
        };
        // Without a cache, the next build only takes longer.
        _ = past.filter(|_| overlooked.is_none()).map(|(past, _)| save(&past));
        overlooked
    }

    fn holds(&self, name: &str) -> bool {
        self.folders.iter().any(|folder| path::below(name, folder).is_some())
    }

    /// Adds a build's reads to the past, and the past to its findings. Gives a changed input that it did not look at.
    fn merge(&self, past: &mut Past, contents: &Contents, findings: &mut Findings) -> Option<String> {
        let content = |name: &str| contents.get(name).map(|copied| copied.identity());
        past.sources.extend(findings.read.iter().filter_map(|name| Some((name.clone(), content(name)?))));
        findings.entries.retain(|entry| entry.section.is_of_host() || !self.holds(&entry.name));
        let looked_at: HashSet<&str> = findings
            .entries
            .iter()
            .map(|entry| &*entry.name)
            .chain(findings.read.iter().map(String::as_str))
            .collect();
        past.changed.retain(|name| !looked_at.contains(&**name));

        let new: HashSet<(Section, _)> =
            findings.entries.iter().map(|entry| (entry.section, entry.name.clone())).collect();
        past.observed.retain(|entry| !new.contains(&(entry.section, entry.name.clone())));
        past.observed.append(&mut findings.entries);
        findings.entries.clone_from(&past.observed);
        let unread =
            past.sources.iter().find(|(name, then)| content(name) != Some(**then)).map(|(name, _)| name);
        unread.or(past.changed.first()).cloned()
    }
}
