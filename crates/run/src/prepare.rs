//! From a planned job to an attempt: where it may run, its environment, its scratch folder and its record.

use std::cell::{Cell, OnceCell};
use std::path::Path;
use std::sync::Arc;

use ixbuild_config::runners::family;
use ixbuild_config::settings::Settings;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Env, LOCAL, Step};
use ixbuild_core::manifest::Section;
use ixbuild_core::tree::{Node, checkout};
use ixbuild_store::{Built, Provenance, Record, Store};
use jiff::Timestamp;

use crate::attempt::Attempt;
use crate::executor::{CONTENTS, Launch};
use crate::folders::WorkDir;
use crate::given::Given;
use crate::outputs::Outputs;
use crate::pipeline::Work;
use crate::provenance::{GitState, draft_record};
use crate::queue::ExecutorKind;
use crate::slots::Slot;
use crate::{Options, folders, secrets, slurm};
use ixbuild_observe::Mode;
use ixbuild_plan::{Item, Plan};
use ixbuild_sweep::snapshot::{Snapshot, patterns};

/// What every job gets from the caller, beside `pass-env`.
const INHERITED: [&str; 7] = ["PATH", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR"];

pub struct Preparer<'a, 'w> {
    pub plan: &'a Plan<'w>,
    pub store: &'a Store,
    pub options: &'a Options,
    pub git_state: GitState,
    /// A job could not be given the whole tree, so the later ones are not either.
    pub(super) lacks_whole_tree: Cell<bool>,
    pub(super) planned: OnceCell<Option<super::populate::Planned>>,
}

/// Where a job runs from here, or why it cannot.
pub fn executor_kind(head: &Snapshot, item: &Item, options: &Options) -> Result<ExecutorKind, String> {
    let (config, label) = (&head.config, item.job.runner());
    if options.in_place && item.resolved.build.is_some() {
        return Err(
            "a job with a `build` cannot run --in-place, where builds would overwrite each other".to_owned()
        );
    }
    let serves = |node: &&String| match config.runners.nodes(label) {
        [] => family(node).is_some_and(|family| {
            config.settings.launchers.is_some()
                && item.resolved.setup.families.iter().flatten().any(|listed| listed == family)
        }),
        nodes => nodes.contains(node),
    };
    let executor_kind = match options.caller.get("RUNNER_NAME") {
        _ if config.settings.slurm.contains_key(label) => ExecutorKind::Slurm,
        node if label == LOCAL || node.filter(serves).is_some() => ExecutorKind::Local,
        _ => {
            return Err(format!(
                "this machine does not serve `{label}`: RUNNER_NAME is none of its nodes, and no `slurm` setting maps it"
            ));
        }
    };
    if (label != LOCAL || executor_kind == ExecutorKind::Slurm) && !options.fleet {
        return Err(format!("jobs on `{label}` only run when they are named, or with --base or --all"));
    }
    if executor_kind == ExecutorKind::Slurm && options.in_place {
        return Err("Slurm jobs cannot run --in-place".to_owned());
    }
    let submodules =
        item.resolved.manifest.files.entries().iter().filter(|entry| entry.section == Section::Submodule);
    match submodules
        .filter_map(|entry| head.tree.node(&entry.name))
        .find(|node| !checkout::is_checked_out(&head.tree, node))
    {
        Some(node) => Err(format!(
            "the submodule {0} is not checked out: run `git submodule update --init {0}`",
            node.path
        )),
        None => Ok(executor_kind),
    }
}

/// The caller's variables that jobs get. Whatever the settings ask for, the store's credentials stay here.
pub(crate) fn passed_variables(settings: &Settings, caller: &Env) -> Env {
    let on_s3 = caller.get("IXBUILD_REMOTE").is_some_and(|remote| remote.starts_with("s3://"));
    let store_has_own_keys = caller.contains_key("IXBUILD_AWS_ACCESS_KEY_ID");
    let is_for_store = |name: &str| {
        name.starts_with("IXBUILD_AWS_")
            || on_s3
                && (name.starts_with("ACTIONS_ID_TOKEN_") || name.starts_with("AWS_") && !store_has_own_keys)
    };
    let names = INHERITED
        .into_iter()
        .chain(settings.pass_env.iter().chain(settings.hash_env.iter()).map(String::as_str));
    names
        .filter(|name| !is_for_store(name))
        .filter_map(|name| Some((name.to_owned(), caller.get(name)?.clone())))
        .collect()
}

impl<'a, 'w> Preparer<'a, 'w> {
    pub fn new(plan: &'a Plan<'w>, store: &'a Store, options: &'a Options, git_state: GitState) -> Self {
        Self { plan, store, options, git_state, lacks_whole_tree: Cell::default(), planned: OnceCell::new() }
    }

    pub(super) fn head(&self) -> &Snapshot<'_> {
        &self.plan.revisions.head
    }

    pub fn nodes<'n>(&'n self, paths: &'n [Arc<str>]) -> impl Iterator<Item = &'n Arc<Node>> {
        paths.iter().filter_map(|path| self.head().tree.node(path))
    }

    /// Makes an attempt's folder. The launch that it gives beside the attempt has the caller's variables too.
    /// `None` if the one folder that it can run in is in use.
    pub fn attempt(&self, work: &Work, number: u32, flaky: bool) -> Result<Option<(Attempt, Launch)>> {
        let (head, job, resolved) = (self.head(), &*work.job, &*work.resolved);
        let executor_kind = work.executor_kind;
        let (settings, setup) = (&head.config.settings, &resolved.setup);
        let started = Timestamp::now();
        let token = Digest::of(format!(
            "{} {started} {} {}",
            resolved.fingerprint,
            ixbuild_observe::machine::name(),
            std::process::id()
        ))
        .short(folders::TOKEN_DIGITS);
        let in_place = self.options.in_place && job.step == Step::Measure;
        let given = work.given.as_ref().map(|stored| Given::read(stored, &head.tree)).transpose()?;
        let is_bound = job.step == Step::Build || given.iter().any(|given| given.record.bound_to.is_some());
        let work_dir = match executor_kind {
            _ if in_place => WorkDir::WorkTree,
            ExecutorKind::Local if is_bound => match Slot::for_builds(self.store)? {
                Some(slot) => WorkDir::Slot(slot),
                None => return Ok(None),
            },
            ExecutorKind::Local => WorkDir::Slot(Slot::take(self.store)?),
            ExecutorKind::Slurm => {
                WorkDir::Own(settings.scratch.as_ref().map(|shared| head.tree.folder().join(shared)))
            }
        };
        let (folder, workspace) = folders::make(self.store, &head.tree, &token, &work_dir)?;
        let give_up = |_: &_| folders::remove(&folder, &workspace, in_place);
        let populated = self.populate(work, &work_dir, &folder, &workspace).inspect_err(give_up)?;
        given.iter().try_for_each(|given| given.write(resolved, &workspace)).inspect_err(give_up)?;
        let mode = populated.mode;

        let mut env = head.env(job, &setup.task);
        let outputs = Outputs::new(
            patterns(setup.task.outputs.iter(), &env),
            patterns(setup.task.optional_outputs.iter(), &env),
            &workspace,
            (!in_place).then(|| folder.join(CONTENTS)),
            given.iter().flat_map(|given| &given.record.outputs).map(|file| file.path.as_str()),
        );
        let is_observed = self
            .order_observation(work, given.as_ref(), populated, &folder, &workspace)
            .inspect_err(give_up)?;
        setup
            .task
            .unhashed_env
            .iter()
            .for_each(|(name, value)| _ = env.entry(name.clone()).or_insert_with(|| value.clone()));
        env.extend(head.identifying_variable(job).map(|(name, value)| (name.to_owned(), value)));
        env.insert("GITHUB_WORKSPACE".to_owned(), workspace.to_string_lossy().into_owned());
        // A scratch folder lies inside the real work tree, whose unhashed files git would lead the job to.
        if let Some(above) = workspace.parent().filter(|_| !in_place) {
            env.insert("GIT_CEILING_DIRECTORIES".to_owned(), above.to_string_lossy().into_owned());
        }
        // Analysis took the node's name to be of one of the label's families, so the job must get such a name.
        let expected = setup
            .families
            .iter()
            .map(Option::as_ref)
            .collect::<Option<Vec<_>>>()
            .and_then(|families| families.first().map(|&family| family.clone()));
        let named =
            self.options.caller.get("RUNNER_NAME").filter(|node| {
                expected.is_none() || setup.families.contains(&family(node).map(str::to_owned))
            });
        let node = named
            .cloned()
            .or(expected.as_ref().map(|family| format!("{family}_0")))
            .filter(|_| executor_kind == ExecutorKind::Local && !job.step.follows_measurement());
        env.extend(node.map(|node| ("RUNNER_NAME".to_owned(), node)));

        let item = Some(&self.plan.items[work.item]).filter(|_| job.step == Step::Measure);
        let mut slurm_arguments = settings
            .slurm
            .get(job.runner())
            .map(|configured| slurm::arguments(job, &head.config.runners, configured))
            .unwrap_or_default();
        slurm_arguments
            .extend(item.and_then(|item| item.node.as_ref()).map(|node| format!("--nodelist={node}")));
        let launch = Launch {
            job: job.id.to_string(),
            command: setup.task.command.clone(),
            accept: setup.task.accept.clone(),
            cleanup: setup.task.cleanup.clone(),
            passed: Env::new(),
            masked: Vec::new(),
            timeout: self.options.timeout,
            nodes: head.config.runners.nodes(job.runner()).to_vec(),
            family: expected,
            token,
            folder,
            workspace,
            outputs,
            env,
            slurm_arguments,
        };
        let (commit, dirty) =
            (self.git_state.commit.clone(), self.git_state.dirty_reason(resolved).is_some());
        let provenance = Provenance {
            commit,
            dirty,
            finished: started,
            run: self.options.run_id.clone(),
            attempt: number,
            flaky,
            ..Provenance::default()
        };
        let record = draft_record(self.store, &self.plan.freshness.decisions, job, resolved, provenance)?;
        let build = given.filter(|_| job.step == Step::Measure);
        let built =
            build.as_ref().map(|build| Built { outputs: build.record.outputs_digest(), observed: None });
        let build_reads = build.map(|build| build.stored.observed()).transpose()?.flatten();
        let (pair, replaces) =
            (item.and_then(Item::pair), item.map(|item| item.replaces.clone()).unwrap_or_default());
        let (record, mut passed) = (
            Record { mode, built, pair, replaces, ..record },
            passed_variables(settings, &self.options.caller),
        );
        for (_, list) in passed.iter_mut().filter(|(name, _)| mode == Mode::WholeTree && is_search_path(name))
        {
            *list = relocated(list, head.tree.folder(), &launch.workspace);
        }
        let secrets = secrets::Names::of(settings, &passed, &launch.token);
        let full = Launch { masked: secrets.values(&passed)?.in_logs, passed, ..launch.clone() };
        let image_digest = launch.env.get("IMAGE_DIGEST").cloned();
        let slot = if let WorkDir::Slot(slot) = work_dir { Some(slot) } else { None };
        Ok(Some((
            Attempt {
                record,
                launch,
                executor_kind,
                in_place,
                is_observed,
                is_of_commit: head.tree.commit().is_some(),
                build_reads,
                secrets,
                image_digest,
                _slot: slot,
            },
            full,
        )))
    }
}

fn is_search_path(variable: &str) -> bool {
    variable.ends_with("PATH") || variable == "VIRTUAL_ENV"
}

/// A list of folders, with the job's own copy in place of each that lies in the workspace.
fn relocated(list: &str, workspace: &Path, copy: &Path) -> String {
    let relocate = |folder: &str| match Path::new(folder).strip_prefix(workspace) {
        Ok(inside) => copy.join(inside).to_string_lossy().trim_end_matches('/').to_owned(),
        Err(_) => folder.to_owned(),
    };
    list.split(':').map(relocate).collect::<Vec<_>>().join(":")
}
