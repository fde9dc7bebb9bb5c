//! A workspace at one point of its history: its jobs, and the manifest of each one that is asked for.

mod observed;
mod setup;
pub mod steps;
mod variant;
mod workspace;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use ixbuild_analysis::{
    Analysis, Analyzer, Dependencies, EffectLine, EntryPoint, Graph, Lack, Missing, Worker,
};
use ixbuild_config::settings::Task;
use ixbuild_core::diagnostic::{Diagnostic, Rule, Source};
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Env, Job, Step};
use ixbuild_core::manifest::{self, Fingerprint, Manifest, ManifestEntry, Part, Section};
use ixbuild_core::tree::{Tree, path};
use rayon::prelude::*;

use self::setup::Setups;
pub use self::setup::{Setup, patterns};
use self::steps::{SharedStep, SharedSteps};
pub use self::workspace::Workspace;
use crate::keys::Key;
use crate::load::Config;
use crate::preset::Launch;
use crate::preset::rows::{Launcher, Layout, Sources};

/// Consecutive jobs that one thread resolves, since neighbours have the most to share.
const NEIGHBOURS: usize = 128;

/// A job with all that follows from it.
#[derive(Debug)]
pub struct Resolved {
    pub manifest: Manifest,
    pub fingerprint: Fingerprint,
    pub setup: Arc<Setup>,
    /// What its command reaches.
    pub dependencies: Arc<Analysis>,
    /// What its `accept` reaches.
    pub accept: Option<Arc<Analysis>>,
    pub build: Option<Arc<SharedStep>>,
    pub server: Option<Arc<SharedStep>>,
    /// Why it cannot run.
    pub blockers: Vec<Diagnostic>,
}

impl Resolved {
    pub fn shared_steps(&self) -> impl Iterator<Item = &Arc<SharedStep>> {
        self.build.iter().chain(&self.server)
    }

    /// What its command, its `accept`, its build and its server reach.
    pub fn analyses(&self) -> impl Iterator<Item = &Arc<Analysis>> {
        [&self.dependencies]
            .into_iter()
            .chain(&self.accept)
            .chain(self.shared_steps().map(|step| &step.resolved.dependencies))
    }

    /// The files whose content counts for any of those.
    pub fn inputs(&self) -> BTreeSet<&str> {
        self.analyses().flat_map(|analysis| analysis.inputs()).collect()
    }

    /// The dependencies that know which lines of this file are reached.
    pub fn analysis_of(&self, path: &str) -> &Analysis {
        self.analyses().find(|analysis| analysis.lines.contains_key(path)).unwrap_or(&self.dependencies)
    }
}

pub struct Snapshot<'w> {
    pub workspace: &'w Workspace,
    pub tree: Arc<Tree>,
    pub config: Config,
    /// By key, and then by job.
    resolved: Vec<OnceLock<Vec<OnceLock<Arc<Resolved>>>>>,
    key_index: HashMap<Arc<str>, usize>,
    pub analyzer: Analyzer,
    pub(crate) launcher: OnceLock<Launcher>,
    setups: Mutex<Setups>,
    shared_steps: Mutex<SharedSteps>,
    observed: Mutex<observed::Known>,
    is_past: bool,
}

/// A job of a snapshot, by its key's index and its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobRef(usize, usize);

impl<'w> Snapshot<'w> {
    fn new(workspace: &'w Workspace, config: Config, tree: Arc<Tree>, is_past: bool) -> Self {
        let resolved = config.keys.iter().map(|_| OnceLock::new()).collect();
        let key_index =
            config.keys.iter().enumerate().map(|(index, key)| (key.name.clone(), index)).collect();
        let inside = config.settings.ignore.iter().filter(|glob| !path::is_outside(glob));
        let (ignored, products) = (&*Vec::from_iter(inside.cloned()), steps::build_products(&config));
        let tree = match tree.hidden() == [ignored, &products] {
            true => tree,
            false => Arc::new(tree.hiding_with_leftovers(ignored, &products)),
        };
        Self {
            analyzer: Analyzer::new(tree.clone(), config.assumptions(), workspace.memo().clone()),
            workspace,
            tree,
            config,
            resolved,
            key_index,
            launcher: OnceLock::new(),
            setups: Mutex::default(),
            shared_steps: Mutex::default(),
            observed: Mutex::default(),
            is_past,
        }
    }

