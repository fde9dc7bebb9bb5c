//! A job's build, and the steps that follow its measurement. Each is a [`Job`] too, with its own manifest and results.
//!
//! A job's manifest holds its build's inputs, so that an edit of a source changes the job, and can be declared, waived
//! or deferred like any other. A rebuild that gives the same bytes is settled later, when a plan is made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_config::steps::StepSettings;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job, JobId, Params, Profile, Step};
use ixbuild_core::manifest::{self, Manifest, ManifestEntry, Part, Section};

use super::{Resolved, Setup, Snapshot};
use crate::keys;
use crate::load::Config;

/// The parameter of a processing job that says which measurement it is for. It is hashed, and is no variable.
const MEASUREMENT: &str = "(measurement)";

#[derive(Debug)]
pub struct Build {
    pub job: Arc<Job>,
    pub resolved: Arc<Resolved>,
}

#[derive(Default)]
pub(super) struct Builds {
    /// By the address of a job's setup, which its snapshot keeps, and the parameters that the build sees.
    shared: HashMap<(usize, Digest), Arc<Build>>,
    /// The files of a measurement and of its build together, by the addresses of the two, which are kept beside them.
    files: HashMap<[usize; 2], [Arc<Part>; 3]>,
}

/// The build that a job shares with those that agree on these parameters and on the runner.
fn build_job(job: &Job, by: &[String]) -> Job {
    let is_named =
        |name: &str| by.iter().any(|listed| job::variable_name(listed) == job::variable_name(name));
    let seen = job.params.iter().filter(|(name, _)| *name == "runner" || is_named(name));
    let params: Params = seen.map(|(name, value)| (name.clone(), value.clone())).collect();
    let profile = Profile {
        variables: keys::one_variable_each(&params),
        is_multinode: job.profile.is_multinode,
        ..Profile::default()
    };
    let id = JobId::of_build(&keys::point_name(&params, params.keys().map(String::as_str)));
    Job { id, key: job.key.clone(), step: Step::Build, params, profile, ..*job }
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
        Step::Build => build_job(&job, &Vec::from_iter(job.params.keys().cloned())),
        Step::Accept | Step::Process => {
            Job { step, params: job.params.clone(), ..keys::with_params(&job, measured_row(&job)) }
        }
    }
}

/// The globs of all that any job's build makes.
pub(super) fn build_products(config: &Config) -> Vec<String> {
    let mut products = indexmap::IndexSet::new();
    for build in config.settings.builds() {
        let (varied, fixed): (Vec<_>, Vec<_>) = build.all_outputs().partition(|glob| glob.contains('$'));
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

impl Snapshot<'_> {
    fn builds(&self) -> std::sync::MutexGuard<'_, Builds> {
        self.builds.lock().expect("no thread panics under this lock")
    }

    pub(super) fn build_job(job: &Job, setup: &Setup) -> Option<Job> {
        setup.task.build.as_ref().map(|settings| build_job(job, &settings.by))
    }

    pub(super) fn build(
        &self,
        worker: &mut Worker,
        job: &Job,
        setup: &Arc<Setup>,
    ) -> Result<Option<Arc<Build>>> {
        let Some(job) = Self::build_job(job, setup) else { return Ok(None) };
        let key = (Arc::as_ptr(setup).addr(), job.identity());
        if let Some(build) = self.builds().shared.get(&key) {
            return Ok(Some(build.clone()));
        }
        let build = Arc::new(Build { resolved: Arc::new(self.analyse(worker, &job)?), job: job.into() });
        Ok(Some(self.builds().shared.entry(key).or_insert(build).clone()))
    }

    /// A measurement's manifest with the inputs of its build.
    pub(super) fn with_build(
        &self,
        measurement: Manifest,
        settings: &StepSettings,
        build: &Build,
    ) -> Manifest {
        let parts = [measurement.files.clone(), build.resolved.manifest.files.clone()];
        let steps = [manifest::MEASUREMENT, manifest::BUILD].into_iter().zip(&parts);
        let digests =
            steps.map(|(name, part)| ManifestEntry::new(Section::Step, name, part.digest().short(32)));
        let settings = [
            ("command", settings.command.trim().to_owned()),
            ("by", Vec::from_iter(build.job.params.keys().cloned()).join(" ")),
            ("outputs", Vec::from_iter(settings.all_outputs().cloned()).join("\n")),
        ];
        let settings = settings.map(|(name, value)| {
            ManifestEntry::new(Section::Setting, format!("{}.{name}", manifest::BUILD), value)
        });
        let outside = build.resolved.manifest.own.section(Section::Setting).iter().map(|entry| {
            ManifestEntry::new(
                Section::Setting,
                format!("{}.{}", manifest::BUILD, entry.name),
                entry.value.clone(),
            )
        });
        let entries: Vec<_> =
            measurement.own.entries().iter().cloned().chain(digests).chain(settings).chain(outside).collect();
        let mut builds = self.builds();
        let [.., files] =
            builds.files.entry(parts.each_ref().map(|part| Arc::as_ptr(part).addr())).or_insert_with(|| {
                let files = Arc::new(union([&parts[0], &parts[1]]));
                [parts[0].clone(), parts[1].clone(), files]
            });
        Manifest { own: entries.into(), files: files.clone(), ..measurement }
    }
}
