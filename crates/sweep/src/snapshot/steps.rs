//! A job's build, its server, and the steps that follow its measurement. Each is a [`Job`] too, with its own manifest and results.
//!
//! A job's manifest holds the inputs of its build and its server, so that an edit of a source changes the job, and can be declared, waived
//! or deferred like any other. A rebuild that gives the same bytes is settled later, when a plan is made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_config::settings::Task;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job, JobId, Params, Profile, Step};
use ixbuild_core::manifest::{self, Manifest, ManifestEntry, Part, Section};

use super::{Resolved, Setup, Snapshot};
use crate::keys;
use crate::load::Config;

/// The parameter of a processing job that says which measurement it is for. It is hashed, and is no variable.
const MEASUREMENT: &str = "(measurement)";

/// A build or a server.
#[derive(Debug)]
pub struct SharedStep {
    pub job: Arc<Job>,
    pub resolved: Arc<Resolved>,
}

#[derive(Default)]
pub(super) struct SharedSteps {
    /// By the address of a job's setup, which its snapshot keeps, and the step with its GPUs and the parameters that it sees.
    shared: HashMap<(usize, Step, i64, Digest), Arc<SharedStep>>,
    /// The files of a measurement and of a shared step together, by the addresses of the two, which are kept beside them.
    files: HashMap<[usize; 2], [Arc<Part>; 3]>,
}

/// The build or server that a job shares with those that agree on these parameters and on the runner.
fn shared_job(job: &Job, step: Step, by: &[String]) -> Job {
    let is_named =
        |name: &str| by.iter().any(|listed| job::variable_name(listed) == job::variable_name(name));
    let seen = job.params.iter().filter(|(name, _)| *name == "runner" || is_named(name));
    let params: Params = seen.map(|(name, value)| (name.clone(), value.clone())).collect();
    let (gpus, nodes) = if step == Step::Serve { (job.profile.gpus, job.profile.nodes) } else { (0, None) };
    let profile = Profile {
        gpus,
        nodes,
        variables: keys::one_variable_each(&params),
        is_multinode: job.profile.is_multinode,
        ..Profile::default()
    };
    let id = JobId::of_shared(step, &keys::point_name(&params, params.keys().map(String::as_str)));
    Job { id, key: job.key.clone(), step, params, profile, ..*job }
}

/// The job that runs `accept` or `process` on one of a job's measurements.
pub fn later_job(job: &Job, step: Step, measurement: u128) -> Job {
    let mut later = Job { id: job.id.of_step(step), step, ..job.clone() };
    later.params.insert(MEASUREMENT.to_owned(), format!("{measurement:032x}").into());
    later.profile.gpus = 0;
    later
}

/// A job's parameters, without what only its processing has.
pub(crate) fn measured_row(job: &Job) -> Params {
    let mut row = job.params.clone();
    row.shift_remove(MEASUREMENT);
    row
}

/// The measurement that the processing with these parameters was of.
pub fn measurement_of(params: &Params) -> Option<u128> {
    u128::from_str_radix(params.get(MEASUREMENT)?.as_str()?, 16).ok()
}

/// The job of a stored record. `job` is made from the record as if it were a measurement's.
pub fn stored_job(job: Job, step: Step) -> Job {
    match step {
        Step::Measure => job,
        Step::Build | Step::Serve => shared_job(&job, step, &Vec::from_iter(job.params.keys().cloned())),
        Step::Accept | Step::Process => {
            Job { step, params: job.params.clone(), ..keys::with_params(&job, measured_row(&job)) }
        }
    }
}

/// The globs of all that any job's build makes or keeps.
pub(super) fn build_products(config: &Config) -> Vec<String> {
    let mut products = indexmap::IndexSet::new();
    for build in config.settings.builds() {
        let (varied, fixed): (Vec<_>, Vec<_>) =
            build.all_outputs().chain(build.keep.iter()).partition(|glob| glob.contains('$'));
        products.extend(fixed.into_iter().cloned());
        for job in config.keys.iter().filter(|_| !varied.is_empty()).flat_map(|key| key.jobs()) {
            let parameters = keys::one_variable_each(&job.params).overrides;
            let env = config.settings.env.clone().into_iter().chain(parameters).collect();
            let is_known = |glob: &&&String| ixbuild_config::unset_variables(glob, &env).is_empty();
            products.extend(super::patterns(varied.iter().filter(is_known).copied(), &env));
        }
    }
    products.into_iter().collect()
}

