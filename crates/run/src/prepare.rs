//! From a planned job to an attempt: where it may run, its environment, its scratch folder and its record.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use ixbuild_config::runners::family;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Env, LOCAL, Step};
use ixbuild_core::manifest::Section;
use ixbuild_core::tree::{Node, checkout, digests};
use ixbuild_store::{Built, Provenance, Record, Store};
use jiff::Timestamp;

use crate::attempt::Attempt;
use crate::devices::{self, Lease};
use crate::environment::expected_family;
use crate::executor::{CONTENTS, Launch};
use crate::folders::WorkDir;
use crate::given::Given;
use crate::keep::Kept;
use crate::outputs::Outputs;
use crate::pipeline::Work;
use crate::provenance::{GitState, draft_record};
use crate::queue::ExecutorKind;
use crate::serve::Ready;
use crate::slots::Slot;
use crate::{Options, folders, secrets, serve, slurm, timer};
use ixbuild_config::runners::is_hosted_here;
use ixbuild_core::text::wildcard;
use ixbuild_plan::{Item, Plan};
use ixbuild_sweep::snapshot::{Snapshot, patterns};
use ixbuild_validity::stale::Stale;

/// What an attempt gets for the time that it runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Resources<'a> {
    pub lease: Option<&'a Lease>,
    pub server: Option<&'a Ready>,
}

pub struct Preparer<'a, 'w> {
    pub plan: &'a Plan<'w>,
    pub store: &'a Store,
    pub options: &'a Options,
    pub git_state: GitState,
    /// When the run started, as file times give it.
    pub(super) started: i64,
    /// A job could not be given the whole tree, so the later ones are not either.
    pub(super) lacks_whole_tree: Cell<bool>,
    pub(super) planned: OnceCell<Option<super::populate::Planned>>,
    pub(super) recent_ports: RefCell<VecDeque<u16>>,
}

