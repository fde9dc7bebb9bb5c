//! Gives a job its files, and tells its supervisor what to watch.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ixbuild_analysis::Topic;
use ixbuild_config::changelog;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Env, LOCAL, Step};
use ixbuild_core::limits;
use ixbuild_core::manifest::{Part, Section};
use ixbuild_core::tree::checkout::{self, Checkout, Contents};
use ixbuild_core::tree::history::History;
use ixbuild_core::tree::{Kind, Tree, path};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::executor::{CONTENTS, FINDINGS, ORDERS};
use crate::folders::WorkDir;
use crate::given::Given;
use crate::node;
use crate::pipeline::Work;
use crate::prepare::Preparer;
use crate::queue::ExecutorKind;
use ixbuild_observe as observe;
use ixbuild_observe::{Foreseen, Mode, View, WatchSpec};
use ixbuild_sweep::snapshot::patterns;

/// Room for most jobs' findings, which are written over these spaces, as the status is.
const FINDINGS_BYTES: usize = 64 << 10;

/// What a job's folder has been given.
#[derive(Default)]
pub struct Populated {
    pub mode: Mode,
    contents: Contents,
    /// The files that were left out because they look like its outputs.
    withheld: Vec<Arc<str>>,
    /// Reading a file there shows in its access time.
    has_access_times: bool,
}

/// What the tree was when the run first needed it, with its commit. Later jobs get the same, whatever the user does.
pub struct Planned {
    history: History,
    committed: Tree,
}

/// How much of each file a fingerprint holds, and the files that it holds only by a guess.
fn foreseen(part: &Part) -> (FxHashMap<Arc<str>, Foreseen>, FxHashSet<Arc<str>>) {
    let (mut all, mut guessed) = (FxHashMap::<Arc<str>, _>::default(), FxHashSet::default());
    for entry in part.entries() {
        let level = match entry.section {
            Section::Absent => continue,
            Section::Present => Foreseen::Present,
            Section::Script | Section::Function | Section::Library => Foreseen::AsScript,
            Section::Python => Foreseen::AsModule,
            _ => Foreseen::Whole,
        };
        let Some(path) = entry.path().map(Arc::<str>::from) else { continue };
        guessed.extend(entry.is_guess.then(|| path.clone()));
        all.entry(path).and_modify(|known| *known = level.max(*known)).or_insert(level);
    }
    (all, guessed)
}

impl Preparer<'_, '_> {
    /// Whether a job's processes are followed. Processing must be valid on any machine, so only `observe` decides for it.
    fn is_traced(&self, work: &Work) -> bool {
        self.head().config.settings.observes() || work.job.runner() == LOCAL && work.job.step != Step::Process
    }

