//! Runs jobs through Slurm, which does the placing and the queueing.
//!
//! One `squeue` for each cluster watches every job, and the batch script writes down how its job ended, so no
//! accounting database is needed. An attempt is known by a token, which is on record before `sbatch` runs:
//! whenever ixbuild dies, the next run can find out whether the job was submitted. A job that may still exist is
//! never given up: it stays on record for the next run.

mod client;
mod points;
mod request;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use ixbuild_config::sbatch::words;
use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::Env;

use crate::executor::{End, Executor, ExitReport, LOG, Launch, STATUS, Update};
use crate::slurm::client::{Client, Listed, Route, Submission};
use crate::slurm::points::Points;
pub use crate::slurm::request::arguments;

/// The bounds on the time between two calls of `squeue`. It grows while nothing happens.
const POLL: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));
/// How long a shared file system may take to show the status of a job that Slurm says has ended.
const STATUS_DELAY: Duration = Duration::from_secs(60);
/// How long a job that Slurm does not list, and that left no status, is still looked for.
const ABSENCE: Duration = Duration::from_secs(10);
/// How long cancelled jobs are waited for. The next run looks after any that are left.
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);
/// What `sbatch` says when the controller is away or busy, and may or may not have taken the job.
const TRANSIENT: [&str; 7] = [
    "Unable to contact",
    "timed out",
    "temporarily",
    "Connection re",
    "Zero Bytes",
    "standby",
    "Transport endpoint",
];

struct Watched {
    launch: Launch,
    submission: Submission,
    /// The job's lock, unless the job was adopted from an earlier run.
    job_lock: Option<File>,
    /// What `sbatch` said when it failed. Slurm may have taken the job all the same.
    sbatch_error: Option<String>,
    /// This run has seen the job in `squeue`.
    is_listed: bool,
    /// Where it runs, once it does.
    nodes: Option<String>,
    /// Since when the job has been expected to have a status, and has had none.
    overdue: Option<Instant>,
    cancelled: Option<Instant>,
}

impl Watched {
    fn new(launch: Launch, submission: Submission, job_lock: Option<File>) -> Self {
        Self {
            launch,
            submission,
            job_lock,
            sbatch_error: None,
            is_listed: false,
            nodes: None,
            overdue: None,
            cancelled: None,
        }
    }

    fn update_submission(&mut self, change: impl FnOnce(&mut Submission)) {
        let before = self.submission.clone();
        change(&mut self.submission);
        if self.submission != before {
            self.submission.write(&self.launch.folder);
        }
    }

    fn sbatch(&mut self, client: &Client) -> Result<()> {
        let job_lock = self.job_lock.as_ref().expect("only a job of this run's is submitted");
        self.sbatch_error = client.submit(&self.launch, &mut self.submission, job_lock)?.err();
        self.submission.write(&self.launch.folder);
        self.overdue = None;
        Ok(())
    }

    fn out_of_sight(&self, why: &str) -> Update {
        let id = self.submission.id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
        Update::OutOfSight(format!("Slurm job{id} {why}; it stays on record, and the next run adopts it"))
    }

    /// Updates the job from its line of `squeue`, if it has one, and returns any change of its state.
    fn observe(&mut self, client: &Client, listed: Option<&Listed>) -> Option<Update> {
        if let Some(listed) = listed {
            self.is_listed = true;
            self.sbatch_error = None;
            self.update_submission(|submission| {
                submission.id = Some(listed.id.clone());
                submission.is_hidden = false;
                submission.route.narrow(listed);
            });
            if listed.state == "RUNNING" && self.nodes.replace(listed.nodes.clone()).is_none() {
                return Some(Update::Running(listed.nodes.clone()));
            }
        }
        let (state, status) =
            (listed.map(|listed| listed.state.as_str()), ExitReport::read(&self.launch.folder));
        match conclude(state, status.as_ref(), self.submission.is_cancelled) {
            Conclusion::Going => {
                self.overdue = None;
                None
            }
            Conclusion::Ended(End::Cancelled) if self.cancelled.is_none() => {
                Some(Update::Ended(End::Lost("an earlier run cancelled it".to_owned())))
            }
            Conclusion::Ended(end) => Some(Update::Ended(end)),
            Conclusion::Unrecorded => self.without_status(client, state),
        }
    }

