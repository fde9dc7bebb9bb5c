//! Carries a build tool's cache, such as Cargo's `target`, from one build to the next.
//!
//! The outputs must equal those of a clean build, but a build tool only remakes what it knows to be stale. Make ignores an
//! edit of the Makefile's flags, and CMake that of a cached default. So the cache is kept with a record of what each of its
//! files was [made from](Derivation):
//!
//! - Before a build, the files that were made from a changed source are deleted.
//! - If anything else that earlier builds saw has changed, such as the compiler or a listing, the whole cache is.
//! - If the build then does not read a changed source again, it is repeated without the cache.
//! - All that earlier builds read counts as an input of the new one, which may not have had to read it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{Difference, ManifestEntry, Part, Section};
use ixbuild_core::tree::checkout::Contents;
use ixbuild_core::tree::path;
use ixbuild_observe::{Derivation, Findings, is_readme};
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
    derivations: BTreeSet<Derivation>,
    readmes_of_other_tools: BTreeSet<String>,
    /// The last build failed.
    has_failed: bool,
}

impl Past {
    /// The sources whose content differs in `contents`.
    fn changed<'a>(&'a self, contents: &'a Contents) -> impl Iterator<Item = &'a String> {
        let differs = |(name, then): &(&String, &Digest)| {
            contents.get(name).map(|copied| copied.identity()) != Some(**then)
        };
        self.sources.iter().filter(differs).map(|(name, _)| name)
    }

    /// Whether an entry is a package's README that Cargo alone looked for. That only sets `CARGO_PKG_README`, and Cargo itself compiles
    /// the crates again that use it.
    fn is_cargo_readme(&self, entry: &ManifestEntry) -> bool {
        entry.section == Section::Exists
            && is_readme(Path::new(&*entry.name))
            && !self.readmes_of_other_tools.contains(&*entry.name)
            && self.sources.contains_key(&path::join(path::parent(&entry.name), "Cargo.toml"))
    }

    /// Takes out the derivations that a changed source has entered, directly or through other products. Gives their products.
    fn take_stale(&mut self, contents: &Contents) -> BTreeSet<String> {
        let (mut news, mut stale) = (BTreeSet::from_iter(self.changed(contents).cloned()), BTreeSet::new());
        while !news.is_empty() {
            let reached = self.derivations.extract_if(.., |derivation| !derivation.inputs.is_disjoint(&news));
            news = reached.flat_map(|derivation| derivation.products).collect();
            stale.extend(news.iter().cloned());
        }
        stale
    }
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

        let contents = launch.outputs.contents().unwrap_or_default();
        let mut usable = read_past(&cache).and_then(|mut past| {
            let changes = head.changed_since(job, resolved, &Part::from(past.observed.clone()));
            past.observed.retain(|entry| changes.iter().all(|change| change.entry != *entry));
            // The cache may be why the last build failed, so the same sources get a clean try.
            let is_retry = past.has_failed && past.changed(&contents).next().is_none();
            let is_only_edited = changes.iter().all(|Difference { entry, .. }| {
                entry.section == Section::Observed || past.is_cargo_readme(entry)
            });
            (is_only_edited && !is_clean && !is_retry).then_some(past)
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
        let kept = Self { cache: cache.clone(), folders };
        for name in usable.iter_mut().flat_map(|past| past.take_stale(&contents)) {
            let file = path::on_disk(&launch.workspace, &name);
            if kept.holds(&name) && file.symlink_metadata().is_ok() {
                fs::remove_file(file).context(restoring)?;
            }
        }
        let past = serde_json::to_vec(&usable.unwrap_or_default()).expect("it is plain data");
        fs::write(launch.folder.join(PAST), past).context(restoring)?;
        _ = remove_folder(&cache);
        Ok(kept)
    }

    /// Moves the cache out of the folder where the build ran, and adds what earlier builds read to its `findings`. Without
    /// findings the cache is dropped. Says why the build must be repeated without it, if it must.
    pub fn save(&self, launch: &Launch, findings: Option<&mut Findings>, has_passed: bool) -> Option<String> {
        let (mut past, contents) = read_past(&launch.folder).zip(launch.outputs.contents())?;
        let Some(findings) = findings.filter(|findings| findings.is_complete) else {
            return (!past.sources.is_empty())
                .then(|| "some of its processes could not be followed".to_owned());
        };
        past.has_failed = !has_passed;
        self.merge(&mut past, &contents, findings, &launch.workspace);
        // A source that was deleted may simply be needed no more.
        past.sources.retain(|name, _| contents.get(name).is_some());
        if let Some(name) = past.changed(&contents).next() {
            return Some(format!("{name} has changed, but the build tool did not read it"));
        }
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
        _ = save(&past);
        None
    }

    fn holds(&self, name: &str) -> bool {
        self.folders.iter().any(|folder| path::below(name, folder).is_some())
    }

    /// Adds a build's findings to the past, and the past's inputs to its findings.
    fn merge(&self, past: &mut Past, contents: &Contents, findings: &mut Findings, workspace: &Path) {
        let content = |name: &str| contents.get(name).map(|copied| copied.identity());
        past.sources.extend(findings.read.iter().filter_map(|name| Some((name.clone(), content(name)?))));
        past.derivations.extend(findings.derivations.drain(..));
        past.readmes_of_other_tools.extend(findings.readmes_of_other_tools.drain(..));
        let exists = |name: &String| path::on_disk(workspace, name).symlink_metadata().is_ok();
        past.derivations.retain(|derivation| derivation.products.iter().any(exists));

        findings.entries.retain(|entry| entry.section.is_of_host() || !self.holds(&entry.name));
        let new: HashSet<(Section, _)> =
            findings.entries.iter().map(|entry| (entry.section, entry.name.clone())).collect();
        past.observed.retain(|entry| !new.contains(&(entry.section, entry.name.clone())));
        past.observed.append(&mut findings.entries);
        findings.entries.clone_from(&past.observed);
    }
}