    /// `None` outside git, and if the history cannot be read, as in a partial clone.
    fn planned(&self) -> Option<&Planned> {
        let read = || {
            let tree = &self.head().tree;
            let history = History::of(tree).ok().flatten();
            if self.head().config.settings.observes() {
                tree.pin(|path| history.as_ref().is_some_and(|history| history.is_edited(path)));
            }
            Some(Planned { committed: tree.at(history.as_ref()?.tip).ok()?, history: history? })
        };
        self.planned.get_or_init(read).as_ref()
    }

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
            let analyses = [&resolved.dependencies].into_iter().chain(&resolved.accept).chain(&cleanup);
            analyses.flat_map(|analysis| self.nodes(&analysis.paths))
        };
        let (mut withheld, committed) = (Vec::new(), self.planned().map(|planned| &planned.committed));
        let (mode, contents) = match work_dir {
            WorkDir::Slot(slot) => {
                let checkout = Checkout {
                    tree: &head.tree,
                    folder: workspace,
                    copied_bytes: limits::COPIED_ONCE_BYTES,
                    committed,
                };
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
                let is_possible = head.config.settings.observes() && !self.lacks_whole_tree.get();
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
                    committed,
                };
                (Mode::HashedInputs, checkout.write(hashed(), Contents::default())?)
            }
        };
        for submodule in hashed().filter(|node| node.kind == Kind::Submodule) {
            if let Some(history) = History::of(&Tree::open(&head.tree.on_disk(submodule))?)?
                && checkout::is_checked_out(&head.tree, submodule)
            {
                history.give(&path::on_disk(workspace, &submodule.path), &contents, &submodule.path)?;
            }
        }
        let outside = [&resolved.dependencies]
            .into_iter()
            .chain(&resolved.accept)
            .flat_map(|analysis| &analysis.paths)
            .map(|path| &**path);
        checkout::write_siblings(&head.tree, &Vec::from_iter(outside), workspace)?;
        head.tree.verify()?;
        let saved = folder.join(CONTENTS);
        contents.save(&saved).context(|| format!("cannot write {}", saved.display()))?;
        if let WorkDir::Slot(slot) = work_dir {
            slot.remember(&saved);
        }
        self.store.save_digests(&head.tree);
        // Unless the job is followed, nothing would tell that it took files from git.
        let is_top = head.tree.repo().is_some_and(|repo| repo.prefix().is_empty());
        let has_note = |topic: Topic| {
            [&resolved.dependencies]
                .into_iter()
                .chain(&resolved.accept)
                .any(|analysis| analysis.has_note_on(topic.clone()))
        };
        // The copy is the top of its repository, which would mislead a script that asks for the real one's.
        let gets_history =
            has_note(Topic::GitFiles) || if has_note(Topic::GitTop) { is_top } else { self.is_traced(work) };
        if let Some(planned) = self.planned().filter(|_| gets_history) {
            planned.history.give(workspace, &contents, "")?;
        }
        let has_access_times =
            matches!(work_dir, WorkDir::Slot(slot) if mode == Mode::WholeTree && slot.shows_reads());
        Ok(Populated { mode, contents, withheld, has_access_times })
    }

    /// Has the job observed, if there is anything to see. Nothing may list the job's folder after this.
    pub(super) fn order_observation(
        &self,
        work: &Work,
        given: Option<&Given>,
        Populated { mode, contents, withheld, has_access_times }: Populated,
        folder: &Path,
        workspace: &Path,
    ) -> Result<bool> {
        let (head, job, resolved) = (self.head(), &*work.job, &*work.resolved);
        let (settings, task) = (&head.config.settings, &resolved.setup.task);
        let caller: Env = observe::SEARCH_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), self.options.caller.get(name)?.clone())))
            .collect();
        let (env, home) = (head.env(job, task), Path::new(caller.get("HOME").map_or("", String::as_str)));
        let (outside_inputs, is_traced) =
            (observe::outside_globs(&patterns(&task.inputs, &env), home), self.is_traced(work));
        if !is_traced && outside_inputs.is_empty() {
            return Ok(false);
        }
        let (is_in_allocation, (foreseen, guessed)) =
            (work.executor_kind == ExecutorKind::Slurm, foreseen(&resolved.dependencies.part));
        let leftovers = given.iter().flat_map(|given| &given.leftovers).map(|node| node.path.to_string());
        let tip = if mode == Mode::InPlace {
            head.tree.tip()?
        } else {
            self.planned().map(|planned| planned.history.tip)
        };
        let watch_spec = WatchSpec {
            step: job.step,
            workspace: head.tree.folder().to_owned(),
            folder: workspace.to_owned(),
            watches_workspace: is_traced && (settings.observes() || mode != Mode::InPlace),
            is_kept: work.keeps_cache(),
            is_local: job.runner() == LOCAL && !job.step.follows_measurement() && !is_in_allocation,
            submitter: ixbuild_observe::machine::name(),
            run_started: self.started,
            tip: head.tree.commit().or(tip).map(|commit| commit.to_string()),
            is_of_commit: head.tree.commit().is_some(),
            ignore: settings.ignore.to_vec(),
            outputs: head.outputs(job, resolved),
            named: env.into_values().filter(|value| value.starts_with('/') && value.len() > 1).collect(),
            exempt: settings.analysis.recipes.iter().cloned().chain([changelog::PATH.to_owned()]).collect(),
            leftovers: leftovers.collect(),
            mode,
            is_traced,
            has_access_times,
            is_in_allocation,
            outside_inputs,
            foreseen,
            guessed,
            withheld,
            caller,
        };
        if let Some(shared) = folder.parent().filter(|_| is_in_allocation) {
            // Without it, the batch script runs the job unobserved, and says so.
            _ = node::install(shared, folder);
        }
        let writing = || format!("cannot write to {}", folder.display());
        fs::write(folder.join(ORDERS), postcard::to_stdvec(&watch_spec).context(writing)?)
            .context(writing)?;
        fs::write(folder.join(FINDINGS), [b' '; FINDINGS_BYTES]).context(writing)?;
        let folders = contents.0.par_iter().filter(|copied| has_access_times && copied.is_folder());
        folders
            .try_for_each(|copied| checkout::mark_unread(&path::on_disk(workspace, &copied.path), None))
            .context(writing)?;
        Ok(true)
    }
}