    /// Decides about a job that Slurm lists as ended, or not at all, and that has left no status.
    fn without_status(&mut self, client: &Client, state: Option<&str>) -> Option<Update> {
        let waited = self.overdue.get_or_insert_with(Instant::now).elapsed();
        let has_started = self.launch.folder.join(LOG).exists();
        let was_just_taken = self.job_lock.is_some() && self.sbatch_error.is_none();
        let is_hidden = self.submission.is_hidden || was_just_taken && !self.is_listed;
        let end =
            match (state, &self.sbatch_error) {
                (None, Some(said)) if !has_started && !TRANSIENT.iter().any(|words| said.contains(words)) => {
                    End::Refused(format!("Slurm refused it: {said}"))
                }
                _ if self.cancelled.is_some() && self.is_listed => End::Cancelled,
                (Some("COMPLETED"), _) if waited < STATUS_DELAY => return None,
                (Some(_), _) if waited < ABSENCE && has_started => return None,
                (Some(state), _) => End::Failed(format!(
                    "Slurm says {state}, but its batch script left no status; can the node reach {}?",
                    self.launch.folder.display()
                )),
                (None, _) if waited < ABSENCE => return None,
                (None, _) if is_hidden => {
                    self.update_submission(|submission| submission.is_hidden = true);
                    let folder = self.launch.folder.display();
                    return Some(self.out_of_sight(&format!(
                        "is not in `squeue` (if it is gone for good, remove {folder})"
                    )));
                }
                (None, _) if self.cancelled.is_some() => End::Cancelled,
                (None, Some(_)) if !has_started => End::Refused(self.sbatch(client).err()?.to_string()),
                (None, _) if has_started && waited < STATUS_DELAY && self.is_listed => return None,
                (None, _) => End::Lost("Slurm no longer lists it, and it left no status".to_owned()),
            };
        Some(Update::Ended(end))
    }
}

pub struct Slurm {
    client: Client,
    watched: BTreeMap<usize, Watched>,
    points: Points,
    last_poll: Instant,
    last_update: Instant,
}

impl Slurm {
    pub fn new(caller: &Env) -> Self {
        let now = Instant::now();
        Self {
            client: Client::new(caller),
            watched: BTreeMap::new(),
            points: Points::default(),
            last_poll: now,
            last_update: now,
        }
    }

    /// Finds out, before anything is spent, whether the cluster that a label's arguments name can be reached.
    pub fn prove_reachable(&self, arguments: &[String]) -> Result<()> {
        self.client.list(&self.client.route(&words(arguments))).map(drop)
    }

    fn observe_all(&mut self) -> Vec<(usize, Update)> {
        let (mut listings, mut updates, mut to_cancel) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (&job, watched) in &mut self.watched {
            let route = &watched.submission.route;
            // While a controller is away, nothing is known, and so nothing is concluded.
            let Ok(listing) = listings.entry(route.clone()).or_insert_with(|| self.client.list(route)) else {
                continue;
            };
            // A federation lists a job on each cluster that was offered it, and a lost answer can queue it twice.
            let lines = listing.iter().filter(|listed| listed.is(&watched.launch, &watched.submission));
            let is_going = |listed: &Listed| conclude(Some(&listed.state), None, false) == Conclusion::Going;
            let listed = lines.max_by_key(|listed| (listed.state != "REVOKED", is_going(listed)));
            updates.extend(watched.observe(&self.client, listed).map(|update| (job, update)));
            if watched.cancelled.is_some()
                && listed.is_some_and(|listed| is_going(listed) && listed.state != "COMPLETING")
            {
                to_cancel.push(job);
            }
        }
        self.scancel(&to_cancel);
        updates
    }

    fn scancel(&self, jobs: &[usize]) {
        let mut ids: BTreeMap<&Route, Vec<&str>> = BTreeMap::new();
        for watched in jobs.iter().filter_map(|job| self.watched.get(job)) {
            let Submission { route, id, .. } = &watched.submission;
            if let Some(id) = id.as_ref().filter(|_| route.is_one_cluster()) {
                ids.entry(route).or_default().push(id);
            }
        }
        ids.into_iter().for_each(|(route, ids)| self.client.cancel(route, &ids));
    }
}

#[derive(Debug, PartialEq)]
enum Conclusion {
    Going,
    Ended(End),
    /// The job should have ended, but neither Slurm nor its script says how.
    Unrecorded,
}

/// Slurm's state overrides the exit status, since a job that traps the signal can exit 0 with half its work done.
fn conclude(state: Option<&str>, status: Option<&ExitReport>, asked_to_stop: bool) -> Conclusion {
    let failed = |why: &str| Conclusion::Ended(End::Failed(why.to_owned()));
    let lost = |why: &str| Conclusion::Ended(End::Lost(why.to_owned()));
    match (state, status.map(ExitReport::end)) {
        (Some("TIMEOUT" | "DEADLINE"), _) => failed("it reached Slurm's time limit"),
        (Some("OUT_OF_MEMORY"), _) => failed("it ran out of memory"),
        (Some("NODE_FAIL" | "BOOT_FAIL"), _) => lost("its node failed"),
        (Some("PREEMPTED"), _) => lost("it was preempted"),
        (Some("CANCELLED"), _) | (Some("COMPLETED" | "FAILED") | None, Some(End::Cancelled)) => {
            if asked_to_stop {
                Conclusion::Ended(End::Cancelled)
            } else {
                failed("it was cancelled in Slurm")
            }
        }
        // In a federation, this is how a job's own cluster lists it while a sibling runs it.
        (Some("REVOKED"), Some(_)) => conclude(None, status, asked_to_stop),
        (Some("COMPLETED" | "FAILED") | None, end) => end.map_or(Conclusion::Unrecorded, Conclusion::Ended),
        (Some(_), _) => Conclusion::Going,
    }
}