/// Where a job runs from here, or why it cannot.
pub fn executor_kind(head: &Snapshot, item: &Item, options: &Options) -> Result<ExecutorKind, String> {
    let (config, label) = (&head.config, item.job.runner());
    if options.in_place && item.resolved.build.is_some() {
        return Err(
            "a job with a `build` cannot run --in-place, where builds would overwrite each other".to_owned()
        );
    }
    if options.in_place && item.resolved.server.is_some() {
        return Err("a job with a `serve` cannot run --in-place".to_owned());
    }
    let serves = |node: &&String| match config.runners.nodes(label) {
        [] => family(node).is_some_and(|family| {
            config.settings.launchers.is_some()
                && item.resolved.setup.families.iter().flatten().any(|listed| listed == family)
        }),
        nodes => nodes.iter().any(|pattern| wildcard(pattern, node)),
    };
    let executor_kind = match options.caller.get("RUNNER_NAME") {
        _ if config.settings.slurm.contains_key(label) => ExecutorKind::Slurm,
        node if label == LOCAL || node.filter(serves).is_some() => ExecutorKind::Local,
        _ if config.runners.nodes(label).is_empty() && is_hosted_here(label, &options.caller) => {
            ExecutorKind::Local
        }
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

impl<'a, 'w> Preparer<'a, 'w> {
    pub fn new(plan: &'a Plan<'w>, store: &'a Store, options: &'a Options, git_state: GitState) -> Self {
        let (lacks_whole_tree, planned, recent_ports) = Default::default();
        Self {
            plan,
            store,
            options,
            git_state,
            started: digests::now(),
            lacks_whole_tree,
            planned,
            recent_ports,
        }
    }

    pub(super) fn head(&self) -> &Snapshot<'_> {
        &self.plan.revisions.head
    }

    pub fn nodes<'n>(&'n self, paths: &'n [Arc<str>]) -> impl Iterator<Item = &'n Arc<Node>> {
        paths.iter().filter_map(|path| self.head().tree.node(path))
    }

    /// Makes an attempt's folder. The launch that it gives beside the attempt has the caller's variables too.
    /// `None` if the one folder that it can run in is in use.
    pub(crate) fn attempt(
        &self,
        work: &Work,
        number: u32,
        flaky: bool,
        resources: Resources,
    ) -> Result<Option<(Attempt, Launch)>> {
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
        // A job's server holds the folder for builds, and has the same outputs there.
        let is_bound = job.step == Step::Build
            || resources.server.is_none() && given.iter().any(|given| given.record.bound_to.is_some());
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
        if setup.task.is_timed {
            timer::order(&folder).inspect_err(give_up)?;
        }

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
        // A server that is still loading does not listen yet, so another on its port would answer for it.
        let port =
            self.own_port(&env, work).filter(|_| job.step == Step::Serve).map(|port| format!("port-{port}"));
        let lease = resources.lease.filter(|_| resources.server.is_none());
        let exclusive = Vec::from_iter(lease.into_iter().flat_map(Lease::exclusive).chain(port));
        self.complete(&mut env, work, resources, &workspace).inspect_err(give_up)?;

        let item = Some(&self.plan.items[work.item]).filter(|_| job.step.is_measured());
        let mut slurm_arguments = settings
            .slurm
            .get(job.runner())
            .map(|configured| slurm::arguments(job, &head.config.runners, configured))
            .unwrap_or_default();
        slurm_arguments
            .extend(item.and_then(|item| item.node.as_ref()).map(|node| format!("--nodelist={node}")));
        let (task, timeout) = (&setup.task, self.options.timeout);
        let served = resources.server.zip(task.serve.as_ref());
        let launch = Launch {
            job: job.id.to_string(),
            command: match &task.ready {
                Some(ready) => serve::start_script(&folder, &task.command, ready, timeout),
                None => task.command.clone(),
            },
            is_server: job.step == Step::Serve,
            server: resources.server.map(|server| server.folder.clone()),
            reset: served.and(task.reset()).cloned(),
            handover: served.map(|(server, serve)| server.handover_script(&folder, &serve.ready)),
            accept: task.accept.clone(),
            // It runs when the server ends, since it may well stop the server.
            cleanup: task.cleanup.clone().filter(|_| served.is_none()),
            passed: Env::new(),
            masked: Vec::new(),
            timeout: timeout.filter(|_| job.step != Step::Serve),
            stall: task.stall.0,
            exclusive,
            nodes: head.config.runners.nodes(job.runner()).to_vec(),
            family: expected_family(setup),
            token,
            folder,
            workspace,
            outputs,
            env,
            slurm_arguments,
        };
        let is_clean =
            matches!(self.plan.items[work.item].verdict, Err(Stale::Forced | Stale::Refreshed { .. }));
        let kept =
            work.keeps_cache().then(|| Kept::restore(self.store, head, (job, resolved), &launch, is_clean));
        let kept =
            kept.transpose().inspect_err(|_| folders::remove(&launch.folder, &launch.workspace, in_place))?;
        let (commit, dirty) =
            (self.git_state.commit.clone(), self.git_state.dirty_reason(resolved).is_some());
        let provenance = Provenance {
            commit,
            dirty,
            finished: started,
            run: self.options.run_id.clone(),
            attempt: number,
            lent: self.options.lent.clone(),
            flaky,
            ..Provenance::default()
        };
        let record = draft_record(self.store, &self.plan.freshness.decisions, job, resolved, provenance)?;
        let build = given.filter(|_| job.step == Step::Measure);
        let built = build.as_ref().map(|Given { record, .. }| Built {
            outputs: record.program.unwrap_or_else(|| record.outputs_digest()),
            observed: None,
        });
        let item = item.filter(|_| job.step == Step::Measure);
        let build_reads = build.map(|build| build.stored.observed()).transpose()?.flatten();
        let (pair, replaces) =
            (item.and_then(Item::pair), item.map(|item| item.replaces.clone()).unwrap_or_default());
        let record = Record { mode, built, pair, replaces, ..record };
        let passed = self.passed(work, mode, &launch.workspace);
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
                hardware: devices::hardware(resources.lease, head, &self.plan.items[work.item], work),
                kept,
                _slot: slot,
            },
            full,
        )))
    }
}
