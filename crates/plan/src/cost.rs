//! How long a job will take, as far as that is known before it runs, and what a budget allows.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobId, JobKind, LOCAL, Scenario};
use ixbuild_core::lazy::Cache;
use ixbuild_core::text::{count, figure};
use ixbuild_store::{Index, Stored};
use serde::Serialize;

use crate::{Action, Item};
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

/// What a job's expected duration rests on, surest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The job's last run.
    Measured,
    /// The median of similar jobs.
    Estimate,
    /// The job's stated `duration`, which leaves out the time to start.
    Floor,
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Cost {
    pub basis: Basis,
    /// Zero if unknown.
    pub seconds: f64,
    /// How long its server took to start for its last result, or zero.
    pub startup_seconds: f64,
}

impl Cost {
    pub fn measured(&self) -> Option<f64> {
        (self.basis == Basis::Measured).then_some(self.seconds)
    }
}

/// The GPU-hours of some jobs.
#[derive(Debug, Clone, Copy)]
pub struct Total {
    pub hours: f64,
    /// The least sure basis among the jobs that add to the hours.
    pub basis: Basis,
    /// Jobs that hold GPUs for an unknown time.
    pub unknown: usize,
}

impl Total {
    pub fn of<'i>(items: impl IntoIterator<Item = &'i Item>) -> Self {
        let items = Vec::from_iter(items.into_iter().filter(|item| item.gpus() > 0));
        let mut total = Self { hours: startup_gpu_hours(&items), basis: Basis::Measured, unknown: 0 };
        for item in items {
            total.hours += item.gpu_hours(item.cost.seconds) * item.runs() as f64;
            match item.cost.basis {
                Basis::Unknown => total.unknown += 1,
                basis => total.basis = total.basis.max(basis),
            }
        }
        total
    }
}

/// What it costs to start the servers of these jobs. Each starts as often as its jobs take samples.
fn startup_gpu_hours(items: &[&Item]) -> f64 {
    let mut servers: HashMap<_, (f64, usize)> = HashMap::new();
    for (server, item) in items.iter().filter_map(|item| Some((item.server()?, item))) {
        let (hours, starts) = servers.entry(server).or_default();
        (*hours, *starts) = (hours.max(item.gpu_hours(item.cost.startup_seconds)), item.runs().max(*starts));
    }
    servers.into_values().fold(0.0, |sum, (hours, starts)| sum + hours * starts as f64)
}

/// A group of similar jobs: of one kind, scenario and node layout, and with the same key, runner and model. A name is
/// empty where the group is wider.
#[derive(PartialEq, Eq, Hash)]
struct Group<'a>(JobKind, Scenario, bool, [&'a str; 3]);

/// The groups that a job belongs to, narrowest first.
fn groups_of(job: &Job) -> impl Iterator<Item = Group<'_>> {
    let model = job.profile.model.as_deref().unwrap_or_default();
    // The keys of a `matrix` may run anything.
    let is_known_work = job.scenario != Scenario::Matrix && job.runner() != LOCAL;
    let wider =
        [["", job.runner(), model], ["", job.runner(), ""]].into_iter().filter(move |_| is_known_work);
    let names = [[&*job.key, job.runner(), ""]].into_iter().chain(wider);
    names.map(|names| Group(job.kind, job.scenario, job.profile.is_multinode, names))
}

pub struct Estimator<'a> {
    head: &'a Snapshot<'a>,
    results: Index,
    medians: OnceCell<HashMap<Group<'a>, f64>>,
    startups: Cache<(Arc<str>, JobId), Option<f64>>,
}

impl<'a> Estimator<'a> {
    pub fn new(head: &'a Snapshot<'a>, results: Index) -> Self {
        Self { head, results, medians: OnceCell::new(), startups: Cache::default() }
    }

    fn last(&self, job: &Job, valid: Option<&Stored>) -> Option<f64> {
        let mut results = valid.into_iter().chain(self.results.of_job(&job.id));
        results.find(|stored| stored.name.duration_ms > 0).map(|stored| stored.name.seconds())
    }

