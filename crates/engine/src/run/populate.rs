//! Gives a job its files, and tells its supervisor what to watch.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ixbuild_analysis::Topic;
use ixbuild_config::changelog;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Env, LOCAL, Step};
use ixbuild_core::limits;
use ixbuild_core::tree::checkout::{self, Checkout, Contents};
use ixbuild_core::tree::{Kind, path};
use rayon::prelude::*;

use super::executor::{CONTENTS, FINDINGS, ORDERS};
use super::folders::WorkDir;
use super::given::Given;
use super::pipeline::Work;
use super::prepare::Preparer;
use super::queue::ExecutorKind;
use crate::observe::{self, Mode, View, WatchSpec};

/// Room for most jobs' findings, which are written over these spaces, as the status is.
const FINDINGS_BYTES: usize = 64 << 10;

/// What a job's folder has been given.
#[derive(Default)]
pub struct Populated {
    pub mode: Mode,
    contents: Contents,
    /// The files that were left out because they look like its outputs.
    withheld: Vec<Arc<str>>,
}

impl Preparer<'_, '_> {
    /// Fills the folder that a job runs in. `folder` is the attempt's.
    pub(super) fn populate(
        &self,
        work: &Work,
        work_dir: &WorkDir,
        folder: &Path,
        workspace: &Path,
    ) -> Result<Populated> {
        let (head, job, resolved) = (self.head(), &*work.job, &*work.resolved);
        if let WorkDir::WorkTree = work_dir {
            checkout::verify_in_place(&head.tree, self.nodes(&resolved.dependencies.paths))?;
            return Ok(Populated { mode: Mode::InPlace, ..Populated::default() });
        }
        let cleanup = head.cleanup_dependencies(job, &resolved.setup)?;
        let hashed = || {
            self.nodes(&resolved.dependencies.paths)
                .chain(cleanup.iter().flat_map(|dependencies| self.nodes(&dependencies.paths)))
        };
        let mut withheld = Vec::new();
        let (mode, contents) = match work_dir {
            WorkDir::Slot(slot) => {
                let checkout =
                    Checkout { tree: &head.tree, folder: workspace, copied_bytes: limits::COPIED_ONCE_BYTES };
                let write = |more: Vec<_>| {
                    let nodes = || hashed().chain(more.iter().copied());
                    checkout.write(nodes(), slot.take_contents()).or_else(|error| match error {
                        Error::System { .. } => {
                            slot.abandon(&folder.file_name().unwrap_or_default().to_string_lossy());
                            checkout.write(nodes(), Contents::default())
                        }
                        error => Err(error),
                    })
                };
                let view = View::new(&head.tree, &head.outputs(job, resolved));
                let is_possible =
                    head.config.settings.observes() && !self.lacks_whole_tree.get() && slot.shows_reads();
                let nodes = is_possible.then(|| view.nodes(limits::WHOLE_TREE_FILES)).flatten();
                slot.link_siblings(&head.tree, nodes.is_some())
                    .context(|| format!("cannot write to {}", slot.folder.display()))?;
                match nodes.map(|[given, left_out]| (write(given), left_out)) {
                    Some((Ok(contents), left_out)) => {
                        withheld.extend(left_out.iter().map(|node| node.path.clone()));
                        (Mode::WholeTree, contents)
                    }
                    Some((Err(error @ Error::Input(_)), _)) => return Err(error),
                    // The disk has no room for it, or a partial clone lacks some of it.
                    _ => {
                        self.lacks_whole_tree.set(true);
                        (Mode::HashedInputs, write(Vec::new())?)
                    }
                }
            }
            _ => {
                let checkout = Checkout {
                    tree: &head.tree,
                    folder: workspace,
                    copied_bytes: limits::COPIED_EACH_TIME_BYTES,
                };
                (Mode::HashedInputs, checkout.write(hashed(), Contents::default())?)
            }
        };
        for submodule in hashed().filter(|node| node.kind == Kind::Submodule) {
            checkout::give_history(&head.tree, submodule, workspace)?;
        }
        let outside = resolved.dependencies.paths.iter().map(|path| &**path);
        checkout::write_siblings(&head.tree, &Vec::from_iter(outside), workspace)?;
        head.tree.verify()?;
        let saved = folder.join(CONTENTS);
        contents.save(&saved).context(|| format!("cannot write {}", saved.display()))?;
        if let WorkDir::Slot(slot) = work_dir {
            slot.remember(&saved);
        }
        self.store.save_digests(&head.tree);
        if let Some(repo) = head.tree.repo() {
            if resolved.dependencies.has_note_on(Topic::GitFiles) {
                let files = contents.0.iter().filter(|copied| !copied.is_folder() && !copied.ignored);
                checkout::make_repository(workspace, files.map(|copied| &*copied.path))?;
            } else if repo.prefix().is_empty() && resolved.dependencies.has_note_on(Topic::GitTop) {
                checkout::make_repository(workspace, [])?;
            }
        }
        Ok(Populated { mode, contents, withheld })
    }

    /// Has the supervisor observe the job, if there is anything to see. Nothing may list the job's folder after this.
    pub(super) fn order_observation(
        &self,
        work: &Work,
        given: Option<&Given>,
        Populated { mode, contents, withheld }: Populated,
        folder: &Path,
        workspace: &Path,
    ) -> Result<bool> {
        let (head, job, resolved) = (self.head(), &*work.job, &*work.resolved);
        let settings = &head.config.settings;
        // Processing must be valid on any machine, so this one's programs do not count for it.
        let counts_programs = job.runner() == LOCAL && job.step != Step::Process;
        if !settings.observes() && !counts_programs {
            return Ok(false);
        }
        let caller: Env = ["PATH", "HOME"]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), self.options.caller.get(name)?.clone())))
            .collect();
        let named = || {
            let task = &resolved.setup.task;
            let scripts = resolved
                .dependencies
                .lines
                .keys()
                .filter_map(|path| head.tree.content(head.tree.node(path)?).ok()?.bytes.as_ref());
            let texts = scripts.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            let texts = texts
                .chain(head.env(job, task).into_values())
                .chain(task.accept.clone())
                .chain([task.command.clone()]);
            texts
                .flat_map(|text| observe::named_paths(&text, caller.get("HOME").map_or("", String::as_str)))
                .collect()
        };
        let watch_spec = WatchSpec {
            mode,
            workspace: head.tree.folder().to_owned(),
            watches_workspace: settings.observes(),
            commit: head.tree.commit().map(|commit| commit.to_string()),
            withheld,
            leftovers: given
                .iter()
                .flat_map(|own| &own.leftovers)
                .map(|node| node.path.to_string())
                .collect(),
            has_company: self.options.policy.limits[ExecutorKind::Local as usize] > 1,
            ignore: settings.ignore.to_vec(),
            outputs: head.outputs(job, resolved),
            exempt: settings.analysis.recipes.iter().cloned().chain([changelog::PATH.to_owned()]).collect(),
            foreseen: resolved.dependencies.inputs().into_iter().map(Arc::from).collect(),
            named: counts_programs.then(named),
            caller,
        };
        let writing = || format!("cannot write to {}", folder.display());
        fs::write(folder.join(ORDERS), postcard::to_stdvec(&watch_spec).context(writing)?)
            .context(writing)?;
        fs::write(folder.join(FINDINGS), [b' '; FINDINGS_BYTES]).context(writing)?;
        let folders = contents.0.par_iter().filter(|copied| copied.is_folder());
        folders
            .try_for_each(|copied| checkout::mark_unread(&path::on_disk(workspace, &copied.path), None))
            .context(writing)?;
        Ok(true)
    }
}