    fn slot(&self, JobRef(key, job): JobRef) -> &OnceLock<Arc<Resolved>> {
        &self.resolved[key].get_or_init(|| vec![OnceLock::new(); self.config.keys[key].jobs().len()])[job]
    }

    /// The jobs of the keys that `wanted` picks, of both eval tiers, in the configs' order.
    pub fn jobs_of(&self, wanted: impl Fn(&str) -> bool + Sync) -> Vec<JobRef> {
        let keys =
            (0..self.resolved.len()).into_par_iter().filter(|&key| wanted(&self.config.keys[key].name));
        let sizes: Vec<(usize, Range<usize>)> =
            keys.map(|key| (key, 0..self.config.keys[key].jobs().len())).collect();
        sizes.into_iter().flat_map(|(key, jobs)| jobs.map(move |job| JobRef(key, job))).collect()
    }

    /// Every job that a plan lists by default.
    pub fn default_jobs(&self) -> Vec<JobRef> {
        self.jobs_of(|_| true).into_iter().filter(|&job| self.job(job).is_selected(false)).collect()
    }

    pub fn job(&self, job: JobRef) -> &Job {
        self.shared_job(job)
    }

    pub fn shared_job(&self, job: JobRef) -> &Arc<Job> {
        &self.config.keys[job.0].jobs()[job.1]
    }

    pub fn key_of(&self, job: &Job) -> &Key {
        &self.config.keys[self.key_index[&job.key]]
    }

    /// This snapshot's job with the id of one from another.
    pub fn counterpart(&self, job: &Job) -> Option<JobRef> {
        let &key = self.key_index.get(&job.key)?;
        self.config.keys[key].position_of(&job.id).map(|index| JobRef(key, index))
    }

    /// The job's counterpart in `other`, if it has the same parameters and image there.
    pub fn twin_in(&self, other: &Snapshot, job: &Job) -> Option<JobRef> {
        let twin = other.counterpart(job)?;
        let same_pin = |image| self.config.pins.digest(image) == other.config.pins.digest(image);
        let is_same = std::ptr::eq(other.job(twin), job) || other.job(twin).params == job.params;
        (is_same && job.image().is_none_or(same_pin)).then_some(twin)
    }