/// Both parts' entries. One that they give different values gets a digest of the two.
fn union(parts: [&Part; 2]) -> Part {
    let mut all = BTreeMap::<_, ManifestEntry>::new();
    for entry in parts.into_iter().flat_map(Part::entries) {
        let known = all.entry((entry.section, &entry.name)).or_insert_with(|| entry.clone());
        known.is_guess &= entry.is_guess;
        if known.value != entry.value {
            known.value = manifest::value(Digest::of_parts([&*known.value, &*entry.value]), false);
        }
    }
    Vec::from_iter(all.into_values()).into()
}

/// The settings of a job's build or server, as they are hashed.
fn hashed_settings(task: &Task, step: Step) -> Vec<(&'static str, String)> {
    match (step, &task.build, &task.serve) {
        (Step::Build, Some(build), _) => vec![
            ("command", build.command.trim().to_owned()),
            ("outputs", Vec::from_iter(build.all_outputs().cloned()).join("\n")),
        ],
        (Step::Serve, _, Some(serve)) => {
            let codes = [("command", &serve.command), ("ready", &serve.ready), ("reset", &serve.reset)];
            codes.map(|(name, code)| (name, code.trim().to_owned())).into()
        }
        _ => Vec::new(),
    }
}

/// The jobs of the steps that a job shares with others: its server, and then its build.
pub(super) fn shared_jobs(job: &Job, task: &Task) -> [Option<Job>; 2] {
    [
        task.serve.as_ref().map(|serve| shared_job(job, Step::Serve, &serve.by)),
        task.build.as_ref().map(|build| shared_job(job, Step::Build, &build.by)),
    ]
}

/// Whether two tasks have the same build and server, but for what is not hashed.
pub(super) fn share_alike(job: &Job, tasks: [&Task; 2]) -> bool {
    let [one, other] = tasks.map(|task| {
        shared_jobs(job, task).map(|shared| shared.map(|job| (hashed_settings(task, job.step), job.params)))
    });
    one == other
}

impl Snapshot<'_> {
    fn shared_steps(&self) -> std::sync::MutexGuard<'_, SharedSteps> {
        self.shared_steps.lock().expect("no thread panics under this lock")
    }

    /// `setup` is that of the job which `shared` was made from.
    pub(super) fn shared_step(
        &self,
        worker: &mut Worker,
        shared: Job,
        setup: &Arc<Setup>,
    ) -> Result<Arc<SharedStep>> {
        let key = (Arc::as_ptr(setup).addr(), shared.step, shared.profile.gpus, shared.identity());
        if let Some(step) = self.shared_steps().shared.get(&key) {
            return Ok(step.clone());
        }
        let step =
            Arc::new(SharedStep { resolved: Arc::new(self.analyse(worker, &shared)?), job: shared.into() });
        Ok(self.shared_steps().shared.entry(key).or_insert(step).clone())
    }

    /// A measurement's manifest with the inputs of its server or its build.
    pub(super) fn with_step(&self, measurement: Manifest, task: &Task, shared: &SharedStep) -> Manifest {
        let (step, parts) =
            (shared.job.step, [measurement.files.clone(), shared.resolved.manifest.files.clone()]);
        // Early cutoff compares what is left of two manifests without their builds.
        let digests = [manifest::MEASUREMENT, step.into()]
            .into_iter()
            .zip(&parts)
            .skip(usize::from(step != Step::Build));
        let digests =
            digests.map(|(name, part)| ManifestEntry::new(Section::Step, name, part.digest().short(32)));
        let mut settings = hashed_settings(task, step);
        settings.push(("by", Vec::from_iter(shared.job.params.keys().cloned()).join(" ")));
        let outside = shared.resolved.manifest.own.section(Section::Setting).iter();
        let settings = settings.iter().map(|(name, value)| (*name, &**value));
        let settings = settings.chain(outside.map(|entry| (&*entry.name, &*entry.value)));
        let settings = settings
            .map(|(name, value)| ManifestEntry::new(Section::Setting, format!("{step}.{name}"), value));
        let entries: Vec<_> =
            measurement.own.entries().iter().cloned().chain(digests).chain(settings).collect();
        let mut known = self.shared_steps();
        let [.., files] =
            known.files.entry(parts.each_ref().map(|part| Arc::as_ptr(part).addr())).or_insert_with(|| {
                let files = Arc::new(union([&parts[0], &parts[1]]));
                [parts[0].clone(), parts[1].clone(), files]
            });
        Manifest { own: entries.into(), files: files.clone(), ..measurement }
    }
}