impl Executor for Slurm {
    fn submit(&mut self, job: usize, launch: Launch, job_lock: &File) -> Result<()> {
        let path = launch.folder.join(client::SCRIPT);
        let writing = || format!("cannot write {}", path.display());
        std::fs::write(&path, request::script(&launch)).context(writing)?;
        if let Some(server) = launch.server.clone() {
            return self
                .points
                .submit(job, launch, &server)
                .context(|| format!("cannot write to {}", server.display()));
        }
        let submission =
            Submission { route: self.client.route(&launch.slurm_arguments), ..Submission::default() };
        submission.write(&launch.folder);
        let mut watched = Watched::new(launch, submission, Some(job_lock.try_clone().context(writing)?));
        watched.sbatch(&self.client)?;
        if watched.launch.is_server {
            self.points.start_heartbeat(&watched.launch.folder);
        }
        self.watched.insert(job, watched);
        self.last_update = Instant::now();
        Ok(())
    }

    fn adopt(&mut self, job: usize, launch: Launch) {
        if launch.server.is_some() {
            return self.points.adopt(job, launch);
        }
        let guess =
            || Submission { route: self.client.route(&launch.slurm_arguments), ..Submission::default() };
        let submission = Submission::read(&launch.folder).unwrap_or_else(guess);
        self.watched.insert(job, Watched::new(launch, submission, None));
    }

    fn poll(&mut self) -> Vec<(usize, Update)> {
        let waited = self.last_poll.elapsed();
        let due = (self.last_update.elapsed() / 10).clamp(POLL.0, POLL.1);
        let expects_update =
            |watched: &Watched| watched.cancelled.is_some() || watched.launch.folder.join(STATUS).exists();
        let mut updates = Vec::new();
        if waited >= POLL.0
            && !self.watched.is_empty()
            && (waited >= due || self.watched.values().any(expects_update))
        {
            updates = self.observe_all();
            self.last_poll = Instant::now();
        }
        for (&job, watched) in &self.watched {
            let is_overdue = watched.cancelled.is_some_and(|since| since.elapsed() > CANCEL_PATIENCE);
            if is_overdue && !updates.iter().any(|(updated, _)| *updated == job) {
                let update = watched.out_of_sight("was to be cancelled, but Slurm has not confirmed that");
                updates.push((job, update));
            }
        }
        for (job, update) in &updates {
            self.last_update = Instant::now();
            if !matches!(update, Update::Running(_))
                && let Some(ended) = self.watched.remove(job)
            {
                self.points.note_end_of(&ended.launch.folder);
            }
        }
        let server = |folder: &Path| self.watched.values().find(|watched| watched.launch.folder == folder);
        updates.extend(
            self.points
                .poll(|folder| server(folder).and_then(|server| server.nodes.clone()).unwrap_or_default()),
        );
        updates
    }

    fn cancel(&mut self, jobs: &[usize]) {
        self.points.cancel(jobs);
        for (_, watched) in self.watched.iter_mut().filter(|(job, _)| jobs.contains(job)) {
            watched.cancelled.get_or_insert_with(Instant::now);
            watched.update_submission(|submission| submission.is_cancelled = true);
        }
        // An adopted job's id may have gone to another job since, so it is cancelled once `squeue` shows it.
        let is_current = |watched: &Watched| watched.is_listed || watched.job_lock.is_some();
        let current = jobs.iter().copied().filter(|job| self.watched.get(job).is_some_and(is_current));
        self.scancel(&Vec::from_iter(current));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_exits_0_on_slurms_signal_has_not_passed() {
        let passed = ExitReport::default();
        let end = |state| conclude(Some(state), Some(&passed), false);
        assert_eq!(end("COMPLETED"), Conclusion::Ended(End::Passed));
        assert_eq!(end("COMPLETING"), Conclusion::Going);
        for state in ["TIMEOUT", "OUT_OF_MEMORY", "CANCELLED"] {
            assert!(matches!(end(state), Conclusion::Ended(End::Failed(_))), "{state}");
        }
        for state in ["NODE_FAIL", "PREEMPTED"] {
            assert!(matches!(end(state), Conclusion::Ended(End::Lost(_))), "{state}");
        }
    }

    #[test]
    fn a_job_that_has_aged_out_is_judged_by_its_status() {
        assert_eq!(conclude(None, Some(&ExitReport::default()), false), Conclusion::Ended(End::Passed));
        assert_eq!(
            conclude(None, Some(&ExitReport { code: 3, ..ExitReport::default() }), false),
            Conclusion::Ended(End::Failed("exit 3".into()))
        );
        assert_eq!(conclude(None, None, false), Conclusion::Unrecorded);
    }
}