    pub fn sources(&self) -> Sources<'_> {
        let (tree, recipes) = (&*self.tree, &self.workspace.loader.recipes);
        Sources { layout: Layout::of(tree), runners: &self.config.runners, tree, recipes }
    }

    pub fn identifying_variable(&self, job: &Job) -> Option<(&'static str, String)> {
        self.config.preset.identifying_variable(self, job)
    }

    /// Whether a job's command or one of its files holds this text.
    pub fn mentions(&self, resolved: &Resolved, text: &str) -> bool {
        let holds_it = |path: &Arc<str>| {
            let content = self.tree.node(path).and_then(|node| self.tree.content(node).ok());
            let bytes = content.and_then(|content| content.bytes.as_ref());
            bytes.is_some_and(|bytes| String::from_utf8_lossy(bytes).contains(text))
        };
        resolved.setup.task.command.contains(text) || resolved.dependencies.paths.iter().any(holds_it)
    }

    /// Refuses a pin that would not decide what runs. A repository's own launchers keep each image under its tag.
    pub fn check_pin(&self, image: &str, resolved: &Resolved) -> Result<()> {
        if !self.config.preset.has_own_launchers() || self.mentions(resolved, "IMAGE_DIGEST") {
            return Ok(());
        }
        Err(ixbuild_core::error::Error::input(
            format!("a pin of {image} would not decide what runs: its launcher never reads IMAGE_DIGEST"),
            "keep it out of configs/ixbuild.lock, and write `image: NAME:TAG@sha256:...` in its key",
        ))
    }

    /// A job that [`Snapshot::resolve`] has been given.
    pub fn resolved(&self, job: JobRef) -> &Arc<Resolved> {
        self.slot(job).get().expect("jobs are resolved before they are read")
    }

    /// Works out the manifests of these jobs, in parallel.
    pub fn resolve(&self, jobs: &[JobRef]) -> Result<()> {
        let pending: Vec<_> = jobs.iter().filter(|job| self.slot(**job).get().is_none()).collect();
        if pending.is_empty() {
            return Ok(());
        }
        let mut chunks = Vec::new();
        for chunk in pending.chunk_by(|one, other| one.0 == other.0).flat_map(|key| key.chunks(NEIGHBOURS)) {
            chunks.push((self.setup(self.job(*chunk[0]))?, chunk));
        }
        // Threads work from both ends of the launchers' order, so that their own caches hit more often.
        chunks.sort_by(|one, other| one.0.families.cmp(&other.0.families));
        let (threads, chunks) =
            (chunks.len().min(rayon::current_num_threads()), Mutex::new(chunks.into_iter()));
        (0..threads).into_par_iter().try_for_each(|thread| {
            let next = || {
                let mut chunks = chunks.lock().expect("no thread panics under this lock");
                if thread % 2 == 0 { chunks.next() } else { chunks.next_back() }.map(|(_, chunk)| chunk)
            };
            let mut worker = Worker::new(&self.analyzer);
            for &job in std::iter::from_fn(next).flatten() {
                _ = self.slot(*job).set(self.resolve_other(&mut worker, self.job(*job))?);
            }
            Ok(())
        })
    }

    /// Resolves a job that need not be one of the configs' own, such as a trimmed one.
    pub fn resolve_other(&self, worker: &mut Worker, job: &Job) -> Result<Arc<Resolved>> {
        let resolved = self.analyse(worker, job)?;
        Ok(Arc::new(Resolved { blockers: self.blockers(job, &resolved), ..resolved }))
    }

    /// All but the blockers that need the job's key, so that may be gone.
    pub fn analyse(&self, worker: &mut Worker, job: &Job) -> Result<Resolved> {
        let setup = self.setup(job)?;
        let (env, mut launch) = (self.env(job, &setup.task), self.config.preset.launch(self, job));
        let dependencies = worker.analyse(&setup.entry_point(&env, std::mem::take(&mut launch.choices)))?;
        let own = self.own_part(job, &env, &setup, &dependencies, &launch);
        let accept = setup.task.accept.as_ref().map(|code| {
            let check = steps::later_job(job, Step::Accept, 0);
            self.analyse(worker, &check).map(|check| {
                (
                    Digest::of_parts([code.trim().as_bytes(), check.dependencies.part.digest().as_ref()]),
                    check.dependencies,
                )
            })
        });
        let (accept_digest, accept) = accept.transpose()?.unzip();
        let mut manifest = Manifest {
            accept: accept_digest,
            version: manifest::VERSION,
            own,
            setup: setup.part.clone(),
            files: dependencies.part.clone(),
        };
        let [server, build] = steps::shared_jobs(job, &setup.task)
            .map(|shared| shared.map(|shared| self.shared_step(worker, shared, &setup)));
        let (server, build) = (server.transpose()?, build.transpose()?);
        for step in server.iter().chain(&build) {
            manifest = self.with_step(manifest, &setup.task, step);
        }
        let lacking = setup.task.launch.lacking(&job.params, &env).map(|name| {
            Diagnostic::new(format!(
                "the workflow computes `{name}` by an expression that ixbuild does not evaluate"
            ))
            .hint("set it under `env` in the settings, or compute it in the launch step")
        });
        Ok(Resolved {
            fingerprint: manifest.fingerprint(),
            manifest,
            setup,
            dependencies,
            accept,
            build,
            server,
            blockers: launch.fault.into_iter().chain(lacking).collect(),
        })
    }

    /// What a job does, on each kind of node that makes a difference.
    pub fn effects(&self, job: &Job) -> Result<Vec<(Option<String>, Vec<EffectLine>)>> {
        let setup = self.setup(job)?;
        Ok(Worker::new(&self.analyzer).effects(
            &setup.entry_point(&self.env(job, &setup.task), self.config.preset.launch(self, job).choices),
        ))
    }

    /// What reaches what for a job, its build, its server and its `accept`, on each kind of node that makes a difference.
    pub fn graphs(&self, job: &Job) -> Result<Vec<Graph>> {
        let setup = self.setup(job)?;
        let mut graphs = Worker::new(&self.analyzer).graphs(
            &setup.entry_point(&self.env(job, &setup.task), self.config.preset.launch(self, job).choices),
        )?;
        for shared in steps::shared_jobs(job, &setup.task).into_iter().flatten() {
            graphs.extend(self.graphs(&shared)?);
        }
        if setup.task.accept.is_some() {
            graphs.extend(self.graphs(&steps::later_job(job, Step::Accept, 0))?);
        }
        Ok(graphs)
    }

    fn blockers(&self, job: &Job, resolved: &Resolved) -> Vec<Diagnostic> {
        let key = self.key_of(job);
        // The command may write a file for `accept`.
        let is_written = |missing: &Missing| {
            resolved.accept.as_ref().is_some_and(|accept| accept.missing.contains(missing))
                && !resolved.dependencies.missing.contains(missing)
                && self.mentions(resolved, path::name(&missing.path))
        };
        let missing = resolved.analyses().flat_map(|analysis| &analysis.missing);
        let missing = missing.filter(|missing| key.faults.is_empty() && !is_written(missing));
        let escapes = resolved.analyses().find_map(|analysis| analysis.escaping.as_ref()).map(|pattern| {
            let diagnostic =
                Diagnostic::new(format!("`{pattern}` lies outside the workspace, in key `{}`", key.name));
            diagnostic
                .at(key.span.clone())
                .hint("keep `..` out of what `inputs` and `outputs` are made of, and absolute paths out of `outputs`")
        });
        let missing = missing.map(|missing| self.missing_file(key, missing));
        let refusals = resolved.blockers.iter().filter(|_| key.faults.is_empty());
        let refusals = refusals
            .map(|fault| Diagnostic { span: fault.span.clone().or(Some(key.span.clone())), ..fault.clone() });
        key.faults.iter().cloned().chain(refusals).chain(missing).chain(escapes).collect()
    }

    /// What `cleanup` needs in the scratch folder. It runs after the measurement, so it is not hashed.
    pub fn cleanup_dependencies(&self, job: &Job, setup: &Setup) -> Result<Option<Arc<Analysis>>> {
        let Some(cleanup) = setup.task.cleanup.as_deref() else { return Ok(None) };
        let env = self.env(job, &setup.task);
        let entry = EntryPoint {
            commands: vec![cleanup],
            inputs: Vec::new(),
            ..setup.entry_point(&env, Default::default())
        };
        Worker::new(&self.analyzer).analyse(&entry).map(Some)
    }

    /// The files that the `cleanup` and `process` of these resolved jobs reach.
    pub fn reached_after_measuring(&self, jobs: &[JobRef]) -> Result<BTreeSet<Arc<str>>> {
        let (mut worker, mut paths) = (Worker::new(&self.analyzer), BTreeSet::new());
        for (job, setup) in jobs.iter().map(|&job| (self.job(job), &self.resolved(job).setup)) {
            let process = setup
                .task
                .process
                .as_ref()
                .map(|_| self.analyse(&mut worker, &steps::later_job(job, Step::Process, 0)));
            let process = process.transpose()?.map(|process| process.dependencies);
            paths.extend(
                process
                    .iter()
                    .chain(&self.cleanup_dependencies(job, setup)?)
                    .flat_map(|reached| reached.paths.iter().cloned()),
            );
        }
        Ok(paths)
    }

    /// The job's hashed variables.
    pub fn env(&self, job: &Job, task: &Task) -> Env {
        let mut env = task.variables(&job.profile.variables);
        let digest = job.image().and_then(|image| self.config.pins.digest(image));
        env.extend(digest.map(|digest| ("IMAGE_DIGEST".to_owned(), digest.to_owned())));
        env
    }

    fn own_part(
        &self,
        job: &Job,
        variables: &Env,
        setup: &Setup,
        dependencies: &Dependencies,
        launch: &Launch,
    ) -> Part {
        let mut entries = Vec::with_capacity(job.params.len() + 2);
        for (name, value) in &job.params {
            match value.as_object().filter(|_| job.profile.groups.contains(&name.as_str())) {
                Some(fields) => entries.extend(fields.iter().map(|(field, value)| {
                    ManifestEntry::new(Section::Parameter, format!("{name}.{field}"), job::text_of(value))
                })),
                None => {
                    entries.push(ManifestEntry::new(Section::Parameter, name.as_str(), job::text_of(value)))
                }
            }
        }
        entries.extend(
            job.image()
                .and_then(|image| self.config.pins.digest(image))
                .map(|digest| ManifestEntry::new(Section::Image, "digest", digest)),
        );
        // What they cover is stored with each result, so a result from before they were listed must not stand.
        let mut outside = patterns(&setup.task.inputs, variables);
        outside.retain(|glob| path::is_outside(glob));
        if !outside.is_empty() {
            entries.push(ManifestEntry::new(Section::Setting, "outside inputs", outside.join("\n")));
        }
        let digest = Digest::of_parts(variables.iter().flat_map(|(name, value)| [name, value]));
        entries.push(ManifestEntry::new(Section::Env, manifest::ENVIRONMENT, digest.short(32)));
        entries.extend(
            launch.facts.iter().map(|(name, value)| ManifestEntry::new(Section::Hardware, &**name, &**value)),
        );
        if dependencies.varies_by_family || launch.spans_clusters {
            entries.push(ManifestEntry::new(
                Section::Hardware,
                manifest::FAMILIES,
                setup.families.iter().flatten().cloned().collect::<Vec<_>>().join(" "),
            ));
        }
        entries.into()
    }

    fn missing_file(&self, key: &Key, missing: &Missing) -> Diagnostic {
        let text = |file: &str| {
            String::from_utf8_lossy(&self.tree.read(file).ok().flatten().unwrap_or_default()).into_owned()
        };
        let span = missing
            .at
            .as_ref()
            .map_or_else(|| key.span.clone(), |(file, line)| Source::new(&**file, text(file)).at(*line, 0));
        let diagnostic = match missing.why {
            Lack::StandIn => Diagnostic::new(format!(
                "{} only stands for the real file, which Git LFS or another filter holds",
                missing.path
            ))
            .hint("run `git lfs pull`; in GitHub Actions, check out with `lfs: true`"),
            Lack::Outside => Diagnostic::new(format!("{} lies outside the workspace", missing.path))
                .hint("move it in, or move the workspace up"),
            Lack::Absent if missing.path.ends_with('\r') => {
                Diagnostic::new(format!("{} is named with a carriage return", missing.path.trim_end()))
                    .hint("save the script with LF line endings")
            }
            Lack::Absent => Diagnostic::new(format!("{} does not exist", missing.path))
                .hint("add the script, or mend the path or the key that selects it"),
        };
        diagnostic.at(span).under(Rule::MissingFile)
    }
}
