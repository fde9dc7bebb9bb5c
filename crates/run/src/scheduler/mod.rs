//! The loop of a run: lock, start, poll, store.

mod gpus;
mod servers;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_core::tree::checkout;
use ixbuild_store::{Namespace, RecordName, RecordStatus, Stored};

use self::servers::Server;
use crate::Outcome;
use crate::attempt::Attempt;
use crate::devices::{LazyDevices, Lease};
use crate::executor::{End, Executor, ExitReport, LOG, Launch, Update};
use crate::follow::Follower;
use crate::journal;
use crate::journal::JobLock;
use crate::pipeline::{Pipeline, Work};
use crate::prepare::{Preparer, Resources};
use crate::queue::{ExecutorKind, Queue, QueueEntry};
use crate::slots::is_for_builds;

const TICK: Duration = Duration::from_millis(100);

/// What a run tells whoever watches it.
pub enum Event<'a> {
    Queued(&'a Job),
    Started {
        job: &'a Job,
        machine: &'a str,
    },
    /// An earlier run submitted it.
    Adopted(&'a Job),
    /// Another run is at work on it.
    Waiting(&'a Job),
    /// It waits for these GPUs, which something else uses.
    WaitingForGpus {
        job: &'a Job,
        obstacles: &'a [String],
    },
    /// A server answers, after this long.
    Serving {
        job: &'a Job,
        seconds: f64,
    },
    Retrying {
        job: &'a Job,
        why: &'a str,
    },
    Finished {
        job: &'a Job,
        outcome: &'a Outcome,
    },
    /// Something was masked in its outputs, withheld or left out.
    Note {
        job: &'a Job,
        note: &'a str,
    },
    /// Lines of a job's log.
    Output(&'a str),
    Stopping(&'a str),
    /// How many steps are left, and about how many seconds.
    Estimate(usize, Option<f64>),
}

struct ActiveAttempt {
    attempt: Attempt,
    job_lock: JobLock,
    running: Option<Instant>,
    /// An earlier run started it, before an entry that voids its result. It is stopped and started again.
    outdated: bool,
    follower: Follower,
    lease: Option<Rc<Lease>>,
    /// The GPU on which another process has computed meanwhile, and that process.
    disturbance: Option<String>,
}

impl ActiveAttempt {
    fn new(attempt: Attempt, job_lock: JobLock, outdated: bool, lease: Option<Rc<Lease>>) -> Self {
        Self {
            attempt,
            job_lock,
            running: None,
            outdated,
            follower: Follower::default(),
            lease,
            disturbance: None,
        }
    }
}

pub struct Scheduler<'a, 'w, 'e> {
    preparer: &'a Preparer<'a, 'w>,
    pipeline: Pipeline<'a, 'w>,
    /// What each job of the queue is.
    work: Vec<Rc<Work>>,
    /// What earlier runs have left in Slurm.
    flying: HashSet<Fingerprint>,
    queue: Queue,
    executors: [&'e mut dyn Executor; 2],
    observe: &'a mut dyn FnMut(Event),
    active_attempts: HashMap<usize, ActiveAttempt>,
    /// The attempts at each fingerprint that are on record, with the namespaces of the failed ones.
    failures: HashMap<Fingerprint, Vec<(RecordName, std::sync::Arc<Namespace>)>>,
    announced: HashSet<usize>,
    servers: Vec<Server>,
    servers_started: usize,
    devices: LazyDevices,
    /// The fewest GPUs that could not be had, since a job last ended or the clock last ticked.
    too_many_gpus: usize,
    /// What has been reported as keeping jobs from GPUs.
    obstacles: HashSet<String>,
    /// The seconds and the number of the jobs that have passed.
    measured: (f64, usize),
    unsent: Vec<Error>,
}

impl<'a, 'w, 'e> Scheduler<'a, 'w, 'e> {
    pub fn new(
        preparer: &'a Preparer<'a, 'w>,
        pipeline: Pipeline<'a, 'w>,
        devices: LazyDevices,
        executors: [&'e mut dyn Executor; 2],
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let mut failures: HashMap<_, Vec<_>> = HashMap::new();
        for namespace in
            preparer.store.namespaces(&preparer.store.scope).into_iter().filter(|_| !pipeline.jobs.is_empty())
        {
            for name in namespace.list(RecordStatus::Failures)? {
                let known = failures.entry(name.fingerprint).or_default();
                if !known.iter().any(|(listed, _)| *listed == name) {
                    known.push((name, namespace.clone()));
                }
            }
        }
        let attempts = journal::in_flight(preparer.store).into_iter().map(|(_, attempt)| attempt);
        let in_slurm = attempts.filter(|attempt| attempt.executor_kind == ExecutorKind::Slurm);
        Ok(Self {
            queue: Queue::new(preparer.options.policy.clone()),
            work: Vec::new(),
            flying: in_slurm.map(|attempt| attempt.record.fingerprint).collect(),
            active_attempts: HashMap::new(),
            announced: HashSet::new(),
            servers: Vec::new(),
            servers_started: 0,
            devices,
            too_many_gpus: usize::MAX,
            obstacles: HashSet::new(),
            measured: (0.0, 0),
            unsent: Vec::new(),
            preparer,
            pipeline,
            executors,
            observe,
            failures,
        })
    }

    /// Builds and processing are short, and others wait for them, so they go before the measurements.
    fn enqueue(&mut self, all: Vec<Work>) {
        let (mut others, measurements): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|work| work.job.step != Step::Measure);
        others.reverse();
        for work in others.into_iter().chain(measurements) {
            let is_urgent = work.job.step != Step::Measure;
            let seconds = self.preparer.plan.items[work.item].cost.measured();
            let seconds = if is_urgent { Some(0.0) } else { seconds };
            let entry = QueueEntry { executor_kind: work.executor_kind, seconds, runs: work.missing };
            let (job, is_flying) =
                (self.queue.add(entry, is_urgent), self.flying.remove(&work.resolved.fingerprint));
            self.work.push(Rc::new(work));
            // Jobs in flight are taken over at once, whatever the order and the limits say.
            if is_flying {
                self.begin(job, None);
            }
        }
    }

    /// Gives how far each job came, why the run stopped if it did, and why results could not be shared.
    pub fn run(mut self, signal: &AtomicUsize) -> Result<(Pipeline<'a, 'w>, &'static str, Vec<Error>)> {
        let first = self.pipeline.start(|fingerprint| self.flying.contains(&fingerprint))?;
        self.enqueue(first);
        let (mut stopping, mut ticked) = (None, Instant::now());
        while !self.queue.is_over() || !self.servers.is_empty() {
            if signal.load(Ordering::Relaxed) != 0 {
                self.queue.stop("the run was interrupted");
            }
            if let Some(why) = self.queue.stopped().filter(|&why| stopping.replace(why) != Some(why)) {
                (self.observe)(Event::Stopping(why));
                for executor_kind in [ExecutorKind::Local, ExecutorKind::Slurm]
                    .into_iter()
                    .filter(|_| self.queue.is_cancelling())
                {
                    self.executors[executor_kind as usize].cancel(&self.queue.active(executor_kind));
                }
            }
            let has_begun = self.begin_next();
            let updates: Vec<_> = self.executors.iter_mut().flat_map(|executor| executor.poll()).collect();
            let idle = !has_begun && updates.is_empty();
            updates.into_iter().for_each(|(job, update)| self.update(job, update));
            let idle = !self.tend_servers() && idle;
            if ticked.elapsed() > 3 * TICK {
                self.queue.unpark();
                self.too_many_gpus = usize::MAX;
                for job in Vec::from_iter(self.active_attempts.keys().copied()) {
                    self.follow(job, false);
                    if self.watch_gpus(job) {
                        self.executors[ExecutorKind::Local as usize].cancel(&[job]);
                    }
                }
                let elapsed = |job| {
                    self.active_attempts
                        .get(&job)
                        .and_then(|active| active.running)
                        .map_or(0.0, |since| since.elapsed().as_secs_f64())
                };
                let typical = (self.measured.1 > 0).then(|| self.measured.0 / self.measured.1 as f64);
                let estimate = self.queue.remaining(elapsed, typical);
                (self.observe)(Event::Estimate(self.pipeline.steps_left(), estimate));
                ticked = Instant::now();
            }
            if idle {
                std::thread::park_timeout(TICK);
            }
        }
        Ok((self.pipeline, self.queue.stopped().unwrap_or_default(), self.unsent))
    }

    /// Begins the first waiting job that has room, GPUs and a server that is free, and says whether there was one.
    fn begin_next(&mut self) -> bool {
        for kind in [ExecutorKind::Local, ExecutorKind::Slurm] {
            let (room, mut position) = (self.queue.room(kind), 0);
            // A server keeps its place while it has no point. Only `process` may use that, since the next point may wait for it.
            let has_place = room > self.idle_servers(kind);
            while let Some(job) = self.queue.waiting(kind, position).filter(|_| room > 0) {
                let work = self.work[job].clone();
                let lease = match self.server_of(&work).map(|server| &self.servers[server]) {
                    Some(server) => Ok(server.can_serve(&work).then(|| server.lease.clone())),
                    None if has_place || work.job.step.follows_measurement() => self.take_gpus(&work),
                    None => Ok(None),
                };
                match lease {
                    Ok(None) => position += 1,
                    Ok(Some(lease)) => {
                        self.begin(job, lease);
                        return true;
                    }
                    Err(error) => {
                        self.finish(
                            job,
                            &End::Refused(error.to_string()),
                            Outcome::failed(error.to_string()),
                        );
                        return true;
                    }
                }
            }
        }
        false
    }

    fn begin(&mut self, job: usize, lease: Option<Rc<Lease>>) {
        self.queue.start(job);
        if let Err(error) = self.try_begin(job, lease) {
            self.finish(job, &End::Refused(error.to_string()), Outcome::failed(error.to_string()));
        }
    }

    fn try_begin(&mut self, job: usize, lease: Option<Rc<Lease>>) -> Result<()> {
        let (store, work) = (self.preparer.store, self.work[job].clone());
        let fingerprint = work.resolved.fingerprint;
        let Some(job_lock) = JobLock::take(store, fingerprint)? else {
            let is_twin =
                self.active_attempts.values().any(|active| active.attempt.record.fingerprint == fingerprint);
            if self.announced.insert(job) && !is_twin {
                (self.observe)(Event::Waiting(&work.job));
            }
            self.queue.park(job);
            return Ok(());
        };
        match job_lock.left_over()? {
            Some(attempt) if attempt.executor_kind == ExecutorKind::Slurm => {
                return self.adopt(job, attempt, job_lock);
            }
            // The run that we waited for was killed.
            Some(attempt) => {
                let end = attempt.end_unwatched().expect("a local job ends before its lock does");
                self.store(&work, &attempt, &job_lock, end)?;
            }
            None => {}
        }
        let (index, mut recent) = (&self.preparer.plan.freshness.index, job_lock.results());
        recent.retain(|name| name.fingerprint == fingerprint);
        if let Some(stored) = self.pipeline.done_meanwhile(&work, &recent, store)? {
            self.finish(job, &End::Passed, Outcome::Reused(stored));
            return Ok(());
        }
        let server = self.server_of(&work);
        if work.resolved.server.is_some()
            && server.is_none_or(|server| !self.servers[server].can_serve(&work))
        {
            match server.is_some() || self.start_server(&work, lease)? {
                true => self.queue.put_back(job),
                false => self.queue.park(job),
            }
            return Ok(());
        }
        let failures = self.failures.get(&fingerprint).map_or(&[][..], Vec::as_slice);
        // Only the first pass after a failure is flaky.
        let is_real = |(name, namespace): &(RecordName, std::sync::Arc<Namespace>)| {
            index.with_fingerprint(fingerprint).all(|result| result.name.rank < name.rank)
                && namespace
                    .record(RecordStatus::Failures, name)
                    .is_ok_and(|record| !record.provenance.interrupted)
        };
        let held = work.held.iter().copied().filter(|name| name.fingerprint == fingerprint);
        let earlier = index.with_fingerprint(fingerprint).map(|stored| stored.name).chain(held);
        let earlier: HashSet<_> = earlier.map(|name| name.measurement()).collect();
        let writing = store.writing()?;
        let number = (failures.len() + earlier.len()) as u32 + 1;
        let resources = Resources {
            lease: lease.as_deref(),
            server: server.and_then(|server| self.servers[server].ready.as_ref()),
        };
        let Some((mut attempt, launch)) =
            self.preparer.attempt(&work, number, failures.iter().any(is_real), resources)?
        else {
            let holds_slot =
                |active: &ActiveAttempt| active.attempt.launch.workspace.parent().is_some_and(is_for_builds);
            if self.active_attempts.values().any(holds_slot) {
                self.queue.defer(job)
            } else {
                self.queue.park(job)
            }
            return Ok(());
        };
        let results =
            index.with_fingerprint(fingerprint).chain(index.of_job(&work.job.id)).map(|stored| stored.name);
        let known = results.chain(failures.iter().map(|(name, _)| *name)).chain(recent);
        attempt.record.follows = known.map(|name| name.rank).max();
        attempt.record.provenance.server = server.map(|server| self.servers[server].next_use());
        self.submit(job, &work, (&attempt, launch), &job_lock, writing)?;
        server.into_iter().for_each(|server| self.servers[server].serve(job, &work));
        self.active_attempts.insert(job, ActiveAttempt::new(attempt, job_lock, false, lease));
        Ok(())
    }

    /// Puts an attempt on record, and hands it to its executor. `writing` keeps `gc` from its blobs until the first is done.
    fn submit(
        &mut self,
        id: usize,
        work: &Work,
        (attempt, launch): (&Attempt, Launch),
        job_lock: &JobLock,
        writing: impl Sized,
    ) -> Result<()> {
        job_lock.write_journal(attempt).inspect_err(|_| attempt.remove_folders())?;
        drop(writing);
        let is_queued = work.executor_kind == ExecutorKind::Slurm && launch.server.is_none();
        if let Err(error) = self.executors[work.executor_kind as usize].submit(id, launch, &job_lock.file) {
            job_lock.remove_journal()?;
            attempt.remove_folders();
            return Err(error);
        }
        if is_queued {
            (self.observe)(Event::Queued(&work.job));
        }
        Ok(())
    }

    fn adopt(&mut self, job: usize, attempt: Attempt, job_lock: JobLock) -> Result<()> {
        let outdated = self
            .pipeline
            .is_voided(&self.work[job], &Stored::new(attempt.record.encode().0, &self.preparer.store.own))?;
        let executor = &mut self.executors[attempt.executor_kind as usize];
        executor.adopt(job, attempt.launch.clone());
        if outdated {
            executor.cancel(&[job]);
        }
        (self.observe)(Event::Adopted(&self.work[job].job));
        self.active_attempts.insert(job, ActiveAttempt::new(attempt, job_lock, outdated, None));
        Ok(())
    }

    fn follow(&mut self, job: usize, has_ended: bool) {
        if let Some(active) = self.active_attempts.get_mut(&job).filter(|_| self.preparer.options.follow) {
            let lines = active.follower.read(&active.attempt.launch.folder.join(LOG), has_ended);
            if !lines.is_empty() {
                (self.observe)(Event::Output(&lines));
            }
        }
    }

    fn update(&mut self, job: usize, update: Update) {
        if let Some(position) = self.servers.iter().position(|server| server.id == job) {
            return self.update_server(position, update);
        }
        let work = self.work[job].clone();
        match update {
            Update::Running(machine) => {
                self.active_attempts.entry(job).and_modify(|active| active.running = Some(Instant::now()));
                (self.observe)(Event::Started { job: &work.job, machine: &machine });
            }
            Update::OutOfSight(why) => {
                self.active_attempts.remove(&job);
                self.release_server(job, false);
                self.finish(job, &End::Cancelled, Outcome::Skipped(why));
            }
            Update::Ended(end) => {
                self.follow(job, true);
                self.watch_gpus(job);
                self.too_many_gpus = usize::MAX;
                let active = self.active_attempts.remove(&job).expect("only jobs in flight end");
                let status = active
                    .attempt
                    .launch
                    .server
                    .as_ref()
                    .and_then(|_| ExitReport::read(&active.attempt.launch.folder));
                let is_usable = active.disturbance.is_none()
                    && status.is_some_and(|status| status.leaves_server_usable());
                // A point that has passed has seen its server answer afterwards.
                let of_server = self.release_server(job, is_usable).filter(|_| end != End::Passed);
                let disturbed =
                    active.disturbance.as_ref().map(|gpu| End::Lost(format!("it was disturbed on {gpu}")));
                let end = disturbed.or(of_server).unwrap_or(end);
                let (end, outcome) = self.finalize(&work, active, end).unwrap_or_else(|error| {
                    // More jobs would only end the same way.
                    self.queue.drain("a result could not be stored");
                    let why = format!("{error}; its outputs are kept, and the next run stores them");
                    (End::Refused(why.clone()), Outcome::failed(why))
                });
                self.finish(job, &end, outcome);
            }
        }
    }

    fn finalize(&mut self, work: &Work, active: ActiveAttempt, mut end: End) -> Result<(End, Outcome)> {
        let (preparer, ActiveAttempt { attempt, job_lock, outdated, .. }) = (self.preparer, active);
        if attempt.in_place && end == End::Passed {
            let unchanged = checkout::verify_in_place(
                &preparer.plan.revisions.head.tree,
                // A job may write its own log or scratch file. Observation keeps such a result from being reused.
                preparer
                    .nodes(&work.resolved.dependencies.paths)
                    .filter(|node| !(node.ignored && attempt.is_observed)),
            );
            end = unchanged.map_or_else(|error| End::Failed(error.to_string()), |()| end);
        }
        if attempt.in_place && end == End::Passed {
            attempt.mark_verified();
        }
        let finished = self.store(work, &attempt, &job_lock, end)?;
        if finished.status.is_accept_broken() {
            self.queue.drain("`accept` cannot be run, so every job would fail");
        }
        let outcome = match (&finished.end, finished.record.failure) {
            _ if outdated => {
                return Ok((
                    End::Lost("a new changelog entry voided it".to_owned()),
                    Outcome::Skipped("a new changelog entry voided it".to_owned()),
                ));
            }
            (End::Cancelled, _) => Outcome::Skipped(format!(
                "cancelled: {}",
                self.queue.stopped().unwrap_or("it was sent a signal")
            )),
            (_, Some(why)) => {
                let wrote = finished.record.outputs.into_iter().map(|file| file.path).collect();
                Outcome::Failed { step: Some(work.job.id.clone()), why, tail: finished.tail, wrote }
            }
            (_, None) => {
                if work.job.step == Step::Measure {
                    self.measured = (self.measured.0 + finished.name.seconds(), self.measured.1 + 1);
                }
                Outcome::Ran {
                    stored: Stored::new(finished.name, &preparer.store.own),
                    flaky: finished.record.provenance.flaky,
                }
            }
        };
        Ok((finished.end, outcome))
    }

    /// Stores an attempt here, and sends it to the shared store.
    fn store(
        &mut self,
        work: &Work,
        attempt: &Attempt,
        job_lock: &JobLock,
        end: End,
    ) -> Result<super::attempt::Finished> {
        let store = self.preparer.store;
        let finished = attempt.store(store, job_lock, end, &self.preparer.options.caller)?;
        self.preparer.plan.revisions.head.workspace.host.forget();
        finished.record.notes.iter().for_each(|note| (self.observe)(Event::Note { job: &work.job, note }));
        let sent = store.push(&finished.record);
        if finished.end != End::Passed {
            self.failures
                .entry(finished.name.fingerprint)
                .or_default()
                .push((finished.name, store.own.clone()));
        } else if let Err(unreadable) = sent {
            self.unsent.push(unreadable.into());
        }
        Ok(finished)
    }

    fn finish(&mut self, job: usize, end: &End, outcome: Outcome) {
        let work = self.work[job].clone();
        if let (true, End::Failed(why) | End::Lost(why)) = (self.queue.ended(job, end), end) {
            (self.observe)(Event::Retrying { job: &work.job, why });
            return self.pipeline.set_back(&work, outcome);
        }
        (self.observe)(Event::Finished { job: &work.job, outcome: &outcome });
        match self.pipeline.advance(&work, outcome) {
            Ok(next) => self.enqueue(next),
            Err(error) => {
                self.pipeline.fail(&work, Outcome::failed(error.to_string()));
                self.queue.drain("a job's next step could not be planned");
            }
        }
        if self.pipeline.has_canary_failed() {
            self.queue.stop("the canary failed");
        }
    }
}
