//! A workspace at one point of its history: its jobs, and the manifest of each one that is asked for.

mod observed;
mod setup;
mod variant;
mod workspace;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;
use rayon::prelude::*;

use self::setup::Setups;
pub use self::setup::{Setup, patterns};
pub use self::workspace::Workspace;
use crate::sweep::Config;
use crate::sweep::keys::Key;
use ixbuild_analysis::{Analyzer, Assumptions, Changed, Lack, Missing, Reach, Start, Worker};
use ixbuild_config::settings::Task;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Problem, Result, Source};
use ixbuild_core::job::{self, Env, Job};
use ixbuild_core::manifest::{self, Entry, Fingerprint, Manifest, Part, Section};
use ixbuild_core::rule::{Fault, Rule};
use ixbuild_core::tree::{Kind, Tree};

/// Consecutive jobs that one thread resolves, since neighbours have the most to share.
const NEIGHBOURS: usize = 128;

/// A job with all that follows from it.
#[derive(Debug)]
pub struct Resolved {
    pub manifest: Manifest,
    pub fingerprint: Fingerprint,
    pub setup: Arc<Setup>,
    pub reach: Arc<Reach>,
    /// Why it cannot run.
    pub blockers: Vec<Fault>,
}

pub struct Snapshot<'w> {
    pub workspace: &'w Workspace,
    pub tree: Arc<Tree>,
    pub config: Config,
    /// By key, and then by job.
    resolved: Vec<OnceLock<Vec<OnceLock<Arc<Resolved>>>>>,
    key_index: HashMap<Arc<str>, usize>,
    assumed: Assumptions,
    setups: Mutex<Setups>,
    observed: Mutex<observed::Known>,
    is_past: bool,
}

/// A job of a snapshot, by its key's index and its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobRef(usize, usize);

/// A neighbouring snapshot whose analyses hold here too, unless they depend on a path that differs.
#[derive(Clone)]
pub struct Neighbour<'a> {
    snapshot: &'a Snapshot<'a>,
    changed: Changed,
    for_evaluations: Changed,
}