    fn medians(&self) -> HashMap<Group<'a>, f64> {
        let mut durations: HashMap<_, Vec<f64>> = HashMap::new();
        for job in self.head.jobs_of(|_| true).into_iter().map(|job| self.head.job(job)) {
            if let Some(seconds) = self.last(job, None) {
                groups_of(job).for_each(|group| durations.entry(group).or_default().push(seconds));
            }
        }
        let median = |mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            all[all.len() / 2]
        };
        durations.into_iter().map(|(group, all)| (group, median(all))).collect()
    }

    pub fn cost(&self, job: &Job, resolved: &Resolved, valid: Option<&Stored>) -> Cost {
        let (basis, seconds) = self.duration(job, valid);
        Cost { basis, seconds, startup_seconds: self.startup_seconds(job, resolved).unwrap_or_default() }
    }

    /// A new point has no result, so any job of its key that has the same server may tell.
    fn startup_seconds(&self, job: &Job, resolved: &Resolved) -> Option<f64> {
        let server = &resolved.server.as_ref()?.job.id;
        let read = || {
            let newest =
                self.head.key_of(job).jobs().iter().filter_map(|other| self.results.of_job(&other.id).next());
            let mut used = newest.filter_map(|stored| stored.record().ok()?.provenance.server);
            Ok::<_, Infallible>(used.find(|used| used.id == *server).map(|used| used.startup_seconds))
        };
        self.startups.get((job.key.clone(), server.clone()), read).ok()?
    }

    fn duration(&self, job: &Job, valid: Option<&Stored>) -> (Basis, f64) {
        if let Some(seconds) = self.last(job, valid) {
            return (Basis::Measured, seconds);
        }
        let medians = (!self.results.all().is_empty()).then(|| self.medians.get_or_init(|| self.medians()));
        let estimate =
            medians.and_then(|medians| groups_of(job).find_map(|group| medians.get(&group).copied()));
        match (estimate, job.profile.stated_seconds) {
            (Some(seconds), floor) if floor <= Some(seconds) => (Basis::Estimate, seconds),
            (_, Some(seconds)) => (Basis::Floor, seconds),
            _ => (Basis::Unknown, 0.0),
        }
    }
}

/// Limits on what one run may spend.
#[derive(Debug, Clone, Copy, Default)]
pub struct Budget {
    pub max_jobs: Option<usize>,
    pub max_gpu_hours: Option<f64>,
    /// No job lasts longer, in seconds.
    pub timeout: Option<f64>,
}

impl Budget {
    pub fn is_limited(&self) -> bool {
        self.max_jobs.is_some() || self.max_gpu_hours.is_some()
    }

    /// The GPU-hours to set aside for `items`. A job that has never run is taken to last until the timeout or, without
    /// one, as long as the longest measured job of `all` or its estimate, whichever is more. A floor alone is no bound.
    pub fn reserve(&self, items: &[&Item], all: &[Item]) -> Result<f64> {
        let longest = OnceCell::new();
        let mut hours = startup_gpu_hours(items);
        for item in items.iter().filter(|item| self.max_gpu_hours.is_some() && item.gpus() > 0) {
            let assumed = || {
                let known = *longest.get_or_init(|| {
                    let with_gpus = all.iter().filter(|other| other.gpus() > 0);
                    with_gpus.filter_map(|other| other.cost.measured()).reduce(f64::max)
                });
                let is_bounded = known.is_some() || item.cost.basis == Basis::Estimate;
                is_bounded.then(|| item.cost.seconds.max(known.unwrap_or_default()))
            };
            let unknown = || {
                let message =
                    format!("--max-gpu-hours cannot be checked: {} has never run here", item.job.id);
                Error::input(message, "bound such jobs with --timeout")
            };
            let seconds = item.cost.measured().or(self.timeout).or_else(assumed).ok_or_else(unknown)?;
            let samples = if item.action == Action::Run { item.runs() } else { item.repeat };
            hours += item.gpu_hours(seconds) * samples as f64;
        }
        Ok(hours)
    }

    /// The limit that this many jobs or GPU-hours exceed, as a message.
    pub fn excess(&self, jobs: usize, hours: f64) -> Option<String> {
        if let Some(most) = self.max_jobs.filter(|&most| jobs > most) {
            return Some(format!("the plan runs {}, above --max-jobs {most}", count(jobs, "job")));
        }
        let most = self.max_gpu_hours.filter(|&most| hours > most)?;
        Some(format!("the plan may take {} GPU-hours, above --max-gpu-hours {most}", figure(hours)))
    }

    pub fn check(&self, items: &[&Item], all: &[Item]) -> Result<()> {
        let refuse = |hours| match self.excess(items.len(), hours) {
            Some(why) => Err(Error::input(why, "narrow the selection, or raise the limit")),
            None => Ok(()),
        };
        let floors = items.iter().filter(|item| item.cost.basis == Basis::Floor);
        refuse(Total::of(floors.copied()).hours)?;
        refuse(self.reserve(items, all)?)
    }
}