impl<'w> Snapshot<'w> {
    fn new(workspace: &'w Workspace, config: Config, tree: Arc<Tree>, is_past: bool) -> Self {
        let resolved = config.keys.iter().map(|_| OnceLock::new()).collect();
        let key_index =
            config.keys.iter().enumerate().map(|(index, key)| (key.name.clone(), index)).collect();
        let ignore = &config.settings.ignore;
        let tree = if tree.hidden() == &**ignore { tree } else { Arc::new(tree.hiding(ignore)) };
        Self {
            assumed: config.assumptions(),
            workspace,
            tree,
            config,
            resolved,
            key_index,
            setups: Mutex::default(),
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

    /// Whether analysis assumes the same of both.
    pub fn has_facts_of(&self, other: &Snapshot) -> bool {
        other.config.settings.analysis == self.config.settings.analysis
            && other.config.files == self.config.files
            && other.tree.hidden() == self.tree.hidden()
    }

    /// A job that [`Snapshot::resolve`] has been given.
    pub fn resolved(&self, job: JobRef) -> &Arc<Resolved> {
        self.slot(job).get().expect("jobs are resolved before they are read")
    }

    /// `other`, as a source of analyses for this snapshot.
    pub fn neighbour<'a>(&self, other: &'a Snapshot<'a>) -> Result<Neighbour<'a>> {
        let paths = self.tree.changed_paths(&other.tree)?;
        let is_edit = |path: &str| {
            let [one, other] = [self, other].map(|snapshot| snapshot.tree.node(path).map(|node| node.kind));
            one == other && matches!(one, Some(Kind::File | Kind::Submodule))
        };
        let for_evaluations = Changed::for_evaluations(&paths, &self.config.files, is_edit);
        Ok(Neighbour { snapshot: other, changed: self.changes(&paths), for_evaluations })
    }

    pub fn analyzer(&self) -> Analyzer<'_> {
        let analyzer = Analyzer::new(&self.tree, &self.assumed, &self.workspace.parsed);
        if self.is_past { analyzer.of_the_past() } else { analyzer }
    }

    /// Works out the manifests of these jobs, in parallel.
    pub fn resolve(&self, jobs: &[JobRef], neighbour: Option<&Neighbour>) -> Result<()> {
        let pending: Vec<_> = jobs.iter().filter(|job| self.slot(**job).get().is_none()).collect();
        if pending.is_empty() {
            return Ok(());
        }
        let analyzer = self.analyzer();
        let neighbour = neighbour.filter(|other| self.has_facts_of(other.snapshot));
        let mut chunks = Vec::new();
        for chunk in pending.chunk_by(|one, other| one.0 == other.0).flat_map(|key| key.chunks(NEIGHBOURS)) {
            chunks.push((self.setup(self.job(*chunk[0]))?, chunk));
        }
        // Threads work from both ends of the launchers' order, so that each learns its way around fewer scripts.
        chunks.sort_by(|one, other| one.0.families.cmp(&other.0.families));
        let (threads, chunks) =
            (chunks.len().min(rayon::current_num_threads()), Mutex::new(chunks.into_iter()));
        (0..threads).into_par_iter().try_for_each(|thread| {
            let next = || {
                let mut chunks = chunks.lock().expect("no thread panics under this lock");
                if thread % 2 == 0 { chunks.next() } else { chunks.next_back() }.map(|(_, chunk)| chunk)
            };
            let (mut worker, mut neighbour) = (Worker::new(&analyzer), neighbour.cloned());
            for &reference in std::iter::from_fn(next).flatten() {
                let job = self.job(*reference);
                let setup = self.setup(job)?;
                let reach = match &mut neighbour {
                    Some(neighbour) => self.inherit(&mut worker, job, &setup, neighbour)?,
                    None => self.reach(&mut worker, job, &setup)?,
                };
                _ = self.slot(*reference).set(self.assemble(job, setup, reach));
            }
            Ok(())
        })
    }

    /// A digest of all that analysis of these jobs starts from, the tree's files aside.
    pub fn digest_of_starts(&self, jobs: &[JobRef]) -> Result<Digest> {
        let (mut setups, mut bytes) = (IndexMap::new(), Vec::new());
        for job in jobs.iter().map(|&job| self.job(job)) {
            let Job { kind, scenario, params, .. } = job;
            let (setup, pin) =
                (self.setup(job)?, job.image().and_then(|image| self.config.pins.digest(image)));
            let setup = setups.insert_full(Arc::as_ptr(&setup), setup).0;
            serde_json::to_writer(&mut bytes, &(kind, scenario, params, pin, setup))
                .expect("a job serialises");
        }
        let setups = Digest::of(format!("{:?}", Vec::from_iter(setups.values())));
        Ok(Digest::of_parts([Digest::of(bytes), setups, self.analyzer().facts()]))
    }

    /// Resolves a job that is not one of the configs' own, such as a trimmed one.
    pub fn resolve_other(&self, worker: &mut Worker, job: &Job) -> Result<Arc<Resolved>> {
        let setup = self.setup(job)?;
        let reach = self.reach(worker, job, &setup)?;
        Ok(self.assemble(job, setup, reach))
    }

    fn reach(&self, worker: &mut Worker, job: &Job, setup: &Setup) -> Result<Arc<Reach>> {
        worker.reach(&setup.start(&self.env(job, &setup.task)))
    }

    /// The manifest of a job whose key may be gone.
    pub fn manifest_of(&self, worker: &mut Worker, job: &Job) -> Result<Manifest> {
        let setup = self.setup(job)?;
        Ok(self.manifest(job, &setup, &*self.reach(worker, job, &setup)?))
    }

    fn manifest(&self, job: &Job, setup: &Setup, reach: &Reach) -> Manifest {
        Manifest {
            version: manifest::VERSION,
            own: self.own_part(job, setup, reach),
            setup: setup.part.clone(),
            files: reach.part.clone(),
        }
    }

    fn assemble(&self, job: &Job, setup: Arc<Setup>, reach: Arc<Reach>) -> Arc<Resolved> {
        let manifest = self.manifest(job, &setup, &reach);
        let key = self.key_of(job);
        let missing = reach
            .missing
            .iter()
            .filter(|_| key.faults.is_empty())
            .map(|missing| self.missing_file(key, missing));
        let escapes = reach.escaping.as_ref().map(|pattern| {
            let problem =
                Problem::new(format!("`{pattern}` lies outside the workspace, in key `{}`", key.name));
            Rule::Schema.broken(
                problem
                    .at(key.place.clone())
                    .hint("keep `..` and absolute paths out of what `inputs` and `outputs` are made of"),
            )
        });
        let blockers = key.faults.iter().cloned().chain(missing).chain(escapes).collect();
        Arc::new(Resolved { fingerprint: manifest.fingerprint(), manifest, setup, reach, blockers })
    }

    /// As [`Snapshot::reach`], with as much of the neighbour's analysis as still holds.
    fn inherit(
        &self,
        worker: &mut Worker,
        job: &Job,
        setup: &Setup,
        neighbour: &mut Neighbour,
    ) -> Result<Arc<Reach>> {
        let Neighbour { snapshot: other, changed, for_evaluations } = neighbour;
        let known = self.twin_in(other, job).and_then(|twin| other.slot(twin).get());
        match known.filter(|known| *known.setup == *setup).map(|known| &known.reach) {
            Some(reach) if !reach.is_touched(changed) => Ok(reach.clone()),
            Some(reach) => {
                worker.reach_again(&setup.start(&self.env(job, &setup.task)), reach, for_evaluations)
            }
            None => self.reach(worker, job, setup),
        }
    }

    /// Resolves a job from an analysis that the caller knows to hold here.
    pub fn adopt(&self, job: JobRef, reach: Arc<Reach>) -> Result<()> {
        let setup = self.setup(self.job(job))?;
        self.slot(job).get_or_init(|| self.assemble(self.job(job), setup, reach));
        Ok(())
    }

    /// These paths, as a change that could alter what jobs reach.
    pub fn changes(&self, paths: &[Arc<str>]) -> Changed {
        Changed::new(paths, &self.config.files)
    }

    /// What `cleanup` needs in the scratch folder. It runs after the measurement, so it is not hashed.
    pub fn cleanup_reach(&self, analyzer: &Analyzer, job: &Job, setup: &Setup) -> Result<Option<Arc<Reach>>> {
        let env = self.env(job, &setup.task);
        let start = |cleanup| Start { commands: vec![cleanup], inputs: Vec::new(), ..setup.start(&env) };
        setup.task.cleanup.as_deref().map(|cleanup| Worker::new(analyzer).reach(&start(cleanup))).transpose()
    }

    /// The job's hashed variables.
    pub fn env(&self, job: &Job, task: &Task) -> Env {
        let mut env = task.variables(&job.profile.variables);
        let digest = job.image().and_then(|image| self.config.pins.digest(image));
        env.extend(digest.map(|digest| ("IMAGE_DIGEST".to_owned(), digest.to_owned())));
        env
    }

    fn own_part(&self, job: &Job, setup: &Setup, reach: &Reach) -> Part {
        let mut entries = Vec::with_capacity(job.params.len() + 2);
        for (name, value) in &job.params {
            match value.as_object().filter(|_| job.profile.groups.contains(&name.as_str())) {
                Some(fields) => entries.extend(fields.iter().map(|(field, value)| {
                    Entry::new(Section::Parameter, format!("{name}.{field}"), job::text_of(value))
                })),
                None => entries.push(Entry::new(Section::Parameter, name.as_str(), job::text_of(value))),
            }
        }
        entries.extend(
            job.image()
                .and_then(|image| self.config.pins.digest(image))
                .map(|digest| Entry::new(Section::Image, "digest", digest)),
        );
        let variables = self.env(job, &setup.task);
        let digest = Digest::of_parts(variables.iter().flat_map(|(name, value)| [name, value]));
        entries.push(Entry::new(Section::Env, manifest::ENVIRONMENT, digest.short(32)));
        if reach.varies_by_family {
            entries.push(Entry::new(
                Section::Hardware,
                manifest::FAMILIES,
                setup.families.iter().flatten().cloned().collect::<Vec<_>>().join(" "),
            ));
        }
        entries.into()
    }

    fn missing_file(&self, key: &Key, missing: &Missing) -> Fault {
        let text = |file: &str| {
            String::from_utf8_lossy(&self.tree.read(file).ok().flatten().unwrap_or_default()).into_owned()
        };
        let place = missing
            .at
            .as_ref()
            .map_or_else(|| key.place.clone(), |(file, line)| Source::new(&**file, text(file)).at(*line, 0));
        let problem = match missing.why {
            Lack::StandIn => Problem::new(format!(
                "{} only stands for the real file, which Git LFS or another filter holds",
                missing.path
            ))
            .hint("run `git lfs pull`; in GitHub Actions, check out with `lfs: true`"),
            Lack::Outside => Problem::new(format!("{} lies outside the workspace", missing.path))
                .hint("move it in, or move the workspace up"),
            Lack::Absent if missing.path.ends_with('\r') => {
                Problem::new(format!("{} is named with a carriage return", missing.path.trim_end()))
                    .hint("save the script with LF line endings")
            }
            Lack::Absent => Problem::new(format!("{} does not exist", missing.path))
                .hint("add the script, or mend the path or the key that selects it"),
        };
        Rule::MissingFile.broken(problem.at(place))
    }
}
